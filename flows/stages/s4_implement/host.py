"""The trusted side of writing modules: it gathers the materials, and serves the writer."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from papergraft.config import Role
from papergraft.flows.candidates.library import origin
from papergraft.flows.papers.pool import Paper
from papergraft.flows.papers.repositories import fetched, official
from papergraft.flows.prompting.questions import CODING, RESEARCH
from papergraft.flows.prompting.research import Research, answering
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.flows.stages.s1_audit.host import typical_failures
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement import shortlist
from papergraft.flows.stages.s4_implement import stage as writing
from papergraft.flows.stages.s5_checks.host import check_module
from papergraft.flows.stages.s5_checks.stage import Finding, Subject
from papergraft.harness import Json
from papergraft.harness.bundle import Entry, digest
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.helpers.progress import step
from papergraft.helpers.workers import in_parallel
from papergraft.sandbox.hosts.coder import CodingAgent
from papergraft.sandbox.hosts.embedder import has_encoder

from .records import (
    CHECK,
    HAS_BUDGET,
    READ_FILE,
    RUN_CODER,
    Attempt,
    CoderJob,
    CoderResult,
    Materials,
    Order,
)
from .shortlist import Offered, Shortlist

log = logging.getLogger(__name__)

_SMALL_WORDS = {"a", "an", "the", "of", "for", "in", "on", "to", "with", "via", "through"}
WRITTEN_AT_ONCE = 4


class Findings(NamedTuple):
    """What the first three stages found."""

    audit: Audit
    literature: Literature
    topics: Topics


def run_implement(
    context: StageContext,
    offered: Mapping[str, Entry],
    carried: Sequence[Attempt],
    declined: Collection[str],
    found: Findings,
) -> Shortlist:
    """The `offered` modules, those `carried` from earlier sweeps, and any that are written now.

    `declined` holds the hashes of sources that a person has turned down.
    """
    held = {entry.card.name for entry in context.champion.entries}
    attempts = [each for each in carried if each.order.name not in held]
    if context.project.config.models.coding:
        known = {*declined, *(digest(each.source) for each in attempts)}
        taken = {*offered, *held, *(each.order.name for each in carried)}
        written = _write_all(context, taken, found)
        attempts += [each for each in written if digest(each.source) not in known]
    cards = [Offered(card=entry.card, origin=origin(entry)) for entry in offered.values()]
    cards += [
        Offered(card=Entry(attempt.source).card, origin=attempt.order.origin)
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


def _write_all(context: StageContext, taken: set[str], found: Findings) -> list[Attempt]:
    store, jobs = context.store, []
    for slot, paper in _wanted(context, found):
        jobs.append((order_for(slot, paper, taken), paper))
        taken.add(jobs[-1][0].name)
    failures = typical_failures(context.research, found.audit, context.episodes.trace)
    folder = context.project.state / "modules" / f"{store.sweep}.{store.generation}"

    def write(job: tuple[Order, Paper | None]) -> Attempt:
        order, paper = job
        work = partial(write_module, context.research, order, paper, found.audit.gaps, failures)
        label = f"{order.slot}: {order.paper_title or 'from traces alone'}"
        attempt = store.remember(f"write.{order.name}", Attempt, lambda: step(label, work))
        save(attempt, folder)
        return attempt

    return in_parallel("Writing modules", jobs, write, WRITTEN_AT_ONCE)


def _wanted(context: StageContext, found: Findings) -> list[tuple[Slot, Paper | None]]:
    """Each module to write: its slot, and its paper if it has one."""
    config = context.project.config
    if config.papers.only and (pool := context.research.papers.pool):
        slots = [config.papers.slot] if config.papers.slot else SLOTS
        return [(slot, pool.papers[0]) for slot in slots]
    hits = {hit.id: hit for each in found.literature.hits.values() for hit in each}
    chosen = ((t.slot, hits[p.id]) for t in found.topics.topics for p in t.papers if p.chosen)
    traces = config.implement.traces if found.audit.failed else False
    return [*chosen, *((slot, None) for slot in (SLOTS if traces is True else traces or ()))]


def order_for(slot: Slot, paper: Paper | None, taken: Collection[str]) -> Order:
    words = re.findall("[a-z0-9]+", paper.title.split(":")[0].lower()) if paper else ["traces"]
    short = "_".join([word for word in words if word not in _SMALL_WORDS][:3])[:40]
    stem = f"{short}_{slot}" if short[:1].isalpha() else f"{slot}_{short}"
    names = (stem if n == 1 else f"{stem}_{n}" for n in range(1, len(taken) + 2))
    name = next(name for name in names if name not in taken)
    if paper is None:
        return Order(name=name, slot=slot, origin="traces")
    return Order(name=name, slot=slot, origin="paper", paper_id=paper.id, paper_title=paper.title)


def write_module(
    research: Research,
    order: Order,
    paper: Paper | None,
    gaps: Sequence[Gap],
    failures: Sequence[str] = (),
) -> Attempt:
    project, config = research.project, research.project.config
    designer: Role = "research" if config.models.research else "coding"
    writers = research.writer(designer), research.writer("coding")
    subject: Json = {"card": order.model_dump(), "private": True}
    subject["run"] = not config.implement.approval

    def used(*names: str) -> float:
        return sum(writer.usage[name] for writer in writers for name in names)

    def budget(_: None = None) -> bool:
        return used("input_tokens", "output_tokens") < config.implement.tokens

    def check(source: str) -> list[Finding]:
        module = Subject.model_validate({"source": source, **subject})
        return check_module(module, project, research.private, research.champion.entries)

    def run_coder(job: CoderJob) -> CoderResult:
        coder = CodingAgent(project, writers[1], CHECK.answered_by(check)[CHECK.name], budget)
        return CoderResult(**coder.run(job.model_dump()))

    document = research.papers.document(paper) if paper else None
    hosts = config.papers.repository_hosts if research.papers.online else []
    with ExitStack() as stack:
        url = official(document.links, hosts) if document else None
        code = stack.enter_context(fetched(url)) if url else None
        materials = Materials(
            order=order,
            slot=research.slots[order.slot],
            model=task_model(research),
            gaps=list(gaps),
            current=[entry.source for entry in research.champion.chain(order.slot)],
            paper=document,
            repository=code.about if code else None,
            failures=list(failures),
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
            | READ_FILE.answered_by(lambda path: code.read(path) if code else "")
            | HAS_BUDGET.answered_by(budget)
        )
        attempt = research.run(writing.STAGE, materials, services)
    if attempt.status == "failed":
        for writer in writers:
            writer.forget_all()  # So that trying again asks afresh.
    log.info("  %s %s.", order.name, attempt.outcome)
    known = {
        "abstract_only": document.problem if document else "",
        "repository": code.about.model_copy(update={"files": {}}) if code else None,
        "tokens": int(used("input_tokens", "output_tokens")),
        "cost": used("cost"),
    }
    return attempt.model_copy(update=known)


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


def task_model(research: Research) -> str:
    """What a designer should know. A private model's name is left out."""
    model = research.project.config.models.task
    profile, named = model.profile(1), model.published
    parts = [
        f"a very small one, of {named.size} parameters" if named else "a frozen chat model",
        f"with a context of {model.window:,} tokens",
        {
            "native": "with native tool calls",
            "text": "whose calls are written as text",
            "code": "whose actions are blocks of Python, each a call with one `code` argument",
        }[profile.dialect],
        f"on a server that {'can' if profile.grammar else 'cannot'} constrain decoding",
    ]
    if limit := model.request.get("max_tokens") or model.request.get("max_completion_tokens"):
        parts.append(f"and every reply is cut off at {limit} tokens")
    return ", ".join(parts)
