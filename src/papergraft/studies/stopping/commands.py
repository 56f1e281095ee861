"""`papergraft pairs` and `papergraft coevolve`."""

import json
import os
import random
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.cli.start import show_estimate, sweep_and_show
from papergraft.errors import PapergraftError


def pairs(
    output: Annotated[Path | None, Option(help="Default: pairs.jsonl in the project.")] = None,
    count: Annotated[int | None, Option(min=1, help="Default: one for each task.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Make and certify infeasible twins of the tasks."""
    from papergraft.studies.stopping.pairs import read_pairs, write_pairs
    from papergraft.studies.stopping.sampling import PairSampler, first

    output = output or root / "pairs.jsonl"
    project = open_project(root)
    if output.exists():
        read_pairs(output)  # Only a file of pairs may be replaced.
    sampler = PairSampler(project)
    tasks = [task for task in sampler.tasks if sampler.mutations.get(task.id)]
    drawn = sampler.draw(tasks, dict.fromkeys(sampler.kinds, 1), random.Random(project.config.seed))
    certified = list(first(count or len(tasks), drawn))
    rejected = [f"Rejected {n}, as {reason}." for reason, n in sampler.rejected.most_common()]
    if not certified:
        raise PapergraftError(" ".join(["No pair was certified.", *rejected, "Fix the mutations."]))
    write_pairs(output, certified)
    kinds = dict(Counter(kind for pair in certified for kind in pair.mutation.kinds).most_common())
    listed = ", ".join(f"{number} {kind}" for kind, number in kinds.items())
    routes = sum(pair.routes for pair in certified)
    lines = [
        f"Certified {len(certified)} pairs: {listed}.",
        f"None of {routes:,} other routes solved one.",
        *rejected,
        f"Wrote {output}. To use them in every sweep and evaluation, add to papergraft.toml:",
        "  [abstention]",
        f"  pairs = {json.dumps(os.path.relpath(output, root), ensure_ascii=False)}",
    ]
    data = {"pairs": len(certified), "kinds": kinds, "routes": routes, "rejected": sampler.rejected}
    show({**data, "file": str(output)}, lines, as_json)


def coevolve(
    rounds: Annotated[int | None, Option(min=1, max=10, help="Default: 6.")] = None,
    papers: options.Papers = None,
    seed: options.Seed = None,
    estimate: options.Estimate = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Sweep on pairs, adding more where the agent fails to stop."""
    abstention = {"coevolve": True, "rounds": rounds}
    run = show_estimate if estimate else sweep_and_show
    run(root, as_json, papers={"source": papers}, seed=seed, abstention=abstention)


COMMANDS = [pairs, coevolve]
