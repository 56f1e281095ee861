"""The controller against never and always asking, with the built-in model on the vague desk.

Each harness is scored on the held-out tasks, net of questions. The controller is fitted on the
baseline, then used on a changed harness both as it is and refitted. Always asking puts one open
question, which the user answers in full, so it never asks about the wrong thing. Its answer is
folded into the request, just as the controller's is.
"""

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from papergraft.flows.candidates.library import library
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle, Entry
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result

sys.path.append(str(Path(__file__).parents[1]))
from builtin import folder, project

COST = 0.2
_RULE = """
from papergraft.harness import Card, Proposal
CARD = Card(name="rule", slot="workflow", mechanism="Asks once at the start, or never.")
class Module:
    def __init__(self, setup):
        self.inner = setup.inner
    def decide(self, step):
        if {always} and step.messages[-1].role == "user" and len(step.messages) == 2:
            return Proposal("Is there anything else that I need to know?")
        proposal = self.inner.decide(step)
        return Proposal("Done.") if "?" in proposal.text else proposal
"""
NEVER, ALWAYS = (Entry(_RULE.format(always=always)) for always in (False, True))
CONTRASTS = {
    "over_never": ("never", "controller"),
    "over_always": ("always", "controller"),
    "refitted_over_never": ("changed_never", "changed_refitted"),
    "refitted_over_always": ("changed_always", "changed_refitted"),
    "refitted_over_stale": ("changed_stale", "changed_refitted"),
}
# The built-in model cannot list what is missing, so it is not asked to.
CONTROLLER = {"list_with_model": False}


def vague_desk(root: Path, seed: int) -> Path:
    return project(
        root,
        seed,
        environment={"use": "desk", "settings": {"seed": seed, "vague": 0.5, "per_wording": 2}},
        clarification={"cap": 2, "cost": COST},
        limits={"steps": 6},
        candidates={"settings": {"ask_controller": CONTROLLER}},
    )


def measure(root: Path, seed: int, split: Any) -> dict[str, Any]:
    opened = Project.open(vague_desk(root, seed))
    inputs = SweepInputs.read(opened)
    with closing(Gateway(opened, NO_SWEEP)) as gateway:
        runner = BatchRunner(opened, gateway, NO_SWEEP)
        episodes = inputs.episodes(runner, inputs.champion, inputs.tasks)
        unfitted = Entry(library()["ask_controller"].source, CONTROLLER)
        change = episodes.fit(library()["grounded_values"], Bundle())
        first, refitted = (episodes.fit(unfitted, Bundle(base)) for base in ((), (change,)))
        harnesses = {
            "never": (NEVER,),
            "always": (unfitted, ALWAYS),
            "controller": (first,),
            "changed_never": (change, NEVER),
            "changed_always": (change, unfitted, ALWAYS),
            "changed_stale": (change, first),
            "changed_refitted": (change, refitted),
        }
        results = {
            name: runner.run(
                name, [Job(Bundle(entries), t, "held out") for t in inputs.split(split)]
            )
            for name, entries in harnesses.items()
        }
    return compared(results, CONTRASTS)


def compared(
    results: dict[str, list[Result]], contrasts: dict[str, tuple[str, str]]
) -> dict[str, Any]:
    nets = {
        name: [Trial(r.task, r.group, r.metrics.get("net_reward", 0)) for r in each]
        for name, each in results.items()
    }
    verdicts = {name: compare_trials(nets[a], nets[b], 0.05) for name, (a, b) in contrasts.items()}
    return {
        **{name: round(100 * verdict.gain, 1) for name, verdict in verdicts.items()},
        "p_values": {name: round(verdict.p_value, 4) for name, verdict in verdicts.items()},
        "tasks": len(next(iter(nets.values()))),
        "rows": {
            name: {
                "solved": round(100 * fmean(r.reward or 0 for r in each), 1),
                "questions": round(fmean(r.metrics.get("questions", 0) for r in each), 2),
                "needless_questions": round(fmean(map(_needless, each)), 2),
                "net": round(100 * fmean(trial.reward or 0 for trial in nets[name]), 1),
            }
            for name, each in results.items()
        },
    }


def _needless(result: Result) -> float:
    return 0 if result.metrics.get("vague") else result.metrics.get("questions", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["confirm", "search"], default="confirm")
    parser.add_argument("--keep", type=Path, help="a folder to leave the project in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as root:
        result = measure(root / f"asking-{options.seed}", options.seed, options.split)
    print(json.dumps({"seed": options.seed, **result}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
