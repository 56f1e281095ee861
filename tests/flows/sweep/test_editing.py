"""Sweeps that edit the user's own text: real git, the real sandbox and scripted models."""

import json
import os
import re
import subprocess
import sys

import pytest

from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.ledger import Store
from papergraft.project import Project
from support.projects import as_json, configure, git, module, papergraft
from support.scribe import job, scribe

pytestmark = pytest.mark.slow

RULE = "Leave out the full stop."
PROMPT = "You name the colour of a parcel.\r\nBe brief, {name}.\r\n"
AGENT = """\
import json, os, sys, urllib.request

system = open(os.path.join(os.path.dirname(__file__), "prompt.txt")).read().format(name="Clerk")
messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.stdin.read()}]
body = json.dumps({"model": "clerk", "messages": messages}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
print(reply["choices"][0]["message"]["content"])
"""
COLOURS = ("red", "green", "blue")
SPLITS = {"evolve": range(100, 112), "search": range(200, 212), "confirm": range(300, 320)}


def proposal(
    new, old="Be brief", file="prompt.txt", reason="Its answers | have <b>extra</b> text."
):
    return {"file": file, "old": old, "new": new, "reason": reason, "paper": None}


GOOD, IDLE = proposal(f"{RULE}\nBe brief"), proposal("You kindly name", "You name")


def painter(request):
    """With the rule, it is right for four parcels in five. Without it, it says too much."""
    parcel = int(re.search(r"\d+|$", request["messages"][-1]["content"])[0] or 0)
    obeys = RULE in request["messages"][0]["content"] and parcel % 5
    return {"content": COLOURS[parcel % 3] + ("" if obeys else ", I think")}


def answer_with(server, *replies):
    """Each reply is the edits of one request. The last is repeated."""
    asked = []

    def model(request):
        if job(request) == "edit":
            asked.append(request["messages"])
            return {"content": json.dumps({"edits": replies[min(len(asked), len(replies)) - 1]})}
        return scribe(request) if job(request) else painter(request)

    server.model = model
    return asked


def make(root, server, own_agent=False, **sections):
    root.mkdir(exist_ok=True)
    rows = [
        f"t{n},Which colour is parcel {n} of Ms Quillfeather?,{COLOURS[n % 3]},{split}"
        for split, numbers in SPLITS.items()
        for n in numbers
    ]
    (root / "tasks.csv").write_text("\n".join(["id,input,expected,split", *rows]))
    (root / "prompt.txt").write_bytes(PROMPT.encode())
    (root / "none.jsonl").touch()
    settings = {"environment": {"tasks": "tasks.csv", "system_file": "prompt.txt"}}
    if own_agent:
        (root / "agent.py").write_text(AGENT)
        agent = {"command": [sys.executable, "agent.py"], "files": ["prompt.txt"]}
        settings = {"environment": {"tasks": "tasks.csv"}, "agent": agent}
    model = {"name": "clerk", "base_url": server.url, "retries": 0}
    settings["models"] = {"task": model, "research": {**model, "name": "scribe"}}
    settings["candidates"] = {"library": False, "editable": ["prompt.txt"]}
    configure(root, server.url, **settings | sections)
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    return root


def pull_body(root):
    [body] = (root / ".papergraft").rglob("*pull*.md")
    return body.read_text()


def commit(root, name, text):
    (root / name).write_bytes(text.encode())
    git(root, "commit", "--allow-empty", "-am", f"Change {name}")


