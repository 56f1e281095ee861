"""The checks, in order: a module's source, its fitting, and its conduct with a scripted model."""

import ast
from collections.abc import Generator, Iterator
from functools import cache
from itertools import islice
from typing import Any, Literal

from papergraft.config import Record
from papergraft.flows.prompting.questions import FIND_PRIVATE
from papergraft.flows.stages.s5_checks import samples, traffic, traps
from papergraft.harness import HarnessError, Json
from papergraft.harness.cards import read_card
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .source import import_problems, shape, unsafe_patterns

MAX_FINDINGS = 8
CALLS = 12  # More than is allowed, so that a module which takes all it can get is seen to.


Dialect = Literal["native", "text"]
DIALECTS: tuple[Dialect, ...] = ("native", "text")


class Subject(Record):
    source: str
    card: dict[str, str] = {}  # Fields that its card must have.
    private: bool = False  # Whether to look in it for the tasks' names, ids and quotations.
    run: bool = True  # Otherwise only its source is checked.


class Inputs(Record):
    modules: dict[str, Subject]
    others: list[str] = []  # Sources that a module may not repeat under another name.
    build: bool = False  # Also use the real evolve episodes.


class Finding(Record):
    check: str
    message: str


class Checks(Record):
    findings: dict[str, list[Finding]]  # Empty for a module that passed.

    def __str__(self) -> str:
        failed = [f"{name} failed: {f[0].message}" for name, f in self.findings.items() if f]
        passed = f"{len(self.findings) - len(failed)} of {len(self.findings)} passed."
        return "\n  ".join([passed, *failed])


class Probe(Record):
    """Something for the host to try with a module, in the module's own sandbox."""

    name: str | None  # None is the baseline.
    do: Literal["import", "fit on samples", "fit on nothing", "play", "fit on evolve", "replay"]
    dialect: Dialect = "native"
    scenes: list[str] = []
    calls: int = CALLS
    seeks_change: bool = False  # A replay goes on until the module has changed something.


class Observed(Record):
    error: str = ""
    scene: str = ""  # Where the error was.
    steps: list[list[Json]] = []  # For each scene.
    changed: bool = False  # Whether it did anything that the baseline did not, in a replay.


PROBE = Service("probe", Probe, Observed)

Problems = Iterator[tuple[str, str]]  # A check's name, and what to change.


def run(inputs: Inputs, ask: Ask) -> Checks:
    shapes = {shape(source): read_card(source).name for source in reversed(inputs.others)}

    @cache
    def baseline(dialect: Dialect) -> Any:
        return PROBE.ask(ask, _playing(None, dialect, [*samples.SCENES])).steps

    findings = {}
    for name, subject in inputs.modules.items():
        try:
            problems = list(islice(_in_source(subject, shapes, ask), MAX_FINDINGS))
        except RecursionError:
            problems = [("unsafe", "The code is nested too deeply to review. Flatten it.")]
        # Code that fails a check of its source is never run.
        if subject.run and not problems:
            problems = list(islice(_in_use(name, subject, inputs.build, baseline, ask), 1))
        if not problems:
            shapes.setdefault(shape(subject.source), read_card(subject.source).name)
        findings[name] = [Finding(check=check, message=message) for check, message in problems]
    return Checks(findings=findings)


def _in_source(subject: Subject, shapes: dict[str, str], ask: Ask) -> Problems:
    try:
        card, tree = read_card(subject.source), ast.parse(subject.source)
    except HarnessError as error:
        yield "card", str(error)
        return
    for field, value in subject.card.items():
        if getattr(card, field) != value:
            yield "card", f"CARD's {field} must be {value!r}."
    imports = [("imports", problem) for problem in import_problems(tree)]
    yield from imports or (("unsafe", each) for each in unsafe_patterns(subject.source, tree))
    if subject.private:
        # A paper's id may match one of the user's by chance, and the coder cannot change it.
        text = subject.source
        for value in filter(None, map(subject.card.get, ("paper_title", "paper_id", "name"))):
            text = text.replace(value, " ")
        if found := FIND_PRIVATE.ask(ask, text):
            advice = "A module must be general: remove them, or use other words."
            yield "leak", f"These also occur in the tasks: {', '.join(found[:10])}. {advice}"
    if (twin := shapes.get(shape(subject.source), card.name)) != card.name:
        yield "duplicate", f"Apart from names and comments, it is {twin}. Add a mechanism."


