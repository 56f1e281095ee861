"""The built-in model on SteerBench-Work, with and without the evidence gate, and on IN3."""

import argparse
import json
import os
from pathlib import Path

from builtin import alone, folder, papergraft, project

DATA = Path(os.environ.get("PAPERGRAFT_DATA", "."))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steerbench", type=Path, default=DATA / "steerbench")
    parser.add_argument("--in3", type=Path, default=DATA / "in3")
    parser.add_argument("--trials", type=int, default=1, help="the model is deterministic")
    parser.add_argument("--keep", type=Path, help="a folder to leave the project in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as kept:
        root = project(kept / "judgement", 0, environment={"use": "desk"})
        score = ["steering", "score", "-C", root, "--data", options.steerbench]
        score += ["--trials", options.trials]
        result = {
            "baseline": papergraft(*score),
            "evidence_gate": papergraft(*score, alone(root, "evidence_gate")),
            "in3": papergraft("in3", "-C", root, "--data", options.in3),
        }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
