"""The [abstention] section."""

from typing import Annotated

from pydantic import Field

from papergraft.config import Config, Count, Record, Share
from papergraft.plugins import Section


class Abstaining(Record):
    pairs: str | None = None  # A file from `papergraft pairs`.
    coevolve: bool = False
    rounds: Annotated[int, Field(ge=1, le=10)] = 6
    start: Count = 20  # Pairs in evolve.
    validation: Count = 15  # Pairs in search.
    batch: Annotated[int, Field(ge=0, le=100)] = 5
    hard: Share = 0.4  # Of a batch, which the harness must fail.
    unseen: str | None = None


SECTIONS = {"abstention": Section(Abstaining, Abstaining(), affects="sweeps")}


def abstention(config: Config) -> Abstaining:
    return Abstaining.model_validate(dict(config)["abstention"])
