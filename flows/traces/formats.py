"""What a log format gives to the reader, and is given by it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from papergraft.flows.stats.trials import Scale, read_reward
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json

REWARD_NAMES = ("reward", "score", "success", "passed")


class Source(NamedTuple):
    file: Path
    where: str
    scale: Scale

    def reward(self, written: Any) -> float | None:
        return read_reward(written, self.where, self.scale)

    def reward_among(self, fields: Json) -> float | None:
        given = (fields[name] for name in REWARD_NAMES if fields.get(name) is not None)
        return self.reward(next(given, None))


class Cut(NamedTuple):
    """A request of which the tracer kept only some messages."""

    lost: Literal["start", "end"]
    time: float


class LoggedStep(NamedTuple):
    """A conversation so far, which a later step may continue."""

    trace: Trace
    history: int = 0  # How many of its messages repeat an earlier step.
    id: str | None = None
    parent: str | None = None  # With one, the trace holds only what is new.
    cut: Cut | None = None


Found = Mapping[str, Trace | LoggedStep]  # By where each is within its source.


class Format(NamedTuple):
    """Each record holds whole episodes or steps. Its fields are named in lower_snake_case."""

    name: str
    matches: Callable[[Json], bool]
    read: Callable[[Json, Source], Found]


class Scattered(NamedTuple):
    """Each record holds pieces, and those with one key are joined once every file is read."""

    name: str
    matches: Callable[[Json], bool]
    pieces: Callable[[Json], Iterable[tuple[str, Any]]]
    join: Callable[[list[Any], Source], Found]
    # Whether the file's other lines are in this format too, and no other file has pieces of it.
    owns_file: bool = False
    keeps_names: bool = False  # Whether `pieces` gets the fields as they were written.
