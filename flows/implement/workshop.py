"""The trusted side of writing modules: it gathers the materials, and serves the writer."""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from papergraft.config import Role
from papergraft.flows.audit.diagnosis import Gap
from papergraft.flows.checks.file import check_module
from papergraft.flows.checks.stage import Subject
from papergraft.flows.implement import writing
from papergraft.flows.implement.coding_agent import CodingAgent
from papergraft.flows.implement.records import Attempt, Materials, Order
from papergraft.flows.literature.pool import Paper
from papergraft.flows.reading.repositories import fetched, official
from papergraft.flows.research import Research
from papergraft.harness import Json
from papergraft.harness.contracts import Slot
from papergraft.sandbox.stages import run_stage

log = logging.getLogger(__name__)

_SMALL_WORDS = {"a", "an", "the", "of", "for", "in", "on", "to", "with", "via", "through"}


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

    def check(source: str) -> list[Json]:
        module = Subject.model_validate({"source": source, **subject})
        findings = check_module(module, project, research.private, research.champion.entries)
        return [finding.model_dump() for finding in findings]

    document = research.shelf.document(paper) if paper else None
    hosts = config.papers.repository_hosts if research.shelf.online else []
    with ExitStack() as stack:
        url = official(document.links, hosts) if document else None
        code = stack.enter_context(fetched(url)) if url else None
        materials = Materials(
            order=order,
            slot=research.slots[order.slot],
            model=_task_model(research),
            gaps=list(gaps),
            current=[entry.source for entry in research.champion.chain(order.slot)],
            paper=document,
            repository=code.about if code else None,
            failures=[] if paper else list(failures),
            research=research.voice(designer),
            coding=research.voice("coding"),
            paper_chars=config.implement.paper_chars,
            repairs=config.implement.repairs,
            agent=config.implement.agent is not None,
        )
        services = {
            "research": writers[0].serve,
            "coding": writers[1].serve,
            "agent": lambda job: CodingAgent(project, writers[1], check, budget).run(job),
            "check": check,
            "file": lambda path: code.read(path) if code else "",
            "private": research.private.serve,
            "budget": budget,
        }
        attempt = run_stage(writing.STAGE, materials, services, (project.root,))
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


def _task_model(research: Research) -> str:
    """What a designer should know. A private model's name is left out."""
    model = research.project.config.models.task
    profile = model.profile(1)
    parts = [
        f"a very small one, of {model.size} parameters" if model.size else "a frozen chat model",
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
