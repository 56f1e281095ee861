"""What a sweep measures is what the proxy serves."""

import os
import subprocess
import sys

import pytest

from support.agents import make_agent_project
from support.projects import commit_harness, health, module, play, proxying

COUNTERS = ("bypassed", "fallbacks", "state_misses", "input_tokens", "output_tokens")
AGENT = """
def say(*texts, **fields):
    roles = ("user", "assistant")
    turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    return post({"model": "clerk", "messages": turns, **fields})

say("An example.", "Its answer.", "First.")
say("An example.", "Its answer.", "First.", "Finished.", "Second.")
say("An example.", "Its answer.", "First.", "Finished.", "A fork.")
say("An edited history.", "Other words.", "Third.")
say("Two replies.", n=2)
assert say("Refuse this.")["status"] == 400
post({"model": "clerk", "input": "On another API."}, "/responses")
"""
COUNTING = module(
    """
    step.state["steps"] = step.state.get("steps", 0) + 1
    self.built_for = getattr(self, "built_for", 0) + 1
    return [Evidence(f"Step {step.state['steps']}, use {self.built_for}.")]
    """,
    slot="memory",
)


@pytest.mark.slow
@pytest.mark.parametrize("sources", [(), (COUNTING,)], ids=["baseline", "module"])
def test_the_same_requests_give_the_same_calls_and_counters(tmp_path, server, sources):
    refusal = 400, {}, {"error": {"message": "Too long", "code": "context_length_exceeded"}}
    server.fault = lambda _: "Refuse" in str(server.requests[-1]) and refusal
    root = make_agent_project(tmp_path / "agent", server.url, [sys.executable, "agent.py"], AGENT)
    [(result, _)] = play(root, *sources)
    assert result.status == "failed", result.error
    in_the_sweep, server.requests[:] = list(server.requests), []

    commit_harness(root, *sources)
    with proxying(root) as proxy:
        env = {**os.environ, "OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.token}
        subprocess.run([sys.executable, "agent.py"], cwd=root, env=env, check=True)
        served = health(proxy)

    assert server.requests == in_the_sweep
    measured = {name: result.usage.get(name, 0) for name in COUNTERS}
    assert measured == {name: served[name] for name in COUNTERS}
    assert [measured[name] for name in COUNTERS[:3]] == ([1, 1, 2] if sources else [1, 0, 0])
    assert ("Step 2, use 1." in str(in_the_sweep)) == bool(sources)


@pytest.mark.parametrize(
    "body", ["return [Evidence('Refuse this.')]", "raise KeyError('Refuse this.')"]
)
def test_what_the_proxy_would_fall_back_from_scores_zero_in_a_sweep(tmp_path, server, body):
    refusal = 400, {}, {"error": {"message": "Refuse this."}}
    server.fault = lambda _: "Refuse" in str(server.requests[-1]) and refusal
    script = "chat(); open('sent.txt', 'w').write('100')"
    root = make_agent_project(tmp_path / "agent", server.url, [sys.executable, "agent.py"], script)
    [(result, _)] = play(root, module(body, slot="memory"))
    assert (result.status, result.reward, result.usage["fallbacks"]) == ("crashed", 0, 1)
    assert "Refuse this." in result.error
