"""The schedule: fit the controller, train it and the adapter in turn, fit it again, and gate."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from papergraft.config import Record
from papergraft.errors import InputError, PapergraftError
from papergraft.flows.candidates.library import library
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.stages.context import Episodes
from papergraft.flows.stages.s7_promote.host import run_gate
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stages.training import with_entry
from papergraft.flows.stats.power import size
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.gateway.weights import published_files
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry, digest
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.hosts.fitting import Experience
from papergraft.sandbox.isolation.process import GuestFault
from papergraft.studies.asking.cleat.batch import Batch, History, Sampler, histories
from papergraft.studies.asking.cleat.policy import Policy
from papergraft.studies.asking.forks import ForkingTrainer
from papergraft.studies.asking.modules.ask_controller import Estimate, fitted
from papergraft.studies.asking.settings import clarification
from papergraft.studies.measuring import with_model

log = logging.getLogger(__name__)

TEMPERATURE = 0.6  # At 1, a small model so rarely succeeds that there is little to learn from.
# The gradient is right only for replies that are drawn from the distribution that is scored.
SAMPLING = {"temperature": TEMPERATURE, "top_k": 0, "top_p": 1, "min_p": 0}
RECENT_ESTIMATES = 256  # Older ones describe a policy that has since changed.


class Schedule(Record):
    batches: int = 120
    tasks: int = 16  # In a batch.
    rate: float = 2e-5
    layers: int | None = None
    controller: bool = True


class _Progress(Record):
    batches: int = 0
    estimates: list[Estimate] = []


class Trained(NamedTuple):
    adapter: Path
    harness: Bundle
    first_harness: Bundle  # With the controller as it was fitted before any training.


class Run:
    """One training run. Its checkpoints are kept under a hash of all that decides them."""

    def __init__(self, project: Project, schedule: Schedule, weights: Path | None = None) -> None:
        _require_trainable(project, weights)
        self._project, self._schedule = project, schedule
        self._inputs, self._start = SweepInputs.read(project), project.ledger.spend(NO_SWEEP)
        config = project.config
        if named := None if weights else config.models.task.published:
            weights = published_files(named)["config.json"].parent
        assert weights
        self._weights = weights
        settings = config.candidates.settings.get("ask_controller", {})
        self._entry = Entry(library()["ask_controller"].source, settings)
        # More batches go on from the same checkpoint.
        same = [schedule.model_dump(exclude={"batches"}), self._entry.id, config.seed]
        self._name = digest([*same, self._inputs.champion.id, self._inputs.origin().setting])[:16]
        self._folder = project.state / "training" / self._name

    def train(self) -> Trained:
        schedule, config = self._schedule, self._project.config
        policy = Policy(self._weights, schedule.layers, schedule.rate, config.seed, TEMPERATURE)
        self._folder.mkdir(parents=True, exist_ok=True)
        with self.runner() as runner:
            first = self._with_controller(runner)
            settings = self._entry.full_settings if schedule.controller else None
            openings = histories(self._experience(runner, runner, "menus"), runner.ledger, settings)
        if not openings:
            raise InputError(
                "The model spoke in no evolve episode, so there is nothing to train on."
            )
        adapter = self._train_adapter(policy, openings, first)
        with self.runner(adapter) as runner:
            return Trained(adapter, self._with_controller(runner), first)

    def gate(self, trained: Trained) -> Decision:
        """Test the adapter with its harness against the plain model with the champion."""
        config, inputs = self._project.config, self._inputs
        count = len(inputs.split("confirm"))
        trials = size(config.search, config.gate, 0, count, config.deterministic).trials
        with self.runner() as before, self.runner(trained.adapter) as after:
            attempt = (
                f"train-{digest([after.keys.setting, trained.harness.id, self._name, trials])}"
            )
            return run_gate(
                self._episodes(before), trained.harness, attempt, trials, own_runner=after
            )

    @contextmanager
    def runner(self, adapter: Path | None = None, sampled: bool = False) -> Iterator[BatchRunner]:
        model = self._project.config.models.task
        request = model.request | (SAMPLING if sampled else {})
        model = model.model_copy(update={"adapter": adapter and str(adapter), "request": request})
        with batch_runner(with_model(self._project, model, self._start)) as runner:
            yield runner

    def _train_adapter(self, policy: Policy, openings: list[History], first: Bundle) -> Path:
        checkpoint, adapter = self._folder / "checkpoint.pt", self._folder / "adapter.gguf"
        progress = _Progress(**policy.load(checkpoint)) if checkpoint.exists() else _Progress()
        start, end = progress.batches, self._schedule.batches
        if start > end:
            raise InputError(f"This run has already had {start} batches. Ask for at least so many.")
        log.info("Training on %s. Batches done so far: %d.", policy.device.type.upper(), start)
        started = time.monotonic()
        policy.export(adapter)
        for number in range(start + 1, end + 1):
            weights = fitted(progress.estimates, _controller_weights(first))
            batch = self._batch(policy, adapter, openings, weights, number)
            policy.update(batch.groups)
            recent = [*progress.estimates, *batch.estimates][-RECENT_ESTIMATES:]
            progress = _Progress(batches=number, estimates=recent)
            policy.save(checkpoint, progress.model_dump(mode="json"))
            policy.export(adapter)
            pace = (time.monotonic() - started) / (number - start)
            left, mean = timedelta(seconds=round(pace * (end - number))), fmean(batch.returns)
            log.info("Batch %d of %d: mean return %.2f, %s left.", number, end, mean, left)
        return adapter

    def _batch(
        self, policy: Policy, adapter: Path, openings: list[History], weights: Json, number: int
    ) -> Batch:
        config, name = self._project.config, f"{self._name}/{number}"
        chosen = _in_turn(openings, number, self._schedule.tasks, config.seed)
        questions = self._entry.full_settings["questions"]
        max_tokens = config.models.task.request.get("max_tokens")
        asking = clarification(config)
        assert asking
        sampler = Sampler(policy, self._project.ledger, questions, asking.cost, max_tokens)
        with self.runner() as base, self.runner(adapter, sampled=True) as runner:
            experience = self._experience(base, runner, name)
            return sampler.batch(chosen, experience, weights, random.Random(name))

    def _episodes(self, runner: BatchRunner) -> Episodes:
        return self._inputs.episodes(runner, self._inputs.champion, self._inputs.tasks)

    def _experience(self, base: BatchRunner, runner: BatchRunner, phase: str) -> Experience:
        """The champion's episodes on the `base` model, whose forks the `runner` plays."""
        inputs = self._inputs
        tasks = {task.id: task for task in inputs.split("evolve")}
        trainer = ForkingTrainer(
            runner, inputs.champion, self._entry, tasks, f"train/{phase}", shared_luck=False
        )
        return trainer.experience(self._episodes(base).champion_results, lambda _: [])

    def _with_controller(self, runner: BatchRunner) -> Bundle:
        champion = self._inputs.champion
        if not self._schedule.controller:
            return champion
        log.info("Fitting the controller.")
        try:
            return with_entry(champion, self._episodes(runner).fit(self._entry, champion))
        except GuestFault as fault:
            raise PapergraftError(
                f"The controller's fit failed, as {fault}. Check [fit]."
            ) from None


