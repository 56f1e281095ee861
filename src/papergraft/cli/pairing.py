"""The pairs command."""

import json
import os
import random
from collections import Counter
from pathlib import Path

from papergraft.cli.output import show
from papergraft.errors import PapergraftError
from papergraft.flows.coevolution.dealing import Dealer, first
from papergraft.project import Project
from papergraft.sandbox.pairs import read_pairs, write_pairs


def run_pairs(root: Path, output: Path, count: int | None, as_json: bool) -> None:
    project = Project.open(root)
    if output.exists():
        read_pairs(output)  # Only a file of pairs may be replaced.
    dealer = Dealer(project)
    tasks = [task for task in dealer.tasks if dealer.mutations.get(task.id)]
    dealt = dealer.deal(tasks, dict.fromkeys(dealer.kinds, 1), random.Random(project.config.seed))
    pairs = list(first(count or len(tasks), dealt))
    rejected = [f"Rejected {n}, as {reason}." for reason, n in dealer.rejected.most_common()]
    if not pairs:
        raise PapergraftError(" ".join(["No pair was certified.", *rejected, "Fix the mutations."]))
    write_pairs(output, pairs)
    kinds = dict(Counter(pair.mutation.kind for pair in pairs).most_common())
    routes = sum(pair.routes for pair in pairs)
    lines = [
        f"Certified {len(pairs)} pairs: {', '.join(f'{n} {kind}' for kind, n in kinds.items())}.",
        f"None of {routes:,} other routes solved one.",
        *rejected,
        f"Wrote {output}. To use them in every sweep and evaluation, add to papergraft.toml:",
        "  [abstention]",
        f"  pairs = {json.dumps(os.path.relpath(output, root), ensure_ascii=False)}",
    ]
    data = {"pairs": len(pairs), "kinds": kinds, "routes": routes, "rejected": dealer.rejected}
    show({**data, "file": str(output)}, lines, as_json)
