"""What this study changes in a sweep: twins among the tasks, and co-evolution."""

from typing import TYPE_CHECKING

from papergraft.ledger import Store
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.studies.stopping.pairs import read_pairs, twins, two_sided
from papergraft.studies.stopping.sampling import Batch
from papergraft.studies.stopping.settings import abstention

if TYPE_CHECKING:
    from papergraft.flows.sweep.generations import Generations
    from papergraft.flows.sweep.inputs import SweepInputs
    from papergraft.flows.sweep.stored import Origin


def changed_tasks(tasks: list[Task], project: Project) -> list[Task]:
    """With the twins that [abstention] pairs names."""
    if file := abstention(project.config).pairs:
        tasks = [*tasks, *twins(project, read_pairs(project.root / file), tasks)]
    return two_sided(tasks)


def generations(project: Project, origin: "Origin | None") -> "Generations | None":
    """Co-evolution's, if it is on. With a sweep's `origin`, they have its held-out pairs."""
    from papergraft.studies.stopping.coevolution import Curriculum

    if origin and origin.unseen:
        same = {"coevolve": True, "unseen": origin.unseen}
        project = project.changed(abstention=same, seed=origin.seed)
    return Curriculum.start(project) if abstention(project.config).coevolve else None


def note(store: Store) -> str | None:
    return str(batch) if (batch := store.find("pairs", Batch)) else None


def extra_episodes(inputs: "SweepInputs") -> int:
    """For admitted pairs, for trying batches, and for the rule that adopts a harness."""
    from papergraft.studies.stopping.coevolution import ATTEMPTS

    config = abstention(inputs.project.config)
    grown = sum(config.batch * (2 * number + ATTEMPTS) for number in range(1, config.rounds))
    return grown + 2 * config.rounds * len(inputs.split("search")) if config.coevolve else 0