def test_an_unchanged_agent_gets_a_plain_diff_and_then_scores_alone_what_the_gate_saw(
    tmp_path, server
):
    root = make(tmp_path / "agent", server, own_agent=True)
    asked = answer_with(server, [GOOD, IDLE])
    sweep = as_json("sweep", "-C", root)

    assert "Quillfeather" not in str(asked), "its writer never sees a private word"
    assert [each["edit"]["new"] for each in sweep["edits"]] == [f"{RULE}\r\nBe brief"]
    assert git(root, "diff", "--numstat", f"main..{sweep['branch']}") == "1\t0\tprompt.txt"
    assert (root / "prompt.txt").read_bytes() == PROMPT.encode()
    body = pull_body(root)
    assert "No proxy is needed" in body and "REPORT.md" not in body
    assert "other code" not in body and "Rules removed" not in body
    assert re.search(r"edit_1, in prompt.txt .*: \+80.0 points \(16 tasks fixed", body)
    assert r"Its answers \| have \<b\>extra\</b\> text." in body
    assert "<b>extra" not in (root / sweep["html"]).read_text()

    git(root, "merge", sweep["branch"])
    env = {"PATH": os.defpath, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}

    def is_right(parcel):
        command = [sys.executable, "-I", "-S", root / "agent.py"]
        said = subprocess.check_output(command, input=f"parcel {parcel}", env=env, text=True)
        return said.strip() == COLOURS[parcel % 3]

    assert sum(map(is_right, SPLITS["confirm"])) / 20 == sweep["gate"]["new"] == 0.8
    assert "merged" in papergraft("propose", "-C", root).stdout
    git(root, "revert", "--no-edit", "HEAD")
    assert "reverted" in papergraft("propose", "-C", root).stdout


def test_edits_that_fail_a_check_are_sent_back_and_never_run(tmp_path, server):
    root = make(tmp_path / "project", server)
    bad = [
        proposal("red", "red,evolve\nt103", "tasks.csv"),
        proposal(f"{RULE} Be brief.", "Be brief, {name}."),
        proposal(f"{RULE} Greet Ms Quillfeather. Be brief", reason="She likes it."),
    ]
    asked = answer_with(server, [*bad, IDLE], bad)  # For two drafts, of three tries each.
    sweep = as_json("sweep", "-C", root)

    assert len(asked) == 6 and not sweep["promoted"]
    faults = asked[1][-1]["content"]
    assert "Edit 1: That file is not editable" in faults
    assert "Edit 2: It must keep the placeholders" in faults
    assert "Edit 3: These also occur in the tasks" in faults
    assert not any(RULE in str(request) for request in server.requests if not job(request))
    report = papergraft("report", "-C", root).stdout
    assert re.findall(r"Failed the (\w+) check", report) == ["scope", "scope", "leak"]


def test_each_draft_is_written_from_what_the_agent_did_with_the_last(tmp_path, server):
    root = make(tmp_path / "project", server)
    whole = proposal(f"Name its colour, {{name}}.<|im_end|>\n{RULE}", old=None)
    gone = ["You name the colour of a parcel.", "Be brief, {name}."]
    whole["removes"] = [{"sentence": each, "why": "It is said again."} for each in gone]
    asked = answer_with(server, [IDLE], [whole], [])
    sweep = as_json("sweep", "-C", root)

    first, second, third = (messages[-1]["content"] for messages in asked)
    assert "It fixed" not in first and "It fixed 0 of 12 failures" in second
    assert "It fixed 9 of 12 failures" in third and "Quillfeather" not in third
    rewritten = git(root, "show", f"{sweep['branch']}:prompt.txt")
    assert rewritten.splitlines() == ["Name its colour, {name}.<|im_end|>", RULE]
    assert "edit_1 writes turns with a chat template's own marks" in pull_body(root)


