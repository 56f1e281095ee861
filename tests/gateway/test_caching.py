"""Cached prompt tokens, and how they are charged."""

from contextlib import closing

import pytest

from papergraft.config import ModelConfig
from papergraft.flows.stages.context import Episodes
from papergraft.flows.stages.s7_promote.host import run_gate
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.meter import charged
from papergraft.harness.bundle import Bundle, Entry
from papergraft.ledger import Spend
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import make_project, module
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


@pytest.mark.parametrize("trials", [1, 2])
def test_a_finalist_saves_nothing_by_reading_the_champions_cached_prompts(tmp_path, server, trials):
    def billed(number):
        *earlier, prompt = (request["messages"] for request in server.requests[:number])
        reply = completion({"content": "Right."})
        reply["usage"]["prompt_tokens_details"] = {"cached_tokens": 100 * (prompt in earlier)}
        return 200, {}, reply

    server.fault = billed
    rows = (f"t{n},Is {n} a number?,Right.,confirm" for n in range(16))
    others = ("e,Is it raining?,Right.,evolve", "s,Was the shop open?,Right.,search")
    (tmp_path / "tasks.csv").write_text("\n".join(["id,input,expected,split", *rows, *others]))
    settings = {"environment": {"tasks": "tasks.csv"}, "model": PRICES, "workers": 1}
    project = Project.open(make_project(tmp_path, server.url, **settings))
    with closing(project.ledger), closing(Gateway(project, 0)) as gateway:
        episodes = Episodes(BatchRunner(project, gateway, 0), Bundle(), load_tasks(project), "era")
        decision = run_gate(episodes, Bundle((Entry(module()),)), "attempt", trials)
    assert decision.champion.bill["cached_tokens"] > 0
    assert decision.finalist.bill["cost"] == pytest.approx(decision.champion.bill["cost"])
