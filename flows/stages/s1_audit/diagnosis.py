"""The research model's part of the audit: diagnoses, their taxonomy, and the capability brief.

The model reads traces without their people. Diagnoses and their taxonomy can still tell of the
user's business, so they stay local. The brief is published.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import mode
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from papergraft.config import Record
from papergraft.flows.prompting.questions import Asker, Invalid, Question, parsed, required
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.traces.detectors import detect
from papergraft.flows.traces.trace import Trace, excerpt, shortened
from papergraft.harness import Tool
from papergraft.harness.bundle import MAIN_ROLE
from papergraft.harness.contracts import Slot
from papergraft.harness.people import as_text

CATEGORIES = (
    *("wrong tool", "wrong argument", "omitted action", "stopping early", "never stopping"),
    *("lost state", "undiscovered tool", "unrecovered error", "exhausted steps"),
    *("exceeded scope", "wrong output format", "ignored policy", "malformed call"),
    *("invented value", "repeated action", "false claim", "missed blocker", "needless refusal"),
    *("missed clarification", "misread result", "faulty reasoning", "missing knowledge"),
)
OTHER = "other"
TRACE_CHARS = 9000
BATCH_CHARS, BATCH_SIZE = 20_000, 8
GAPS, EXAMPLES, TRANSCRIPTS = 6, 4, 2

Lower = BeforeValidator(lambda text: " ".join(str(text).lower().split()))
Name = Annotated[str, Lower, Field(min_length=1, max_length=60)]
Phrase = Annotated[str, Lower, Field(max_length=120)]
Prose = Annotated[str, Field(min_length=1, max_length=800)]
Redact = Callable[[str], str]


class Diagnosis(BaseModel):
    episode: int
    category: Phrase  # As the model gave it, and then the name of its merged category.
    mechanism: Phrase = ""  # What exactly went wrong.
    blame: Annotated[Literal["agent", "environment", "grader", "simulator", "task"], Lower]
    fixable: bool
    step: int  # A position in the trace's messages.
    cause: Prose
    role: str = MAIN_ROLE  # The one that took that step.


class Category(Record):
    """Failures with one mechanism."""

    name: str
    definition: str
    kind: str = OTHER  # The nearest of CATEGORIES. Unlike the model's words, it may be published.
    role: str = MAIN_ROLE  # The one that is most often to blame.
    failures: int
    fixable: int  # Those that are the agent's fault, and need no training.
    solved_alike: list[int] = []  # Solved episodes whose requests are most like theirs.


class Gap(BaseModel):
    category: Phrase
    gap: Prose
    problem: Prose
    slots: list[Slot] = []  # Where a remedy could live, the likeliest first.
    failures: int = 0
    role: str = MAIN_ROLE


def first_gap(gaps: Sequence[Gap], slot: Slot) -> int | None:
    """The place of the first gap that a module in this slot could mend, if there is one."""
    return next((place for place, gap in enumerate(gaps) if slot in gap.slots), None)


class _Diagnoses(BaseModel):
    diagnoses: list[Diagnosis]


class _Merge(BaseModel):
    name: Annotated[Phrase, Field(min_length=1)]
    definition: Prose
    labels: list[Phrase]


class _Taxonomy(BaseModel):
    categories: list[_Merge]


class _Brief(BaseModel):
    gaps: list[Gap]


def told(trace: Trace, chars: int = TRACE_CHARS) -> str:
    """A failure's transcript, cut down around the steps that the detectors point to."""
    messages = trace.episode().messages
    errors = [n - 1 for n, message in enumerate(messages) if message.failed]
    signs = [place for place in detect(trace).values() if place is not None]
    acts = [n for n, message in enumerate(messages) if message.calls]
    return excerpt(trace, [*signs, *errors[:3], *acts[:-4:-1]], chars)


def tools_in(trace: Trace, chars: int) -> str:
    """Its tools with their schemas, first those that were called or expected."""
    episode = trace.episode()
    used = {call.name for message in episode.messages for call in message.calls}
    used |= {call["name"] for call in trace.expected}
    tools = sorted(episode.tools, key=lambda tool: tool.name not in used)
    return f"The tools were:\n{_listing(tools, chars)}" if tools else ""


def _listing(tools: Sequence[Tool], chars: int) -> str:
    """Whole schemas while there is room, and then only the names of tools and arguments."""
    lines = []
    for tool in tools:
        whole = f"{tool.name}: {tool.description} {as_text(tool.parameters)}"
        chars -= len(whole)
        lines.append(whole if chars >= 0 else f"{tool.name}({', '.join(tool.properties)})")
    return "\n".join(lines)


