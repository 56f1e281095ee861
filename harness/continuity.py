"""What becomes of a conversation whose state was lost, as after a restart or on another replica.

A module that has forgotten its progress may send an action a second time. The baseline keeps no
state, so it finishes such a conversation.
"""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

from papergraft.harness.bundle import Entry
from papergraft.harness.messages import Call, Json, Message

KEY = "conversation"  # Modules' own keys all have dots in them.
FOLLOWED: Json = {KEY: {}}  # The state of a conversation that is known to be new.

_USES_STATE = re.compile(r"""\.\s*state\b|["']state["']|\bstate\s*=""")


def keeps_state(entry: Entry) -> bool:
    """Whether a module depends on state that it cannot rebuild from the history."""
    uses_state = "state" in entry.source and _USES_STATE.search(entry.source) is not None
    return uses_state and not entry.card.rebuilds


class Continuity:
    def __init__(self, state: Json, messages: Sequence[Message]) -> None:
        self._notes: Json = state.get(KEY, {})
        if state:
            return
        this_turn = takewhile(lambda message: message.role != "user", reversed(messages))
        if any(message.calls for message in this_turn):
            self._notes = {"lost": True}
        elif earlier := sorted({_action(call) for m in messages for call in m.calls}):
            # Calls before the user's latest turn may be no more than the agent's worked examples.
            # So the modules do run, until one would repeat such a call.
            self._notes = {"earlier": earlier}

    @property
    def lost(self) -> bool:
        return bool(self._notes.get("lost"))

    @property
    def is_watching(self) -> bool:
        """Whether `forbids` may yet refuse a reply."""
        return bool(self._notes.get("earlier"))

    def forbids(self, calls: Sequence[Call]) -> bool:
        """Whether these repeat an action that the modules never saw. The state is then lost."""
        earlier = self._notes.get("earlier", ())
        if earlier and any(_action(call) in earlier for call in calls):
            self._notes = {"lost": True}
        return self.lost

    def marked(self, state: Json) -> Json:
        """The state for the next step. It is never empty, since empty state is missing state."""
        if self.lost:
            return {KEY: self._notes}
        return {**state, KEY: self._notes} if self._notes or not state else state


def _action(call: Call) -> str:
    """A tool and the ids that it was given, as free text may be worded anew."""
    values = json.dumps(call.arguments, sort_keys=True, ensure_ascii=False)
    ids = [str(v) for v in call.arguments.values() if re.fullmatch(r"\S*\d\S*", str(v))]
    return f"{call.name} {sorted(ids) or values}"
