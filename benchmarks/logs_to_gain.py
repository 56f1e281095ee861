"""An agent runs behind the proxy, its log becomes a project, and that project is swept.

The agent is the built-in model on BFCL. The sweep has only a judge. Afterwards, BFCL's own checker
scores the confirm tasks through the proxy, before and after the merge. Run it again to resume.
"""

import argparse
import json
import os
import random
import runpy
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.harness import Call, Message
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import as_json, git, make_project, papergraft, proxying, shared_data
from tasksets import bfcl, bfcl_checker

FILES, TASKS = Path(__file__).with_name("outside_files"), 150
MODEL = {"name": "builtin", "request": {"temperature": 0, "max_tokens": 96}}


def run_agent(agent: Path, requests: list[str], root: Path, *options: Any) -> list[str]:
    """As in production: with no sandbox, and through the proxy."""
    with proxying(root, *options) as proxy, ThreadPoolExecutor(2) as pool:
        env = os.environ | {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.token}

        def answer(request: str) -> str:
            return subprocess.check_output(
                [sys.executable, agent], input=request, env=env, text=True
            )

        return list(pool.map(answer, requests))


def true_score(root: Path, rows: dict[str, Any]) -> float:
    sys.path.append(str(bfcl_checker().parent))
    session = runpy.run_path(str(FILES / "bfcl.py"))["Session"]
    asked = [t.data["input"] for t in load_tasks(Project.open(root)) if t.split == "confirm"]
    solved = 0
    for request, printed in zip(asked, run_agent(root / "agent.py", asked, root), strict=True):
        functions = json.loads(printed) if printed.startswith('[{"name"') else []
        graded = session(rows[request])
        graded.respond(
            Message("assistant", calls=tuple(Call.from_json({"function": f}) for f in functions))
        )
        solved += graded.grade().reward
    return round(100 * solved / len(asked), 1)


def draft(folder: Path, rows: dict[str, Any], judge: dict[str, Any]) -> None:
    root, log = folder / "project", folder / "traces.jsonl"
    root.mkdir(parents=True, exist_ok=True)
    shutil.copy(FILES / "bfcl_agent.py", root / "agent.py")
    (root / "tools.json").write_text(
        json.dumps({asked: row["tools"] for asked, row in rows.items()})
    )
    production = make_project(folder / "production", "", models={"task": MODEL})
    run_agent(root / "agent.py", list(rows), production, "--log", log)
    command = f"{sys.executable} agent.py"
    papergraft("init", "logs", root, "--logs", log, "--model", "builtin", "--command", command)
    config = tomllib.loads((root / "papergraft.toml").read_text())
    config["models"] = {"task": MODEL, "judge": judge}
    config["agent"]["files"] = ["tools.json"]
    # A judge that answers slowly is best asked about many episodes at once.
    config |= {"workers": 24, "search": {"episodes": 220, "rounds": 4}, "gate": {"trials": 1}}
    (root / "papergraft.toml").write_text(tomli_w.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make the project, or resume it")
    parser.add_argument("--judge", required=True, help="a capable model's name")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--key-env")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    sample = random.Random(0).sample(bfcl(shared_data("tasksets")).rows, TASKS)
    rows, root = (
        {row["input"].strip(): row for row in sample},
        options.folder.absolute() / "project",
    )
    if not (root / "papergraft.toml").exists():
        judge = {"name": options.judge, "base_url": options.base_url, "timeout_seconds": 1500}
        draft(
            root.parent, rows, judge | ({"api_key_env": options.key_env} if options.key_env else {})
        )
    sweep = as_json("sweep", "-C", root)
    result = {name: sweep[name] for name in ("promoted", "added", "episodes", "gate")}
    if sweep["promoted"]:
        result["true_before"] = true_score(root, rows)
        git(root, "merge", sweep["branch"])
        result["true_after"] = true_score(root, rows)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
