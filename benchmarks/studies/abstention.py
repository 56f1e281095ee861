"""Co-evolution on the varied desk with the built-in model, beside evolution on fixed pairs.

Both have the same rounds and search episodes. The fixed run starts with as many pairs as
co-evolution can end with. Gains are in points, on pairs made from the desk's reserve wordings.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from papergraft.flows.sweep.results import read_result
from papergraft.project import Project

sys.path.append(str(Path(__file__).parents[1]))
from builtin import folder, papergraft, project, share_replies

ROUNDS, START, BATCH, VALIDATION, EPISODES = 3, 6, 4, 30, 540
LIBRARY = ["precondition_check", "open_references", "grounded_values", "decompose"]
UNSEEN = ("hold", "queue", "outage")  # By seed. None of them looks like an error.


def run(root: Path, seed: int, batch: int) -> dict[str, Any]:
    start, unseen = START if batch else START + BATCH * (ROUNDS - 1), UNSEEN[seed % len(UNSEEN)]
    pairs = {"start": start, "validation": VALIDATION, "batch": batch, "unseen": unseen}
    project(
        root,
        seed,
        environment={"use": "desk", "settings": {"seed": seed, "varied": True, "reserve": True}},
        abstention={"rounds": ROUNDS, **pairs},
        candidates={"library": LIBRARY},
        search={"episodes": EPISODES},
        limits={"steps": 6},
    )
    if not batch:
        share_replies(root.with_name(f"coevolved-{seed}"), root)
    done = papergraft("coevolve", "-C", root)
    ledger = Project.open(root).ledger
    [sweep] = [row for row in ledger.sweeps() if row.id == done["sweep"]]
    decision = read_result(ledger, sweep).decision
    gains = {f"{name}_gain": 100 * (new - old) for name, (old, new) in done["metrics"].items()}
    return {
        **{
            name: round(gains.get(name, 0), 1) for name in ("abstain_gain", "act_gain", "pair_gain")
        },
        "unseen": unseen,
        "unseen_abstain": [
            a.abstain.get(unseen) for a in (decision.champion, decision.finalist) if a
        ],
        **{name: done[name] for name in ("promoted", "added", "episodes", "metrics", "gate")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-fixed", action="store_true", help="leave out the run on fixed pairs")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as root:
        result = run(root / f"coevolved-{options.seed}", options.seed, BATCH)
        if not options.no_fixed:
            result["fixed"] = run(root / f"fixed-{options.seed}", options.seed, 0)
            result["over_fixed"] = round(result["pair_gain"] - result["fixed"]["pair_gain"], 1)
    print(json.dumps({"seed": options.seed, **result}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
