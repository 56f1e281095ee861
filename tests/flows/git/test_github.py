import time
from contextlib import closing

import pytest

from papergraft.config import GitHub as Settings
from papergraft.flows.git.github import GitHub, HostError, Location
from support.github import TOKEN, GitHubServer


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    with closing(GitHubServer()) as server:
        server.client = GitHub.of(Settings(**server.settings), None, None)
        yield server


@pytest.mark.parametrize(
    ("remote", "api", "expected"),
    [
        ("git@github.com:acme/agent.git", None, "https://api.github.com"),
        ("https://x:secret@GitHub.com/acme/agent/", None, "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/acme/agent.git", None, "https://api.github.com"),
        ("git@code.test:acme/agent.git", "https://code.test/api/v3/", "https://code.test/api/v3"),
        ("https://github.com.other.test/acme/agent", None, None),
        ("/srv/github.com/acme/agent", None, None),
    ],
)
def test_the_token_is_meant_only_for_the_remotes_own_host(monkeypatch, remote, api, expected):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    host = GitHub.of(Settings(api_url=api), Location.of(remote), None)
    assert getattr(host, "_pulls", None) == (expected and f"{expected}/repos/acme/agent/pulls")


@pytest.mark.parametrize("source", ["acme/agent", "acme/agent-bot", "me/copy"])
def test_a_fork_may_have_any_owner_and_name(hub, source):
    hub.owner, hub.name = source.split("/")
    client = GitHub.of(Settings(**hub.settings), None, Location("127.0.0.1", source))
    assert client.open("topic", "main", "Title", "Body") == client.find("topic")


def test_a_lost_reply_does_not_open_a_second_pull_request(hub):
    hub.faults = ["POST"]
    assert hub.client.open("topic", "main", "Title", "Body").number == 1
    assert ([method for method, _ in hub.requests], len(hub.pulls)) == (["POST", "POST", "GET"], 1)


def test_it_follows_pages_but_not_to_another_host(hub):
    hub.add("topic", state="closed", merged_at="2026-01-01T00:00:00Z")
    for number in range(6):
        hub.add(f"other-{number}")
    hub.filters, hub.page_size = False, 3
    assert (hub.client.find("topic").state, len(hub.requests)) == ("merged", 3)
    with closing(GitHubServer()) as other:
        hub.faults = [(200, {"Link": f'<{other.url}/page>; rel="next"'}, [])]
        with pytest.raises(HostError, match="another host"):
            hub.client.find("topic")
        assert not other.requests


def test_it_waits_as_each_rate_limit_asks(hub, monkeypatch):
    waits = []
    monkeypatch.setattr("papergraft.flows.git.github.time.sleep", waits.append)

    def spent(seconds):
        reset = str(int(time.time()) + seconds)
        return 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}, {}

    secondary = {"message": "You have exceeded a secondary rate limit."}
    hub.faults = [(429, {"Retry-After": "7"}, {}), spent(30), (403, {}, secondary)]
    assert hub.client.find("topic") is None
    assert waits == [7, pytest.approx(30, abs=10), 60]
    hub.faults = [spent(3000)]
    with pytest.raises(HostError, match="rate limit holds"):
        hub.client.find("topic")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((401, {}, {"message": f"Bad credentials {TOKEN}"}), r"(?s)\[token\].*token needs"),
        ((422, {}, {"errors": [{"message": "No commits between"}]}), "No commits between"),
        ((200, {}, {"page": "Sign in"}), "not GitHub's"),
    ],
)
def test_a_refusal_is_explained_and_not_retried(hub, answer, said):
    hub.faults = [answer]
    with pytest.raises(HostError, match=said):
        hub.client.open("topic", "main", "Title", "Body")
    assert len(hub.requests) == 1
