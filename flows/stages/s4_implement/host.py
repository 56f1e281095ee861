"""The trusted side of writing modules: it gathers the materials, and serves the writer."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from papergraft.config import Role
from papergraft.flows.candidates.library import origin
from papergraft.flows.papers.pool import Paper
from papergraft.flows.papers.repositories import fetched, official
from papergraft.flows.prompting.questions import CODING, RESEARCH
from papergraft.flows.prompting.research import Research, answering
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.diagnosis import Gap, first_gap
from papergraft.flows.stages.s1_audit.host import evidence
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement import shortlist
from papergraft.flows.stages.s4_implement import stage as writing
from papergraft.flows.stages.s5_checks.host import check_module
from papergraft.flows.stages.s5_checks.stage import Finding, Subject
from papergraft.harness import Json
from papergraft.harness.bundle import MAIN_ROLE, Entry
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.helpers.text import plain
from papergraft.sandbox.hosts.coder import CodingAgent
from papergraft.sandbox.hosts.embedder import has_encoder

from .host_trials import DraftTrials
from .records import (
    CHECK,
    HAS_BUDGET,
    READ_FILE,
    RUN_CODER,
    TRY_MODULE,
    Attempt,
    CoderJob,
    CoderResult,
    Materials,
    Order,
)
from .shortlist import Offered, Shortlist
from .trials import DRAFTS, DraftTrial

log = logging.getLogger(__name__)

_SMALL_WORDS = {"a", "an", "the", "of", "for", "in", "on", "to", "with", "via", "through"}


class Findings(NamedTuple):
    """What the first three stages found."""

    audit: Audit
    literature: Literature
    topics: Topics

    @property
    def papers(self) -> dict[str, Paper]:
        return {hit.id: hit for each in self.literature.hits.values() for hit in each}


def run_shortlist(
    context: StageContext,
    found: Findings,
    offered: Mapping[str, Entry],
    carried: Sequence[Attempt],
    written: Sequence[Attempt],
    declined: Collection[str],
) -> Shortlist:
    """List the `offered` modules, those `carried` from earlier sweeps, and those just `written`.

    `declined` holds the hashes of sources that a person has turned down.
    """
    held = {entry.name for entry in context.champion.entries}
    attempts = [each for each in carried if each.name not in held]
    known = {*declined, *(each.id for each in attempts)}
    attempts += [each for each in written if each.id not in known]
    cards = [
        Offered(card=entry.card, origin=origin(entry), role=entry.role)
        for entry in offered.values()
    ]
    cards += [
        Offered(card=attempt.entry.card, origin=attempt.order.origin, role=attempt.order.role)
        for attempt in attempts
        if attempt.status == "passed"
    ]
    inputs = shortlist.Inputs(
        offered=cards,
        topics=found.topics.topics,
        modes=found.audit.modes,
        attempts=attempts,
        can_embed=bool(found.topics.topics) and has_encoder(),
    )
    return context.research.run(shortlist.STAGE, inputs)


class Brief(NamedTuple):
    """What a module is to be written from, and for."""

    order: Order
    paper: Paper | None
    gaps: Sequence[Gap]
    failures: Sequence[str] = ()
    aim: int | None = None  # The place of the gap to mend.
    trials: DraftTrials | None = None
    signs: Sequence[str] = ()

    @property
    def label(self) -> str:
        return plain(f"{self.order.slot}: {self.order.paper_title or 'from traces alone'}")[:120]


def briefs(context: StageContext, found: Findings, names: Collection[str]) -> list[Brief]:
    """A brief for each module to write, named unlike any of `names` or the champion's modules."""
    audit, wanted = found.audit, []
    taken = {name.partition("@")[0] for name in names}
    taken |= {entry.card.name for entry in context.champion.entries}
    trials = DraftTrials(context, audit)
    # With approval, no code runs before a person has agreed.
    can_try = trials.can_run and not context.project.config.implement.approval
    for slot, paper, aim in _wanted(context, found):
        failures = evidence(context.research, audit, context.episodes.trace, aim)
        role = MAIN_ROLE if aim is None else audit.gaps[aim].role
        order = order_for(slot, paper, taken).model_copy(update={"role": role})
        its_trials, signs = trials if can_try else None, list(audit.modes)
        wanted.append(Brief(order, paper, audit.gaps, failures, aim, its_trials, signs))
        taken.add(order.name)
    return wanted


def write_once(context: StageContext, brief: Brief) -> Attempt:
    """Write a module, unless this generation already has, and save it in the project's state."""
    store, write = context.store, partial(write_module, context.research, brief)
    attempt = store.remember(f"write.{brief.order.name}", Attempt, write)
    save(attempt, context.project.state / "modules" / f"{store.sweep}.{store.generation}")
    return attempt


def _wanted(context: StageContext, found: Findings) -> list[tuple[Slot, Paper | None, int | None]]:
    """Each module to write: its slot, and its paper and the place of its gap if it has them."""
    config, audit = context.project.config, found.audit
    aim = partial(first_gap, audit.main_gaps)
    if config.papers.only and (pool := context.research.papers.pool):
        slots = [config.papers.slot] if config.papers.slot else SLOTS
        return [(slot, pool.papers[0], aim(slot)) for slot in slots]
    hits = found.papers
    known = range(len(audit.gaps))
    wanted: list[tuple[Slot, Paper | None, int | None]] = [
        (topic.slot, hits[paper.id], paper.mends if paper.mends in known else aim(topic.slot))
        for topic in found.topics.topics
        for paper in topic.papers
        if paper.chosen
    ]
    traces = config.implement.traces if audit.failed else False
    if traces is True and audit.slots:
        gaps = enumerate(audit.main_gaps)
        return [*wanted, *((gap.slots[0], None, place) for place, gap in gaps if gap.slots)]
    return [*wanted, *((s, None, aim(s)) for s in (SLOTS if traces is True else traces or ()))]


