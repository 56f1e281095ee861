"""Choosing papers for a failure, and writing a module by drafts and trials."""

import json
import math
import re
from contextlib import closing

import pytest

from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.flows.stages.s2_literature.stage import Hit
from papergraft.flows.stages.s3_topics import stage as topics
from papergraft.flows.stages.s4_implement.trials import (
    DRAFTS,
    DraftTrial,
    Outcome,
    drafted,
    helpful,
)
from support.projects import as_json, configure
from support.scribe import code, job, scribe
from support.server import ModelServer, clerk

MECHANISM = "drops the underscore from the name of a tool"


def trial(gain, calls=1.0, fixed=1):
    counts = {"failures": 4, "fixed": fixed, "successes": 4, "broke": 0, "unchanged": 0}
    return DraftTrial(outcome=Outcome(**counts, gain=gain, calls=calls), episodes=[])


def test_the_best_draft_is_kept_whenever_it_came_and_none_that_gained_nothing():
    trials = dict(zip("abcd", [trial(0), trial(0.2, 2), trial(0.2), trial(-0.1)], strict=True))
    waiting = iter("abcde")
    tried = drafted(lambda _: [next(waiting)], lambda drafts: [trials[each] for each in drafts])
    assert (len(tried), helpful(tried)) == (DRAFTS, ["c", "b"])


def test_drafting_ends_with_a_repeat_or_with_nothing_left_to_fix():
    assert list(drafted(lambda _: ["a"], lambda _: [trial(0.1)])) == ["a"]
    assert list(drafted(lambda tried: [len(tried)], lambda _: [trial(0.5, fixed=4)])) == [0]


def test_papers_are_chosen_for_the_failures_and_not_for_the_size_of_their_topic():
    papers = {  # Each one's slot, topic, gap and promise.
        "large-1": ("memory", "large", None, 0),
        "large-2": ("memory", "large", 0, 1),
        "large-3": ("memory", "large", None, 0),
        "near": ("tools", "checks", 0, 2),
        "made for it": ("tools", "checks", 0, 3),
        "another way": ("workflow", "votes", 0, 2),
        "known": ("tools", "checks", 1, 3),
        "for the second": ("tools", "checks", 1, 2),
        "for a rare one": ("skills", "plans", 2, 3),
    }
    members, hits = {}, {}
    for rank, (name, (slot, label, mends, promise)) in enumerate(papers.items()):
        member = topics.Member(id=name, title=name, mends=mends, promise=promise)
        members.setdefault((slot, label), []).append(member)
        hits.setdefault(slot, []).append(Hit(id=name, title=name, abstract="", rank=rank))
    found = [topics.Topic(slot=s, label=n, papers=p, centre=[]) for (s, n), p in members.items()]
    gaps = [Gap(category="wrong tool", gap="G", problem="P")] * 2
    inputs = topics.Inputs(hits=hits, choose=4, known=["known"], gaps=gaps)
    chosen = [p.id for t in topics._with_choices(found, hits, inputs) for p in t.papers if p.chosen]
    assert chosen == ["made for it", "for the second", "another way"]


def writer(*drafts):
    """Each draft turns the module that mends tools' names into that version."""

    def model(request):
        kind, prompt = job(request), request["messages"][-1]["content"]
        if not kind:
            return clerk(request)
        if kind == "advise":
            return {"content": "Respell the name."}
        if kind == "code":
            turn = len(request["messages"]) // 2 - 1
            if turn >= len(drafts):
                return {"content": "DONE"}
            source = drafts[turn](code(request["messages"][1]["content"]))
            return {"content": f"```python\n{source}```"}
        if kind == "taxonomy":
            labels = re.findall(r"^Label: (.*)", prompt, re.M)
            merged = {"name": labels[0], "definition": "D", "labels": labels}
            return {"content": json.dumps({"categories": [merged]})}
        said = scribe(request)["content"]
        said = said.replace('"blame"', f'"mechanism": "{MECHANISM}", "blame"')
        return {"content": said.replace('"problem": "P"', '"problem": "P", "slots": ["tools"]')}

    return model


