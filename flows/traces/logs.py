"""Reading logs: finding the files, recognising each record, and keeping the episodes on disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.flows.stats.trials import UNIT, Scale
from papergraft.flows.traces.formats import Format, Found, LoggedStep, Scattered, Source
from papergraft.flows.traces.losses import UnknownShape, counting, lose, skipping
from papergraft.flows.traces.readers import (
    api_logs,
    claude_code,
    codex,
    conventions,
    harbor,
    inspect_logs,
    langfuse,
    spans,
    tau,
)
from papergraft.flows.traces.readers.parts import fields_of, named
from papergraft.flows.traces.readers.shapes import is_message
from papergraft.flows.traces.records import Records, read_records
from papergraft.flows.traces.spool import Spool, Stored, StoredTraces
from papergraft.flows.traces.steps import StoredStep, conversations, read_proxy_step
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.proxy.tracelog import MARK

SUFFIXES = (".json", ".jsonl", ".ndjson", inspect_logs.SUFFIX)
MAX_DEPTH = 100
MAX_JOINED_BYTES = 200 * 2**20
_PAGES = ("data", "spans", "traces")  # An API's reply holds its records under one of these.

# The first that matches a record reads it.
FORMATS: tuple[Format | Scattered, ...] = (
    Format("the proxy's log", lambda fields: MARK in fields, read_proxy_step),
    Format("tau2-bench results", tau.is_tau2, tau.read_tau2),
    Format("tau-bench results", lambda fields: "traj" in fields, tau.read_tau),
    Format("Harbor ATIF", harbor.is_trajectory, harbor.read_atif),
    Format("Inspect logs", inspect_logs.is_inspect, inspect_logs.read_inspect),
    Scattered(
        "OpenTelemetry spans",
        spans.is_spans,
        spans.span_pieces,
        conventions.join_spans,
        keeps_names=True,
    ),
    Scattered(
        "Langfuse traces", langfuse.is_langfuse, langfuse.trace_pieces, langfuse.join_observations
    ),
    Format("requests with their responses", api_logs.is_pair, api_logs.read_pair),
    Format('JSONL with "messages"', api_logs.is_conversation, api_logs.read_conversation),
    Scattered("Codex logs", codex.is_codex, codex.line_pieces, codex.join_lines, owns_file=True),
    Scattered(
        "Claude Code logs",
        claude_code.is_claude_code,
        claude_code.line_pieces,
        claude_code.join_lines,
        owns_file=True,
    ),
    Scattered(
        "a list of messages",
        is_message,
        api_logs.loose_message,
        api_logs.join_messages,
        owns_file=True,
        keeps_names=True,
    ),
)
_FORMAT_NAMES = ", ".join(each.name for each in FORMATS)


@dataclass
class Logs:
    traces: Mapping[str, Trace] = field(default_factory=dict)  # By file and episode.
    skipped: list[str] = field(default_factory=list)  # Files and lines, each with its reason.


def read_logs(paths: Sequence[Path], scale: Scale = UNIT) -> Logs:
    """What cannot be read is noted and skipped. So is a useless file, unless it was named."""
    spool, notes = Spool(), list[str]()
    read = _Reading(spool)
    for file, is_named in _files(paths).items():
        with _skipped_unless(is_named, notes):
            read.take(_read_file(file, is_named, scale, spool, notes))
    with counting(notes):
        for group in read.groups.values():
            with _skipped_unless(group.is_named, notes), skipping(group.source.where):
                read.keep(group.joined(spool), group.source.where)
    index = read.traces | dict(conversations(read.steps, spool))
    if not index:
        raise InputError(" ".join([*notes[:2], f"Found no episodes. We read {_FORMAT_NAMES}."]))
    return Logs(StoredTraces(spool, index), notes)


@dataclass
class _Group:
    """The pieces of one trace or transcript."""

    format: Scattered
    source: Source
    is_named: bool
    pieces: list[Stored] = field(default_factory=list)

    def joined(self, spool: Spool) -> Found:
        if sum(piece.size for piece in self.pieces) > MAX_JOINED_BYTES:
            raise InputError(
                f"{self.source.where} is over the limit of {MAX_JOINED_BYTES // 2**20} MB for one "
                "trace. Leave it out."
            )
        return self.format.join([spool.get(piece) for piece in self.pieces], self.source)


@dataclass
class _Reading:
    """What has been read. Each file has its own, so that a bad one adds nothing."""

    spool: Spool
    traces: dict[str, Stored] = field(default_factory=dict)
    steps: list[StoredStep] = field(default_factory=list)
    groups: dict[tuple[str, str], _Group] = field(default_factory=dict)

    def keep(self, found: Found, where: str) -> None:
        for place, each in found.items():
            trace = each.trace if isinstance(each, LoggedStep) else each
            with skipping(where + place):
                _require_shallow(trace)
                stored = self.spool.put(dict(trace))
                if isinstance(each, LoggedStep):
                    self.steps.append(StoredStep.of(each, where + place, stored))
                else:
                    self.traces[where + place] = stored

    def take(self, other: "_Reading") -> None:
        self.traces |= other.traces
        self.steps += other.steps
        for key, group in other.groups.items():
            if self.groups.setdefault(key, group) is not group:
                self.groups[key].pieces += group.pieces


def _files(paths: Sequence[Path]) -> dict[Path, bool]:
    """Each file once, and whether it was named."""
    files: dict[Path, tuple[Path, bool]] = {}
    for path in paths:
        if path.is_dir():
            inside = (p for p in path.rglob("*") if p.suffix.lower() in SUFFIXES and p.is_file())
            found = sorted(filter(harbor.is_own_episode, inside))
        else:
            found = [path, *tau.simulation_files(path)]
        for file in found:
            files.setdefault(file.resolve(), (file, file is path))
    return dict(files.values())


def _read_file(
    file: Path, is_named: bool, scale: Scale, spool: Spool, notes: list[str]
) -> _Reading:
    read, problems = _Reading(spool), list[str]()
    if file.suffix.lower() == inspect_logs.SUFFIX:
        records = inspect_logs.archive_records(file, problems)
    else:
        records = read_records(file, api_logs.opens_one_conversation, problems)
    owner: Scattered | None = None
    with counting(problems):
        for where, record in _each_record(records):
            with skipping(where):
                fields = fields_of(record)
                found = _format_of(fields, owner)
                if found is None:
                    lose(f"is in no format that we read: it is a value {named(record)}.")
                elif isinstance(found, Format):
                    read.keep(found.read(fields, Source(file, where, scale)), where)
                else:
                    owner = found if found.owns_file else owner
                    for key, piece in found.pieces(record if found.keeps_names else fields):
                        source = Source(file, f"{file}{key}", scale)
                        name = found.name, source.where if found.owns_file else key
                        group = read.groups.setdefault(name, _Group(found, source, is_named))
                        group.pieces.append(spool.put(piece))
    if problems and not (read.traces or read.steps or read.groups):
        remedy = [f"We read {_FORMAT_NAMES}."] if is_named else []
        raise InputError(" ".join(problems[:2] + remedy))
    notes += problems
    return read


def _each_record(records: Records) -> Iterator[tuple[str, Any]]:
    for where, record in records:
        unpaged: list[tuple[str, Any]] = []
        with skipping(where):
            unpaged += _unpaged(where, record)
        yield from unpaged


def _unpaged(where: str, record: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(record, list) and record and is_message(record[0]):
        record = {"messages": record}
    lists = [record.get(name) for name in _PAGES] if isinstance(record, dict) else [record]
    page = next((each for each in lists if isinstance(each, list)), None)
    if page is None or _format_of(fields_of(record)):
        yield where, record
    else:
        for number, item in enumerate(page, 1):
            yield from _unpaged(f"{where}, item {number}", item)


def _format_of(fields: Json, owner: Scattered | None = None) -> Format | Scattered | None:
    """The format that owns the file gets each record, but for one that stands by itself."""
    found = next((each for each in FORMATS if each.matches(fields)), None)
    is_line = found is None or (isinstance(found, Scattered) and found.owns_file)
    return owner if owner and is_line else found


def _require_shallow(trace: Trace) -> None:
    """Later stages copy a trace by recursion."""
    calls = [call.arguments for message in trace.episode().messages for call in message.calls]
    level: list[Any] = [trace.messages, trace.tools or [], trace.expected, calls]
    for _ in range(MAX_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inside for value in values if isinstance(value, dict | list)]
        if not level:
            return
    raise UnknownShape(f"data nested over {MAX_DEPTH} deep")


@contextmanager
def _skipped_unless(is_named: bool, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if is_named:
            raise
        notes.append(str(error))
