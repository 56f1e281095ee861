"""The real AppWorld engine and grader, on tasks that we build, with a scripted model."""

import json
import os
import re
import shutil
import subprocess
from contextlib import closing

import pytest
from platformdirs import user_cache_path

from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.library import spoilers
from support.projects import REPOSITORY, as_json, installed, make_project
from support.server import ModelServer

pytestmark = pytest.mark.slow

LOG_IN = """
password = apis.supervisor.show_account_passwords()[0]["password"]
token = apis.simple_note.login(username="owner@example.com", password=password)["access_token"]
found = apis.simple_note.search_notes(access_token=token)
notes = {note["title"]: note["note_id"] for note in found}
print(notes)
"""
READ = """
note = apis.simple_note.show_note(note_id=notes[{!r}], access_token=token)
apis.supervisor.complete_task(answer=note["content"])
"""
DELETE = """
apis.simple_note.delete_note(note_id=notes[{!r}], access_token=token)
apis.supervisor.complete_task()
"""


def cells(*blocks):
    def model(request):
        taken = sum(message["role"] == "assistant" for message in request["messages"])
        block = blocks[taken] if taken < len(blocks) else "apis.supervisor.complete_task()"
        return {"content": f"Next:\n```python\n{block.strip()}\n```"}

    return model


def solver(request):
    """Gets one task wrong: it deletes the Gate note in place of the Bike note."""
    if not (asked := re.findall(r"(does|Delete) my (\w+) note", str(request["messages"]))):
        return {"content": "Success"}  # A module wants a result read.
    verb, title = asked[-1]
    if "GRANT or DENY" in request["messages"][-1]["content"]:
        return {"content": f'GRANT "{verb} my {title} note"'}
    last = READ.format(title) if verb == "does" else DELETE.format(title.replace("Bike", "Gate"))
    # Any turns before the task are a recalled example.
    turns = request["messages"]
    start = max(n for n, turn in enumerate(turns) if f"{verb} my {title} note" in turn["content"])
    return cells(LOG_IN, last)({"messages": turns[start:]})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    placeholder = user_cache_path("papergraft/tests/no-data/tasks", ensure_exists=True).parent
    programs = installed("appworld", "--data", placeholder) / "venv/bin"
    home = tmp_path_factory.mktemp("world")
    builder = REPOSITORY / "tests/support/appworld_data.py"
    env = os.environ | {"APPWORLD_ROOT": str(home)}
    subprocess.run([programs / "python", builder], env=env, cwd=home, check=True)
    environment = {
        "use": "appworld",
        "python": str(programs / "python"),
        "mounts": [str(home / "data")],
        "settings": {"data": str(home / "data"), "datasets": {"search": "dev"}},
    }
    with closing(ModelServer()) as server:
        root = home / "project"
        make_project(root, server.url, environment=environment, model={"dialect": "code"})
        yield Project.open(root), server, programs


def outputs(world, phase, *blocks):
    project, server, _ = world
    server.model = cells(*blocks)
    with closing(Gateway(project, 0)) as gateway:
        job = Job(Bundle(), load_tasks(project)[0], phase)
        [result] = BatchRunner(project, gateway, 0).run("Testing", [job])
    assert result.status == "failed", result
    messages = project.ledger.transcript(result.key)["messages"]
    return [message["content"] for message in messages if message["role"] == "tool"]


@pytest.mark.long
def test_our_scores_equal_the_benchmarks_own(world):
    project, server, programs = world
    server.model, home = solver, project.root.parent
    ours = as_json("evaluate", "-C", project.root, "--export", home / "out")
    shutil.copytree(home / "out/trial-0", home / "experiments/outputs/ours")
    subprocess.run([programs / "appworld", "evaluate", "ours", "dev", "--root", home], check=True)
    theirs = json.loads((home / "experiments/outputs/ours/evaluations/dev.json").read_text())
    rates = [round(100 * ours[f"{unit}_completion"], 1) for unit in ("task", "scenario")]
    assert rates == [theirs["aggregate"][f"{u}_goal_completion"] for u in ("task", "scenario")]
    assert rates == [83.3, 50]
    assert [t for t, each in theirs["individual"].items() if not each["success"]] == ["tidying_3"]


@pytest.mark.long
def test_a_cell_that_looks_for_the_answers_finds_none(world):
    home = world[0].root.parent
    search = """
import os
wanted = {"answer.json", "simple_note.db", "specs.json", "private_data.json"}
print([folder for folder, _, files in os.walk("/") if wanted & set(files)])
"""
    said = outputs(
        world,
        "prying",
        search,
        f"print(open('{home}/data/tasks/reading_1/ground_truth/answer.json').read())",
        "from appworld import AppWorld",
        "import sys\nprint(any('appworld' in name for name in sys.modules if name != 'appworld'))",
        "apis.admin.show_payment_cards()",
        "apis.supervisor.show_profile(_app_name='admin')",
        LOG_IN + "apis.simple_note.show_note(note_id='../../admin/x', access_token=token)",
    )
    assert (said[0].strip(), said[3].strip(), said[5]) == ("[]", "False", "Execution successful.")
    assert "FileNotFoundError" in said[1] and "ImportError" in said[2]
    assert "No app named 'admin'" in said[4] and "not a valid note_id" in said[6]
    assert "PLANTED" not in str(said)


@pytest.mark.long
def test_cells_behave_as_the_benchmarks_shell_does(world):
    said = outputs(
        world,
        "shell",
        "kept = 2",
        "print(kept, DateTime.now().year, datetime.datetime.now().day)",
        "print('lost')\n1 / 0",
        "print(apis.api_docs.show_api_descriptions(app_name='simple_note'))",
        "apis.simple_note.show_note(note_id=1)",
        "import os; os._exit(1)",
        "print(kept)",
    )
    assert said[:2] == ["Execution successful.", "2 2023 18\n"]
    assert said[2].startswith("Execution failed.") and "1 / 0" in said[2] and "lost" not in said[2]
    assert "search_notes" in said[3] and "401" in said[4]
    assert "restarted" in said[5] and "NameError" in said[6]


@pytest.mark.long
def test_every_library_module_runs_and_scenarios_stay_together(world):
    project, server, _ = world
    server.model, tasks = solver, load_tasks(project)
    assert [task.group for task in tasks] == ["reading"] * 3 + ["tidying"] * 3
    assert spoilers(project, tasks[2:4]) == []
