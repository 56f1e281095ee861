"""The loop by which modules and edits are written: draft, try, and revise.

Nobody can foresee what a model will make of a change. So each draft is tried on some evolve tasks,
and the next is written from what the agent then did.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from papergraft.config import Record

DRAFTS = 4
MODULE_TASKS = 24  # For each draft of a module.
EDIT_TASKS = 48  # For each draft of edits, shared among them.

Draft = TypeVar("Draft", bound=Hashable)


class Outcome(Record):
    """How a draft did beside the champion. It holds only numbers, so it may be published."""

    failures: int  # Tasks that the champion fails.
    fixed: int
    successes: int
    broke: int
    unchanged: int  # Episodes in which every reply was the champion's.
    gain: float  # In mean reward, estimated for the whole split.
    calls: float  # To the model, as a multiple of the champion's.

    @property
    def helps(self) -> bool:
        return self.gain > 0

    def __str__(self) -> str:
        return (
            f"It fixed {self.fixed} of {self.failures} failures, and broke {self.broke} of "
            f"{self.successes} solved tasks. Over all tasks, that would be about "
            f"{100 * self.gain:+.0f} points. It left {self.unchanged} episodes just as they were, "
            f"and made {self.calls:.2f} times as many model calls."
        )


class DraftTrial(Record):
    outcome: Outcome
    episodes: list[str]  # Without their people. Those that it broke come first.


def drafted(
    write: Callable[[dict[Draft, DraftTrial]], Sequence[Draft]],
    play: Callable[[list[Draft]], list[DraftTrial]],
    drafts: int = DRAFTS,
) -> dict[Draft, DraftTrial]:
    """Every draft with its trial, in order. `write` is given those so far, and may stop early."""
    tried: dict[Draft, DraftTrial] = {}
    for _ in range(drafts):
        fresh = [draft for draft in dict.fromkeys(write(tried)) if draft not in tried]
        if not fresh:
            break
        tried |= zip(fresh, play(fresh), strict=True)
        outcomes = (tried[draft].outcome for draft in fresh)
        if any(each.fixed == each.failures and not each.broke for each in outcomes):
            break
    return tried


def helpful(tried: dict[Draft, DraftTrial]) -> list[Draft]:
    """The drafts that gained, the best first. Of two that did as well, the cheaper and later."""
    outcomes = {draft: tried[draft].outcome for draft in reversed(tried)}
    gaining = (draft for draft in outcomes if outcomes[draft].helps)
    return sorted(gaining, key=lambda draft: (-outcomes[draft].gain, outcomes[draft].calls))
