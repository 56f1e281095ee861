"""The built-in model's decay and self-conditioning, and what a sweep does to its horizon.

The sweep has its own sequences. Horizons are then measured on others, for the baseline and for
the harness that the sweep leaves: its proposal, or the baseline again if it has none. The window is
measured too, whether or not it was chosen. A horizon beyond the run counts as the run's length.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))
from builtin import alone, folder, papergraft, project

SETTINGS = {"task": "word", "words": 20, "keys": 2, "turns": 30, "sequences": 80, "stop": True}
LIBRARY = ["recent_window", "summary_restart", "attentive_queries", "split_turns"]


def measure(root: Path, seed: int) -> dict[str, Any]:
    project(
        root,
        seed,
        tokens=16,
        environment={"use": "horizon", "settings": {**SETTINGS, "seed": seed}},
        candidates={"library": LIBRARY},
        search={"episodes": 80},
    )
    swept = papergraft("sweep", "-C", root)

    def horizon(name: str, *options: object) -> Any:
        held_out = ["--seed", 1000 + seed, "--sequences", 40, "--plot", root / f"{name}.svg"]
        found = papergraft("horizon", "-C", root, *held_out, *options)
        marks = [share["value"] for share in found.pop("turn_accuracy")]
        del found["task_accuracy"]
        quarter = len(marks) // 4
        return {**found, "first_quarter": fmean(marks[:quarter]), "last": fmean(marks[-quarter:])}

    base = after = horizon("baseline")
    if swept["promoted"]:
        after = horizon("proposal", swept["branch"], "--turns=48", "--no-experiments")
    before, now = (each["horizon"] or each["longest"] for each in (base, after))
    return {
        "horizon_ratio": round(now / before, 2),
        **{name: swept[name] for name in ("promoted", "added", "episodes", "gate")},
        "baseline": base,
        "proposal": after,
        "window": horizon("window", alone(root, "recent_window"), "--no-experiments"),
        "sum": horizon(
            "sum", "--task=sum", "--words=100", "--keys=1", "--turns=4", "--no-experiments"
        ),
    }


def running_sum(root: Path, model: str) -> dict[str, Any]:
    project(root, 0, tokens=16, model=model, environment={"use": "desk"})
    sizes = ["--words=20", "--keys=1", "--turns=8", "--sequences=10", "--no-experiments"]
    found = papergraft("horizon", "-C", root, "--task=sum", *sizes, "--plot", root / "sum.svg")
    marks = [share["value"] for share in found["turn_accuracy"]]
    return {"horizon": found["horizon"], "turn_accuracy": fmean(marks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sum", nargs="+", metavar="MODEL", help="only the running sum, on these")
    parser.add_argument("--keep", type=Path, help="a folder to leave the project and plots in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as root:
        if options.sum:
            result = {model: running_sum(root / f"sum-{model}", model) for model in options.sum}
        else:
            result = measure(root / f"horizon-{options.seed}", options.seed)
    print(json.dumps({"seed": options.seed, **result}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
