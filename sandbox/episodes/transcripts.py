"""An agent's requests and replies as one transcript, in which each turn has its role."""

from collections import defaultdict

from papergraft.harness import Json, Message
from papergraft.harness.bundle import MAIN_ROLE
from papergraft.harness.messages import POLICY_ROLES
from papergraft.sandbox.episodes.conversations import answered, fingerprint, is_readable

ROLE_KEY = "x-role"  # On a message or a tool. The main role's have none.


def role_of(part: Json) -> str:
    return str(part.get(ROLE_KEY, MAIN_ROLE))


def of_role(transcript: Json, role: str) -> Json:
    """The messages and tools of one role, as its model was sent them."""
    return {
        name: [
            {key: value for key, value in part.items() if key != ROLE_KEY}
            for part in transcript[name]
            if role_of(part) == role
        ]
        for name in ("messages", "tools")
    }


def by_role(transcript: Json) -> dict[str, Json]:
    roles = dict.fromkeys([MAIN_ROLE, *map(role_of, transcript["messages"])])
    return {role: of_role(transcript, role) for role in roles}


class Timeline:
    def __init__(self, task: str) -> None:
        self._task = task.strip()
        self._messages: list[Json] = []
        self._tools: dict[tuple[str, str], Json] = {}
        # The fingerprints of each role's replies and system messages.
        self._replies: dict[str, set[str]] = defaultdict(set)
        self._policies: dict[str, set[str]] = defaultdict(set)

    @property
    def transcript(self) -> Json:
        return {"messages": self._messages, "tools": list(self._tools.values())}

    def add(self, role: str, request: Json, response: Json) -> None:
        messages, replies, policies = request["messages"], self._replies[role], self._policies[role]
        start, added = answered(messages), []
        continued = bool(start) and fingerprint(messages[start - 1]) in replies
        # Turns before the task are the agent's own worked examples, and not what it did.
        examples = any(self._task in Message.from_json(m).text for m in messages[start:])
        for position, message in enumerate(messages):
            if message["role"] in POLICY_ROLES:
                if not continued and fingerprint(message) not in policies:
                    policies.add(fingerprint(message))
                    added.append(message)
            elif position >= start or not (continued or examples or replies):
                added.append(message)
        reply = response["choices"][0]["message"]
        if is_readable(reply):
            replies.add(fingerprint(reply))
            added.append(reply)
        mark = {} if role == MAIN_ROLE else {ROLE_KEY: role}
        self._messages += [message | mark for message in added]
        for tool in request.get("tools") or ():
            self._tools[role, tool["function"]["name"]] = tool | mark
