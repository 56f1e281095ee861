"""The audit command on logs that users already have."""

import json

import pytest

from papergraft.errors import InputError
from papergraft.flows.stages.s1_audit.diagnosis import told
from papergraft.flows.traces.logs import read_logs
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Message
from support.projects import as_json, papergraft, shared_data

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Bye"}]


@pytest.mark.parametrize(
    ("folder", "counts", "sign"),
    [
        ("tau-bench", (200, 116, 0), "wrong_arguments"),
        ("tau2-bench", (40, 16, 0), "missed_action"),
        ("harbor-atif", (33, 29, 3), "bad_format"),
        ("openai-chat", (40, 26, 0), "rejected_call"),
    ],
)
def test_real_logs_give_their_known_counts(folder, counts, sign):
    found = as_json("audit", shared_data(f"trajectories/{folder}"))
    assert (found["episodes"], found["failed"], found["unscored"]) == counts
    assert found["modes"][sign] > found["solved_modes"].get(sign, 0)
    assert folder in found["examples"][sign]["episode"]


def test_every_atif_sample_is_read_and_has_no_reward():
    traces = read_logs([shared_data("trajectories/atif-format-samples")]).traces.values()
    assert [(t.status, len(t.messages) > 1) for t in traces] == [("unscored", True)] * 9


def test_chat_logs_are_read_as_people_write_them(tmp_path):
    lines = [{"Messages": CHAT, "Reward": "0"}, {"messages": CHAT, "success": True}]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, [*lines, {"messages": CHAT}]))
    (tmp_path / "log.jsonl").write_text(text)
    (tmp_path / "settings.json").write_text("{}")
    logs = read_logs([tmp_path, tmp_path / "log.jsonl"])
    assert [trace.status for trace in logs.traces.values()] == ["failed", "solved", "unscored"]
    assert "settings.json, line 1 is in no format" in logs.skipped[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "Found no episodes"),
        ('[{"traj": [', "may be cut short"),
        ('{"messages": [{"role": 5}]}', "line 1 has a malformed episode"),
        ('{"messages": [], "reward": "good"}', "is not a number"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(5),
)
def test_a_bad_log_is_explained(tmp_path, text, complaint):
    (tmp_path / "log.json").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_logs([tmp_path / "log.json"])


def test_a_missing_log_is_bad_input(tmp_path):
    assert "Check the path" in papergraft("audit", tmp_path / "none.json", code=2).stderr


def test_a_long_trace_keeps_its_request_its_error_and_its_end():
    messages = [Message("user", "THE REQUEST")]
    for n in range(300):
        result = "Error: THE FAULT" if n == 140 else "fine " * 200
        messages.append(Message("assistant", calls=(Call("look", {"at": chr(300 + n)}, str(n)),)))
        messages.append(Message("tool", result, call_id=str(n)))
    messages.append(Message("assistant", "THE END"))
    text = told(Trace(messages=[m.to_json() for m in messages], reward=0), 4000)
    assert len(text) < 4200
    assert all(part in text for part in ("THE REQUEST", "[282] tool: Error: THE FAULT", "THE END"))


def log_of(tmp_path, *episodes):
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    return tmp_path / "log.jsonl"


def test_scores_on_another_scale_must_be_declared(tmp_path):
    log = log_of(tmp_path, *({"messages": CHAT, "score": score} for score in (1, 3, 5)))
    assert "--scale" in papergraft("audit", log, code=2).stderr
    assert as_json("audit", log, "--scale", 1, 5)["failed"] == 2


ANTHROPIC = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hmm."},
            {"type": "tool_use", "id": "1", "name": "find", "input": {"order": 7}},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "1",
                "is_error": True,
                "content": [{"type": "text", "text": "gone"}],
            }
        ],
    },
]
OPEN_TELEMETRY = [
    {"role": "user", "parts": [{"type": "text", "content": "Hi"}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "1", "name": "find", "arguments": '{"order": 7}'}],
    },
    {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "1", "response": "Error: gone"}],
    },
]


@pytest.mark.parametrize("messages", [ANTHROPIC, OPEN_TELEMETRY])
def test_other_apis_calls_and_results_are_read(tmp_path, messages):
    tools = [{"name": "find", "input_schema": {"type": "object", "properties": {"order": {}}}}]
    log = log_of(
        tmp_path, {"system": "Be kind.", "messages": messages, "tools": tools, "reward": 0}
    )
    [trace] = read_logs([log]).traces.values()
    assert trace.episode().messages == (
        Message("system", "Be kind."),
        Message("user", "Hi"),
        Message("assistant", calls=(Call("find", {"order": 7}),)),
        Message("tool", "Error: gone", call_id="1"),
    )
    assert [*trace.episode().tools[0].properties] == ["order"]


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "model", "parts": [{"functionCall": {}}]}, "a call with no name"),
        ({"role": "assistant", "content": [{"type": "deed"}]}, "the type 'deed'"),
        ({"role": "assistant", "content": "", "api_calls": [{}]}, "the field 'api_calls'"),
        ({"role": "assistant", "content": {"action": {}}}, "the fields action"),
        ({"type": "teleport_call", "name": "find"}, "no role, of the type 'teleport_call'"),
        ({"role": "agent", "content": "Hi"}, "the role 'agent'"),
    ],
)
def test_a_shape_that_is_not_understood_is_named_counted_and_skipped(tmp_path, message, named):
    strange = {"messages": [CHAT[0], message, CHAT[1]], "reward": 0}
    logs = read_logs([log_of(tmp_path, strange, {"messages": CHAT}, strange, strange)])
    said = [[m["content"] for m in t.messages if m["content"]] for t in logs.traces.values()]
    assert said == [["Hi", "Bye"]] * 4
    [note] = logs.skipped
    assert "line 1 has" in note and named in note and note.endswith("The same goes for 2 more.")


@pytest.mark.parametrize(
    "strange",
    [
        7,
        {"question": "Hi"},
        {"role": "narrator"},
        {"messages": 7},
        {"messages": CHAT, "reward": "good"},
        {"traj": None},
        {"resourceSpans": [{"scopeSpans": 7}]},
        {"trace_id": "t", "span_id": "1", "attributes": {}, "start_time": "noon"},
        {"trace_id": "t", "span_id": "1", "attributes": {"llm.input_messages.0.x": 1}},
        {"id": "t", "observations": [{"id": "1"}]},
        {"eval": {}, "samples": [{"id": 1}]},
        {"simulations": [{}]},
    ],
    ids=range(12),
)
def test_a_strange_record_never_costs_the_file(tmp_path, strange):
    logs = read_logs([log_of(tmp_path, strange, {"messages": CHAT}, strange, {"messages": CHAT})])
    assert [trace.messages for trace in logs.traces.values()] == [CHAT, CHAT]
    assert logs.skipped


@pytest.mark.parametrize("parent", [["a"], {"id": "a"}, 7, "absent", "b"], ids=str)
def test_a_malformed_previous_response_id_costs_no_episode(tmp_path, parent):
    first, second = (
        {"request": {"input": "Hi", **fields}, "response": {"id": name, "output": CHAT[1:]}}
        for name, fields in (("a", {}), ("b", {"previous_response_id": parent}))
    )
    logs = read_logs([log_of(tmp_path, first, second)])
    assert [trace.messages for trace in logs.traces.values()] == [CHAT, CHAT]
