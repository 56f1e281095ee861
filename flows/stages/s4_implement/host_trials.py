"""The trusted side of a trial: it plays evolve tasks under a draft, and shows what changed.

A request that the draft leaves alone gets the champion's own reply, so it costs nothing.
"""

import random
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain, zip_longest
from math import prod
from statistics import fmean

from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.diagnosis import told
from papergraft.flows.stages.s1_audit.host import shown
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s5_checks.host_replay import left_alone
from papergraft.flows.stages.training import with_entry
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Message
from papergraft.harness.bundle import Bundle, Edit, Entry
from papergraft.sandbox.edits.applying import overlap
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.steps import ModelCall, stored_steps
from papergraft.sandbox.isolation.process import GuestFault

from .trials import EDIT_TASKS, MODULE_TASKS, DraftTrial, Outcome

EPISODE_CHARS = 2000
WATCHERS = 3  # Solved tasks that watch for breakage, in a sweep that has too few tasks to search.
SHOWN = {"It broke this.": 5, "It fixed this.": 3, "This still fails.": 6}

Stratum = tuple[float, list[Result]]  # Its share of the evolve split, and the episodes to play.
Play = Callable[[Sequence[Result]], dict[str, Result]]  # The same tasks under a draft, by id.


class DraftTrials:
    def __init__(self, context: StageContext, audit: Audit) -> None:
        self._context, self._episodes, self._audit = context, context.episodes, audit
        self._one_at_a_time = threading.Lock()  # A trial uses every worker.

    @property
    def can_run(self) -> bool:
        """The audit may have found its failures in production alone."""
        return any(r.status in ("failed", "crashed") for r in self._episodes.champion_results)

    def of_module(self, entry: Entry, aim: int | None) -> DraftTrial:
        """`aim` is the place of the audit's category that it should mend."""
        with self._one_at_a_time:
            try:
                idle = self._left_alone(entry)
                strata = self._strata(MODULE_TASKS, aim, idle)
                return self._tried(strata, partial(self._played_unseen, entry, idle), entry.name)
            except GuestFault as fault:
                same = {result.task: result for result in self._episodes.champion_results}
                nothing = self._trial(self._strata(MODULE_TASKS, aim), same, entry.name)
                return DraftTrial(
                    outcome=nothing.outcome, episodes=[f"Its fit failed, as {fault}."]
                )

    def _played_unseen(
        self, entry: Entry, idle: Collection[str], before: Sequence[Result]
    ) -> dict[str, Result]:
        """A module that had been fitted on a task could just repeat its answer."""
        after = {result.task: result for result in before}
        to_play = [result for result in before if result.task not in idle]
        for half in filter(None, (to_play[::2], to_play[1::2])):
            after |= self._played(self._fitted(entry, half), half)
        return after

    def _tried(self, strata: list[Stratum], play: Play, name: str = "") -> DraftTrial:
        """With few tasks, a draft that fixes nothing is not also tried on the solved ones."""
        if self._context.has_few_tasks:
            failed = [(share, [r for r in its if r.status != "solved"]) for share, its in strata]
            first = self._trial(failed, play([r for _, its in failed for r in its]), name)
            if not first.outcome.fixed:
                return first
        return self._trial(strata, play([result for _, its in strata for result in its]), name)

    def _left_alone(self, entry: Entry) -> set[str]:
        """The tasks that need no episode, as a replay shows that the draft changes nothing."""
        context = self._context
        if context.champion.of_role(entry.role).chain(entry.card.slot):  # It may replace one.
            return set()
        scored = [result for result in self._episodes.champion_results if result.reward is not None]
        fitted = context.fit(entry, context.champion)
        # Its writer must see the probabilities that it reads, also where it does nothing yet.
        return left_alone(fitted, scored, context.project, reading_counts=True)

    def of_edits(self, edits: Sequence[Edit]) -> list[DraftTrial]:
        strata = self._strata(max(2, EDIT_TASKS // len(edits)), None)
        champion, trials = self._context.champion, []
        for edit in edits:
            text = self._context.editable[edit.file].text
            kept = [each for each in champion.edits if not overlap(edit, each, text)]
            harness = self._episodes.harness([*champion.entries, *kept, edit])
            trials.append(self._tried(strata, partial(self._played, harness)))
        return trials

    def _strata(self, count: int, aim: int | None, idle: Collection[str] = ()) -> list[Stratum]:
        """The failures aimed at, the other failures, and as many successes, the likest first.

        The `idle` tasks cost nothing, so they are all there, beyond the `count`.
        """
        results = self._episodes.champion_results
        scored = [number for number, result in enumerate(results) if result.reward is not None]
        random.Random(self._context.store.generation).shuffle(scored)
        aimed = self._audit.episodes_of(aim) if aim is not None else []
        alike = self._audit.categories[aim].solved_alike[: count // 4] if aim is not None else []
        acted_on = [n for n in scored if results[n].task not in idle]
        solved = sorted(
            (n for n in acted_on if results[n].status == "solved"), key=alike.__contains__
        )
        failed = [n for n in acted_on if results[n].status != "solved"]
        groups = [n for n in failed if n in aimed], [n for n in failed if n not in aimed]
        # Two of the failures aimed at for each other one, while they last.
        in_turn = chain(*zip_longest(groups[0][::2], groups[0][1::2], groups[1]))
        failures = [n for n in in_turn if n is not None][: max(count // 2, count - len(solved))]
        rest = [n for n in scored if results[n].task in idle]
        watchers = count - len(failures)
        watchers = min(watchers, WATCHERS) if self._context.has_few_tasks else watchers
        chosen = {*failures, *solved[::-1][:watchers], *rest}
        missed = [n for n in rest if n in aimed]
        in_order = groups[0], missed, groups[1], solved, [n for n in rest if n not in aimed]
        return [
            (len(group) / len(scored), [results[n] for n in group if n in chosen])
            for group in in_order
        ]

    def _fitted(self, entry: Entry, left_out: Sequence[Result]) -> Bundle:
        champion, groups = self._context.champion, {result.group for result in left_out}
        tasks = [task for task in self._episodes.split("evolve") if str(task.group) not in groups]
        return with_entry(champion, self._context.fit(entry, champion, tasks))

    def _played(self, harness: Bundle, before: Sequence[Result]) -> dict[str, Result]:
        tasks = [self._episodes.by_id[result.task] for result in before]
        return {result.task: result for result in self._episodes.on_evolve(harness, tasks)}

    def _trial(self, strata: Sequence[Stratum], after: dict[str, Result], name: str) -> DraftTrial:
        """An episode that was not scored says nothing of the draft, and is left out."""
        gain, pairs = 0.0, list[tuple[Result, Result]]()
        for share, results in strata:
            scored = [
                (old, after[old.task]) for old in results if after[old.task].reward is not None
            ]
            gain += share * fmean([_difference(*pair) for pair in scored] or [0])
            pairs += scored
        solved = [pair for pair in pairs if pair[0].status == "solved"]
        failed = [pair for pair in pairs if pair[0].status != "solved"]
        broke = [pair for pair in solved if _difference(*pair) < 0]
        fixed = [pair for pair in failed if _difference(*pair) > 0]
        old_calls, new_calls = (sum(p[n].usage.get("calls", 0) for p in pairs) for n in (0, 1))
        outcome = Outcome(
            failures=len(failed),
            fixed=len(fixed),
            successes=len(solved),
            broke=len(broke),
            unchanged=sum(self._replies(old) == self._replies(new) for old, new in pairs),
            gain=round(gain, 4),
            calls=round(new_calls / max(1, old_calls), 2),
        )
        groups = broke, fixed, [pair for pair in failed if pair not in fixed]
        chosen = [
            (title, *pair)
            for (title, most), group in zip(SHOWN.items(), groups, strict=True)
            for pair in group[:most]
        ]
        return DraftTrial(
            outcome=outcome, episodes=[*self._doubts(pairs), *self._shown(chosen, name)]
        )

    def _replies(self, result: Result) -> list[Message]:
        messages = self._episodes.trace_of(result).episode().messages
        return [message for message in messages if message.role == "assistant"]

    def _shown(self, chosen: Sequence[tuple[str, Result, Result]], name: str) -> list[str]:
        olds = [self._episodes.trace_of(old) for _, old, _ in chosen]
        news = [self._with_unsent(new) for _, _, new in chosen]
        hidden, texts = self._context.research.without_people([*olds, *news], name), []
        for (title, old, new), before, after in zip(
            chosen, hidden[: len(olds)], hidden[len(olds) :], strict=True
        ):
            lines = [title, shown(after, EPISODE_CHARS)]
            if self._replies(old) == self._replies(new):
                lines.append("The agent had replied just the same without the change.")
            else:
                lines += ["Without the change, it went:", told(before, EPISODE_CHARS // 2)]
            texts.append("\n".join(lines))
        return texts

    def _with_unsent(self, result: Result) -> Trace:
        said = []
        for call in self._modules_calls(result):
            reply = Message.from_json(call.reply or {})
            said.append(" ".join([_sureness(call), reply.text, *map(str, reply.calls)]).strip())
        return self._episodes.trace_of(result).model_copy(update={"unsent": said})

    def _doubts(self, pairs: Sequence[tuple[Result, Result]]) -> list[str]:
        """To set a threshold, a writer must also see the solved tasks, and few are shown."""
        lines = []
        for old, new in pairs:
            if read := [call for call in self._modules_calls(new) if call.probabilities]:
                kind = "a call" if Message.from_json(read[0].reply or {}).calls else "prose"
                lines.append(f"{old.status}, then {new.status}: {kind} {_sureness(read[0])}")
        title = "Each task without the change and then with it, and the first reply that it read:"
        return ["\n".join([title, *sorted(lines)])] if lines else []

    def _modules_calls(self, result: Result) -> list[ModelCall]:
        """Those of the last step that asked the model again, or asked for its probabilities."""
        for step in reversed(stored_steps(self._context.project.ledger, result.key)):
            if len(step.calls) > 1 or any(call.probabilities for call in step.calls):
                return [call for call in step.calls if call.reply]
        return []


def _sureness(call: ModelCall) -> str:
    """Numbers alone, since a token may be a piece of a name, which nothing would then replace."""
    if not (each := call.probabilities):
        return ""
    return (
        f"(probability of the first token {each[0]:.3f}, least {min(each):.3f}, "
        f"mean {fmean(each):.3f}, product {prod(each):.3f})"
    )


def _difference(old: Result, new: Result) -> float:
    return (new.reward or 0) - (old.reward or 0)
