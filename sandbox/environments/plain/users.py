"""The user in a conversation: a task's scripted turns, and then a model that follows its brief."""

import re
from pathlib import Path

from papergraft.harness import Json, Message
from papergraft.harness.messages import without_thinking
from papergraft.sandbox.environments.host_calls import ask_model

_STOP = re.compile(r"[*`\"]{0,3}#{2,3} ?STOP ?#{2,3}[*`\"]{0,3}", re.I)
INSTRUCTIONS = Path(__file__).with_name("user.md").read_text("utf-8")


class User:
    def __init__(self, task: Json) -> None:
        self._script, self._brief = list(task.get("later_turns", ())), task.get("user_brief")
        # The simulator plays the user, so the roles are the other way round.
        self._turns = [Message("user", "How can I help?"), Message("assistant", task["input"])]

    def reply(self, heard: str) -> str | None:
        """The user's next turn, or None if the conversation is over."""
        self._turns.append(Message("user", without_thinking(heard).strip() or "(No reply.)"))
        said = str(self._script.pop(0)) if self._script else self._simulated()
        if said is not None:
            self._turns.append(Message("assistant", said))
        return said

    def _simulated(self) -> str | None:
        if not self._brief:
            return None
        turns = [Message("system", f"{INSTRUCTIONS}{self._brief}"), *self._turns]
        response = ask_model("simulator", {"messages": [turn.to_json() for turn in turns]})
        said = without_thinking(Message.from_json(response["choices"][0]["message"]).text).strip()
        if not said:
            raise ValueError("the simulated user said nothing. Raise max_tokens in its request")
        if not _STOP.search(said):
            return said
        # Words beside the mark may be the consent that the agent asked for, so it hears them.
        self._brief, last_words = None, _STOP.sub("", said).strip()
        return last_words if any(map(str.isalnum, last_words)) else None
