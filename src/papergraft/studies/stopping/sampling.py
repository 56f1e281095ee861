"""Choosing which mutations become pairs. Every draw is seeded, so a resumed sweep draws alike."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.helpers.progress import bar
from papergraft.project import Project
from papergraft.sandbox.environments import Mutation, Split, Task
from papergraft.sandbox.tasks.loading import own_tasks
from papergraft.studies.stopping.pairs import Certifier, Pair


class PairSampler:
    def __init__(self, project: Project) -> None:
        self.certifier, self.tasks = Certifier(project), own_tasks(project)
        self._feasible = [task for task in self.tasks if task.feasible is not False]
        self.mutations = self.certifier.mutations(self._feasible)
        suggested = [mutation for each in self.mutations.values() for mutation in each]
        self.kinds = sorted({kind for mutation in suggested for kind in mutation.kinds})
        if not self.kinds:
            raise InputError(
                "This environment suggests no mutations. See docs/studies/stopping.md."
            )
        self.rejected: Counter[str] = Counter()

    def split(self, name: Split) -> list[Task]:
        return [task for task in self._feasible if task.split == name]

    def draw(
        self,
        tasks: Sequence[Task],
        shares: Mapping[str, float],
        rng: random.Random,
        taken: Sequence[Pair] = (),
    ) -> Iterator[Pair]:
        """New pairs, with kinds in these shares. Each task gets one before any gets another."""

        def due(mutation: Mutation) -> float:
            """How far its kinds are behind their shares."""
            return fmean(shares[kind] / (drawn[kind] + 1) for kind in mutation.kinds)

        used, drawn = Counter(pair.task for pair in taken), Counter[str]()
        held = [(pair.task, pair.mutation) for pair in taken]
        left: dict[str, list[Mutation]] = {
            task.id: [m for m in self.mutations[task.id] if (task.id, m) not in held]
            for task in tasks
        }
        order = sorted(rng.sample(tasks, len(tasks)), key=lambda task: used[task.id])
        while order := [task for task in order if left[task.id]]:
            for task in order:
                options = left[task.id] = [
                    m for m in left[task.id] if all(map(shares.get, m.kinds))
                ]
                rng.shuffle(options)
                options.sort(key=due)
                while options:
                    found = self.certifier.certify(task, options.pop())
                    if isinstance(found, Pair):
                        drawn.update(found.mutation.kinds)
                        yield found
                        break
                    self.rejected[found.partition(":")[0]] += 1


def first(count: int, drawn: Iterator[Pair]) -> Iterator[Pair]:
    with bar("Certifying pairs", count) as advance:
        for pair in islice(drawn, count):
            yield pair
            advance()


class Batch(Record):
    """The pairs drawn before one generation."""

    pairs: list[Pair]
    failed: int  # How many of their infeasible sides the harness of the time failed.
    admitted: bool
    attempts: int
    proposed: int = 0  # By the research model, certified or not.

    def __str__(self) -> str:
        kinds = ", ".join(sorted({pair.mutation.kind for pair in self.pairs})) or "none left"
        outcome = "admitted" if self.admitted else "not admitted"
        said = (
            f"At draw {self.attempts}, the harness failed {self.failed} of {len(self.pairs)} new "
            f"infeasible tasks ({kinds}), so the batch was {outcome}."
        )
        if self.proposed:
            written = sum(pair.origin == "model" for pair in self.pairs)
            said += f" It has {written} of the model's {self.proposed} proposals."
        return said
