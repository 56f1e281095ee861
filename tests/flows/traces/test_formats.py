"""One small conversation, as each format's specification writes it."""

import json
from collections import Counter

import pytest

from papergraft.errors import InputError
from papergraft.flows.traces.detectors import detect
from papergraft.flows.traces.logs import read_logs
from papergraft.flows.traces.readers.shapes import chat_messages
from papergraft.onboarding import drafting

TURNS = [
    "system: Be kind.",
    "user: Hi",
    "assistant: find(order=7)",
    "find(order=7): Error: gone",
    "assistant: Bye",
]
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
ARGUMENTS = '{"order": 7}'
SYSTEM, HI = {"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}
CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
GONE = {"role": "tool", "tool_call_id": "c", "content": "Error: gone"}
BYE = {"role": "assistant", "content": "Bye"}
CHAT = [SYSTEM, HI, ASKS, GONE, BYE]
TOOLS = [{"type": "function", "name": "find", "parameters": SCHEMA}]


def blocks(role, *content):
    return {"role": role, "content": list(content)}


USE = blocks("assistant", {"type": "tool_use", "id": "c", "name": "find", "input": {"order": 7}})
USED = blocks(
    "user", {"type": "tool_result", "tool_use_id": "c", "content": "gone", "is_error": True}
)
ITEMS = [
    HI,
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "c", "output": "Error: gone"},
    {"type": "message", **blocks("assistant", {"type": "output_text", "text": "Bye"})},
]
PYDANTIC = [
    {"kind": kind, "instructions": "Be kind.", "parts": [{"part_kind": part, **fields}]}
    for kind, part, fields in [
        ("request", "user-prompt", {"content": ["Hi", {"kind": "cache-point"}]}),
        ("response", "tool-call", {"tool_name": "find", "args": ARGUMENTS, "tool_call_id": "c"}),
        ("request", "retry-prompt", {"tool_name": "find", "content": "gone", "tool_call_id": "c"}),
        ("response", "text", {"content": "Bye"}),
    ]
]
RETURNED = {
    "part_kind": "tool-return",
    "content": "gone",
    "tool_call_id": "c",
    "outcome": "retried",
}
LANGCHAIN = [
    {"type": "system", "data": {"content": "Be kind."}},
    {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Hi"}},
    {
        "type": "ai",
        "content": USE["content"],
        "tool_calls": [{"name": "find", "args": {"order": 7}, "id": "c"}],
    },
    {"type": "tool", "content": "gone", "tool_call_id": "c", "status": "error"},
    {"type": "ai", "content": "Bye"},
]
VERCEL = [
    blocks(
        "assistant",
        {"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": {"order": 7}},
    ),
    blocks(
        "tool",
        {
            "type": "tool-result",
            "toolCallId": "c",
            "output": {"type": "error-text", "value": "gone"},
        },
    ),
]
BEDROCK = [
    blocks("assistant", {"toolUse": {"toolUseId": "c", "name": "find", "input": {"order": 7}}}),
    blocks(
        "user", {"toolResult": {"toolUseId": "c", "content": [{"text": "gone"}], "status": "error"}}
    ),
]


def anthropic_pair(messages, reply):
    request = {"system": [{"type": "text", "text": "Be kind."}], "messages": messages}
    return {"request": {**request, "tools": TOOLS}, "response": {"type": "message", **reply}}


def responses_pair(name, given, output, **more):
    request = {"instructions": "Be kind.", "input": given, "tools": TOOLS, **more}
    return {"request": request, "response": {"id": name, "output": output, "error": None}}


def span(name, attributes=None, trace="t", **more):
    return {
        "trace_id": trace,
        "span_id": str(name),
        "start_time": name,
        "attributes": attributes or {},
        **more,
    }


def chat_span(name, asked, reply, **more):
    written = {"gen_ai.input.messages": asked, "gen_ai.output.messages": [reply]}
    return span(name, {key: json.dumps(value) for key, value in written.items()}, **more)


def wrapped(value):
    if isinstance(value, dict):
        pairs = [{"key": key, "value": wrapped(each)} for key, each in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(wrapped, value))}}
    return {"stringValue": value}


