"""Everything that a sweep depends on, read and checked before anything is spent."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath

from papergraft import plugins
from papergraft.config import Gate, ModelConfig, Models
from papergraft.errors import InputError
from papergraft.flows.canary.memory import lost_trials
from papergraft.flows.candidates.editable import EditableFile, editable_files
from papergraft.flows.candidates.library import candidate_entries, unsuited
from papergraft.flows.git.repository import Repository
from papergraft.flows.papers.source import PaperSource
from papergraft.flows.prompting.research import project_prompts
from papergraft.flows.stages.context import Episodes, genes_of
from papergraft.flows.stats.power import fewest_groups
from papergraft.flows.sweep.generations import Generations
from papergraft.flows.sweep.stored import Origin, SweepMemory
from papergraft.gateway.gateway import model_identity
from papergraft.gateway.versions import last_change
from papergraft.harness.bundle import MAIN_ROLE, Bundle, Entry, digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.helpers.private_files import KEEP_OUT, is_private
from papergraft.project import Project
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.keys import setup_identity
from papergraft.sandbox.hosts.coder import agent_mounts
from papergraft.sandbox.hosts.fitting import public_id
from papergraft.sandbox.tasks.loading import load_tasks


def unedited_notices(repository: Repository, base: str, names: Iterable[str]) -> dict[str, str]:
    """Episodes run on the work tree, and a proposal is made on `base`, so the two must agree."""
    top = Path(repository.git.working_dir)
    advice = {True: KEEP_OUT, False: "Commit and push it, or pull."}
    return {
        name: f"{name} gets no edits, as it is not the same here and on the base branch. "
        + advice[is_private(top, str(repository.path_of(name)))]
        for name in names
        if not repository.has_same(base, name)
    }


@dataclass(frozen=True)
class SweepInputs:
    project: Project
    repository: Repository
    base: str
    champion: Bundle
    tasks: list[Task]
    candidates: dict[str, Entry]
    papers: PaperSource
    generations: Generations
    listed: dict[str, EditableFile] = field(default_factory=dict)  # By [candidates] editable.
    # Those of them that are the same in the work tree, which is run, and on the base branch.
    editable: dict[str, EditableFile] = field(default_factory=dict)
    memory: SweepMemory = field(default_factory=SweepMemory)

    @classmethod
    def read(cls, project: Project, origin: Origin | None = None) -> "SweepInputs":
        """With the `origin` of an earlier sweep, the held-out tasks are drawn as they were then."""
        config, repository = project.config, Repository(project)
        agent_mounts(project)
        base = repository.base()
        champion = repository.harness(base)
        of_studies = plugins.GENERATIONS.answers(project, origin)
        if of_studies:
            generations = of_studies[0]
        else:
            generations = Generations(count=config.search.generations, tasks=load_tasks(project))
        tasks = _without_learned_copies(generations.tasks, champion)
        generations, candidates = replace(generations, tasks=tasks), {}
        if not config.papers.only:
            modules = candidate_entries(config.candidates, project.root, unsuited(config, tasks))
            placed = (replace(e, role=r) for r in config.agent_models for e in modules.values())
            candidates = {entry.name: entry for entry in placed}
        check_splits(tasks, config.gate)
        papers = PaperSource(project)
        _ = papers.pool  # A bad source must fail now.
        listed = {} if config.papers.only else editable_files(project)
        unedited = unedited_notices(repository, base, listed)
        editable = {name: file for name, file in listed.items() if name not in unedited}
        sources = candidates, papers, generations, listed, editable
        inputs = cls(project, repository, base, champion, tasks, *sources)
        inputs.require_held_out(champion, "champion")
        return inputs

    def remembering(self, memory: SweepMemory) -> "SweepInputs":
        kept = {n: e for n, e in self.candidates.items() if digest(e.source) not in memory.declined}
        papers = self.papers.narrowed(memory.since, memory.seen)
        return replace(self, memory=memory, candidates=kept, papers=papers)

    def split(self, name: Split) -> list[Task]:
        return [task for task in self.tasks if task.split == name]

    def episodes(self, runner: BatchRunner, parent: Bundle, tasks: list[Task]) -> Episodes:
        # Sweeps from the same champion may reuse each other's evolve and search episodes.
        # So may generations whose tasks change, which play the old ones again and again.
        founder = self.champion if self.generations.tasks_change else parent
        return Episodes(runner, parent, tasks, f"{founder.id[:16]}/{self.project.config.seed}")

    def fingerprint(self) -> str:
        """Equal fingerprints mean the same sweep. Settings that only affect speed are left out."""
        operational = dict.fromkeys(("api_key_env", "timeout_seconds", "retries"), True)
        config = self.project.config.model_dump(
            mode="json",
            exclude_defaults=True,  # So that a new setting does not make old sweeps look new.
            exclude={
                **dict.fromkeys(("workers", "budget", "github", "schedule", "cluster"), True),
                **dict.fromkeys(self.project.config.study_sections("nothing"), True),
                "git": {"remote", "push", "push_artifacts"},
                "papers": {"source"},
                "arxiv": {"interval_seconds", "timeout_seconds", "retries"},
                "models": dict.fromkeys(Models.model_fields, operational),
                "roles": dict.fromkeys(self.project.config.roles, operational),
            },
        )
        pool = self.papers.pool
        return digest(
            [
                {name: section for name, section in config.items() if section != {}},
                self.champion.id,
                BEHAVIOUR,
                setup_identity(self.project),
                [model_identity(self.project, m) for m in self.project.config.all_models.values()],
                [asdict(task) for task in self.tasks],
                {name: entry.id for name, entry in self.candidates.items()},
                digest(pool and pool.model_dump(mode="json", include={"papers", "withdrawn"})),
                project_prompts(self.project) if self.project.config.prompts else None,
                *self.editable,
                *(trial.id for trial in lost_trials(self.project)),
            ]
        )

    def origin(self) -> Origin:
        config = self.project.config
        splits: tuple[Split, ...] = ("evolve", "search", "confirm")
        modules = [entry.name for entry in self.champion.entries]
        return Origin(
            base_branch=config.git.base,
            folder=str(self.repository.folder),
            model=_last(config.models.task.name),
            research=_last(config.models.research.name) if config.models.research else "",
            coding=_last(config.models.coding.name) if config.models.coding else "",
            papers=_last(config.papers.source),
            seed=config.seed,
            unseen=self.generations.unseen,
            champion=self.champion.id,
            champion_modules=dict(zip(genes_of(self.champion), modules, strict=True)),
            tasks={name: len(self.split(name)) for name in splits},
            setting={
                "task model": self.model_version(config.models.task),
                "agent or environment": setup_identity(self.project),
                "harness loop": str(BEHAVIOUR),
                "tasks": digest([asdict(task) for task in self.tasks]),
                **{
                    role: self.model_version(model)
                    for role, model in config.episode_models.items()
                    if role != MAIN_ROLE
                },
            },
        )

    def model_version(self, model: ModelConfig) -> str:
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
