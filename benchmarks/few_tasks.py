"""Years of a team with 40 tasks at first, 20 more a month, and an agent that solves 88%.

The years are simulated through the product's own rules: its splits, its choice of trials, its test,
and its rules for dropping and replacing a change. The first month's episodes are counted in a real
sweep, with default settings and scripted models.
"""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from capable import Capable
from outside import set_up

from builtin import papergraft
from papergraft.config import Gate, Splits
from papergraft.flows.stats.accumulating import Accumulated, is_far_better, trials_for
from papergraft.flows.stats.power import MIN_REPEATED
from papergraft.harness import Json
from support.few_tasks import IDLE, MENDING, RULE, make_team, models
from support.projects import git, shared_data
from support.server import ModelServer
from tasksets import intents

FIRST, MONTHLY, SOLVED, GAIN = 40, 20, 0.88, 0.1
PORT = 8790  # A model's address is part of its replies' keys, so a run resumes on the same one.
ALPHA = Gate().alpha


@dataclass
class Frozen:
    chances: np.ndarray  # Of solving each task.
    differences: list[float] = field(default_factory=list)


def chances_of(agent: str, gain: float, draws: np.ndarray) -> np.ndarray:
    """A steady agent always fails the same tasks. A noisy one may fail any."""
    return (
        (draws < SOLVED + gain).astype(float)
        if agent == "steady"
        else np.full(len(draws), SOLVED + gain)
    )


def draft(agent: str, gain: float, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draft with no gain still differs: for a steady agent, it fails other tasks as often."""
    if gain or agent == "noisy":
        return chances_of(agent, gain, draws)
    return chances_of(
        agent, 0, np.where(rng.random(len(draws)) < 0.5, draws, rng.random(len(draws)))
    )


def promoted_in(
    agent: str, gain: float, drafts_monthly: bool, rng: np.random.Generator
) -> int | None:
    """The month, counted from 1. A draft is frozen only once it has helped in a trial."""
    draws = rng.random(FIRST + 11 * MONTHLY)
    champion, is_evolve = chances_of(agent, 0, draws), rng.random(len(draws)) < Splits().evolve
    unspent, frozen, new = np.ones(len(draws), bool), None, draft(agent, gain, draws, rng)
    for month in range(1, 13):
        has_arrived = np.arange(len(draws)) < FIRST + MONTHLY * (month - 1)
        evolve = np.flatnonzero(has_arrived & is_evolve)
        # Each month's audit repeats the last one's tasks, and the plan is made after it.
        is_measured = month > 1 and is_evolve[: FIRST + MONTHLY * (month - 2)].sum() >= MIN_REPEATED
        trials = trials_for(1.0 if agent == "noisy" and is_measured else None)

        def standing(change: Frozen, fresh: np.ndarray, trials: int = trials) -> str:
            old, now = (rng.binomial(trials, c[fresh]) / trials for c in (champion, change.chances))
            change.differences += list(now - old)
            unspent[fresh] = False
            if not change.differences:
                return "waiting"
            return Accumulated.of(np.array(change.differences), 1).standing(ALPHA)

        if frozen and (found := standing(frozen, has_arrived & unspent)) != "waiting":
            if found == "confirmed":
                return month
            frozen, new = None, new if drafts_monthly else None
        new = draft(agent, gain, draws, rng) if drafts_monthly else new
        if new is None or (frozen and new is frozen.chances) or not len(evolve):
            continue
        solved = rng.random(len(evolve)) < champion[evolve]
        lead = np.mean(rng.random(len(evolve)) < new[evolve]) - solved.mean()
        if frozen:
            its = (rng.random(len(evolve)) < frozen.chances[evolve])[~solved].sum() / len(evolve)
        if is_far_better(lead, its, len(evolve)) if frozen else lead > 0:
            frozen, unspent[evolve] = Frozen(new), False
            if standing(frozen, has_arrived & unspent) == "confirmed":
                return month
    return None


def share(years: int, months: int, *world: object) -> float:
    rng = np.random.default_rng(0)
    found = (promoted_in(*world, rng) for _ in range(years))
    return sum(month is not None and month <= months for month in found) / years


def first_month() -> Json:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ModelServer(models([IDLE, MENDING]))) as server,
    ):
        root = make_team(Path(folder), server.url, candidates={"editable": ["prompt.txt"]})
        sweep = papergraft("sweep", "-C", root)
        diff = git(root, "diff", f"main...{sweep['unconfirmed']['branch']}")
    return {"first_month_episodes": sweep["episodes"], "mending_edit_is_on_a_branch": RULE in diff}


def real_months(root: Path, live: str | None) -> list[Json]:
    """A local model on SNIPS's intents, whose prompt a capable model's recorded replies edit."""
    tasks, months = intents(shared_data("tasksets")), []
    config = set_up(root, tasks, "granite-4.0-350m", seed=0)
    rows = (root / "tasks.jsonl").read_text().splitlines()
    (root / "prompt.txt").write_text(tasks.environment["system"] + "\n")
    (root / "none.jsonl").touch()
    capable = Capable("intents-months", tasks.rows, live)
    with closing(ModelServer(capable, PORT)) as server:
        config["models"]["research"] = {
            "name": "capable",
            "base_url": server.url,
            "timeout_seconds": 1800,
        }
        config["environment"] = {"tasks": "tasks.jsonl", "system_file": "prompt.txt"}
        config["candidates"] = {"library": False, "editable": ["prompt.txt"]}
        config["papers"] = {"source": "none.jsonl"}
        (root / "papergraft.toml").write_text(tomli_w.dumps(config))
        git(root, "add", "prompt.txt", "papergraft.toml")
        git(root, "commit", "--allow-empty", "-m", "Add the prompt")
        for count in range(FIRST, len(rows) + 1, MONTHLY):
            (root / "tasks.jsonl").write_text("\n".join(rows[:count]))
            sweep = papergraft("sweep", "-C", root)
            told = ("episodes", "promoted", "edits", "unconfirmed", "gate", "notices")
            months.append({"tasks": count, **{name: sweep[name] for name in told}})
            months[-1]["unmatched_replies"] = capable.unmatched
            if sweep["promoted"]:
                break
    return months


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=2000)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--real", type=Path, metavar="DIR", help="instead, sweep a local model there"
    )
    parser.add_argument("--live", metavar="URL", help="a model that writes any missing replies")
    options = parser.parse_args()
    if options.real:
        print(
            json.dumps(
                real_months(options.real.absolute(), options.live),
                indent=None if options.json else 2,
            )
        )
        return
    rows = {
        agent: {
            "gain_in_six_months": share(options.years, 6, agent, GAIN, False),
            "gain_in_a_year": share(options.years, 12, agent, GAIN, False),
            "no_gain": share(options.years, 12, agent, 0, False),
            "no_gain_with_a_draft_each_month": share(options.years, 12, agent, 0, True),
        }
        for agent in ("steady", "noisy")
    }
    false = [row[name] for row in rows.values() for name in row if name.startswith("no_gain")]
    result = {
        "promoted_in_six_months": min(row["gain_in_six_months"] for row in rows.values()),
        "false_promotions_a_year": max(false),
        **first_month(),
        "rows": rows,
    }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
