"""Whole text replies from the research or coding model."""

import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from papergraft.apis.inner import LIMITS, RequestRefused
from papergraft.config import ModelConfig, Role
from papergraft.errors import OutageError
from papergraft.gateway.faults import TOO_LONG
from papergraft.gateway.gateway import Conversation, Gateway
from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.harness.messages import without_thinking
from papergraft.helpers.workers import in_parallel
from papergraft.ledger import Ledger

FIRST_LIMIT, LAST_LIMIT = 16_000, 64_000
LEAST_LIMIT = 1000  # With less room by our rough count, the server is left to decide.
IN_FLIGHT = 6

_FILTERED = re.compile(r"content.(filter|policy|management)|moderat|safety|flagged", re.I)


class Writer:
    """Replies are cached by their request alone, so no sweep pays for the same one twice."""

    def __init__(self, gateway: Gateway, ledger: Ledger, role: Role, config: ModelConfig) -> None:
        self._gateway, self._ledger, self._role, self._config = gateway, ledger, role, config
        self._keys: dict[str, list[str]] = defaultdict(list)  # By a conversation's opening.
        self._lock = threading.Lock()
        self.usage: Counter[str] = Counter()
        gateway.connect(role)

    def replies(self, chats: list[list[Json]]) -> list[Json]:
        return in_parallel(f"Asking the {self._role} model", chats, self.reply, IN_FLIGHT)

    def forget(self, chat: list[Json]) -> None:
        """Otherwise, running the command again would only replay the same unusable replies."""
        self._ledger.forget_cached(self._keys.pop(digest(chat[:2]), ()))

    def reply(self, messages: list[Json]) -> Json:
        """`text`, or else the `problem` that there is none. A reply that was cut off is none."""
        with self.conversation(digest(messages[:2])) as conversation:
            return self._whole(conversation, messages)

    @contextmanager
    def conversation(self, name: str) -> Iterator[Conversation]:
        conversation = self._gateway.conversation(self._role, "writing")
        try:
            yield conversation
        finally:
            with self._lock:
                self._keys[name] += conversation.keys
                self.usage.update(conversation.usage())

    def forget_all(self) -> None:
        self._ledger.forget_cached(key for keys in self._keys.values() for key in keys)

    def _whole(self, conversation: Conversation, messages: list[Json]) -> Json:
        request = {**self._config.request, "messages": messages}
        # The user's own limit is a budget, so only ours is ever raised.
        room = self._config.window - len(json.dumps(messages, ensure_ascii=False)) // 3
        sizes = sorted({min(room, size) for size in (FIRST_LIMIT, LAST_LIMIT)})
        ours = [{"max_tokens": size} for size in sizes if size >= LEAST_LIMIT]
        limits = [{}] if request.keys() & LIMITS else ours or [{}]
        while limits:
            limit = limits.pop(0)
            try:
                choice = conversation.complete(request | limit)["choices"][0]
            except RequestRefused as refusal:
                names_limit = re.search(r"max\w*.(\w+.)?tokens", str(refusal), re.I)
                if limit and (names_limit or refusal.code == TOO_LONG):
                    limits = [{}]  # Ours is more than this model allows.
                    continue
                if _FILTERED.search(str(refusal)):
                    return {"problem": "the provider's content filter refused it"}
                raise OutageError(
                    f"The {self._role} model refused a request: {refusal}\nCheck context_tokens "
                    f"and request in [models.{self._role}], then run the same command again."
                ) from None
            if choice.get("finish_reason") == "content_filter":
                return {"problem": "the provider's content filter stopped it"}
            if choice.get("finish_reason") not in ("length", "max_tokens"):
                text = without_thinking(Message.from_json(choice["message"]).text).strip()
                return {"text": text} if text else {"problem": "it had no text outside reasoning"}
        return {"problem": "it was cut off at the length limit, so make it shorter"}
