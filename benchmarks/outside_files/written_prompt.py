"""A static prompt, as a harness: the same worked examples come before every request."""

from dataclasses import replace

from papergraft.harness import Card, Message, Tool

CARD = Card(
    name="written_prompt",
    slot="context",
    mechanism="Fixed worked examples, as chat turns. Each turn lists its own tools.",
    settings={"examples": []},
)


class Module:
    def __init__(self, setup):
        self.examples = setup.settings["examples"]

    def compose(self, step):
        turns = []
        for example in self.examples:
            tools = tuple(map(Tool.from_json, example.get("tools", ())))
            turns.append(Message("user", example["input"], tools=tools))
            turns.append(Message("assistant", example["reply"]))
        *policy, request = step.messages
        return [*policy, *turns, replace(request, tools="offered")]
