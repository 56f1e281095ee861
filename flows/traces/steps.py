"""Steps, put together again as conversations, also across files."""

from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from papergraft.errors import InputError
from papergraft.flows.traces.formats import Cut, Found, LoggedStep, Source
from papergraft.flows.traces.readers.definitions import united
from papergraft.flows.traces.readers.pairing import unrecorded_after
from papergraft.flows.traces.readers.parts import ERROR_MARK
from papergraft.flows.traces.spool import Spool, Stored
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.proxy.tracelog import FORMAT, MARK
from papergraft.sandbox.episodes.conversations import answered, history_key

_TELLING = 8  # So many messages in a row tell one conversation from another.


def read_proxy_step(fields: Json, source: Source) -> Found:
    if fields[MARK] != FORMAT:
        raise InputError(
            f"{source.where} has format {fields[MARK]}. Upgrade Papergraft to read it."
        )
    trace = Trace(messages=fields["messages"], tools=fields["tools"], reward=None)
    parent = str(fields["parent"]) if fields["parent"] else None
    history = 0 if parent else answered(trace.messages[:-1])
    return {"": LoggedStep(trace, history, str(fields["id"]), parent)}


class StoredStep(NamedTuple):
    where: str
    trace: Stored
    id: str
    parent: str | None
    resumes: str | None  # The key of the history that it repeats.
    history: int
    cut: Cut | None

    @classmethod
    def of(cls, step: LoggedStep, where: str, trace: Stored) -> "StoredStep":
        resumes = _key(step.trace.messages[: step.history]) if step.history else None
        return cls(
            where, trace, str(step.id or where), step.parent, resumes, step.history, step.cut
        )


def conversations(found: list[StoredStep], spool: Spool) -> Iterator[tuple[str, Stored]]:
    """Each step that nothing followed ends one.

    A step that names no parent holds its whole history, as the proxy's does after a restart. It
    follows the step that ended with that history.
    """
    steps: dict[str, StoredStep] = {}
    for step in found:
        steps.setdefault(step.id, step)
    if any(step.cut for step in steps.values()):
        _join_by_last_turns(steps, spool)
        _join_by_first_turns(steps, spool)
    continued = {step.parent for step in steps.values() if step.parent != step.id}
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


def _join_by_last_turns(steps: dict[str, StoredStep], spool: Spool) -> None:
    """A step that lost the start of its history follows the one that ended as that does."""
    endings = {}
    for step in steps.values():
        messages = spool.get(step.trace)["messages"]
        endings[_key(messages[: answered(messages)][-_TELLING:])] = step.id
    for step in [step for step in steps.values() if step.cut and step.cut.lost == "start"]:
        trace = spool.get(step.trace)
        before = endings.get(_key(trace["messages"][: step.history][-_TELLING:]), step.id)
        if before != step.id:
            ending = spool.get(steps[before].trace)["messages"]
            known = step.history + len(ending) - answered(ending)  # Its tools' spans gave these.
            stored = spool.put({**trace, "messages": trace["messages"][known:]})
            steps[step.id] = step._replace(trace=stored, parent=before, resumes=None)


def _join_by_first_turns(steps: dict[str, StoredStep], spool: Spool) -> None:
    """A step that lost the end of its history follows the latest one that starts as it does."""
    following = {step.resumes: step for step in steps.values() if not step.cut}
    latest: dict[str, StoredStep] = {}  # By the history that ends the last whole step.
    cut = [step for step in steps.values() if step.cut and step.cut.lost == "end"]
    for step in sorted(cut, key=lambda step: step.cut or ()):
        if (key := step.resumes) is None:
            continue
        whole = None
        while following.get(key, whole) is not whole:
            whole = following[key]
            key = _ending(spool.get(whole.trace)["messages"], whole)
        if before := latest.get(key, whole):
            trace, earlier = spool.get(step.trace), spool.get(before.trace)["messages"]
            new = dropwhile(lambda m: m["role"] != "assistant", trace["messages"][step.history :])
            stored = spool.put({**trace, "messages": [*unrecorded_after(earlier), *new]})
            steps[step.id] = step._replace(trace=stored, parent=before.id, resumes=None)
        latest[key] = steps[step.id]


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
