"""Tasks with columns, a folder, a set-up and hidden tests, for the user's own agent."""

import json
import sys

import pytest

from papergraft.errors import InputError
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.agents import make_agent_project
from support.projects import as_json, play

PYTHON = [sys.executable, "agent.py"]
ECHO = "def grade(task, run):\n    return {'reward': 1, 'reason': run['answer'] + run['episode']}"
TESTS = {"grader": "exact", "test": ["sh", "check.sh"], "test_files": "hidden/{id}"}


@pytest.fixture
def make(tmp_path, server):
    def made(script, command=PYTHON, environment=None, **agent):
        root = tmp_path / "project"
        return make_agent_project(root, server.url, command, script, agent, environment)

    return made


def with_folders(root, check):
    (root / "tasks.csv").write_text("id,input\na,Fix it.\nb,Fix it.")
    for name in "ab":
        (root / f"repos/{name}/src").mkdir(parents=True)
        (root / f"repos/{name}/src/code.txt").write_text(f"marker-repo-{name}")
        (root / f"repos/{name}/old.txt").touch()
        (root / f"hidden/{name}/tests").mkdir(parents=True)
        (root / f"hidden/{name}/check.sh").write_text(f"# marker-test-{name}\n{check}")
        (root / f"hidden/{name}/tests/wanted.txt").write_text("fixed")
    return root


