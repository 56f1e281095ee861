"""What the search is given, and what it finds."""

from typing import Literal

from papergraft.config import Cheaper, Metric, Record
from papergraft.flows.stages.s4_implement.trials import Outcome
from papergraft.helpers.text import counted

from .breeding import Gene, Genome


class Inputs(Record):
    genes: list[Gene]  # The champion's, then the candidates in order of priority.
    tasks: list[str]
    evolve: list[str] = []  # More tasks for a race, on which the champion's episodes are free.
    episodes: int
    rounds: int
    chain: int = 3  # The most modules in one slot.
    seed: int
    deterministic: bool = False  # A repeated episode would only give the same result.
    strategy: Literal["adaptive", "published"] = "adaptive"
    races: bool = False  # Whether the adaptive search compares harnesses task by task.
    paid: int | None = None  # A race may make as many new calls as so many episodes do.
    trials: int = 3  # The published strategy runs each harness so often on every task.
    cheaper: Cheaper | None = None
    max_trade: float = 1
    metrics: dict[str, Metric] = {}  # As [gate.metrics] declares them.
    traded: dict[str, float] = {}  # The last generation's `trades`.


class Effect(Record):
    """A difference in mean reward."""

    gain: float
    sd: float
    episodes: int


class Search(Record):
    strategy: Literal["adaptive", "published"] = "adaptive"
    finalist: Genome | None = None
    gain: float = 0.0  # The search's estimate for the finalist, which is biased upwards.
    # Of having each gene: in the finalist if there is one, and otherwise in the champion.
    effects: dict[str, Effect] = {}
    dropped: dict[str, Literal["crashed", "harmful"]] = {}
    trades: dict[str, float] = {}  # How much worse each guarded metric looks, over all generations.
    held_back: dict[str, str] = {}  # Genes that gain, and the metric that would veto them.
    never_acted: list[str] = []  # Candidates that were left out, as a replay showed no use.
    no_use: list[str] = []  # Candidates that a race never ran, as they act on no failure.
    harnesses: int = 0
    episodes: int = 0
    unscored: int = 0
    settled: bool = False  # It stopped early, as more episodes would not change the choice.
    enough: int | None = None  # The episodes that it needed, if it had too few to tell.
    declined: Genome | None = None  # The search's choice, if HERA's rule kept the incumbent.
    retained: bool | None = None  # The published strategy's own verdict, which promotes nothing.
    searched: bool = True  # Otherwise each candidate had only a trial on evolve tasks.
    trials: dict[str, Outcome] = {}

    def gain_of(self, gene: str) -> float | None:
        """What it seemed to add. None if it was never run."""
        if gene in self.trials:
            return self.trials[gene].gain
        if (effect := self.effects.get(gene)) and effect.episodes:
            return 0 if gene in self.dropped else effect.gain
        return None

    def __str__(self) -> str:
        if not self.searched and not self.trials:
            return "No search was run."
        if not self.searched:
            helped = sum(outcome.helps for outcome in self.trials.values())
            return f"No search was run. In trials, {helped} of {len(self.trials)} changes helped."
        found = "None beat the champion." if self.finalist is None else "One is the finalist."
        if self.finalist is None and self.enough:
            found = "That is too few to tell whether any beats the champion."
        if self.declined is not None:
            found = "The best was not adopted: it lowered Abstain or Pair, or raised neither."
        if self.never_acted:
            found += f" Left out, as they never acted on evolve: {', '.join(self.never_acted)}."
        harnesses = counted(self.harnesses, "harness", "harnesses")
        return f"Ran {harnesses} in {counted(self.episodes, 'episode')}. {found}"