def _controller_weights(harness: Bundle) -> Json:
    for entry in harness.entries:
        if entry.card.name == "ask_controller" and entry.artifact:
            return dict(entry.artifact["data"]["weights"])
    return {}


def _in_turn(openings: list[History], batch: int, count: int, seed: int) -> list[History]:
    """The histories for this batch. Each is used once before any is used again."""
    order = random.Random(seed).sample(openings, len(openings))
    count = min(count, len(order))
    return [order[place % len(order)] for place in range((batch - 1) * count, batch * count)]


def _require_trainable(project: Project, weights: Path | None) -> None:
    config, model = project.config, project.config.models.task
    if not clarification(config) or config.has_own_loop:
        raise InputError(
            "Training needs [clarification], and episodes that Papergraft's own loop leads, so no "
            "[agent]. See docs/studies/asking.md."
        )
    if not model.local or config.profile.dialect == "native":
        raise InputError(
            "Training needs a local task model, in the text or code dialect. Remove base_url and "
            "dialect from [models.task], and name a model or a .gguf file."
        )
    if model.adapter:
        raise InputError("Training starts from the plain model. Remove adapter from [models.task].")
    if model.published and model.published.calls_tools:
        raise InputError("Training needs a model of the Llama family. Name a smollm2 model.")
    if not (model.published or weights):
        raise InputError(
            f"Name the Hugging Face folder that {model.name} came from with --weights."
        )
