"""What a reviewer needs in order to decide. Every report opens with it, and it may be published."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from papergraft.flows.candidates.editable import without_secrets
from papergraft.flows.report import wording
from papergraft.flows.stages.s5_checks.edits import Removal
from papergraft.flows.stages.s7_promote.contributions import REMOVALS
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stats.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER, is_harm, label
from papergraft.flows.sweep.results import SweepResult
from papergraft.flows.traces.trace import shortened
from papergraft.helpers.text import counted
from papergraft.sandbox.edits.rules import weakened

WEAKENED = "Rules removed or weakened"
MOST_CONCERNS = 3  # Of each kind, for one module.
_TURN_MARK = re.compile(r"<\|\w+\|>|\[/?INST\]|<(start|end)_of_turn>")


class Command(NamedTuple):
    """A sentence that holds a command. All three parts are our own words."""

    before: str
    command: str
    after: str = "."


def changes(result: SweepResult) -> str:
    """The finalist's difference from the champion, such as "adds a, b; removes c"."""
    added = [each.candidate.name for each in result.added]
    refitted = [name for name in added if name in result.removed]
    kinds = {
        "adds": [name for name in added if name not in refitted],
        "updates": refitted,
        "removes": [name for name in result.removed if name not in refitted],
        "edits": list(dict.fromkeys(each.written.edit.file for each in result.edits)),
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in kinds.items() if names)


def decision_rows(result: SweepResult, is_pull: bool = False) -> dict[str, Sequence[str | Command]]:
    """Sentences under headings. There are none unless a change is proposed."""
    if not (result.promoted and (gate := result.decision.gate)):
        return {}
    proxy = (
        "No proxy is needed: once it is merged, your agent runs with no part of Papergraft."
        if result.needs_no_proxy
        else "Modules need Papergraft's proxy in production, or the package that its export writes."
    )
    rows: dict[str, Sequence[str | Command]] = {
        WEAKENED: [] if is_pull else weakened_rules(result),  # A pull request has them further up.
        "What changes": [f"It {changes(result)}. {proxy}"],
        "Gain": [
            wording.describe(gate, with_worse=False),
            *wording.reasons(gate),
            *_gathered(result),
        ],
        "Got worse": list(_got_worse(result)),
        "Also changed": [text for text, worse in moved_metrics(result.decision) if worse is None],
        "The edits alone": list(_edits_alone(result)),
        "Costs": list(_costs(result)),
        "Who wrote it": list(_authors(result)),
        "Read by a person": list(_readers(result)),
        "Concerns": list(_concerns(result)) or ["None were raised. No security findings."],
        "Next": [_next_step(result, is_pull), *_needless(result)],
    }
    return {heading: sentences for heading, sentences in rows.items() if sentences}


def _gathered(result: SweepResult) -> Iterator[str]:
    if since := result.decision.since:
        yield (
            f"It was frozen in sweep {since}, and then met only tasks that it had never seen. The "
            "test allows for having been read at every sweep."
        )


def _got_worse(result: SweepResult) -> Iterator[str | Command]:
    """Everything that did, apart from what it costs."""
    decision, gate = result.decision, result.decision.gate
    assert gate and decision.champion and decision.finalist
    held_out = f"{gate.worse} of {counted(gate.tasks, 'held-out task')}"
    if not result.pairs:
        yield f"{held_out}."
    else:
        worse = sum(pair.is_worse for pair in result.pairs)
        both = f"{held_out}, and {worse} of {counted(len(result.pairs), 'search task')}."
        command = f"papergraft episodes --worse --sweep {result.sweep.id}"
        yield Command(f"{both} To open those, run", command) if worse else both
    if (crashed := decision.finalist.crashed) > decision.champion.crashed:
        yield f"Crashed episodes rose from {decision.champion.crashed} to {crashed}."
    yield from (change for change, is_worse in moved_metrics(decision) if is_worse)


def moved_metrics(decision: Decision) -> Iterator[tuple[str, bool | None]]:
    """Each change, and whether it is for the worse. That is None if nothing says which way is."""
    for name, (old, new) in decision.metrics().items():
        change = f"The metric {label(name)} went from {old:.3g} to {new:.3g}."
        if name in decision.higher_is_better:
            yield change, new < old
        elif name in (*decision.lower_is_better, *LOWER_IS_BETTER) or is_harm(name):
            yield change, new > old
        elif name in (*HIGHER_IS_BETTER, "pair"):
            yield change, new < old
        elif new != old:
            yield change, None


def _edits_alone(result: SweepResult) -> Iterator[str]:
    """Whether the modules, and so something new in production, are needed."""
    edits, modules = result.contributions.edits_alone, result.contributions.modules_on_top
    if edits and modules:
        yield f"Without the modules, the edits gain {wording.measured(edits)}."
        yield f"Merging only those gives up what the modules add: {wording.measured(modules)}."


