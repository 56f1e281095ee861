"""A capable model for the benchmarks: its recorded replies, and a way to record new ones."""

import json
import re
import threading
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from papergraft.harness import Json
from papergraft.harness.bundle import digest

REPLIES = Path(__file__).with_name("replies")
TOKEN_CHARS = 4


class Capable:
    """One run's replies. A reply that quotes a task is stored with the task's id in its place."""

    def __init__(self, run: str, tasks: Iterable[Json], live: str | None) -> None:
        self._file, self._live, self._lock = REPLIES / f"{run}.json", live, threading.Lock()
        # The longest first, since one request may hold another.
        longest = sorted(tasks, key=lambda task: -len(task["input"]))
        self._marks = {f"<<task {task['id']}>>": task["input"] for task in longest}
        self._replies = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self._asked = 0
        self.unmatched = 0  # A reply is played only to the very request that drew it.

    def __call__(self, request: Json) -> Json:
        messages = request["messages"]
        with self._lock:
            self._asked += 1
            job = re.match("Job: (.*)", messages[0]["content"])
            name = f"{job[1]}, message {len(messages)}" if job else f"reflection {self._asked}"
        asked = digest(messages)[:16]
        if asked not in self._replies and self._live:
            self._record(asked, name, messages)
        if asked not in self._replies:
            self.unmatched += 1
            return {"content": "No reply to this request was recorded."}
        text = self._replies[asked]["reply"]
        for mark, quoted in self._marks.items():
            text = text.replace(mark, quoted)
        return {"content": text}

    def usage(self) -> Json:
        """Tokens are estimated from characters. The brief follows the verdict, and is left out."""
        used = [each for each in self._replies.values() if not each["name"].startswith("reading")]
        chars = sum(each["chars"] for each in used)
        return {"capable_calls": len(used), "capable_tokens": chars // TOKEN_CHARS}

    def _record(self, asked: str, name: str, messages: list[Json]) -> None:
        body = json.dumps({"messages": messages}).encode()
        with urllib.request.urlopen(f"{self._live}/chat/completions", body) as reply:
            text = json.load(reply)["choices"][0]["message"]["content"]
        chars = len(text) + sum(len(message["content"]) for message in messages)
        for mark, quoted in self._marks.items():
            text = text.replace(quoted, mark)
        with self._lock:
            self._replies[asked] = {"name": name, "chars": chars, "reply": text}
            REPLIES.mkdir(exist_ok=True)
            self._file.write_text(json.dumps(self._replies, indent=1, ensure_ascii=False) + "\n")
