"""Whether an agent errs more as an episode goes on, and more just after an error."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import NormalDist
from typing import NamedTuple

from papergraft.config import Record
from papergraft.flows.traces.detectors import is_refusal
from papergraft.flows.traces.trace import Trace
from papergraft.helpers.text import counted

ALPHA = 0.05
MIN_EPISODES = 8
MIN_RATIO = 1.5  # A smaller rise is not worth a module, however sure.
MAX_TURNS = 2000

Slips = list[bool]  # For each turn that can be judged, whether it was an error.


class Decay(Record):
    """Counts are of errors, then of turns."""

    by_turn: list[tuple[int, int]] = []
    after_error: tuple[int, int] = (0, 0)
    after_success: tuple[int, int] = (0, 0)
    onset: int | None = None  # The first turn of the worse stretch.
    conditioned: bool = False

    def lines(self) -> Iterator[str]:
        if len(self.by_turn) < 2 or not any(errors for errors, _ in self.by_turn):
            return
        edges = [0, *(2**n for n in range(1, math.ceil(math.log2(len(self.by_turn) + 1)) + 1))]
        bands = [
            f"{_rate(tuple(map(sum, zip(*band, strict=True))))} at "
            + (
                f"turn {start + 1}"
                if len(band) == 1
                else f"turns {start + 1} to {start + len(band)}"
            )
            for start, end in pairwise(edges)
            if (band := self.by_turn[start:end])
        ]
        start = (
            f"It gets worse from turn {self.onset}."
            if self.onset
            else "It does not get worse as it goes on."
        )
        yield f"The agent erred in {', '.join(bands)}. {start}"
        yield (
            f"It erred in {_rate(self.after_error)} after an error, and in "
            f"{_rate(self.after_success)} after a good one."
            + " Its errors come in runs."
            * self.conditioned
        )


def slips(trace: Trace) -> Slips:
    """The turns that the environment marks as wrong, or else those whose call was refused."""
    if trace.turns:
        return [not right for right in trace.turns[:MAX_TURNS]]
    found: Slips = []
    waiting = False  # A call with no result is neither good nor bad.
    for message in trace.episode().messages:
        if message.role == "assistant":
            waiting = bool(message.calls)
        elif waiting:
            found.append(is_refusal(message))
            waiting = False
        elif found and is_refusal(message):
            found[-1] = True
    return found[:MAX_TURNS]


def decay(episodes: Sequence[Slips]) -> Decay:
    by_turn = [
        (sum(reached), len(reached))
        for turn in range(max(map(len, episodes), default=0))
        for reached in [[each[turn] for each in episodes if turn < len(each)]]
    ]
    steps = [pair for each in episodes for pair in pairwise(each)]
    after_error, after_success = (
        (sum(following), len(following))
        for kind in (True, False)
        for following in [[now for before, now in steps if before == kind]]
    )
    return Decay(
        by_turn=by_turn,
        after_error=after_error,
        after_success=after_success,
        onset=_onset(episodes, by_turn),
        conditioned=_rises(after_success, after_error)
        and _z([_extra_runs(each) for each in episodes if any(each)]) > _critical(ALPHA),
    )


def decay_signs(found: Decay, erred: Slips) -> dict[str, int | None]:
    signs = {
        "decay": found.onset and any(erred[found.onset - 1 :]),
        "self_conditioning": found.conditioned and any(map(all, pairwise(erred))),
    }
    return dict.fromkeys(name for name, shown in signs.items() if shown)


def _onset(episodes: Sequence[Slips], by_turn: list[tuple[int, int]]) -> int | None:
    """The cut with the largest rise, of those that show one both within episodes and over all.

    Hard tasks run longer, which fools only the second test. An error can end an episode, which
    fools only the first.
    """
    sums = [[0, *accumulate(each)] for each in episodes if each]
    cuts = sorted({round(1.3**n) for n in range(3, 30)} & set(range(len(by_turn))))
    critical = _critical(ALPHA / max(1, len(cuts)))

    def rise(cut: int) -> float:
        splits = [_Split.at(cut, each) for each in sums]
        longer = [split for split in splits if split.late_turns]
        if len(longer) < MIN_EPISODES:
            return 0
        whole = _Split(*map(sum, zip(*splits, strict=True)))
        both = _Split(*map(sum, zip(*longer, strict=True)))
        within = [split.excess(split) for split in longer]
        overall = [split.excess(whole) for split in splits]
        is_shown = (
            _rises((both.early, both.early_turns), (both.late, both.late_turns))
            and _z(within, sum(split.variance() for split in longer)) > critical
            and _z(overall, whole.variance()) > critical
        )
        return sum(within) if is_shown else 0

    best, cut = max(((rise(cut), -cut) for cut in cuts), default=(0, 0))
    return 1 - cut if best else None


class _Split(NamedTuple):
    """The errors and turns up to a cut, and after it."""

    early: int
    early_turns: int
    late: int
    late_turns: int

    @classmethod
    def at(cls, cut: int, errors_so_far: list[int]) -> "_Split":
        turns = len(errors_so_far) - 1
        early = errors_so_far[min(cut, turns)]
        return cls(early, min(cut, turns), errors_so_far[-1] - early, max(0, turns - cut))

    def excess(self, whole: "_Split") -> float:
        """Its part of the late errors that `whole` has beyond a steady rate."""
        turns = whole.early_turns + whole.late_turns
        rate, late_share = (whole.early + whole.late) / turns, whole.late_turns / turns
        early, late = self.early - rate * self.early_turns, self.late - rate * self.late_turns
        return (1 - late_share) * late - late_share * early

    def variance(self) -> float:
        """Of its late errors, if its turns were shuffled."""
        turns, errors = self.early_turns + self.late_turns, self.early + self.late
        spread = errors * (turns - errors) * self.early_turns * self.late_turns
        return spread / (turns**2 * (turns - 1))


def _extra_runs(erred: Slips) -> float:
    """Errors that follow an error, beyond what shuffling this episode would give."""
    errors = sum(erred)
    return sum(map(all, pairwise(erred))) - errors * (errors - 1) / len(erred)


def _z(differences: Sequence[float], least_variance: float = 0) -> float:
    """Each episode is one piece of evidence. Rare errors can make them agree by luck alone."""
    spread = max(math.hypot(*differences), math.sqrt(least_variance))
    return sum(differences) / spread if spread > 1e-9 and len(differences) >= MIN_EPISODES else 0


def _critical(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha)


def _rises(before: tuple[int, int], after: tuple[int, int]) -> bool:
    return after[0] * before[1] > MIN_RATIO * before[0] * after[1]


def _rate(counts: tuple[int, ...]) -> str:
    return f"{counts[0]} of {counted(counts[1], 'reply', 'replies')}"
