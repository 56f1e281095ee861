"""CLEAT's estimator, in worlds so small that every draw and every rollout can be listed."""

import math
import random
from itertools import permutations, product

import numpy as np
import pytest
from scipy.special import expit, softmax

from papergraft.studies.asking.cleat.estimator import (
    PASS,
    Outcome,
    advantages,
    inclusion,
    plan_forks,
)


class Draws:
    """Stands for a random source. It gives the set answers, and notes how likely they were."""

    def __init__(self, answers):
        self.answers, self.chance = iter(answers), 1

    def choices(self, options, weights):
        answer = next(self.answers)
        self.chance *= weights[options.index(answer)] / sum(weights)
        return [answer]


class World:
    """The policy picks from the menu, and then writes one of two tokens.

    Only the answers to "a" and "c" hold news. The other choices lead to the passes' prompt.
    """

    def __init__(self, seed, count):
        rng = np.random.default_rng(seed)
        self.choices = [PASS, *"abcd"[:count]]
        self.logits = rng.normal(size=(2, count + 1))  # The menu's, and each prompt's token's.
        self.prompts = [n if choice in ("a", "c") else 0 for n, choice in enumerate(self.choices)]
        self.rewards = rng.uniform(0, 1, size=(count + 1, 2))[self.prompts]
        self.returns = self.rewards - [[0.2 * (choice != PASS)] for choice in self.choices]
        self.values = dict(zip(self.choices[1:], rng.normal(0, 0.1, count), strict=True))

    def expected_return(self, logits):
        second = expit(logits[1])[self.prompts]
        return softmax(logits[0]) @ (
            (1 - second) * self.returns[:, 0] + second * self.returns[:, 1]
        )

    def true_gradient(self):
        steps = 1e-6 * np.eye(self.logits.size).reshape(-1, *self.logits.shape)
        rises = [
            self.expected_return(self.logits + s) - self.expected_return(self.logits - s)
            for s in steps
        ]
        return np.reshape(rises, self.logits.shape) / 2e-6

    def plans(self):
        menu = dict(zip(self.choices, softmax(self.logits[0]), strict=True))
        for answers in permutations(self.values, min(2, len(self.values))):
            forks = plan_forks(menu, self.values, draws := Draws(answers))
            yield draws.chance, forks

    def mean_estimate(self, reweighted=lambda fork: fork):
        total, second = np.zeros_like(self.logits), expit(self.logits[1])[self.prompts]
        for (chance, forks), tokens in product(self.plans(), product((0, 1), repeat=5)):
            played = [(self.choices.index(f.choice), t) for f, t in zip(forks, tokens, strict=True)]
            chance *= math.prod(second[n] if token else 1 - second[n] for n, token in played)
            outcomes = [
                Outcome(self.returns[n, token], self.rewards[n, token], self.prompts[n])
                for n, token in played
            ]
            gains = advantages(list(map(reweighted, forks)), outcomes)
            for (n, token), gain in zip(played, gains, strict=True):
                score = np.zeros_like(total)
                score[0] -= softmax(self.logits[0])
                score[0, n] += 1
                score[1, self.prompts[n]] = token - second[n]
                total += chance * np.array(gain)[:, None] * score
        return total


@pytest.mark.parametrize(("seed", "targets"), list(product(range(3), range(5))))
def test_the_estimate_is_the_true_gradient_on_average(seed, targets):
    world = World(seed, targets)
    assert sum(chance for chance, _ in world.plans()) == pytest.approx(1)
    assert world.mean_estimate() == pytest.approx(world.true_gradient(), abs=1e-8)


def test_it_is_biased_without_the_inclusion_weights():
    world = World(0, 4)
    menu = dict(zip(world.choices, softmax(world.logits[0]), strict=True))
    naive = world.mean_estimate(lambda fork: fork._replace(weight=menu[fork.choice] / 2))
    assert naive != pytest.approx(world.true_gradient(), abs=1e-3)


def test_replies_are_not_blamed_for_a_wasted_question():
    forks = plan_forks({PASS: 0.4, "a": 0.3, "b": 0.3}, {"a": 1, "b": 0}, random.Random(0))
    outcomes = {
        PASS: Outcome(0, 0, "vague"),
        "a": Outcome(0.8, 1, "clear"),
        "b": Outcome(-0.2, 0, "vague"),
    }
    gains = advantages(forks, [outcomes[fork.choice] for fork in forks])
    assert [np.sign(gain).tolist() for gain in gains] == [[0, 0], [0, 0], [1, 1], [1, 1], [-1, 0]]


def test_two_targets_are_played_and_the_controllers_favourite_nearly_always_is():
    rng = random.Random(0)
    for count in range(2, 7):
        prior = [rng.random() for _ in range(count)]
        chances = inclusion(prior, [1, *[0] * (count - 1)])
        assert (sum(chances), chances[0] > 0.99, min(chances) > 0.02) == (pytest.approx(2), 1, 1)
