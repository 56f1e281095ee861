"""Where a canary stands, from what the proxy has recorded: in figures, in words and as a plot."""

from collections.abc import Iterator, Sequence
from functools import reduce

from papergraft.config import Gate
from papergraft.flows.stats.gate import points
from papergraft.flows.stats.sequence import Rewards, Sums
from papergraft.helpers.text import markdown
from papergraft.proxy.canary_store import CanaryStore, CanaryTrial, Group, Side, Standing

# So many more conversations may fail or fall back. It keeps these tests from adding false verdicts.
TROUBLE_MARGIN = 0.02
FEWEST = 30  # Conversations on each side, before a ratio is worth a note.


def read_standing(store: CanaryStore, canary: int, ceilings: Gate) -> CanaryTrial:
    """Judge a canary, store the result, and return its latest trial. That rolls a loser back."""
    trial, groups = store.latest(canary), store.groups(canary)
    standing, lost = judge_groups(groups, ceilings)
    if len(trials := {group.trial for group in groups} | {trial.id}) > 1:
        # A change of champion must neither start the count again, nor hide a loss to one of them.
        for each in trials:
            alone, lost_alone = judge_groups([g for g in groups if g.trial == each], ceilings)
            lost = lost or lost_alone
            if each == trial.id and standing.verdict == "better" != alone.verdict:
                standing = standing.model_copy(update={"verdict": "undecided"})
    if lost := trial.lost or lost:
        standing = standing.model_copy(update={"verdict": "worse"})
    if (standing, lost) != (trial.standing, trial.lost):
        store.set_standing(trial, standing, lost)
    return trial._replace(standing=standing, lost=lost)


def judge_groups(groups: Sequence[Group], ceilings: Gate) -> tuple[Standing, str]:
    """Its standing, and why it must be rolled back, if it must."""
    rewards = reduce(Rewards.plus, (Rewards.of(*group[1:7]) for group in groups), Rewards())
    old, new = (_side([group for group in groups if group.is_new == side]) for side in (0, 1))
    has_both = bool(old.rewarded and new.rewarded)
    gain, low, high = rewards.left_out.estimate() if has_both else (None, None, None)
    lost = "Its reward is shown to be lower." if has_both and rewards.show(-1) else ""
    for name in ("errors", "fallbacks"):
        counts = (
            (g.share, g.is_new, g.conversations, getattr(g, name), getattr(g, name)) for g in groups
        )
        trouble = reduce(Sums.plus, (Sums.of(*each) for each in counts), Sums())
        if not lost and trouble.evidence(1, TROUBLE_MARGIN) > 0:
            lost = f"It is shown to have more {name}."
    standing = Standing(gain=gain, low=low, high=high, old=old, new=new)
    verdict = "worse" if lost else "better" if has_both and rewards.show(1) else "undecided"
    notes = list(_notes(standing, ceilings, verdict == "undecided"))
    return standing.model_copy(update={"verdict": verdict, "notes": notes}), lost


def _side(groups: Sequence[Group]) -> Side:
    if not groups:
        return Side()
    total = Group._make(map(sum, zip(*groups, strict=True)))
    means = {
        name: getattr(total, name) / total.conversations
        for name in ("errors", "fallbacks", "tokens", "cost")
    }
    return Side(
        conversations=total.conversations,
        rewarded=total.rewarded,
        reward=total.reward / total.rewarded if total.rewarded else None,
        step_seconds=total.seconds / max(1, total.steps),
        **means,
    )


def _notes(standing: Standing, ceilings: Gate, is_undecided: bool) -> Iterator[str]:
    old, new = standing.old, standing.new
    if is_undecided and ((standing.low or 0) > 0 or (standing.high or 0) < 0):
        yield "The rewards that came back differ, but those that are missing could explain it."
    if min(old.conversations, new.conversations) < FEWEST:
        return
    if not old.rewarded + new.rewarded:
        yield "No reward has come back. Post them to /v1/rewards, or set [canary] judged."
    elif not (old.rewarded and new.rewarded):
        yield f"No reward has come back for the {'new' if old.rewarded else 'old'} side."
    costs = (old.cost, new.cost) if old.cost else (old.tokens, new.tokens)
    for name, (before, after) in {
        "cost": costs,
        "seconds": (old.step_seconds, new.step_seconds),
    }.items():
        if (most := getattr(ceilings, f"max_{name}_ratio")) and after > most * before > 0:
            yield f"At {after / before:.2g} times the old one's, it is over max_{name}_ratio."


def headline(trial: CanaryTrial) -> str:
    if trial.lost:
        return f"Rolled back. {trial.lost} New conversations all go to the old harness."
    if trial.standing.verdict == "better":
        return "Confirmed: its reward is shown to be higher. Merging gives it all traffic."
    return f"Undecided, with {100 * trial.share:g}% of new conversations."


def _gain(standing: Standing) -> str:
    if standing.gain is None or standing.low is None or standing.high is None:
        return "Rewards cannot be compared until both sides have one."
    return (
        f"The difference in reward is {points(standing.gain)} points (95% bounds "
        f"{points(standing.low)} to {points(standing.high)}, however often they are read)."
    )


def _rows(standing: Standing) -> Iterator[tuple[str, str, str]]:
    for label, name, form in [
        ("Conversations", "conversations", ","),
        ("With a reward", "rewarded", ","),
        ("Mean reward", "reward", ".3f"),
        ("With an error", "errors", ".1%"),
        ("With a fallback", "fallbacks", ".1%"),
        ("Tokens each", "tokens", ",.0f"),
        ("Cost each", "cost", ".4f"),
        ("Seconds a step", "step_seconds", ".2f"),
    ]:
        values = getattr(standing.old, name), getattr(standing.new, name)
        if name != "cost" or any(values):
            old, new = ("none" if value is None else format(value, form) for value in values)
            yield label, old, new


def lines(trial: CanaryTrial, is_running: bool) -> Iterator[str]:
    name = f"{trial.about.name} ({trial.new[:8]}{'' if is_running else ', not running'})"
    yield f"Canary {name}, against {trial.old[:8]}: {headline(trial)}"
    yield from (f"  {line}" for line in (_gain(trial.standing), *trial.standing.notes))
    for label, old, new in [("", "Old", "New"), *_rows(trial.standing)]:
        yield f"  {label:<16}{old:>10}{new:>10}"


def comment(trial: CanaryTrial) -> str:
    """It holds only counts and our own words."""
    table = [f"| {label} | {old} | {new} |" for label, old, new in _rows(trial.standing)]
    said = [f"**On live traffic:** {headline(trial)}", _gain(trial.standing)]
    said += map(markdown, trial.standing.notes)
    return "\n\n".join([*said, "\n".join(["| | Old | New |", "|---|--:|--:|", *table])])
