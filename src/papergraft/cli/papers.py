"""The commands on papers and modules: a sweep's middle stages, each by itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from papergraft.cli import options
from papergraft.cli.options import group, open_project, show
from papergraft.errors import InputError
from papergraft.harness.bundle import MANIFEST, Bundle, read_folder
from papergraft.harness.contracts import SLOTS, Slot

if TYPE_CHECKING:
    from papergraft.flows.prompting.research import Research
    from papergraft.flows.stages.s1_audit.stage import Audit
    from papergraft.flows.traces.logs import Logs
    from papergraft.flows.traces.trace import Trace
    from papergraft.project import Project

papers = group("papers", "Search, cluster and read papers.")
Phrases = Annotated[
    list[str] | None, Argument(metavar="[PHRASE]...", help="Default: each slot's own phrases.")
]


LogPaths = Annotated[
    list[Path] | None, Option("--logs", metavar="PATH", help="Aim at the failures in these logs.")
]


def _searching(name: str, summary: str) -> None:
    @papers.command(name, help=summary)
    def command(
        typed: Phrases = None,
        slot: options.OneSlot = None,
        paths: LogPaths = None,
        scale: options.Scale = (0, 1),
        source: options.Papers = None,
        since: options.Since = None,
        until: options.Until = None,
        no_model: options.NoModel = False,
        root: options.OptionalRoot = None,
        as_json: options.AsJson = False,
    ) -> None:
        from papergraft.cli import listings
        from papergraft.flows.stages.s2_literature.host import run_literature
        from papergraft.flows.stages.s3_topics.host import run_topics
        from papergraft.flows.traces.logs import Logs, read_logs

        project = open_project(root, papers={"source": source, "since": since, "until": until})
        phrases = [" ".join(re.findall("[A-Za-z0-9]+", phrase)) for phrase in typed or ()]
        if not all(re.search("[A-Za-z]", phrase) and len(phrase) <= 200 for phrase in phrases):
            raise InputError("Write each phrase as a few English words, as in 'tool retrieval'.")
        # Phrases for no slot in particular make one list, which a model has no slot to judge by.
        unslotted = bool(phrases) and slot is None
        project = project.without_models() if no_model or unslotted else project
        logs = read_logs(paths, scale) if paths else Logs()
        with researching(project, logs) as research:
            slots = [slot] if slot else SLOTS[:1] if unslotted else SLOTS
            audit = audit_logs(research, logs) if paths else None
            found = run_literature(research, audit, slots, phrases)
            clusters = run_topics(research, found, audit=audit) if name == "topics" else None
        labels = {each: None if unslotted else each for each in slots}
        if clusters is None:
            papers = [
                {
                    "slot": labels[each],
                    **hit.model_dump(mode="json", exclude={"withdrawn", "links"}),
                }
                for each, hits in found.hits.items()
                for hit in hits
            ]
            queries = {labels[each] or "all": asked for each, asked in found.queries.items()}
            data = {"queries": queries, "papers": papers, "unreadable": found.unreadable}
            show(data, listings.papers(found, labels), as_json)
            return
        topics = [
            t.model_dump(exclude={"centre"}) | {"slot": labels[t.slot]} for t in clusters.topics
        ]
        screened = [each.model_dump() for each in clusters.screened]
        show({"topics": topics, "screened": screened}, listings.topics(clusters, labels), as_json)


_searching("search", "List the papers that a sweep would retrieve, or that hold your phrases.")
_searching("topics", "Search, then group the papers into topics and choose from each.")


@papers.command()
def read(
    paper: Annotated[str, Argument(metavar="PDF-OR-ID")],
    source: options.Papers = None,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a paper's sections, without its references."""
    from papergraft.cli import listings
    from papergraft.flows.papers.source import PaperSource

    papers = PaperSource(open_project(root, papers={"source": source}))
    document = papers.document(papers.find(paper))
    data = {**document.model_dump(), "abstract_only": bool(document.problem)}
    show(data, listings.document(document), as_json)


