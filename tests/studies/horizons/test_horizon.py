"""The horizon's estimators against scripted models whose habits are known, and decay in audits."""

import math
import random
import re
from xml.etree import ElementTree

import pytest

from papergraft.flows.stages.s1_audit.decay import decay, slips
from papergraft.flows.stages.s2_literature.queries import fixed_queries
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Message
from papergraft.sandbox.episodes.results import Result
from papergraft.studies.horizons.environment import Horizon
from papergraft.studies.horizons.measures import capacity, curves, self_conditioning
from support.projects import as_json, configure, git, make_project, papergraft, shared_data


def adder(accuracy, rng):
    """`accuracy` is given the share of earlier turns that were wrong, the keys and the turns."""

    def model(request):
        policy, *texts = (message["content"] for message in request["messages"])
        values = {word: int(n) for word, n in re.findall(r"(\w{5}): (-?\d+)", policy)}
        steps = [sum(values[key] for key in text.split(", ")) for text in texts[::2]]
        said = [0, *(int(re.search(r"-?\d+", text)[0]) for text in texts[1::2])]
        wrong = [b - a != step for a, b, step in zip(said, said[1:], steps, strict=False)]
        chance = accuracy(sum(wrong) / max(1, len(wrong)), texts[-1].count(",") + 1, len(steps))
        return {"content": f"<answer>{said[-1] + steps[-1] + (rng.random() >= chance)}</answer>"}

    return model


def player(world, model):
    def play(label, tasks, trials):
        results = []
        for task in tasks:
            session = world.start(task)
            messages = list(session.opening().messages)
            while messages[-1].role == "user":
                said = model({"messages": [message.to_json() for message in messages]})
                messages.append(Message("assistant", said["content"]))
                messages += session.respond(messages[-1])
            graded = vars(session.grade())
            results.append(Result(key="", task=task.id, group="", status="failed", **graded))
        return results

    return play


@pytest.mark.parametrize("accuracy", [0.8, 0.95])
def test_the_horizon_of_a_scripted_model_is_recovered(accuracy):
    world = Horizon(words=5, turns=40, sequences=200, examples=0, stop=True)
    play = player(world, adder(lambda *_: accuracy, random.Random(0)))
    found = curves([result.turns for result in play("", world.tasks(), 1)], 40)
    truth = math.log(0.5) / math.log(accuracy)
    assert found.low <= truth <= found.high
    assert found.horizon == pytest.approx(truth, rel=0.25)


@pytest.mark.slow
def test_the_interval_covers_the_truth_at_its_stated_rate():
    rng, truth, covered = random.Random(0), math.log(0.5) / math.log(0.7), 0
    for _ in range(100):
        found = curves([[rng.random() < 0.7 for _ in range(6)] for _ in range(30)], 6)
        covered += found.low <= truth <= (found.high or math.inf)
    assert covered >= 95
    assert curves([[True] * 5] * 20, 5, keys=3).model_dump(include={"horizon", "low", "high"}) == {
        "horizon": None,
        "low": 15,
        "high": None,
    }


@pytest.mark.parametrize(
    ("accuracy", "conditioned"),
    [(lambda wrong, *_: 0.95 - 0.6 * wrong, True), (lambda _, __, turns: 1 - turns / 40, False)],
    ids=["copies its errors", "only tires"],
)
def test_self_conditioning_is_told_from_the_length_of_the_context(accuracy, conditioned):
    world = Horizon(words=5, turns=13, sequences=60, examples=0)
    found = self_conditioning(player(world, adder(accuracy, random.Random(0))), world.tasks())
    assert found.conditioned == conditioned


def test_capacity_is_the_most_keys_that_a_turn_can_hold():
    world = Horizon(words=5, sequences=5)
    play = player(world, adder(lambda _, keys, __: keys <= 11, random.Random(0)))
    assert capacity(play, world.tasks()) == 11


def test_a_turn_follows_from_the_models_own_answer_and_thoughts_are_not_read():
    world = Horizon(words=2, values=(5, 5), turns=3, examples=0)
    session = world.start(world.tasks()[0])
    session.opening()
    for text in ("<think><answer>9</answer></think>5", "<answer>1,000</answer>", "It is 1005."):
        session.respond(Message("assistant", text))
    assert (session.grade().turns, session.grade().reward) == ([True, False, True], 1 / 3)


