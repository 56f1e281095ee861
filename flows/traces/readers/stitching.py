"""The conversations in one trace of spans.

Each call to a model usually repeats the conversation so far, and one trace may hold the calls of
several agents. So each call is matched to the conversation that it continues, and adds what is new.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from papergraft.flows.traces.formats import Cut, LoggedStep
from papergraft.flows.traces.readers.definitions import united
from papergraft.flows.traces.readers.pairing import paired, trace_of, unrecorded_after
from papergraft.flows.traces.readers.parts import MISSING_MARK, tool_result
from papergraft.flows.traces.readers.payloads import Exchange
from papergraft.flows.traces.readers.shapes import joined
from papergraft.flows.traces.readers.tool_runs import ToolRun, match_runs
from papergraft.harness import Call, Json, Message
from papergraft.harness.messages import POLICY_ROLES
from papergraft.sandbox.episodes.conversations import answered

MAX_OPEN = 200  # A call is compared with this many conversations, the latest first.


class Node(NamedTuple):
    """A span. One that is neither an exchange nor a run still links those around it."""

    id: str
    parent: str | None
    start: float
    error: str
    exchange: Exchange | None = None
    run: ToolRun | None = None
    cut: Cut | None = None

    @property
    def has_gap(self) -> bool:
        """Whether messages are missing between its request and its reply."""
        return self.cut is not None and self.cut.lost == "end"


@dataclass
class _Conversation:
    messages: list[Json] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # When each message was first seen.
    keys: list[str] = field(default_factory=list)  # Of the messages that are not instructions.
    tools: list[Json] | None = None
    lists_every_tool: bool = True
    history: int = 0
    cut: Cut | None = None  # Of its first call.
    # These three are of its latest call.
    span: str | None = None
    parent: str | None = None
    error: str = ""

    def add(self, messages: list[Json], time: float) -> None:
        self.messages += messages
        self.times += [time] * len(messages)
        self.keys += map(_key, _spoken(messages))

    def insert(self, place: int, messages: list[Json], time: float) -> None:
        self.messages[place:place] = messages
        self.times[place:place] = [time] * len(messages)


def stitched(nodes: list[Node], reward: float | None, reason: str = "") -> dict[str, LoggedStep]:
    """The trace's reward goes to its longest conversation."""
    nodes = sorted(nodes, key=lambda node: node.start)
    by_id = {node.id: node for node in nodes}
    conversations: list[_Conversation] = []
    for node, exchange in _model_calls(nodes, by_id):
        _extend(conversations, node, exchange)
    _add_runs(conversations, [node for node in nodes if node.run], by_id)
    longest = max(conversations, key=lambda each: len(each.messages), default=None)
    found = {}
    for number, each in enumerate(conversations, 1):
        trace = trace_of(
            joined(each.messages), each.tools, None, each.lists_every_tool, error=each.error
        )
        if each is longest:
            trace = trace.model_copy(update={"reward": reward, "reason": reason})
        found[f", conversation {number}" if len(conversations) > 1 else ""] = LoggedStep(
            trace, each.history, cut=each.cut
        )
    return found


def _ancestors(node: Node, by_id: dict[str, Node]) -> Iterator[Node]:
    seen = {node.id}
    while node.parent in by_id and node.parent not in seen:
        node = by_id[node.parent]
        seen.add(node.id)
        yield node


def _model_calls(nodes: list[Node], by_id: dict[str, Node]) -> list[tuple[Node, Exchange]]:
    """An agent's span and a framework's repeat the calls inside them, so the innermost count."""
    calls, wrappers = [], set()
    for node in nodes:
        if not node.exchange or not _spoken([*node.exchange.asked, *node.exchange.replied]):
            continue
        asked, replied, tools = node.exchange
        for outer in _ancestors(node, by_id):
            if outer.run:
                break  # What a tool asks of a model is a conversation of its own.
            if outer.exchange:
                wrappers.add(outer.id)
                tools = outer.exchange.tools if tools is None else tools
                if _spoken(asked) == asked and _spoken(asked):
                    asked = [*_instructions(outer.exchange.asked), *asked]
        calls.append((node, Exchange(asked, replied, tools)))
    return [(node, exchange) for node, exchange in calls if node.id not in wrappers]


def _extend(conversations: list[_Conversation], node: Node, exchange: Exchange) -> None:
    spoken = _spoken(exchange.asked)
    conversation, known = _continued(conversations[: -MAX_OPEN - 1 : -1], node, exchange)
    if conversation is None:
        conversations.append(conversation := _Conversation(history=answered(exchange.asked)))
        conversation.add(exchange.asked, node.start)
        conversation.cut = node.cut
    else:
        conversation.add(spoken[known:], node.start)
        # With new tools, new instructions are another agent's. Otherwise only a date may differ.
        if united(conversation.tools, exchange.tools) != conversation.tools:
            fresh = [m for m in _instructions(exchange.asked) if m not in conversation.messages]
            conversation.add(fresh, node.start)
    if node.has_gap and exchange.replied:
        conversation.add(unrecorded_after(conversation.messages), node.start)
    conversation.add(exchange.replied, node.start)
    conversation.tools = united(conversation.tools, exchange.tools)
    conversation.lists_every_tool &= exchange.tools is not None
    conversation.span, conversation.parent, conversation.error = node.id, node.parent, node.error