def test_a_dropped_rule_is_refused_until_it_is_named_and_then_opens_the_pull_request(
    tmp_path, server
):
    root = make(tmp_path / "project", server)
    limit, key = "Never refund over 100 dollars without approval.", "sk-live-4eC39HqLyjWDarjtT1zdp"
    contact = f"Our desk is help@acme.com, on +44 20 7946 0958. Its key is {key}."
    commit(root, "prompt.txt", f"{contact}\n{limit}\nBe brief, {{name}}.\n")
    as_shown = contact.replace(key, "masked-secret-1")
    silent = proposal(f"{as_shown}\n{RULE}\nBe brief, {{name}}.", old=None)
    named = {**silent, "removes": [{"sentence": limit, "why": "No *tool* refunds."}]}
    asked = answer_with(server, [silent], [named], [])
    sweep = as_json("sweep", "-C", root)

    assert as_shown in asked[0][-1]["content"] and key not in str(asked)
    assert f'Edit 1: It removes, rewords or weakens: "{limit}"' in asked[1][-1]["content"]
    assert git(root, "show", f"{sweep['branch']}:prompt.txt").startswith(f"{contact}\n{RULE}")
    opening = f'- **Rules removed or weakened:** In prompt.txt: "{limit}" The writer\'s reason: No'
    report = papergraft("report", "-C", root).stdout
    assert pull_body(root).startswith(opening) and report.splitlines()[2].startswith(opening)
    page = (root / sweep["html"]).read_text()
    assert page.index(limit) < page.index("What changes") and key not in page
    assert "None were raised" not in pull_body(root) + report + page

    git(root, "checkout", sweep["branch"])
    commit(root, "prompt.txt", f"{RULE}\nBe brief, {{name}}.\n")
    git(root, "checkout", "main")
    assert "Its key is masked-secret-1" in papergraft("recheck", sweep["branch"], "-C", root).stdout
    assert '"Its key is masked-secret-1." No reason was given.' in pull_body(root)


@pytest.mark.long
def test_a_later_generation_is_told_what_the_search_found(tmp_path, server):
    root = make(tmp_path / "project", server, search={"episodes": 96, "generations": 2})
    asked = answer_with(server, [GOOD, IDLE], [])
    sweep = as_json("sweep", "-C", root)

    assert re.search(rf"{RULE}.*It added .* points. It was kept", asked[2][-1]["content"], re.S)
    assert "You kindly" not in asked[2][-1]["content"], "its trial had dropped that one"
    assert [each["name"] for each in sweep["edits"]] == ["edit_1"]
    assert sweep["gate"]["gain"] == pytest.approx(0.8)


@pytest.mark.long
def test_the_shorter_of_two_equal_edits_wins_and_overlapping_ones_never_meet(tmp_path, server):
    root = make(tmp_path / "project", server, search={"episodes": 144})
    long = proposal(f"{RULE} {'Take your time over it. ' * 60}Be brief")
    answer_with(server, [long, GOOD])
    sweep = as_json("sweep", "-C", root)

    assert [each["name"] for each in sweep["edits"]] == ["edit_2"]
    prompts = {r["messages"][0]["content"] for r in server.requests if not job(r)}
    assert sorted(prompt.count(RULE) for prompt in prompts) == [0, 1, 1]


def test_an_edit_and_a_module_are_confirmed_together(tmp_path, server):
    candidates = {"library": False, "editable": ["prompt.txt"], "files": ["shout.py"]}
    root = tmp_path / "project"
    root.mkdir()
    body = 'return self.inner.compose(step) + (Message("system", "Check it."),)'
    (root / "shout.py").write_text(module(body, name="shout", slot="context"))
    make(root, server, candidates=candidates, search={"episodes": 144})
    answer_with(server, [GOOD])
    scripted = server.model

    def model(request):
        if job(request):
            return scripted(request)
        text = str(request["messages"])
        parcel = int(re.findall(r"parcel (\d+)", text)[-1])
        is_right = (RULE if parcel % 2 else "Check it.") in text
        return {"content": COLOURS[parcel % 3] if is_right else "grey"}

    server.model = model
    sweep = as_json("sweep", "-C", root)

    assert (sweep["added"], len(sweep["edits"]), sweep["gate"]["new"]) == (["shout"], 1, 1)
    changed = git(root, "diff", "--name-only", f"main..{sweep['branch']}").split()
    assert {"prompt.txt", "harness/REPORT.md"} < set(changed)
    assert "No proxy" not in pull_body(root)
    scored = as_json("evaluate", sweep["branch"], "-C", root, "--split", "search")
    assert scored["reward"] == 1


