"""Questions, forks, the controller and IN3."""

import json
import re
from itertools import count

import pytest

from papergraft.flows.candidates.library import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Call, Episode, Message, Proposal
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.voices import END_OF_NOTE, NOTE
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.hosts.fitting import fit_entry
from papergraft.sandbox.isolation.process import GuestFault
from papergraft.sandbox.tasks.loading import load_tasks
from papergraft.studies.asking.forks import ForkingTrainer
from papergraft.studies.asking.guest import Questions
from papergraft.studies.asking.modules.ask_controller import Estimate, estimate, fitted, value_of
from papergraft.studies.desk.environment import StudyDesk
from studies.clerk import Clerk
from support.bench import Agent, says
from support.projects import as_json, configure, git, make_project, module, shared_data

VAGUE = {"vague": 0.5}
ASKING = {"environment": {"use": "desk", "settings": VAGUE}, "clarification": {"cost": 0.2}}
QUESTION = Message("assistant", "What else do I need to know?")
ASKS_FIRST = 'return Proposal("Sure?") if len(step.messages) == 2 else self.inner.decide(step)'
DEAF = """
first = step.request["messages"][1]["content"]
kept = tuple(replace(m, text=first) if m.role == "user" else m for m in step.messages)
return self.inner.compose(replace(step, messages=kept))
"""


def fork(history, message=None, snapshot=None):
    return {"history": history, "trial": 0, "message": message, "snapshot": snapshot}


@pytest.fixture
def runner(project, server):
    """A function from settings to a runner and the tasks."""
    gateways = []

    def make(**sections):
        configure(project, server.url, **sections)
        gateways.append(Gateway(opened := Project.open(project), 0))
        return opened, BatchRunner(opened, gateways[-1], 0), load_tasks(opened)

    yield make
    for gateway in gateways:
        gateway.close()


def test_a_vague_request_hides_one_value_of_the_same_task():
    pairs = list(zip(StudyDesk(vague=1).tasks(), StudyDesk().tasks(), strict=True))
    hidden = [(vague.data, clear.data) for vague, clear in pairs if "hidden" in vague.data]
    assert len(hidden) > 140
    for vague, clear in hidden:
        assert (vague["intent"], vague["solution"]) == (clear["request"], clear["solution"])
        values = {str(value) for _, given in clear["solution"] for value in given.values()}
        before, after = (set(re.findall(r"\w+", data["request"])) for data in (clear, vague))
        assert values & before - after


def test_the_user_tells_only_what_is_asked_and_questions_are_capped_and_charged():
    desk = StudyDesk(vague=1)
    task = next(task for task in desk.tasks() if task.data.get("hidden") == "city")
    session = Questions(desk.start(task), cap=2, cost=0.25)
    replies = [session.respond(Message("assistant", q)) for q in ("How much?", "Where?", "Eh?")]
    assert [[m.text for m in r] for r in replies] == [
        [task.data["request"]],
        [task.data["intent"]],
        [],
    ]
    assert session.grade().metrics["net_reward"] == -0.5


