"""The search tasks that both a sweep's champion and its finalist ran."""

from collections import defaultdict
from typing import NamedTuple

from papergraft.ledger import EpisodeFilter, EpisodeRow, Ledger, Store


class Pair(NamedTuple):
    """One search task, under a sweep's champion and its finalist."""

    before: EpisodeRow
    after: EpisodeRow

    @property
    def ids(self) -> str:
        return f"{self.before.id} {self.after.id}"

    @property
    def is_worse(self) -> bool:
        return self.after.reward < self.before.reward

    @property
    def is_better(self) -> bool:
        return self.after.reward > self.before.reward


def finalist_pairs(ledger: Ledger, sweep: int) -> list[Pair]:
    """Each search task that both ran in this sweep, with the median episode of each."""
    from papergraft.flows.sweep import stored  # It loads every stage, which a listing need not.

    examples = Store(ledger, sweep).salvage(*stored.EXAMPLES) or []
    sides: list[dict[str, EpisodeRow]] = []
    for results in zip(*examples, strict=True):
        rows = [row for result in results for row in ledger.episodes_starting(result.key)]
        if harness := results[0].harness:
            wanted = EpisodeFilter(harness=harness, split="search", sweep=sweep, limit=-1)
            rows += ledger.find_episodes(wanted)[0]
        sides.append(_medians(rows))
    before, after = sides or ({}, {})
    return [Pair(before[task], after[task]) for task in sorted(before.keys() & after.keys())]


def _medians(rows: list[EpisodeRow]) -> dict[str, EpisodeRow]:
    """The worst would count against whichever harness had more trials."""
    by_task = defaultdict(list)
    for row in sorted({row.key: row for row in rows}.values(), key=lambda row: row.reward):
        by_task[row.task].append(row)
    return {task: each[len(each) // 2] for task, each in by_task.items()}
