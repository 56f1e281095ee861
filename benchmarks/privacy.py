"""Counts where 200 planted names, numbers and secrets get to in a sweep, with scripted models."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.planted import plant, sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="draws the values; the tests use 0")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    planted = plant(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        reached = {"planted": planted, **sweep(Path(scratch), planted)}
    rows = [
        {"place": place, "share": len(found) / len(planted), **Counter(each.kind for each in found)}
        for place, found in reached.items()
    ]
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
