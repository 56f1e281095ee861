"""Whole sweeps on tasks that others wrote, beside the plain baseline and a well-written prompt.

Each sweep has default settings, but for the built-in catalogue of papers. The written prompt is
the best of several on the evolve split. All three figures are on confirm. It resumes with --keep.
"""

import argparse
import json
import random
import shutil
import sys
from pathlib import Path
from statistics import fmean

import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from builtin import folder, papergraft
from papergraft.flows.candidates.folders import write_folder
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry
from papergraft.modules.context.call_examples import EXAMPLES
from papergraft.onboarding.projects import make_demo
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import shared_data
from tasksets import FILES, TASK_SETS, TaskSet, bfcl_checker

RUNS = ("bfcl:builtin", "snips:builtin", "clinc150:builtin", "bfcl:smollm2-360m")


def set_up(root: Path, tasks: TaskSet, model: str, seed: int) -> Json:
    if not root.exists():
        make_demo(root, seed)
    rows = random.Random(seed).sample(tasks.rows, tasks.sample)
    (root / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shutil.copytree(FILES, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    if "checker" in tasks.environment.get("mounts", ()):
        shutil.copytree(bfcl_checker(), root / "checker/bfcl_eval", dirs_exist_ok=True)
    request = {"temperature": 0, "max_tokens": tasks.reply_tokens}
    config = {
        "format": 1,
        "seed": seed,
        "models": {"task": {"name": model, "request": request}},
        "environment": tasks.environment,
        "papers": {"source": "catalogue"},
    }
    (root / "papergraft.toml").write_text(tomli_w.dumps(config))
    return config


def written_prompts(root: Path) -> tuple[dict[str, list[Json]], set[str]]:
    """The examples of each prompt to try, and the ids of the evolve tasks that they come from."""
    evolve = [task for task in load_tasks(Project.open(root)) if task.split == "evolve"]
    with_tools = "tools" in evolve[0].data
    taken = random.Random(0).sample(evolve, 4 if with_tools else 36)
    examples = []
    for task in taken:
        expected = task.data["expected"]
        reply = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
        tools = {"tools": task.data["tools"]} if with_tools else {}
        examples.append({"input": task.data["input"], "reply": reply, **tools})
    prompts = {f"{n} from evolve": examples[:n] for n in (4, 12, 36) if n <= len(examples)}
    if with_tools:
        # The library's own, so that a better choice of examples is no part of the sweep's lead.
        made_up = [
            {"input": request, "reply": reply, "tools": [tool.to_json() for tool in tools]}
            for tools, request, reply in EXAMPLES
        ]
        prompts |= {"2 made up": made_up[-2:], f"{len(made_up)} made up": made_up}
    return prompts, {task.id for task in taken}


def percent_solved(root: Path, harness: Path | str, split: str, without: set[str]) -> float:
    output = root / "results.jsonl"
    papergraft("evaluate", harness, "-C", root, "--split", split, "--output", output)
    results = map(json.loads, output.read_text().splitlines())
    return round(100 * fmean(r["reward"] for r in results if r["task_id"] not in without), 1)


def best_written(root: Path) -> tuple[str, dict[str, float]]:
    prompts, shown = written_prompts(root)
    scores = {}
    for name, examples in prompts.items():
        entry = Entry((FILES / "written_prompt.py").read_text(), {"examples": examples})
        write_folder(Bundle((entry,)), root / name)
        scores[name] = percent_solved(root, root / name, "evolve", shown)
    return max(scores, key=lambda name: scores[name]), scores


def measure(root: Path, name: str, model: str, seed: int) -> Json:
    set_up(root, TASK_SETS[name](shared_data("tasksets")), model, seed)
    sweep = papergraft("sweep", "-C", root)
    prompt, on_evolve = best_written(root)
    plain = percent_solved(root, "main", "confirm", set())
    return {
        "tasks": name,
        "model": model,
        "plain": plain,
        "written": percent_solved(root, root / prompt, "confirm", set()),
        # A finalist that the gate refuses is not what the user gets.
        "papergraft": round(100 * sweep["gate"]["new"], 1) if sweep["promoted"] else plain,
        "promoted": sweep["promoted"],
        "episodes": sweep["episodes"],
        "modules": sweep["added"],
        "gate": sweep["gate"],
        "written_prompt": prompt,
        "written_on_evolve": on_evolve,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, metavar="TASKS:MODEL")
    parser.add_argument("--seed", type=int, default=0, help="draws the tasks, and seeds the search")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as scratch:
        rows = [
            measure(
                scratch.absolute() / f"{name}-{model}-{options.seed}", name, model, options.seed
            )
            for name, model in (run.split(":") for run in options.runs)
        ]
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
