"""Carrying the best unconfirmed change from sweep to sweep, and testing it on each fresh task.

A task gives it the first look and nothing more, so it spends what the gate would have spent there.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import TypeAdapter

from papergraft.errors import InputError
from papergraft.flows.canary.memory import asked_in, asking
from papergraft.flows.prompting.judge import trusted_judge
from papergraft.flows.prompting.privacy import PrivateText, strings
from papergraft.flows.stages.context import Episodes, genes_of
from papergraft.flows.stages.s4_implement.records import WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Candidate, Shortlist
from papergraft.flows.stages.s5_checks.host import check_module
from papergraft.flows.stages.s5_checks.stage import Subject
from papergraft.flows.stages.s7_promote.contributions import Play, playing
from papergraft.flows.stages.s7_promote.host import meet, require_calls
from papergraft.flows.stages.s7_promote.rules import accumulated, judge
from papergraft.flows.stages.s7_promote.stage import (
    Decision,
    Played,
    arm_of,
    better_with_same_actions,
)
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.flows.stats.accumulating import Accumulated, is_far_better
from papergraft.flows.stats.looks import looked_at, record_look
from papergraft.flows.stats.metrics import Objective
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.results import design
from papergraft.flows.sweep.stored import SEEN, Seen
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.ledger import ID_CHARS, Ledger, Store
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.keys import agent_identity
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.tasks.copies import answer_of, marks, substance
from papergraft.sandbox.tasks.workspaces import TESTS

MOST_GROUPS = 150  # In one sweep. Any others stay fresh for the next.
_AFRESH: Json = {"before": [], "after": [], "answers": [], "verdict": None, "more_tasks": None}


def harness_of(ledger: Ledger, change: Unconfirmed) -> Bundle:
    modules = TypeAdapter(Bundle).validate_python(ledger.harness(change.harness)).entries
    return Bundle(modules, tuple(written.edit for written in change.shortlist.edits))


def marks_of(tasks: Iterable[Task]) -> set[str]:
    return {mark for task in tasks for mark in marks(task)}


def seen_in(inputs: SweepInputs, production: list[Trace]) -> Seen:
    studied = marks_of(inputs.split("evolve")).union(*map(asked_in, production))
    return Seen(studied=sorted(studied), search=sorted(marks_of(inputs.split("search"))))


def seen_so_far(inputs: SweepInputs) -> set[str]:
    """Any sweep's audit or search may be why a change is a candidate, however the splits moved."""
    ledger, found = inputs.project.ledger, set[str]()
    today = seen_in(inputs, [])  # For the sweeps of a release that kept no such record.
    for store in (Store(ledger, row.id) for row in ledger.sweeps()):
        seen = store.salvage(*SEEN) or today
        found.update(seen.studied, seen.search if store.has("round.1") else ())
    return found.union(today.studied)


def fresh_tasks(inputs: SweepInputs, change: Unconfirmed | None) -> list[Task]:
    """Those of any split but test, in groups that the change has not met and no look has used.

    A look of its own that an outage cut short gave no evidence, so those tasks are still fresh.
    """
    known, tasks = set(change.seen) if change else seen_so_far(inputs), inputs.tasks
    own = change.harness[:ID_CHARS] if change else None
    used = looked_at(inputs.project.ledger, tasks, inputs.champion, own)

    def is_stale(task: Task) -> bool:
        is_known = known & marks(task) or asking(task.data.get("input", task.id)) in known
        return bool(is_known) or task.id in used or task.split == "test"

    stale = {task.group for task in tasks if is_stale(task)}
    groups = set(sorted({task.group for task in tasks} - stale, key=digest)[:MOST_GROUPS])
    return [task for task in tasks if task.group in groups]


def _answers(tasks: Iterable[Task]) -> list[tuple[str, str]]:
    return [
        (substance(t), digest([answer_of(t), t.data.get("rubric"), t.data.get(TESTS)])[:16])
        for t in tasks
    ]