def diagnose(asker: Asker, failures: Mapping[int, Trace]) -> list[Diagnosis]:
    def parse(batch: list[int], text: str) -> list[Diagnosis]:
        found = parsed(text, _Diagnoses).diagnoses
        if sorted(each.episode for each in found) != sorted(batch):
            raise Invalid(f"give one diagnosis for each of the episodes {batch}")
        for each in found:
            if not 0 <= each.step < max(1, len(failures[each.episode].messages)):
                raise Invalid(f"episode {each.episode} has no step {each.step}")
            each.role = failures[each.episode].role_at(each.step)
        return found

    questions = []
    texts = {n: told(trace, min(TRACE_CHARS, asker.chars // 3)) for n, trace in failures.items()}
    for (policy, tools), batch in _batches(failures, texts, asker.chars):
        values = {
            "policy": shortened(policy, min(10_000, asker.chars // 5)),
            "tools": shortened(tools, asker.chars // 4),
            "episodes": [
                {"number": n, "reward": failures[n].reward, "text": texts[n]} for n in batch
            ],
            "categories": CATEGORIES,
            "has_roles": any(failures[n].has_roles for n in batch),
        }
        subject = f"episodes {batch[0]} to {batch[-1]}"
        questions.append(Question("diagnose", subject, values, partial(parse, batch)))
    return [each for answer in required(asker.each(questions)) for each in answer]


def _batches(
    failures: Mapping[int, Trace], texts: Mapping[int, str], chars: int
) -> Iterator[tuple[tuple[str, str], list[int]]]:
    """Short failures under one policy share a request, so the policy is paid for once."""
    groups: dict[tuple[str, str], list[list[int]]] = {}
    for number, trace in failures.items():
        episode = trace.episode()
        policy = "\n".join(
            f"({trace.role_at(n)}) {message.text}" if trace.has_roles else message.text
            for n, message in enumerate(episode.messages)
            if message.is_policy
        )
        tools = _listing(episode.tools, min(BATCH_CHARS, chars // 6))
        batches = groups.setdefault((policy, tools), [[]])
        size = sum(len(texts[n]) for n in [*batches[-1], number])
        if batches[-1] and (size > min(BATCH_CHARS, chars // 2) or len(batches[-1]) == BATCH_SIZE):
            batches.append([])
        batches[-1].append(number)
    yield from ((setting, batch) for setting, batches in groups.items() for batch in batches)


def classify(asker: Asker, diagnoses: list[Diagnosis]) -> list[Category]:
    """Merge the diagnoses' mechanisms, and rename them in place. The most fixable is first."""
    kinds = {each.episode: each.category for each in diagnoses}
    for each in diagnoses:
        each.category = each.mechanism or each.category
    counts = Counter(each.category for each in diagnoses)

    def parse(text: str) -> list[_Merge]:
        merges = parsed(text, _Taxonomy).categories
        if sorted(label for merge in merges for label in merge.labels) != sorted(counts):
            raise Invalid(f"put each of these labels in exactly one category: {list(counts)}")
        return merges

    labels = [
        {"label": label, "count": count, "causes": _causes(diagnoses, label)}
        for label, count in counts.most_common()
    ]
    merges = asker.one(Question("taxonomy", "all failures", {"labels": labels}, parse))
    renamed = {label: merge.name for merge in merges for label in merge.labels}
    for each in diagnoses:
        each.category = renamed[each.category]

    def kind(name: str) -> str:
        given = Counter(kinds[each.episode] for each in diagnoses if each.category == name)
        return next((each for each, _ in given.most_common() if each in CATEGORIES), OTHER)

    def role(name: str) -> str:
        return mode(each.role for each in diagnoses if each.category == name)

    failures = Counter(each.category for each in diagnoses)
    fixable = Counter(each.category for each in _ours(diagnoses))
    definitions = {merge.name: merge.definition for merge in merges}
    return [
        Category(
            name=name,
            definition=definitions[name],
            kind=kind(name),
            role=role(name),
            failures=count,
            fixable=fixable[name],
        )
        for name, count in sorted(failures.items(), key=lambda c: (-fixable[c[0]], -c[1]))
    ]


def brief(
    asker: Asker,
    failures: Mapping[int, Trace],
    diagnoses: list[Diagnosis],
    categories: list[Category],
    slots: Sequence[SlotNote],
    redact: Redact,
) -> list[Gap]:
    """A gap for each of the first categories."""
    top = [category for category in categories if category.fixable][:GAPS]
    if not top:
        return []

    def parse(text: str) -> list[Gap]:
        gaps = parsed(text, _Brief).gaps
        if len(gaps) != len(top):
            raise Invalid(f"give one gap for each of the {len(top)} categories, in order")
        return [
            Gap(
                category=category.kind,
                gap=redact(each.gap),
                problem=redact(each.problem),
                slots=each.slots,
                failures=category.fixable,
                role=category.role,
            )
            for category, each in zip(top, gaps, strict=True)
        ]

    def examples(category: Category) -> list[str]:
        numbers = [each.episode for each in _ours(diagnoses) if each.category == category.name]
        room = min(TRACE_CHARS // 3, asker.chars // (2 * GAPS * TRANSCRIPTS))
        return [told(failures[number], room) for number in numbers[:TRANSCRIPTS]]

    shown = [
        {"kind": c.name, "definition": c.definition, "count": c.fixable, "examples": examples(c)}
        for c in top
    ]
    return asker.one(
        Question("brief", "all failures", {"categories": shown, "slots": slots}, parse)
    )


def _ours(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    return [each for each in diagnoses if each.blame == "agent" and each.fixable]


def _causes(diagnoses: list[Diagnosis], category: str) -> list[str]:
    return list(dict.fromkeys(d.cause for d in diagnoses if d.category == category))[:EXAMPLES]
