"""Real exports of tracing tools and agents."""

import json
import struct
import zipfile
import zlib

import pytest
import zstandard

from papergraft.flows.traces.logs import read_logs
from support.projects import as_json, shared_data

# For each episode: the first letter of each message's role, and how many calls have a result.
SAMPLES = {
    "coding-agents/claude-code.jsonl": [("uata", 1)],
    "coding-agents/claude-code-trimmed.jsonl": [("uatta", 1), ("atuauuu", 1)],
    "coding-agents/codex.jsonl": [("suatatata", 3)],
    "coding-agents/codex-trimmed.jsonl": [("suatatattatuatdatatu", 7)],
    "inspect/browser.json": [("uatatatata", 4)],
    "inspect/websearch-addition.eval": [("ua", 0)],
    "langfuse/autogen-2025-06-06.trace.json": [("sua", 0)],
    "langfuse/claude-agent-2025-12-22.trace.json": [("suatata", 2)],
    "langfuse/crewai-2025-07-11.trace.json": [("sua", 0)],
    "langfuse/google-adk-2025-08-28.trace.json": [("suata", 1)],
    "langfuse/langgraph-python-2025-08-22.trace.json": [("uuata", 1)],
    "langfuse/openai-agents-2025-09-30.trace.json": [("suata", 1)],
    "langfuse/pydantic-ai-tools-2025-12-04.trace.json": [("suatttaua", 3), ("sua", 0)],
    "langfuse/vercel-aisdk-2025-11-17.trace.json": [("uat", 1)],
    "otel/openai_agents_genai_live_spans.json": [("suatata", 2), ("suata", 1), ("suatata", 2)],
    "otel/openai_agents_openinference_live_spans.json": [("suata", 1), ("suattata", 3)],
    "otel/openinference_live_spans.json": [("suauat", 1)],
    "otel/otel_genai_convention_spans.json": [("uatta", 2)],
    "otel/otlp_rag_earnings_agent.json": [("ua", 0)],
    "otel/pydantic_ai_live_spans.json": [("suata", 1)],
    "otel/tempo_export_with_batches.json": [("suata", 1)],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_has_its_turns_and_calls(read, name):
    episodes = [trace.episode() for trace in read(shared_data(f"traces/{name}"))]
    found = [("".join(m.role[0] for m in e.messages), len(e.exchanges)) for e in episodes]
    assert found == SAMPLES[name]


def test_a_folder_of_every_format_is_audited():
    found = as_json("audit", shared_data("traces"))
    assert (found["episodes"], found["unscored"]) == (26, 24)
    assert "unknown_tool" not in found["unscored_modes"]
    assert [".chatml.json" in reason for reason in found["skipped"]] == [True] * 8


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.startswith("langfuse")])
def test_all_that_langfuse_reads_from_a_generation_is_in_our_episodes(read, name):
    file = shared_data(f"traces/{name}")
    theirs = json.loads(file.with_name(file.name.replace(".trace.", ".chatml.")).read_text())
    episodes = [trace.episode() for trace in read(file)]
    texts = "\n".join(message.text for episode in episodes for message in episode.messages)
    calls = [(c.name, c.arguments) for e in episodes for m in e.messages for c in m.calls]
    tools = {tool.name for episode in episodes for tool in episode.tools}
    observations = json.loads(file.read_text())["observations"]
    readings = [theirs[each["id"]] for each in observations if each["type"] == "GENERATION"]
    for side in (side for reading in readings for side in reading.values()):
        for message in side.get("data", ()):
            if isinstance(message.get("content"), str) and message.get("role"):
                assert message["content"].replace(" ", "") in texts.replace(" ", "")
            for call in message.get("tool_calls", ()):
                assert calls.count((call["name"], json.loads(call["arguments"] or "{}"))) == 1
            assert {tool["name"] for tool in message.get("tools", ())} <= tools


def test_results_with_no_ids_are_matched_by_their_arguments(read, turns):
    [trace] = read(shared_data("traces/langfuse/claude-agent-2025-12-22.trace.json"))
    assert turns(trace)[5] == (
        'mcp__weather__get_weather(city="New York"): Weather in New York: Sunny, 75°F'
    )


def test_spans_may_be_spread_over_lines_and_files_and_repeated(read, write, tmp_path):
    whole = shared_data("traces/otel/openai_agents_genai_live_spans.json")
    spans = json.loads(whole.read_text())
    write(*spans[::-2], name="a.jsonl")
    write(*spans[::2], *spans[1::2][:2], name="b.jsonl")
    write(*spans[1::2], name="c.jsonl")
    assert read(tmp_path) == read(whole)


def test_langfuse_observations_may_come_in_pages_with_their_scores(read, write):
    whole = shared_data("traces/langfuse/openai-agents-2025-09-30.trace.json")
    export = json.loads(whole.read_text())
    score = {"traceId": export["trace"]["id"], "name": "Success", "value": 0, "dataType": "BOOLEAN"}
    seen = export["observations"]
    [trace] = read(write({"data": seen[:3], "meta": {}}, *seen[3:], score))
    assert (trace.messages, trace.status) == (read(whole)[0].messages, "failed")


def zstandard_archive(path, name, data):
    """Python cannot write one, so a stored entry is relabelled. Inspect writes several frames."""
    packed = zstandard.compress(data[:100]) + zstandard.compress(data[100:])
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, packed)
    raw = bytearray(path.read_bytes())
    for method in (8, raw.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", raw, method, 93)
        struct.pack_into("<III", raw, method + 6, zlib.crc32(data), len(packed), len(data))
    path.write_bytes(raw)


def test_an_inspect_archive_may_use_zstandard(read, tmp_path):
    log = shared_data("traces/inspect/browser.json")
    [sample] = json.loads(log.read_text())["samples"]
    zstandard_archive(tmp_path / "a.eval", "samples/1_epoch_1.json", json.dumps(sample).encode())
    assert read(tmp_path / "a.eval") == read(log)
    (tmp_path / "b.eval").write_bytes((tmp_path / "a.eval").read_bytes()[:-40])
    assert "b.eval is not a whole Inspect log" in read_logs([tmp_path]).skipped[0]


def test_a_tau2_folder_is_read_as_its_single_file_is(read, write, tmp_path):
    single = min(shared_data("trajectories/tau2-bench").glob("*.json"))
    results = json.loads(single.read_text())
    for number, simulation in enumerate(results.pop("simulations")):
        write(simulation, name=f"simulations/{number:02}.json")
    index = write({**results, "simulation_index": []}, name="results.json")
    assert read(tmp_path) == read(index) == read(single)
    assert 1 in [trace.reward for trace in read(tmp_path)]
    assert read_logs([tmp_path]).skipped == []