EVENTS = [
    ("gen_ai.system.message", {"content": "Be kind."}),
    ("gen_ai.user.message", {"content": "Hi"}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
    ("gen_ai.tool.message", {"id": "c", "content": "Error: gone"}),
    ("gen_ai.choice", {"finish_reason": "stop", "message": {"content": "Bye"}}),
]
LOG_RECORDS = [
    {"traceId": "t", "spanId": "1", "eventName": name, "body": wrapped(body)}
    for name, body in EVENTS
]
INDEXED = {
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": "Be kind.",
    "gen_ai.prompt.1.content": "Hi",
    "gen_ai.prompt.2.role": "assistant",
    "gen_ai.prompt.2.content": json.dumps(USE["content"]),
    "gen_ai.prompt.10.role": "user",
    "gen_ai.prompt.10.content": json.dumps(USED["content"]),
    "gen_ai.completion.0.content": "Bye",
}
PHOENIX = {
    "context.trace_id": "t",
    "context.span_id": "1",
    "span_kind": "LLM",
    "start_time": "2026-01-01T00:00:00Z",
    "attributes.llm.input_messages": [
        {"message.role": "system", "message.content": "Be kind."},
        {"message.role": "user", "message.content": "Hi"},
        {"message.role": "assistant", "message.tool_calls": [{"tool_call": CALL}]},
        {"message.role": "tool", "message.content": "Error: gone", "message.tool_call_id": "c"},
    ],
    "attributes.llm.output_messages": [{"message": BYE}],
}
FAILED_TOOL = span(
    2,
    {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find",
        "gen_ai.tool.call.arguments": ARGUMENTS,
    },
    status={"code": 2, "message": "gone"},
)
INSPECT = [
    SYSTEM,
    {"role": "user", "content": "attachment://a"},
    {
        **ASKS,
        "content": "",
        "tool_calls": [{"id": "c", "function": "find", "arguments": {"order": 7}}],
    },
    {**GONE, "content": "", "error": {"type": "unknown", "message": "gone"}},
    BYE,
]


def inspect_log(**more):
    sample = {"id": 1, "messages": INSPECT, "attachments": {"a": "Hi"}, **more}
    return {"eval": {}, "samples": [sample]}


def tags(fields):
    return [{"key": key, "type": "string", "value": value} for key, value in fields.items()]


def jaeger(name, attributes, parent=None, **more):
    references = [{"refType": "CHILD_OF", "traceID": "t", "spanID": parent}] if parent else []
    ids = {"traceID": "t", "spanID": str(name), "references": references}
    return {**ids, "operationName": "", "startTime": name, "tags": tags(attributes), **more}


JAEGER_FAILURE = {"error": True, "otel.status_description": "gone"}
JAEGER_LOGS = [{"fields": tags({"event": name, **body})} for name, body in EVENTS]
REPRS = [
    "{'role': 'system', 'content': 'Be kind.'}",
    "role=<MessageRole.USER: 'user'> blocks=[TextBlock(block_type='text', text='Hi')]",
    "ChatCompletionMessage(content=None, role='assistant', tool_calls=[ToolCall(id='c', "
    f"function=Function(arguments={ARGUMENTS!r}, name='find'), type='function')])",
    "content='gone' additional_kwargs={} tool_call_id='c' status='error'",
    "AIMessage(content='Bye', additional_kwargs={}, response_metadata={'logprob': -1.5})",
]
SMOLAGENTS = [
    blocks("tool-call", {"type": "text", "text": f"Calling tools:\n{[CALL]}"}),
    blocks("MessageRole.TOOL_RESPONSE", {"type": "text", "text": "Error: gone"}),
]


def instructed(system):
    written = chat_span(1, CHAT[1:4], BYE)["attributes"]
    return [span(1, {**written, "gen_ai.system_instructions": json.dumps(system)})]


LOGS = {
    "jaeger": [
        {
            "data": [
                {
                    "traceID": "t",
                    "spans": [
                        jaeger(2, {**FAILED_TOOL["attributes"], **JAEGER_FAILURE}, parent="1"),
                        jaeger(1, chat_span(1, CHAT[:2], BYE)["attributes"]),
                    ],
                }
            ]
        }
    ],
    "jaeger's logs": [{"traceID": "t", "spans": [jaeger(1, {}, logs=JAEGER_LOGS)]}],
    "jaeger's newer api": [
        {"result": {"resourceSpans": [{"scopeSpans": [{"spans": [span(1, INDEXED)]}]}]}}
    ],
    "a tool's name as a role": [[*CHAT[:3], {"role": "find", "content": "Error: gone"}, BYE]],
    "smolagents": [[SYSTEM, HI, *SMOLAGENTS, BYE]],
    "a repr for each message": [{"messages": REPRS}],
    "a repr for them all": [
        span(1, {"gen_ai.input.messages": repr(CHAT[:4]), "gen_ai.output.messages": REPRS[4]})
    ],
    "instructions as parts": instructed([{"type": "text", "content": "Be kind."}]),
    "instructions as messages": instructed([{"role": "system", "parts": ["Be kind."]}]),
    "a later request that is hidden": [
        chat_span(1, CHAT[:2], ASKS, parent_id="a"),
        {**FAILED_TOOL, "status": {"code": 2.0, "message": "gone"}},
        chat_span(3, [], BYE, parent_id="b"),
    ],
    "a reply that was cut": [
        chat_span(1, CHAT[:2], {"role": "assistant"}),
        chat_span(2, CHAT[:4], BYE),
    ],
    "anthropic pairs": [anthropic_pair([HI], USE), anthropic_pair([HI, USE, USED], BYE)],
    "chat pairs": [
        {"messages": CHAT[:4], "response": {"choices": [{"message": BYE}]}},
        {
            "request": {"body": {"messages": CHAT[:2]}},
            "response": {"body": {"choices": [{"message": ASKS}]}},
        },
    ],
    "responses pairs": [
        responses_pair("1", "Hi", ITEMS[1:3]),
        responses_pair("2", ITEMS[:4], ITEMS[4:]),
    ],
    "responses by id": [
        responses_pair("1", "Hi", ITEMS[1:3]),
        responses_pair("2", ITEMS[3:4], ITEMS[4:], previous_response_id="1"),
    ],
    "responses input and output": [
        {"instructions": "Be kind.", "input": ITEMS[:4], "output": ITEMS[4:]}
    ],
    "an array of items": [[SYSTEM, *ITEMS]],
    "an item on each line": [SYSTEM, *ITEMS],
    "pydantic-ai": [PYDANTIC],
    "pydantic-ai with outcomes": [
        [*PYDANTIC[:2], {"kind": "request", "parts": [RETURNED]}, PYDANTIC[3]]
    ],
    "pydantic-ai as text": [{"messages": json.dumps(PYDANTIC)}],
    "fields that are no reply": [{"messages": CHAT, "choices": ["A"], "response": {"ms": 9}}],
    "langchain": [{"messages": LANGCHAIN}],
    "vercel": [{"messages": [SYSTEM, HI, *VERCEL, BYE]}],
    "bedrock": [{"system": [{"text": "Be kind."}], "messages": [HI, *BEDROCK, BYE]}],
    "span events": [span(1, events=[{"name": n, "attributes": body} for n, body in EVENTS])],
    "log records": [span(1), {"resourceLogs": [{"scopeLogs": [{"logRecords": LOG_RECORDS}]}]}],
    "indexed attributes": [span(1, INDEXED)],
    "phoenix": [PHOENIX],
    "a trace for each turn": [chat_span(1, CHAT[:2], ASKS), chat_span(2, CHAT[:4], BYE, trace="u")],
    "a trace for each turn and its tool": [
        chat_span(1, CHAT[:2], ASKS),
        FAILED_TOOL,
        chat_span(3, [*CHAT[:3], {**GONE, "content": "gone"}], BYE, trace="u"),
    ],
    "only what is new": [chat_span(1, CHAT[:2], ASKS), chat_span(2, [GONE], BYE)],
    "a shortened history": [chat_span(1, CHAT[:2], ASKS), chat_span(2, [SYSTEM, ASKS, GONE], BYE)],
    "a result only in its span": [chat_span(1, CHAT[:2], ASKS), FAILED_TOOL, chat_span(3, [], BYE)],
    "an agent's span around its tool": [
        chat_span(1, CHAT[:2], BYE),
        {**FAILED_TOOL, "parent_id": "1"},
    ],
    "a retry": [
        span(1, {"gen_ai.input.messages": CHAT[:2]}, status={"code": "ERROR"}),
        chat_span(2, CHAT[:2], ASKS),
        chat_span(3, CHAT[:4], BYE),
    ],
    "inspect": [inspect_log()],
    "old codex": [
        {"id": "1", "timestamp": "", "instructions": "Be kind."},
        {"record_type": "state"},
        *ITEMS,
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_turns(read, write, turns, name):
    [trace] = read(write(*LOGS[name]))
    assert (turns(trace), trace.error) == (TURNS, "")
    if "tools" in LOGS[name][0] or name in ("anthropic pairs", "responses by id"):
        assert trace.episode().tools[0].parameters == SCHEMA


def test_conversations_that_start_alike_stay_apart(read, write):
    opening, ending = LOGS["anthropic pairs"]
    traces = read(
        write(opening, opening, {**ending, "reward": 1}, opening, {**ending, "reward": 0})
    )
    assert [(len(trace.messages), trace.reward) for trace in traces] == [(5, 1), (3, None), (5, 0)]


def test_messages_that_name_their_conversation_are_grouped_by_it(read, write, turns):
    rows = [{**message, "conversationId": name} for message in CHAT for name in (1, 2)]
    assert list(map(turns, read(write(rows)))) == [TURNS, TURNS]


def test_a_providers_own_tools_are_not_unknown(read, write, turns):
    items = [
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "Hi"}},
        {"type": "mcp_call", "id": "m", "name": "find", "arguments": ARGUMENTS, "error": "gone"},
    ]
    tools = [{"type": "web_search_preview"}, {"type": "mcp", "server_label": "shop"}]
    [trace] = read(write({"input": "Hi", "output": items, "tools": tools}))
    assert turns(trace)[2::2] == ['web_search(query="Hi"): completed', TURNS[3]]
    assert not {"unknown_tool", "invalid_arguments"} & detect(trace).keys()


def test_a_result_that_looks_like_a_part_is_kept(read, write):
    listing = [{"type": "file", "name": "a.txt"}]
    [trace] = read(write({"messages": [HI, ASKS, {**GONE, "content": listing}]}))
    assert json.loads(trace.messages[2]["content"]) == listing


@pytest.mark.parametrize(
    ("value", "reward"),
    [
        ("C", 1),
        ("I", 0),
        ("P", 0.5),
        (True, 1),
        ({"reward": 0.25, "b": 9}, 0.25),
        ({"a": 1, "b": 0}, None),
    ],
)
def test_inspects_scores_are_rewards(write, value, reward):
    scores = {"first": {"value": value, "explanation": "Why."}, "second": {"value": "N"}}
    logs = read_logs([write(inspect_log(scores=scores, limit={"type": "message"}))])
    [trace] = logs.traces.values()
    assert (trace.reward, trace.reason, trace.out_of_steps) == (reward, "Why.", True)
    assert len(logs.skipped) == (reward is None)


def test_claude_codes_split_replies_and_subagents(read, write, turns):
    def line(name, message, **more):
        return {"type": message["role"], "uuid": name, "message": message, **more}

    thinking = blocks("assistant", {"type": "thinking", "thinking": "Hmm."})
    log = write(
        {"type": "file-history-snapshot"},
        line("0", {**HI, "content": "Be kind."}, isMeta=True),
        *[line("1", HI)] * 2,
        line("2", thinking),
        line("3", USE),
        line("a", HI, isSidechain=True),
        line("b", BYE, isSidechain=True, parentUuid="a"),
        line("4", USED),
        line("5", BYE),
    )
    assert list(map(turns, read(log))) == [TURNS, ["user: Hi", "assistant: Bye"]]


@pytest.mark.parametrize(
    ("record", "complaint"),
    [
        (span(1, {"gen_ai.operation.name": "chat"}), "model calls, but not their messages"),
        (span(1, {"gen_ai.input.messages": '[{"role": "us'}), "gen_ai.input.messages cut short"),
        ({"id": "t", "observations": ["1"]}, "Export its observations too"),
        ([{"kind": "request", "parts": [{"part_kind": "new"}]}], "part of the kind 'new'"),
        ({"request": {"messages": [HI]}, "response": "data: {}"}, "raw stream"),
        ({"request": {"messages": [HI]}, "response": {"a": {"tool_calls": []}}}, "the fields a"),
        ({"question": "Hi", "answer": "Bye"}, "with the fields question, answer"),
    ],
)
def test_what_cannot_be_read_is_named(write, record, complaint):
    with pytest.raises(InputError, match=complaint):
        read_logs([write(record)])


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "content": [{"type": "image", "source": {"data": "AA=="}}]},
        {"role": "user", "parts": [{"inlineData": {"data": "AA=="}}]},
        {"role": "tool", "content": [{"type": "image", "data": "AA=="}]},
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [{"url": "a.png"}]}]},
    ],
)
def test_a_picture_leaves_a_mark(message):
    assert [turn["content"] for turn in chat_messages([message])] == ["[attachment]"]


