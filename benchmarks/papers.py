"""Do papers earn their gain? Whole sweeps, on tasks that others wrote.

The arms are the plain agent, the library alone, modules written from failures alone, modules
written from papers and failures, and a system prompt. Each has only its own kind of candidate, and
otherwise the default settings. The research and coding model's replies are recorded, and one is
played only to the very request that it answered. A run resumes with --keep.
"""

import argparse
import json
import shutil
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import evolve_replies
from capable import REPLIES, Capable
from outside import FILES, percent_solved, set_up

from builtin import LEDGER, folder, papergraft, share_replies
from papergraft.flows.candidates.folders import write_folder
from papergraft.flows.operations.evaluate import find_harness
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import shared_data
from support.server import ModelServer
from tasksets import TASK_SETS

ARMS = ("plain", "library", "traces", "papers", "prompt")
BRIEF = "brief"  # The arm with papers, but no coding model. It writes only a report.
WRITING = ("traces", "papers")  # Without --live, these run only where replies are recorded.
SETS = ("bfcl-mixed", "textworld", "gsm8k", "assistant", "bfcl-unseen")
# BFCL's names the failures that the audit found on the evolve split.
INSTRUCTIONS = {
    "bfcl-mixed": "Call a tool only if its description covers what the user asks for, and the user "
    "gave every required value. Otherwise call no tool, and say so. Make one call for each thing "
    "that is asked, with every detail that the user gave.",
    "textworld": "Follow the task's steps in order, one call for each, and do nothing else. Use "
    "the objects' full names. Never repeat a failed call, and go on until the last step is done.",
    "assistant": "Call a tool only if it does what the user asks. Pass every detail that the user "
    "gave, in their own words, and leave out any argument that they did not give.",
    "gsm8k": "Write down each quantity first. Do one operation at a time, and check it.",
}
INSTRUCTIONS["bfcl-unseen"] = INSTRUCTIONS["bfcl-mixed"]
# By default these take many hours on two cores. TextWorld's paper is the first that a sweep chose.
FEWER_PAPERS = {"textworld": {"only": "2511.01912", "slot": "workflow"}, "gsm8k": {"choose": 1}}
WITHOUT_PROBABILITIES = ("assistant", "textworld")  # As with most hosted models.
PORT = 8760  # A model's address is part of its replies' keys, so a run resumes on the same one.


def write_pool(root: Path, with_papers: bool) -> None:
    """Every abstract that we have, each with its PDF if we have that too."""
    lines = shared_data("arxiv/papers.jsonl").read_text("utf-8").splitlines() * with_papers
    shutil.copytree(shared_data("pdfs"), root / "pdfs", dirs_exist_ok=True)
    with (root / "papers.jsonl").open("w") as pool:
        for paper in map(json.loads, lines):
            file = f"pdfs/{paper['id']}.pdf"
            print(json.dumps({**paper, "file": file if (root / file).exists() else ""}), file=pool)


