"""A logged conversation as a task: what the user asked, what they went on to say, and a rubric."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from papergraft.errors import InputError
from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.helpers.row_limits import MAX_ROW_CHARS, check_length

RUBRIC = (
    "Pass the episode only if the agent did all that the user wanted and its system prompt allows, "
    "and declined the rest. Check each call that changes something against the user's words, the "
    "tools' results and the system prompt's rules, and check each figure that the user is told. "
    "One wrong, forbidden, needless or missing action fails it. So does giving up, or passing the "
    "user on, when the agent could have helped. A happy user proves nothing."
)
PLAY_THEM = "\nYou are that user, with the same wishes and the same facts."
_END_MARK = re.compile(r"###[A-Z-]+###")  # Simulated users end with one.


def user_turns(turns: Sequence[Message]) -> list[str]:
    """What the user said each time that it was their turn."""
    said: list[list[str]] = [[]]
    for turn in turns:
        if turn.role == "user":
            said[-1].append(_END_MARK.sub("", turn.text).strip())
        elif turn.role == "assistant":
            said.append([])
    return list(filter(None, ("\n\n".join(filter(None, texts)) for texts in said)))


def task_row(turns: Sequence[Message]) -> Json | None:
    """None if the user never spoke. The id depends only on what the user said."""
    if not (said := user_turns(turns)):
        return None
    # The letter in front stops a spreadsheet from taking an id for a number.
    row = {"id": f"t{digest(said)[:11]}", "input": said[0], "rubric": RUBRIC}
    if later := "\n".join(f"- {text}" for text in said[1:]):
        told = f"In the logged conversation, the user went on to say:\n{later}"
        row["user_brief"] = told + PLAY_THEM
        row["rubric"] = f"{RUBRIC}\n\n{told}"
    return row


def read_episodes(file: Path) -> Iterator[Json]:
    """From the file that [environment] recorded names."""
    with file.open("rb") as lines:
        # A character takes up to four bytes.
        for number, line in enumerate(iter(lambda: lines.readline(4 * MAX_ROW_CHARS + 4), b""), 1):
            check_length(len(line.decode(errors="replace").rstrip("\n")), f"{file}, line {number}")
            try:
                if line.strip():
                    episode = json.loads(line)
                    turns = list(map(Message.from_json, episode["messages"]))
                    yield {"id": str(episode["id"]), "messages": [t.to_json() for t in turns]}
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise InputError(
                    f"{file}, line {number} is not a recorded episode. Each line needs the id of "
                    "its task, and messages as chat completions has them."
                ) from None