def _continued(
    latest: list[_Conversation], node: Node, exchange: Exchange
) -> tuple[_Conversation | None, int]:
    """The conversation that a call continues, and how many of the call's turns it already has."""
    spoken = _spoken(exchange.asked)
    keys, replied = list(map(_key, spoken)), answered(spoken)
    if repeated := [each for each in latest if each.keys and keys[: len(each.keys)] == each.keys]:
        longest = max(repeated, key=lambda each: len(each.keys))
        return longest, len(longest.keys)
    for each in latest:
        if node.has_gap and replied and each.keys[: len(keys)] == keys:
            return each, len(keys)
        known = len(each.keys) - 1
        is_same_start = 0 < known < len(keys) and keys[:known] == each.keys[:known]
        if is_same_start and _is_part_of(each.messages[-1], spoken[known]):
            del each.messages[-1], each.times[-1], each.keys[-1]
            return each, known
    if replied:
        # The start was dropped or rewritten to save room. A call is telling enough by itself.
        length = 1 if spoken[replied - 1].get("tool_calls") else 2
        ending = keys[max(0, replied - length) : replied]
        return next((each for each in latest if each.keys[-length:] == ending), None), replied
    # Some tracers log only what is new, as does a client whose history the provider keeps.
    results = {message.get("tool_call_id") for message in spoken} - {None, ""}
    for each in latest:
        if results & {call["id"] for call in each.messages[-1].get("tool_calls") or ()}:
            return each, 0
    is_request = any(message["role"] == "user" for message in spoken)
    for each in (each for each in latest if each.parent == node.parent):
        is_waiting = bool(each.messages[-1].get("tool_calls")) and each.keys[:1] != keys[:1]
        has_lost_tools = bool(each.tools) and not exchange.tools
        if not is_request or (is_waiting and has_lost_tools and spoken == exchange.asked):
            return each, 0
    # With the requests hidden, a reply follows the one that was waiting for a tool.
    waiting = (each for each in latest if not spoken and each.messages[-1].get("tool_calls"))
    return next(waiting, None), 0


def _is_part_of(logged: Json, repeated: Json) -> bool:
    """Whether a reply was logged cut or hidden, and a later request has it whole."""
    old, new = Message.from_json(logged), Message.from_json(repeated)
    has_text = old.text in new.text or MISSING_MARK in (old.text, new.text)
    has_calls = {call.id for call in old.calls} <= {call.id for call in new.calls}
    return old.role == new.role == "assistant" and has_text and has_calls


def _add_runs(
    conversations: list[_Conversation], nodes: list[Node], by_id: dict[str, Node]
) -> None:
    for each in conversations:
        each.messages = paired(each.messages)
    # The calls in a history that was brought along ran in an earlier trace.
    made = [
        (time, each, message, Call.from_json(call))
        for each in conversations
        for time, message in list(zip(each.times, each.messages, strict=True))[each.history :]
        for call in message.get("tool_calls") or ()
    ]
    made.sort(key=lambda entry: entry[0])
    runs = [node.run for node in nodes if node.run]
    matched = match_runs([call for _, _, _, call in made], runs)
    for place, number in sorted(matched.items()):
        _, conversation, message, call = made[place]
        _answer(conversation, message, call, runs[number])
    used = set(matched.values())
    for number, (node, run) in enumerate(zip(nodes, runs, strict=True)):
        outer = list(_ancestors(node, by_id))
        # Google's ADK adds a span that sums up calls made at once.
        if number in used or any(each.run for each in outer) or run.call.name == "(merged tools)":
            continue
        call = Call(run.call.name, run.call.arguments, run.call.id or f"run_{number}")
        asking = {"role": "assistant", "content": "", "tool_calls": [call.to_json()]}
        if conversations:
            _add_unasked(conversations, [asking, run.result(call.id)], node, outer)


def _answer(conversation: _Conversation, asking: Json, call: Call, run: ToolRun) -> None:
    messages = conversation.messages
    asked = next(place for place, message in enumerate(messages) if message is asking)
    for place in range(asked + 1, len(messages)):
        if messages[place].get("tool_call_id") == call.id:
            # The model saw this result. The span may add that it was a failure.
            text = messages[place]["content"]
            seen = tool_result(run.output if text == MISSING_MARK else text, call.id, run.failed)
            messages[place] = {**messages[place], **seen}
            return
    place = asked + 1
    while place < len(messages) and messages[place]["role"] == "tool":
        place += 1
    conversation.insert(place, [run.result(call.id)], conversation.times[asked])


def _add_unasked(
    conversations: list[_Conversation], turns: list[Json], node: Node, outer: list[Node]
) -> None:
    """A tool that the model asked for in prose, or that the program ran by itself."""
    earlier = [each for each in conversations if each.times[0] <= node.start]
    conversation = earlier[-1] if earlier else conversations[0]
    time = max(node.start, conversation.times[0])
    place = sum(seen <= time for seen in conversation.times)
    # A reply comes after the tools that ran before its span, or inside it.
    is_reply_later = not earlier or any(each.id == conversation.span for each in outer)
    if is_reply_later and conversation.messages[place - 1]["role"] == "assistant":
        place -= 1
    conversation.insert(place, turns, conversation.times[max(0, place - 1)])


def _spoken(messages: list[Json]) -> list[Json]:
    return [message for message in messages if message["role"] not in POLICY_ROLES]


def _instructions(messages: list[Json]) -> list[Json]:
    return [message for message in messages if message["role"] in POLICY_ROLES]


def _key(written: Json) -> str:
    """The same when a reply comes back as history, though its ids or its preamble may not be."""
    message = Message.from_json(written)
    calls = [[call.name, call.arguments] for call in message.calls]
    return json.dumps([message.role, calls or "".join(message.text.split())], sort_keys=True)
