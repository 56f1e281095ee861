"""The proxy's watcher: it reads the verdict, has the judge score a sample, and comments."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing

from papergraft.flows.canary.standing import comment, headline, read_standing
from papergraft.flows.git.remote import Remote
from papergraft.flows.git.repository import Repository
from papergraft.flows.prompting.judge import Case, judged
from papergraft.flows.sweep import stored
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Message
from papergraft.ledger import NO_SWEEP, Store
from papergraft.project import Project
from papergraft.proxy.canary import chance
from papergraft.proxy.canary_store import CanaryStore, CanaryTrial
from papergraft.sandbox.tasks.conversations import task_row

log = logging.getLogger(__name__)

SECONDS = 1  # Between readings.
COMMENT_SECONDS = 900  # While the verdict stays the same.
RETRY_SECONDS = 30
JUDGED_AT_ONCE = 20


class CanaryWatcher:
    def __init__(self, project: Project, canary: int) -> None:
        self._project, self._config, self._canary = project, project.config.canary, canary
        self._said, self._said_at = "", 0.0
        self._logged = "undecided"

    def run(self) -> None:
        """For ever. Every replica reads the verdict, so that none depends on another for that."""
        threading.Thread(target=self._repeat, args=(self._lead,), daemon=True).start()
        self._repeat(self._read, idle=10)

    def _lead(self, store: CanaryStore, trial: CanaryTrial) -> None:
        """Of several replicas, one judges and comments, and another takes over if it ends."""
        with store.lock_file(self._canary).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            threading.Thread(target=self._repeat, args=(self._comment,), daemon=True).start()
            self._repeat(self._judge_sample)

    def _repeat(self, job: Callable[[CanaryStore, CanaryTrial], None], idle: float = 0) -> None:
        """It rests `idle` times as long as it works, so a long trial takes little of a core."""
        store = None
        while True:
            started = time.thread_time()
            try:
                store = store or CanaryStore(self._project.state)
                job(store, store.latest(self._canary))
            except Exception as error:  # It must outlast any outage.
                log.warning("The canary's watcher will try again: %.300s", error)
                time.sleep(SECONDS if idle else RETRY_SECONDS)
            time.sleep(max(SECONDS, idle * (time.thread_time() - started)))

    def _read(self, store: CanaryStore, trial: CanaryTrial) -> None:
        trial = read_standing(store, self._canary, self._project.config.gate)
        if trial.standing.verdict != self._logged:
            log.warning("Canary: %s", headline(trial))
        self._logged = trial.standing.verdict
        store.prune(self._config.keep)

    def _judge_sample(self, store: CanaryStore, trial: CanaryTrial) -> None:
        if not self._config.judged or trial.lost:
            return
        ended = store.unrewarded(trial.canary, time.time() - self._config.idle_seconds)
        sample = [each for each in ended if chance("judge", each[1]) < self._config.judged]
        cases, rubric = {}, self._project.config.environment.rubric
        for began_in, name in sample[:JUDGED_AT_ONCE]:
            messages = (store.text(began_in, name) or {}).get("messages", [])
            if row := task_row(list(map(Message.from_json, messages))):
                cases[name] = Case({**row, "rubric": rubric or row["rubric"]}, messages)
            else:
                store.add_reward(trial, name, None)
        if cases:
            with closing(Gateway(self._project, NO_SWEEP)) as gateway:
                verdicts = judged(self._project, gateway, list(cases.values()))
            for name, (passed, _) in zip(cases, verdicts, strict=True):
                store.add_reward(trial, name, None if passed is None else float(passed))

    def _comment(self, store: CanaryStore, trial: CanaryTrial) -> None:
        if headline(trial) == self._said and time.monotonic() < self._said_at + COMMENT_SECONDS:
            return
        if branch := self._branch(trial):
            host = Remote(self._project, Repository(self._project)).host
            if not isinstance(host, str) and (pull := host.find(branch)):
                host.comment(pull, f"<!-- papergraft canary {trial.canary} -->", comment(trial))
        self._said, self._said_at = headline(trial), time.monotonic()

    def _branch(self, trial: CanaryTrial) -> str | None:
        """That of the sweep which proposed the new harness, or else the one that was named."""
        ledger, name = self._project.ledger, trial.about.name
        for sweep in reversed(ledger.sweeps()):
            proposal = Store(ledger, sweep.id).salvage(*stored.PROPOSAL)
            if proposal and proposal.harness == trial.new:
                return proposal.branch
        is_folder = name.startswith("/")
        return None if is_folder else name.removeprefix(f"{self._project.config.git.remote}/")
