"""A regression check's result: for a terminal, as Markdown, and as JUnit XML."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple
from xml.etree import ElementTree

from papergraft.flows.report.wording import measure, over_tasks
from papergraft.flows.stats.gate import points
from papergraft.flows.stats.regression import Regression, TaskChange
from papergraft.harness import Json
from papergraft.helpers.text import counted, markdown, plain
from papergraft.ledger import ID_CHARS
from papergraft.sandbox.episodes.results import Result

LISTED = 50  # Tasks. The JSON and the XML have them all.


class Side(NamedTuple):
    name: str
    model: str
    results: list[Result]

    def __str__(self) -> str:
        tokens = fmean(result.tokens for result in self.results)
        return f"{self.name}, with {self.model} and {tokens:,.0f} tokens an episode"


def verdict(found: Regression) -> str:
    guards = f" Failed guards: {', '.join(found.failed_guards)}." if found.failed_guards else ""
    meaning = {
        "better": "Better: the gain is confirmed.",
        "worse": "Worse: the loss is confirmed.",
        "cannot tell": "Cannot tell: neither a gain nor a loss is confirmed.",
    }
    if found.vetoes and found.direction != "worse":
        return f"Vetoed: {' '.join(found.vetoes)}{guards}"
    if found.direction == "cannot tell" and not found.could_fail:
        return (
            "Not checked: the base solves so few tasks here that even the loss of them all "
            f"could not be confirmed. Add tasks that it solves, or choose another --split.{guards}"
        )
    return " ".join([meaning[found.direction], *found.vetoes]) + guards


@dataclass(frozen=True)
class Comparison:
    base: Side
    new: Side
    found: Regression
    split: str
    trials: int
    shared: list[str]  # Mounts that git does not track.

    def data(self) -> Json:
        worse = [{**t.model_dump(), "episodes": self._episodes(t)} for t in self._worse]
        return {
            "ok": self.found.ok,
            **self.found.model_dump(exclude={"tasks"}),
            "worse": worse,
            "base": self.base.name,
            "new": self.new.name,
            "trials": self.trials,
            "shared": self.shared,
        }

    def lines(self) -> Iterator[str]:
        yield from (verdict(self.found), *self._facts())
        if self._worse:
            yield f"\n{self._heading()}"
        for each in self._worse[:LISTED]:
            yield f"  {each.task}: {each.before:.2f} -> {each.after:.2f}  {self._command(each)}"
        # Only here, as an error can quote a task and the other forms are published.
        if failed := next((result for result in self.new.results if result.error), None):
            yield f"\nThe first error after the change, in {failed.task}: {failed.error}"

    def markdown(self) -> str:
        lines = [f"**{markdown(verdict(self.found))}**", ""]
        lines += [f"- {markdown(fact)}" for fact in self._facts()]
        if self._worse:
            lines += ["", self._heading(), "", "| Task | Before | After |", "|---|--:|--:|"]
        for each in self._worse[:LISTED]:
            lines.append(f"| {markdown(each.task)} | {each.before:.2f} | {each.after:.2f} |")
        return "\n".join([*lines, ""])

    def junit(self) -> bytes:
        """A task's fall is a failure only if it is a guard's, or the whole loss is confirmed."""
        found, suite = self.found, ElementTree.Element("testsuite", name="papergraft regress")

        def add(name: str, said: str, has_failed: bool) -> None:
            case = ElementTree.SubElement(suite, "testcase", classname=self.split, name=plain(name))
            if has_failed:
                ElementTree.SubElement(case, "failure", message=plain(said))
            ElementTree.SubElement(case, "system-out").text = plain(said)

        add("No regression", " ".join([verdict(found), *self._facts()]), not found.ok)
        for each in found.tasks:
            is_in_loss = each.is_worse and found.direction == "worse"
            said = f"The mean reward went from {each.before:.2f} to {each.after:.2f}."
            add(each.task, said, is_in_loss or each.task in found.failed_guards)
        suite.set("tests", str(len(suite)))
        suite.set("failures", str(len(suite.findall("*/failure"))))
        document = ElementTree.Element("testsuites")
        document.append(suite)
        return bytes(ElementTree.tostring(document, "utf-8", xml_declaration=True))

    @property
    def _worse(self) -> list[TaskChange]:
        return [each for each in self.found.tasks if each.is_worse]

    def _facts(self) -> Iterator[str]:
        test = self.found.test
        yield (
            f"The mean {measure(test)} went from {test.base:.3f} to {test.new:.3f}: "
            f"{points(test.gain)} points ({100 * (1 - 2 * test.alpha):.4g}% interval "
            f"{points(test.low)} to {points(test.high)}), on "
            f"{counted(test.tasks, f'{self.split} task')} with "
            f"{counted(self.trials, 'trial')} each."
        )
        yield from filter(None, [over_tasks(test).strip()])
        if test.unscored:
            yield f"Those figures count {counted(test.unscored, 'unscored trial')} as a loss."
        yield f"Before: {self.base}."
        yield f"After: {self.new}."
        if self.shared:
            yield f"Both used today's {', '.join(self.shared)}, which git does not track."

    def _heading(self) -> str:
        listed = f", of which these {LISTED} fell most" if len(self._worse) > LISTED else ""
        luck = " That can be luck." if self.found.ok else ""
        return f"{counted(len(self._worse), 'task')} scored lower{listed}.{luck}"

    def _episodes(self, change: TaskChange) -> list[str]:
        """Its best episode before, and its worst after. An unscored one is not stored."""
        before, after = (
            [r for r in side.results if r.task == change.task and r.reward is not None]
            for side in (self.base, self.new)
        )
        before, after = (sorted(side, key=lambda r: r.reward or 0) for side in (before, after))
        return [result.key[:ID_CHARS] for result in (before[-1], *after[:1])]

    def _command(self, change: TaskChange) -> str:
        return f"papergraft episodes {' '.join(self._episodes(change))}"
