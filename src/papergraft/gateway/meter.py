"""Hard caps. Each call first reserves the most that it could use, so spend cannot pass one."""

import json
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from papergraft.apis.inner import LIMITS, count
from papergraft.config import Budget, ModelConfig
from papergraft.errors import BudgetReached
from papergraft.harness import Json
from papergraft.helpers.workers import check_deadline, set_deadline
from papergraft.ledger import NO_SWEEP, Ledger, Spend

TEMPLATE_TOKENS = 600  # What a server may add to a prompt.
SAVE_SECONDS = 2
# What writing to a provider's cache costs, as a multiple of the price of input. An hour is
# Anthropic's long lifetime. 12 hours is OpenAI's, and its price is known only at second hand.
CACHE_WRITE = 1.25
LONG_CACHE_WRITES = {"1h": 2, "12h": 2.5}
_STORED = ("previous_response_id", "conversation", "prompt")
_NOT_TEXT = re.compile(r'"type": "(\w*(image|audio|video|file|document)\w*|item_reference)"')


class Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0
    seconds: float = 0

    def plus(self, other: "Amount", times: float = 1) -> "Amount":
        return Amount(*(ours + times * theirs for ours, theirs in zip(self, other, strict=True)))


def worst_case(model: ModelConfig, body: Json) -> Amount:
    """The most that a body of any API could be billed. No token of text is under a byte.

    A picture, a stored history, a hosted tool or an unlimited reply can fill the window.
    """
    written_out = json.dumps(body, ensure_ascii=False)
    read = len(written_out.encode(errors="replace")) + TEMPLATE_TOKENS
    hosted = any(t.get("type") not in (None, "function", "custom") for t in body.get("tools") or ())
    if hosted or any(map(body.get, _STORED)) or _NOT_TEXT.search(written_out):
        read = model.window
    limits = [n for name in LIMITS if isinstance(n := body.get(name), int) and n > 0]
    replies = n if isinstance(n := body.get("n"), int) and n > 1 else 1
    written = max(limits, default=model.window) * replies
    dearest = max(model.input_price, _write_price(model), model.cached_input_price or 0)
    if '"ttl": ' in written_out:
        dearest = max(dearest, model.input_price * max(LONG_CACHE_WRITES.values()))
    return Amount(read + written, (read * dearest + written * model.output_price) / 1e6)