def weakened_rules(result: SweepResult) -> list[str]:
    """Each sentence of the user's files that the proposal removes or weakens, and why."""
    reasons: dict[tuple[str, str], str] = {}
    for written, _ in result.edits:
        edit, removes = written.edit, written.removes
        if removes is None:
            removes = [Removal(sentence=without_secrets(s)) for s in weakened(edit.old, edit.new)]
        reasons |= {(edit.file, each.sentence): each.why for each in removes}
    for recheck in result.rechecks[-1:]:  # A reviewer may have removed more.
        for file, sentences in recheck.get("removes", {}).items():
            reasons |= {(file, each): reasons.get((file, each), "") for each in sentences}
    return [
        f'In {file}: "{shortened(sentence, 400)}" '
        + (f"The writer's reason: {shortened(why, 300)}" if why else "No reason was given.")
        for (file, sentence), why in reasons.items()
    ]


def _authors(result: SweepResult) -> Iterator[str]:
    for attempt in result.attempts:
        source = "a paper" if attempt.order.paper_id else "traces alone"
        code = "No outside code was read."
        if attempt.files_read and attempt.repository:
            url, licence = attempt.repository.url[:200], attempt.repository.licence[:100]
            code = f"Code read: {url}, whose licence is {licence}."
        name = attempt.name
        yield f"{name} was written by a model, from {source}. It {attempt.outcome}. {code}"
    if result.edits:
        yield "The edits were written by a model. They passed the checks for code and for leaks."
    for origin, source in (("library", "Papergraft's library"), ("files", "your files")):
        if names := [c.name for c, _ in result.added if c.origin == origin]:
            yield f"From {source}: {', '.join(names)}."


def _readers(result: SweepResult) -> Iterator[str]:
    for attempt in result.attempts:
        review, name = result.reviews.get(attempt.source), attempt.name
        if review and review.is_approved:
            yield f"{name} was approved in sweep {review.sweep}."
        else:
            yield f"{name} has not been. Read it before you merge."
    if result.edits:
        yield "The edits have not been. Read the diff before you merge."


def _concerns(result: SweepResult) -> Iterator[str]:
    if rules := weakened_rules(result):
        yield (
            f"It removes or weakens {counted(len(rules), 'sentence')}, listed above. The gain says "
            "nothing of a rule that no task tests."
        )
    if result.memory.other_code:
        yield "The gain was measured on other code than the base branch has."
    for attempt in result.attempts:
        name = attempt.name
        if attempt.abstract_only:
            yield f"Only the abstract was read for {name}."
        for concern in attempt.concerns[:MOST_CONCERNS]:
            yield f"The review's concern about {name}: {shortened(concern, 400)}"
        for flag in attempt.flags[:MOST_CONCERNS]:
            yield f"The sources of {name} address the model: {shortened(flag, 400)}"
    for written, _ in result.edits:
        if _TURN_MARK.search(written.edit.new) and not _TURN_MARK.search(written.edit.old):
            yield (
                f"{written.name} writes turns with a chat template's own marks. That works only "
                "with models of this kind, on a server that leaves such marks in place."
            )
    yield from wording.caveats(result.decision)


def _costs(result: SweepResult) -> Iterator[str]:
    decision = result.decision
    assert decision.champion and decision.finalist
    bills = decision.champion.bill, decision.finalist.bill

    def change(name: str, form: str, *parts: str) -> str:
        old, new = (sum(bill[part] for part in parts) for bill in bills)
        differs = f"{old:{form}}" != f"{new:{form}}"
        share = f" ({new / old - 1:+.0%})" if old and differs else ""
        return f"{name} {old:{form}} → {new:{form}}{share}"

    shown = [change("cost", ".4f", "cost")] if bills[0]["cost"] else []
    shown.append(change("tokens", ",.0f", "input_tokens", "output_tokens"))
    if any(bill["cached_tokens"] for bill in bills):
        shown.append(change("uncached input", ",.0f", "uncached_tokens"))
    shown.append(change("seconds", ".2f", "seconds", "module_seconds"))
    yield f"An episode: {', '.join(shown)}."
    if not result.needs_no_proxy and (held := wording.first_token(decision)):
        yield f"Time to first token: {held}"
    if lost := wording.lost_thinking(decision):
        yield f"Thinking: {lost}"


def _next_step(result: SweepResult, is_pull: bool) -> str | Command:
    if is_pull or not result.branch:
        return "Read the diff, and merge it. If you change it first, re-check it."
    return Command("Read", f"git show {result.branch}", ", then merge it or its pull request.")


def _needless(result: SweepResult) -> Iterator[str]:
    """Two changes can each cover for the other, so only one is safe to leave out."""
    changes, gate = result.contributions.changes, result.decision.gate
    if not gate or gate.claim == "cheaper":  # A saving need not show as a gain.
        return
    if idle := [name for name, its in changes.items() if name != REMOVALS and its.gain <= 0]:
        which = idle[0] if len(idle) == 1 else f"any one of {', '.join(idle)}"
        yield f"It did as well without {which}, so consider leaving that out."
