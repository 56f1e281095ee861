"""Commands' results, as lines for a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from papergraft.flows.git.status import Publication
from papergraft.flows.papers.reading.document import Document
from papergraft.flows.report.decision import changes
from papergraft.flows.report.wording import describe, reasons, scope
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.flows.stats.gate import Verdict, points
from papergraft.flows.traces.detectors import MODES
from papergraft.harness import Json
from papergraft.harness.contracts import Slot

if TYPE_CHECKING:
    from papergraft.flows.operations.sweep import Finished

Labels = Mapping[Slot, Slot | None]


def audit(found: Audit, names: Sequence[str], skipped: Sequence[str]) -> Iterator[str]:
    def example(mode: str) -> str:
        number, step = found.examples[mode]
        return f"{'':18}See {names[number]}" + (f", message {step}" if step is not None else "")

    solved = found.episodes - found.failed - found.unscored
    yield (
        f"{found.episodes} episodes: {solved} solved, {found.failed} failed, "
        f"{found.unscored} with no reward."
    )
    if found.modes:
        yield "\nFailed  Solved  Sign (one that solved episodes show as often explains little)"
    for mode, count in found.modes.items():
        share = f"{found.solved_modes.get(mode, 0) / solved:.0%}" if solved else "-"
        yield f"{count / found.failed:>6.0%}  {share:>6}  {MODES[mode]} ({count})"
        yield example(mode)
    if found.unscored_modes:
        yield "\nNo reward       Sign (without a grader, a sign is only a hint)"
    for mode, count in found.unscored_modes.items():
        yield f"{count / found.unscored:>9.0%}       {MODES[mode]} ({count})"
        yield example(mode)
    yield from (f"\n{line}" if not n else line for n, line in enumerate(found.decay.lines()))
    if found.diagnoses:
        blames = Counter(each.blame for each in found.diagnoses).most_common()
        yield f"\nThe research model blames: {', '.join(f'{who} {n}' for who, n in blames)}."
    for category in found.categories:
        yield f"{category.failures:>6}  {category.name}: {category.definition}"
    if found.gaps:
        yield "\nWhat the agent lacks:"
    yield from (f"- {gap.category}: {gap.gap}" for gap in found.gaps)
    yield from (f"Skipped: {reason}" for reason in skipped[:5])
    if len(skipped) > 5:
        yield f"Skipped {len(skipped) - 5} more, which --json lists."


def papers(found: Literature, labels: Labels) -> Iterator[str]:
    for slot, hits in found.hits.items():
        yield f"{labels[slot] or 'Phrases'}: {', '.join(found.queries[slot])}"
        yield from (f"  {hit.id}  {hit.title}" for hit in hits)
        yield ""
    yield str(found)


def topics(found: Topics, labels: Labels) -> Iterator[str]:
    for topic in found.topics:
        yield ": ".join(filter(None, [labels[topic.slot], topic.label, topic.definition]))
        if topic.provided:
            yield f"  Already done: {topic.provided}"
        yield from (f"  {'*' if p.chosen else ' '} {p.id}  {p.title}" for p in topic.papers)
    yield f"\n{found} Each is marked *."
    if found.screened:
        reasons = Counter(each.reason for each in found.screened).most_common()
        yield f"Left out: {', '.join(f'{reason} ({n})' for reason, n in reasons)}."


def document(paper: Document) -> Iterator[str]:
    yield f"# {paper.title}"
    if paper.problem:
        yield f"\nAbstract only, as {paper.problem}.\n\n{paper.abstract}"
    yield from (f"\n## {section.heading}\n\n{section.text}" for section in paper.sections)


def attempt(made: Attempt, files: Mapping[str, Path]) -> Iterator[str]:
    yield f"{made.order.name} {made.outcome}, in {made.tokens:,} tokens. {made.reason}".strip()
    if made.abstract_only:
        yield f"Only the abstract was read, as {made.abstract_only}."
    if code := made.repository:
        yield f"Repository {code.url}: {code.problem or f'its licence is {code.licence}'}."
    yield from (f"Flagged, as it addresses the model: {flag}" for flag in made.flags)
    yield from (f"The review's concern: {concern}" for concern in made.concerns)
    yield from (f"The {kind} is in {path}" for kind, path in files.items())
    if made.status == "passed":
        yield "Next: read it. To measure it, add it to [candidates] files and run a sweep."


def closing(done: "Finished", root: Path) -> list[str]:
    """What changed, how sure we are, and what to do next."""
    result, gate = done.result, done.result.decision.gate
    if change := result.waiting:
        return [
            "",
            f"No confirmed change. {describe(gate) if gate else result.decision}",
            f"An unconfirmed change is on the branch {change.branch}. {change.chosen_for}",
            f"{change.evidence} {change.missing}",
            "Next: read the report's brief, add tasks, and sweep again.",
        ]
    if gate is None and not result.decision.searched and not result.decision.repeats:
        return [
            "",
            f"No change. {result.decision}",
            "Next: read the report's brief, and add tasks.",
        ]
    if result.decision.repeats or result.decision.spared:
        return ["", f"No change. {result.decision}", *filter(None, [result.shortfall])]
    if gate is None and result.shortfall:
        return ["", f"No change. {result.shortfall}"]
    if gate is None:
        return [
            "",
            "No change: nothing beat the champion on the search split.",
            "Next: read the report's brief, or add modules under [candidates] files.",
        ]
    if not gate.promote:
        return [
            "",
            f"No change: the finalist ({changes(result)}) did not pass the gate.",
            describe(gate),
            *reasons(gate),
            *filter(None, [result.shortfall]),
            "Next: see what it would have changed, in the report."
            if gate.vetoes or gate.gain <= 0
            else "Next: add tasks, and sweep again.",
        ]
    git = ["git"] if root.resolve() == Path.cwd() else ["git", "-C", str(root)]
    base, branch, pull = result.origin.base_branch, str(result.branch), done.publication
    assert pull
    local = [
        f"Next: review the branch, and merge it into {base} to make it the champion.",
        f"  {shlex.join([*git, 'diff', f'{base}...{branch}'])}",
        f"  {shlex.join([*git, 'merge', branch])}",
    ]
    if result.added:
        local += [
            "Any .json artifacts on it can hold text from your tasks. Read them before you push."
        ]
    subject = "the new harness" if result.changes_modules else "the proposal"
    proxy = " No proxy is needed." if result.needs_no_proxy else ""
    return [
        "",
        f"{'Saving' if gate.claim == 'cheaper' else 'Gain'} confirmed: {subject} "
        f"{changes(result)}.{proxy}",
        describe(gate),
        *reasons(gate),
        "",
        *publication_lines(pull),
        *(local if pull.fate == "open" and not pull.url else ()),
    ]


def outcome(sweep: Json) -> str:
    if sweep["damage"]:
        return "damaged, as the warning above says"
    if sweep["state"] == "superseded":
        return "left unfinished, as its inputs changed"
    if sweep["paused"]:
        return str(sweep["paused"])
    if sweep["state"] == "unfinished":
        return f"{len(sweep['stages'])} of 7 stages done; if it has stopped, run it again to resume"
    if sweep["promoted"]:
        pull = sweep["pull_request"] or {"fate": "open", "url": None}
        where = pull["url"] or sweep["branch"]
        gate = Verdict(**sweep["gate"])
        return f"{points(gate.gain)} points{scope(gate)}, {pull['fate']}: {where}"
    if change := sweep["unconfirmed"]:
        more = (
            f"; about {change['more_tasks']:,} more would confirm it"
            if change["more_tasks"]
            else ""
        )
        return (
            f"no confirmed change. The draft on {change['branch']} has fixed {change['fixed']} "
            f"and broken {change['broke']} of {change['tasks']} new tasks{more}"
        )
    return "no change"


def publication_lines(publication: Publication) -> Iterator[str]:
    yield from publication.notes
    if publication.url:
        yield f"Pull request: {publication.url}"
