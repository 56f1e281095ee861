"""What the host of a stage is given: one generation's harness, episodes, models and store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from papergraft import plugins
from papergraft.errors import OutageError, PapergraftError
from papergraft.flows.candidates.editable import EditableFile
from papergraft.flows.prompting.privacy import strings
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.training import Trainer, expected_answer
from papergraft.flows.stats.metrics import Objective
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Edit, Entry
from papergraft.harness.experience import rekeyed
from papergraft.ledger import Store
from papergraft.project import Project
from papergraft.sandbox.edits.applying import Rewording
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.transcripts import by_role
from papergraft.sandbox.hosts.agent import NO_NETWORK
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.fitting import Hide, agent_of, fit_entry

Part = Entry | Edit  # What a gene stands for.


class Episodes:
    """Runs a generation's episodes. Only the evolve split's are shown to a stage or a module."""

    def __init__(self, runner: BatchRunner, champion: Bundle, tasks: list[Task], era: str) -> None:
        """Sweeps and generations of the same `era` share their evolve and search episodes."""
        self.runner, self.tasks, self.champion, self._era = runner, tasks, champion, era
        self._project, self._ledger = runner.project, runner.ledger
        self.search_phase = f"search/{era}"
        self.production: list[Trace] = []  # Rewarded conversations, which the audit reads too.
        self._new_keys: dict[tuple[tuple[Edit, ...], ...], dict[str, str]] = {}

    def split(self, name: Split) -> list[Task]:
        return [task for task in self.tasks if task.split == name]

    @property
    def evolve_phase(self) -> str:
        return f"evolve/{self._era}"

    def on_evolve(self, harness: Bundle, tasks: list[Task] | None = None) -> list[Result]:
        tasks = self.split("evolve") if tasks is None else tasks
        jobs = [Job(harness, task, self.evolve_phase) for task in tasks]
        return self.runner.run("Running the evolve split", jobs)

    @cached_property
    def champion_results(self) -> list[Result]:
        results = usable(self.on_evolve(self.champion))
        self.runner.require_model_calls(results)
        if not any(result.status in ("solved", "failed") for result in results):
            # The cause is the set-up, so these must run again once it is fixed.
            self._ledger.forget_episodes(result.key for result in results)
            error = results[0].error
            advice = "\nCheck your agent, [limits], [models.task] and the base branch's harness."
            raise PapergraftError(
                f"The champion crashed on every evolve task: {error}"
                + ("" if NO_NETWORK in error else advice)
            )
        Objective.of(self._project.config).require_in(results)
        return results

    def trace(self, number: int) -> Trace:
        """By its position in `champion_results`, after which come those from production."""
        if number >= len(self.champion_results):
            return self.production[number - len(self.champion_results)]
        return self.trace_of(self.champion_results[number])

    def trace_of(self, result: Result) -> Trace:
        if result.reward is None:  # It was never stored.
            return Trace(messages=[], tools=[], reward=None)
        trace = Trace.of(result, self._ledger.transcript(result.key))
        if (task := self.by_id.get(result.task)) is None:  # A twin that is only being tried.
            return trace
        return trace.answered_by(expected_answer(task, self._project.config))

    def transcripts(self) -> Iterator[Json]:
        scored = (result for result in self.champion_results if result.reward is not None)
        return (self._ledger.transcript(result.key) for result in scored)

    def traces(self) -> Iterator[Trace]:
        return map(self.trace, range(len(self.champion_results) + len(self.production)))

    def texts(self) -> Iterator[str]:
        """All the text that the evolve split holds or showed."""
        yield from strings([task.data for task in self.split("evolve")])
        yield from (result.reason for result in self.champion_results)
        yield from strings([[trace.messages, trace.tools] for trace in self.production])
        for transcript in self.transcripts():
            yield from strings(transcript)

    def harness(self, parts: Iterable[Part]) -> Bundle:
        """Modules that were fitted on the champion's episodes, with edits.

        An artifact files its experience under a hash of the agent's prompt, so it must follow an
        edit of that prompt.
        """
        parts = list(parts)
        entries = tuple(part for part in parts if isinstance(part, Entry))
        edits = tuple(part for part in parts if isinstance(part, Edit))
        return self.with_edits(Bundle(entries, self.champion.edits), edits)

    def with_edits(self, harness: Bundle, edits: tuple[Edit, ...]) -> Bundle:
        """In place of its own."""
        entries, change = harness.entries, (harness.edits, edits)
        if set(edits) == set(harness.edits) or not any(entry.artifact for entry in entries):
            return Bundle(entries, edits)
        if change not in self._new_keys:
            old, new = (Rewording(self._project.root, self.champion.edits, each) for each in change)
            self._new_keys[change] = {agent_of(old(t)): agent_of(new(t)) for t in self._agents}
        keys = self._new_keys[change]
        return Bundle(tuple(replace(e, artifact=rekeyed(e.artifact, keys)) for e in entries), edits)

    @cached_property
    def _agents(self) -> list[Json]:
        """A transcript of each agent that has a key of its own."""
        parts = (part for whole in self.transcripts() for part in by_role(whole).values())
        return list({agent_of(part): part for part in parts}.values())

    def fit(
        self,
        entry: Entry,
        harness: Bundle,
        hide: Hide | None = None,
        tasks: list[Task] | None = None,
    ) -> Entry:
        """Fit a module on a harness's evolve episodes. Raises GuestFault."""
        project, phase = self._project, f"evolve/{self._era}"
        tasks = self.split("evolve") if tasks is None else tasks
        kind, *_ = *plugins.TRAINER.answers(project.config), Trainer
        trainer = kind(self.runner, harness, entry, {task.id: task for task in tasks}, phase)
        experience = trainer.experience(
            self.on_evolve(harness, tasks), partial(embed, ledger=self._ledger)
        )
        experience, config = replace(experience, hide=hide), project.config
        return fit_entry(entry, experience, config.fit, config.limits, (project.root,))

    @cached_property
    def by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks}


def usable(results: list[Result]) -> list[Result]:
    """Stop, and keep what has finished, if the environment is failing most episodes."""
    unscored = [
        result for result in results if result.status == "unscored" and not result.is_unrecorded
    ]
    if len(unscored) > len(results) / 2:
        raise OutageError(
            f"The environment failed in {len(unscored)} of {len(results)} episodes: "
            f"{unscored[0].error}\nFix it, then run the same command again."
        )
    return results


@dataclass(frozen=True)
class StageContext:
    project: Project
    champion: Bundle  # In a later generation, the finalist of the one before.
    episodes: Episodes
    research: Research
    store: Store
    editable: dict[str, EditableFile] = field(default_factory=dict)
    has_few_tasks: bool = False  # Too few for the gate, so there will be no search.

    @property
    def champion_genes(self) -> dict[str, Part]:
        return genes_of(self.champion)

    def fit(self, entry: Entry, harness: Bundle, tasks: list[Task] | None = None) -> Entry:
        """The people are looked for only if the module asks for an episode."""

        def hide(episodes: Sequence[Json]) -> list[Json]:
            return self.research.people.hidden(episodes)

        return self.episodes.fit(entry, harness, hide, tasks)


def genes_of(champion: Bundle) -> dict[str, Part]:
    parts: list[Part] = [*champion.entries, *champion.edits]
    return {f"champion.{number}": part for number, part in enumerate(parts)}