def test_the_command_runs_on_any_endpoint_with_thinking_off(project, server):
    server.model = adder(lambda _, keys, turns: keys == 1 and turns < 10, random.Random(0))
    options = ["--words", 9, "--values", 1, 9, "--turns", 5, "--sequences", 6, "--no-thinking"]
    found = as_json("horizon", *options, cwd=project)
    assert (found["horizon"], found["low"], found["high"], found["capacity"]) == (3.5, 3, 4, 1)
    assert [share["value"] for share in found["task_accuracy"]] == [1, 1, 1, 0, 0]
    assert server.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert "horizon 3.5" in "".join(ElementTree.parse(project / "horizon.svg").getroot().itertext())
    configure(project, server.url, environment={"use": "horizon", "settings": {"turns": 99}})
    assert "raise [limits] steps to 99" in papergraft("sweep", cwd=project, code=2).stderr


def episodes(chance, rng):
    """Hard episodes run longer, which must not pass for decay or for self-conditioning."""
    for _ in range(80):
        hard, erred = rng.random() < 0.5, [False]
        for turn in range(30 if hard else 6):
            erred.append(rng.random() < chance(turn + 1, erred[-1]) * (3 if hard else 1))
        yield erred[1:]


def test_the_audit_finds_where_decay_starts_and_seldom_invents_it():
    rng = random.Random(0)
    late = decay(list(episodes(lambda turn, _: 0.2 if turn > 10 else 0.02, rng)))
    assert late.onset in range(9, 15)
    assert decay(list(episodes(lambda _, erred: 0.3 if erred else 0.04, rng))).conditioned
    steady = [decay(list(episodes(lambda *_: 0.08, rng))) for _ in range(60)]
    assert sum(each.onset is not None for each in steady) <= 6
    assert sum(each.conditioned for each in steady) <= 6


def steady(rng, count, rate, ends):
    """`ends` is the chance that an error ends the episode."""
    for _ in range(count):
        erred, length = [], rng.randint(2, 16)
        while len(erred) < length and not (erred and erred[-1] and rng.random() < ends):
            erred.append(rng.random() < rate)
        yield erred


@pytest.mark.parametrize("ends", [0, 0.5, 1])
@pytest.mark.parametrize(("count", "rate"), [(30, 0.03), (30, 0.3), (120, 0.1)])
def test_a_steady_error_rate_raises_false_alarms_at_most_one_time_in_twenty(count, rate, ends):
    rng = random.Random(0)
    found = [decay(list(steady(rng, count, rate, ends))) for _ in range(100)]
    assert sum(each.onset is not None for each in found) <= 5
    assert sum(each.conditioned for each in found) <= 5


def test_a_last_call_with_no_result_is_neither_good_nor_bad():
    call = Message("assistant", calls=(Call("look", {}, "c"),))
    refusal = Message("tool", "Error: no such order", call_id="c")
    messages = [each.to_json() for each in (Message("user", "Look."), call, refusal, call)]
    assert slips(Trace(messages=messages, reward=0)) == [True]


def test_decay_in_real_traces_steers_the_queries():
    found = as_json("audit", shared_data("trajectories/tau-bench"))
    assert found["decay"]["onset"] == 6
    assert found["decay"]["after_error"] == [19, 69]
    assert fixed_queries(found["modes"])["context"]["long-horizon execution"] > 1


@pytest.mark.long
def test_a_sweep_gives_the_measured_horizon_to_a_window(tmp_path, server):
    def model(request):
        """It loses the thread once it is shown more than six turns."""
        texts = [message["content"] for message in request["messages"]]
        word = re.findall(r"Change to (\w+)|^(\w+)$", "\n".join(texts), re.M)[-1]
        return {"content": "".join(word) if len(texts) <= 14 else "lost"}

    server.model = model
    settings = {"task": "word", "turns": 16, "sequences": 40, "examples": 0}
    environment, candidates = (
        {"use": "horizon", "settings": settings},
        {"library": ["recent_window"]},
    )
    root = make_project(tmp_path, server.url, environment=environment, candidates=candidates)
    done = as_json("sweep", cwd=root)
    assert done["metrics"]["lasted"] == [7, 16]
    assert re.search(
        r"horizon = [789]\b", git(root, "show", f"{done['branch']}:harness/harness.toml")
    )
    assert "It starts to decay at turn" in (root / ".papergraft/sweep-1.md").read_text()
