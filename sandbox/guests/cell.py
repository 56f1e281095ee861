"""Runs an agent's Python cells as AppWorld's shell would, with `apis` forwarded to the host."""

import builtins
import importlib
import io
import json
import linecache
import signal
import traceback
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any, NoReturn

from papergraft.harness import Json
from papergraft.sandbox.guests import Ask

CELL = "<python-input>"
PREAMBLE = """
import builtins, calendar, datetime, itertools, json, math, random, re
from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import deepcopy
from functools import reduce
import pendulum
from pendulum import Date, DateTime, Time
from pendulum import MONDAY, TUESDAY, WEDNESDAY, THURSDAY, FRIDAY, SATURDAY, SUNDAY
random.seed(100)
"""


class _Timeout(BaseException):
    """Not an Exception, which a cell's own handlers would swallow."""


class _Names:
    def __init__(self, find: Any) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._find(name)

    __getitem__ = __getattr__


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def load(self, now: str) -> None:
        apis = _Names(lambda app: _Names(lambda api: partial(self._call, app, api)))
        self._names: Json = {"__name__": "__main__", "apis": apis, "print": _print, "input": _input}
        importlib.import_module("freezegun").freeze_time(now).start()
        exec(PREAMBLE, self._names)
        signal.signal(signal.SIGALRM, _time_out)

    def run(self, cell: Json) -> str:
        code, printed = cell["code"].strip(), io.StringIO()
        linecache.cache[CELL] = (len(code), None, code.splitlines(keepends=True), CELL)
        try:
            with redirect_stdout(printed), redirect_stderr(io.StringIO()):
                signal.alarm(cell["seconds"])
                try:
                    exec(compile(code, CELL, "exec"), self._names)
                finally:
                    signal.alarm(0)
        except _Timeout:
            return f"Execution failed. Traceback:\nTimed out after {cell['seconds']} seconds."
        except BaseException as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == CELL]
            lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
            return "Execution failed. Traceback:\n" + "".join(lines)
        return printed.getvalue() if printed.getvalue().strip() else "Execution successful."

    def _call(self, app: str, api: str, /, *positional: Any, **arguments: Any) -> Any:
        if positional:
            raise TypeError(f"apis.{app}.{api} takes keyword arguments only.")
        request = json.loads(json.dumps([app, api, arguments], default=str, allow_nan=False))
        # An alarm between a request and its answer would put the channel out of step.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        try:
            answer = self._ask("api", request)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        if "error" in answer:
            raise Exception(answer["error"])
        return answer["value"]


def _print(*values: Any, **options: Any) -> None:
    if len(values) == 1 and not options and isinstance(values[0], list | tuple | dict):
        text = json.dumps(values[0], default=str)
        values = (text if len(text) < 100 else json.dumps(values[0], default=str, indent=1),)
    builtins.print(*values, **options)


def _input(*_: Any) -> NoReturn:
    raise Exception("Nobody can answer input(). Decide for yourself.")


def _time_out(*_: Any) -> NoReturn:
    raise _Timeout
