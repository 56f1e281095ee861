"""An exported harness, in environments that have no Papergraft, beside what the gate saw.

A local model is swept on SNIPS's intents, and the proposal is merged and exported. No reply is
cached for the exported agent. It resumes with --keep. Run it on an idle machine for the times.
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from outside import FILES, set_up
from proxy import idle_model

from builtin import folder, papergraft
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.environments.plain.graders import exact
from papergraft.sandbox.tasks.loading import load_tasks
from support.outside import programs_of
from support.projects import git, make_project, shared_data
from support.server import ModelServer
from tasksets import intents

MODEL, TASKS = "builtin", 80


def run_agent(root: Path, app: Path, framework: str, job: Json) -> Any:
    papergraft("export", app / "shipped", "-C", root)
    shutil.copy(FILES / "exported_agent.py", app)
    python = programs_of(framework) / "python"
    subprocess.run([python, "-m", "compileall", "-q", app], check=True)
    given = json.dumps({**job, "framework": framework})
    return json.loads(
        subprocess.check_output([python, app / "exported_agent.py"], input=given.encode())
    )


def scores(scratch: Path) -> Json:
    root, stored = scratch / "swept", scratch / "sweep.json"
    if not stored.exists():
        set_up(root, intents(shared_data("tasksets"))._replace(sample=TASKS), MODEL, seed=0)
        stored.write_text(json.dumps(papergraft("sweep", "-C", root)))
    if not (sweep := json.loads(stored.read_bytes()))["promoted"]:
        sys.exit("The sweep promoted nothing, so there is nothing to export.")
    git(root, "merge", sweep["branch"])
    project = Project.open(root)
    tasks = [task.data for task in load_tasks(project) if task.split == "confirm"]
    found = {"modules": sweep["added"], "tasks": len(tasks), "gate": sweep["gate"]["task_new"]}

    def answer(request: Json) -> Json:
        return gateway.uncached("task", request).response["choices"][0]["message"]

    with closing(Gateway(project, NO_SWEEP)) as gateway, closing(ModelServer(answer)) as model:
        job = {"url": model.url, "model": MODEL, "system": project.config.environment.system}
        job["inputs"] = [task["input"] for task in tasks]
        for name in ("openai", "langgraph", "agents"):
            answers = run_agent(root, scratch / "app", name, job)
            found[name] = fmean(
                exact(t, {"answer": a}) for t, a in zip(tasks, answers, strict=True)
            )
    files = [f for f in (scratch / "app/shipped").rglob("*.*") if f.suffix != ".pyc"]
    return {**found, "kilobytes": round(sum(file.stat().st_size for file in files) / 1000)}


def times(scratch: Path) -> Json:
    """With the baseline. A setting in the model's request means that each step is rewritten."""
    found = {}
    with idle_model() as url:
        for name, request in (("as_it_is", {}), ("with_a_setting", {"temperature": 0})):
            shutil.rmtree(scratch / name, ignore_errors=True)
            root = make_project(scratch / name, url, model={"request": request})
            job = {"url": url, "model": "clerk", "system": "", "inputs": []}
            found[name] = run_agent(root, root / "app", "openai", job)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-times", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as scratch:
        result = {} if options.only_times else scores(scratch.absolute())
        result |= times(scratch.absolute())
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