class Evidence:
    def __init__(self, inputs: SweepInputs, episodes: Episodes, sweep: int) -> None:
        self._inputs, self._episodes, self._sweep = inputs, episodes, sweep
        self._project, self._ledger = inputs.project, inputs.project.ledger
        self._objective = Objective.of(inputs.project.config)

    def can_be_run(self, change: Unconfirmed) -> bool:
        """Not while one paper is being tried, or a file that it edits has uncommitted changes."""
        inputs, files = self._inputs, {written.edit.file for written in change.shortlist.edits}
        is_uncommitted = files & (inputs.listed.keys() - inputs.editable.keys())
        return not (self._project.config.papers.only or is_uncommitted)

    def carried(self, change: Unconfirmed) -> Unconfirmed:
        """An earlier sweep's change as it stands today, with no evidence that has gone stale."""
        inputs, repository, branch = self._inputs, self._inputs.repository, change.branch
        change = change.model_copy(update={"news": []})
        harness = harness_of(self._ledger, change)
        if not (tip := repository.commit(f"refs/heads/{branch}")):
            return self._dropped(change, "its branch was deleted")
        files = {edit.file for edit in harness.edits}
        others = repository.changed_files(inputs.base, tip) - files
        if untested := sorted(others - inputs.editable.keys()):
            news = f"{branch} was altered in {untested[0]}, which is not editable, so it has ended."
            return change.told(news, state="ended")
        if others or repository.version(tip, files) != change.version:
            return self._amended(change, tip)
        edits = [self._on_todays_text(written) for written in change.shortlist.edits]
        is_unsafe = harness.without_unsafe().unsafe
        if None in edits or change.champion != inputs.champion.id or is_unsafe:
            news = f"{branch} no longer applies, as what it changes has changed or been merged."
            return change.told(news, state="ended")
        change = change.told(shortlist=change.shortlist.model_copy(update={"edits": edits}))
        now = self._setting()
        changed = [
            name for name in now | change.setting if now.get(name) != change.setting.get(name)
        ]
        answers = set(_answers(inputs.tasks))
        asked = {question for question, _ in answers}
        if any(pair[0] in asked and pair not in answers for pair in change.answers):
            changed.append("right answer to one of its tasks")
        if changed:
            news = f"The evidence for {branch} starts again, as the {changed[0]} has changed."
            return change.told(news, setting=now, since=self._sweep, **_AFRESH)
        return change

    def _on_todays_text(self, written: WrittenEdit) -> WrittenEdit | None:
        """Another part of its file may have changed. None if its own part has."""
        edit, file = written.edit, self._inputs.editable.get(written.edit.file)
        if file and digest(file.text) == edit.written_for:
            return written
        if not file or file.text.count(edit.old) != 1 or (edit.new and edit.new in file.text):
            return None
        return written.model_copy(update={"edit": replace(edit, written_for=digest(file.text))})

    def _amended(self, change: Unconfirmed, tip: str) -> Unconfirmed:
        """A person's version of it is another change, and they may have seen any task so far."""
        inputs, repository = self._inputs, self._inputs.repository
        texts = {name: file.text for name, file in inputs.editable.items()}
        try:
            edits = repository.edits(inputs.base, tip, texts)
        except InputError:
            return change.told(f"{change.branch} was altered, and cannot be merged.", state="ended")
        harness = Bundle(repository.harness(tip).entries, edits)
        held = {part.id: gene for gene, part in genes_of(inputs.champion).items()}
        new = [entry for entry in harness.entries if entry.id not in held]
        private = PrivateText(strings([task.data for task in inputs.tasks]))
        subjects = (Subject(source=entry.source, private=True) for entry in new)
        found = (f for each in subjects for f in check_module(each, self._project, private))
        if harness.id == inputs.champion.id or any(each.check != "effect" for each in found):
            news = f"{change.branch} was altered, and now changes nothing or fails a check."
            return change.told(news, state="ended")
        reason = "A person wrote this, on the branch of an unconfirmed change."
        shortlist = Shortlist(
            candidates=[
                Candidate(card=e.card, origin="files", role=e.role, topic=None, modes=[])
                for e in new
            ],
            edits=[
                WrittenEdit(name=f"edit_{n}", edit=e, reason=reason) for n, e in enumerate(edits, 1)
            ],
        )
        names = [held.get(entry.id, entry.name) for entry in harness.entries]
        genome = (*names, *(each.name for each in shortlist.edits))
        again = self.frozen(
            harness, shortlist, genome, marks_of(inputs.tasks), "A person altered it.", change
        )
        version = repository.version(tip, {edit.file for edit in edits})
        news = f"The evidence for {change.branch} starts again, as that branch was altered."
        return again.told(news, branch=change.branch, version=version)

    def frozen(
        self,
        harness: Bundle,
        shortlist: Shortlist,
        genome: tuple[str, ...],
        seen: set[str],
        chosen_for: str,
        earlier: Unconfirmed | None,
    ) -> Unconfirmed:
        self._ledger.add_harness(harness)
        return Unconfirmed(
            since=self._sweep,
            harness=harness.id,
            design=design(harness),
            champion=self._inputs.champion.id,
            shortlist=shortlist,
            genome=genome,
            setting=self._setting(),
            seen=sorted(seen.union(earlier.seen if earlier else ())),
            chosen_for=chosen_for,
            news=earlier.news if earlier else [],
            ruled_out=earlier.ruled_out if earlier else [],
        )

    def on_a_branch(self, change: Unconfirmed) -> Unconfirmed:
        """The branch is local. Nothing ever pushes it, or opens a pull request for it."""
        inputs, harness = self._inputs, harness_of(self._ledger, change)
        message = (
            f"UNCONFIRMED: the best draft of sweep {self._sweep}\n\n{change.chosen_for} That is no "
            "evidence of a gain. `papergraft status` says how it has done on new tasks.\n"
        )
        name = f"unconfirmed/sweep-{self._sweep}-{harness.id[:8]}"
        branch = inputs.repository.propose(name, inputs.base, harness, message, message)
        files = {edit.file for edit in harness.edits}
        return change.told(
            branch=branch, version=inputs.repository.version(f"refs/heads/{branch}", files)
        )

    def gives_way(self, change: Unconfirmed, gain: float) -> bool:
        """To a draft with that gain on the evolve tasks."""
        before, count = self._episodes.champion_results, len(self._episodes.split("evolve"))
        if not is_far_better(gain, 0, count):
            return False
        failed = [
            self._episodes.by_id[r.task] for r in before if r.reward is not None and r.reward < 1
        ]
        after = self._episodes.on_evolve(harness_of(self._ledger, change), failed)
        old = {result.task: result.reward or 0 for result in before}
        its = sum((result.reward or 0) - old[result.task] for result in after) / count
        return is_far_better(gain, its, count)

    def weighed(self, change: Unconfirmed, trials: int) -> Unconfirmed:
        """With the evidence of every fresh task."""
        attempt, harness = self._attempt(change), harness_of(self._ledger, change)
        if change.state == "ended":
            return change
        if tasks := fresh_tasks(self._inputs, change):
            trusted_judge(self._project, self._episodes.runner.gateway, self._episodes.tasks)
            record_look(self._ledger, attempt, tasks)
            played = meet(self._episodes, harness, None, trials, attempt, tasks, shares=True)
            require_calls(self._episodes, played)
            before, after = (list(self._dated(arm)) for arm in played)
            change = change.told(
                before=change.before + before,
                after=change.after + after,
                answers=change.answers + _answers(tasks),
                seen=sorted(marks_of(tasks).union(change.seen)),
            )
        if not any(map(self._objective.reported_by, change.before)):
            return change
        return self._judged(change, harness, trials)

    def _judged(self, change: Unconfirmed, harness: Bundle, trials: int) -> Unconfirmed:
        gate = self._project.config.gate
        # This test cannot show a saving, so that claim's half of the error rate goes unspent.
        rules, alpha = gate.model_copy(update={"cheaper": None}), gate.level(gate.alpha)
        arms, guards = (change.before, change.after), Played([], [])
        seen = accumulated(arms, self._objective)
        standing = seen.standing(alpha, rules.min_gain)
        if standing == "confirmed" and rules.guard_tasks:
            tasks = [task for task in self._episodes.tasks if task.id in rules.guard_tasks]
            guards = meet(
                self._episodes, harness, None, trials, f"guard/{self._attempt(change)}", tasks
            )
        verdict = judge(arms, guards, rules, alpha, self._objective, Accumulated)
        groups = seen.groups_missing(alpha, rules.min_gain)
        more = groups and math.ceil(groups * verdict.tasks / verdict.groups)
        is_confirmed = standing == "confirmed" and verdict.promote
        verdict = verdict.model_copy(update={"more_tasks": None, "promote": is_confirmed})
        change = change.told(verdict=verdict, more_tasks=more, state="waiting")
        if is_confirmed:
            return change.told(state="confirmed")
        if standing == "confirmed":
            return self._dropped(change, f"it was vetoed. {' '.join(verdict.vetoes)}".rstrip("."))
        if standing == "no help":
            counts = f"it fixed {verdict.better} and broke {verdict.worse} of {verdict.tasks} tasks"
            return self._dropped(change, f"it is clearly no help: {counts}")
        return change

    def decision(self, change: Unconfirmed) -> Decision:
        """For a change that is confirmed, as the gate would give it."""
        return Decision(
            gate=change.verdict,
            look=1,
            uses=1,
            since=change.since,
            champion=arm_of(change.before),
            finalist=arm_of(change.after),
            same_actions=better_with_same_actions(change.before, change.after),
            judge=trusted_judge(self._project, self._episodes.runner.gateway, self._episodes.tasks),
        )

    def playing(self, change: Unconfirmed, trials: int) -> Play:
        """Its evidence stands for the change and the champion. Any other harness must be run."""
        stood = {change.champion: change.before, change.harness: change.after}
        names = {result.task.partition("/")[2] for result in change.before}
        tasks = [task for task in self._episodes.tasks if task.id in names]
        is_single = len(set(change.genome) ^ genes_of(self._inputs.champion).keys()) == 1
        anew = playing(self._episodes, tasks, trials, self._attempt(change))
        return lambda harness: (
            stood[harness.id] if is_single and harness.id in stood else anew(harness)
        )

    def _attempt(self, change: Unconfirmed) -> str:
        return f"evidence/{self._sweep}/{change.harness[:ID_CHARS]}"

    def _dated(self, results: list[Result]) -> Iterator[Result]:
        """A later file of tasks may use the same ids for others."""
        for result in results:
            names = {
                "task": f"{self._sweep}/{result.task}",
                "group": f"{self._sweep}/{result.group}",
            }
            yield result.model_copy(update=names)

    def _dropped(self, change: Unconfirmed, why: str) -> Unconfirmed:
        news = f"The unconfirmed change of sweep {change.since} was dropped, as {why}."
        return change.told(news, state="ended", ruled_out=[*change.ruled_out, change.design])

    def _setting(self) -> dict[str, str]:
        config, rules = self._project.config, self._project.config.gate
        models = {
            f"{r} model": self._inputs.model_version(m) for r, m in config.episode_models.items()
        }
        return {
            **models,
            "agent or grader": digest([agent_identity(self._project), BEHAVIOUR]),
            # Otherwise the question could be chosen after the answer had been seen.
            "gate's test": digest([self._objective.model_dump(), rules.alpha, rules.min_gain]),
        }