def mending(source):
    return source


def idle(source):
    return source.replace("converted(call, step.tools)", "call")


def memorising(source):
    known = "converted(call, step.tools) if step.task[12:15] in self.known else call"
    source = source.replace("converted(call, step.tools)", known)
    source = source.replace("= setup.inner", "= setup.inner\n        self.known = setup.artifact")
    return f"{source}\ndef fit(given):\n    return [e.request[12:15] for e in given.episodes]\n"


def reading_probabilities(source):
    asking = "if step.calls_left:\n            replace(step, wants_probabilities=True).ask()"
    return source.replace("proposal = self.inner", f"{asking}\n        proposal = self.inner")


def sweep(project, server, coding_url, **settings):
    model = {"name": "scripted", "base_url": server.url, "retries": 0, **settings}
    models = {"task": model, "research": model, "coding": {**model, "base_url": coding_url}}
    configure(project, server.url, models=models, candidates={"library": False})
    return as_json("sweep", cwd=project)


@pytest.mark.slow
def test_a_writer_sees_its_failures_and_its_trial_and_revises(project, server):
    server.model = writer(idle, mending)
    result = sweep(project, server, server.url)
    assert [each["slot"] for each in result["written"]] == ["tools"], "where the failure points"
    assert result["promoted"] and result["added"] == ["traces_tools"]
    assert "fixed 8 of 8 failures and broke 0 of 4" in as_json("report", cwd=project)["markdown"]

    first, second = (r["messages"] for r in server.requests if job(r) == "code")
    for seen in ("A failure of the kind to mend", "must stay solved", "sendparcel(parcel=1"):
        assert seen in first[1]["content"]
    assert "# Any of: unknown_tool" in first[1]["content"], "the signs that the audit saw"
    assert "no token probabilities" in first[1]["content"]
    assert "wants_probabilities" not in first[1]["content"]
    assert "It fixed 0 of 8 failures" in second[-1]["content"]
    assert "This still fails" in second[-1]["content"] and "Quillfeather" not in str(second)
    assert f"Category 1: {MECHANISM}, in 8" in str(
        [r for r in server.requests if job(r) == "brief"]
    )
    # Both trials were answered from the champion's episodes, and used no other split.
    last = max(n for n, request in enumerate(server.requests) if job(request))
    opened = [r["messages"] for r in server.requests[:last] if not job(r)]
    parcels = [m[0]["content"][12:15] for m in opened if len(m) == 1 and "parcel" in str(m)]
    assert sorted(parcels) == list(map(str, range(100, 112)))


@pytest.mark.slow
def test_a_trial_shows_the_probabilities_of_solved_tasks_too_and_no_token(project, server):
    written = {"content": [{"token": "Quillf", "logprob": math.log(p)} for p in (0.8, 0.5)]}
    scripted = writer(lambda source: idle(reading_probabilities(source)))
    server.model = lambda asked: {**scripted(asked), "logprobs": asked.get("logprobs") and written}
    sweep(project, server, server.url, probabilities=True)
    first, second = (r["messages"][-1]["content"] for r in server.requests if job(r) == "code")
    assert "wants_probabilities" in first and "no token probabilities" not in first
    figures = "(probability of the first token 0.800, least 0.500, mean 0.650, product 0.400)"
    assert second.count(f"solved, then solved: prose {figures}") == 4
    assert second.count(f"failed, then failed: prose {figures}") == 8
    assert "Quillf" not in second


@pytest.mark.slow
def test_a_coder_elsewhere_sees_no_episode_and_a_module_that_only_memorises_is_dropped(
    project, server
):
    with closing(ModelServer()) as elsewhere:
        server.model = elsewhere.model = writer(memorising)
        result = sweep(project, server, elsewhere.url)
    assert [each["status"] for each in result["written"]] == ["dropped"]
    assert not result["promoted"] and "parcel" not in str(elsewhere.requests)
    assert "Respell the name." in elsewhere.requests[-1]["messages"][-1]["content"]
    assert "sendparcel(" in str([r for r in server.requests if job(r) == "advise"])
