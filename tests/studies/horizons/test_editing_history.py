"""What editing a long history does to the bill."""

import json
from os.path import commonprefix

from papergraft.config import Gate
from papergraft.flows.candidates.library import library
from papergraft.flows.stages.s7_promote.rules import judge
from support.projects import configure, play
from support.server import completion

PRICES = {"input_price": 10, "output_price": 50, "cached_input_price": 1}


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
