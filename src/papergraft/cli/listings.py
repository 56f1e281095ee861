"""The research commands' results, as lines for a terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from papergraft.flows.audit.detectors import MODES
from papergraft.flows.audit.stage import Audit
from papergraft.flows.implement.records import Attempt
from papergraft.flows.literature.stage import Literature
from papergraft.flows.reading.document import Document
from papergraft.flows.topics.stage import Topics
from papergraft.harness.contracts import Slot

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
        yield f"Skipped {len(skipped) - 5} more files, which --json lists."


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
