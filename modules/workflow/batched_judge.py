"""Withholds a doubtful call unless repeated, permuted batch judgments support its tool.

A sweep wrote this module, and its blueprint is beside it in the library, as batched_judge.md.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from papergraft.harness import (
    Abstention,
    Card,
    Json,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Workflow,
    call_problems,
    converted,
    is_english,
)

CARD = Card(
    name="batched_judge",
    slot="workflow",
    origin="library",
    paper_id="2505.12570",
    paper_title="Batched Self-Consistency Improves LLM Relevance Assessment and Ranking",
    mechanism=(
        "When a drafted call shares no word with the request, opens hesitantly or breaks its "
        "schema, its tool is judged yes or no in up to three reselected and permuted batches. The "
        "agent abstains unless the tool's mean score leads that of useless controls, by more if "
        "the call is both unrelated and hesitant; a schema fault alone also needs a unanimous no."
    ),
    departures=(
        "It judges tools to decide on abstention, where the paper ranks passages, with three fixed "
        "rotations, control candidates and probability-weighted labels. As a small judge is noisy, "
        "word overlap and the draft's first-token probability trigger judging and set the lead "
        "needed, so a doubtful call is withheld if the judge cannot tell its tool from the controls."
    ),
    addresses=("wrong_tool",),
    settings={
        "rounds": 3,
        "min_votes": 2,
        "margin": 0.2,
        "clear_margin": 0.5,
        "low_score": 0.35,
        "sure_opening": 0.95,
        "low_opening": 0.85,
        "description_chars": 300,
        "request_chars": 1500,
    },
    rebuilds=True,
)

STOP_WORDS = frozenset(
    """the and for with from that this these those what which who how when where why are was were
    has have had can could would should will does you your its their there about into between any
    all some many much most also then please want need based given using use specific specified
    certain provided user tool function get gets find finds fetch retrieve retrieves return
    returns calculate calculates compute computes perform performs""".split()
)
LETTERS = "ABC"
LABEL = r"(?i)\b(yes|no)\b"
CONTROLS = (
    "do nothing: Does nothing and returns an empty result.",
    "random letters: Returns a string of meaningless random letters.",
    "blank line: Prints one blank line.",
)
INSTRUCTION = (
    "You judge tools. For each tool, say yes if its stated purpose is what the request needs, "
    "and no if it does something else. Judge each tool separately. "
    "Reply with three lines and nothing else."
)
EXAMPLE_REQUEST = "Put these words in alphabetical order."
EXAMPLE_BATCH = (
    "count characters: Counts the characters in a text.",
    "sort list: Sorts a list of items.",
    "repeat text: Repeats a text several times.",
)
EXAMPLE_REPLY = "A: no\nB: yes\nC: no"
BLOCKER = "I did not find an available tool that does what this request asks, so I made no call."


def words(text: str) -> set[str]:
    """The stems of a text's content words."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    kept = [w for w in re.findall(r"[a-z]{3,}", spaced.lower()) if w not in STOP_WORDS]
    return {(w.removesuffix("s") if len(w) > 3 else w)[:5] for w in kept}


def render(tool: Tool, limit: int) -> str:
    name = " ".join(re.sub(r"[._]", " ", tool.name).split())
    description = " ".join((tool.description or "").split())
    return f"{name}: {description[:limit]}"


def question(request: str, batch: Sequence[str]) -> str:
    lines = [f"{letter}. {candidate}" for letter, candidate in zip(LETTERS, batch)]
    closing = "Can each tool do what the request asks? Answer yes or no for A, B and C."
    return "\n".join([f"Request: {request}", "Tools:", *lines, closing])


def judging_prompt(request: str, batch: Sequence[str]) -> tuple[Message, ...]:
    return (
        Message("system", INSTRUCTION),
        Message("user", question(EXAMPLE_REQUEST, EXAMPLE_BATCH)),
        Message("assistant", EXAMPLE_REPLY),
        Message("user", question(request, batch)),
    )


def parse(text: str) -> tuple[dict[int, bool], dict[int, int]]:
    """Two dicts by batch position: whether the label is yes, and where it starts in the text."""
    matches = list(re.finditer(LABEL, text))
    if len(matches) == len(LETTERS):
        found = dict(enumerate(matches))
    else:
        found = {}
        for position, letter in enumerate(LETTERS):
            line = re.search(rf"(?im)^[^\w\n]*{letter}[:.)].*", text)
            inside = [m for m in matches if line and line.start() <= m.start() < line.end()]
            if inside:
                found[position] = inside[-1]
    labels = {position: m.group().lower() == "yes" for position, m in found.items()}
    return labels, {position: m.start() for position, m in found.items()}


