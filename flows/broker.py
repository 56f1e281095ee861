"""The services that a sweep's stages may ask for. Each is tied to one split."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from papergraft.errors import OutageError, PapergraftError
from papergraft.flows.audit.traces import Status, Trace
from papergraft.flows.brief import Brief
from papergraft.flows.checks.replay import changes_any
from papergraft.flows.cluster import where_to_play
from papergraft.flows.crossover.arena import Run
from papergraft.flows.privacy import strings
from papergraft.flows.promote.objective import Objective
from papergraft.flows.records import Records
from papergraft.flows.sizing import EXAMPLES
from papergraft.flows.training import Trainer, expected_answer
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry, digest
from papergraft.sandbox.embeddings import embed
from papergraft.sandbox.environments import Task
from papergraft.sandbox.fitting import fit_entry
from papergraft.sandbox.results import Result
from papergraft.sandbox.runner import Job, Runner

_TURN = 16


class Broker:
    def __init__(self, brief: Brief, gateway: Gateway, records: Records) -> None:
        self._brief, self._records = brief, records
        self._runner = Runner(
            brief.project, gateway, records.sweep, play=where_to_play(brief.project)
        )
        self._config, self._ledger = brief.project.config, brief.project.ledger
        # Sweeps from the same champion may reuse each other's evolve and search episodes.
        # So may co-evolution's rounds, which run the same old pairs again and again.
        self._era = f"{(brief.founder or brief.champion.id)[:16]}/{self._config.seed}"
        self._objective = Objective.of(self._config)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return embed(texts, self._ledger)

    def statuses(self) -> list[Status]:
        """Of the champion's evolve episodes, which `trace` gives by their position here."""
        return [result.status for result in self.champion_results]

    def trace(self, number: int) -> Trace:
        result = self.champion_results[number]
        if result.reward is None:  # It was never stored.
            return Trace(messages=[], tools=[], reward=None)
        fields = {"reward", "error", "reason", "out_of_steps", "metrics", "turns"}
        ending = result.model_dump(include=fields)
        crashed = result.status == "crashed"
        trace = Trace(**self._ledger.transcript(result.key), **ending, crashed=crashed)
        return trace.answered_by(expected_answer(self._evolve_tasks[result.task], self._config))

    def texts(self) -> Iterator[str]:
        """All that the evolve split holds or showed."""
        yield from strings([task.data for task in self._brief.split("evolve")])
        for episode in self._episodes():
            yield from strings(episode)

    def changes_any(self, entry: Entry) -> bool:
        profile, root = self._runner.profile, self._brief.project.root
        return changes_any(entry, self._episodes(), profile, self._config.limits, root)

    def fit(self, entry: Entry, harness: Bundle) -> Entry:
        """Fit a module on a harness's evolve episodes. Raises GuestFault."""
        tasks, phase = self._brief.split("evolve"), f"evolve/{self._era}"
        trainer = Trainer(self._brief.project, self._runner, harness, entry, tasks, phase)
        experience = trainer.experience(self.on_evolve(harness), self.embed)
        hidden = (self._brief.project.root,)
        return fit_entry(entry, experience, self._config.fit, self._config.limits, hidden)

    def round(self, genes: dict[str, Entry], request: Json) -> Any:
        """Play one round of the search. Its plan is stored first, and its results last."""
        name = f"round.{request['number']}"
        plan = self._records.remember(f"{name}.plan", lambda: request["plan"])
        tasks = {task.id: task for task in self._brief.split("search")}

        def play() -> list[list[Json]]:
            runs = [Run(**run) for run in plan]
            harnesses = [Bundle(tuple(genes[gene] for gene in run.genome)) for run in runs]
            jobs = [
                Job(harness, tasks[task], f"search/{self._era}", trial)
                for harness, run in zip(harnesses, runs, strict=True)
                for task, trial in run.turns
            ]
            results = _usable(self._runner.run(request["label"], jobs))
            scored = map(self._objective.for_search, results)
            return [[next(scored).model_dump() for _ in run.turns] for run in runs]

        return {"plan": plan, "results": self._records.remember(name, play)}

    def on_evolve(self, harness: Bundle, tasks: list[Task] | None = None) -> list[Result]:
        tasks = self._brief.split("evolve") if tasks is None else tasks
        jobs = [Job(harness, task, f"evolve/{self._era}") for task in tasks]
        return self._runner.run("Running the evolve split", jobs)

    def on_search(self, harness: Bundle) -> list[Result]:
        jobs = [Job(harness, task, f"search/{self._era}") for task in self._brief.split("search")]
        return _usable(self._runner.run("Running the search split", jobs))

    def examples(self, finalist: Bundle) -> list[list[Json]]:
        """The champion's and the finalist's results on a few search tasks, for the report."""
        tasks = sorted(self._brief.split("search"), key=lambda task: digest(task.id))[:EXAMPLES]
        arms = (self._brief.champion, finalist)
        jobs = [Job(harness, task, f"search/{self._era}") for task in tasks for harness in arms]
        results = [each.model_dump() for each in self._runner.run("Before and after", jobs)]
        pairs = (results[n : n + 2] for n in range(0, len(results), 2))
        return [pair for pair in pairs if all(side["reward"] is not None for side in pair)]

    def meet(
        self, finalist: Bundle, trials: int, phase: str, tasks: list[Task]
    ) -> list[list[Json]]:
        """Both harnesses, freshly run and sharing nothing. No transcript is passed on."""
        arms = {"champion": self._brief.champion, "finalist": finalist}
        pairs = [(task, trial) for task in tasks for trial in range(trials)]
        # The arms take turns, so that a model that drifts during the gate favours neither.
        turns = [
            (arm, Job(harness, task, f"{phase}/{arm}", trial))
            for start in range(0, len(pairs), _TURN)
            for arm, harness in arms.items()
            for task, trial in pairs[start : start + _TURN]
        ]
        results = _usable(self._runner.run("Confirming", [job for _, job in turns]))
        played = [(arm, result) for (arm, _), result in zip(turns, results, strict=True)]
        return [[result.model_dump() for side, result in played if side == arm] for arm in arms]

    @cached_property
    def _evolve_tasks(self) -> dict[str, Task]:
        return {task.id: task for task in self._brief.split("evolve")}

    @cached_property
    def champion_results(self) -> list[Result]:
        results = _usable(self.on_evolve(self._brief.champion))
        if not any(result.status in ("solved", "failed") for result in results):
            # The cause is the set-up, so these must run again once it is fixed.
            self._ledger.forget_episodes(result.key for result in results)
            raise PapergraftError(
                f"The champion crashed on every evolve task: {results[0].error}\n"
                "Check [models.task], [limits] and the harness on the base branch."
            )
        self._objective.require_in(results)
        return results

    def _episodes(self) -> Iterator[Json]:
        return (self._episode(r) for r in self.champion_results if r.reward is not None)

    def _episode(self, result: Result) -> Json:
        return {**self._ledger.transcript(result.key), "task": "", "reward": result.reward}


def _usable(results: list[Result]) -> list[Result]:
    """Stop, and keep what has finished, if the environment is failing most episodes."""
    unscored = [result for result in results if result.status == "unscored"]
    if len(unscored) > len(results) / 2:
        raise OutageError(
            f"The environment failed in {len(unscored)} of {len(results)} episodes: "
            f"{unscored[0].error}\nFix it, then run the same command again."
        )
    return results
