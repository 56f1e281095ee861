"""The simplest rival of a written module: a system prompt that names the same failures."""

from papergraft.harness import Card, Message

CARD = Card(
    name="instruction",
    slot="context",
    origin="files",
    mechanism="Adds one system message.",
    settings={"text": ""},
)


class Module:
    def __init__(self, setup):
        self.inner, self.text = setup.inner, setup.settings["text"]

    def compose(self, step):
        return (Message("system", self.text), *self.inner.compose(step))
