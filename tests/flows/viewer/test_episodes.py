"""Listing and opening the episodes of a real sweep."""

import shlex
import shutil
import sys
import threading
from contextlib import closing

import pytest
import requests

from papergraft.flows.viewer.server import Viewer
from papergraft.harness import Harness
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.changes import Changes, marked
from papergraft.project import Project
from papergraft.sandbox.episodes.steps import StepLog, read_steps
from support.agents import make_agent_project
from support.projects import as_json, commit_harness, module, papergraft
from support.reviewed import HINT, HINTER, reviewed_sweep
from support.server import completion


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with reviewed_sweep(tmp_path_factory.mktemp("viewer")) as found:
        yield found


@pytest.fixture
def root(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "project")


def listed(root, *options):
    return as_json("episodes", "--limit", 1000, *options, cwd=root)["episodes"]


def confirm_uses(root):
    with closing(Project.open(root).ledger) as ledger:
        return sum(map(len, ledger.confirm_uses(before="").values()))


@pytest.mark.slow
def test_two_commands_lead_to_the_text_that_a_module_added_on_a_task_that_got_worse(root):
    worse = papergraft("episodes", "--worse", cwd=root).stdout
    assert "did worse than the champion on 2 of" in worse
    command = shlex.split(worse.splitlines()[-1].partition("papergraft ")[2])
    shown = papergraft(*command, cwd=root).stdout

    champion, _, finalist = shown.partition("\n\nEpisode ")
    assert "solved" in champion and "agent's request, unchanged" in champion
    assert f"hinter changed the prompt:\n  + [system]\n  + {HINT}" in finalist
    assert "Signs: Called a tool that does not exist" in finalist
    assert "The model replied (100 tokens in, 10 out" in finalist
    side_by_side = papergraft(*command, cwd=root, env={"COLUMNS": 200}).stdout
    assert side_by_side.splitlines()[0].count("Episode") == 2


def test_the_logged_requests_are_those_that_the_model_got(root, swept):
    [row, *_] = listed(root, "--harness", "hinter")
    [episode] = as_json("episodes", row["id"].upper(), cwd=root)["episodes"]
    for step in episode["steps"]:
        [call] = step["calls"]
        assert HINT not in str(step["request"]) and call["request"] in swept[1].requests
    assert "was really sent" in papergraft("episodes", row["id"], "--whole", cwd=root).stdout


def test_filters_narrow_the_list_and_confirm_is_left_out(root):
    everything = listed(root)
    assert {row["split"] for row in everything} == {"evolve", "search"}
    task, harness = everything[0]["task"], everything[0]["harness"]
    for options, keeps in [
        (["--task", task], lambda row: row["task"] == task),
        (["--harness", harness[:8]], lambda row: row["harness"] == harness),
        (["--harness", "baseline"], lambda row: row["modules"] == "baseline"),
        (["--outcome", "Solved"], lambda row: row["reward"] == 1),
        (["--sign", "unknown_tool"], lambda row: row["reward"] == 0),
        (["--split", "search", "--sweep", 1], lambda row: row["split"] == "search"),
    ]:
        wanted = list(filter(keeps, everything))
        assert listed(root, *options) == wanted and 0 < len(wanted) < len(everything)
    assert "No episode matches" in papergraft("episodes", "--task", "' OR 1--", cwd=root).stdout
    assert "Use one of" in papergraft("episodes", "--sign", "x", cwd=root, code=2).stderr
    assert "There is no episode" in papergraft("episodes", "zz", cwd=root, code=2).stderr


def test_opening_a_confirm_episode_counts_once_and_listing_does_not(root):
    before = confirm_uses(root)
    [row, *_] = listed(root, "--split", "confirm")
    papergraft("episodes", listed(root)[0]["id"], cwd=root)
    assert confirm_uses(root) == before
    for _ in range(2):
        assert "counts as a use" in papergraft("episodes", row["id"], cwd=root).stdout
    assert confirm_uses(root) == before + 1


