"""What one reply cost, with prompt caching charged as the provider reports it."""

from typing import Any

from papergraft.config import ModelConfig
from papergraft.harness import Json
from papergraft.ledger import Spend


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
