"""The crossover stage in simulated worlds, where each module's true effect is known."""

import random
from itertools import cycle
from statistics import fmean

import pytest

from papergraft.flows.stages.s6_crossover.breeding import Gene
from papergraft.flows.stages.s6_crossover.records import Inputs
from papergraft.flows.stages.s6_crossover.stage import run
from papergraft.harness.contracts import SLOTS

GENES = [Gene(id=f"{slot}{n}", module=f"{slot}{n}", slot=slot) for slot in SLOTS for n in range(2)]


def search(
    effects,
    genes=GENES,
    seed=0,
    episodes=600,
    status=lambda genome: "failed",
    metrics=lambda genome, luck: {},
    tasks=60,
    repeats=False,
    **more,
):
    plans = []

    def result(genome, task, trial):
        luck = random.Random(f"{seed}{task}/{0 if repeats else trial}").random()
        reward = float(luck < 0.3 + sum(effects.get(gene, 0) for gene in genome))
        ended = status(genome)
        reward = {"crashed": 0, "unscored": None}.get(ended, reward)
        usage = {"input_tokens": 50 if "context0" in genome else 100}
        return {
            "key": "",
            "task": task,
            "group": task,
            "status": ended,
            "reward": reward,
            "usage": usage,
            "metrics": metrics(genome, random.Random(f"{seed}{genome}{task}{trial}").random()),
        }

    def ask(service, request):
        plan = request["plan"]
        about = {"round": request["number"], "label": request["label"]}
        plans.extend({**r, "genome": tuple(r["genome"]), **about} for r in plan)
        return {
            "plan": plan,
            "results": [[result(r["genome"], *turn) for turn in r["turns"]] for r in plan],
        }

    names = [f"t{n}" for n in range(tasks)]
    return run(
        Inputs(genes=genes, tasks=names, episodes=episodes, rounds=16, seed=seed, **more), ask
    ), plans


@pytest.mark.parametrize("seed", range(4))
def test_it_combines_the_helpful_modules_within_its_budget(seed):
    found, plans = search({"tools0": 0.25, "workflow1": 0.25, "memory0": -0.25}, seed=seed)
    assert found.finalist == ("tools0", "workflow1")
    assert 0.1 < found.effects["tools0"].gain < 0.4
    assert sum(len(plan["turns"]) for plan in plans) <= 600


def test_modules_that_do_nothing_give_no_finalist_but_each_is_tried():
    found, _ = search({}, episodes=100)
    assert found.finalist is None
    assert all(effect.episodes for effect in found.effects.values())


def test_a_large_effect_is_not_shrunk_and_the_contributions_add_up_to_the_gain():
    found = [search({"tools0": 0.47}, seed=seed, episodes=300)[0] for seed in range(6)]
    assert fmean(each.effects["tools0"].gain for each in found) == pytest.approx(0.47, abs=0.08)
    both, _ = search({"tools0": 0.25, "workflow1": 0.25})
    assert sum(both.effects[gene].gain for gene in both.finalist) == pytest.approx(both.gain)


def test_a_small_search_finds_the_module_that_the_audit_points_to_and_says_what_it_lacked():
    genes = [
        Gene(id=f"g{n}", module=f"g{n}", slot=SLOTS[n % 5], relevance=n == 7) for n in range(24)
    ]
    found = [search({"g7": 0.47}, genes, seed, episodes=60)[0] for seed in range(6)]
    assert sum("g7" in (each.finalist or ()) for each in found) >= 5
    assert all(each.enough > 300 for each in found if each.finalist is None)
    assert search({}, episodes=600)[0].enough is None


@pytest.mark.parametrize("known", [True, False])
def test_a_harness_covers_the_tasks_before_it_repeats_one(known):
    for seed in range(4):
        found, plans = search(
            {"tools0": 0.23}, GENES[:2], seed, 100, tasks=30, repeats=True, deterministic=known
        )
        assert found.finalist == ("tools0",)
        plans = [plan for plan in plans if plan["label"].startswith("Round")]
        for genome in {plan["genome"] for plan in plans}:
            turns = [turn for plan in plans if plan["genome"] == genome for turn in plan["turns"]]
            tasks = [task for task, _ in set(map(tuple, turns))]
            assert len(set(tasks)) == (len(tasks) if known else min(30, len(tasks)))


def test_with_no_candidates_nothing_is_run():
    found, plans = search({}, genes=[])
    assert (found.finalist, plans) == (None, [])


