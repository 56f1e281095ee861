"""The finalist meets the champion on the confirm split, once."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from papergraft.config import Gate, Record
from papergraft.flows.stats.agreement import Agreement
from papergraft.flows.stats.gate import Verdict
from papergraft.flows.stats.looks import Look
from papergraft.flows.stats.metrics import Objective, mean_metrics
from papergraft.harness.bundle import digest
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .rules import has_fair_chance, judge, lead

MIN_HALF = 10  # Groups. Fewer say too little to stop on.
WORN = 3  # Uses of the confirm split, after which the next look gets under a tenth of `alpha`.


class Played(NamedTuple):
    """The results of both harnesses on the same tasks."""

    champion: list[Result]
    finalist: list[Result]


TRYOUT = Service("tryout", type(None), Played)
CONFIRM = Service("confirm", list[str], Played)  # It is given the groups to play.
GUARDS = Service("guards", type(None), Played)


class Inputs(Record):
    rules: Gate
    objective: Objective = Objective()
    groups: dict[str, int]  # The size of each.
    look: Look = Look()
    tryout: bool = False  # Whether the finalist must first show, on search tasks, that it may pass.


class Arm(Record):
    """One harness on the confirm split."""

    crashed: int
    usage: dict[str, float]  # Means per episode.
    unrecorded: float = 0  # The share of episodes that replayed tools could not answer.
    metrics: dict[str, float] = {}
    abstain: dict[str, float] = {}  # For each kind of mutation.

    @property
    def bill(self) -> dict[str, float]:
        """Its usage, with the corrector's added to the task model's."""
        names = ("input_tokens", "cached_tokens", "output_tokens", "cost", "seconds")
        used = defaultdict(float, self.usage)
        bill = {name: used[name] + used[f"corrector_{name}"] for name in names}
        uncached = bill["input_tokens"] - bill["cached_tokens"]
        return {
            **used,
            **bill,
            "uncached_tokens": uncached,
            "corrector_calls": used["corrector_calls"],
        }


class Decision(Record):
    gate: Verdict | None = None
    look: int = 0  # Which look at a typical confirm task this was.
    uses: int = 0  # How often such a task has been run by now, also for the champion alone.
    spared: bool = False  # The finalist had no fair chance, so the confirm split was not used.
    stopped: bool = False  # Half way, as the finalist was behind.
    champion: Arm | None = None
    finalist: Arm | None = None
    judge: Agreement | None = None  # If a judge gave the rewards.
    same_actions: int = 0  # Tasks that got better although the agent made the same calls.
    repeats: int | None = None  # The sweep that has already proposed the finalist's modules.
    lower_is_better: list[str] = []  # The metrics that [gate.metrics] says so of.
    higher_is_better: list[str] = []
    since: int | None = None  # The sweep that froze it, if its evidence was gathered over several.
    searched: bool = True  # Otherwise the tasks were too few for a search and the gate.

    def __str__(self) -> str:
        if not (self.searched or self.gate):
            return "There are too few tasks to confirm a gain in one sweep, so no search was run."
        if self.repeats:
            return f"Sweep {self.repeats} has already proposed this finalist, so it was not gated."
        if self.spared:
            return (
                "The finalist did too poorly in a tryout on search tasks to have a fair chance at "
                "the gate, so the confirm split was spared."
            )
        if self.gate is None:
            return "There is no finalist, so the confirm split stays unused."
        return f"The finalist {'passed' if self.gate.promote else 'did not pass'} the gate."

    def metrics(self) -> dict[str, tuple[float, float]]:
        """The champion's and the finalist's, on the confirm split."""
        if not (self.champion and self.finalist):
            return {}
        before, after = self.champion.metrics, self.finalist.metrics
        return {name: (before[name], after[name]) for name in after if name in before}

    @property
    def wear(self) -> str:
        if self.uses < WORN:
            return ""
        return (
            f"The confirm split is wearing out, after {self.uses} uses. Each look must reach a "
            "stricter level than the last, so small gains no longer pass. Add fresh tasks."
        )


def run(inputs: Inputs, ask: Ask) -> Decision:
    rules, groups = inputs.rules, sorted(inputs.groups, key=digest)
    alpha = rules.alpha * inputs.look.share
    if inputs.tryout and not has_fair_chance(
        TRYOUT.ask(ask, None), rules, alpha, inputs.objective, len(groups)
    ):
        return Decision(uses=inputs.look.uses, spared=True)
    half = len(groups) // 2 if len(groups) >= 2 * MIN_HALF else len(groups)
    champion, finalist = CONFIRM.ask(ask, groups[:half])
    # Stopping can only refuse, so it cannot raise the error rate.
    floor = -rules.cheaper.margin if rules.cheaper else 0
    stopped = half < len(groups) and lead((champion, finalist), inputs.objective) < floor - 1e-9
    if half < len(groups) and not stopped:
        more = CONFIRM.ask(ask, groups[half:])
        champion, finalist = [*champion, *more[0]], [*finalist, *more[1]]
    guards = GUARDS.ask(ask, None) if rules.guard_tasks and not stopped else Played([], [])
    gate = judge((champion, finalist), guards, rules, alpha, inputs.objective)
    return Decision(
        gate=gate.model_copy(update={"promote": False, "claim": None}) if stopped else gate,
        look=inputs.look.number,
        uses=inputs.look.uses + 1,
        stopped=stopped,
        same_actions=better_with_same_actions(champion, finalist),
        champion=arm_of(champion),
        finalist=arm_of(finalist),
    )


def better_with_same_actions(champion: Sequence[Result], finalist: Sequence[Result]) -> int:
    leads: dict[str, float] = defaultdict(float)
    actions = defaultdict(set)
    for sign, results in ((-1, champion), (1, finalist)):
        for result in results:
            leads[result.task] += sign * (result.reward or 0)
            actions[result.task].add(result.actions)
    return sum(
        leads[task] > 0 and len(seen) == 1 and "" not in seen for task, seen in actions.items()
    )


def arm_of(results: Sequence[Result]) -> Arm:
    names = dict.fromkeys(name for result in results for name in result.usage)
    usage = {name: fmean(result.usage.get(name, 0) for result in results) for name in names}
    kinds = defaultdict(list)
    for result in results:
        if result.twin and "abstain" in result.metrics:
            for kind in result.mutation_kinds:
                kinds[kind].append(result.metrics["abstain"])
    abstain = {kind: fmean(kinds[kind]) for kind in sorted(kinds)}
    crashed = sum(result.status == "crashed" for result in results)
    unrecorded = fmean(result.is_unrecorded for result in results)
    return Arm(
        crashed=crashed,
        unrecorded=unrecorded,
        usage=usage,
        metrics=mean_metrics(results),
        abstain=abstain,
    )


STAGE = Stage("promote", run, Inputs, Decision, (TRYOUT, CONFIRM, GUARDS))
