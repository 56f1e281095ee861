"""The commands that run sweeps on a schedule, propose their results and serve a harness."""

from __future__ import annotations

import logging
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.errors import InputError, OutageError, PapergraftError

if TYPE_CHECKING:
    from papergraft.flows.git.status import Publication
    from papergraft.harness.bundle import Bundle
    from papergraft.proxy.service import ProxySetup

TOKEN = "PAPERGRAFT_PROXY_TOKEN"
_SDK_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


def serve(
    host: Annotated[str, Option(help="Any but loopback needs a password.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 4200,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Run the monthly schedule and the Prefect UI, or join PREFECT_API_URL."""
    from papergraft.flows.orchestration import startup
    from papergraft.flows.orchestration.startup import API, NO_TELEMETRY, PASSWORD
    from papergraft.helpers.addresses import is_loopback, listen
    from papergraft.sandbox.isolation.process import require_linux

    require_linux()
    project, password = open_project(root), os.environ.get(PASSWORD, "")
    joining = bool(os.environ.get(API))
    if not joining and not is_loopback(host) and not password.partition(":")[2]:
        raise InputError(
            f"The UI can start runs, so to listen on {host}, set {PASSWORD} to user:password."
        )
    home = project.state / "prefect"
    home.mkdir(exist_ok=True)
    os.environ.update(NO_TELEMETRY, PREFECT_HOME=str(home))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        announcement = stack.enter_context(startup.announcing(project))
        if not joining:
            listen(host, port).close()  # For a clear error, before the slow start.
            server = startup.start_server(project, password, (host, port))
            os.environ[API] = stack.enter_context(closing(server)).address()
        os.write(announcement, os.environ[API].encode())
        os.chdir(home)  # Runs import from the current folder, where the user's files could shadow.

        from papergraft.flows import deployments
        from papergraft.flows.orchestration import flow, serving

        if problem := flow.reach_server():
            raise OutageError(problem)
        os.environ.update(
            {deployments.PROJECT: str(project.root), deployments.PARENT: str(os.getpid())}
        )

        def ready(names: list[str]) -> None:
            api, when = os.environ[API], project.config.schedule
            ui = api.rstrip("/").removesuffix("/api")
            lines = [
                f"The Prefect UI is at {ui}. Ctrl-C stops serving.",
                f"Deployments: {', '.join(names)}.",
                f"The monthly sweep runs at `{when.cron}`, {when.timezone}.",
            ]
            show({"api": api, "ui": ui, "deployments": names}, lines, as_json)
            sys.stdout.flush()
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What runs print is progress.

        serving.serve(project, deployments.by_deployment(), ready)


def propose(
    number: options.Sweep = None,
    artifacts: Annotated[
        bool, Option("--with-artifacts", help="Push fitted artifacts, which can quote your tasks.")
    ] = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Push a sweep's branch, and open or update its pull request."""
    from papergraft.cli import listings
    from papergraft.flows.operations.publish import publish
    from papergraft.flows.sweep import stored
    from papergraft.flows.sweep.results import read_result

    project = open_project(root, git={"push_artifacts": artifacts or None})
    ledger = project.ledger
    finished = [r for r in ledger.sweeps() if r.state == "finished" and number in (None, r.id)]
    if not (rows := [row for row in finished if ledger.has_record(row.id, stored.PROPOSAL.name)]):
        which = "No sweep has a" if number is None else f"Sweep {number} has no"
        raise InputError(f"{which} confirmed gain to propose. `papergraft status` lists them.")
    publication = publish(project, read_result(ledger, rows[-1]))
    body = project.state / f"sweep-{rows[-1].id}-pull.md"
    show(
        {**publication.model_dump(), "body": str(body)},
        [*listings.publication_lines(publication), f"Its text: {body}"],
        as_json,
    )
    require_published(publication)


def recheck(
    branch: Annotated[str, Argument(help="A proposal's branch, edited or not.")],
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Run the checks and the gate on a branch. It counts as a look at confirm."""
    from papergraft.cli import listings
    from papergraft.flows.operations.recheck import recheck_branch
    from papergraft.flows.report.wording import describe, reasons

    result, publication = recheck_branch(open_project(root), branch)
    gate, look = result.decision.gate, result.decision.look
    lines = [f"{branch}, at {result.commit[:8]}:"]
    lines += filter(None, [result.other_code])
    for name, sentences in result.removes.items():
        lines += [f'In {name}, it removes or weakens "{each}"' for each in sentences]
    for name, findings in result.findings.items():
        lines += [f"{name} failed the {each.check} check: {each.message}" for each in findings]
    if gate:
        verdict = "passed" if gate.promote else "did not pass"
        lines += [f"It {verdict} the gate, on look {look}.", describe(gate), *reasons(gate)]
    data = result.model_dump(include={"commit", "harness", "findings", "removes", "other_code"})
    data |= {"ok": result.ok, "look": look, "gate": gate and gate.model_dump()}
    show(data, [*lines, *(listings.publication_lines(publication) if publication else ())], as_json)
    require_published(publication)
    raise Exit(0 if result.ok else 1)


def proxy(
    harness: options.HarnessName = None,
    host: Annotated[str, Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8642,
    workers: Annotated[
        int, Option(min=1, max=1024, help="Requests in flight, in each process.")
    ] = 128,
    processes: Annotated[int, Option(min=1, max=64, help="Processes that share the port.")] = 1,
    reload_seconds: Annotated[
        float, Option(min=0, help="How often to look for a new champion. 0 is never.")
    ] = 30,
    log: Annotated[Path | None, Option(help="Append traces to this file, for audit.")] = None,
    canary: Annotated[
        str | None, Option(metavar="HARNESS", help="Try this one on a share of conversations.")
    ] = None,
    share: Annotated[float, Option(min=0.01, max=0.99, help="The canary's share.")] = 0.1,
    attempt: Annotated[int, Option(min=1, max=1000, help="Raise it to retry one that lost.")] = 1,
    no_sandbox: Annotated[
        bool, Option("--no-sandbox", help="Run modules in this process. Review them first.")
    ] = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Serve a harness to your agent, on OpenAI's and Anthropic's APIs."""
    from papergraft.apis import client_variables
    from papergraft.flows.operations.evaluate import find_harness
    from papergraft.helpers.addresses import is_loopback, listen, url_of
    from papergraft.proxy.processes import Listening, Supervisor
    from papergraft.proxy.service import ProxySetup
    from papergraft.sandbox.isolation.process import GuestFault

    project = open_project(root)
    if processes > 1 and project.config.models.task.local:
        raise InputError("Each process would start the local model again. Leave out --processes.")
    warned = {""}

    def find() -> Bundle:
        found = find_harness(project, harness)
        if found.advice not in warned:
            warned.add(found.advice)
            logging.getLogger(__name__).warning("%s", found.advice)
        return found

    bundle, listener = find(), listen(host, port)
    host, port = listener.getsockname()[:2]
    tokens = [token for token in map(str.strip, os.environ.get(TOKEN, "").split(",")) if token]
    if not tokens and not is_loopback(host):
        raise InputError(f"To listen on {host}, set {TOKEN} to a secret that callers will send.")
    made_up = None if tokens else secrets.token_urlsafe()
    setup = ProxySetup.of(project, not no_sandbox, log)
    watch = None
    if canary:
        setup, watch = _with_canary(setup, bundle, canary, share, attempt)
    try:
        for each in (bundle, *([setup.challenger.bundle] if setup.challenger else [])):
            setup.try_loading(each)
    except GuestFault as fault:
        raise InputError(f"The harness did not load: {fault}\nFix it, or revert.") from None

    def ready() -> None:
        address, modules = url_of(host, port), [entry.name for entry in bundle.entries]
        variables = client_variables(address, made_up or f"${TOKEN}")
        lines = [
            f"Serving harness {bundle.id[:12]}: {', '.join(modules) or 'the baseline'}",
            "Point your agent at it, with the pair that its SDK reads. Ctrl-C stops it.",
            *(f"  export {name}={variables[name]}" for name in _SDK_VARIABLES),
        ]
        data = {"url": f"{address}/v1", "token": made_up, "harness": bundle.id, "modules": modules}
        show(data, lines, as_json)
        sys.stdout.flush()

    listening = Listening(listener, tokens or [str(made_up)], processes, workers)
    # A folder may be half written, so a harness that was named is reloaded only on SIGHUP.
    Supervisor(setup, listening, bundle, watch).run(find, 0 if harness else reload_seconds, ready)


def _with_canary(
    setup: ProxySetup, old: Bundle, name: str, share: float, attempt: int
) -> tuple[ProxySetup, Callable[[], None] | None]:
    from papergraft.flows.canary.standing import headline, read_standing
    from papergraft.flows.operations.evaluate import find_harness
    from papergraft.flows.operations.watch_canary import CanaryWatcher
    from papergraft.proxy.canary import Challenger
    from papergraft.proxy.canary_store import CanaryStore

    project, log = setup.project, logging.getLogger(__name__)
    folder = str(Path(name).absolute())
    name = folder if Path(name).is_dir() else name
    with CanaryStore.of(project) as store:
        known = store.trials() if store else []
    # A restart must not fail because the branch has since been merged or deleted.
    try:
        new = find_harness(project, name)
    except PapergraftError as error:
        if not any(trial.about.name in (name, folder) for trial in known):
            raise
        log.warning("There is no canary, as its harness is gone: %s", error)
        return setup, None
    if new.advice:
        log.warning("In the canary: %s", new.advice)
    challenger = Challenger.of(known, old, new, name, share, attempt)
    if challenger.is_merged_into(old):
        log.warning("%s has the modules that are served anyway, so there is no canary.", name)
        if new.id != old.id:
            log.warning("To try it against the later changes, raise --attempt.")
        return setup, None
    with closing(CanaryStore(project.state)) as store:
        challenger = replace(challenger, canary=challenger.begin_trial(store, old).canary)
        # It may have lost by rewards that came while no proxy was watching.
        trial = read_standing(store, challenger.canary, project.config.gate)
        log.info("Canary %s: %s", name, headline(trial))
    if project.config.canary.keep:
        log.info(
            "Recent conversations are kept, masked, in %s. [canary] keep = 0 keeps none.",
            project.state,
        )
    return replace(setup, challenger=challenger), CanaryWatcher(project, challenger.canary).run


def require_published(publication: Publication | None) -> None:
    if publication and publication.problem:
        raise PapergraftError(publication.problem)


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="The package to write.")],
    check: Annotated[
        bool, Option("--check", help="Write nothing, and fail if DIR is out of date.")
    ] = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Write the merged harness as a package with no dependencies."""
    from papergraft.flows.operations import export as exporting

    project = open_project(root)
    if check:
        is_current = exporting.is_current(project, folder)
        stale = f"{folder} is out of date. Run this again without --check."
        show(
            {"current": is_current}, [f"{folder} is up to date." if is_current else stale], as_json
        )
        raise Exit(0 if is_current else 1)
    champion = exporting.export(project, folder)
    modules = [entry.name for entry in champion.entries]
    lines = [
        f"Wrote {folder}, with {', '.join(modules) or 'no module'}. In your agent:",
        f"  from {folder.name} import wrap",
        "  client = wrap(OpenAI())",
        "The modules then run in your process with no sandbox, as any code that you have merged.",
    ]
    if any(entry.artifact for entry in champion.entries):
        lines.append("Its .json artifacts can hold text from your tasks.")
    show({"folder": str(folder), "harness": champion.id, "modules": modules}, lines, as_json)
