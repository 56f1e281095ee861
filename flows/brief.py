"""Everything that a sweep depends on, read and checked before anything is spent."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePosixPath

from papergraft.config import HELPER_ROLES, Gate, ModelConfig, Models
from papergraft.errors import InputError
from papergraft.flows.coevolution.dealing import Curriculum
from papergraft.flows.implement.advisories import mended
from papergraft.flows.implement.coding_agent import agent_mounts
from papergraft.flows.implement.sources import candidate_entries
from papergraft.flows.literature.shelf import Shelf
from papergraft.flows.monthly.records import Memory
from papergraft.flows.origin import Origin
from papergraft.flows.promote.power import fewest_groups
from papergraft.flows.repository import Repository
from papergraft.flows.research import project_prompts
from papergraft.gateway.gateway import model_identity
from papergraft.gateway.versions import last_change
from papergraft.harness.bundle import Bundle, Entry, digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.project import Project
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.episodes import Player
from papergraft.sandbox.fitting import public_id
from papergraft.sandbox.pairs import Pair, twins
from papergraft.sandbox.tasks import load_tasks, two_sided


@dataclass(frozen=True)
class Brief:
    project: Project
    repository: Repository
    base: str
    champion: Bundle
    tasks: list[Task]
    candidates: dict[str, Entry]
    shelf: Shelf
    papers: str  # A hash of a curated source.
    memory: Memory = field(default_factory=Memory)
    curriculum: Curriculum | None = None
    pairs: tuple[Pair, ...] = ()  # Co-evolution's, so far.
    founder: str = ""  # Co-evolution's first champion.

    @classmethod
    def read(cls, project: Project) -> "Brief":
        config, repository = project.config, Repository(project)
        agent_mounts(project)
        candidates = (
            {} if config.papers.only else candidate_entries(config.candidates, project.root)
        )
        base = repository.base()
        champion = repository.harness(base)
        if not config.papers.only:
            offered = filter(None, map(mended, champion.entries))
            candidates = {entry.card.name: entry for entry in offered} | candidates
        shelf, tasks = Shelf(project), [] if config.abstention.coevolve else load_tasks(project)
        tasks = _without_learned_copies(tasks, champion)
        pool = shelf.pool
        papers = digest(pool and pool.model_dump(mode="json", include={"papers", "withdrawn"}))
        brief = cls(project, repository, base, champion, tasks, candidates, shelf, papers)
        if config.abstention.coevolve:
            curriculum = Curriculum.start(project)
            brief = replace(brief, curriculum=curriculum, founder=champion.id)
            brief = brief.with_pairs(curriculum.opening)
        check_splits(brief.tasks, config.gate)
        brief.require_held_out(champion, "champion")
        return brief

    def with_pairs(self, more: list[Pair]) -> "Brief":
        assert self.curriculum
        pairs = (*self.pairs, *more)
        originals = self.curriculum.originals(pairs, self.project.config.gate.guard_tasks)
        tasks = two_sided([*originals, *twins(self.project, pairs, originals)])
        return replace(self, pairs=pairs, tasks=tasks)

    def remembering(self, memory: Memory) -> "Brief":
        kept = {n: e for n, e in self.candidates.items() if digest(e.source) not in memory.declined}
        shelf = self.shelf.narrowed(memory.since, memory.seen)
        return replace(self, memory=memory, candidates=kept, shelf=shelf)

    def split(self, name: Split) -> list[Task]:
        return [task for task in self.tasks if task.split == name]

    @property
    def champion_genes(self) -> dict[str, Entry]:
        return {f"champion.{n}": entry for n, entry in enumerate(self.champion.entries)}

    def fingerprint(self) -> str:
        """Equal fingerprints mean the same sweep. Settings that only affect speed are left out."""
        operational = dict.fromkeys(("api_key_env", "timeout_seconds", "retries"), True)
        config = self.project.config.model_dump(
            mode="json",
            exclude_defaults=True,  # So that a new setting does not make old sweeps look new.
            exclude={
                **dict.fromkeys(("workers", "budget", "github", "schedule", "cluster"), True),
                "transfer": True,
                "git": {"remote", "push", "push_artifacts"},
                "papers": {"source"},
                "arxiv": {"interval_seconds", "timeout_seconds", "retries"},
                "models": dict.fromkeys(Models.model_fields, operational),
            },
        )
        return digest(
            [
                {name: section for name, section in config.items() if section != {}},
                self.champion.id,
                BEHAVIOUR,
                Player(self.project).identity(),
                [model_identity(self.project, m) for _, m in self.project.config.models if m],
                [asdict(task) for task in self.tasks],
                {name: entry.id for name, entry in self.candidates.items()},
                self.papers,
                project_prompts(self.project) if self.project.config.prompts else None,
            ]
        )

    def origin(self) -> Origin:
        config = self.project.config
        splits: tuple[Split, ...] = ("evolve", "search", "confirm")
        return Origin(
            base_branch=config.git.base,
            folder=str(self.repository.folder),
            model=_last(config.models.task.name),
            research=_last(config.models.research.name) if config.models.research else "",
            coding=_last(config.models.coding.name) if config.models.coding else "",
            papers=_last(config.papers.source),
            seed=config.seed,
            unseen=self.curriculum.unseen if self.curriculum else None,
            champion=self.champion.id,
            champion_modules={gene: e.card.name for gene, e in self.champion_genes.items()},
            tasks={name: len(self.split(name)) for name in splits},
            setting={
                "task model": self._model_version(config.models.task),
                "agent or environment": Player(self.project).identity(),
                "harness loop": str(BEHAVIOUR),
                "tasks": digest([asdict(task) for task in self.tasks]),
                **{
                    role: self._model_version(model)
                    for role in HELPER_ROLES
                    if (model := getattr(config.models, role))
                },
            },
        )

    def _model_version(self, model: ModelConfig) -> str:
        identity = model_identity(self.project, model)
        return identity + last_change(self.project.ledger, identity)

    def require_held_out(self, harness: Bundle, whose: str) -> None:
        for entry in harness.entries:
            learned = _fitted_on(entry)
            if leaked := [task.id for task in self.split("confirm") if _is_among(task, learned)]:
                raise InputError(
                    f"The {whose}'s {entry.card.name} was fitted on tasks that are now in the "
                    f"confirm split, such as {min(leaked)}. Put [splits] back as it was."
                )


def _fitted_on(entry: Entry) -> set[str]:
    return set((entry.artifact or {}).get("source_tasks", ()))


def _is_among(task: Task, names: set[str]) -> bool:
    return bool(names) and (task.id in names or public_id(task.id) in names)


def _without_learned_copies(tasks: list[Task], champion: Bundle) -> list[Task]:
    """A task that the champion learned from may since have joined a group of the confirm split."""
    learned = {name for entry in champion.entries for name in _fitted_on(entry)}
    sizes = Counter(task.group for task in tasks)
    joined = {t.group for t in tasks if sizes[t.group] > 1 and _is_among(t, learned)}
    return [
        replace(task, split="evolve") if task.group in joined and task.split == "confirm" else task
        for task in tasks
    ]


def check_splits(tasks: list[Task], gate: Gate) -> None:
    if unknown := sorted(set(gate.guard_tasks) - {task.id for task in tasks}):
        raise InputError(f"[gate] guard_tasks names {unknown[0]}, which is no task. Fix the id.")
    needed: dict[Split, int] = {
        "evolve": 1,
        "search": 1,
        "confirm": fewest_groups(gate.level(gate.alpha)),
    }
    for name, least in needed.items():
        if (groups := len({task.group for task in tasks if task.split == name})) < least:
            raise InputError(
                f"The {name} split has {groups} groups of tasks, and a sweep needs at least "
                f"{least}. Add tasks, or change [splits]. Tasks with the same input, or nearly "
                "the same input and answer, are one group, unless their group and another column "
                "both differ."
            )


def _last(path: str) -> str:
    """The report is pushed, and a whole path would say where the user keeps things."""
    return PurePosixPath(path).name
