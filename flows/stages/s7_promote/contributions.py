"""What each change of a promoted finalist is worth, measured by running it without that change.

This comes after the verdict and on the same tasks, so it takes no further look.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from papergraft.config import Record
from papergraft.flows.stages.context import Episodes, Part, usable
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stats.gate import over_groups, scored_on_both
from papergraft.flows.stats.metrics import Objective
from papergraft.flows.stats.trials import Trial
from papergraft.flows.traces.detectors import detect
from papergraft.flows.traces.trace import Trace
from papergraft.harness import HarnessError
from papergraft.harness.bundle import Bundle, Edit, Entry
from papergraft.ledger import ID_CHARS
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result

REMOVALS = ""  # The name under which the champion's modules are put back.
EACH_GAP = 6  # Evolve failures that are played again, to count those that a change mends.

Play = Callable[[Bundle], list[Result]]  # A harness's results on the gate's tasks.


class Contribution(Record):
    """One harness beside another that lacks something."""

    gain: float
    fixed: int  # Tasks.
    broke: int
    failures: dict[str, tuple[int, int]] = {}  # Failed episodes by sign: without it, and with it.
    # The same for the audit's gaps, on evolve tasks. Each is in words that may be published.
    gaps: list[tuple[str, int, int]] = []
    example: tuple[str, str] | None = None  # The ids of an episode without it, and one with it.
    is_held_out: bool = False  # Whether opening those uses a confirm task.


class Contributions(Record):
    changes: dict[str, Contribution] = {}  # What the finalist would lose without each.
    # For a finalist with both kinds: its edits beside the champion, and it beside those edits.
    edits_alone: Contribution | None = None
    modules_on_top: Contribution | None = None


@dataclass
class Measuring:
    episodes: Episodes
    finalist: Bundle
    play: Play
    audit: Audit  # Of the champion.

    def all(self, names: dict[str, Part]) -> Contributions:
        """`names` has the finalist's new modules and edits."""
        champion, finalist = self.episodes.champion, self.finalist
        replaced = {entry.name for entry in finalist.entries}
        lacking: dict[str, Bundle | None] = {
            name: self._without(part) for name, part in names.items()
        }
        if gone := [entry for entry in champion.entries if entry.name not in replaced]:
            lacking[REMOVALS] = self._restored(gone)
        changes = {name: self._compared(each, finalist) for name, each in lacking.items() if each}
        edited = self.episodes.harness([*champion.entries, *finalist.edits])
        changes_modules = gone or any(isinstance(part, Entry) for part in names.values())
        if not (finalist.edits and changes_modules):
            return Contributions(changes=changes)
        return Contributions(
            changes=changes,
            edits_alone=self._compared(champion, edited),
            modules_on_top=self._compared(edited, finalist),
        )

    def _without(self, part: Part) -> Bundle:
        """A new version of one of the champion's modules gives way to the old one."""
        finalist, held = self.finalist, {e.name: e for e in self.episodes.champion.entries}
        if isinstance(part, Edit):
            kept = tuple(edit for edit in finalist.edits if edit != part)
            return self.episodes.with_edits(finalist, kept)
        entries = (held.get(e.name) if e.name == part.name else e for e in finalist.entries)
        return Bundle(tuple(filter(None, entries)), finalist.edits)

    def _restored(self, gone: list[Entry]) -> Bundle | None:
        """None if their slots are now too full to take them back."""
        try:
            return Bundle((*gone, *self.finalist.entries), self.finalist.edits)
        except HarnessError:
            return None

    def _compared(self, lacking: Bundle, having: Bundle) -> Contribution:
        before, after = self.play(lacking), self.play(having)
        objective = Objective.of(self.episodes.runner.project.config)
        base, new = (
            [Trial(r.task, r.group, objective.value(r)) for r in arm if objective.reported_by(r)]
            for arm in (before, after)
        )
        pairs = scored_on_both(base, new, objective.range)
        by_task = [change for group in pairs.changes for change in group] if pairs else []
        old, now = self._signs(before), self._signs(after)
        gaps, on_evolve = self._on_evolve(lacking, having)
        return Contribution(
            gain=over_groups(pairs.changes) if pairs else 0,
            fixed=sum(change > 1e-9 for change in by_task),
            broke=sum(change < -1e-9 for change in by_task),
            failures={sign: (old[sign], now[sign]) for sign, _ in (old + now).most_common()},
            gaps=gaps,
            example=on_evolve or _example(before, after),
            is_held_out=not on_evolve,
        )

    def _signs(self, results: Sequence[Result]) -> Counter[str]:
        signs: Counter[str] = Counter()
        for result in (each for each in results if each.status in ("failed", "crashed")):
            _, transcript, details = self.episodes.runner.ledger.whole_episode(result.key)
            signs.update(
                detect(Trace.of(result, transcript).answered_by(details["expected"])).keys()
            )
        return signs

    def _on_evolve(
        self, lacking: Bundle, having: Bundle
    ) -> tuple[list[tuple[str, int, int]], tuple[str, str] | None]:
        """The gaps, and an example that can be opened without using a held-out task."""
        episodes, results = self.episodes, self.episodes.champion_results
        kinds = {gap.gap: self.audit.episodes_of(n) for n, gap in enumerate(self.audit.main_gaps)}
        failed = [n for n, result in enumerate(results) if result.status in ("failed", "crashed")]
        gaps, example = [], None
        for text, numbers in (kinds or {"": failed}).items():
            tasks = [episodes.by_id[results[n].task] for n in numbers if n in failed][:EACH_GAP]
            sides = [episodes.on_evolve(harness, tasks) for harness in (lacking, having)]
            old, now = (sum(result.status != "solved" for result in side) for side in sides)
            gaps += [(text, old, now)] if text and tasks else []
            example = example or _example(*sides)
        return gaps, example


def _example(before: Sequence[Result], after: Sequence[Result]) -> tuple[str, str] | None:
    for old, new in zip(before, after, strict=True):
        if old.reward is not None and new.reward is not None and new.reward > old.reward:
            return old.key[:ID_CHARS], new.key[:ID_CHARS]
    return None


def playing(episodes: Episodes, tasks: Sequence[Task], trials: int, phase: str) -> Play:
    """In the gate's own phases, so that a request which the finalist made gets the same reply."""

    def play(harness: Bundle) -> list[Result]:
        arm = "champion" if harness.id == episodes.champion.id else "finalist"
        jobs = [Job(harness, task, f"{phase}/{arm}", n) for task in tasks for n in range(trials)]
        return usable(episodes.runner.run("Measuring each change", jobs))

    return play
