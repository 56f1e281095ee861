"""Cached prompt tokens: how they are charged, and what editing history does to the bill."""

import json
from os.path import commonprefix

import pytest

from papergraft.config import Gate, ModelConfig
from papergraft.flows.candidates.library import library
from papergraft.flows.stages.s7_promote.rules import judge
from papergraft.gateway.meter import charged
from papergraft.ledger import Spend
from support.projects import configure, play
from support.server import completion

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


def test_the_gate_sees_a_shorter_prompt_that_costs_more(project, server):
    def caching(number):
        prompts = [json.dumps(request["messages"]) for request in server.requests[:number]]
        reply = completion({"content": "apple " * 40}, len(prompts[-1]))
        hit = max((len(commonprefix([p, prompts[-1]])) for p in prompts[:-1]), default=0)  # noqa: RUF071
        reply["usage"]["prompt_tokens_details"] = {"cached_tokens": hit}
        return 200, {}, reply

    server.fault = caching
    settings = {"task": "word", "turns": 16, "examples": 0}
    world = {"environment": {"use": "horizon", "settings": settings}}
    configure(project, server.url, model=PRICES, **world)
    [(whole, _)] = play(project)
    server.requests.clear()
    source = library()["recent_window"].source.replace("self.most // 2\n", "1\n")
    [(sliding, _)] = play(project, source, phase="other")
    assert sliding.tokens < whole.tokens
    assert sliding.cost > 1.2 * whole.cost

    def arm(result, reward):
        return [
            result.model_copy(update={"task": n, "group": n, "reward": reward}) for n in "abcdefgh"
        ]

    verdict = judge((arm(whole, 0), arm(sliding, 1)), ([], []), Gate(max_cost_ratio=1.2), 0.05)
    assert "max_cost_ratio" in verdict.vetoes[0]
