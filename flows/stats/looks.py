"""What it costs to use confirm tasks again.

Every look at a task is another chance for luck to pass, whichever harness takes it. So a task gives
its first look all of `alpha`, and look k after that 1 / (k (k - 1)) of it, which adds up to twice
`alpha` for ever. A look gets the mean of what its tasks give, so fresh tasks earn the level back.
"""

from collections.abc import Sequence
from statistics import fmean, median_high

from papergraft.config import Record
from papergraft.harness.bundle import Bundle
from papergraft.ledger import Ledger
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.copies import substance


class Look(Record):
    number: int = 1  # For a typical task.
    share: float = 1  # Of `alpha`.
    uses: int = 0  # Earlier runs of a typical task, with those that cost nothing.

    @classmethod
    def after(cls, looks: Sequence[int], uses: int = 0) -> "Look":
        """Given how many looks each task has had."""
        share = fmean(1 / (count * (count + 1)) if count else 1 for count in looks)
        return cls(number=median_high(looks) + 1, share=share, uses=uses)

    @property
    def needs_tryout(self) -> bool:
        return self.number > 1


def next_look(ledger: Ledger, tasks: Sequence[Task], champion: Bundle, attempt: str = "") -> Look:
    """An attempt that has already begun gets the look that it had then."""
    uses = _uses(ledger, tasks, attempt)
    return Look.after([_looks(each, champion) for each in uses], median_high(map(len, uses)))


def looked_at(ledger: Ledger, tasks: Sequence[Task], champion: Bundle, own: str | None) -> set[str]:
    """The ids of those that were opened, or tested a change in an attempt not ending in `own`."""
    return {
        task.id
        for task, attempts in zip(tasks, _uses(ledger, tasks, ""), strict=True)
        if _looks({name for name in attempts if not (own and name.endswith(own))}, champion)
    }


def _uses(ledger: Ledger, tasks: Sequence[Task], attempt: str) -> list[set[str]]:
    stored = ledger.confirm_uses(before=attempt)
    # Ledgers of 0.1.0 name tasks by id, and so does opening an episode.
    return [stored.get(substance(task), set()) | stored.get(task.id, set()) for task in tasks]


def _looks(attempts: set[str], champion: Bundle) -> int:
    """Scoring the champion by itself tests no change. Only such an attempt is named for it."""
    return sum(champion.id not in name for name in attempts)


def record_look(ledger: Ledger, attempt: str, tasks: Sequence[Task]) -> None:
    """By what the tasks ask, so that new ids do not make them fresh."""
    ledger.add_confirm_use(attempt, [substance(task) for task in tasks])
