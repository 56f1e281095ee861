"""Inspect's logs: one JSON document, or a zip archive with a file for each sample."""

import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

from papergraft.errors import InputError
from papergraft.flows.traces.formats import REWARD_NAMES, Found, Source
from papergraft.flows.traces.losses import lose, skipping
from papergraft.flows.traces.readers.definitions import chat_tools, united
from papergraft.flows.traces.readers.pairing import trace_of
from papergraft.flows.traces.readers.parts import call_of, first, text_of, tool_result
from papergraft.flows.traces.readers.shapes import chat_messages
from papergraft.flows.traces.records import Records
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.helpers.row_limits import CROWDED, is_crowded
from papergraft.sandbox.runners.inspect import GRADES

SUFFIX = ".eval"
MAX_SAMPLE_BYTES = 100 * 2**20
_ZSTANDARD = 93  # The zip method, which Python reads only from 3.14.
_ATTACHMENT = "attachment://"


def archive_records(file: Path, notes: list[str]) -> Records:
    """Each sample, as though it were a log with just that one."""
    try:
        with zipfile.ZipFile(file) as archive:
            # A sample that was written again is in the archive twice, and the last one counts.
            for name, entry in {entry.filename: entry for entry in archive.infolist()}.items():
                if not (name.startswith("samples/") and name.endswith(".json")):
                    continue
                if entry.file_size > MAX_SAMPLE_BYTES:
                    notes.append(f"{file}, {name} is over {MAX_SAMPLE_BYTES // 2**20} MB.")
                elif is_crowded(text := _unpacked(file, archive, entry).decode("utf-8-sig")):
                    notes.append(f"{file}, {name} {CROWDED}.")
                else:
                    samples = []
                    with skipping(f"{file}, {name}"):
                        samples.append(json.loads(text))
                    yield from ((str(file), {"eval": {}, "samples": [each]}) for each in samples)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except (
        *(zipfile.BadZipFile, zlib.error, zstandard.ZstdError, struct.error),
        *(EOFError, ValueError, RuntimeError),
    ) as error:
        raise InputError(
            f"{file} is not a whole Inspect log: {str(error)[:80]}. Copy it again."
        ) from None


def _unpacked(file: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.compress_type != _ZSTANDARD:
        with archive.open(entry) as member:
            return member.read(entry.file_size)
    with file.open("rb") as raw:
        # The entry's header ends with the lengths of its name and extra field. Then come those.
        raw.seek(entry.header_offset + 26)
        raw.seek(sum(struct.unpack("<HH", raw.read(4))), 1)
        packed = raw.read(min(entry.compress_size, MAX_SAMPLE_BYTES))
    with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as reader:
        return reader.read(entry.file_size)


def is_inspect(fields: Json) -> bool:
    return isinstance(fields.get("eval"), dict) and bool(fields.keys() & {"samples", "plan"})


def read_inspect(fields: Json, source: Source) -> Found:
    if not fields.get("samples"):
        lose("has no samples. Run it without --no-log-samples.")
    found = {}
    for sample in fields.get("samples") or ():
        with skipping():
            place = f", sample {sample['id']}, epoch {sample.get('epoch', 1)}"
            with skipping(source.where + place):
                found[place] = _sample(sample, source._replace(where=source.where + place))
    return found


def _sample(sample: Json, source: Source) -> Trace:
    attachments, tools = sample.get("attachments") or {}, None
    for event in sample.get("events") or ():
        if event.get("event") == "model":
            tools = united(tools, chat_tools(_resolved(event.get("tools"), attachments)))
    written = _resolved(sample["messages"], attachments)
    # The first scorer gives the figure that Inspect shows first.
    score = _resolved(next(iter((sample.get("scores") or {}).values()), {}), attachments)
    limit = (sample.get("limit") or {}).get("type")
    return trace_of(
        [turn for message in written for turn in _turns(message)],
        tools,
        _reward(score.get("value"), source),
        # Tools that the provider runs go by names of its own.
        lists_every_tool=not any(map(_provider_calls, written)),
        reason=score.get("explanation") or "",
        error=(sample.get("error") or {}).get("message", ""),
        out_of_steps=limit not in (None, "operator"),
    )


def _reward(value: Any, source: Source) -> float | None:
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    elif isinstance(value, dict) and value.keys() & set(REWARD_NAMES):
        value = first(value, *REWARD_NAMES)
    if isinstance(value, dict | list):
        lose("has a score with several values. Name one of them reward.")
        return None
    grade = GRADES.get(str(value).lower())
    return source.reward(value) if grade is None else grade


def _resolved(value: Any, attachments: Json) -> Any:
    """Inspect stores a long text once, and refers to it."""
    if isinstance(value, dict):
        return {name: _resolved(each, attachments) for name, each in value.items()}
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


def _provider_calls(message: Json) -> list[Json]:
    parts = message["content"] if isinstance(message["content"], list) else []
    return [part for part in parts if part["type"] == "tool_use"]


def _turns(message: Json) -> Iterator[Json]:
    content = message["content"]
    if message["role"] == "tool":
        error = message.get("error") or {}
        text = "\n".join(filter(None, [error.get("message"), text_of(content or "")]))
        yield tool_result(text, message.get("tool_call_id"), bool(error), message.get("function"))
        return
    for use in _provider_calls(message):
        yield {"role": "assistant", "content": "", "tool_calls": [call_of(use)]}
        yield tool_result(use.get("error") or use.get("result"), use["id"], bool(use.get("error")))
    if isinstance(content, list):
        content = [part for part in content if part["type"] not in ("tool_use", "data")]
    calls = [
        # Inspect keeps only the complaint about arguments that did not parse.
        {**call, "arguments": call.get("parse_error") or call["arguments"]}
        for call in message.get("tool_calls") or ()
    ]
    yield from chat_messages([{"role": message["role"], "content": content, "tool_calls": calls}])
