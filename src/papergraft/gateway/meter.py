"""Hard caps. Each call first reserves the most that it could use, so spend cannot pass one."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from papergraft.config import Budget, ModelConfig
from papergraft.errors import BudgetReached
from papergraft.gateway.hosted import LIMITS
from papergraft.harness import Json
from papergraft.helpers.workers import check_deadline, set_deadline
from papergraft.ledger import NO_SWEEP, Ledger, Spend

TEMPLATE_TOKENS = 600  # What a server may add to a prompt.
SAVE_SECONDS = 2


class Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0
    seconds: float = 0

    def plus(self, other: "Amount", times: float = 1) -> "Amount":
        return Amount(*(ours + times * theirs for ours, theirs in zip(self, other, strict=True)))


def worst_case(model: ModelConfig, request: Json) -> Amount:
    """No token of text is under a byte. A picture, or an unlimited reply, can fill the window."""
    contents = (message.get("content") for message in request.get("messages", ()))
    parts = [part for content in contents if isinstance(content, list) for part in content]
    read = len(json.dumps(request, ensure_ascii=False).encode(errors="replace")) + TEMPLATE_TOKENS
    read = model.window if any(part.get("type") != "text" for part in parts) else read
    limits = [n for name in LIMITS if isinstance(n := request.get(name), int) and n > 0]
    replies = n if isinstance(n := request.get("n"), int) and n > 1 else 1
    written = max(limits, default=model.window) * replies
    dearest = max(model.input_price, model.cache_write_price or 0, model.cached_input_price or 0)
    return Amount(read + written, (read * dearest + written * model.output_price) / 1e6)


class Meter:
    """One sweep's, over all its runs. Outside a sweep, one command's."""

    def __init__(self, budget: Budget, ledger: Ledger, sweep: int) -> None:
        self._ledger, self._sweep = ledger, sweep
        self._caps = Amount(*(getattr(budget, name) or math.inf for name in Amount._fields))
        self._unreported = self._used = self._aside = self._flying = Amount()
        if sweep != NO_SWEEP:
            # Calls that an earlier run left in flight may have been billed in full.
            self._unreported, spend = Amount(*ledger.metered(sweep)), ledger.spend(sweep)
            self._used = self._unreported.plus(_amount(spend))
        self._calls, self._reached = 0, ""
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
        """For waiting on a person."""
        self.close()
        try:
            yield
        finally:
            self._saved = time.monotonic()
            self.set_aside(self._aside)

    @contextmanager
    def call(self, model: ModelConfig, request: Json) -> Iterator[Callable[[Spend], None]]:
        """Waits for room, or raises BudgetReached. Give what it yields the call's real spend."""
        check_deadline()
        capped = min(self._caps.tokens, self._caps.cost) < math.inf
        held = worst_case(model, request) if capped else Amount()
        self._reserve(held)
        spent: list[Spend] = []
        try:
            yield spent.append
        finally:
            unreported = bool(spent) and not spent[0].input_tokens
            with self._changed:
                self._calls -= 1
                self._flying = self._flying.plus(held, -1) if self._calls else Amount()
                self._used = self._used.plus(held if unreported else _amount(*spent))
                self._changed.notify_all()
                if time.monotonic() > self._saved + SAVE_SECONDS:
                    self._save_time()
            if not unreported:
                self._store(Amount().plus(held, -1))

    def close(self) -> None:
        if self._caps.seconds < math.inf:
            set_deadline(math.inf)
        with self._changed:
            self._save_time()

    def _reserve(self, need: Amount) -> None:
        with self._changed:
            while self._reached or self._over(need.plus(self._flying)):
                if not self._calls:  # Those in flight finish first, so none is left unreported.
                    self._reached = self._reached or self._explain(self._over(need), need)
                    raise BudgetReached(self._reached)
                self._changed.wait()
            self._store(need)
            self._calls, self._flying = self._calls + 1, self._flying.plus(need)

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


def _amount(spend: Spend | None = None) -> Amount:
    return Amount(spend.input_tokens + spend.output_tokens, spend.cost) if spend else Amount()


def charged(model: ModelConfig, usage: Json) -> Spend:
    details = usage.get("prompt_tokens_details")
    counts = {**usage, **(details if isinstance(details, dict) else {})}

    def count(*names: str) -> int:
        found: list[Any] = [counts.get(name) for name in names]
        return max([0, *(n for n in found if isinstance(n, int))])

    # OpenAI's name, then DeepSeek's or OpenRouter's, then Anthropic's.
    cached = count("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    stored = count("cache_write_tokens", "cache_creation_input_tokens")
    read, written = count("prompt_tokens"), count("completion_tokens")
    if cached + stored > read:  # Some gateways leave them out of prompt_tokens.
        read += cached + stored
    special = [(cached, model.cached_input_price), (stored, model.cache_write_price)]
    cost = read * model.input_price + written * model.output_price
    cost += sum(n * (price - model.input_price) for n, price in special if price is not None)
    return Spend(1, read, written, cost / 1e6, cached)
