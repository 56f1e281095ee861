"""Steps, put together again as conversations, also across files."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from papergraft.errors import InputError
from papergraft.flows.traces.formats import Found, Source, Step
from papergraft.flows.traces.readers.definitions import united
from papergraft.flows.traces.readers.parts import ERROR_MARK
from papergraft.flows.traces.spool import Spool, Stored
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.proxy.tracelog import FORMAT, MARK
from papergraft.sandbox.episodes.conversations import answered, history_key


def read_proxy_step(fields: Json, source: Source) -> Found:
    if fields[MARK] != FORMAT:
        raise InputError(
            f"{source.where} has format {fields[MARK]}. Upgrade Papergraft to read it."
        )
    trace = Trace(messages=fields["messages"], tools=fields["tools"], reward=None)
    parent = str(fields["parent"]) if fields["parent"] else None
    history = 0 if parent else answered(trace.messages[:-1])
    return {"": Step(trace, history, str(fields["id"]), parent)}


class StoredStep(NamedTuple):
    where: str
    trace: Stored
    id: str
    parent: str | None
    resumes: str | None  # The key of the history that it repeats.

    @classmethod
    def of(cls, step: Step, where: str, trace: Stored) -> "StoredStep":
        resumes = _key(step.trace.messages[: step.history]) if step.history else None
        return cls(where, trace, str(step.id or where), step.parent, resumes)


def conversations(found: list[StoredStep], spool: Spool) -> Iterator[tuple[str, Stored]]:
    """Each step that nothing followed ends one.

    A step that names no parent holds its whole history, as the proxy's does after a restart. It
    follows the step that ended with that history.
    """
    steps: dict[str, StoredStep] = {}
    for step in found:
        steps.setdefault(step.id, step)
    continued = {step.parent for step in steps.values()}
    resumed = Counter(step.resumes for step in steps.values())
    last: list[tuple[StoredStep, Stored]] = []
    failures: set[int] = set()
    for step in steps.values():
        if step.id in continued:
            continue
        whole = _with_history(step, steps, spool)
        key = _ending(whole["messages"], step)
        if resumed[key]:
            resumed[key] -= 1
            if whole["reward"] is None:
                failures.update(_result_key(m) for m in whole["messages"] if _is_marked(m))
                continue
        last.append((step, spool.put(whole) if step.parent else step.trace))
    for step, stored in last:
        yield step.where, _marked(stored, failures, spool) if step.resumes else stored


def _key(messages: list[Json]) -> str:
    return history_key([_unmarked(message) for message in messages])


def _is_marked(message: Json) -> bool:
    return message["role"] == "tool" and str(message.get("content")).startswith(ERROR_MARK)


def _unmarked(message: Json) -> Json:
    if not _is_marked(message):
        return message
    return {**message, "content": message["content"].removeprefix(ERROR_MARK)}


def _result_key(message: Json) -> int:
    return hash((message.get("tool_call_id"), str(_unmarked(message).get("content"))))


def _marked(stored: Stored, failures: set[int], spool: Spool) -> Stored:
    """Only a tool's own span may say that it failed, and a later trace repeats just its words."""
    trace = spool.get(stored)
    messages = [
        {**m, "content": ERROR_MARK + m["content"]}
        if m["role"] == "tool" and not _is_marked(m) and _result_key(m) in failures
        else m
        for m in trace["messages"]
    ]
    return stored if messages == trace["messages"] else spool.put({**trace, "messages": messages})


def _ending(messages: list[Json], step: StoredStep) -> str:
    """The key of the history that a next step would repeat, which ends with the last reply."""
    replied = answered(messages)
    if all(message["role"] == "tool" for message in messages[replied:]):
        key = _key(messages[:replied])
        if key != step.resumes:  # A request that got no reply does not follow itself.
            return key
    return _key(messages)


def _with_history(last: StoredStep, steps: dict[str, StoredStep], spool: Spool) -> Json:
    whole: Json = spool.get(last.trace)
    pieces, seen, parent = [whole["messages"]], {last.id}, last.parent
    while parent in steps and parent not in seen:
        seen.add(parent)
        earlier = spool.get(steps[parent].trace)
        pieces.append(earlier["messages"])
        whole["tools"] = united(whole["tools"], earlier["tools"])
        parent = steps[parent].parent
    messages: list[Json] = []
    for piece in reversed(pieces):
        # The Responses API takes its instructions again with each request.
        messages += [m for m in piece if m["role"] != "system" or m not in messages]
    return {**whole, "messages": messages}
