"""The arguments of the init, doctor and proxy commands."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from papergraft.cli.options import AsJson, HarnessName, Root

Route = Literal["agent", "tools", "environment", "tau2", "appworld", "steering"]
_ROUTES = (
    "agent: a command that runs yours. tools: Python functions. environment: a class. "
    "tau2, appworld: that benchmark, which is installed too. steering: scenarios from --data."
)


def init(
    route: Annotated[Route, Argument(help=_ROUTES, case_sensitive=False)] = "agent",
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
    model: Annotated[str | None, Option(metavar="NAME", help="Default: the built-in one.")] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")] = None,
    key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds its key.")
    ] = None,
    source: Annotated[
        str | None, Option(help='For tau2: "upstream" (the default), "nvidia", or a checkout.')
    ] = None,
    data: Annotated[
        Path | None, Option(help="The data folder of steering, or of appworld if you have it.")
    ] = None,
    paper: Annotated[bool, Option("--paper", help="Use the paper's experiment settings.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a working project."""
    from papergraft.cli.starting import run_init

    endpoint = {"name": model, "base_url": base_url, "api_key_env": key_env}
    given = {name: value for name, value in endpoint.items() if value}
    run_init(route, folder, given, source, data, paper, as_json)


def doctor(
    tasks: Annotated[int, Option(min=1, help="The most tasks to try doing nothing on.")] = 200,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Check a project, spending next to nothing."""
    from papergraft.cli.starting import run_doctor

    run_doctor(root, tasks, as_json)


def proxy(
    harness: HarnessName = None,
    host: Annotated[str, Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8642,
    workers: Annotated[int, Option(min=1, max=1024, help="Requests in flight.")] = 128,
    log: Annotated[Path | None, Option(help="Append traces to this file, for audit.")] = None,
    no_sandbox: Annotated[
        bool, Option("--no-sandbox", help="Run modules in this process. Review them first.")
    ] = False,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Serve a harness as an OpenAI-compatible endpoint."""
    from papergraft.cli.proxying import run_proxy
    from papergraft.project import Project

    run_proxy(Project.open(root), harness, (host, port), workers, log, not no_sandbox, as_json)
