"""An environment for TextWorld's games. The game itself says whether the quest is won."""

import json
import re
from pathlib import Path

from jericho import FrotzEnv

from papergraft.harness import Message
from papergraft.sandbox.environments import Opening, Outcome, Task

MOVES = 6  # Twice what a quest needs.
POLICY = (
    "You are playing a text game. Reply with only your next command, in one of these forms: "
    "go north, go south, go east, go west, take THING, take THING from THING, drop THING, "
    "open THING, close THING, unlock THING with KEY, lock THING with KEY, put THING on THING, "
    "insert THING into THING, eat THING."
)


class Games:
    def __init__(self, games):
        self.games = games

    def tasks(self):
        rows = map(json.loads, Path("tasks.jsonl").read_text().splitlines())
        return [Task(row.pop("id"), row) for row in rows]

    def start(self, task):
        return Session(f"{self.games}/{task.id}.z8")


class Session:
    def __init__(self, file):
        self.game, self.moves, self.won = FrotzEnv(file, seed=1), 0, False

    def opening(self):
        screen, _ = self.game.reset()
        after_banner = screen.rpartition("$")[2]
        return Opening([Message("system", POLICY), Message("user", _prose(after_banner))], [])

    def respond(self, message):
        command = message.text.strip().partition("\n")[0]
        # A full stop would chain several moves, and other marks are the interpreter's own.
        command = re.sub(r"[^A-Za-z0-9' -]", "", command)[:80]
        screen, *_ = self.game.step(command)
        self.moves += 1
        self.won = "*** The End ***" in screen
        return [] if self.won or self.moves == MOVES else [Message("user", _prose(screen))]

    def grade(self):
        return Outcome(self.won)


def _prose(screen):
    """Without the status line and the blank lines."""
    lines = screen.partition("\n>")[0].splitlines()
    return "\n".join(line.strip() for line in lines if line.strip())
