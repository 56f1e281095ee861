"""Counting what a log lacks, or holds in a shape that we cannot read, while the rest is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from papergraft.errors import InputError
from papergraft.flows.stats.trials import OffScale

# The readers add to these at any depth: for each problem, the records and traces that have it.
_problems: ContextVar[dict[str, dict[str, None]]] = ContextVar("problems")
_where = ContextVar("where", default="")


class UnknownShape(Exception):
    """The message names what was found."""


def lose(problem: str) -> None:
    """Note a problem of the record or trace that is being read, in words that follow its name."""
    _problems.get({}).setdefault(problem, {})[_where.get()] = None


@contextmanager
def counting(notes: list[str]) -> Iterator[None]:
    """When the block ends, add a note for each kind of problem that it met."""
    token = _problems.set({})
    try:
        yield
        for problem, places in _problems.get().items():
            others = f" The same goes for {len(places) - 1:,} more." if len(places) > 1 else ""
            notes.append(f"{next(iter(places), '')} {problem}{others}".strip())
    finally:
        _problems.reset(token)


@contextmanager
def skipping(where: str = "") -> Iterator[None]:
    """Note a fault in what the block reads, and go on after it. `where` names a record or trace."""
    token = _where.set(where or _where.get())
    try:
        yield
    except OffScale:
        raise  # To skip only the rewards beyond the scale would bias the rest.
    except InputError as error:
        _problems.get({}).setdefault(str(error), {})  # It names its own place.
    except UnknownShape as shape:
        lose(f"has {shape}, which we cannot read.")
    except RecursionError:
        lose("is nested too deep.")
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        summary = str(error).partition("\n")[0][:80]
        lose(f"has a malformed episode or part ({type(error).__name__}: {summary}).")
    finally:
        _where.reset(token)