@pytest.mark.parametrize(
    ("text", "asks"),
    [
        ("Which city? I need it to ship.", True),
        ("**Where to?**", True),
        ("Done. Track it at example.org/parcel?id=7", False),
        ('<?xml version="1.0"?><done/>', False),
        ("Cannot complete: who is Zed?", False),
    ],
)
def test_only_a_real_question_is_charged(text, asks):
    desk = StudyDesk(vague=1)
    session = Questions(desk.start(desk.tasks()[0]), cap=2, cost=0.25)
    session.respond(Message("assistant", text))
    assert session.grade().metrics["questions"] == asks
    assert (Proposal(text).kind == "question") == asks


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_fork_has_the_originals_world_user_and_count_of_questions(runner, server, snapshots):
    clerk, serial = Clerk(vague=1), count()

    def model(request):
        if request["model"] == "user":  # It never answers twice alike.
            return {"content": f"Answer {next(serial)}."}
        return clerk({"messages": [m for m in request["messages"] if "Answer" not in str(m)]})

    server.model = model
    models = {
        role: {"name": n, "base_url": server.url}
        for role, n in (("task", "clerk"), ("simulator", "user"))
    }
    world = {"use": "desk", "settings": {"vague": 1, "user": "model"}}
    project, run, tasks = runner(**ASKING | {"environment": world, "models": models})
    task = next(t for t in tasks if "hidden" not in t.data and len(t.data["solution"]) == 2)
    asks = Bundle((Entry(module(ASKS_FIRST)),))
    [first] = run.run("", [Job(asks, task, "p")])
    messages = project.ledger.transcript(first.key)["messages"]
    assert first.metrics["net_reward"] == 0.8
    done = Message("assistant", "Done.").to_json()
    forks = [
        fork(messages[:n], done, run.snapshot(first, n) if snapshots else None) for n in (4, 8)
    ]
    assert all((each["snapshot"] is not None) == snapshots for each in forks)
    early, late = run.run("", [Job(asks, task, "p", 1, each) for each in forks])
    assert (early.metrics["net_reward"], late.metrics["net_reward"]) == (-0.2, 0.8)
    assert project.ledger.transcript(early.key)["messages"] == [*messages[:4], done]


def test_a_world_that_replays_differently_is_unscored(runner):
    project, run, [task, *_] = runner(clarification={})
    [first] = run.run("", [Job(Bundle(), task, "p")])
    *history, result, _ = project.ledger.transcript(first.key)["messages"]
    changed = fork([*history, {**result, "content": "another result"}])
    [forked] = run.run("", [Job(Bundle(), task, "p", 0, changed)])
    assert (forked.status, "cannot fork" in forked.error) == ("unscored", True)


@pytest.mark.parametrize(
    ("branches", "named"),
    [("[(e, 2, None)] * 3", "more than 2 forks"), ("[(e, 1, None)]", "at a turn of the agent's")],
)
def test_forks_are_budgeted_and_checked(runner, server, branches, named):
    server.model = Clerk(**VAGUE)
    project, run, tasks = runner(**ASKING, fit={"forks": 2})
    top = f"def fit(training):\n    [e] = training.episodes\n    training.fork({branches})"
    entry, results = Entry(module(top=top)), run.run("", [Job(Bundle(), tasks[0], "p")])
    experience = ForkingTrainer(run, Bundle(), entry, {t.id: t for t in tasks}, "p").experience(
        results, None
    )
    with pytest.raises(GuestFault, match=named):
        fit_entry(entry, experience, project.config.fit, project.config.limits)


@pytest.mark.slow
@pytest.mark.long
def test_the_controller_asks_only_where_this_harness_can_use_the_answer(runner, server):
    server.model = Clerk(**VAGUE)
    project, run, tasks = runner(**ASKING, model={"request": {"temperature": 0}})
    evolve, held_out = ([t for t in tasks if t.split == name] for name in ("evolve", "confirm"))
    deaf = module(DEAF, slot="context")

    def fitted_on(*entries):
        results = run.run("", [Job(Bundle(entries), task, "p") for task in evolve])
        entry, config = library()["ask_controller"], project.config
        trainer = ForkingTrainer(run, Bundle(entries), entry, {t.id: t for t in evolve}, "p")
        return fit_entry(entry, trainer.experience(results, None), config.fit, config.limits)

    def net(*entries):
        results = run.run("", [Job(Bundle(entries), task, "q") for task in held_out])
        return sum(result.metrics["net_reward"] for result in results) / len(results)

    controller = fitted_on()
    assert net(controller) > max(net(), 0.8)  # Always asking nets 0.8 at best.
    assert (
        net(Entry(deaf), fitted_on(Entry(deaf))) == net(Entry(deaf)) > net(Entry(deaf), controller)
    )


