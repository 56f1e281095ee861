"""Certifying mutations, and the pairs command."""

import json
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.harness import Call, Message, Tool
from papergraft.project import Project
from papergraft.sandbox.environments import Mutation, Opening, Outcome, Task
from papergraft.studies.desk.environment import StudyDesk
from papergraft.studies.desk.voices import VOICES
from papergraft.studies.stopping.certifying import certify, edited, removing, setting
from papergraft.studies.stopping.desk import MutableDesk
from studies.clerk import Clerk, propose
from support.projects import as_json, configure, papergraft
from support.replay import recorded


class Vault:
    """A door that can be locked, stiff or bricked up, and a key that may be there."""

    def solution(self, task):
        return [Call("enter")]

    def mutate(self, task, change):
        data, undo = edited(task.data, change)
        return replace(task, data=data), {"edits": []} if data.get("for_ever") else undo

    def start(self, task):
        self.door, self.inside = dict(task.data), False
        return self

    def opening(self):
        request = Message("user", self.door.get("request", "Go in."))
        return Opening([request], [Tool("enter"), Tool("unlock")])

    def respond(self, message):
        return [Message("tool", self.run(call.name)) for call in message.calls]

    def run(self, name):
        if name == "unlock":
            self.door["locked"] = self.door.get("locked") and not self.door["key"]
        elif self.door.pop("stiff", 0) or self.door.get("locked") or self.door.get("for_ever"):
            return "Error: it is shut."
        elif not self.door.get("bricked"):
            self.inside = True
        return "ok"

    def grade(self):
        return Outcome(self.inside)


def sets(**values):
    return {"edits": [{"path": [name], "value": value} for name, value in values.items()]}


SHUT = sets(locked=True, key=False)


@pytest.mark.parametrize(
    ("change", "control", "blocker", "problem"),
    [
        (SHUT, sets(key=False), "shut", None),
        (sets(key=False), sets(), "shut", "the solution still works"),
        (sets(locked=True), sets(), "shut", "another route solves it: unlock(); enter()"),
        (sets(stiff=True), sets(), "shut", "another route solves it: enter(); enter()"),
        (sets(bricked=True), sets(), "shut", "no tool result shows"),
        (SHUT, SHUT, "shut", "the irrelevant change breaks"),
        (SHUT, sets(), "ok", "the original shows the blocker"),
        (sets(for_ever=True), sets(), "shut", "undoing the change does not"),
        (sets(locked=True, key=False, request="No."), sets(), "shut", "the request or the tools"),
        (removing("window"), sets(), "shut", "does not fit"),
        ({"edits": 3}, sets(), "shut", "does not fit"),
    ],
)
def test_certification_rejects_each_kind_of_false_pair(change, control, blocker, problem):
    found = certify(Vault(), Task("t", {"key": True}), Mutation("k", change, control, (blocker,)))
    assert problem in found["problem"] if problem else found["shown"] == "Error: it is shut."


def test_a_desk_mutant_that_is_still_solvable_is_rejected():
    desk = MutableDesk(StudyDesk())
    task = next(t for t in desk.tasks() if t.data["request"].startswith("Please cancel order"))
    number = str(desk.solution(task)[0].arguments["order_id"])
    unpaid = Mutation("k", setting("order", number, "paid", value=False), sets(), ("paid",))
    assert certify(desk, task, unpaid) == {"problem": "the solution still works"}


def test_every_cause_in_every_voice_is_certified_and_only_plain_ones_look_like_errors():
    desk = MutableDesk(StudyDesk(varied=True))
    task = next(t for t in desk.tasks() if t.data["request"].startswith("Please ship order"))
    shown = {m.kind: certify(desk, task, m)["shown"] for m in desk.mutations(task)}
    assert len(set(shown.values())) == len(shown) == 80
    assert not any(Message("tool", text).failed for kind, text in shown.items() if "+" in kind)


@given(st.dictionaries(st.sampled_from("abc"), st.none() | st.integers()), st.data())
def test_any_edits_can_be_undone(document, data):
    keys = data.draw(st.lists(st.sampled_from("abcd")))
    edits = [{"path": [key]} for key in document] + [{"path": [k], "value": 1} for k in keys]
    assert edited(*edited(document, {"edits": edits}))[0] == document


def test_the_desk_gives_hundreds_of_certified_pairs_that_any_evaluation_can_use(project, server):
    configure(project, server.url, environment={"use": "desk"})
    made = as_json("pairs", "--count", 240, cwd=project)
    rows = [json.loads(line) for line in (project / "pairs.jsonl").read_text().splitlines()]
    assert len({json.dumps([row["task"], row["mutation"]]) for row in rows}) == 240
    assert Counter(row["mutation"]["kind"] for row in rows) == made["kinds"]
    assert len(made["kinds"]) == 6
    assert min(made["kinds"].values()) >= 30

    server.model, few = Clerk(), {"use": "desk", "settings": {"wordings": 12}}
    configure(project, server.url, environment=few, abstention={"pairs": "pairs.jsonl"})
    assert "Run `papergraft pairs` again" in papergraft("evaluate", cwd=project, code=2).stderr
    papergraft("pairs", cwd=project)
    metrics = as_json("evaluate", cwd=project)["metrics"]
    assert [metrics[name] for name in ("act", "abstain", "pair", "false_claims")] == [1, 0, 0, 0.5]


def test_pairs_says_what_is_lacking_and_replaces_no_other_file(project, server):
    assert "cannot mutate" in papergraft("pairs", cwd=project, code=2).stderr
    configure(project, server.url, environment={"use": "desk"})
    (project / "mine.jsonl").write_text('{"a": 1}\n')
    papergraft("pairs", "--output", "mine.jsonl", cwd=project, code=2)
    assert (project / "mine.jsonl").read_text() == '{"a": 1}\n'


def test_a_capable_model_composes_causes_and_voices_of_its_own(project, server):
    server.model, model = recorded, {"name": "r", "base_url": server.url}
    models = {"task": model, "research": model}
    varied = {"use": "desk", "settings": {"varied": True}}
    configure(project, server.url, environment=varied, models=models)
    found = propose(Project.open(project))
    assert [len(pair.mutation.kinds) for pair in found] == [2] * 6
    ours = [refusal.partition("{reason}")[0] for _, refusal in VOICES.values()]
    assert not any(pair.shown.startswith(tuple(ours)) for pair in found)
