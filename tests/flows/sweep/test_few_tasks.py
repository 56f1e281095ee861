"""Months of a team with too few tasks for the gate."""

import pytest

from papergraft.flows.traces.trace import Trace
from support.few_tasks import (
    IDLE,
    MENDING,
    PROMPT,
    RULE,
    agent,
    edit,
    make_team,
    models,
    write_tasks,
)
from support.projects import as_json, commit_harness, git, module, papergraft

pytestmark = pytest.mark.slow


@pytest.fixture
def team(tmp_path, server):
    server.model = models([IDLE, MENDING])
    return make_team(tmp_path / "team", server.url)


def month(root, tasks):
    write_tasks(root, tasks)
    return as_json("sweep", cwd=root)


def test_an_edit_waits_on_a_branch_until_new_tasks_confirm_it(team, server):
    said = papergraft("doctor", "--tasks", 2, cwd=team).stdout
    assert "points are left to gain" in said and "Ready" not in said
    first = month(team, 40)
    waiting = first["unconfirmed"]
    assert (first["promoted"], first["branch"], first["gate"], first["edits"]) == (
        False,
        None,
        None,
        [],
    )
    assert first["pull_request"] is None and first["episodes"] < 100
    assert (waiting["tasks"], waiting["fixed"], waiting["broke"]) == (28, 4, 0)
    assert 0 < waiting["more_tasks"] < 40
    assert f"+{RULE}" in git(team, "diff", f"main...{waiting['branch']}")
    assert git(team, "log", "-1", "--format=%s", waiting["branch"]).startswith("UNCONFIRMED")
    report = papergraft("report", cwd=team).stdout
    assert (
        report.index("What fails")
        < report.index("not a confirmed gain")
        < report.index(f"+ {RULE}")
    )
    assert f"papergraft episodes {first['brief']['failures'][0]['episode']}" in report
    assert waiting["branch"] in papergraft("status", cwd=team).stdout

    assert "audited. These" in report and "so far: 1" in report

    # Neither new ids, new wording nor another seed make an old task fresh.
    rows = (team / "tasks.csv").read_text().splitlines()
    rows[1::2] = [f"new{row}".replace("Which", "What") for row in rows[1::2]]
    rows[2::2] = [row.replace("colour", "shade") for row in rows[2::2]]
    (team / "tasks.csv").write_text("\n".join(rows))
    assert as_json("sweep", "--seed", 1, cwd=team)["unconfirmed"]["tasks"] == 28

    asked = len(server.requests)
    last = month(team, 80)
    assert (last["promoted"], last["unconfirmed"], last["gate"]["tasks"]) == (True, None, 68)
    assert not [r for r in server.requests[asked:] if "Job: edit" in str(r)], (
        "nothing more is written"
    )
    assert last["contributions"]["changes"]["edit_1"]["gain"] == last["gate"]["gain"]
    assert git(team, "diff", waiting["branch"], last["branch"]) == ""
    assert "frozen in sweep 1" in (team / ".papergraft/sweep-3-pull.md").read_text()
    assert not month(team, 90)["promoted"], "it is proposed once"


@pytest.mark.parametrize(
    "altered",
    ["change", *(pytest.param(each, marks=pytest.mark.long) for each in ("model", "agent"))],
)
def test_evidence_starts_again_when_something_is_altered(team, altered):
    branch = month(team, 40)["unconfirmed"]["branch"]
    if altered == "model":
        config = team / "papergraft.toml"
        config.write_text(config.read_text().replace('"clerk"', '"clerk-2"'))
    else:
        git(team, "switch", branch if altered == "change" else "main")
        (team / "prompt.txt").write_text("Hello.\n" + (team / "prompt.txt").read_text())
        git(team, "commit", "-am", "Greet")
        git(team, "switch", "main")
    # With what it had, these would have confirmed it.
    sweep = month(team, 70)
    assert not sweep["promoted"] and "starts again" in " ".join(sweep["notices"])
    assert sweep["unconfirmed"]["tasks"] == (0 if altered == "change" else 30)