def order_for(slot: Slot, paper: Paper | None, taken: Collection[str]) -> Order:
    words = re.findall("[a-z0-9]+", paper.title.split(":")[0].lower()) if paper else ["traces"]
    short = "_".join([word for word in words if word not in _SMALL_WORDS][:3])[:40]
    stem = f"{short}_{slot}" if short[:1].isalpha() else f"{slot}_{short}"
    names = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(taken) + 2))
    name = next(name for name in names if name not in taken)
    if paper is None:
        return Order(name=name, slot=slot, origin="traces")
    return Order(name=name, slot=slot, origin="paper", paper_id=paper.id, paper_title=paper.title)


def write_module(research: Research, brief: Brief) -> Attempt:
    project, config = research.project, research.project.config
    order, paper = brief.order, brief.paper
    designer: Role = "research" if config.models.research else "coding"
    writers = research.writer(designer), research.writer("coding")
    addresses = {getattr(config.models, role).base_url for role in (designer, "coding")}
    shows_coder = len(addresses) == 1  # Traces go to no further address.
    subject: Json = {"card": order.model_dump(exclude={"role"}), "private": True}
    subject["run"] = not config.implement.approval

    def used(*names: str) -> float:
        return sum(writer.usage[name] for writer in writers for name in names)

    def budget(_: None = None) -> bool:
        return used("input_tokens", "output_tokens") < config.implement.tokens

    def check(source: str) -> list[Finding]:
        module = Subject.model_validate({"source": source, **subject})
        findings = check_module(module, project, research.private, research.champion.entries)
        # A trial shows what it does on real tasks, which the made-up scenes may not.
        return [each for each in findings if each.check != "effect" or not brief.trials]

    def try_module(source: str) -> DraftTrial:
        assert brief.trials
        return brief.trials.of_module(Entry(source, role=order.role), brief.aim)

    asked_trials = count(1)

    def trial_for_coder(source: str) -> list[str]:
        if not brief.trials or next(asked_trials) >= DRAFTS:
            return ["There are no trials left."]
        if findings := check(source):
            return [f"Run ./check first. {findings[0].message}"]
        trial = try_module(source)
        return [str(trial.outcome), *(trial.episodes if shows_coder else ())]

    def run_coder(job: CoderJob) -> CoderResult:
        checks = CHECK.answered_by(check)[CHECK.name]
        coder = CodingAgent(project, writers[1], checks, trial_for_coder, budget)
        return CoderResult(**coder.run(job.model_dump()))

    document = research.papers.document(paper) if paper else None
    hosts = config.papers.repository_hosts if research.papers.online else []
    with ExitStack() as stack:
        url = official(document.links, hosts) if document else None
        code = stack.enter_context(fetched(url)) if url else None
        materials = Materials(
            order=order,
            slot=research.slots[order.slot],
            model=_model_for(research, order.role),
            gaps=list(brief.gaps),
            current=[
                entry.source for entry in research.champion.of_role(order.role).chain(order.slot)
            ],
            paper=document,
            repository=code.about if code else None,
            failures=list(brief.failures),
            signs=list(brief.signs),
            aim=brief.aim,
            shows_coder=shows_coder,
            trials=brief.trials is not None,
            research=research.voice(designer),
            coding=research.voice("coding"),
            paper_chars=config.implement.paper_chars,
            repairs=config.implement.repairs,
            agent=config.implement.agent is not None,
        )
        services = (
            RESEARCH.answered_by(answering(writers[0]))
            | CODING.answered_by(answering(writers[1]))
            | RUN_CODER.answered_by(run_coder)
            | CHECK.answered_by(check)
            | TRY_MODULE.answered_by(try_module)
            | READ_FILE.answered_by(lambda path: code.read(path) if code else "")
            | HAS_BUDGET.answered_by(budget)
        )
        attempt = research.run(writing.STAGE, materials, services)
    if attempt.status == "failed":
        for writer in writers:
            writer.forget_all()  # So that trying again asks afresh.
    log.info("  %s %s.", order.name, attempt.outcome)
    known = {
        "aim": brief.aim,
        "abstract_only": document.problem if document else "",
        "repository": code.about.model_copy(update={"files": {}}) if code else None,
        "tokens": int(used("input_tokens", "output_tokens")),
        "cost": used("cost"),
    }
    return attempt.model_copy(update=known)


def _model_for(research: Research, role: Role) -> str:
    if len(research.project.config.agent_models) == 1:
        return research.in_words()
    return (
        f"{research.in_words(role)}. It plays the role ({role}) in the episodes, and the module "
        "will see only that role's requests and replies"
    )


def save(attempt: Attempt, folder: Path) -> dict[str, Path]:
    """Write the `blueprint` and the `module`. No sweep takes a file whose name starts with _."""
    name, passed = attempt.order.name, attempt.status == "passed"
    files = {
        "blueprint": (folder / f"{name}.md", attempt.blueprint),
        "module": (folder / (f"{name}.py" if passed else f"_{name}_failed.py"), attempt.source),
    }
    for path, text in files.values():
        if text:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8", errors="replace")
    return {kind: path for kind, (path, text) in files.items() if text}
