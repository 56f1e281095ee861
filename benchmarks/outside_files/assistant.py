"""An environment in which a voice assistant turns one request into one call, or into none."""

import json
import re
from pathlib import Path

from papergraft.harness import Message, Tool
from papergraft.sandbox.environments import Opening, Outcome, Task

# SNIPS's labels leave such words in or out at will.
SMALL_WORDS = {"a", "at", "for", "in", "my", "on", "playlist", "the"}
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def _tool(entry):
    properties = {
        name: {"type": "string", "description": description}
        for name, description in entry["slots"].values()
    }
    schema = {"type": "object", "properties": properties, "required": entry["required"]}
    return Tool(entry["name"], entry["description"], schema)


def _essence(arguments):
    """Each value's words, without case, marks and small words. An empty value is no value."""
    essence = {}
    for name, value in arguments.items():
        words = re.findall(r"\w+", "" if value is None else str(value).lower())
        words = [str(NUMBERS.index(word)) if word in NUMBERS else word for word in words]
        if kept := [word for word in words if word not in SMALL_WORDS]:
            essence[name] = kept
    return {name: words for name, words in essence.items() if (name, words) != ("time", ["now"])}


class Assistant:
    def tasks(self):
        rows = map(json.loads, Path("tasks.jsonl").read_text().splitlines())
        return [Task(row.pop("id"), row) for row in rows]

    def start(self, task):
        return Session(task.data)


class Session:
    def __init__(self, data):
        self.data, self.calls = data, ()

    def opening(self):
        entries = json.loads(Path("assistant_tools.json").read_bytes()).values()
        return Opening([Message("user", self.data["input"])], [*map(_tool, entries)])

    def respond(self, message):
        self.calls = message.calls
        return []

    def grade(self):
        wanted = [self.data["call"]] if self.data["call"] else []
        made = [(call.name, _essence(call.arguments)) for call in self.calls]
        return Outcome(made == [(call["name"], _essence(call["arguments"])) for call in wanted])
