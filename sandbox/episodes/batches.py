"""Running many episodes, each stored as it ends and none run twice."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from papergraft.config import HELPER_ROLES, Role
from papergraft.errors import PapergraftError
from papergraft.gateway.gateway import Conversation, Gateway
from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.episodes.episode import SLOW_MODEL, EpisodeRunner
from papergraft.sandbox.episodes.jobs import Assignment, Begin, Job, play_jobs
from papergraft.sandbox.episodes.keys import Keys
from papergraft.sandbox.episodes.loading import require_roles
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.steps import add_usage
from papergraft.sandbox.isolation.process import TIMED_OUT

ATTEMPTS = 3
NEVER_CALLED = (
    "Your agent never called the model through Papergraft, so nothing was measured and no harness "
    "can change it. Have it use the OPENAI_BASE_URL and OPENAI_API_KEY, or ANTHROPIC_BASE_URL and "
    "ANTHROPIC_API_KEY, that it is started with. Check that no .env file or setting of its own "
    "overrides them."
)

Play = Callable[[str, EpisodeRunner, Mapping[str, Job], Begin], None]


class BatchRunner:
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
        self.project, self.records = project, records
        self._episodes, self._play = EpisodeRunner(project), play
        self.helpers = [role for role in HELPER_ROLES if getattr(project.config.models, role)]
        self.roles = list(project.config.agent_models)
        gateway.connect(*self.roles, *self.helpers)
        self.profile = self._episodes.profile
        self.keys = Keys(project, gateway, self.helpers)
        self.reused = 0  # Episodes that were read from the ledger.

    def run(self, label: str, jobs: Sequence[Job]) -> list[Result]:
        keys = [self.keys.of(job) for job in jobs]
        results = {key: result for key in keys if (result := self._stored(key))}
        self.reused += len(results)
        if pending := {key: job for key, job in zip(keys, jobs, strict=True) if key not in results}:
            for harness in {job.harness.id: job.harness for job in pending.values()}.values():
                require_roles(harness, self.project.config)
                self.ledger.add_harness(harness)
            tally = _Tally(self, pending)
            self._play(label, self._episodes, pending, tally.begin)
            results |= tally.results
        return [results[key] for key in keys]

    def require_model_calls(self, results: Sequence[Result]) -> None:
        """An agent may answer some tasks by itself. If it answers all so, it has gone round us."""
        has_answered = any(result.status in ("solved", "failed") for result in results)
        has_called = any(r.usage.get("calls") or r.usage.get("steps") for r in results)
        if self.project.config.agent and has_answered and not has_called:
            # The cause is the set-up, so these must run again once it is fixed.
            self.ledger.forget_episodes(result.key for result in results)
            raise PapergraftError(NEVER_CALLED)

    def record(self, result: Result) -> Any:
        return self.ledger.cached(f"record/{result.key}")

    def snapshot(self, result: Result, messages: int) -> Any:
        return (self.ledger.cached(f"snapshots/{result.key}") or {}).get(str(messages))

    def _stored(self, key: str) -> Result | None:
        stored = next(filter(None, map(self.ledger.episode, self.keys.variants(key))), None)
        return Result(**stored) if stored else None


class _Tally:
    """Gives each attempt of one batch its models, and stores or retries what it reports."""

    def __init__(self, runner: BatchRunner, jobs: Mapping[str, Job]) -> None:
        self._runner, self._jobs = runner, jobs
        self.results: dict[str, Result] = {}
        self._attempts: Counter[str] = Counter()
        self._late: set[str] = set()
        self._lock = threading.Lock()

    def begin(self, key: str) -> Assignment | None:
        if key in self.results:
            return None
        job, runner = self._jobs[key], self._runner
        trials = dict.fromkeys([*runner.roles, *runner.helpers], job.trial)
        if job.resume_from and "simulator" in trials:  # So that a replay meets the same user.
            trials["simulator"] = job.resume_from["trial"]
        talks = {
            role: runner.gateway.conversation(role, [job.phase, job.task.id, trial])
            for role, trial in trials.items()
        }
        models = {role: talk.complete for role, talk in talks.items()}
        return Assignment(models, runner.records, partial(self._end, key, talks))

    def _end(self, key: str, talks: dict[Role, Conversation], report: Json) -> bool:
        result, ledger = self._result(key, talks, report), self._runner.ledger
        with self._lock:
            if key in self.results:  # A worker that seemed lost has finished it too.
                return True
            if result.status == "unscored":
                # An unreadable reply would otherwise come back from the cache on every retry.
                if not result.is_unrecorded:
                    ledger.forget_cached(k for r in self._runner.helpers for k in talks[r].keys)
                self._attempts[key] += 1
                would_recur = result.is_unrecorded or result.error.startswith(SLOW_MODEL)
                if self._attempts[key] < ATTEMPTS and not would_recur:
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
            self._store(self._jobs[key], result, talks, report)
        return True

    def _store(
        self, job: Job, result: Result, talks: Mapping[Any, Conversation], report: Json
    ) -> None:
        add_usage(report["log"], lambda role, call: talks[role].usage_of(call))
        details = {"log": report["log"], "expected": job.task.data.get("expected")}
        sweep, split = self._runner.sweep, job.task.split or ""
        self._runner.ledger.add_episode(
            sweep, split, result.model_dump(), report["transcript"], details
        )

    def _result(self, key: str, talks: dict[Role, Conversation], report: Json) -> Result:
        usage = {**self._agents_usage(talks), "module_seconds": report["module_seconds"]}
        usage |= {name: n for name, n in report["counts"].items() if name != "requests"}
        consulted = [role for role in self._runner.helpers if talks[role].keys]
        for role in consulted:
            usage |= {f"{role}_{name}": amount for name, amount in talks[role].usage().items()}
        # What a caller of the proxy would wait for, before the first token of each step could pass.
        held = usage["seconds"] - sum(talks[r].seconds([n]) for r, n in report["live_calls"])
        usage["held_seconds"] = max(0, held) + usage.get("corrector_seconds", 0)
        usage |= {"steps": report["steps_taken"], "live_steps": len(report["live_calls"])}
        job, key = self._jobs[key], self._runner.keys.with_helpers(key, consulted)
        names: Json = {"task": job.task.id, "group": str(job.task.group), "twin": job.task.twin}
        if not job.resume_from:  # Otherwise it is no trial of the whole task.
            names["harness"] = job.harness.id
        if report["transcript"]["tools"]:
            turns = map(Message.from_json, report["transcript"]["messages"])
            names["actions"] = digest([[c.name, c.arguments] for t in turns for c in t.calls])[:16]
        return Result(key=key, usage=usage, **names, **report["outcome"])

    def _agents_usage(self, talks: Mapping[Role, Conversation]) -> dict[str, float]:
        """The sum over the agent's roles and, if it has several, each one's own as `role/name`."""
        usage: dict[str, float] = {}
        for role in self._runner.roles:
            for name, amount in talks[role].usage().items():
                usage[name] = usage.get(name, 0) + amount
                if len(self._runner.roles) > 1:
                    usage[f"{role}/{name}"] = amount
        return usage
