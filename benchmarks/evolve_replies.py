"""The task model's replies on the evolve tasks, which a writer's recorded requests quote.

llama.cpp's probabilities vary with what is in its prompt cache, so those requests would not recur
without these. The search and the gate are never recorded.
"""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

from builtin import LEDGER
from papergraft.harness.loop import tokens_of
from papergraft.project import Project
from papergraft.sandbox.episodes.steps import stored_steps
from papergraft.sandbox.tasks.loading import load_tasks


def record(root: Path, file: Path) -> None:
    project, given = Project.open(root), set()
    evolve = {task.id for task in load_tasks(project) if task.split == "evolve"}
    for episode in project.ledger.recent_episodes(10**6):
        if episode["task"] in evolve:
            steps = stored_steps(project.ledger, episode["key"])
            calls = (call for step in steps for call in step.calls)
            given |= {json.dumps([call.reply, call.probabilities]) for call in calls}
    kept = {}
    with closing(sqlite3.connect(root / LEDGER)) as ledger:
        rows = ledger.execute("""SELECT key, value FROM cache WHERE value LIKE '%"choices"%'""")
        for key, value in rows:
            reply = json.loads(value)
            [choice] = reply["response"]["choices"]
            probabilities = [round(probability, 4) for _, probability in tokens_of(choice)]
            if json.dumps([choice["message"], probabilities]) in given:
                for token in choice["logprobs"]["content"] if probabilities else ():
                    for unused in ("top_logprobs", "bytes", "id"):
                        token.pop(unused, None)
                reply["response"].pop("model", None)  # A path on this machine.
                kept[key] = reply
    file.write_bytes(lzma.compress(json.dumps(kept).encode()))


def restore(file: Path, root: Path) -> None:
    with closing(Project.open(root).ledger) as ledger:
        for key, reply in json.loads(lzma.decompress(file.read_bytes())).items():
            ledger.add_cached(key, reply)
