"""A stored result is used again just while nothing that could change it has changed."""

import os
import sys
import venv
from datetime import datetime, timedelta

import pytest

from papergraft.flows.operations import sweep as launch
from papergraft.flows.operations.evaluate import score_harness
from papergraft.gateway import versions
from papergraft.project import Project
from papergraft.sandbox.episodes import keys
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.isolation import access
from support.agents import make_agent_project
from support.pins import code_digest
from support.projects import REPOSITORY, as_json, configure, git, module, papergraft, play
from support.server import clerk, completion

# After a change to this code, raise its BEHAVIOUR if any result could differ. Then pin it again.
PINNED = {"harness": (3, "7cb6e3299095"), "sandbox/environments": (3, "c55b6cc80075")}


@pytest.mark.parametrize(
    ("folder", "behaviour"),
    [("harness", keys.LOOP_BEHAVIOUR), ("sandbox/environments", keys.ENVIRONMENT_BEHAVIOUR)],
)
def test_code_that_decides_results_does_not_change_unnoticed(folder, behaviour):
    files = [f for f in (REPOSITORY / folder).rglob("*") if f.suffix in (".py", ".md", ".txt")]
    assert (behaviour, code_digest(files)) == PINNED[folder]


@pytest.fixture
def agent(tmp_path, server):
    server.model = lambda _: {"content": "Fine."}
    venv.create(tmp_path / "venv", symlinks=True)
    [packages] = (tmp_path / "venv/lib").glob("*/site-packages")
    (packages / "helper.py").write_text("ON = 1")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/switch").write_text("1")
    script = f"""
        import helper
        chat()
        on = helper.ON == int(open("{tmp_path}/data/switch").read()) == int(os.environ["SWITCH"][0])
        open("sent.txt", "w").write("100" if on else "")
    """
    lent = {"mounts": [str(tmp_path / "data")], "pass_env": ["SWITCH"]}
    command = [str(tmp_path / "venv/bin/python"), "agent.py"]
    return make_agent_project(tmp_path / "project", server.url, command, script, lent)


