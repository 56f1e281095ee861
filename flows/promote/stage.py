"""The finalist meets the champion on the confirm split, once."""

from collections import defaultdict
from statistics import fmean

from papergraft.config import Gate, Record
from papergraft.flows.promote.gate import Verdict
from papergraft.flows.promote.metrics import mean_metrics
from papergraft.flows.promote.objective import Objective
from papergraft.flows.promote.rules import judge
from papergraft.harness.bundle import digest
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.results import Result
from papergraft.sandbox.stages import Stage

MIN_HALF = 10  # Groups. Fewer say too little to stop on.
WORN = 10  # Uses of the confirm split, by which a false promotion has become likely enough to say.


class Inputs(Record):
    rules: Gate
    objective: Objective = Objective()
    groups: list[str]
    look: int | None  # How often this finalist has now been run on confirm. None with no finalist.
    uses: int = 0  # How often any harness has, for a typical task.


class Arm(Record):
    """One harness on the confirm split."""

    crashed: int
    usage: dict[str, float]  # Means per episode.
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
    look: int = 0
    uses: int = 0
    stopped: bool = False  # Half way, as the finalist was behind.
    champion: Arm | None = None
    finalist: Arm | None = None
    repeats: int | None = None  # The sweep that has already proposed the finalist's modules.

    def __str__(self) -> str:
        if self.repeats:
            return f"Sweep {self.repeats} has already proposed this finalist, so it was not gated."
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
            f"The confirm split is wearing out, after {self.uses} uses. Each was a chance for luck "
            "to pass, and the champion now leans towards these tasks. Replace most of them."
        )


def run(inputs: Inputs, ask: Ask) -> Decision:
    if inputs.look is None:
        return Decision(uses=inputs.uses)

    def play(service: str, groups: list[str] | None) -> tuple[list[Result], list[Result]]:
        champion, finalist = ([Result(**result) for result in arm] for arm in ask(service, groups))
        return champion, finalist

    rules, groups = inputs.rules, sorted(inputs.groups, key=digest)
    # Each further look halves the level, so all looks together stay under twice `alpha`.
    alpha = rules.alpha / 2 ** (inputs.look - 1)
    half = len(groups) // 2 if len(groups) >= 2 * MIN_HALF else len(groups)
    champion, finalist = play("confirm", groups[:half])
    # Stopping can only refuse, so it cannot raise the error rate.
    floor = -rules.cheaper.margin if rules.cheaper else 0
    lead = _mean(finalist, inputs.objective) - _mean(champion, inputs.objective)
    stopped = half < len(groups) and lead < floor - 1e-9
    if half < len(groups) and not stopped:
        more = play("confirm", groups[half:])
        champion, finalist = champion + more[0], finalist + more[1]
    guards = play("guards", None) if rules.guard_tasks and not stopped else ([], [])
    gate = judge((champion, finalist), guards, rules, alpha, inputs.objective)
    return Decision(
        gate=gate.model_copy(update={"promote": False, "claim": None}) if stopped else gate,
        look=inputs.look,
        uses=inputs.uses,
        stopped=stopped,
        champion=_arm(champion),
        finalist=_arm(finalist),
    )


def _mean(results: list[Result], objective: Objective) -> float:
    scores = (objective.for_search(result).reward for result in results)
    return fmean([score for score in scores if score is not None] or [0])


def _arm(results: list[Result]) -> Arm:
    names = dict.fromkeys(name for result in results for name in result.usage)
    usage = {name: fmean(result.usage.get(name, 0) for result in results) for name in names}
    kinds = defaultdict(list)
    for result in results:
        if result.twin and "abstain" in result.metrics:
            kinds[result.mutation].append(result.metrics["abstain"])
    abstain = {kind: fmean(kinds[kind]) for kind in sorted(kinds)}
    crashed = sum(result.status == "crashed" for result in results)
    return Arm(crashed=crashed, usage=usage, metrics=mean_metrics(results), abstain=abstain)


STAGE = Stage("promote", run, Inputs, Decision, services=("confirm", "guards"))
