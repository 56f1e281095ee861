"""Count the ways in which an agent fails and, with a research model, say why."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from papergraft.config import Record
from papergraft.flows.prompting.questions import REDACT, RESEARCH, Asker, Voice
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.traces.detectors import MODES, detect, has_other_form
from papergraft.flows.traces.trace import Status, Trace
from papergraft.harness import similarities
from papergraft.harness.contracts import Slot
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .decay import Decay, decay, decay_signs, slips
from .diagnosis import Category, Diagnosis, Gap, brief, classify, diagnose

# The stage asks for a trace by its position in `Inputs.statuses`.
TRACE = Service("trace", int, Trace)
HIDDEN_TRACE = Service("hidden trace", int, Trace)  # Without its people.

ALIKE, COMPARED, REQUEST_CHARS = 8, 2000, 300
MAIN_GAPS = 4
WORTH_MENDING = 0.1  # The least share of the fixable failures, for any gap but the first.


class Inputs(Record):
    statuses: list[Status]
    voice: Voice | None = None
    slots: list[SlotNote] = []
    most: int = 100  # Failures to diagnose.


class Audit(Record):
    """Diagnoses, and the names and definitions of categories, are for this machine alone."""

    episodes: int
    failed: int
    unscored: int
    modes: dict[str, int]  # Failures that show each sign, the most common first.
    solved_modes: dict[str, int] = {}  # A sign that successes show as often explains little.
    unscored_modes: dict[str, int] = {}  # Production traffic has no rewards.
    examples: dict[str, tuple[int, int | None]] = {}  # For each sign: a trace and its message.
    decay: Decay = Decay()
    diagnoses: list[Diagnosis] = []
    categories: list[Category] = []
    gaps: list[Gap] = []
    production: int = 0  # Those of the episodes that are live conversations.
    production_failed: int = 0

    @property
    def solved_share(self) -> float:
        """Of the evolve tasks."""
        scored = self.episodes - self.production - self.unscored
        return 1 - (self.failed - self.production_failed) / scored

    @property
    def failures(self) -> str:
        tasks = f"{self.failed - self.production_failed} of {self.episodes - self.production}"
        live = f" and {self.production_failed} of {self.production} conversations in production"
        return f"{tasks} evolve tasks{live if self.production else ''}"

    @property
    def kinds(self) -> Counter[str]:
        """The diagnosed failures, in words that may be published."""
        counts: Counter[str] = Counter()
        for category in self.categories:
            counts[category.kind] += category.failures
        return counts

    @property
    def main_gaps(self) -> list[Gap]:
        """Those that are common enough to write for. Each has the place of its category."""
        least = WORTH_MENDING * sum(category.fixable for category in self.categories)
        gaps = self.gaps[:MAIN_GAPS]
        return [gap for place, gap in enumerate(gaps) if not place or gap.failures >= least]

    @property
    def slots(self) -> list[Slot]:
        """Where the main failures could be mended. Empty if no model has said."""
        return list(dict.fromkeys(slot for gap in self.main_gaps for slot in gap.slots))

    def episodes_of(self, category: int) -> list[int]:
        name = self.categories[category].name
        return [d.episode for d in self.diagnoses if d.category == name and d.blame == "agent"]

    def share_showing(self, signs: Sequence[str]) -> float:
        """At least this share of the failures shows one of these signs."""
        return max((self.modes.get(sign, 0) for sign in signs), default=0) / max(1, self.failed)

    def __str__(self) -> str:
        counts = self.kinds or {MODES[mode]: count for mode, count in self.modes.items()}
        common = [f"{name[0].upper()}{name[1:]}: {count}." for name, count in counts.items()]
        return " ".join([f"The champion failed {self.failed} of {self.episodes}.", *common[:3]])


def sampled_failures(statuses: Sequence[Status], most: int) -> list[int]:
    """The positions of those that are diagnosed."""
    failed = [n for n, status in enumerate(statuses) if status in ("failed", "crashed")]
    return sorted(random.Random(0).sample(failed, min(len(failed), most)))


def run(inputs: Inputs, ask: Ask) -> Audit:
    failed = [n for n, status in enumerate(inputs.statuses) if status in ("failed", "crashed")]
    modes: Counter[str] = Counter()
    others: dict[Status, Counter[str]] = {"solved": Counter(), "unscored": Counter()}
    examples: dict[str, tuple[int, int | None]] = {}
    read, solved, solved_in_other_form = [], dict[int, str](), 0
    for number, status in enumerate(inputs.statuses):
        trace = TRACE.ask(ask, number)
        read.append((detect(trace), slips(trace)))
        solved_in_other_form += status == "solved" and has_other_form(trace)
        if status == "solved" and inputs.voice and len(solved) < COMPARED:
            solved[number] = trace.episode().request[:REQUEST_CHARS]
    decline = decay([erred for _, erred in read])
    # If most successes are unlike their expected answer too, the grader does not mind the form.
    takes_any_form = 2 * solved_in_other_form > inputs.statuses.count("solved")
    # Failures come first, so that they give the examples.
    for number in dict.fromkeys([*failed, *range(len(inputs.statuses))]):
        status, (signs, erred) = inputs.statuses[number], read[number]
        if late := decay_signs(decline, erred):
            signs = {mode: at for mode, at in signs.items() if mode != "unexplained"} | late
        if takes_any_form and "wrong_form" in signs:
            signs["wrong_answer"] = signs.pop("wrong_form")
        others.get(status, modes).update(signs.keys())
        if status != "solved":
            examples = {mode: (number, place) for mode, place in signs.items()} | examples
    audit = Audit(
        episodes=len(inputs.statuses),
        failed=len(failed),
        unscored=inputs.statuses.count("unscored"),
        modes=dict(modes.most_common()),
        solved_modes=others["solved"],
        unscored_modes=dict(others["unscored"].most_common()),
        examples=examples,
        decay=decline,
    )
    if not inputs.voice or not failed:
        return audit

    asker = Asker(inputs.voice, ask)
    failures = {n: HIDDEN_TRACE.ask(ask, n) for n in sampled_failures(inputs.statuses, inputs.most)}
    diagnoses = diagnose(asker, failures)
    categories = []
    for category in classify(asker, diagnoses):
        its = (failures[each.episode] for each in diagnoses if each.category == category.name)
        categories.append(category.model_copy(update={"solved_alike": _alike(its, solved)}))
    gaps = brief(asker, failures, diagnoses, categories, inputs.slots, partial(REDACT.ask, ask))
    return audit.model_copy(update={"diagnoses": diagnoses, "categories": categories, "gaps": gaps})


def _alike(failures: Iterable[Trace], solved: dict[int, str]) -> list[int]:
    requests = " ".join(trace.episode().request[:REQUEST_CHARS] for trace in failures)
    scores = dict(zip(solved, similarities(requests, list(solved.values())), strict=True))
    return sorted(solved, key=lambda number: -scores[number])[:ALIKE]


# It only reads text, and is the first thing that a new user tries.
STAGE = Stage(
    "audit",
    run,
    Inputs,
    Audit,
    (TRACE, HIDDEN_TRACE, RESEARCH, REDACT),
    runs_anywhere=True,
)
