"""An agent's requests as one transcript, although each may repeat, trim or restart its history."""

from papergraft.harness import Json, Message
from papergraft.harness.messages import POLICY_ROLES
from papergraft.sandbox.states import answered, fingerprint


class Timeline:
    def __init__(self, task: str) -> None:
        self._task = task.strip()
        self._messages: list[Json] = []
        self._tools: dict[str, Json] = {}
        self._replies: set[str] = set()
        self._policies: set[str] = set()

    @property
    def transcript(self) -> Json:
        return {"messages": self._messages, "tools": list(self._tools.values())}

    def asked(self, request: Json) -> None:
        messages = request["messages"]
        start = answered(messages)
        continued = bool(start) and fingerprint(messages[start - 1]) in self._replies
        # Turns before the task are the agent's own worked examples, and not what it did.
        examples = any(self._task in Message.from_json(m).text for m in messages[start:])
        for position, message in enumerate(messages):
            if message["role"] in POLICY_ROLES:
                if not continued and fingerprint(message) not in self._policies:
                    self._policies.add(fingerprint(message))
                    self._messages.append(message)
            elif position >= start or not (continued or examples or self._replies):
                self._messages.append(message)
        self._tools |= {tool["function"]["name"]: tool for tool in request.get("tools") or ()}

    def replied(self, message: Json) -> None:
        if all("function" in call for call in message.get("tool_calls") or ()):
            self._replies.add(fingerprint(message))
            self._messages.append(message)