class Meter:
    """Books spend, and holds the caps of a sweep over all its runs, or else of one command."""

    def __init__(self, budget: Budget, ledger: Ledger, sweep: int) -> None:
        self._ledger, self._sweep = ledger, sweep
        self._caps = Amount(*(getattr(budget, name) or math.inf for name in Amount._fields))
        self._unreported = self._used = self._aside = self._flying = Amount()
        if sweep != NO_SWEEP:
            # Calls that an earlier run left in flight may have been billed in full.
            self._unreported, spend = Amount(*ledger.metered(sweep)), ledger.spend(sweep)
            self._used = self._unreported.plus(_amount(spend))
        self._calls, self._reached = 0, ""
        # By model, the most that a call was billed beyond its worst case, as for hidden reasoning.
        self._excess: dict[str, Amount] = {}
        self._changed, self._saved = threading.Condition(), time.monotonic()
        self.set_aside(Amount())

    def set_aside(self, share: Amount) -> None:
        """Keep this much back for the gate."""
        with self._changed:
            self._aside = share
            self._save_time()
            left = self._caps.seconds - share.seconds - self._used.seconds
        if left < math.inf:
            set_deadline(left, lambda: BudgetReached(self._explain("seconds", Amount())))

    @contextmanager
    def stopped_clock(self) -> Iterator[None]:
        """Time spent in this block, as in waiting for a person, does not count."""
        self.close()
        try:
            yield
        finally:
            self._saved = time.monotonic()
            self.set_aside(self._aside)

    @contextmanager
    def call(self, model: ModelConfig, stage: str, role: str, body: Json) -> Iterator[list[Json]]:
        """Waits for room, or raises BudgetReached. If the call is billed, append its usage."""
        check_deadline()
        capped = min(self._caps.tokens, self._caps.cost) < math.inf
        worst = worst_case(model, body) if capped else Amount()
        held = self._reserve(worst, model.name)
        billed: list[Json] = []
        try:
            yield billed
        finally:
            reported = Amount()
            if billed:
                spend = charged(model, billed[0])
                self._ledger.add_spend(self._sweep, stage, role, spend)
                reported = _amount(spend)
            # What a reply does not account for is taken to be all that was reserved.
            is_partial = bool(billed) and not _is_whole(billed[0])
            unreported = _most(held.plus(reported, -1), Amount()) if is_partial else Amount()
            with self._changed:
                self._calls -= 1
                self._flying = self._flying.plus(held, -1) if self._calls else Amount()
                self._used = self._used.plus(reported).plus(unreported)
                self._unreported = self._unreported.plus(unreported)
                if capped:
                    excess = self._excess.get(model.name, Amount())
                    self._excess[model.name] = _most(excess, reported.plus(worst, -1))
                self._changed.notify_all()
                if time.monotonic() > self._saved + SAVE_SECONDS:
                    self._save_time()
            self._store(unreported.plus(held, -1))

    def close(self) -> None:
        if self._caps.seconds < math.inf:
            set_deadline(math.inf)
        with self._changed:
            self._save_time()

    def _reserve(self, worst: Amount, model: str) -> Amount:
        with self._changed:
            while True:
                need = worst.plus(self._excess.get(model, Amount()))
                if not self._reached and not self._over(need.plus(self._flying)):
                    break
                if not self._calls:  # Those in flight finish first, so none is left unreported.
                    self._reached = self._reached or self._explain(self._over(need), need)
                    raise BudgetReached(self._reached)
                self._changed.wait()
            self._store(need)
            self._calls, self._flying = self._calls + 1, self._flying.plus(need)
            return need

    def _over(self, more: Amount) -> str:
        total = self._used.plus(self._aside).plus(more)
        names = ("tokens", "cost")
        return next((n for n in names if getattr(total, n) > getattr(self._caps, n)), "")

    def _explain(self, name: str, need: Amount) -> str:
        def shown(amount: Amount) -> str:
            return f"{getattr(amount, name):,.{2 if name == 'cost' else 0}f}"

        used = self._used.plus(Amount(seconds=time.monotonic() - self._saved))
        facts = [f"{shown(used)} used"]
        if name != "seconds" and getattr(self._unreported, name) > 1e-9:
            facts[0] += f" ({shown(self._unreported)} of it for calls that never reported)"
        if getattr(self._aside, name):
            facts.append(f"{shown(self._aside)} set aside for the gate")
        if name != "seconds":
            facts.append(f"the next call could take {shown(need)}")
        hint = " A max_tokens in a model's request makes calls reserve less." * (name != "seconds")
        return (
            f"Paused at the cap [budget] {name} = {shown(self._caps)}: {', '.join(facts)}.\n"
            f"Raise it and run again to resume: finished work is kept.{hint}"
        )

    def _save_time(self) -> None:
        now = time.monotonic()
        passed, self._saved = Amount(seconds=now - self._saved), now
        self._used = self._used.plus(passed)
        self._store(passed)

    def _store(self, change: Amount) -> None:
        if self._sweep != NO_SWEEP and any(change):
            self._ledger.add_metered(self._sweep, *change)


def _amount(spend: Spend) -> Amount:
    return Amount(spend.input_tokens + spend.output_tokens, spend.cost)


def _most(first: Amount, second: Amount) -> Amount:
    return Amount(*map(max, first, second))


def _is_whole(usage: Json) -> bool:
    counts = (usage.get(name) for name in ("completion_tokens", "total_tokens"))
    has_output = any(isinstance(each, int) for each in counts)
    return has_output and (count(usage, "prompt_tokens") > 0 or count(usage, "total_tokens") > 0)


def _write_price(model: ModelConfig) -> float:
    price = model.cache_write_price
    return model.input_price * CACHE_WRITE if price is None else price


def charged(model: ModelConfig, usage: Json) -> Spend:
    """The tokens in a reply's usage, in any provider's spelling, and what they cost."""
    details = usage.get("prompt_tokens_details")
    counts = {**usage, **(details if isinstance(details, dict) else {})}

    def most(*names: str) -> int:
        found: list[Any] = [counts.get(name) for name in names]
        return max([0, *(n for n in found if isinstance(n, int))])

    # OpenAI's name, then DeepSeek's or OpenRouter's, then Anthropic's.
    cached = most("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    stored = most("cache_write_tokens", "cache_creation_input_tokens")
    read, written = most("prompt_tokens"), most("completion_tokens")
    if cached + stored > read:  # Some gateways leave them out of prompt_tokens.
        read += cached + stored
    # Gemini and xAI bill reasoning as output, but show it only in the total.
    written = max(written, most("total_tokens") - read)
    special = [(cached, model.cached_input_price), (stored, _write_price(model))]
    cost = read * model.input_price + written * model.output_price
    cost += sum(n * (price - model.input_price) for n, price in special if price is not None)
    for ttl, multiple in LONG_CACHE_WRITES.items():
        litellms = count(counts, "cache_creation_token_details", f"ephemeral_{ttl}_input_tokens")
        lasting = count(counts, "cache_write_tokens_details", f"ttl_{ttl}_tokens") or litellms
        cost += lasting * max(0, model.input_price * multiple - _write_price(model))
    return Spend(1, read, written, cost / 1e6, cached)
