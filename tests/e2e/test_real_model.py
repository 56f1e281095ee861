"""The built-in model itself: downloaded, converted, served, constrained and swept."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import tomli_w

from papergraft.config import LOCAL_MODELS
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.s4_implement.host_trials import DraftTrials
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.weights import local_weights
from papergraft.harness import Message, Offer, Profile, Tool, call_problems
from papergraft.harness.dialects import Text
from papergraft.ledger import Ledger
from papergraft.onboarding.projects import make_demo
from papergraft.project import Project
from support.capitals import roll_out
from support.projects import as_json, configure, git, shared_data
from support.replay import REPLIES, recorded, task_model
from support.scribe import job, scribe

pytestmark = pytest.mark.model


@pytest.mark.slow
def test_a_named_gguf_file_answers_and_obeys_our_grammar(project):
    (project / "mine.gguf").symlink_to(local_weights(LOCAL_MODELS["builtin"]))
    configure(project, "", models={"task": {"name": "mine.gguf"}}, workers=1)
    properties = {
        "size": {"enum": ['a "large" one', "é\\"]},
        "count": {"type": "integer"},
        "gift": {"type": "boolean"},
        "extras": {"type": "array", "items": {"enum": [1, 2]}},
        "anything": {},
        "box": {"type": "object", "properties": {"kg": {"type": ["number", "null"]}}},
    }
    tools = (
        Tool("order", "Order.", {"properties": properties, "required": ["size", "count"]}),
        Tool("browse", "Browse.", {"properties": properties}),
        Tool("leave"),
        Tool("note", "", {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
    )
    offer, settings = Offer(tools, constraint={}), {"temperature": 0, "max_tokens": 60}
    lesson = [Message("user", "Order 1."), Message("assistant", 'order(size="huge", count="one")')]
    messages = [*lesson, *lesson, Message("user", "Order 3.")]
    with closing(Gateway(Project.open(project), 0)) as gateway:
        model = gateway.conversation("task", "scope")

        def reply(request):
            return model.complete(settings | request)["choices"][0]["message"]

        question = {"role": "user", "content": "What is the capital of France?"}
        assert "Paris" in reply({"messages": [question]})["content"]
        again = gateway.conversation("task", "another trial")
        again.complete(settings | {"messages": [question]})
        assert again.keys == model.keys
        choice = Text().encode({}, messages, Offer(answers=("é", "no")), Profile(grammar=True))
        assert reply(choice)["content"] in ("é", "no")
        free, constrained = (
            Text().decode(reply(Text().encode({}, messages, offer, Profile(grammar=on))), offer)
            for on in (False, True)
        )
    assert call_problems(free.calls[0], tools)
    assert not call_problems(constrained.calls[0], tools), json.dumps(str(constrained))


@pytest.mark.slow
def test_a_prompt_is_read_once_though_its_rivals_come_between(project, caplog):
    configure(project, "", models={"task": {"name": "builtin"}}, workers=2)
    policy = "You answer questions about geography, in one short sentence. " * 8

    def ask(country):
        text = f"{policy}{f'We are travelling to {country} this year. ' * 12}What is its capital?"
        messages = [{"role": "user", "content": text}]
        return gateway.uncached("task", {"messages": messages, "temperature": 0, "max_tokens": 12})

    countries = ["France", "Japan", "Italy"]
    with closing(Gateway(Project.open(project), 0)) as gateway, ThreadPoolExecutor(2) as pool:
        first = list(pool.map(ask, countries))
        again = list(pool.map(ask, reversed(countries)))
    assert all(reply.cached_tokens < reply.input_tokens - 90 for reply in first)
    for reply, capital in zip(again, ["Rome", "Tokyo", "Paris"], strict=True):
        assert reply.cached_tokens == reply.input_tokens - 1
        assert capital in reply.response["choices"][0]["message"]["content"]
    assert "slower" not in caplog.text


@pytest.mark.slow
def test_granite_is_served_by_name_and_calls_tools_natively(project):
    model = {"name": "granite-4.0-350m", "request": {"temperature": 0, "max_tokens": 64}}
    environment = {"use": "depot.py:Depot", "settings": {"per_split": 2}}
    configure(project, "", models={"task": model}, environment=environment, workers=1)
    assert Project.open(project).config.profile.dialect == "native"
    assert as_json("evaluate", "--split", "evolve", cwd=project)["reward"] == 1


@pytest.mark.slow
def test_recorded_replies_turn_papers_into_modules_in_a_small_sweep_of_the_demo(
    tmp_path, server, monkeypatch
):
    # A trial would need the task model's replies to every draft. benchmarks/papers.py has those.
    monkeypatch.setattr(DraftTrials, "can_run", False)
    root = tmp_path / "demo"
    make_demo(root, seed=0)
    config = tomllib.loads((REPLIES / "papergraft.toml").read_text())
    for model in config["models"].values():
        model |= {"base_url": server.url, "timeout_seconds": 1800}
    config["papers"]["source"] = str(shared_data("pdfs"))
    # The recording's evolve split, with fewer episodes after it.
    config["splits"] = {"search": 0.05, "test": 0.6, "confirm": 0.05}
    config["search"] = {"episodes": 20}
    (root / "papergraft.toml").write_text(tomli_w.dumps(config))
    task = task_model()

    def model(request):
        if request["model"] != "relay":
            return task(request)
        return (scribe if job(request) == "reading" else recorded)(
            request
        )  # The brief is not recorded.

    server.model = model
    result = as_json("sweep", cwd=root)

    assert result["stages"] == list(STAGES)
    passed = [each for each in result["written"] if each["status"] == "passed"]
    assert len(passed) == len(result["written"])
    assert {each["origin"] for each in passed} == {"paper", "traces"}
    with closing(Ledger(root / ".papergraft")) as ledger:
        played = ledger.recent_episodes(1000)
    assert {episode["status"] for episode in played} == {"solved", "failed"}
    report = Path(result["report"]).read_text()
    assert "| The literature | " in report


@pytest.mark.long
def test_a_gain_with_the_real_model_is_confirmed_live_and_rolled_back_on_other_traffic(tmp_path):
    found = roll_out(tmp_path)
    sweep = found["sweep"]
    assert (sweep["promoted"], sweep["gate"]["base"]) == (True, 0)
    assert "probe.py" in git(tmp_path, "show", "--name-only", sweep["branch"])
    assert (found["as_gated"]["verdict"], found["shifted"]["verdict"]) == ("better", "worse")