def test_an_episode_runs_afresh_with_its_own_harness(root, swept):
    [row, *_], asked = listed(root, "--harness", "hinter"), len(swept[1].requests)
    old, new = as_json("episodes", row["id"], "--afresh", cwd=root)["episodes"]
    assert old["id"] != new["id"] and (old["task"], old["harness"]) == (new["task"], new["harness"])
    assert HINT in str(swept[1].requests[asked])
    [plain] = as_json("episodes", "--task", row["task"], "--afresh", cwd=root)["episodes"]
    assert plain["modules"] == "baseline"


def test_pages_need_the_secret_and_a_link_alone_never_opens_confirm(root):
    viewer = Viewer(Project.open(root).ledger, None)
    threading.Thread(target=viewer.serve, daemon=True).start()
    try:
        assert requests.get(viewer.url.rsplit("/", 2)[0]).status_code == 403
        assert requests.get(f"{viewer.url}?sweep=x").status_code == 400
        [row, *_], before = listed(root, "--split", "confirm"), confirm_uses(root)
        address = f"{viewer.url}open?ids={row['id']}"
        assert "parcel" not in requests.get(address).text and confirm_uses(root) == before
        assert "parcel" in requests.post(address).text and confirm_uses(root) == before + 1
    finally:
        viewer.server.should_exit = True


def test_an_own_agents_request_and_a_refused_one_are_logged(tmp_path, server):
    script = "chat('parcel 3', temperature=0.5); chat('parcel 4')"
    root = make_agent_project(tmp_path / "agent", server.url, [sys.executable, "agent.py"], script)
    commit_harness(root, HINTER)
    refusal = 400, {}, {"error": {"message": "Too long", "code": "context_length_exceeded"}}
    server.fault = lambda _: refusal if "parcel 4" in str(server.requests[-1]) else None
    [episode] = as_json("episodes", "--task", "t200", "--afresh", cwd=root)["episodes"]

    first, second = episode["steps"]
    assert first["request"]["temperature"] == 0.5 and first["changes"][0]["module"] == "hinter"
    assert second["calls"][0]["reply"] is None and HINT in str(second["calls"][0]["request"])


def test_each_change_is_put_down_to_the_module_that_made_it():
    sources = [
        module("return [*self.inner.recall(step), Evidence('Recalled.')]", name="a", slot="memory"),
        module("return self.inner.compose(step)[1:]", name="b", slot="context"),
        module("return self.inner.compose(step)", name="idle", slot="context"),
        module(
            "step.ask([Message('user', 'Plan it.')])\n"
            "told = replace(step, prompt=(*step.prompt, Message('user', 'Be brief.')))\n"
            "return replace(self.inner.decide(told), text='Shorter.')",
            name="c",
        ),
    ]
    harness = Harness(Bundle(tuple(map(Entry, sources))))
    harness.changes = Changes()
    messages = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Hello."}]
    harness.step({"messages": messages}, lambda _: completion({"content": "Long."}))

    notes = [tuple(note.values()) for note in harness.changes.notes]
    assert [note[:3] for note in notes] == [
        ("a", "what is recalled", "Recalled."),
        ("b", "the prompt", ""),
        ("c", "a request of its own", "[user]\nPlan it."),
        ("c", "what it handed on", "[user]\nBe brief."),
        ("c", "the reply", "Shorter."),
    ]
    assert (notes[1][3], notes[4][3]) == ("[system]\nRules.", "Long.")


def test_examples_are_marked_whole_and_an_addition_to_a_message_alone():
    before = [("[system]", "Rules."), ("[user]", "Hi.")]
    after = [("[system]", "Rules.", "More."), ("[user]", "Hi."), ("[assistant]", "Yes."), before[1]]
    assert [is_new for _, is_new in marked(before, after)] == [1, 0, 1, 1, 1, 1, 1, 0, 0]


def test_a_log_keeps_each_message_once():
    log, messages = StepLog(), []
    for number in range(50):
        messages.append({"role": "user", "content": f"Turn {number}."})
        log.begin({"model": "m", "messages": messages})
    assert str(log.to_json()).count("Turn 0.") == 1
    assert [len(step.request["messages"]) for step in read_steps(log.to_json())] == [*range(1, 51)]
