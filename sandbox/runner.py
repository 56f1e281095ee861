"""Running many episodes, each stored as it ends and none run twice."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, count
from typing import Any

from papergraft.config import HELPER_ROLES, Role
from papergraft.gateway.gateway import Conversation, Gateway
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.progress import step
from papergraft.project import Project
from papergraft.sandbox.episodes import Player
from papergraft.sandbox.jobs import Job, Line, play_jobs
from papergraft.sandbox.process import TIMED_OUT
from papergraft.sandbox.results import Result

__all__ = ["Job", "Runner"]

ATTEMPTS = 3

Play = Callable[[str, Project, Player, Mapping[str, Job], Line], None]


class Runner:
    """With `records`, a benchmark's own account of each episode is kept too, for export."""

    def __init__(
        self,
        project: Project,
        gateway: Gateway,
        sweep: int,
        records: bool = False,
        play: Play = play_jobs,
    ) -> None:
        self.gateway, self.ledger, self.sweep = gateway, project.ledger, sweep
        self.records, self._project, self._player, self._play = (
            records,
            project,
            Player(project),
            play,
        )
        self.helpers = [role for role in HELPER_ROLES if getattr(project.config.models, role)]
        gateway.connect("task", *self.helpers)
        self.profile = self._player.profile
        self.setting = digest([BEHAVIOUR, self._player.identity(), gateway.identity("task")])
        self._identities = {role: gateway.identity(role) for role in self.helpers}

    def run(self, label: str, jobs: Sequence[Job]) -> list[Result]:
        keys = [self._key(job) for job in jobs]
        results = {key: result for key in keys if (result := self._stored(key))}
        if pending := {key: job for key, job in zip(keys, jobs, strict=True) if key not in results}:
            tally = _Tally(self, pending)
            step(label, partial(self._play, label, self._project, self._player, pending, tally))
            results |= tally.results
        return [results[key] for key in keys]

    def record(self, result: Result) -> Any:
        return self.ledger.cached(f"record/{result.key}")

    def snapshot(self, result: Result, messages: int) -> Any:
        return (self.ledger.cached(f"snapshots/{result.key}") or {}).get(str(messages))

    def full_key(self, key: str, consulted: Sequence[Role]) -> str:
        """An episode depends on a helper model only if it called them."""
        return digest([key, {r: self._identities[r] for r in consulted}]) if consulted else key

    def _key(self, job: Job) -> str:
        task = {**vars(job.task), "split": None}
        fork = job.fork and vars(job.fork)
        return digest([self.setting, job.harness.id, task, job.phase, job.trial, fork])

    def _stored(self, key: str) -> Result | None:
        for size in range(len(self.helpers) + 1):
            for consulted in combinations(self.helpers, size):
                if stored := self.ledger.episode(self.full_key(key, consulted)):
                    return Result(**stored)
        return None


class _Tally:
    """The runner's end of the line, for one batch."""

    def __init__(self, runner: Runner, jobs: Mapping[str, Job]) -> None:
        self._runner, self._jobs = runner, jobs
        self.results: dict[str, Result] = {}
        self._open: dict[int, tuple[str, dict[Role, Conversation]]] = {}
        self._attempts: Counter[str] = Counter()
        self._late: set[str] = set()
        self._tickets, self._lock = count(), threading.Lock()

    def begin(self, key: str) -> Json | None:
        if key in self.results:
            return None
        job, runner = self._jobs[key], self._runner
        roles: list[Role] = ["task", *runner.helpers]
        trials = dict.fromkeys(roles, job.trial)
        if job.fork and "simulator" in trials:  # So that a replay meets the same user.
            trials["simulator"] = job.fork.trial
        talks = {
            role: runner.gateway.conversation(role, [job.phase, job.task.id, trial])
            for role, trial in trials.items()
        }
        self._open[ticket := next(self._tickets)] = key, talks
        return {"ticket": ticket, "roles": roles, "record": runner.records}

    def ask(self, ticket: int, role: Role, request: Json) -> Json:
        return self._open[ticket][1][role].complete(request)

    def end(self, ticket: int, report: Json) -> bool:
        key, talks = self._open.pop(ticket)
        result, ledger = self._result(key, talks, report), self._runner.ledger
        with self._lock:
            if key in self.results:  # A worker that seemed lost has finished it too.
                return True
            if result.status == "unscored":
                # An unreadable reply would otherwise come back from the cache on every retry.
                ledger.forget_cached(k for role in self._runner.helpers for k in talks[role].keys)
                self._attempts[key] += 1
                if self._attempts[key] < ATTEMPTS:
                    return False
            elif result.error.startswith(TIMED_OUT) and key not in self._late:
                # The machine may only have been busy. The model's replies are not paid for again.
                self._late.add(key)
                return False
            self.results[key] = result
        if result.status != "unscored":
            if self._runner.records:
                ledger.add_cached(f"record/{result.key}", report["record"])
            if report["snapshots"]:
                ledger.add_cached(f"snapshots/{result.key}", report["snapshots"])
            ledger.add_episode(
                result.key, self._runner.sweep, result.model_dump(), report["transcript"]
            )
        return True

    def _result(self, key: str, talks: dict[Role, Conversation], report: Json) -> Result:
        usage = {**talks["task"].usage(), "module_seconds": report["module_seconds"]}
        if report["state_misses"]:
            usage["state_misses"] = report["state_misses"]
        consulted = [role for role in self._runner.helpers if talks[role].keys]
        for role in consulted:
            usage |= {f"{role}_{name}": amount for name, amount in talks[role].usage().items()}
        task, key = self._jobs[key].task, self._runner.full_key(key, consulted)
        names: Json = {"task": task.id, "group": str(task.group), "twin": task.twin}
        return Result(key=key, usage=usage, **names, **report["outcome"])
