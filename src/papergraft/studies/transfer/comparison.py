"""One harness on several models: can a cheaper model with it stand in for a dearer one without?"""

from itertools import permutations
from statistics import fmean

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.operations.evaluate import find_harness, score_harness
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.studies.measuring import with_model

MARGIN = 0.05


class Row(Record):
    model: str
    harness: bool
    reward: float | None
    metrics: dict[str, float]
    cost: float | None  # Of an episode. None if the model has no prices.
    tokens: float
    seconds: float


class Swap(Record):
    """The `cheap` model with the harness, against the `dear` one without."""

    cheap: str
    dear: str
    saving: float
    gain: float
    low: float
    high: float
    matches: bool  # A loss of MARGIN or more is ruled out.


class Transfer(Record):
    rows: list[Row]
    swaps: list[Swap]


def compare_models(project: Project, harness: str | None, split: str, trials: int) -> Transfer:
    config, bundle = project.config, find_harness(project, harness)
    others = dict(config)["transfer"]
    if not others or "task" in others:
        raise InputError(
            "Add a table such as [transfer.small] for each other model, with the keys of "
            '[models.task]. Name none of them "task".'
        )
    if not bundle.entries:
        raise InputError("This harness is the baseline. Name a folder or branch that has modules.")
    rows, played, start = {}, {}, project.ledger.spend(NO_SWEEP)
    for name, model in {"task": config.models.task, **others}.items():
        for arm in (Bundle(), bundle):
            summary, results = score_harness(with_model(project, model, start), arm, split, trials)
            key, priced = (name, arm is bundle), model.input_price or model.output_price
            played[key] = [Trial(r.task, r.group, r.reward) for r in results]
            rows[key] = Row(
                model=name,
                harness=arm is bundle,
                reward=summary["reward"],
                metrics=summary["metrics"],
                cost=fmean(result.cost for result in results) if priced else None,
                tokens=fmean(result.tokens for result in results),
                seconds=fmean(result.seconds for result in results),
            )
    swaps = []
    for cheap, dear in permutations(["task", *others], 2):
        less, more = rows[cheap, True].cost, rows[dear, False].cost
        if less is not None and more and less < more:
            sides = played[dear, False], played[cheap, True]
            found = compare_trials(*sides, config.gate.alpha).model_dump(
                include={"gain", "low", "high"}
            )
            sure = found["low"] > -MARGIN
            swaps.append(
                Swap(cheap=cheap, dear=dear, saving=1 - less / more, matches=sure, **found)
            )
    return Transfer(rows=list(rows.values()), swaps=swaps)
