"""The command line. Commands import their work lazily, so that `--help` is instant."""

import atexit
import gc
import logging
import os
import shutil
import sqlite3
import sys
from itertools import chain
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from papergraft import plugins
from papergraft.cli import episodes, measure, papers, ship, start
from papergraft.cli.options import group
from papergraft.errors import PapergraftError, SetupError
from papergraft.harness import HarnessError
from papergraft.helpers.text import plain

# As `--help` lists them.
GROUPS: dict[str, list[Any]] = {
    "Start here": [
        start.demo,
        start.init,
        start.doctor,
        start.sweep,
        start.status,
        start.report,
        episodes.episodes,
    ],
    "Ship and operate": [ship.serve, ship.propose, ship.recheck, ship.proxy, ship.export],
    "Measure": [measure.evaluate, measure.regress, measure.compare, measure.audit],
    "Papers and modules": [papers.papers, papers.implement, papers.check],
    "Studies": list(chain(*plugins.COMMANDS.by_study().values())),
}


def _name(command: Any) -> str:
    return str(command.info.name if isinstance(command, typer.Typer) else command.__name__)


class _InGroups(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in GROUPS.items():
            if not commands:
                continue
            names = list(map(_name, commands))
            with formatter.section(title):
                rows = [(f"{n:<9}", self.commands[n].get_short_help_str(100)) for n in names]
                formatter.write_dl(rows)


app = group("papergraft", "Improve an LLM agent without retraining it.", _InGroups)
for _command in chain(*GROUPS.values()):
    if isinstance(_command, typer.Typer):
        app.add_typer(_command)
    else:
        app.command()(_command)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("papergraft"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from papergraft.helpers.progress import console

        console.print(plain(record.getMessage()))


def main() -> None:
    # Python would otherwise spend a second or two on exit, collecting what Prefect imported.
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logger = logging.getLogger("papergraft")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Our own servers are on loopback, which a proxy cannot reach.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [direct, "127.0.0.1"]))
    try:
        try:
            app()
        except ImportError:
            if shutil.which("git"):
                raise
            raise SetupError("git is not on PATH. Install it, and run the command again.") from None
    except PapergraftError as error:
        _fail(str(error), error.exit_code)
    except HarnessError as error:
        _fail(str(error), 2)
    except (OSError, sqlite3.OperationalError) as error:
        _fail(f"{error}\nCheck the path, its permissions and free disk space, then run again.", 1)


def _fail(message: str, code: int) -> None:
    print(f"Error: {plain(message)}", file=sys.stderr)
    sys.exit(code)
