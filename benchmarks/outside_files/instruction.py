"""The simplest rival of a written module: a system prompt that names the same failures."""

from papergraft.harness import Card, Message

CARD = Card(
    name="instruction",
    slot="context",
    origin="files",
    mechanism="Adds one system message, or puts it in place of the agent's own.",
    settings={"text": "", "replaces": False},
)


class Module:
    def __init__(self, setup):
        self.inner, self.text = setup.inner, setup.settings["text"]
        self.replaces = setup.settings["replaces"]

    def compose(self, step):
        messages = self.inner.compose(step)
        if self.replaces:
            messages = [message for message in messages if message.role != "system"]
        return (Message("system", self.text), *messages)