def test_a_search_result_is_text():
    found = {"type": "search_result", "source": "a.test", "title": "Hours", "content": "9 to 5"}
    turns = chat_messages([blocks("user", found), blocks("tool", found)])
    assert [turn["content"] for turn in turns] == ["Hours\na.test\n9 to 5"] * 2


def test_a_repr_is_never_run(write, tmp_path):
    code = f"HumanMessage(content=open({str(tmp_path / 'ran')!r}, 'w').read(), role=1 + 1)"
    logs = read_logs([write({"messages": [HI, code]})])
    assert (len(logs.skipped), (tmp_path / "ran").exists()) == (1, False)


@pytest.mark.parametrize(
    "schema", [SCHEMA, {"anyOf": [SCHEMA]}, {"$ref": "#/a"}, {"type": ["object", "null"]}]
)
def test_a_tools_name_may_be_beside_its_schema(read, write, schema):
    tool = {"llm.tools.0.tool.name": "find", "llm.tools.0.tool.json_schema": json.dumps(schema)}
    [trace] = read(write(span(1, {**INDEXED, **tool})))
    assert [(tool.name, tool.parameters) for tool in trace.episode().tools] == [("find", schema)]


@pytest.mark.parametrize("role", ["ipython", "observation"])
def test_a_result_may_have_another_makers_role(read, write, turns, role):
    messages = [*CHAT[:3], {**GONE, "role": role, "tool_call_id": ""}, {**BYE, "role": "CHATBOT"}]
    assert list(map(turns, read(write({"messages": messages})))) == [TURNS]