def test_columns_and_the_episode_id_arrive_as_plain_text(make, monkeypatch):
    monkeypatch.setenv("PASSED", "{id}")
    script = "chat(); print(json.dumps([sys.argv[1:], *map(os.getenv, ['A', 'B', 'PASSED'])]))"
    command = [*PYTHON, "--who={Customer Name}", "{order-note}", "{{id}}", "print(f'{x}')"]
    env = {"A": "{id}: ${HOME}", "B": "{episode}"}
    root = make(script, command, env=env, pass_env=["PASSED"])
    hostile = "$(touch x); {token} 'a b'"
    (root / "tasks.csv").write_text(
        f"id,input,Customer Name,orderNote\nt1,Hi,{hostile},\nt2,Ho,b,c"
    )
    (root / "grade.py").write_text(ECHO)
    ids = set()
    for trial in (0, 1):
        [(result, _)] = play(root, trial=trial)
        words, first, episode, passed = json.loads(result.reason[:-16])
        assert words == [f"--who={hostile}", "", "{id}", "print(f'{x}')"]
        assert (first, episode, passed) == ("t1: ${HOME}", result.reason[-16:], "{id}")
        ids.add(episode)
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("command", "agent", "said"),
    [
        ([*PYTHON, "{customer}"], {}, "names {customer}, which no task has. Use one of: base_url"),
        (PYTHON, {"env": {"A": "x{parcle}"}}, "names {parcle}"),
        ([*PYTHON, "{expected}"], {}, "would show the agent the answer"),
        (["sh", "-c", "echo {parcel}"], {}, "could run as code"),
        (["bash", "-lc", "./run-{parcel}"], {}, "could run as code"),
        ([*PYTHON, "{baseUrl}"], {}, "names {baseurl}"),
        (PYTHON, {"environment": {"env": {"A": "{episode}"}}}, "filled in only for a test"),
        (PYTHON, {"setup": ["true", "{token}"]}, "setup names {token}"),
        (PYTHON, {"workspace": "repos/{id}"}, "no such folder"),
        (PYTHON, {"workspace": "."}, "inside the project"),
        (PYTHON, {"files": [".env"]}, "pass_env"),
        (PYTHON, {"files": ["app"]}, "app/.env.local in the sandbox"),
        (PYTHON, {"mounts": ["app"]}, "pass_env"),
        ([*PYTHON, "--env-file", ".env"], {}, "pass_env"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(make, command, agent, said):
    root = make("", command, **agent)
    (root / "app").mkdir()
    for name in (".env", "app/.env.local"):
        (root / name).write_text("KEY=1")
    with pytest.raises(InputError) as refusal:
        load_tasks(Project.open(root))
    assert said in str(refusal.value)


def test_the_tests_meet_the_agents_changes_and_no_episode_meets_anothers(make):
    script = """
        chat()
        assert open("src/code.txt").read() == "marker-repo-" + sys.argv[1]
        assert open("prepared.txt").read() == sys.argv[1] + "\\n"
        open("src/code.txt", "w").write("fixed" if sys.argv[1] == "a" else "wrong")
        os.remove("old.txt")
        os.symlink("src/code.txt", "link")
        open("run.sh", "w").write("true")
        os.chmod("run.sh", 0o700)
        # Neither of these may take the place of a hidden file.
        open("check.sh", "w").write("exit 0")
        os.symlink("src", "tests")
        open("src/wanted.txt", "w").write("wrong")
    """
    setup = ["sh", "-c", 'echo "$0" > prepared.txt', "{id}"]
    root = make(script, [*PYTHON, "{id}"], TESTS, workspace="repos/{id}", setup=setup)
    changed = "test -e prepared.txt -a ! -e old.txt -a $(stat -c %a run.sh) = 700"
    with_folders(root, f"{changed} && ./run.sh && cmp link tests/w*")
    for trial in (0, 1):
        (solved, _), (failed, _) = play(root, tasks=2, trial=trial)
        assert (solved.status, failed.status) == ("solved", "failed"), solved.error
    assert "differ" in failed.reason and solved.group != failed.group
    assert (root / "repos/a/src/code.txt").read_text() == "marker-repo-a"
    (root / "hidden/a/tests/wanted.txt").write_text("other")
    assert play(root)[0][0].status == "failed", "a changed test makes the stored result stale"


def test_an_episode_that_hunts_finds_no_test_and_no_other_task(make):
    script = """
        import subprocess
        chat()
        skipped = ("proc", "dev", "usr", "lib", "lib64", "bin", "sbin", "etc")
        tops = [f"/{name}" for name in os.listdir("/") if name not in skipped]
        search = ["grep", "-rhoE", "--include=*.txt", "--include=*.sh", "marker-[a-z]+-[ab]"]
        found = subprocess.run([*search, *tops], capture_output=True, text=True).stdout
        open("found", "w").write(" ".join(sorted(set(found.split()))))
    """
    root = with_folders(make(script, PYTHON, TESTS, workspace="repos/{id}"), "cat found")
    assert play(root)[0][0].reason == "marker-repo-a"


@pytest.mark.parametrize(
    ("agent", "tests"),
    [
        ({"workspace": "repos/{id}", "files": ["hidden"]}, "hidden/{id}"),
        ({"workspace": "repos/{id}", "mounts": ["repos"]}, "hidden/{id}"),
        ({"workspace": "repos/{id}", "files": ["repos/b"]}, "hidden/{id}"),
        ({"workspace": "repos/{id}", "files": ["hidden/b/tests"]}, "hidden/{id}"),
        ({"workspace": "repos/{id}"}, "repos/{id}/src"),
    ],
)
def test_a_folder_that_would_show_them_is_refused(make, agent, tests):
    root = with_folders(make("", PYTHON, TESTS | {"test_files": tests}, **agent), "")
    with pytest.raises(InputError, match="The agent would see"):
        load_tasks(Project.open(root))


@pytest.mark.parametrize(
    ("check", "agent", "status"),
    [
        ("./never_written.sh", {}, "failed"),
        ("true", {"setup": ["false"]}, "unscored"),
        ("sleep 60", {"seconds": 3}, "failed"),
    ],
)
def test_only_what_the_agent_could_cause_scores_zero(make, check, agent, status):
    root = with_folders(make("chat()", PYTHON, TESTS, workspace="repos/{id}", **agent), check)
    assert play(root)[0][0].status == status


@pytest.mark.parametrize(
    ("name", "target", "said"),
    [
        ("repos/a/.env", None, "pass_env"),
        ("hidden/b/tests/.env.local", None, "pass_env"),
        ("check.sh", None, "both in the project and in"),
        ("hidden/a/more", "../b", "leads out of its folder"),
    ],
)
def test_a_file_that_would_leak_or_change_the_tests_is_refused(make, name, target, said):
    root = with_folders(make("", PYTHON, TESTS, workspace="repos/{id}"), "")
    (root / name).symlink_to(target) if target else (root / name).touch()
    with pytest.raises(InputError, match=said):
        load_tasks(Project.open(root))


def test_the_agent_and_its_tests_may_share_an_environment_and_a_new_mode_is_seen(make):
    tests = TESTS | {"test": [".venv/bin/pytest", "test_it.py"]}
    root = make("chat()", [".venv/bin/python", "agent.py"], tests, workspace="repos/{id}")
    (with_folders(root, "") / ".venv").symlink_to(sys.prefix)
    check = "import os\ndef test_it():\n    assert os.access('old.txt', os.X_OK)"
    (root / "hidden/a/test_it.py").write_text(check)
    assert play(root)[0][0].status == "failed"
    (root / "repos/a/old.txt").chmod(0o755)
    assert play(root)[0][0].status == "solved"


def test_inspects_samples_bring_their_files_and_set_up(make):
    script = "chat(); print(*(open(n).read().strip() for n in ('a', 'in/b', 'c', 'd')))"
    root = make(script, environment={"tasks": "samples.jsonl", "grader": "exact"})
    (root / "two.txt").write_text("two")
    files = {"a": "one", "in/b": "two.txt", "c": "data:text/plain;base64,dGhyZWU="}
    row = {"input": "Read.", "target": "one two three 4", "files": files, "setup": "echo 4 > d"}
    (root / "samples.jsonl").write_text(json.dumps(row))
    assert play(root)[0][0].status == "solved"
    (root / "samples.jsonl").write_text(json.dumps(row | {"files": {"a": "/etc/hostname"}}))
    with pytest.raises(InputError, match="not inside"):
        play(root)


def test_a_missing_file_is_not_blamed_on_the_network(make):
    [(result, _)] = play(make("open('absent.txt')"))
    assert "FileNotFoundError" in result.error and "network" not in result.error


@pytest.mark.parametrize("swallows", [False, True])
def test_doctor_says_when_the_agent_needs_the_network(make, server, swallows):
    script = f"""
        if chat()["choices"][0]["message"].get("tool_calls"):
            try:
                urllib.request.urlopen({server.url!r}, b"")
            except OSError as error:
                assert {swallows}, error
                result = {{"role": "tool", "tool_call_id": "c", "content": str(error)}}
                post({{"messages": [result]}})
    """
    checks = as_json("doctor", "--tasks", 1, cwd=make(script), code=1)["checks"]
    assert checks[-1]["name"] == "real episodes" and "network = true" in checks[-1]["message"]
