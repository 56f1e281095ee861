"""Between generations: new pairs where the harness failed, and whether to keep a new harness."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from papergraft.flows.audit.diagnosis import told
from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.coevolution import proposing
from papergraft.flows.coevolution.records import Batch
from papergraft.flows.research import Research
from papergraft.masking import masked
from papergraft.sandbox.environments.referee import mentions
from papergraft.sandbox.pairs import Pair, twins

ATTEMPTS = 3


def next_batch(brief: Brief, broker: Broker, research: Research, number: int) -> Batch:
    """The brief's champion is the current harness. Nothing outside evolve is read."""
    assert brief.curriculum
    config, dealer = brief.project.config.abstention, brief.curriculum.dealer
    rng = random.Random(f"{brief.project.config.seed}/{number}")
    by_id = {pair.id: pair for pair in brief.pairs}
    results = {n: r for n, r in enumerate(broker.champion_results) if r.task in by_id}
    failures = {n: by_id[r.task] for n, r in results.items() if r.reward == 0}
    met = Counter(by_id[result.task].mutation.kind for result in results.values())
    missed = Counter(pair.mutation.kind for pair in failures.values())
    seen = [kind for kind in dealer.kinds if kind != brief.curriculum.unseen]
    # Squared, so that the worst kinds lead. One that was never met counts as half failed.
    shares = {kind: ((missed[kind] + 0.5) / (met[kind] + 1)) ** 2 for kind in seen}
    chosen = rng.sample(sorted(failures), min(len(failures), config.batch))
    proposed = list(_proposed(brief, broker, research, {n: failures[n] for n in chosen}))
    written = (pair for pair in proposed if pair and pair.id not in by_id)
    dealt = dealer.deal(dealer.split("evolve"), shares, rng, brief.pairs)
    fresh, hard = _distinct(chain(written, dealt)), list[Pair]()
    for attempt in range(1, ATTEMPTS + 1):  # noqa: B007
        # A revision keeps the pairs that were hard, and draws the rest again.
        pairs = [*hard, *islice(fresh, config.batch - len(hard))]
        played = broker.on_evolve(brief.champion, twins(brief.project, pairs, dealer.tasks))
        hard = [pair for pair, result in zip(pairs, played, strict=True) if result.reward == 0]
        if admitted := bool(pairs) and len(hard) >= config.hard * len(pairs):
            break
    return Batch(
        pairs=pairs, failed=len(hard), admitted=admitted, attempts=attempt, proposed=len(proposed)
    )


def improves(before: dict[str, float], after: dict[str, float]) -> bool:
    """HERA's rule, on the validation pairs: neither Abstain nor Pair falls, and one rises."""
    changes = [after.get(name, 0) - before.get(name, 0) for name in ("abstain", "pair")]
    return min(changes) > -1e-9 and max(changes) > 1e-9


def _distinct(pairs: Iterator[Pair]) -> Iterator[Pair]:
    seen = set()
    for pair in pairs:
        if pair.id not in seen:
            seen.add(pair.id)
            yield pair


def _proposed(
    brief: Brief, broker: Broker, research: Research, failures: dict[int, Pair]
) -> Iterator[Pair | None]:
    """Each mutation that the research model proposes, or None for one that is not certified."""
    assert brief.curriculum
    if not brief.project.config.models.research or not failures:
        return
    dealer, unseen = brief.curriculum.dealer, brief.curriculum.unseen
    known = {task.id: task for task in dealer.tasks}
    subjects = [
        proposing.Subject(
            data=masked(known[pair.task].data),
            examples=[m for m in dealer.mutations[pair.task] if m.kind != unseen],
            failure=masked(told(broker.trace(number))),
        )
        for number, pair in failures.items()
    ]
    inputs = proposing.Inputs(voice=research.voice("research"), subjects=subjects)
    answers = research.run(proposing.STAGE, inputs).mutations
    for failed, mutations in zip(failures.values(), answers, strict=True):
        hidden = [p for m in dealer.mutations[failed.task] if m.kind == unseen for p in m.blocker]
        for mutation in mutations:
            pair = dealer.certifier.certify(known[failed.task], mutation)
            # The model may hit on the unseen kind, under any name.
            if isinstance(pair, str) or mutation.kind == unseen or mentions(pair.shown, hidden):
                yield None
            else:
                # Its writer has read a task, and kinds are shown in pull requests.
                ours = {each.kind for each in dealer.mutations[failed.task]}
                named = vars(mutation) | ({} if mutation.kind in ours else {"kind": "other"})
                yield Pair.model_validate(vars(pair) | {"origin": "model", "mutation": named})
