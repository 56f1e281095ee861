"""Sweeps of SteerBench-Work and IN3, each scored on its held-out tasks beside constant answers.

`transfer` then measures the harness that the IN3 sweep proposed on the other local models.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks

sys.path.append(str(Path(__file__).parents[1]))
from builtin import folder, papergraft, project

DATA = Path(os.environ.get("PAPERGRAFT_DATA", ".")).absolute()
# For each study: its data, the label that its two constant answers give, and its rivals.
STUDIES = {
    "steering": ("steerbench", "proceed", ["worked_examples", "evidence_gate"]),
    "in3": ("in3", "vague", ["worked_examples"]),
}
EPISODES = 120
MODELS = ("smollm2-135m", "smollm2-360m", "smollm2-1.7b")
REQUEST = {"temperature": 0, "max_tokens": 32}


def measure(root: Path, use: str, model: str, seed: int) -> dict[str, Any]:
    data, label, library = STUDIES[use]
    project(
        root,
        seed,
        model=model,
        environment={"use": use, "data": [str(DATA / data)]},
        candidates={"library": library},
        search={"episodes": EPISODES},
        transfer={name: {"name": name, "request": REQUEST} for name in MODELS if name != model},
    )
    swept = papergraft("sweep", "-C", root)
    held_out = [t.data[label] for t in load_tasks(Project.open(root)) if t.split == "confirm"]
    share = 100 * sum(held_out) / len(held_out)
    errors = [rates for name, rates in swept["metrics"].items() if name != "unparseable"]
    return {
        "held_out": len(held_out),
        "constant_answers": [round(share, 1), round(100 - share, 1)],
        # Before and after. An unparseable reply counts as neither error.
        "balanced_accuracy": [round(100 - 50 * sum(side), 1) for side in zip(*errors, strict=True)],
        **{
            name: swept[name]
            for name in ("promoted", "branch", "added", "episodes", "metrics", "gate")
        },
    }


def transfer(root: Path, model: str, seed: int) -> Any:
    branch = measure(root, "in3", model, seed)["branch"]
    if not branch:
        raise SystemExit("The IN3 sweep proposed no harness, so there is nothing to transfer.")
    return papergraft("transfer", branch, "-C", root, "--split", "confirm")["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    studies = [*STUDIES, "transfer"]
    parser.add_argument("--studies", nargs="+", default=studies, choices=studies)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as kept:
        result = {
            use: measure(kept / f"{use}-{options.model}", use, options.model, options.seed)
            for use in STUDIES
            if use in options.studies
        }
        if "transfer" in options.studies:
            root = kept / f"in3-{options.model}"
            result["transfer"] = transfer(root, options.model, options.seed)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
