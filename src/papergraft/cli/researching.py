"""The audit, papers and implement commands: a sweep's first stages, each on its own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from papergraft.cli import listings
from papergraft.cli.output import show
from papergraft.errors import InputError
from papergraft.flows.audit.logs import Logs, read_logs
from papergraft.flows.audit.stage import Audit
from papergraft.flows.implement.coding_agent import agent_mounts
from papergraft.flows.implement.sources import library
from papergraft.flows.implement.workshop import order_for, save, write_module
from papergraft.flows.literature.shelf import Shelf
from papergraft.flows.privacy import strings
from papergraft.flows.promote.tables import Scale
from papergraft.flows.research import Research, typical_failures
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import MANIFEST, Bundle, read_folder
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project


@contextmanager
def _researching(project: Project, logs: Logs) -> Iterator[Research]:
    folder = project.root / project.config.git.harness
    harness = read_folder(folder) if (folder / MANIFEST).is_file() else Bundle()

    def texts() -> Iterator[str]:
        return strings([trace.model_dump() for trace in logs.traces.values()])

    with closing(Gateway(project, NO_SWEEP)) as gateway:
        yield Research(Shelf(project), gateway, harness, texts)


def _audit(research: Research, logs: Logs) -> Audit:
    traces = list(logs.traces.values())
    return research.run_audit([trace.status for trace in traces], traces.__getitem__)


def run_audit(project: Project, paths: Sequence[Path], scale: Scale, as_json: bool) -> None:
    logs = read_logs(paths, scale)
    with _researching(project, logs) as research:
        found = _audit(research, logs)
    names = list(logs.traces)
    data = {
        **found.model_dump(),
        "examples": {m: {"episode": names[n], "step": at} for m, (n, at) in found.examples.items()},
        "diagnoses": [{**d.model_dump(), "episode": names[d.episode]} for d in found.diagnoses],
        "skipped": logs.skipped,
    }
    show(data, listings.audit(found, names, logs.skipped), as_json)


def run_search(
    project: Project,
    typed: Sequence[str],
    slot: Slot | None,
    paths: Sequence[Path],
    scale: Scale,
    cluster: bool,
    as_json: bool,
) -> None:
    phrases = [" ".join(re.findall("[A-Za-z0-9]+", phrase)) for phrase in typed]
    if not all(re.search("[A-Za-z]", phrase) and len(phrase) <= 200 for phrase in phrases):
        raise InputError("Write each phrase as a few English words, as in 'tool retrieval'.")
    # Phrases for no slot in particular make one list, which a model has no slot to judge by.
    unslotted = bool(phrases) and slot is None
    project = project.without_models() if unslotted else project
    logs = read_logs(paths, scale) if paths else Logs()
    with _researching(project, logs) as research:
        slots = [slot] if slot else SLOTS[:1] if unslotted else SLOTS
        found = research.run_literature(_audit(research, logs) if paths else None, slots, phrases)
        clusters = research.run_topics(found) if cluster else None
    labels = {each: None if unslotted else each for each in slots}
    if clusters is None:
        papers = [
            {"slot": labels[each], **hit.model_dump(mode="json", exclude={"withdrawn", "links"})}
            for each, hits in found.hits.items()
            for hit in hits
        ]
        queries = {labels[each] or "all": asked for each, asked in found.queries.items()}
        data = {"queries": queries, "papers": papers, "unreadable": found.unreadable}
        show(data, listings.papers(found, labels), as_json)
        return
    topics = [t.model_dump(exclude={"centre"}) | {"slot": labels[t.slot]} for t in clusters.topics]
    screened = [each.model_dump() for each in clusters.screened]
    show({"topics": topics, "screened": screened}, listings.topics(clusters, labels), as_json)


def run_read(project: Project, name: str, as_json: bool) -> None:
    shelf = Shelf(project)
    document = shelf.document(shelf.find(name))
    data = {**document.model_dump(), "abstract_only": bool(document.problem)}
    show(data, listings.document(document), as_json)


def run_implement(
    project: Project,
    name: str | None,
    slot: Slot,
    paths: Sequence[Path],
    scale: Scale,
    folder: Path,
    as_json: bool,
) -> bool:
    if not (name or paths):
        raise InputError("Name a paper, or give --logs to write a module from failures alone.")
    logs = read_logs(paths, scale) if paths else Logs()
    with _researching(project, logs) as research:
        research.writer("coding")
        agent_mounts(project)
        paper = research.shelf.find(name) if name else None
        found, traces = _audit(research, logs), list(logs.traces.values())
        if not (paper or found.failed):
            raise InputError("No episode in the logs failed. Give other logs, or name a paper.")
        saved = {file.stem.removeprefix("_").removesuffix("_failed") for file in folder.glob("*")}
        order = order_for(slot, paper, saved | library().keys())
        failures = typical_failures(found, traces.__getitem__)
        folder.mkdir(parents=True, exist_ok=True)  # A bad path should fail before we spend.
        attempt = write_module(research, order, paper, found.gaps, failures)
    files = save(attempt, folder)
    data = {
        "ok": attempt.status == "passed",
        **attempt.order.model_dump(),
        **attempt.model_dump(exclude={"order", "source"}),
        **{kind: str(files[kind]) if kind in files else None for kind in ("module", "blueprint")},
    }
    show(data, listings.attempt(attempt, files), as_json)
    return attempt.status == "passed"
