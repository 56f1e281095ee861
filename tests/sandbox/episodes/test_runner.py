import json
import time
from contextlib import closing

import pytest

from papergraft.errors import InputError, OutageError
from papergraft.gateway.gateway import Gateway
from papergraft.ledger import Spend
from papergraft.project import Project
from support.projects import configure, module, play
from support.server import completion

PRICES = {"input_price": 1000, "output_price": 10_000}


def spend(project):
    with closing(Project.open(project).ledger) as ledger:
        return ledger.spend()


def test_episodes_are_graded_counted_and_never_run_twice(project, server):
    configure(project, server.url, model={**PRICES, "request": {"max_tokens": 9, "top_k": 1}})
    results = [result for result, _ in play(project, tasks=3)]
    assert [result.status for result in results] == ["failed", "failed", "solved"]
    assert results[2].metrics == {"sent": 1}
    assert results[2].usage["cost"] == pytest.approx(0.4)
    assert (server.requests[0]["max_tokens"], server.requests[0]["top_k"]) == (9, 1)
    assert [result for result, _ in play(project, tasks=3)] == results
    assert spend(project) == Spend(6, 600, 60, pytest.approx(1.2))


def test_a_shared_reply_counts_in_metrics_but_not_in_spend(project, server):
    [(first, _)], [(second, _)] = play(project), play(project, module())
    assert first.key != second.key
    assert (first.tokens, first.usage["seconds"]) == (second.tokens, second.usage["seconds"])
    assert len(server.requests) == spend(project).calls == 2


def test_other_phases_trials_and_repeats_get_real_samples(project, server):
    play(project)
    play(project, phase="other")
    play(project, trial=1)
    assert len(server.requests) == 6
    play(project, module("step.ask()\nreturn step.ask()"))
    assert len(server.requests) == 8


def test_changing_the_grader_or_the_model_runs_episodes_again(project, server):
    [(first, _)] = play(project)
    configure(project, server.url, model={"retries": 3}, workers=1)
    assert play(project)[0][0].key == first.key
    grader = project / "depot.py"
    grader.write_text(grader.read_text().replace("self.sent == [self.parcel]", "True"))
    assert (first.reward, play(project)[0][0].reward) == (0, 1)
    configure(project, server.url, model={"name": "other"})
    play(project)
    assert [request["model"] for request in server.requests] == ["clerk"] * 2 + ["other"] * 2


def test_the_step_limit_ends_an_episode_and_it_is_still_graded(project, server):
    configure(project, server.url, limits={"steps": 1})
    result, _ = play(project, tasks=3)[2]
    assert (result.status, result.out_of_steps) == ("solved", True)


def test_waiting_for_the_model_is_not_counted_against_a_module(project, server):
    configure(project, server.url, limits={"step_seconds": 2})
    server.fault = lambda number: time.sleep(2.5) if number == 1 else None
    assert play(project)[0][0].status == "failed"


def test_a_broken_environment_leaves_an_episode_unscored_and_unstored(project, server):
    configure(
        project, server.url, environment={"use": "depot.py:Depot", "settings": {"broken": [100]}}
    )
    (broken, _), (fine, _) = play(project, tasks=2)
    assert (broken.status, broken.reward, fine.status) == ("unscored", None, "failed")
    assert "database is down (depot.py, line" in broken.error
    with closing(Project.open(project).ledger) as ledger:
        assert ledger.episode(broken.key) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((500, {}, {"error": {"message": "down"}}), "HTTP 500"),
        ((429, {}, {"error": {"message": "slow down"}}), "quota"),
        ((401, {}, {"error": {"message": "bad key PLANTED-KEY"}}), r"(?s)\[key\].*api_key_env"),
        ((200, {"Content-Type": "text/html"}, b"<html>Sign in</html>"), "not a chat completion"),
        ((200, {}, {"error": {"message": "overloaded"}}), "overloaded"),
    ],
)
def test_an_outage_stops_the_run_and_is_never_a_zero(
    project, server, monkeypatch, answer, complaint
):
    monkeypatch.setenv("DEPOT_KEY", "PLANTED-KEY")
    configure(project, server.url, model={"api_key_env": "DEPOT_KEY"})
    server.fault = lambda _: answer
    with pytest.raises(OutageError, match=complaint):
        play(project, tasks=3)
    server.fault = lambda _: None
    assert [result.status for result, _ in play(project, tasks=3)] == ["failed", "failed", "solved"]


def test_a_passing_fault_is_retried(project, server):
    configure(project, server.url, model={"retries": 1})
    server.fault = lambda number: (429, {"Retry-After": "0.01"}, {}) if number == 1 else None
    assert play(project)[0][0].status == "failed"
    assert (len(server.requests), spend(project).calls) == (3, 2)


def test_a_request_that_the_server_refuses_is_the_harnesss_crash(project, server):
    server.fault = lambda _: (400, {}, {"error": {"message": "context length exceeded"}})
    [(result, _)] = play(project)
    assert (result.status, "context length" in result.error) == ("crashed", True)


def test_each_role_has_its_own_model_and_never_borrows_a_key(project, server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "ANOTHER-PROVIDERS-KEY")
    roles = {
        role: {"name": f"{role}-model", "base_url": server.url} for role in ("task", "research")
    }
    configure(project, server.url, models=roles)
    server.fault = lambda _: (200, {}, {**completion({"content": "Hi"}), "usage": None})
    with closing(Gateway(Project.open(project), 0)) as gateway:
        gateway.conversation("research", "scope").complete({"model": "x", "messages": []})
        with pytest.raises(InputError, match=r"\[models.coding\]"):
            gateway.conversation("coding", "scope")
    assert server.requests == [{"model": "research-model", "messages": []}]
    assert server.headers[0]["Content-Type"] == "application/json"
    assert "ANOTHER" not in json.dumps(dict(server.headers[0]))
