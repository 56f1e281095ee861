"""Live traffic for a canary: conversations on any of the three APIs, and their rewards."""

import requests

from papergraft.flows.candidates.folders import write_folder
from papergraft.harness.bundle import Bundle, Entry
from papergraft.proxy.canary import ID_HEADER, SIDE_HEADER

TOKEN = {"PAPERGRAFT_PROXY_TOKEN": "secret"}
KEY = {"Authorization": "Bearer secret"}
_PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}


def challenger(root, *sources):
    """The options that try a harness on half of the traffic."""
    write_folder(Bundle(tuple(map(Entry, sources))), root / "new")
    return "--canary", root / "new", "--share", "0.5", "--no-sandbox"


class Conversation:
    def __init__(self, api="chat", history=(), name=None):
        self.api, self.history, self.sides = api, list(history), []
        self._headers = KEY | ({ID_HEADER: name} if name else {})

    def say(self, proxy, text):
        turns = [*self.history, {"role": "user", "content": text}]
        body = {"model": "clerk", "input" if self.api == "responses" else "messages": turns}
        body |= {"max_tokens": 50} if self.api == "messages" else {}
        url = f"{proxy.url}/{_PATHS[self.api]}"
        reply = requests.post(url, json=body, headers=self._headers, timeout=120)
        reply.raise_for_status()
        self.id = reply.headers.get(ID_HEADER)
        self.sides.append(reply.headers.get(SIDE_HEADER))
        self.answer = _text(self.api, reply.json())
        self.history = [*turns, {"role": "assistant", "content": self.answer}]
        return self


def _text(api, body):
    if api == "chat":
        return body["choices"][0]["message"]["content"]
    return (body if api == "messages" else body["output"][0])["content"][0]["text"]


def reward(proxy, name, value, status=200):
    body = {"id": name, "reward": value}
    reply = requests.post(f"{proxy.url}/rewards", json=body, headers=KEY, timeout=120)
    assert reply.status_code == status, reply.text
    return reply.json()


def stored_bytes(root):
    """Of the canary's database, with its free pages and its write-ahead log."""
    return b"".join(file.read_bytes() for file in root.glob(".papergraft/canary.sqlite*"))
