"""An environment for TextWorld's games. The game itself says whether the quest is won."""

import json
import re
from pathlib import Path

from jericho import FrotzEnv

from papergraft.harness import Message, Tool
from papergraft.sandbox.environments import Opening, Outcome, Task

MOVES = 6  # Twice what a quest needs.
POLICY = "You are playing a text game. Use the tools to do each step of your task, in order."
# Each tool's description, and the game's command for it.
COMMANDS = {
    "go": ("Walk north, south, east or west.", "go {direction}"),
    "take": ("Pick up an item.", "take {item}"),
    "drop": ("Leave an item on the floor.", "drop {item}"),
    "eat": ("Eat an item.", "eat {item}"),
    "open": ("Open a container or door.", "open {name}"),
    "close": ("Close a container or door.", "close {name}"),
    "unlock": ("Unlock a container or door.", "unlock {name} with {key}"),
    "lock": ("Lock a container or door.", "lock {name} with {key}"),
    "put": ("Place an item on a surface.", "put {item} on {surface}"),
    "insert": ("Place an item in a container.", "insert {item} into {container}"),
}


def _tool(name, description, command):
    names = re.findall(r"{(\w+)}", command)
    properties = {each: {"type": "string"} for each in names}
    return Tool(name, description, {"type": "object", "properties": properties, "required": names})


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
        messages = [Message("system", POLICY), Message("user", _prose(after_banner))]
        return Opening(messages, [_tool(name, *each) for name, each in COMMANDS.items()])

    def respond(self, message):
        """A reply with no call ends the episode."""
        results = [Message("tool", self._move(call), call_id=call.id) for call in message.calls]
        return [] if self._is_over() else results

    def _is_over(self):
        return self.won or self.moves == MOVES

    def _move(self, call):
        if self._is_over():
            return "The game is over."
        self.moves += 1
        try:
            command = COMMANDS[call.name][1].format_map(call.arguments)
        except KeyError as missing:
            return f"Error: there is no such tool, or it lacks an argument: {missing}."
        # A full stop would chain several moves, and other marks are the interpreter's own.
        screen, *_ = self.game.step(re.sub(r"[^A-Za-z0-9' -]", " ", command)[:120])
        self.won = "*** The End ***" in screen
        return _prose(screen)

    def grade(self):
        return Outcome(self.won)


def _prose(screen):
    """Without the status line and the blank lines."""
    lines = screen.partition("\n>")[0].splitlines()
    return "\n".join(line.strip() for line in lines if line.strip())
