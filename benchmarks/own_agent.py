"""Sweeps the agent that `papergraft init agent` makes, on the built-in model.

It then runs that agent as in production, with no sandbox and through `papergraft proxy`, on the
confirm tasks: once before the merge, and once after. It takes about half an hour.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import as_json, git, papergraft, proxying


def through_proxy(root: Path) -> float:
    tasks = [task for task in load_tasks(Project.open(root)) if task.split == "confirm"]
    grade = runpy.run_path(str(root / "grade.py"))["grade"]
    with proxying(root) as proxy, ThreadPoolExecutor(2) as pool:
        env = os.environ | {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.token}

        def solved(task) -> bool:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, root / "agent.py", task.data["input"]]
                subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
                return grade(task.data, {"folder": folder})

        return round(sum(pool.map(solved, tasks)) / len(tasks), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make the project, or resume it")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not (root := options.folder.absolute()).exists():
        papergraft("init", "agent", root)
    sweep = as_json("sweep", "-C", root)
    result = {"added": sweep["added"], "episodes": sweep["episodes"], "gate": sweep["gate"]}
    if sweep["promoted"]:
        result["proxy_before"] = through_proxy(root)
        git(root, "merge", sweep["branch"])
        result["proxy_after"] = through_proxy(root)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