def test_an_agents_packages_are_compiled_for_all_its_episodes(agent, tmp_path, monkeypatch):
    monkeypatch.setenv("SWITCH", "1")
    play(agent)
    assert len(list((tmp_path / "venv").rglob("helper.*.pyc"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["mount", "package", "variable"])
def test_a_change_in_what_an_agent_is_lent_plays_again(agent, tmp_path, monkeypatch, changed):
    monkeypatch.setenv("SWITCH", "1-very-secret")
    [(before, _)] = play(agent)
    (tmp_path / "data/__pycache__").mkdir()
    (tmp_path / "data/__pycache__/x.pyc").touch()
    assert (play(agent)[0][0].key, before.reward) == (before.key, 1)
    if changed == "variable":
        monkeypatch.setenv("SWITCH", "0-very-secret")
    else:
        [file] = tmp_path.rglob("switch" if changed == "mount" else "helper.py")
        times = file.stat().st_atime_ns, file.stat().st_mtime_ns
        file.write_text(file.read_text().replace("1", "0"))
        os.utime(file, ns=times)
    assert play(agent)[0][0].reward == 0
    stored = [file for file in (agent / ".papergraft").rglob("*") if file.is_file()]
    assert not any(b"very-secret" in file.read_bytes() for file in stored)


def test_a_change_in_what_an_environment_is_lent_plays_again(project, server, monkeypatch):
    (project / "data").mkdir()
    lent = {"use": "depot.py:Depot", "mounts": ["data"], "pass_env": ["MODE"]}
    configure(project, server.url, environment=lent)
    seen = []
    for mode, file in (("a", None), ("a", None), ("b", None), ("b", "new")):
        monkeypatch.setenv("MODE", mode)
        if file:
            (project / "data" / file).touch()
        seen.append(play(project)[0][0].key)
    assert seen[0] == seen[1] and len(set(seen)) == 3


def test_a_link_that_leads_elsewhere_is_a_change(tmp_path):
    for name in ("data/v1", "data/v2", "project"):
        (tmp_path / name).mkdir(parents=True)
    lent, seen = access.Access(mounts=["../data"]), set()
    for target in ("v1", "v2", "missing"):
        (tmp_path / "data/current").unlink(missing_ok=True)
        (tmp_path / "data/current").symlink_to(target)
        seen.add(access.surroundings(tmp_path / "project", "agent", lent, []))
    assert len(seen) == 3


def test_a_traceback_does_not_store_a_passed_secret(tmp_path, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "very-secret")
    script = "chat()\nraise ValueError(os.environ['TOKEN'])"
    command, lent = [sys.executable, "agent.py"], {"pass_env": ["TOKEN"]}
    root = make_agent_project(tmp_path, server.url, command, script, lent)
    assert "ValueError: $TOKEN" in play(root)[0][0].error


def serve_as(server, works, **says):
    def answer(number):
        request = server.requests[number - 1]
        acts = works and "parcel" in str(request["messages"])
        return 200, {}, completion(clerk(request) if acts else {"content": "No."}) | says

    server.fault = answer


def reward(project):
    return score_harness(Project.open(project), None, "search", 1)[0]["reward"]


@pytest.mark.slow
@pytest.mark.parametrize("field", ["model", "system_fingerprint"])
def test_a_model_that_calls_itself_something_new_plays_again(project, server, field):
    serve_as(server, works=True, **{field: "clerk-2026-01"})
    assert reward(project) == 1 / 3
    calls = len(server.requests)
    assert (reward(project), len(server.requests)) == (1 / 3, calls + 1)
    serve_as(server, works=False, **{field: "clerk-2026-06"})
    assert reward(project) == 0


def test_several_servers_behind_one_name_are_no_change(project, server):
    def answer(number):
        request = server.requests[number - 1]
        message = clerk(request) if "parcel" in str(request["messages"]) else {"content": "No."}
        return 200, {}, completion(message) | {"system_fingerprint": f"fp_{number % 3}"}

    server.fault = answer
    reward(project)
    calls = len(server.requests)
    assert (reward(project), reward(project), len(server.requests)) == (1 / 3, 1 / 3, calls + 2)


def test_a_model_that_only_repeats_its_name_is_trusted_for_the_month(project, server, monkeypatch):
    serve_as(server, works=True, model="clerk")
    assert reward(project) == 1 / 3
    serve_as(server, works=False, model="clerk")
    calls = len(server.requests)
    assert (reward(project), len(server.requests)) == (1 / 3, calls)

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(100)

    monkeypatch.setattr(versions, "datetime", Later)
    assert reward(project) == 0


def test_a_finished_sweep_does_not_stand_for_another_model(project, server, monkeypatch):
    class Started(Exception):
        pass

    def start(inputs, row, run_stages):
        raise Started(row.id)

    monkeypatch.setattr(launch, "_resume", start)
    opened = Project.open(project)
    serve_as(server, works=True, model="clerk-2026-01")
    reward(project)
    with pytest.raises(Started, match="1"):
        launch.run_sweep(opened, None)
    opened.ledger.finish_sweep(1)
    opened.ledger._run("UPDATE sweeps SET started = substr(started, 1, 8) || '01T00:00:00+00:00'")
    serve_as(server, works=True, model="clerk-2026-06")
    with pytest.raises(Started, match="2"):
        launch.run_sweep(opened, None)


@pytest.mark.parametrize("harness", ["harness", "harness/live"])
def test_a_harness_in_a_submodule_is_refused(project, server, harness):
    configure(project, server.url, git={"harness": harness})
    gitlink = f"160000,{git(project, 'rev-parse', 'HEAD')},harness"
    git(project, "update-index", "--add", "--cacheinfo", gitlink)
    git(project, "commit", "-m", "Add a submodule")
    assert "harness is a git submodule" in papergraft("evaluate", cwd=project, code=2).stderr


def test_evaluate_fails_if_every_episode_crashes_and_stores_none(project, server):
    server.fault = lambda _: (400, {}, {"error": {"message": "context length exceeded"}})
    assert "Every scored episode crashed" in papergraft("evaluate", cwd=project, code=1).stderr
    server.fault = lambda _: None
    assert as_json("evaluate", cwd=project)["crashed"] == 0


def test_evaluate_says_how_many_tasks_its_mean_is_of(project, server):
    settings = {"per_split": 8, "broken": [200, *range(202, 208)]}
    configure(project, server.url, environment={"use": "depot.py:Depot", "settings": settings})
    assert "1.000 on 1 of 8 search tasks" in papergraft("evaluate", cwd=project).stdout


def test_an_episode_that_runs_out_of_time_gets_one_more_try(project, server, monkeypatch):
    tries, real = [], EpisodeRunner.play
    monkeypatch.setattr(EpisodeRunner, "play", lambda *given: tries.append(1) or real(*given))
    configure(project, server.url, limits={"step_seconds": 0.3})
    [(result, _)] = play(project, module("while True: pass"))
    assert (result.status, len(tries)) == ("crashed", 2)
