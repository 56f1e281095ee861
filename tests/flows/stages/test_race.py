"""The search that compares harnesses task by task, on agents whose every outcome is known."""

import random
from collections import Counter

import pytest

from papergraft.flows.stages.s6_crossover import stage
from papergraft.flows.stages.s6_crossover.breeding import Gene
from papergraft.flows.stages.s6_crossover.records import Inputs
from papergraft.harness.contracts import SLOTS

TASKS = range(80)
FAILED = range(24)


class Agent:
    """Each module acts on some tasks. It may fix or break those, and otherwise changes nothing."""

    def __init__(self, **modules):
        self.modules, self.played, self.requests = modules, [], set()

    def acts(self, gene, task):
        return any(task in self.modules[gene].get(part, ()) for part in ("acts", "fixes", "breaks"))

    def result(self, genome, task):
        self.played.append((genome, task))
        self.requests.add((task, *(gene for gene in genome if self.acts(gene, task))))
        modules = [self.modules[gene] for gene in genome]
        solved = task not in FAILED or any(task in each.get("fixes", ()) for each in modules)
        solved &= not any(task in each.get("breaks", ()) for each in modules)
        result = {"status": "solved" if solved else "failed", "reward": float(solved)}
        if any(each.get("crashes") for each in modules):
            result = {"status": "crashed", "reward": 0}
        if any(task in each.get("outages", ()) for each in modules):
            result = {"status": "unscored", "reward": None}
        harm = any(task in each.get("harms", ()) for each in modules)
        names = {"key": str(task), "task": str(task), "group": str(task)}
        return {**names, **result, "metrics": {"harm": float(harm)}}

    def ask(self, service, asked):
        if service == "left alone":
            return [key for key in asked["episodes"] if not self.acts(asked["gene"], int(key))]
        before = len(self.requests)
        results = [
            [self.result(tuple(run["genome"]), int(task)) for task, _ in run["turns"]]
            for run in asked["plan"]
        ]
        return {"plan": asked["plan"], "results": results, "calls": len(self.requests) - before}

    def search(self, seed=0, episodes=640, paid=400, evolve=()):
        genes = [
            Gene(id=name, module=name, **{"slot": SLOTS[n % 5], **module.get("gene", {})})
            for n, (name, module) in enumerate(self.modules.items())
        ]
        sizes = {"episodes": episodes, "paid": paid, "rounds": 16}
        tasks = {"tasks": [str(t) for t in TASKS if t not in evolve], "evolve": [*map(str, evolve)]}
        inputs = Inputs(genes=genes, seed=seed, races=True, **tasks, **sizes)
        return stage.run(inputs, self.ask)


def reshuffling(seed):
    """It acts everywhere, and breaks more than it fixes."""
    rng = random.Random(seed)
    return {"acts": TASKS, "fixes": rng.sample(FAILED, 3), "breaks": rng.sample(TASKS[24:], 7)}


@pytest.mark.parametrize("seed", range(10))
def test_narrow_winners_are_found_among_many_that_only_reshuffle(seed):
    agent = Agent(
        **{f"noise{n}": reshuffling(10 * seed + n) for n in range(8)},
        first={"fixes": range(5), "acts": range(20, 30)},
        second={"fixes": range(6, 10), "breaks": [70]},
        idle={"acts": range(10, 40)},
        elsewhere={"acts": range(50, 60)},
    )
    found = agent.search(seed)
    assert set(found.finalist) == {"first", "second"} and found.gain == pytest.approx(8 / 80)
    assert found.effects["first"].gain == pytest.approx(5 / 80)
    assert len(agent.requests) <= 408
    assert not any("elsewhere" in genome for genome, _ in agent.played), "it acts on no failure"
    assert found.no_use == ["elsewhere"]
    for genome, task in agent.played:
        assert not genome or any(agent.acts(gene, task) for gene in genome)


