"""A log from records, and its episodes in a form that is quick to compare."""

import json

import pytest

from papergraft.flows.traces.logs import read_logs


@pytest.fixture
def write(tmp_path):
    def write_log(*records, name="log.jsonl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write_log


@pytest.fixture
def read():
    return lambda *paths: list(read_logs(paths).traces.values())


@pytest.fixture
def turns():
    def lines(trace):
        """A line a message. A result is shown with the call whose id it names."""
        calls, shown = {}, []
        for message in trace.episode().messages:
            calls |= {call.id: call for call in message.calls}
            speaker = calls.get(message.call_id, "?") if message.role == "tool" else message.role
            words = filter(None, [message.text, *map(str, message.calls)])
            shown.append(f"{speaker}: {' '.join(words)}")
        return shown

    return lines