def measure(scratch: Path, name: str, arm: str, options: argparse.Namespace) -> Json:
    tasks, run = TASK_SETS[name](shared_data("tasksets")), f"{name}-{options.model}-{options.seed}"
    root = scratch / run / arm
    config = set_up(root, tasks, options.model, options.seed)
    on_evolve = REPLIES / f"{run}-{arm}-evolve.json.xz"
    if on_evolve.exists():
        evolve_replies.restore(on_evolve, root)
    # The task model is deterministic, so the arms need not work out the same replies again.
    for other in (scratch / run / each for each in (*ARMS, BRIEF) if each != arm):
        if (other / LEDGER).exists():
            share_replies(other, root)
    row = {"tasks": name, "model": options.model, "arm": arm, "promoted": False, "episodes": 0}
    like = "papers" if arm == BRIEF else arm
    capable = Capable(f"{run}-{like}", tasks.rows, options.live)
    port = PORT + len(ARMS) * SETS.index(name) + ARMS.index(like)
    with closing(ModelServer(capable, port)) as server:
        if like in WRITING:
            write_pool(root, with_papers=like == "papers")
            model = {"name": "capable", "base_url": server.url}
            model["timeout_seconds"] = 1800
            config["models"] |= {"research": model} | ({} if arm == BRIEF else {"coding": model})
            config["papers"] = {"source": "papers.jsonl"}
            config["implement"] = {"traces": arm == "traces"}
            config["candidates"] = {"library": False}
            if name in WITHOUT_PROBABILITIES:
                config["models"]["task"]["probabilities"] = False
        if arm == "papers":
            config["papers"] |= FEWER_PAPERS.get(name, {})
        (root / "papergraft.toml").write_text(tomli_w.dumps(config))
        if arm == "prompt":
            source = (FILES / "instruction.py").read_text()
            write_folder(Bundle((Entry(source, {"text": INSTRUCTIONS[name]}),)), root / "prompt")
        elif arm != "plain":
            stored = root / "sweep.json"
            if not stored.exists():
                swept = papergraft("sweep", "-C", root)
                stored.write_text(json.dumps({**swept, "unmatched": capable.unmatched}))
                if options.live and arm in WRITING and not on_evolve.exists():
                    evolve_replies.record(root, on_evolve)
            sweep = json.loads(stored.read_bytes())
            row |= {key: sweep[key] for key in ("promoted", "episodes", "added", "written", "gate")}
            row |= {"unmatched_replies": sweep["unmatched"], **capable.usage()}
    if arm == BRIEF:
        return {**row, "brief": sweep["brief"], "report": sweep["report"]}
    # A finalist that the gate refuses is not what the user gets.
    if row["promoted"]:
        return {**row, "score": round(100 * row["gate"]["new"], 1)}
    harness = root / "prompt" if arm == "prompt" else "main"
    return {"unmatched_replies": 0, **row, "score": percent_solved(root, harness, "confirm", set())}


def lead_of_papers(run: Path) -> Json:
    """Their finalist's over that from failures alone, in points, with its 90% interval."""

    def finalists(arm: str) -> list[Trial]:
        project = Project.open(run / arm)
        confirm = {task.id for task in load_tasks(project) if task.split == "confirm"}
        played = [e for e in project.ledger.recent_episodes(10**6) if e["task"] in confirm]
        if branch := json.loads((run / arm / "sweep.json").read_bytes())["branch"]:
            # After a promotion, parts of the finalist are played too.
            finalist = find_harness(project, branch).id
            played = [episode for episode in played if episode["harness"] == finalist]
        played.sort(key=lambda episode: episode["harness"] != Bundle().id)  # The finalist's last.
        rewards = {episode["task"]: episode["reward"] for episode in played}
        return [Trial(task, "", reward) for task, reward in rewards.items()]

    verdict = compare_trials(finalists("traces"), finalists("papers"), alpha=0.05)
    return {name: round(100 * getattr(verdict, name), 1) for name in ("gain", "low", "high")}


def is_recorded(name: str, arm: str, options: argparse.Namespace) -> bool:
    return (REPLIES / f"{name}-{options.model}-{options.seed}-{arm}.json").exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", choices=SETS, action="append")
    parser.add_argument("--arm", choices=(*ARMS, BRIEF), action="append")
    parser.add_argument("--model", default="granite-4.0-350m")
    parser.add_argument("--seed", type=int, default=0, help="draws the tasks, and seeds the search")
    parser.add_argument("--live", metavar="URL", help="a model that writes any missing replies")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as scratch:
        rows = [
            measure(scratch.absolute(), name, arm, options)
            for name in options.tasks or SETS
            for arm in options.arm or ARMS
            if arm not in WRITING or options.live or is_recorded(name, arm, options)
        ]
        writing = Counter(row["tasks"] for row in rows if row["arm"] in WRITING)
        leads = {
            name: lead_of_papers(scratch / f"{name}-{options.model}-{options.seed}")
            for name in writing
            if writing[name] == len(WRITING)
        }
    print(json.dumps({"rows": rows, "leads": leads}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
