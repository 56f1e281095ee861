"""Counts where planted people and secrets get to in a sweep, and which facts the writers see.

It sweeps twice: with a research model, whose lists of people are a capable model's recorded
replies, and without one. Every other model is scripted, and repeats all that it is shown.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from capable import Capable

from support.planted import REGULAR, plant, sweep

MODELS = {"research": ("research", "coding"), "no research": ("coding",)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="draws the values; the tests use 0")
    parser.add_argument("--live", metavar="URL", help="a model that writes any missing lists")
    parser.add_argument("--models", choices=MODELS, action="append", help="only this sweep")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    planted = plant(options.seed)
    lister = Capable(f"people-{options.seed}", [], options.live)
    report = {"rows": [], "facts": []}
    for models in options.models or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            reached, facts = sweep(Path(scratch), planted, MODELS[models], lister)
        report["facts"].append({"models": models, **facts})
        for place, found in {"planted": planted, **reached}.items():
            row = {"models": models, "place": place, "share": len(found) / len(planted)}
            report["rows"].append({**row, **Counter(each.kind for each in found)})
        if models == "research":
            # That module keeps all that it is given, so it holds just what the lists missed.
            missed = reached["a careless module's artifact"]
            to_list = sum(each.kind in REGULAR for each in planted)
            report["missed_by_lists"] = len(missed) / to_list
            report["missed"] = [each.value for each in missed]
            report["unmatched_replies"] = lister.unmatched
    print(json.dumps(report, indent=None if options.json else 2, ensure_ascii=False))


if __name__ == "__main__":
    main()
