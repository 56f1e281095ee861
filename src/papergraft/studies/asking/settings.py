"""The [clarification] section."""

from typing import Annotated

from pydantic import Field

from papergraft.config import Config, Record, Share
from papergraft.plugins import Section


class Clarification(Record):
    cap: Annotated[int, Field(ge=1, le=100)] = 2  # Questions in an episode.
    cost: Share = 0.1  # Of each, in reward.


SECTIONS = {"clarification": Section(Clarification | None, None, affects="episodes")}


def clarification(config: Config) -> Clarification | None:
    return dict(config).get("clarification")
