"""What a sweep will cost and can detect, worked out before it spends."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from urllib.parse import urlsplit

from papergraft import plugins
from papergraft.config import Config, ModelConfig, Record, Role
from papergraft.errors import InputError
from papergraft.flows.stages.context import usable
from papergraft.flows.stages.s1_audit.stage import MAIN_GAPS
from papergraft.flows.stages.s3_topics.stage import PAPERS_FOR_A_GAP
from papergraft.flows.stages.s4_implement.edits import EDITS
from papergraft.flows.stages.s4_implement.host_trials import WATCHERS
from papergraft.flows.stages.s4_implement.trials import DRAFTS, EDIT_TASKS, MODULE_TASKS
from papergraft.flows.stages.s6_crossover.host_drafts import FINALISTS
from papergraft.flows.stages.s6_crossover.published import COMBINATIONS
from papergraft.flows.stats.accumulating import trials_for
from papergraft.flows.stats.looks import next_look
from papergraft.flows.stats.metrics import Objective
from papergraft.flows.stats.power import (
    EXAMPLE_TASKS,
    SEARCH_RANGE,
    TYPICAL_NOISE,
    detectable_gain,
    fewest_groups,
    groups_to_confirm,
    left_to_gain,
    measured_noise,
    planned,
    size,
    tryout_size,
)
from papergraft.flows.sweep.evidence import fresh_tasks
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.memory import last_unconfirmed
from papergraft.flows.sweep.stored import Key
from papergraft.gateway.meter import Amount
from papergraft.harness.bundle import digest
from papergraft.harness.contracts import SLOTS
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.results import Result

OVERHEAD = 1.5  # Of a candidate's episode, over the champion's.
SAMPLED, SAMPLED_IN_DOUBT = 5, 20  # Episodes, from which the first plan is made.
# Tokens read and written.
PER_FAILURE, PER_PAPER, PER_MODULE = (3000, 100), (900, 70), (32_000, 8000)
PER_REVISION = (25_000, 3000)
PER_EDITING = (20_000, 4000)  # For each draft, apart from the files themselves.
LISTED_TOKENS = 6000  # Of a long episode, without its policy and tools.
USEFUL_GAIN = 0.1
MUCH_LEFT = 0.5  # Where most tasks fail, one change may mend enough to pass even a small gate.
MEASURED = 3  # Harnesses that are run after a promotion, to see what each change is worth.
NOISE_EPISODES = 2000  # The latest, from which the noise is estimated.

Tokens = tuple[float, float]


class Plan(Record):
    search: int  # Episodes for each generation.
    trials: int  # For each confirm task and harness.
    episodes: int
    tokens: int
    cost: float
    seconds: int  # Of models and modules, over the workers. 0 until some have been measured.
    detectable_gain: float
    measured: bool  # Whether tokens come from real episodes.
    gate_share: Amount = Amount()  # Of the caps, kept back until the gate.
    more_tasks: int = 0  # For the confirm split, to confirm USEFUL_GAIN.
    noise: float | None = None  # The variance between a task's trials, if that is known.
    readers: list[str] = []  # The addresses that are sent traces, each with its model's role.
    left_to_gain: float | None = None  # As a share of the range, if it has been measured.
    searches: bool = True  # Otherwise the gate could not pass, and only trials are run.
    fresh_trials: int = 1  # For each task on which an unconfirmed change is tested.

    def __str__(self) -> str:
        cost = f", costing about {self.cost:,.2f}" if self.cost else ""
        tokens = float(f"{self.tokens:.2g}")
        advice = bool(self.more_tasks) * (
            f" To confirm {100 * USEFUL_GAIN:.0f} points, the confirm split needs about "
            f"{self.more_tasks:,} more tasks, which help more than further trials do."
        )
        if not self.searches:
            advice += (
                f"\nOnly about {100 * (self.left_to_gain or 0):.0f} points are left to gain, so "
                "one sweep cannot confirm anything, and no search will be run. You get a brief, "
                "and the best draft as an unconfirmed change, which later sweeps test on new tasks."
            )
        noise = "" if self.noise is None else ", given how much this agent's trials vary"
        readers = f"\nTraces will be sent to {' and to '.join(self.readers)}."
        return (
            f"Plan: up to {self.episodes:,} episodes and about {tokens:,.0f} tokens{cost}.\n"
            f"The gate should confirm a true gain of "
            f"{100 * self.detectable_gain:.0f} points or more in the average group, four times in "
            f"five{noise}.{advice}{readers if self.readers else ''}"
        )


PLAN = Key("plan", Plan)


def plan(inputs: SweepInputs, measured: Sequence[Result]) -> Plan:
    """The largest plan within [budget]. Raises InputError if none can reach the gate."""
    config, confirm = inputs.project.config, inputs.split("confirm")
    look = next_look(inputs.project.ledger, confirm, inputs.champion)
    sizes = list(Counter(task.group for task in confirm).values())
    alpha = config.gate.level(config.gate.alpha * look.share)
    if len(sizes) < fewest_groups(alpha):
        raise InputError(
            f"After {look.uses} uses, the {len(sizes)} groups of the confirm split cannot confirm "
            "any gain. Add fresh tasks."
        )
    counts = len(inputs.split("search")), len(confirm)
    search, trials = size(config.search, config.gate, *counts, config.deterministic)
    generations, written = inputs.generations.count, _modules_written(config)
    search = max(SEARCH_RANGE[0] // 10, search // generations)
    least = search if config.search.episodes else min(search, SEARCH_RANGE[0])
    if config.search.strategy == "published":
        harnesses = 1 + len(inputs.candidates) + written + COMBINATIONS
        harnesses += EDITS if inputs.editable else 0
        least = search = harnesses * len(inputs.split("search")) * config.search.trials
    used, models = _episode_tokens(config, measured), config.episode_models
    own = [(models[role], used[role]) for role in config.agent_models]
    helpers = [(models[role], used[role]) for role in used if role not in config.agent_models]
    seconds = fmean([result.seconds for result in measured] or [0]) / inputs.project.workers
    episode = _priced(helpers).plus(_priced(own)._replace(seconds=seconds), OVERHEAD)
    asked = _research_tokens(config, len(inputs.split("evolve")), written)
    if config.models.research:
        # To find the people, it reads each episode once. An episode's input counts every step's.
        read, wrote = (sum(tokens[n] for _, tokens in own) for n in (0, 1))
        whole = min(read, LISTED_TOKENS) + wrote
        asked += [(config.models.research, (whole, whole / 20))] * len(inputs.split("evolve"))
    if config.models.research and inputs.editable:
        files = sum(len(file.text) for file in inputs.editable.values()) / 4
        asked += [(config.models.research, (PER_EDITING[0] + files, PER_EDITING[1]))] * DRAFTS
    research = Amount().plus(_priced(asked), generations)

    for_studies = sum(plugins.EXTRA_EPISODES.answers(inputs))
    tryout = tryout_size(*counts) if look.needs_tryout else 0

    noise = 0.0 if config.deterministic else measured_noise(_recent(inputs, NOISE_EPISODES))
    # Until it is measured, nothing is promised that would not hold with or without noise.
    noises = (TYPICAL_NOISE, 0.0) if noise is None else (noise,)

    @cache
    def power(trials: int) -> tuple[float, int]:
        samples = [planned(USEFUL_GAIN, sizes, trials, each) for each in noises]
        needed = max(groups_to_confirm(sample, alpha) or 0 for sample in samples)
        more_tasks = max(0, needed - len(sizes)) * fmean(sizes)
        gain = max(detectable_gain(sizes, trials, alpha, each) for each in noises)
        return gain, math.ceil(more_tasks)

    objective, evolve = Objective.of(config), len(inputs.split("evolve"))
    rewards = [r for each in measured if (r := objective.for_search(each).reward) is not None]
    left = left_to_gain(rewards) if rewards else None
    # A saving needs nothing to be left, and the studies and the published search ask for a search.
    must_search = config.gate.cheaper or for_studies or config.search.strategy == "published"
    is_hopeless = left is not None and left < min(
        MUCH_LEFT, config.gate.min_gain + power(trials)[0]
    )
    searches, fresh_trials = (
        bool(must_search or not is_hopeless),
        config.gate.trials or trials_for(noise),
    )
    fresh = 2 * fresh_trials * _fresh_count(inputs, searches)

    def sized(search: int, trials: int) -> Plan:
        if searches:
            gate = 2 * trials * (tryout + len(confirm) + len(config.gate.guard_tasks))
            examples = 2 * min(EXAMPLE_TASKS, len(inputs.split("search")))
            episodes = generations * (evolve + search + _trial_episodes(inputs, written, evolve))
            episodes += examples + gate + fresh + for_studies
            episodes += MEASURED * trials * len(confirm) if config.gate.contributions else 0
        else:
            tried = math.ceil((left or 0) * evolve) + WATCHERS
            drafts = _trial_episodes(inputs, written, tried) + tried * len(inputs.candidates)
            search, gate, episodes = 0, fresh, (1 + FINALISTS) * evolve + drafts + fresh
        total = research.plus(episode, episodes)
        gain, more_tasks = power(trials)
        return Plan(
            search=search,
            trials=trials,
            episodes=episodes,
            tokens=round(total.tokens),
            cost=total.cost,
            seconds=round(total.seconds),
            gate_share=Amount().plus(episode, gate),
            detectable_gain=min(1, config.gate.min_gain + gain),
            more_tasks=more_tasks,
            measured=bool(measured),
            noise=noise,
            readers=_readers(config),
            left_to_gain=left,
            searches=searches,
            fresh_trials=fresh_trials,
        )

    limits = config.budget.model_dump(exclude_none=True) if measured else {}
    for percent in range(100, -1, -1):
        fewer = config.gate.trials or max(1, math.ceil(trials * percent / 100))
        option = sized(max(least, search * percent // 100), fewer)
        if not (over := [name for name, most in limits.items() if getattr(option, name) > most]):
            return option
    needed = {**option.model_dump(), "cost": math.ceil(option.cost * 100) / 100}
    raise InputError(
        "[budget] cannot reach the gate. The smallest sweep with these settings needs "
        f"{' and '.join(f'{name} = {needed[name]}' for name in over)}, and could confirm a gain "
        f"of {100 * option.detectable_gain:.0f} points. Raise the budget, or lower [search] "
        "episodes, [gate] trials or [papers] choose."
    )


def first_plan(inputs: SweepInputs, runner: BatchRunner) -> Plan:
    """If the gate may be hopeless, more episodes are played first, to see what is left to gain."""
    blind = plan(inputs, [])  # What no measurement could mend is refused before any is paid for.
    count = SAMPLED_IN_DOUBT if blind.detectable_gain > left_to_gain([1] * SAMPLED) else SAMPLED
    return plan(inputs, usable(sample_episodes(inputs, runner, count)))


def sample_episodes(inputs: SweepInputs, runner: BatchRunner, count: int = SAMPLED) -> list[Result]:
    """A few of the champion's episodes. They are stored, so the audit does not pay again."""
    tasks = sorted(inputs.split("evolve"), key=lambda task: digest(task.id))[:count]
    results = inputs.episodes(runner, inputs.champion, inputs.tasks).on_evolve(
        inputs.champion, tasks
    )
    # The cause may be the set-up, and then they must run again once that is fixed.
    runner.ledger.forget_episodes(result.key for result in results if result.status == "crashed")
    return results


