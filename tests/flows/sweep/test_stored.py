"""What release 24655f3 stored: a project with a harness, a promoted sweep and a lost canary.

Its proxy was killed, so the canary's conversations, with their made-up secrets, are in the
write-ahead log.
"""

import re
import tarfile
from contextlib import closing

import pytest

from papergraft.flows.canary.memory import lost_trials, production_traces
from papergraft.flows.sweep.results import read_result
from papergraft.harness.bundle import read_folder
from papergraft.project import Project
from papergraft.proxy.canary import pass_on_reward
from support.projects import REPOSITORY, as_json, papergraft, proxying
from support.traffic import TOKEN, Conversation, stored_bytes

SECRETS = (b"4111 1111", b"hunter2", b"corp.example")


@pytest.fixture
def root(tmp_path, server):
    with tarfile.open(REPOSITORY / "tests/stored/24655f3.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    config = tmp_path / "papergraft.toml"
    config.write_text(re.sub(r'http://[^"]+', server.url, config.read_text()))
    assert all(secret in stored_bytes(tmp_path) for secret in SECRETS)
    return tmp_path


def test_it_all_opens_whole_and_the_canarys_secrets_are_gone(root):
    status = as_json("status", cwd=root)
    assert not any(secret in stored_bytes(root) for secret in SECRETS)
    [sweep], canary = status["sweeps"], status["canary"]
    assert (sweep["promoted"], sweep["gate"]["better"], sweep["episodes"]) == (True, 16, 184)
    assert canary["rolled_back"] == "Its reward is shown to be lower."
    counts = [canary[side][n] for side in ("old", "new") for n in ("conversations", "rewarded")]
    assert counts == [29, 28, 21, 20]
    assert "a confirmed gain of 80.0 points" in as_json("report", cwd=root)["markdown"]
    listed = as_json("episodes", cwd=root)["episodes"]
    assert "Which colour" in papergraft("episodes", listed[0]["id"], cwd=root).stdout

    project, champion = Project.open(root), read_folder(root / "harness")
    with closing(project.ledger) as ledger:
        assert read_result(ledger, ledger.sweeps()[0]).edits and not ledger.damage(1)
    assert [entry.artifact["data"] for entry in champion.entries] == [{"episodes": 12}]
    assert [[*trial.about.added] for trial in lost_trials(project)] == [["loser"]]
    assert len(production_traces(project, champion, [])) == 28
    assert pass_on_reward(project, {"id": "user49@corp.example", "reward": 1})["is_known"]


def test_its_loser_stays_lost_and_its_conversations_go_on(root, server):
    server.model = lambda _: {"content": "Noted."}
    with (root / "papergraft.toml").open("a") as config:
        config.write("\n[canary]\nkeep = 0\n")
    opening = "Case 46. My card is 4111 1111 1111 1111, and my password is hunter2-xyz."
    history = [{"role": "user", "content": opening}, {"role": "assistant", "content": "Noted."}]
    with proxying(root, "--canary", "topic", "--share", "0.99", "--no-sandbox", env=TOKEN) as proxy:
        assert b"My card" not in stored_bytes(root)
        assert Conversation(history=history).say(proxy, "Thanks").sides == ["new"]
        assert Conversation().say(proxy, "Hello").sides == ["old"]