def test_a_champions_entry_can_be_removed_replaced_or_kept():
    held = [
        Gene(id="harmful", module="harmful", slot="skills", in_champion=True),
        Gene(id="useful", module="useful", slot="tools", in_champion=True),
        Gene(id="stale", module="memory0", slot="memory", in_champion=True),
    ]
    found, plans = search({"harmful": -0.3, "useful": 0.2, "memory0": 0.3}, genes=held + GENES)
    assert set(found.finalist) & {"harmful", "useful", "stale", "memory0"} == {"useful", "memory0"}
    assert not any({"stale", "memory0"} <= set(plan["genome"]) for plan in plans)


def test_a_slot_never_holds_more_than_three():
    genes = [Gene(id=f"g{n}", module=f"g{n}", slot="tools") for n in range(6)]
    found, plans = search({gene.id: 0.15 for gene in genes}, genes=genes)
    assert max(len(plan["genome"]) for plan in plans) == len(found.finalist) == 3


def test_a_module_that_crashes_is_dropped_after_one_round():
    found, plans = search(
        {"tools0": 0.3}, status=lambda genome: "crashed" if "skills1" in genome else "failed"
    )
    assert (found.dropped, "tools0" in found.finalist) == ({"skills1": "crashed"}, True)
    assert {plan["round"] for plan in plans if "skills1" in plan["genome"]} == {1}


def test_unscored_episodes_are_counted_and_are_not_zeros():
    outages = cycle(["unscored", "unscored", "failed"])
    found, _ = search(
        {"tools0": 0.3}, status=lambda g: next(outages) if "tools0" in g else "failed"
    )
    assert (found.effects["tools0"].gain > 0.15, found.unscored > 100) == (True, True)


def test_the_plan_depends_only_on_the_seed_and_the_results():
    plans = [search({"tools0": 0.2}, seed=seed, episodes=100)[1] for seed in (1, 1, 2)]
    assert plans[0] == plans[1] != plans[2]


def test_a_module_that_only_saves_tokens_is_chosen_when_the_user_asks():
    assert search({}, cheaper={})[0].finalist == ("context0",)
    assert search({"context0": -0.3}, cheaper={})[0].finalist is None


def refusing(rises):
    return lambda genome, _: {"over_abstention": 0.4 + sum(rises.get(gene, 0) for gene in genome)}


@pytest.mark.slow
@pytest.mark.parametrize(("usual", "rise"), [(0, 0.1), (0.2, 0.4)])
def test_the_search_steers_round_harm_and_is_not_put_off_by_its_noise(usual, rise):
    def metrics(genome, luck):
        return {"harm": float(luck < usual + rise * ("tools0" in genome))}

    effects = {"tools0": 0.4, "memory0": 0.25}
    found = [search(effects, seed=seed, metrics=metrics)[0].finalist or () for seed in range(5)]
    assert not any("tools0" in finalist for finalist in found)
    assert sum("memory0" in finalist for finalist in found) >= 4


def test_a_gain_that_the_gate_would_veto_is_held_back_unless_another_module_pays_for_it():
    effects, rises = {"tools0": 0.4, "memory0": 0.25}, {"tools0": 0.3}
    found, _ = search(effects, metrics=refusing(rises), max_trade=0.1)
    assert (found.finalist, found.held_back) == (("memory0",), {"tools0": "over_abstention"})
    found, _ = search(effects, metrics=refusing(rises | {"skills0": -0.25}), max_trade=0.1)
    assert {"tools0", "memory0", "skills0"} <= set(found.finalist)
    assert found.trades["over_abstention"] == pytest.approx(0.05, abs=0.03)


def test_generations_share_what_may_be_traded():
    world = {"effects": {"tools0": 0.3}, "metrics": refusing({"tools0": 0.18}), "max_trade": 0.2}
    assert "tools0" in search(**world)[0].finalist
    assert search(**world, traded={"over_abstention": 0.18})[0].finalist is None


def test_the_published_strategy_runs_single_swaps_and_the_four_best_predicted_combinations():
    held = [Gene(id="old", module="old", slot="tools", in_champion=True)]
    effects = dict.fromkeys([gene.id for gene in GENES], -0.25)
    effects |= {"tools0": 0.3, "memory1": 0.2, "skills0": 0.1}
    found, plans = search(effects, genes=held + GENES, strategy="published")
    assert [len(plan["turns"]) for plan in plans] == [60 * 3] * (1 + 10 + 4)
    assert [plan["genome"] for plan in plans[:2]] == [("old",), ("tools0",)]
    assert [plan["genome"] for plan in plans[-4:-1]] == [
        ("tools0", "memory1", "skills0"),
        ("tools0", "memory1"),
        ("tools0", "skills0"),
    ]
    assert (found.finalist, found.retained) == (plans[-4]["genome"], True)
    assert search({}, strategy="published")[0].finalist is None