@pytest.mark.parametrize("seed", range(5))
def test_evolve_tasks_count_only_for_a_module_that_has_never_seen_them(seed):
    evolve = range(12)
    agent = Agent(
        unfitted={"fixes": range(6), "breaks": [70], "gene": {"knows_evolve": False}},
        memorising={"fixes": evolve, "acts": TASKS},
        written={"fixes": range(6, 18)},
        bystander={"acts": evolve, "gene": {"knows_evolve": False}},
    )
    found = agent.search(seed, evolve=evolve)
    assert set(found.finalist) == {"unfitted", "written"}
    on_evolve = {gene for genome, task in agent.played if task in evolve for gene in genome}
    assert on_evolve == {"unfitted", "bystander"}
    assert found.effects["unfitted"].gain == pytest.approx(5 / 80)
    assert found.effects["written"].gain == pytest.approx(6 / 68)


def test_no_evolve_task_is_played_if_every_candidate_knows_them():
    agent = Agent(written={"fixes": range(18)})
    agent.search(evolve=range(12))
    assert min(task for _, task in agent.played) == 12


def test_a_change_leaves_when_a_later_one_does_its_job():
    agent = Agent(narrow={"fixes": range(2)}, broad={"fixes": range(14), "acts": TASKS})
    assert agent.search().finalist == ("broad",)
    assert any(genome == ("narrow",) for genome, _ in agent.played)


def test_an_edit_goes_before_a_module_that_does_the_same():
    same = {"fixes": range(12), "acts": TASKS}
    agent = Agent(module=same, edit={**same, "gene": {"slot": "edits"}})
    assert agent.search().finalist == ("edit",)


def test_a_small_gain_that_reshuffles_many_tasks_does_not_join_a_clear_one():
    wide = {"acts": TASKS, "fixes": range(9, 19), "breaks": range(30, 36)}
    assert Agent(wide=wide).search().finalist == ("wide",)
    assert Agent(clear={"fixes": range(9)}, wide=wide).search().finalist == ("clear",)


def test_two_fixed_tasks_are_enough_only_for_a_change_that_touches_few():
    assert Agent(narrow={"fixes": [0, 1], "acts": range(30, 40)}).search().finalist == ("narrow",)
    for task in FAILED[1:]:
        assert Agent(broad={"fixes": [0, task], "acts": TASKS}).search().finalist is None


@pytest.mark.parametrize("fixed, broken", [(1, 0), (2, 1)])
@pytest.mark.parametrize("seed", range(5))
def test_a_lead_that_luck_often_gives_neither_wins_nor_joins_a_winner(fixed, broken, seed):
    slight = {"fixes": range(fixed), "breaks": range(70, 70 + broken), "acts": range(18, 30)}
    assert Agent(slight=slight).search(seed).finalist is None
    assert Agent(clear={"fixes": range(5, 18)}, slight=slight).search(seed).finalist == ("clear",)


def test_a_slight_lead_does_not_win_because_the_episodes_ran_out():
    for episodes in range(4, 120):
        agent = Agent(slight={"fixes": [0], "acts": range(24)})
        assert agent.search(episodes=episodes).finalist is None
        agent = Agent(slight={"fixes": [0, 1], "acts": TASKS})
        assert agent.search(episodes=320, paid=episodes + 80).finalist is None


def test_a_champions_module_that_does_harm_is_taken_out():
    found = Agent(old={"breaks": range(30, 60), "gene": {"in_champion": True}}).search()
    assert found.finalist == () and found.effects["old"].gain == pytest.approx(-30 / 80)


def test_crashes_losses_and_harm_are_named_and_never_chosen():
    agent = Agent(
        crasher={"acts": TASKS, "crashes": True},
        breaker={"acts": TASKS, "breaks": TASKS},
        reckless={"fixes": range(20), "harms": range(20)},
    )
    found = agent.search()
    assert found.finalist is None and found.held_back == {"reckless": "harm"}
    assert found.dropped == {"crasher": "crashed", "breaker": "harmful"}


def test_an_outage_is_no_evidence_and_is_not_played_for_ever():
    agent = Agent(lucky={"fixes": range(10), "outages": range(10)})
    assert agent.search().finalist is None
    assert max(Counter(agent.played).values()) == 1


@pytest.mark.parametrize("episodes", [1, 20, 100])
def test_it_keeps_to_its_episodes_and_says_when_they_were_too_few(episodes):
    agent = Agent(**{f"noise{n}": reshuffling(n) for n in range(30)})
    found = agent.search(episodes=episodes)
    assert found.episodes <= episodes and not found.settled
    assert found.finalist or found.enough > episodes
