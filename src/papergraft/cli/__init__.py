"""The command line. Commands import their work lazily, so that `--help` is instant."""

import atexit
import gc
import logging
import os
import shutil
import sqlite3
import sys

from papergraft.cli.commands import app
from papergraft.errors import PapergraftError, SetupError
from papergraft.harness import HarnessError
from papergraft.markup import plain


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from papergraft.progress import console

        console.print(plain(record.getMessage()))


def main() -> None:
    # Python would otherwise spend a second or two on exit, collecting what Prefect imported.
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logger = logging.getLogger("papergraft")
    logger.addHandler(_Notes())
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
