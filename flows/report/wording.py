"""A verdict in plain words, for the report and the terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from papergraft.flows.stats.gate import Verdict, points
from papergraft.flows.stats.metrics import LABELS
from papergraft.flows.stats.power import fewest_groups
from papergraft.helpers.text import counted

if TYPE_CHECKING:
    from papergraft.flows.stages.s7_promote.contributions import Contribution
    from papergraft.flows.stages.s7_promote.stage import Decision


TERMS = {
    "Champion": "your agent as it is on the base branch, with any modules that you have merged",
    "Finalist": "the champion with the changes that this sweep found best",
    "Module": "a small Python file that changes what the model sees, or what becomes of its reply",
    "Points": "hundredths of the reward, so 10 points is one more task solved in ten",
    "Evolve, search, confirm": "your tasks in three parts, to study, to choose a change, and to "
    "test it. The last is held out from all else",
    "Gate": "that last test, which a change passes only if its gain is unlikely to be luck",
}


def measure(gate: Verdict) -> str:
    name = "reward" if gate.objective == "reward" else f"of {gate.objective}"
    return f"{name} over {gate.unit}"


def scope(gate: Verdict) -> str:
    """To follow a gain that stands alone, where it is not the mean over tasks."""
    return " in the average group" if gate.unit == "groups" else ""


def over_tasks(gate: Verdict) -> str:
    """A sentence with the other mean, where there are two."""
    if gate.unit == "tasks" or gate.task_gain is None:
        return ""
    return (
        f"The mean over tasks went from {gate.task_base:.3f} to {gate.task_new:.3f}: "
        f"{points(gate.task_gain)} points. "
    )


def describe(gate: Verdict, with_worse: bool = True) -> str:
    p_value = "p < 0.0001" if gate.p_value < 0.0001 else f"p = {gate.p_value:.2g}"
    text = (
        f"The mean {measure(gate)} went from {gate.base:.3f} to {gate.new:.3f} on {gate.tasks} "
        f"tasks in {gate.groups} groups: {points(gate.gain)} points "
        f"({100 * (1 - 2 * gate.alpha):.4g}% interval {points(gate.low)} to {points(gate.high)}; "
        f"one-sided {p_value}, where the gate needs p < {gate.alpha:.3g}). "
        f"{over_tasks(gate)}Tasks better: {gate.better}"
    )
    text += f"; worse: {gate.worse}." if with_worse else "."
    if gate.unscored:
        text += f" Unscored trials, each counted against the new harness: {gate.unscored}."
    if gate.groups < (needed := fewest_groups(gate.alpha)):
        text += f" No result can pass with fewer than {needed} groups."
    if gate.more_tasks:
        text += f" If the gain is real, about {gate.more_tasks:,} more tasks would settle it."
    return text


def measured(change: "Contribution") -> str:
    tasks = f"{counted(change.fixed, 'task')} fixed, {change.broke} broken"
    return f"{points(change.gain)} points ({tasks})"


def reasons(gate: Verdict) -> Iterator[str]:
    """What decided the verdict, apart from the test of the gain."""
    if gate.claim == "cheaper":
        yield "No gain is confirmed, but it is cheaper, and a loss past your margin is ruled out."
    if gate.cheaper:
        yield f"Nor does it pass as cheaper. {gate.cheaper}"
    yield from (f"Vetoed: {veto}" for veto in gate.vetoes)


def rate_rows(gate: Verdict) -> Iterator[tuple[str, str, str]]:
    """Each rate that says something new, before and after."""
    base, new = gate.base_rates, gate.new_rates
    rows = {"Tasks completed": (base.task_completion, new.task_completion)}
    if gate.groups < gate.tasks:
        rows["Scenarios completed"] = base.scenario_completion, new.scenario_completion
    if (k := min(len(base.pass_k), len(new.pass_k))) > 1:
        rows[f"pass^{k}"] = base.pass_k[k], new.pass_k[k]
    for label, (before, after) in rows.items():
        if before is not None and after is not None:
            yield label, f"{before:.1%}", f"{after:.1%}"


def caveats(decision: "Decision") -> Iterator[str]:
    """What a reader should know about how the rewards came about."""
    if decision.judge is not None:
        yield f"A model judged these episodes. {decision.judge}"
        if decision.same_actions and decision.gate:
            yield (
                f"On {decision.same_actions} of the {decision.gate.better} tasks that got better, "
                "the agent made the same calls as before. Check that it has not just learned to "
                "please the judge."
            )
    before, after = decision.champion, decision.finalist
    if before and after and (before.unrecorded or after.unrecorded):
        yield (
            f"Tools were replayed from logs. A call that was never recorded ended "
            f"{before.unrecorded:.0%} of the champion's episodes and {after.unrecorded:.0%} of the "
            "new harness's. Those count against the new harness, so replay favours the logged "
            "agent."
        )


def first_token(decision: "Decision") -> str:
    """What the new harness costs an agent that streams. Sweeps of 0.1.0 did not measure it."""
    arms = [arm.usage for arm in (decision.champion, decision.finalist) if arm]
    if not arms or not all(usage.get("steps") for usage in arms):
        return ""
    old, new = ((u["held_seconds"] + u["module_seconds"]) / u["steps"] for u in arms)
    how = (
        "Replies stream as they arrive."
        if arms[1]["live_steps"] == arms[1]["steps"]
        else "A reply may still be changed, so a stream is held until its step is complete."
    )
    return f"the proxy holds it back {old:.2f} → {new:.2f} seconds a step. {how}"


def lost_thinking(decision: "Decision") -> str:
    """What the new harness costs a model whose thinking is bound to the conversation before it."""
    arms = [arm.usage for arm in (decision.champion, decision.finalist) if arm]
    if not any(usage.get("thinking_calls") or usage.get("lost_thinking_calls") for usage in arms):
        return ""
    old, new = (u.get("lost_thinking_calls", 0) / (u.get("calls") or 1) for u in arms)
    return (
        f"the model lost earlier reasoning on {old:.0%} → {new:.0%} of its calls. Claude's "
        "thinking is dropped when what came before it changes, so it may reason again, and miss "
        "its cache. A conversation that is open at a merge, a revert or a fallback can also "
        "lose it."
    )


def metric_rows(decision: "Decision") -> Iterator[tuple[str, str, str]]:
    """Every other metric that either harness reported, before and after."""
    arms = [arm.metrics for arm in (decision.champion, decision.finalist) if arm]
    shown = LABELS.keys() & decision.metrics()
    for name in sorted({name for metrics in arms for name in metrics} - shown):
        before, after = (f"{each[name]:.3g}" if name in each else "not reported" for each in arms)
        yield name, before, after


def sided_rows(decision: "Decision", unseen: str | None) -> Iterator[tuple[str, str, str]]:
    """The rates of acting and of stopping, before and after, where the tasks have both sides."""
    metrics = decision.metrics()
    rows = {label: metrics[name] for name, label in LABELS.items() if name in metrics}
    if decision.champion and decision.finalist:
        before, after = decision.champion.abstain, decision.finalist.abstain
        for kind in (kind for kind in after if kind in before):
            label = f"Abstain: {kind}" + " (never shown)" * (kind == unseen)
            rows[label] = before[kind], after[kind]
    return ((label, f"{old:.1%}", f"{new:.1%}") for label, (old, new) in rows.items())
