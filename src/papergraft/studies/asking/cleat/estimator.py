"""Which forks a history gets, and each one's share of the policy gradient.

The policy chooses from a menu of targets and PASS. Only a few targets are played, and the
controller favours some, so each is weighted by its probability over its chance of being played.
"""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from papergraft.studies.asking.modules.ask_controller import ROLLOUTS, chances, drawn

PASS = "PASS"


class Fork(NamedTuple):
    choice: str
    weight: float


class Outcome(NamedTuple):
    net: float
    of_replies: float  # The same, but for the cost of the fork's own question.
    prompt: object  # What the model was first sent. An answer without news leaves it as it was.


class Advantage(NamedTuple):
    """The advantages of a fork's choice and of its replies, each already weighted."""

    of_choice: float
    of_replies: float


def inclusion(prior: Sequence[float], values: Sequence[float]) -> list[float]:
    """Each target's chance of being played, as the guided one or for coverage."""
    guiding, coverage = chances(prior, values)
    places = range(len(prior))
    return [
        guiding[own]
        + sum(guiding[n] * coverage[own] / (1 - coverage[n]) for n in places if n != own)
        for own in places
    ]


def plan_forks(menu: dict[str, float], values: dict[str, float], rng: random.Random) -> list[Fork]:
    """The forks to play, from the policy's probabilities and the controller's values."""
    if not values:
        return [Fork(PASS, 1 / ROLLOUTS)] * ROLLOUTS
    targets, prior, worths = list(values), [menu[each] for each in values], list(values.values())
    included = {PASS: 1.0, **dict(zip(targets, inclusion(prior, worths), strict=True))}
    choices = [PASS, PASS, *drawn(targets, prior, worths, rng)]
    return [Fork(each, menu[each] / included[each] / choices.count(each)) for each in choices]


def advantages(forks: Sequence[Fork], outcomes: Sequence[Outcome]) -> list[Advantage]:
    """Each fork's advantages: its choice's over the other passes, and its replies' over zero.

    Most tokens of a failure were right, and a higher baseline has a small model unlearn them.
    Forks with one prompt are draws of one thing, so their replies pool their weights.
    """
    played, found = list(zip(forks, outcomes, strict=True)), []
    for own, (fork, outcome) in enumerate(played):
        passing = fmean(o.net for n, (f, o) in enumerate(played) if f.choice == PASS and n != own)
        pooled = fmean(f.weight for f, o in played if o.prompt == outcome.prompt)
        found.append(Advantage(fork.weight * (outcome.net - passing), pooled * outcome.of_replies))
    return found