def _recent(inputs: SweepInputs, count: int) -> list[Result]:
    return [Result(**each) for each in inputs.project.ledger.recent_episodes(count)]


def _fresh_count(inputs: SweepInputs, searches: bool) -> int:
    """The tasks on which an unconfirmed change may be tested in this sweep."""
    change = last_unconfirmed(inputs)
    if change and change.state != "ended":
        return len(fresh_tasks(inputs, change))
    return 0 if searches else len(fresh_tasks(inputs, None))


def _trial_episodes(inputs: SweepInputs, modules: int, evolve: int) -> int:
    config = inputs.project.config
    of_modules = 0 if config.implement.approval else modules * min(evolve, MODULE_TASKS)
    return DRAFTS * (of_modules + (min(EDITS * evolve, EDIT_TASKS) if inputs.editable else 0))


def _readers(config: Config) -> list[str]:
    """The task model and the others that take part in an episode have seen it already."""
    writer = "research" if config.models.research else "coding"
    models = {role: getattr(config.models, role) for role in (writer, "judge")}
    return [
        f"{urlsplit(model.base_url).netloc.rpartition('@')[2]} (the {role} model)"
        for role, model in models.items()
        if model and model.base_url
    ]


def _priced(uses: Sequence[tuple[ModelConfig, Tokens]]) -> Amount:
    cost = sum(read * m.input_price + wrote * m.output_price for m, (read, wrote) in uses) / 1e6
    return Amount(sum(sum(tokens) for _, tokens in uses), cost)