def test_one_bad_span_costs_neither_its_trace_nor_its_batch(write, turns):
    spans = [7, span(2, {"gen_ai.input.messages": {"a": 1}}), chat_span(1, CHAT[:4], BYE)]
    logs = read_logs([write({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})])
    assert (list(map(turns, logs.traces.values())), len(logs.skipped)) == ([TURNS], 2)


@pytest.mark.parametrize(
    "mark", ["__REDACTED__", "redacted-by-litellm", "[Scrubbed due to 'auth']", "[REDACTED]"]
)
def test_hidden_text_is_known_to_be_missing_and_makes_no_task(write, turns, mark):
    asked = [SYSTEM, {**HI, "content": mark}]
    tool = {"openinference.span.kind": "TOOL", "tool.name": "find"}
    hidden = dict.fromkeys(("input.value", "output.value"), "__REDACTED__")
    nothing = span(3, {"openinference.span.kind": "LLM", **hidden}, trace="u")
    logs = read_logs([write(chat_span(1, asked, ASKS), span(2, tool | hidden), nothing)])
    [trace] = logs.traces.values()
    assert turns(trace)[1::2] == ["user: [not recorded]", "find(order=7): [not recorded]"]
    assert "its tracer did not keep" in logs.skipped[0]
    left_out = Counter()
    assert drafting.conversations([trace], left_out) == []
    assert left_out == {"with text that the tracer did not keep": 1}


