"""What the pull request says that each change is worth."""

import re

import pytest

from papergraft.project import Project
from support.few_tasks import COLOURS, MENDING, RULE, make_team, models
from support.projects import as_json, module, papergraft

pytestmark = pytest.mark.slow

HINT = """
    shown = self.inner.compose(step)
    hint = [Message("system", "Look twice.")] if "rare" in step.task else []
    return (*shown[:-1], *hint, shown[-1])
"""
# The tasks that the edit mends are common in the search and absent from confirm. The module's are
# rare in the search, and a fifth of confirm.
KINDS = {
    "evolve": ["fragile"] * 4 + ["rare"] * 2 + ["plain"] * 4,
    "search": ["fragile"] * 8 + ["rare"] * 3 + ["plain"] * 9,
    "confirm": ["rare"] * 8 + ["plain"] * 32,
}


def agent(request):
    kind, parcel = re.search(r"(\w+) parcel (\d+)", request["messages"][-1]["content"]).groups()
    needs = {"fragile": RULE, "rare": "Look twice.", "plain": ""}[kind]
    said = " ".join(message["content"] for message in request["messages"])
    return {"content": COLOURS[int(parcel) % 3] if needs in said else "I cannot tell which it is."}


def swept(tmp_path, server, **gate):
    server.model = models([MENDING], agent)
    source = module(HINT, slot="context", name="second_look")
    told = "Reminds the model to look twice at a rare parcel."
    (tmp_path / "look.py").write_text(source.replace("A test.", told))
    candidates = {"library": False, "editable": ["prompt.txt"], "files": ["look.py"]}
    # With a saving as a second claim, the search runs however little is left to gain.
    settings = {"search": {"episodes": 200}, "gate": {"trials": 1, "cheaper": {}, **gate}}
    root = make_team(tmp_path, server.url, candidates=candidates, **settings)
    tasks = enumerate((split, kind) for split, kinds in KINDS.items() for kind in kinds)
    rows = [
        f"t{n},Which colour is {kind} parcel {n}?,{COLOURS[n % 3]},{split}"
        for n, (split, kind) in tasks
    ]
    (root / "tasks.csv").write_text("\n".join(["id,input,expected,split", *rows]))
    sweep = as_json("sweep", cwd=root)
    body = (root / ".papergraft/sweep-1-pull.md").read_text().replace("\\", "")
    return root, sweep, body


def test_a_module_that_the_search_undervalued_and_an_edit_worth_nothing(tmp_path, server):
    root, sweep, body = swept(tmp_path, server)
    assert "second_look: +20.0 points (8 tasks fixed, 0 broken)" in body
    assert re.search(r"edit_1, in prompt.txt.*: \+0.0 points \(0 tasks fixed", body)
    assert "It did as well without edit_1, so" in body
    assert "the edits gain +0.0 points" in body and "what the modules add: +20.0 points" in body
    assert re.search(r"another form.* \| 8 \| 0 \|", body)
    assert (body.count("interval"), "±" in body) == (1, False)
    assert sweep["confirm_uses"] == 1 == as_json("status", cwd=root)["sweeps"][0]["confirm_uses"]
    ids = sweep["contributions"]["changes"]["second_look"]["example"]
    assert f"papergraft episodes {' '.join(ids)}" in body
    opened = papergraft("episodes", *ids, cwd=root).stdout
    assert "(evolve)" in opened and "Look twice." in opened


def test_turned_off_it_runs_only_the_gate_and_claims_no_figure(tmp_path, server):
    root, sweep, body = swept(tmp_path, server, contributions=False)
    assert sweep["promoted"] and "The module second_look" in body
    assert "tasks fixed" not in body and "would lose without" not in body
    episodes = Project.open(root).ledger.recent_episodes(10**4)
    on_confirm = [episode for episode in episodes if int(episode["task"][1:]) >= 30]
    assert len(on_confirm) == 2 * len(KINDS["confirm"])