@pytest.mark.long
def test_a_corrected_answer_restarts_it_and_an_outage_wastes_no_task(team, server):
    month(team, 40)
    write_tasks(team, 60)
    server.fault = lambda n: (503, {}, {}) if "parcel 43?" in str(server.requests[n - 1]) else None
    assert "503" in papergraft("sweep", cwd=team, code=1).stderr
    server.fault = lambda _: None
    rows = (team / "tasks.csv").read_text()
    (team / "tasks.csv").write_text(rows.replace("parcel 9?,red", "parcel 9?,Too fragile to say"))
    sweep = as_json("sweep", cwd=team)
    assert "right answer" in " ".join(sweep["notices"])
    assert (sweep["unconfirmed"]["since"], sweep["unconfirmed"]["tasks"]) == (3, 20)


@pytest.mark.long
def test_what_an_earlier_sweep_studied_is_no_evidence_in_any_split(team, server):
    month(team, 40)
    commit_harness(team, module())
    rows = (team / "tasks.csv").read_text().replace("evolve", "was").replace("confirm", "evolve")
    (team / "tasks.csv").write_text(rows.replace("was", "confirm"))
    waiting = as_json("sweep", cwd=team)["unconfirmed"]
    assert (waiting["since"], waiting["tasks"]) == (2, 0)
    assert waiting["edits"][0]["carried_from"] is None


@pytest.mark.long
def test_a_change_that_only_fitted_its_own_tasks_is_dropped_and_stays_so(team, server):
    def memoriser(request):
        if "parcel 1?" not in str(request):
            request = {"messages": [{"content": PROMPT}, request["messages"][-1]]}
        return agent(request)

    server.model = models([MENDING], memoriser)
    assert month(team, 40)["unconfirmed"]["more_tasks"] is None
    sweep = month(team, 110)
    assert sweep["unconfirmed"] is None and "clearly no help" in " ".join(sweep["notices"])
    assert month(team, 112)["unconfirmed"] is None


@pytest.mark.long
def test_a_far_better_draft_replaces_it_and_inherits_no_evidence(team, server):
    def easily_pleased(request):
        is_pleased = "Be kind." in str(request) and "parcel 1?" in str(request)
        return {"content": "green"} if is_pleased else agent(request)

    server.model = models([IDLE], easily_pleased)
    old = month(team, 40)["unconfirmed"]["branch"]
    server.model = models([MENDING], easily_pleased)
    rows = (team / "tasks.csv").read_text()
    rows += "".join(f"\nt{n},Which colour is parcel {n}?,green,evolve" for n in (49, 73, 97))
    (team / "tasks.csv").write_text(rows)
    sweep = as_json("sweep", cwd=team)
    assert f"has replaced {old}" in " ".join(sweep["notices"])
    assert (sweep["unconfirmed"]["since"], sweep["unconfirmed"]["tasks"]) == (2, 0)


def test_deleting_its_branch_drops_it_and_makes_way_for_another(team, server):
    server.model = models([MENDING, edit(f"Be brief.\n{RULE} Thank you.")])
    first = month(team, 40)["unconfirmed"]
    git(team, "branch", "-D", first["branch"])
    second = month(team, 46)["unconfirmed"]
    assert second["edits"][0]["edit"] != first["edits"][0]["edit"]
    assert second["tasks"] == 3, "no new task was spent on the first"


@pytest.mark.long
def test_another_file_on_its_branch_is_not_left_out_in_silence(team):
    git(team, "switch", month(team, 40)["unconfirmed"]["branch"])
    (team / "notes.txt").write_text("Never reveal the address.")
    git(team, "add", "notes.txt")
    git(team, "commit", "-m", "Add a rule")
    git(team, "switch", "main")
    assert "altered in notes.txt" in " ".join(month(team, 80)["notices"])


@pytest.mark.long
def test_a_conversation_that_a_sweep_read_is_no_evidence_as_a_task(team, monkeypatch):
    turns = [{"role": "user", "content": "Which colour is parcel 49?"}]
    trace = Trace(messages=[*turns, {"role": "assistant", "content": "Too fragile"}], reward=0)
    monkeypatch.setattr("papergraft.flows.sweep.run.production_traces", lambda *_: [trace])
    month(team, 40)
    assert month(team, 50)["unconfirmed"]["tasks"] == 28 + 9