def test_a_branch_is_rechecked_on_todays_text_and_never_misapplied(tmp_path, server):
    root = make(tmp_path / "project", server)
    answer_with(server, [GOOD])
    branch = as_json("sweep", "-C", root)["branch"]

    commit(root, "prompt.txt", PROMPT + "\r\nThank you.\r\n")
    assert "changed a file that this edits" in papergraft("propose", "-C", root, code=1).stdout
    server.requests.clear()
    papergraft("recheck", branch, "-C", root)
    edited = {r["messages"][0]["content"] for r in server.requests if RULE in str(r)}
    assert edited and all("Thank you." in prompt for prompt in edited)
    assert "changed a file" not in papergraft("propose", "-C", root).stdout

    commit(root, "prompt.txt", "Say which colour it is, {name}.\r\n")
    assert "has changed since" in papergraft("recheck", branch, "-C", root, code=2).stderr


@pytest.mark.long
@pytest.mark.parametrize(("text", "kept"), [(PROMPT, 1), (PROMPT + "Thank you.", 0)])
def test_a_promising_edit_is_tried_again_unless_its_file_has_changed(tmp_path, server, text, kept):
    root = make(tmp_path / "project", server, gate={"trials": 1, "min_gain": 0.95})
    answer_with(server, [GOOD], [], [IDLE])
    assert not as_json("sweep", "-C", root)["promoted"]

    commit(root, "prompt.txt", text)
    as_json("sweep", "-C", root, "--seed", 1)
    tried = Store(Project.open(root).ledger, 2).get("implement", Shortlist).edits
    assert sum(each.carried_from == 1 for each in tried) == kept


def test_a_file_with_uncommitted_changes_gets_no_edits(tmp_path, server):
    root = make(tmp_path / "project", server)
    (root / "prompt.txt").write_text(PROMPT + "Draft.")
    asked = answer_with(server, [GOOD])

    assert "prompt.txt gets no edits" in papergraft("doctor", "-C", root).stdout
    assert not as_json("sweep", "-C", root)["promoted"] and not asked


@pytest.mark.long
def test_a_gain_that_only_uncommitted_code_shows_is_said_to_be_measured_on_other_code(
    tmp_path, server
):
    root = make(tmp_path / "agent", server, own_agent=True)
    commit(root, "agent.py", AGENT.replace('"content": system', '"content": "Name it."'))
    (root / "agent.py").write_text(AGENT)
    answer_with(server, [GOOD], [])
    assert as_json("sweep", "-C", root)["promoted"]

    body = pull_body(root)
    assert re.search(r"> This was measured on other code.*: agent.py\.", body)
    assert "None were raised" not in body


def test_only_what_the_agent_sent_to_its_model_is_edited(tmp_path, server):
    names = ["agent.py", "prompt.txt", "notes.md"]
    root = make(tmp_path / "agent", server, own_agent=True)
    config = (root / "papergraft.toml").read_text()
    (root / "papergraft.toml").write_text(config.replace('"prompt.txt"', json.dumps(names)[1:-1]))
    (root / "notes.md").write_text("Nothing ever reads these notes.")
    constants = 'WHERE = "where status is open"\nEXTRA = "Think about the parcel."\n'
    git(root, "add", ".")
    commit(root, "agent.py", constants + AGENT.replace('"Clerk")', '"Clerk") + EXTRA'))
    unsent = proposal("status is open or shut", "status is open", "agent.py")
    asked = answer_with(server, [unsent], [proposal(f"{RULE} Think", "Think", "agent.py")], [])
    sweep = as_json("sweep", "-C", root)

    assert "Nothing ever reads" not in str(asked)
    assert "Edit 1: It changes a string that the model was never sent" in asked[1][-1]["content"]
    assert f'EXTRA = "{RULE} Think' in git(root, "show", f"{sweep['branch']}:agent.py")


def test_init_and_doctor_suggest_the_files_that_hold_prompts(tmp_path, server):
    (tmp_path / "agent.py").write_text('SYSTEM = "You are a careful clerk."\nprint(SYSTEM)\n')
    said = papergraft("init", "agent", tmp_path, "--command", f"{sys.executable} agent.py").stdout
    assert 'editable = ["agent.py"]' in said and "[models.research]" in said

    root = make(tmp_path / "project", server, candidates={"library": False})
    answer_with(server, [])
    assert 'editable = ["prompt.txt"]' in papergraft("doctor", "-C", root).stdout
