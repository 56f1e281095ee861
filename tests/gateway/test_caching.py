"""Cached prompt tokens, and how they are charged."""

import pytest

from papergraft.config import ModelConfig
from papergraft.gateway.meter import charged
from papergraft.ledger import Spend

PRICES = {"input_price": 10, "output_price": 50, "cached_input_price": 1}


@pytest.mark.parametrize(
    ("usage", "read", "cached", "cost"),
    [
        ({"prompt_tokens": 100}, 100, 0, 1000),
        ({"prompt_tokens": 100, "prompt_tokens_details": None}, 100, 0, 1000),
        ({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}}, 100, 80, 280),
        ({"prompt_tokens": 100, "prompt_cache_hit_tokens": 80}, 100, 80, 280),
        ({"prompt_tokens": 100, "cache_creation_input_tokens": 50}, 100, 0, 1100),
        ({"prompt_tokens": 20, "cache_read_input_tokens": 80}, 100, 80, 280),
    ],
)
def test_each_providers_count_is_charged_at_its_price(usage, read, cached, cost):
    model = ModelConfig(name="builtin", cache_write_price=12, **PRICES)
    spend = charged(model, usage | {"completion_tokens": 2})
    assert spend == Spend(1, read, 2, (cost + 100) / 1e6, cached)