def probability_at(tokens: Sequence[tuple[str, float]], offset: int) -> float:
    """The probability of the token that covers a character."""
    end = 0
    for text, probability in tokens:
        end += len(text)
        if offset < end:
            return probability
    return 1.0


def read_votes(reply: Proposal) -> dict[int, tuple[bool, float]]:
    """(Said yes, soft score) for each batch position that the reply labels."""
    if reply.calls:
        return {}
    labels, _ = parse(reply.text or "")
    token_labels, offsets = parse("".join(text for text, _ in reply.tokens))
    votes = {}
    for position, yes in labels.items():
        p = probability_at(reply.tokens, offsets[position]) if token_labels == labels else 1.0
        p = max(p, 0.5)
        votes[position] = (yes, p if yes else 1.0 - p)
    return votes


def eligible_target(step: Step, draft: Proposal, settings: Json) -> Tool | None:
    """The one tool that the draft calls, or None if the draft must be left alone."""
    names = {call.name for call in draft.calls}
    if len(names) != 1 or not step.allows_prose or step.has_attachments:
        return None
    if [m.role for m in step.messages if not m.is_policy] != ["user"]:
        return None
    if not step.task or len(step.task) > settings["request_chars"] or not is_english(step.task):
        return None
    target = next((tool for tool in step.offer.tools if tool.name in names), None)
    if target is None or not target.description or not is_english(target.description):
        return None
    texts = [step.task, *(m.text for m in step.messages if m.is_policy)]
    if any(target.name.lower() in text.lower() for text in texts):
        return None
    return target


def failure_sign(step: Step, draft: Proposal, target: Tool, settings: Json) -> str | None:
    """How much suggests that the tool is unrelated: "double", "strong", "weak" or None."""
    request = words(step.task)
    purpose = words(f"{target.name} {target.description}")
    if not request or not purpose:
        return None
    # The first token shows the choice to call only if no prose comes before the call.
    readable = draft.tokens and len(draft.calls) == 1 and not (draft.text or "").strip()
    opening = draft.tokens[0][1] if readable else 1.0
    if not request & purpose:
        return "double" if opening < settings["sure_opening"] else "strong"
    name = words(target.name.rsplit(".", 1)[-1])
    name_differs = name and not request & name
    if opening < settings["sure_opening" if name_differs else "low_opening"]:
        return "strong"
    tools = step.offer.tools
    if all(call_problems(converted(call, tools), tools) for call in draft.calls):
        return "weak"
    return None


def judge(step: Step, target: Tool, settings: Json) -> list[tuple[bool, float, float]]:
    """For each valid round: (the target got a yes, its score, the control's score)."""
    limit, size = settings["description_chars"], len(LETTERS)
    others = [tool for tool in step.offer.tools if tool.name != target.name]
    rounds = []
    for r in range(min(int(settings["rounds"]), size)):
        if step.calls_left <= 0:
            break
        control_at = (r + 1) % size
        companion = render(others[r], limit) if r < len(others) else CONTROLS[(r + 1) % size]
        batch = [companion] * size
        batch[r], batch[control_at] = render(target, limit), CONTROLS[r]
        messages = judging_prompt(step.task, batch)
        if sum(len(m.text) for m in messages) > step.profile.context_chars:
            return []
        votes = read_votes(step.ask(messages, offer=Offer(), temperature=0))
        if r in votes and control_at in votes:
            rounds.append((*votes[r], votes[control_at][1]))
    return rounds


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **setup.settings}

    def decide(self, step: Step) -> Proposal:
        settings = self.settings
        needed = max(2, settings["min_votes"])  # A single judgment never decides.
        probed = replace(step, wants_probabilities=True)
        draft = self.inner.decide(probed)

        target = eligible_target(step, draft, settings)
        if target is None or probed.calls_left < needed:
            return draft
        sign = failure_sign(step, draft, target, settings)
        if sign is None:
            return draft

        rounds = judge(probed, target, settings)
        if len(rounds) < needed:
            return draft
        said_yes, target_scores, control_scores = zip(*rounds)
        score = fmean(target_scores)
        margin = settings["clear_margin" if sign == "double" else "margin"]
        unsupported = score - fmean(control_scores) < margin
        rejected = score < settings["low_score"] and not any(said_yes)
        if unsupported and (sign != "weak" or rejected):
            return Proposal(str(Abstention(BLOCKER)))
        return draft
