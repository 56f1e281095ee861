"""The research model's part in writing a module: its blueprint, and the review against it."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel

from papergraft.flows.prompting.questions import Asker, Invalid, Question, parsed, quotes
from papergraft.flows.stages.s1_audit.diagnosis import Prose
from papergraft.flows.stages.s5_checks.source import IMPORTS
from papergraft.flows.stages.s5_checks.stage import Finding
from papergraft.flows.traces.trace import shortened
from papergraft.harness.baseline import Baseline

from .records import Materials
from .trials import DraftTrial

HEADINGS = (
    *("mechanism", "assumptions", "interface", "state and artifacts", "procedure", "model calls"),
    *("stopping and fallbacks", "departures", "defining properties"),
)
INTERFACE = {"baseline": inspect.getsource(Baseline), "imports": IMPORTS}
MAX_FILES = 6
PROMPT_CHARS = 12_000  # Of a blueprint request, before anything is quoted.


class NotApplicable(NamedTuple):
    reason: str


class _Files(BaseModel):
    files: list[str]


class _Property(BaseModel):
    number: int
    holds: bool
    evidence: str


class _Review(BaseModel):
    properties: list[_Property]
    concerns: list[Prose] = []


def choose_files(asker: Asker, materials: Materials) -> list[str]:
    paper, repository = materials.paper, materials.repository
    if not (paper and repository and repository.files):
        return []

    def parse(text: str) -> list[str]:
        return [path for path in parsed(text, _Files).files if path in repository.files][:MAX_FILES]

    listing = "\n".join(f"{path} {size}" for path, size in repository.files.items())
    values = {
        "title": paper.title,
        "abstract": paper.abstract,
        "listing": listing[: asker.chars // 2],
        "most": MAX_FILES,
    }
    return asker.one(Question("files", materials.order.name, values, parse))


def write_blueprint(
    asker: Asker, materials: Materials, code: dict[str, str], private_in: Callable[[str], list[str]]
) -> str | NotApplicable:
    """The coding model may be at another address, so a blueprint may hold nothing of a trace."""

    def parse(text: str) -> str | NotApplicable:
        if refusal := re.match(r"\W*NOT APPLICABLE\W*(.*)", text, re.S):
            return NotApplicable(refusal[1][:500])
        if missing := [heading for heading in HEADINGS if not _sections(text).get(heading)]:
            raise Invalid(f"these sections are missing or empty: {', '.join(missing)}")
        if not 3 <= len(properties(text)) <= 6:
            raise Invalid("list three to six defining properties, each as one list item")
        return _public(private_in, text)

    paper = materials.paper
    room = max(2000, asker.chars - PROMPT_CHARS - sum(map(len, materials.current)))
    failures = within(materials.failures, room // (3 if paper else 1))
    room -= sum(map(len, failures)) if paper else 0
    code = {path: text[: min(12_000, room // 4 // len(code))] for path, text in code.items()}
    chars = min(materials.paper_chars, room - sum(map(len, code.values())))
    values = {
        **INTERFACE,
        **materials.model_dump(include={"slot", "model", "gaps", "current"}),
        "paper": paper and f"{paper.title}\n\n{paper.essentials(chars)}",
        "abstract_only": bool(paper and paper.problem),
        "code": code,
        "failures": failures,
        "aim": materials.aim is not None and materials.aim + 1,
    }
    return asker.one(Question("blueprint", materials.order.name, values, parse))


def advise(
    asker: Asker,
    materials: Materials,
    tried: dict[str, DraftTrial],
    private_in: Callable[[str], list[str]],
) -> str:
    """What to change after the latest trial, for a coding model that may not see its episodes."""
    source, trial = list(tried.items())[-1]
    values = {
        "slot": materials.order.slot,
        "model": materials.model,
        "source": source,
        "outcomes": [each.outcome for each in tried.values()],
        "episodes": within(trial.episodes, asker.chars // 2),
    }
    subject = f"{materials.order.name}, draft {len(tried)}"
    return asker.one(Question("advise", subject, values, partial(_public, private_in)))


def within(episodes: Sequence[str], chars: int) -> list[str]:
    """As many of the first as there is room for. The first is cut, if even it is too long."""
    fitting = sum(size <= chars for size in accumulate(map(len, episodes)))
    return [shortened(episode, chars) for episode in episodes[: max(1, fitting)]]


def _public(private_in: Callable[[str], list[str]], text: str) -> str:
    if private := private_in(text):
        raise Invalid(f"these come from the episodes, so leave them out: {private[:10]}")
    return text


def _sections(blueprint: str) -> dict[str, str]:
    names = "|".join(HEADINGS)
    parts = re.split(rf"^#+[ \d.*]*({names})\W*?$", blueprint, flags=re.I | re.M)
    return {name.lower(): body.strip() for name, body in zip(parts[1::2], parts[2::2], strict=True)}


def properties(blueprint: str) -> list[str]:
    items = re.split(r"^(?:[-*]|\d+[.)]) +", _sections(blueprint)[HEADINGS[-1]], flags=re.M)
    return [" ".join(item.split()) for item in items[1:]]


def review(
    asker: Asker, materials: Materials, blueprint: str, source: str, subject: str
) -> tuple[list[Finding], list[str]]:
    """The defining properties that the code lacks, and any concerns for a person."""
    wanted = dict(enumerate(properties(blueprint), 1))

    def parse(text: str) -> _Review:
        found = parsed(text, _Review)
        if sorted(each.number for each in found.properties) != list(wanted):
            raise Invalid(f"give one entry for each property, numbered from 1 to {len(wanted)}")
        for each in found.properties:
            if each.holds and not quotes(each.evidence, source):
                raise Invalid(f"the evidence for property {each.number} is not a line of the code")
        return found

    values = {
        "slot": materials.order.slot,
        "blueprint": blueprint,
        "source": source,
        "properties": "\n".join(f"{number}. {text}" for number, text in wanted.items()),
    }
    found = asker.one(Question("review", subject, values, parse))
    lacking = [
        Finding(check="review", message=f"It lacks: {wanted[each.number]} {each.evidence}")
        for each in found.properties
        if not each.holds
    ]
    return lacking, found.concerns[:10]
