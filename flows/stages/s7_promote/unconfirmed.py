"""The record of a change that is frozen while evidence for it adds up."""

from typing import Literal

from papergraft.config import Record
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s6_crossover.breeding import Genome
from papergraft.flows.stats.gate import Verdict
from papergraft.harness import Json
from papergraft.helpers.text import counted
from papergraft.sandbox.episodes.results import Result


class Unconfirmed(Record):
    state: Literal["waiting", "confirmed", "ended"] = "waiting"
    since: int  # The sweep from which its evidence counts.
    harness: str  # Its id in the ledger.
    design: str
    champion: str
    shortlist: Shortlist  # Of its own modules and edits.
    genome: Genome
    branch: str = ""
    version: str = ""  # Of the branch, to notice a person's changes.
    setting: dict[str, str]  # A hash of each thing that its evidence depends on.
    seen: list[str]  # The marks of the tasks that it was written, chosen or already tested on.
    chosen_for: str  # What it did on those that chose it, in a sentence.
    # Its evidence: the episodes of the champion and of the change, on tasks that it never saw.
    before: list[Result] = []
    after: list[Result] = []
    answers: list[tuple[str, str]] = []  # For each of those, hashes of what it asks and accepts.
    verdict: Verdict | None = None
    more_tasks: int | None = None  # That would confirm it, if they went as those did.
    news: list[str] = []  # What became of it, or of the one before it, in this sweep.
    ruled_out: list[str] = []  # The designs that were dropped, which are not frozen again.

    @property
    def evidence(self) -> str:
        if not (seen := self.verdict):
            return "It has met no task yet that it was not written or chosen on."
        return (
            f"On {counted(seen.tasks, 'task')} that it had never seen, it fixed {seen.better} and "
            f"broke {seen.worse}. That could still be luck: p = {seen.p_value:.2g}, where it needs "
            f"p < {seen.alpha:.3g}."
        )

    @property
    def missing(self) -> str:
        if self.more_tasks is None:
            return "It has no clear lead so far, so only new tasks can tell."
        return f"If it goes on so, about {counted(self.more_tasks, 'new task')} would confirm it."

    def told(self, *news: str, **changes: object) -> "Unconfirmed":
        return self.model_copy(update={"news": [*self.news, *news], **changes})

    def summary(self) -> Json:
        """For `--json`. It has no gain, so that no script can take it for a confirmed one."""
        seen = self.verdict
        return {
            **self.model_dump(include={"state", "since", "branch", "more_tasks", "news"}),
            "modules": self.shortlist.names,
            "edits": [each.model_dump() for each in self.shortlist.edits],
            "tasks": seen.tasks if seen else 0,
            "fixed": seen.better if seen else 0,
            "broke": seen.worse if seen else 0,
            "p_value": seen.p_value if seen else None,
        }