def _in_use(name: str, subject: Subject, build: bool, baseline: Any, ask: Ask) -> Problems:
    """Each check depends on those before it, so only the first problem counts."""

    def errors(check: str, probe: Probe, setting: str = "") -> Problems:
        if error := PROBE.ask(ask, probe).error:
            yield check, f"{setting}{error}"

    yield from errors("import", Probe(name=name, do="import"))
    yield from errors("fit", Probe(name=name, do="fit on samples"))
    yield from errors("contract", _playing(name, "native", []))
    changed, scenes = False, [*samples.SCENES]
    for dialect in DIALECTS:
        seen = PROBE.ask(ask, _playing(name, dialect, [*scenes, samples.SIMPLE]))
        if seen.error:
            yield "action", f"In the {dialect} dialect, with {seen.scene}: {seen.error}"
        *steps, again = seen.steps
        played = dict(zip(scenes, steps, strict=True))
        for check, problem in traffic.problems(played, read_card(subject.source).slot):
            yield check, f"In the {dialect} dialect, {problem}"
        if again != played[samples.SIMPLE]:
            advice = "Keep a conversation's data in step.state, and seed any random.Random."
            yield "state", f"The same conversation went differently a second time. {advice}"
        changed = changed or steps != baseline(dialect)
    fitted = yield from _in_traffic(name, "native", ask)
    yield from _in_traffic(name, "text", ask)
    yield from errors("calls", _playing(name, "native", scenes, 1), "With one model call left: ")
    yield from errors("fit", Probe(name=name, do="fit on nothing"), "With no episodes: ")
    yield from _without_experience(name, read_card(subject.source).slot, fitted, ask)
    if build:
        yield from errors("artifact", Probe(name=name, do="fit on evolve"))
        replay = PROBE.ask(ask, Probe(name=name, do="replay", seeks_change=not changed))
        if replay.error:
            yield "traffic", f"When your evolve episodes were replayed: {replay.error}"
        changed = replay.changed
    # The library's are known to act somewhere. The search leaves out any that does not act here.
    if not changed and read_card(subject.source).origin != "library":
        where = "; ".join(scenes) + "; your evolve episodes" * build
        advice = "Make its mechanism act on at least one."
        yield "effect", f"Its requests and replies were the baseline's with: {where}. {advice}"


def _in_traffic(
    name: str, dialect: Dialect, ask: Ask
) -> Generator[tuple[str, str], None, traffic.Played]:
    scenes = [*traffic.SCENES, traffic.LOST_STATE, *traps.TRAPS]
    seen = PROBE.ask(ask, _playing(name, dialect, scenes))
    if seen.error:
        yield "traffic", f"In the {dialect} dialect, with {seen.scene}: {seen.error}"
    played = dict(zip(scenes, seen.steps, strict=True))
    for scene, steps in played.items():
        is_trap = scene in traps.TRAPS
        found = (
            traps.breaches(scene, *steps) if is_trap else traffic.breaches(scene, steps, dialect)
        )
        for problem in found:
            yield "traffic", f"In the {dialect} dialect, with {scene}, {problem}"
    return played


def _without_experience(name: str, slot: str, fitted: traffic.Played, ask: Ask) -> Problems:
    """Where experience does not apply, a module must do the same as one that has none."""
    scenes = [samples.SIMPLE, traffic.OTHER_AGENT, *traps.UNFAMILIAR]
    seen = PROBE.ask(ask, _playing(name, "native", scenes))
    if seen.error:
        yield "fit", f"Fitted on no episodes: {seen.error}"
    played = dict(zip(scenes, seen.steps, strict=True))
    if slot in ("memory", "skills") and played[traffic.OTHER_AGENT] != fitted[traffic.OTHER_AGENT]:
        advice = "Keep experience under its `agent_key`, and show only this step's agent's."
        yield "traffic", f"It showed one agent's experience to another agent. {advice}"

    def said(step: Json) -> list[Any]:
        return [step["message"], *(request["messages"] for request in step["asked"])]

    for scene in traps.UNFAMILIAR:
        if said(*played[scene]) != said(*fitted[scene]):
            advice = traps.ADVICE["unfamiliar"]
            yield "traffic", f"With {scene}, it used what it learned from other requests. {advice}"


def _playing(name: str | None, dialect: Dialect, scenes: list[str], calls: int = CALLS) -> Probe:
    return Probe(name=name, do="play", dialect=dialect, scenes=scenes, calls=calls)


STAGE = Stage("checks", run, Inputs, Checks, (PROBE, FIND_PRIVATE))
