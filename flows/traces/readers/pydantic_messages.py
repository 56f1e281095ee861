"""The messages that pydantic-ai's `all_messages_json()` writes."""

from collections.abc import Iterator

from papergraft.flows.traces.losses import lose
from papergraft.flows.traces.readers.parts import (
    ATTACHMENT_MARK,
    call_of,
    text_of,
    tool_result,
)
from papergraft.harness import Json

_PASSED_OVER = (
    *("thinking", "file", "compaction", "instruction-baseline", "instruction-digest"),
    *("tool-availability-delta", "capability-load-delta", "model-settings-delta"),
)


def is_pydantic_message(message: Json) -> bool:
    return message.get("kind") in ("request", "response") and "parts" in message


def pydantic_turns(message: Json) -> Iterator[Json]:
    for part in message["parts"]:
        kind, content = str(part.get("part_kind")).removeprefix("builtin-"), part.get("content")
        call_id, tool = part.get("tool_call_id"), part.get("tool_name")
        if kind in ("system-prompt", "instruction-delta"):
            yield {"role": "system", "content": content or ""}
        elif kind == "speech":
            yield {"role": part["speaker"], "content": part.get("transcript") or ""}
        elif kind == "user-prompt":
            # Beside its texts, a list holds pictures and files.
            pieces = content if isinstance(content, list) else [content]
            kept = (p for p in pieces if not isinstance(p, dict) or p.get("kind") != "cache-point")
            texts = (p.get("content", ATTACHMENT_MARK) if isinstance(p, dict) else p for p in kept)
            yield {"role": "user", "content": "\n".join(t for t in texts if isinstance(t, str))}
        elif kind == "text":
            yield {"role": "assistant", "content": content}
        elif kind == "tool-call":
            yield {"role": "assistant", "content": "", "tool_calls": [call_of(part)]}
        elif kind == "tool-return":
            yield tool_result(content, call_id, part.get("outcome", "success") != "success", tool)
        elif kind == "retry-prompt" and tool:
            yield tool_result(content, call_id, True, tool)
        elif kind in ("retry-prompt", "retry-feedback"):
            yield {"role": "user", "content": text_of(content)}
        elif kind not in _PASSED_OVER:
            lose(f"has a pydantic-ai part of the kind {kind[:40]!r}, which we cannot read.")