def evaluation(name, **score):
    fields = {"name": name, "explanation": "Why.", **{f"score.{n}": v for n, v in score.items()}}
    attributes = {f"gen_ai.evaluation.{name}": value for name, value in fields.items()}
    return {"name": "gen_ai.evaluation.result", "attributes": attributes}


@pytest.mark.parametrize("as_records", [False, True])
@pytest.mark.parametrize(
    ("events", "reward"),
    [
        ([evaluation("Correctness", value=0.25)], 0.25),
        ([evaluation("Relevance", value=4, label="pass")], 1),
        ([evaluation("Tone", value=1), evaluation("Success", label="fail")], 0),
        ([evaluation("Tone", value=1), evaluation("Fluency", value=0)], None),
        ([evaluation("Toxicity", value=0)], None),
        ([evaluation("Relevance", value=4)], None),
    ],
)
def test_an_evaluation_is_the_reward_unless_that_is_a_guess(write, events, reward, as_records):
    records = [{"traceId": "t", "spanId": "1", **event} for event in events if as_records]
    scored = chat_span(1, CHAT[:4], BYE, events=[] if as_records else events)
    logs = read_logs([write(scored, *records)])
    [trace] = logs.traces.values()
    assert (trace.reward, len(logs.skipped)) == (reward, reward is None)
    assert reward is None or trace.reason == "Why."