def implement(
    slot: Annotated[Slot, Option(help="The slot to write it for.")],
    name: Annotated[
        str | None,
        Argument(
            metavar="[PAPER]",
            help="A PDF, a Markdown note or an id. With none, --logs alone is used.",
        ),
    ] = None,
    paths: LogPaths = None,
    scale: options.Scale = (0, 1),
    output: Annotated[Path, Option(metavar="DIR", help="Where to save it.")] = Path("candidates"),
    source: options.Papers = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Turn one paper into one checked and reviewed module."""
    from papergraft.cli import listings
    from papergraft.flows.candidates.library import library
    from papergraft.flows.stages.s1_audit.diagnosis import first_gap
    from papergraft.flows.stages.s1_audit.host import evidence
    from papergraft.flows.stages.s4_implement.host import Brief, order_for, save, write_module
    from papergraft.flows.traces.logs import Logs, read_logs
    from papergraft.sandbox.hosts.coder import agent_mounts

    project = open_project(root, papers={"source": source})
    if not (name or paths):
        raise InputError("Name a paper, or give --logs to write a module from failures alone.")
    logs = read_logs(paths, scale) if paths else Logs()
    with researching(project, logs) as research:
        research.writer("coding")
        agent_mounts(project)
        paper = research.papers.find(name) if name else None
        found = audit_logs(research, logs)
        if not (paper or found.failed):
            raise InputError("No episode in the logs failed. Give other logs, or name a paper.")
        saved = {file.stem.removeprefix("_").removesuffix("_failed") for file in output.glob("*")}
        order = order_for(slot, paper, saved | library().keys())
        aim = first_gap(found.gaps, slot)
        failures = evidence(research, found, _by_number(logs), aim)
        output.mkdir(parents=True, exist_ok=True)  # A bad path should fail before we spend.
        attempt = write_module(research, Brief(order, paper, found.gaps, failures, aim))
    files = save(attempt, output)
    data = {
        "ok": attempt.status == "passed",
        **attempt.order.model_dump(),
        **attempt.model_dump(exclude={"order", "source"}),
        **{kind: str(files[kind]) if kind in files else None for kind in ("module", "blueprint")},
    }
    show(data, listings.attempt(attempt, files), as_json)
    raise Exit(0 if attempt.status == "passed" else 1)


def check(
    file: Annotated[Path, Argument(help="A module's Python file.")],
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Run the checks on a module, in the sandbox."""
    from papergraft.flows.stages.s5_checks.host import check_file

    findings = check_file(file, open_project(root))
    lines = [f"{file} failed the {finding.check} check: {finding.message}" for finding in findings]
    data = {"ok": not findings, "findings": [finding.model_dump() for finding in findings]}
    show(data, lines or [f"{file} passed every check."], as_json)
    raise Exit(1 if findings else 0)


@contextmanager
def researching(project: Project, logs: Logs) -> Iterator[Research]:
    from papergraft.flows.papers.source import PaperSource
    from papergraft.flows.prompting.privacy import strings
    from papergraft.flows.prompting.research import Research
    from papergraft.flows.stages.s1_audit.stage import sampled_failures
    from papergraft.gateway.gateway import Gateway
    from papergraft.ledger import NO_SWEEP

    folder = project.root / project.config.git.harness
    harness = read_folder(folder) if (folder / MANIFEST).is_file() else Bundle()

    def texts() -> Iterator[str]:
        for trace in logs.traces.values():
            yield from strings(trace.model_dump())

    def failures() -> Iterator[Trace]:
        statuses = [trace.status for trace in logs.traces.values()]
        return map(_by_number(logs), sampled_failures(statuses, project.config.audit.failures))

    with closing(Gateway(project, NO_SWEEP)) as gateway:
        yield Research(PaperSource(project), gateway, harness, texts, failures)


def audit_logs(research: Research, logs: Logs) -> Audit:
    from papergraft.flows.stages.s1_audit.host import run_audit

    return run_audit(research, [trace.status for trace in logs.traces.values()], _by_number(logs))


def _by_number(logs: Logs) -> Callable[[int], Trace]:
    """Only the names are held, as the traces may not fit in memory."""
    names = list(logs.traces)
    return lambda number: logs.traces[names[number]]
