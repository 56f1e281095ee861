"""Giving rewards to logged episodes that have none, by the project's judge."""

import random
from collections.abc import Iterator, Mapping
from contextlib import closing

from papergraft.flows.prompting.judge import Case, judged
from papergraft.flows.traces.trace import Trace
from papergraft.gateway.gateway import Gateway
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.tasks.conversations import task_row


class JudgedTraces(Mapping[str, Trace]):
    """A log's traces, with a reward and a reason on those that the judge has scored."""

    def __init__(self, project: Project, traces: Mapping[str, Trace]) -> None:
        self._traces, self._has_judge = traces, project.config.models.judge is not None
        self._unrewarded = [name for name, trace in traces.items() if trace.reward is None]
        self.verdicts: dict[str, tuple[bool, str]] = {}
        if self._has_judge and self._unrewarded:
            self._judge(project)

    def __getitem__(self, name: str) -> Trace:
        if name not in self.verdicts:
            return self._traces[name]
        passed, reason = self.verdicts[name]
        return self._traces[name].model_copy(update={"reward": float(passed), "reason": reason})

    def __iter__(self) -> Iterator[str]:
        return iter(self._traces)

    def __len__(self) -> int:
        return len(self._traces)

    @property
    def note(self) -> str:
        """What was judged, and what was not. It is empty if every episode came with a reward."""
        done, left = len(self.verdicts), len(self._unrewarded) - len(self.verdicts)
        if left and not self._has_judge:
            return (
                f"The {left} with no reward were not judged, so nothing here says whether they "
                "succeeded. To judge them, run this in a project with [models.judge], and without "
                "--no-model."
            )
        sentences = []
        if done:
            failed = sum(not passed for passed, _ in self.verdicts.values())
            sentences.append(f"A model judged {done} that had no reward, and failed {failed}.")
        if left:
            sentences.append(
                f"{left} were not judged. They are past [audit] judged, are unfinished, or got no "
                "verdict."
            )
        return " ".join(sentences)

    def _judge(self, project: Project) -> None:
        most, rubric = project.config.audit.judged, project.config.environment.rubric
        cases = {}
        for name in random.Random(0).sample(self._unrewarded, len(self._unrewarded)):
            trace = self._traces[name]
            turns = trace.episode().messages
            # A run that broke off says nothing about the agent.
            is_whole = not trace.error and any(turn.role == "assistant" for turn in turns)
            if is_whole and (row := task_row(turns)):
                cases[name] = Case({**row, "rubric": rubric or row["rubric"]}, trace.messages)
            if len(cases) == most:
                break
        with closing(Gateway(project, NO_SWEEP)) as gateway:
            answers = zip(cases, judged(project, gateway, list(cases.values())), strict=True)
        self.verdicts = {
            name: (passed, why) for name, (passed, why) in answers if passed is not None
        }
