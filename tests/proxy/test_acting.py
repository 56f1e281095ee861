"""What the proxy says of each module's work."""

import pytest
import requests

from papergraft.flows.candidates.folders import write_folder
from papergraft.harness import Message, agent_key
from papergraft.harness.bundle import Bundle, Entry
from support.projects import eventually, health, module, proxying
from support.traffic import KEY, TOKEN

POLICY = "Answer with a label: billing or delivery."
HINTER = module(
    "return [Evidence(t) for t in self.artifact.get(agent_key(step.messages, step.tools), [])]",
    name="hinter",
    slot="memory",
)


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--processes", "2"), ("--no-sandbox",)])
def test_acts_are_counted_and_a_module_that_lost_its_agent_is_named(project, server, options):
    server.model = lambda _: {"content": "billing"}
    data = {agent_key([Message("system", POLICY)], ()): ["Bills are billing."]}
    hinter = Entry(HINTER, {}, {"format": 1, "source_tasks": [], "data": data})
    idle = Entry(module("return self.inner.compose(step)", name="idle", slot="context"))
    write_folder(Bundle((hinter, idle)), project / "served")
    with proxying(project, project / "served", *options, env=TOKEN) as proxy:
        for policy, stream in [(POLICY, False), (POLICY, True), (f"{POLICY} Or refunds.", False)]:
            turns = [{"role": "system", "content": policy}, {"role": "user", "content": "My bill"}]
            body = {"model": "clerk", "messages": turns, "stream": stream}
            requests.post(f"{proxy.url}/chat/completions", json=body, headers=KEY)
        eventually(lambda: health(proxy)["modules"]["hinter"]["unknown_agent"], 20)
        assert health(proxy)["modules"] == {
            "hinter": {"steps": 3, "acted": 2, "unknown_agent": 1},
            "idle": {"steps": 3, "acted": 0, "unknown_agent": 0},
        }
        metrics = requests.get(proxy.url.replace("/v1", "/metrics")).text
    assert 'papergraft_module_acted_total{module="hinter"} 2.0' in metrics
    assert proxy.log.count("does nothing for this agent") == 1