def _episode_tokens(config: Config, measured: Sequence[Result]) -> dict[Role, Tokens]:
    """What one episode takes from each model."""
    scored = [result.usage for result in measured if result.reward is not None]
    roles = config.agent_models

    def mean(role: Role, name: str) -> float:
        if role not in roles:
            name = f"{role}_{name}"
        elif len(roles) > 1:
            name = f"{role}/{name}"
        return fmean([usage.get(name, 0) for usage in scored] or [0])

    return {r: (mean(r, "input_tokens"), mean(r, "output_tokens")) for r in config.episode_models}


def _modules_written(config: Config) -> int:
    if config.papers.only:
        return 1 if config.papers.slot else len(SLOTS)
    traces = config.implement.traces
    from_traces = len(SLOTS if traces is True else traces or ())
    from_papers = len(SLOTS) * config.papers.choose
    if config.models.research and config.search.strategy != "published":
        from_papers = min(from_papers, MAIN_GAPS * PAPERS_FOR_A_GAP)
        from_traces = MAIN_GAPS if traces is True else from_traces
    return from_papers + from_traces if config.models.coding else 0


def _research_tokens(config: Config, evolve: int, written: int) -> list[tuple[ModelConfig, Tokens]]:
    models = config.models
    jobs = [
        (models.research, PER_FAILURE, min(evolve, config.audit.failures)),
        (models.research, PER_PAPER, len(SLOTS) * config.papers.retrieve),
        (models.research or models.coding, PER_MODULE, written / 2),
        (models.coding, PER_MODULE, written / 2),
        (models.coding, PER_REVISION, 0 if config.implement.approval else written * (DRAFTS - 1)),
    ]
    return [(model, (read * n, wrote * n)) for model, (read, wrote), n in jobs if model]