def test_a_cut_call_is_read_from_the_graphs_node_around_it(write, turns):
    update = [{"update": {"messages": [BYE]}}]
    state = {"input.value": json.dumps({"messages": CHAT[1:4]}), "output.value": json.dumps(update)}
    kept = {f"llm.input_messages.0.message.{name}": value for name, value in SYSTEM.items()}
    call = span(2, {"openinference.span.kind": "LLM", **kept}, parent_id="1")
    logs = read_logs([write(span(1, state), {**call, "droppedAttributesCount": 9})])
    assert (list(map(turns, logs.traces.values())), logs.skipped) == ([TURNS], [])


def long_spans(drops, has_value, in_one_trace):
    """A span for each reply in a conversation of 30 calls, cut to 128 attributes."""
    history = [SYSTEM, HI]
    for number in range(31):
        call = {"id": f"c{number}", "function": {"name": "find", "arguments": f'{{"n": {number}}}'}}
        reply = BYE if number == 30 else {"role": "assistant", "tool_calls": [call]}
        listed = {}
        for place, message in enumerate(history):
            fields = {name: value for name, value in message.items() if name != "tool_calls"}
            for made in message.get("tool_calls", ()):
                fields["tool_calls.0.tool_call.id"] = made["id"]
                fields |= {
                    f"tool_calls.0.tool_call.function.{n}": v for n, v in made["function"].items()
                }
            listed |= {f"llm.input_messages.{place}.message.{n}": v for n, v in fields.items()}
        kept = {"openinference.span.kind": "LLM", "output.value": json.dumps(reply)}
        if has_value or len(listed) < 126:
            kept["input.value"] = json.dumps({"messages": history})
        room, pairs = 128 - len(kept), list(listed.items())
        kept |= pairs[-room:] if drops == "oldest" else pairs[:room]
        yield span(number, kept, trace="t" if in_one_trace else str(number))
        history = [*history, reply, {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]


@pytest.mark.parametrize("in_one_trace", [False, True])
@pytest.mark.parametrize("has_value", [False, True])
@pytest.mark.parametrize("drops", ["oldest", "newest"])
def test_spans_over_the_limit_are_one_conversation(write, drops, has_value, in_one_trace):
    logs = read_logs([write(*reversed(list(long_spans(drops, has_value, in_one_trace))))])
    [trace] = logs.traces.values()
    assert [call.arguments["n"] for call, _ in trace.episode().exchanges] == list(range(30))
    assert trace.messages[-1] == BYE
    assert ["ATTRIBUTE_COUNT_LIMIT" in note for note in logs.skipped] == [True] * (not has_value)
