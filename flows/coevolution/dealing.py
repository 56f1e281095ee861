"""Choosing which mutations become pairs. Every draw is seeded, so a resumed sweep draws alike."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from papergraft.errors import InputError
from papergraft.progress import bar
from papergraft.project import Project
from papergraft.sandbox.environments import Mutation, Split, Task
from papergraft.sandbox.pairs import Certifier, Pair, read_pairs
from papergraft.sandbox.tasks import own_tasks


class Dealer:
    def __init__(self, project: Project) -> None:
        self.certifier, self.tasks = Certifier(project), own_tasks(project)
        self._feasible = [task for task in self.tasks if task.feasible is not False]
        self.mutations = self.certifier.mutations(self._feasible)
        self.kinds = sorted({m.kind for each in self.mutations.values() for m in each})
        if not self.kinds:
            raise InputError("This environment suggests no mutations. See docs/stopping.md.")
        self.rejected: Counter[str] = Counter()

    def split(self, name: Split) -> list[Task]:
        return [task for task in self._feasible if task.split == name]

    def deal(
        self,
        tasks: Sequence[Task],
        shares: Mapping[str, float],
        rng: random.Random,
        taken: Sequence[Pair] = (),
    ) -> Iterator[Pair]:
        """New pairs, with kinds in these shares. Each task gets one before any gets another."""
        used, dealt = Counter(pair.task for pair in taken), Counter[str]()
        held = [(pair.task, pair.mutation) for pair in taken]
        left: dict[str, list[Mutation]] = {
            task.id: [m for m in self.mutations[task.id] if (task.id, m) not in held]
            for task in tasks
        }
        order = sorted(rng.sample(tasks, len(tasks)), key=lambda task: used[task.id])
        while order := [task for task in order if left[task.id]]:
            for task in order:
                options = left[task.id] = [m for m in left[task.id] if shares.get(m.kind)]
                rng.shuffle(options)
                options.sort(key=lambda m: -(dealt[m.kind] + 1) / shares[m.kind])
                while options:
                    found = self.certifier.certify(task, options.pop())
                    if isinstance(found, Pair):
                        dealt[found.mutation.kind] += 1
                        yield found
                        break
                    self.rejected[found.partition(":")[0]] += 1


def first(count: int, dealt: Iterator[Pair]) -> Iterator[Pair]:
    with bar("Certifying pairs", count) as advance:
        for pair in islice(dealt, count):
            yield pair
            advance()


@dataclass(frozen=True)
class Curriculum:
    dealer: Dealer
    unseen: str  # The kind that only confirm has.
    opening: list[Pair]  # The pairs that co-evolution starts with.

    @classmethod
    def start(cls, project: Project) -> "Curriculum":
        config, dealer = project.config.abstention, Dealer(project)
        if len(dealer.kinds) < 2 or config.unseen not in (None, *dealer.kinds):
            raise InputError(
                "Co-evolution needs two kinds of mutation, and [abstention] unseen must be one. "
                f"This environment has: {', '.join(dealer.kinds)}."
            )
        rng = random.Random(project.config.seed)
        unseen = config.unseen or dealer.kinds[project.config.seed % len(dealer.kinds)]
        held_out = {task.id for task in dealer.split("confirm")}
        stored = read_pairs(project.root / config.pairs) if config.pairs else []
        pairs = [p for p in stored if p.task in held_out or p.mutation.kind != unseen]
        counts: dict[Split, int] = {
            "confirm": sum(bool(dealer.mutations[task]) for task in held_out),
            "search": config.validation,
            "evolve": config.start,
        }
        for split, count in counts.items():
            tasks = dealer.split(split)
            ids = {task.id for task in tasks}
            shares = {kind: split == "confirm" or kind != unseen for kind in dealer.kinds}
            more = max(0, count - sum(pair.task in ids for pair in pairs))
            pairs += first(more, dealer.deal(tasks, shares, rng, tuple(pairs)))
        return cls(dealer, unseen, pairs)

    def originals(self, pairs: Sequence[Pair], guards: Sequence[str]) -> list[Task]:
        """The pairs' feasible sides, any tasks marked infeasible, and all of confirm."""
        paired = {*guards, *(pair.task for pair in pairs)}
        return [
            task
            for task in self.dealer.tasks
            if task.id in paired or task.feasible is False or task.split == "confirm"
        ]
