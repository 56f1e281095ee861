"""A module that learns how sure the model is of its right calls, and withholds the outliers."""

import json
import math
import re

import pytest

from papergraft.harness import Abstention, Call, Episode, Message, Profile, Tool, Training
from papergraft.modules.workflow.calibrated_doubt import CARD, fit
from support.bench import Agent, says
from support.projects import as_json, git, make_project

CITY = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = Tool("get_weather", "Get the weather in a city.", CITY)
TIDES = Tool("get_tides", "Get the times of the tides.", CITY)
RELATED, UNRELATED = "What is the weather in Lisbon?", "Who is the mayor of Lisbon?"
SURE, UNSURE = [0.99, 1, 1], [0.6, 0.4, 0.5]


def calling(tool):
    return says(Call(tool.name, {"city": "Lisbon"}, "a"))


def episodes(tools=(WEATHER,) * 12, failures=1):
    right = [Episode("", (Message("user", RELATED), calling(t)), (t,), 1) for t in tools]
    wrong = Episode("", (Message("user", UNRELATED), calling(WEATHER)), (WEATHER,), 0)
    return (*right, *[wrong] * failures)


def fitted(episodes, read=SURE):
    """The artifact, and the number of replies whose probabilities it asked for."""
    asked = []

    def probabilities(chosen):
        asked.extend(chosen)
        return [read] * len(chosen)

    artifact = fit(Training(episodes, CARD.settings, None, None, probabilities=probabilities))
    return json.loads(json.dumps(artifact)), len(asked)


def is_withheld(artifact, request, probabilities, *history, tool=WEATHER):
    options = {"tools": (tool,), "profile": Profile(probabilities=True), "artifact": artifact}
    agent = Agent("calibrated_doubt", calling(tool), **options)
    agent.probabilities = probabilities
    reply = agent.step(request, *history)
    assert len(agent.sent) == 1
    assert Abstention.read(reply.text) if not reply.calls else reply.calls == calling(tool).calls
    return not reply.calls


@pytest.mark.parametrize(
    ("request_text", "probabilities", "withheld"),
    [
        (RELATED, SURE, False),
        (UNRELATED, UNSURE, True),
        (RELATED, [0.99, *[0.1] * 200], False),  # A long text that the model composed.
        (RELATED, [0.3, 1, 1], False),
        ("Wer ist der Bürgermeister von Lissabon?", UNSURE, False),
        (UNRELATED, [], False),
    ],
)
def test_a_call_is_withheld_only_if_several_signs_agree(request_text, probabilities, withheld):
    assert is_withheld(fitted(episodes())[0], request_text, probabilities) == withheld


def test_doubt_is_measured_against_the_agents_own_right_calls():
    sure, unsure = (fitted(episodes(), read)[0] for read in (SURE, UNSURE))
    assert is_withheld(sure, RELATED, UNSURE)
    assert not is_withheld(unsure, RELATED, UNSURE)


def test_probabilities_are_asked_for_only_in_a_language_that_it_judges():
    options = {"profile": Profile(probabilities=True), "artifact": fitted(episodes())[0]}
    for request, asks in ((UNRELATED, True), ("Wer ist der Bürgermeister von Lissabon?", False)):
        agent = Agent("calibrated_doubt", calling(WEATHER), tools=(WEATHER,), **options)
        agent.step(request)
        assert ("logprobs" in agent.sent[0]) == asks


def test_a_later_turn_is_left_alone():
    history = says(text="Do you mean its weather?"), Message("user", "Who is the mayor there?")
    assert not is_withheld(fitted(episodes())[0], UNRELATED, UNSURE, *history)


def test_a_new_tool_is_judged_only_where_requests_bring_their_own():
    own = [Tool(f"get_weather_{n}", WEATHER.description, CITY) for n in range(4)]
    varied = [*own, *[WEATHER] * 8]
    assert not is_withheld(fitted(episodes())[0], UNRELATED, UNSURE, tool=TIDES)
    assert is_withheld(fitted(episodes(varied))[0], UNRELATED, UNSURE, tool=TIDES)


def test_nothing_is_paid_for_or_learned_without_a_failure_or_enough_right_calls():
    assert fitted(episodes(failures=0)) == (None, 0)
    assert fitted(episodes([WEATHER] * 9)) == (None, 0)
    assert fitted(episodes(), read=[]) == (None, 12)


COUNTER = '''
from papergraft.harness import Message, Tool
from papergraft.sandbox.environments import Opening, Outcome, Task

SCHEMA = {"properties": {"parcel": {"type": "integer"}}}

class Counter:
    """Every third request is one that its tool cannot serve."""

    def tasks(self):
        for offset, split in ((100, "evolve"), (200, "search"), (300, "confirm")):
            yield from (Task(f"t{n}", {"n": n}, split=split) for n in range(offset, offset + 60))

    def start(self, task):
        return Visit(task.data["n"])

class Visit:
    def __init__(self, n):
        self.n, self.fits = n, n % 3 > 0

    def opening(self):
        text = f"Please send parcel {self.n}." if self.fits else f"When is bus {self.n} due?"
        return Opening([Message("user", text)], [Tool("send_parcel", "Send a parcel.", SCHEMA)])

    def respond(self, message):
        self.has_called = bool(message.calls)
        return []

    def grade(self):
        return Outcome(self.has_called == self.fits)
'''


def eager(request, drift=0):
    """It always calls, and is unsure when it should not have."""
    said = request["messages"][-1]["content"]
    parcel = sum(map(int, re.findall(r"\d+", said))) + drift * ("logprobs" in request)
    reply = says(Call("send_parcel", {"parcel": parcel}, f"call-{len(request)}")).to_json()
    if request.get("logprobs"):
        each = SURE if "parcel" in said else UNSURE
        reply["logprobs"] = {"content": [{"token": "Zeb", "logprob": math.log(p)} for p in each]}
    return reply


def counter(root, server, probabilities):
    root.mkdir()
    (root / "counter.py").write_text(COUNTER)
    sections = {
        "environment": {"use": "counter.py:Counter"},
        "candidates": {"library": ["calibrated_doubt"]},
        "search": {"episodes": 240},
    }
    return make_project(root, server.url, model={"probabilities": probabilities}, **sections)


@pytest.mark.slow
def test_a_sweep_fits_it_on_the_models_real_probabilities(tmp_path, server):
    server.model = eager
    root = counter(tmp_path / "project", server, probabilities=True)
    result = as_json("sweep", cwd=root)
    assert (result["added"], result["gate"]["new"]) == (["calibrated_doubt"], 1)
    stored = git(root, "show", f"{result['branch']}:harness/workflow/calibrated_doubt.json")
    assert json.loads(stored)["data"]["usual"][0][0] == pytest.approx(math.log(0.01 / 0.99))


@pytest.mark.slow
@pytest.mark.parametrize("probabilities", [False, True])
def test_it_learns_nothing_from_a_model_with_no_probabilities_or_another_reply(
    tmp_path, server, probabilities
):
    server.model = lambda request: eager(request, drift=1)
    result = as_json("sweep", cwd=counter(tmp_path / "project", server, probabilities))
    asked = sum("logprobs" in request for request in server.requests)
    assert (result["promoted"], asked) == (False, 40 * probabilities)
