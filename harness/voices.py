"""Marking what modules write in a user's turn, so that the model cannot take it for the user's."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness.messages import Message

NOTE, END_OF_NOTE = "[Automatic note, not from the user]", "[End of note]"
_JOINERS = r"(?:\W|\b(?:and|then|but|also)\b)*"

Piece = tuple[str, bool]  # Some of a turn's text, and whether the user wrote it.


def with_notes_marked(prompt: Sequence[Message], conversation: Sequence[Message]) -> list[Message]:
    """The prompt, in which only the user's words, once each, and examples pass as the user's.

    An example is a turn that comes before the conversation, and has a reply.
    """
    if tuple(prompt) == tuple(conversation):
        return list(prompt)
    sources = {id(message._source) for message in conversation if message.role == "user"}
    start = next((n for n, message in enumerate(prompt) if id(message._source) in sources), None)
    turns = [n for n, message in enumerate(prompt) if message.role == "user"]
    within = [n for n in turns if n >= (start or 0)]
    holders, loose = _holders({n: prompt[n] for n in within}, conversation)
    marked, has_begun = list(prompt), False
    for n in turns:
        text = prompt[n].text
        if holders.get(n, "").strip():
            loose.insert(0, holders[n])
        pieces = _pieces(text, loose if n >= (start or 0) else [])
        has_begun = has_begun or any(is_own for _, is_own in pieces)
        has_begun = has_begun or (start is not None and n >= start)
        following = prompt[n + 1].role if n + 1 < len(prompt) else ""
        is_example = not has_begun and following == "assistant" and n < turns[-1]
        if not is_example and not all(is_own for _, is_own in pieces):
            marked[n] = replace(prompt[n], text=_written(pieces, following == "user"))
    return marked


def _holders(
    turns: dict[int, Message], conversation: Sequence[Message]
) -> tuple[dict[int, str], list[str]]:
    """The place of each of the user's texts, and those that were dropped, split or moved."""
    said = {id(m._source): m.text for m in conversation if m.role == "user"}
    # A caller in the same process may send one object as several turns.
    left = Counter(id(m._source) for m in conversation if m.role == "user")
    holders = {}
    for n, turn in turns.items():
        if left[key := id(turn._source)] and said[key] in turn.text:
            holders[n] = said[key]
            left[key] -= 1
    loose = [said[key] for key in left.elements() if said[key].strip()]
    for n, turn in turns.items():
        if n not in holders and turn.text in loose:  # The message was built afresh.
            holders[n] = turn.text
            loose.remove(turn.text)
    return holders, loose


def _pieces(text: str, unshown: list[str]) -> list[Piece]:
    """Whatever is found of the user's texts is taken out of `unshown`."""
    if not text.strip():
        return []
    for number, own in enumerate(unshown):
        before, found, after = text.partition(own) if own.strip() else ("", "", "")
        if found and not before[-1:].isalnum() and not after[:1].isalnum():
            del unshown[number]
            return [*_pieces(before, unshown), (own, True), *_pieces(after, unshown)]
    # A request may be shown a part at a time, but only from its start and in order.
    part = text.strip().removesuffix(".")
    for number, own in enumerate(unshown):
        fits = 0 < len(part) <= len(own)
        if fits and (shown := re.match(rf"{_JOINERS}{re.escape(part)}(?!\w)", own, re.I)):
            unshown[number] = own[shown.end() :]
            return [(text, True)]
    return [(text.strip(), False)]


def _written(pieces: Sequence[Piece], user_follows: bool) -> str:
    """A note's end is shown where a user's turn follows, since the two may be joined."""
    texts = [text if is_own else f"{NOTE}\n{text}\n{END_OF_NOTE}" for text, is_own in pieces]
    whole = "\n\n".join(texts)
    return whole if user_follows or pieces[-1][1] else whole.removesuffix(f"\n{END_OF_NOTE}")
