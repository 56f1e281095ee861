"""Guideline matching on the real Telecom policy: tokens saved, and whether what is needed stays.

Gold actions are replayed in solo mode through the real runner, with no diagnostic calls, so the
matcher has only the ticket and earlier results to go by. No model is called. Tokens are counted
with the built-in model's tokenizer.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from tokenizers import Tokenizer

from papergraft.flows.candidates.library import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.helpers.downloads import fetch
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.server import ModelServer
from support.telecom import Players, gold_actions, keeps, make_telecom, needed_section


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evolve", action="store_true", help="40 evolve tasks, for tuning")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    files = fetch("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json"], "2 MB")
    tokenizer = Tokenizer.from_file(str(files["tokenizer.json"]))
    gold, count, missed = gold_actions(), Counter[str](), Counter[str]()
    harness, players = Bundle((library()["guideline_matching"],)), Players()
    with tempfile.TemporaryDirectory() as folder, closing(ModelServer(players)) as server:
        project = make_telecom(Path(folder), server.url, solo=True)
        tasks = [t for t in load_tasks(project) if (t.split == "evolve") == options.evolve]
        with closing(Gateway(project, 0)) as gateway:
            runner = BatchRunner(project, gateway, 0)
            for task in (tasks := tasks[::6][:40] if options.evolve else tasks):
                players.actions, server.requests[:] = list(gold[task.id]), []
                [result] = runner.run("Replaying", [Job(harness, task, "guidelines")])
                policy = project.ledger.transcript(result.key)["messages"][0]["content"]
                for action, request in zip(gold[task.id], server.requests, strict=False):
                    shown = request["messages"][0]["content"]
                    kept = keeps(shown, policy, needed_section(task.id, action))
                    count.update(steps=1, kept=kept, shown=len(tokenizer.encode(shown)))
                    count.update(whole=len(tokenizer.encode(policy)))
                    missed[action["name"]] += not kept
    result = {
        "tasks": len(tasks),
        "steps": count["steps"],
        "policy_tokens": round(count["whole"] / count["steps"]),
        "shown_tokens": round(count["shown"] / count["steps"]),
        "kept": round(count["kept"] / count["steps"], 4),
        "missed": dict(+missed),
    }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
