"""Logs that are large, cut or deep."""

import errno
import json
import tracemalloc

import pytest

from papergraft.errors import InputError
from papergraft.flows.traces import records
from papergraft.flows.traces.logs import read_logs
from papergraft.proxy.tracelog import TraceLog
from support.projects import papergraft


def episode(text):
    return {"messages": [{"role": "user", "content": text}], "reward": 0}


def line(text):
    return json.dumps(episode(text), ensure_ascii=False).encode() + b"\n"


def requests(logs):
    return [trace.episode().request for trace in logs.traces.values()]


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(records, "CHUNK", 7)
    monkeypatch.setattr(records, "MAX_CHARS", 1000)


@pytest.mark.parametrize("after", [b"", b"\n" + line("last")], ids=["at the end", "inside"])
def test_wherever_a_line_is_cut_the_rest_is_read(tmp_path, small_window, after):
    log, whole = tmp_path / "log.jsonl", line("naïve")
    for length in range(1, len(whole) - 1):
        log.write_bytes(line("first") + whole[:length] + after)
        logs = read_logs([log])
        assert requests(logs) == ["first", "last"][: 1 + bool(after)]
        assert ["line 2 is not valid JSON" in note for note in logs.skipped] == [True]


def test_a_cut_array_gives_its_whole_items(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps(list(map(episode, "abc")), indent=2)[:-30])
    said = papergraft("audit", tmp_path / "log.json").stdout
    assert "2 episodes" in said
    assert "may be cut short. Reading ended there." in said


def test_a_line_that_is_too_long_is_left_out(tmp_path, small_window):
    (tmp_path / "log.jsonl").write_bytes(line("a") + line("b" * 5000) + line("c"))
    logs = read_logs([tmp_path])
    assert requests(logs) == ["a", "c"]
    assert "line 2 is over the limit" in logs.skipped[0]


def test_a_document_over_the_limit_is_read_an_item_at_a_time(write, small_window):
    samples = [{"id": n, "x": float("nan"), **episode(str(n))} for n in range(100)]
    logs = read_logs([write({"eval": {}, "samples": samples, "reductions": []})])
    assert (requests(logs), logs.skipped) == ([str(n) for n in range(100)], [])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("depth", [300, 900])
def test_deep_nesting_is_refused(tmp_path, depth, as_text):
    deep = '{"a":' * depth + "1" + "}" * depth
    call = {"function": {"name": "f", "arguments": "DEEP"}}
    text = json.dumps({"messages": [{"role": "assistant", "tool_calls": [call]}]})
    (tmp_path / "log.jsonl").write_text(
        text.replace('"DEEP"', json.dumps(deep) if as_text else deep)
    )
    assert "deep" in papergraft("audit", tmp_path / "log.jsonl", code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "log.jsonl").write_bytes(line("naïve").decode().encode(encoding))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_logs([tmp_path / "log.jsonl"])


@pytest.mark.parametrize("as_array", [False, True])
def test_a_log_is_not_held_in_memory(write, as_array):
    episodes = [episode("word " * 20_000)] * 200
    log = write(episodes) if as_array else write(*episodes)
    tracemalloc.start()
    try:
        count = sum(trace.status == "failed" for trace in read_logs([log]).traces.values())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (count, peak < log.stat().st_size / 2) == (200, True)


def test_a_disk_that_fills_and_is_freed_costs_the_proxys_log_one_line(tmp_path, monkeypatch):
    path, messages = tmp_path / "log.jsonl", []
    log = TraceLog(path)

    def fill(data):
        with path.open("ab") as file:
            file.write(data[:50])
        raise OSError(errno.ENOSPC, "No space left on device")

    for step in range(4):
        messages.append({"role": "user", "content": f"Question {step}"})
        reply = {"role": "assistant", "content": f"Answer {step}"}
        with monkeypatch.context() as patch:
            if step == 1:
                patch.setattr(log, "_append", fill)
            log.add(str(step), str(step - 1) if step else None, {"messages": messages}, reply)
        messages.append(reply)
    lines = path.read_text().splitlines()
    assert len(lines) == 4
    # An older proxy left no line break after the cut.
    for cut in (lines[1] + "\n", lines[1]):
        path.write_text(f"{lines[0]}\n{cut}{lines[2]}\n{lines[3]}\n")
        logs = read_logs([path])
        assert [trace.messages for trace in logs.traces.values()] == [messages]
        assert len(logs.skipped) == 1