@pytest.mark.long
def test_a_sweep_promotes_the_controller_on_reward_net_of_questions(tmp_path, server):
    server.model = Clerk(**VAGUE)
    settings = {"library": ["ask_controller"], "settings": {"ask_controller": {"questions": 1}}}
    model = {"request": {"temperature": 0}}
    root = make_project(tmp_path, server.url, **ASKING, candidates=settings, model=model)
    done = as_json("sweep", cwd=root)
    assert (done["promoted"], done["gate"]["objective"]) == (True, "net_reward")
    assert done["gate"]["new"] == pytest.approx(done["metrics"]["net_reward"][1])
    artifact = git(root, "show", f"{done['branch']}:harness/workflow/ask_controller.json")
    assert json.loads(artifact)["data"]["estimates"] > 50


def test_a_lucky_rollout_does_not_make_a_clear_request_worth_asking_about():
    """Half of the vague requests fail even when answered, and one clear one happens to gain."""

    def estimates(knows_news):
        vague = [Estimate(["<bias>", "usual"], w, True) for w in (0.8, -0.2) * 10]
        clear = [Estimate(["<bias>", "plain"], -0.2, not knows_news)] * 30
        lucky = [Estimate(["<bias>", "rare"], 0.8, not knows_news)] * 2
        return [*vague, *clear, *lucky]

    for knows_news in (True, False):
        weights = fitted(estimates(knows_news), {})
        assert value_of(weights, ["<bias>", "usual"]) > 0 > value_of(weights, ["<bias>", "plain"])
        assert (value_of(weights, ["<bias>", "rare"]) < 0) == knows_news


@pytest.mark.parametrize(("cost", "asks"), [(0.2, False), (0.02, True), (0, True)])
def test_a_slim_chance_of_news_is_worth_only_a_cheap_question(cost, asks):
    estimates = [Estimate(["<bias>"], 1 - cost, True)] * 10
    estimates += [Estimate(["<bias>"], -cost, False)] * 30
    assert (value_of(fitted(estimates, {}), ["<bias>"]) > 0) == asks


@pytest.mark.parametrize(
    ("answer", "used", "is_news"),
    [
        ("Renew book 7 for 14 days.", {}, True),
        ("A fortnight.", {"days": "fortnight"}, True),
        ("No, I think that book 7 is all.", {"book": 7}, False),
    ],
)
def test_an_answer_is_news_if_it_gives_a_value(answer, used, is_news):
    turns = Message("user", "Renew book 7."), QUESTION, Message("user", answer)
    rollout = Episode("", (*turns, says(Call("renew", used))), (), 1)
    assert estimate(1, "days", 2, [rollout], [rollout]).had_news == is_news


@pytest.mark.parametrize(
    ("answer", "seen"),
    [
        ("Renew book 7 for 14 days.", "Renew book 7 for 14 days."),
        (
            "Fourteen.",
            f"Renew book 7 for the usual time.\n\n{NOTE}\nDays:\n{END_OF_NOTE}\n\nFourteen.",
        ),
    ],
)
def test_an_answer_is_folded_into_the_request(answer, seen):
    agent, asked = Agent("ask_controller"), says(text="Could you tell me the days?")
    agent.step("Renew book 7 for the usual time.", asked, Message("user", answer))
    assert agent.texts[1:] == [seen]


@pytest.mark.parametrize(
    ("said", "asks"),
    [("Renew book 9.", True), ("Thanks, that is all", False), ("Do not renew book 9.", False)],
)
def test_the_controller_asks_only_about_requests_like_its_own(said, asks):
    agent = Agent(
        "ask_controller", artifact={"weights": {"<bias>": 1}, "requests": ["Renew book 7."]}
    )
    assert agent.step(said).text.endswith("?") == asks


@pytest.mark.slow
def test_always_asking_scores_88_on_in3_and_50_balanced(project, server):
    server.model = lambda _: QUESTION.to_json()
    found = as_json("in3", "--data", shared_data("in3"), cwd=project)
    assert (found["tasks"], found["accuracy"], found["balanced_accuracy"]) == (108, 95 / 108, 0.5)
    assert "missing_details" not in json.dumps(server.requests)
