"""A sweep's HTML report: one file, with no scripts and no outside requests. It stays local."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count, islice, takewhile
from typing import Any, NamedTuple

from markupsafe import Markup

from papergraft.flows.git.status import publication
from papergraft.flows.report import charts
from papergraft.flows.report.decision import changes
from papergraft.flows.report.markdown import headline, templates
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stats.gate import points
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.results import GenerationResult, SweepResult
from papergraft.flows.traces.trace import shortened
from papergraft.flows.viewer.episodes import (
    Block,
    Episode,
    Line,
    Section,
    read_episode,
)
from papergraft.harness import Json
from papergraft.ledger import DamagedFile, Ledger, Store
from papergraft.sandbox.episodes.results import Result

EACH_KIND, STEPS, BLOCKS, LINES, LINE_CHARS = 3, 3, 40, 60, 1200


class Month(NamedTuple):
    sweep: int
    day: str
    solved: float  # The champion's share of evolve tasks.
    modules: list[str]
    gain: str
    outcome: str


def render_page(ledger: Ledger, result: SweepResult) -> str:
    drawings = [
        {
            "effects": _in_both_widths(
                charts.effects, _as_shown(result, generation), generation.parent
            ),
            "search": _in_both_widths(
                charts.rounds,
                _rounds(Store(ledger, result.sweep.id, number)),
                generation.audit.solved_share,
            ),
            "topics": _in_both_widths(charts.topic_map, generation.topics),
        }
        for number, generation in enumerate(result.generations, 1)
    ]
    months, spent = _months(ledger, result), ledger.spend_by_stage(result.sweep.id)
    others = sorted(spent.keys() - {"", *STAGES})  # Steps that a study adds.
    page = templates(autoescape=True).get_template("page.html.jinja")
    return page.render(
        **vars(result),
        result=result,
        headline=headline(result),
        changes=changes(result),
        drawings=drawings,
        examples=_examples(ledger, result),
        stages={name: spent[name] for name in (*others, *STAGES) if name in spent},
        months=months,
        history=_in_both_widths(charts.history, {month.sweep: month.solved for month in months}),
    )


def _as_shown(result: SweepResult, generation: GenerationResult) -> Search:
    """Its search, without what it added to a promoted finalist. That has better figures."""
    names = [name for name, _ in result.new_genes] if result.promoted else []
    effects = {gene: e for gene, e in generation.crossover.effects.items() if gene not in names}
    return generation.crossover.model_copy(update={"effects": effects})


def _rounds(store: Store) -> list[list[list[float]]]:
    """For each round of the search, each harness's rewards."""
    names = takewhile(store.has, (f"round.{number}" for number in count(1)))
    played = (store.salvage(name, list[list[Result]]) or [] for name in names)
    rewards = ([[r.reward for r in run if r.reward is not None] for run in each] for each in played)
    return [each for each in rewards if any(each)]


def _months(ledger: Ledger, result: SweepResult) -> list[Month]:
    found = []
    for row in ledger.sweeps()[: result.sweep.id]:
        if row.state == "finished":
            store = Store(ledger, row.id)
            decision, audit = store.salvage(*stored.PROMOTE), store.salvage(*stored.AUDIT)
            origin = store.salvage(*stored.ORIGIN)
            if not (decision and audit and origin):
                continue
            gate, solved = decision.gate, audit.solved_share
            outcome = publication(ledger, row.id).fate if gate and gate.promote else "no change"
            modules = list(origin.champion_modules.values())
            gain = f"{points(gate.gain)} over {gate.unit}" if gate else ""
            found.append(Month(row.id, row.started[:10], solved, modules, gain, outcome))
    return found


def _examples(ledger: Ledger, result: SweepResult) -> Json:
    """Search tasks that the finalist broke or fixed. Nothing from confirm is ever shown."""
    pairs = result.pairs
    worse = [pair for pair in pairs if pair.is_worse]
    better = [pair for pair in pairs if pair.is_better]
    shown = []
    for kind, found in (("Broken", worse), ("Fixed", better)):
        for pair in found[:EACH_KIND]:
            with suppress(DamagedFile):
                sides = [read_episode(ledger, row) for row in pair]
                shown.append((kind, [(side, _shortened(side)) for side in sides]))
    names = [pair.before.task for pair in worse]
    return {"tasks": len(pairs), "better": len(better), "worse": names, "shown": shown}


def _shortened(episode: Episode) -> list[Section]:
    """Its turns and its first steps, without the whole requests, so that the file stays small."""
    sections = []
    for title, blocks in islice(episode.sections(), 1 + STEPS):
        kept = [
            block._replace(lines=_first(block.lines)) for block in blocks if not block.is_detail
        ]
        if len(kept) > BLOCKS:
            kept[BLOCKS // 2 : -BLOCKS // 2] = [Block(f"{len(kept) - BLOCKS} are left out.", [])]
        sections.append(Section(title, kept))
    return sections


def _first(lines: list[Line]) -> list[Line]:
    kept = [line._replace(text=shortened(line.text, LINE_CHARS)) for line in lines[:LINES]]
    return kept + [Line(" ", f"({len(lines) - LINES} more lines)")] * (len(lines) > LINES)


def _in_both_widths(draw: Callable[..., str], *values: Any) -> Markup:
    """The page shows the one that fits, in the colours of its own theme."""
    wide, narrow = (draw(*values, width) for width in (charts.WIDTH, charts.NARROW))
    both = wide and f'<div class="wide">{wide}</div><div class="narrow">{narrow}</div>'
    return Markup(charts.in_theme(both))
