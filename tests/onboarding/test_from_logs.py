"""Drafting a project from logs, and measuring its judge."""

import csv
import json
import random
import re

import pytest

from papergraft.flows.stats.agreement import Agreement, Rated
from papergraft.harness import Call, Message, Tool
from papergraft.onboarding.doctor import Doctor
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import as_json, git, papergraft

SEND = Tool(
    "send_parcel", "Sends.", {"type": "object", "properties": {"parcel": {"type": "string"}}}
)
EXAMPLE = [Message("user", "Send P00000."), Message("assistant", "Sent.")]


def conversation(number, opening="Hello, I need help.", name="send_parcel", tools=True):
    parcel = f"P{number:05}"
    turns = [Message("system", "You run a depot."), *EXAMPLE, Message("user", opening)]
    turns += [Message("assistant", "Which parcel?"), Message("user", f"It is {parcel}.")]
    turns += [Message("assistant", calls=(Call(name, {"parcel": parcel}, "c"),))]
    turns += [Message("tool", "sent" if name == SEND.name else "Error: no such tool", call_id="c")]
    turns += [Message("assistant", "Done.")]
    return {"messages": [turn.to_json() for turn in turns]} | (
        {"tools": [SEND.to_json()]} if tools else {}
    )


def init(root, server, *conversations):
    log = root.with_name("log.jsonl")
    log.write_text("".join(json.dumps(each) + "\n" for each in conversations))
    return as_json("init", "logs", root, "--logs", log, "--model", "m", "--base-url", server.url)


def rows(root):
    return [json.loads(line) for line in (root / "from-logs/tasks.jsonl").read_text().splitlines()]


def players(request):
    """An agent that misspells its tool for odd parcels, a user, and a judge that sees it."""
    turns = list(map(Message.from_json, request["messages"]))
    if turns[0].text.startswith("You grade"):
        verdict = "pass" if '"text": "sent"' in turns[1].text else "fail"
        return {"content": json.dumps({"reasons": "By the result.", "verdict": verdict})}
    if turns[0].text.startswith("You play"):
        return {
            "content": "###STOP###" if turns[4:] else re.search(r"It is P\d+", turns[0].text)[0]
        }
    if not (found := re.search(r"It is (P\d+)", turns[-1].text)):
        return {"content": "Done." if turns[-1].role == "tool" else "Which parcel?"}
    name = "sendparcel" if int(found[1][1:]) % 2 else "send_parcel"
    return Message("assistant", calls=(Call(name, {"parcel": found[1]}, "c"),)).to_json()


def test_a_draft_has_tasks_briefs_the_prompt_and_tools_and_commits_no_users_words(tmp_path, server):
    root, server.model = tmp_path / "project", players
    again = conversation(1, "Me again, about my parcel.")
    init(root, server, *map(conversation, range(1, 31)), conversation(1), again)
    assert len(rows(root)) == 31 and len({row["group"] for row in rows(root)}) == 30
    assert all("It is P000" in row["user_brief"] and "P00000" not in str(row) for row in rows(root))
    assert (root / "from-logs/system.md").read_text() == "You run a depot."
    [tool] = json.loads((root / "from-logs/tools.json").read_text())
    assert Tool.from_json(tool).examples == (tuple(EXAMPLE),)
    assert git(root, "ls-files", "--cached", "--others", "--exclude-standard") == "papergraft.toml"
    assert as_json("evaluate", cwd=root)["unscored"] == 0
    assert server.requests[0]["messages"][:3] == conversation(1)["messages"][:3]


def test_running_it_again_adds_fresh_tasks_and_moves_or_restores_none(tmp_path, server):
    root = tmp_path / "project"
    init(root, server, *map(conversation, range(1, 41)))
    removed, *kept = rows(root)
    kept[0]["rubric"] = "Edited."
    (root / "from-logs/tasks.jsonl").write_text("\n".join(map(json.dumps, kept)))
    before = {task.id: task for task in load_tasks(Project.open(root))}
    related = [conversation(n, "One more thing.") for n in range(1, 11)]
    init(root, server, *map(conversation, range(1, 61)), *related)
    after = {task.id: task for task in load_tasks(Project.open(root))}
    assert len(after) == 39 + 20 + 10 and removed["id"] not in after
    assert all(after[name] == task for name, task in before.items())
    parcels = {}
    for task in after.values():
        parcels.setdefault(re.search(r"P\d+", task.data["user_brief"])[0], set()).add(task.split)
    assert {len(splits) for splits in parcels.values()} == {1}


def test_tools_that_a_log_does_not_describe_are_guessed_from_calls_that_worked(tmp_path, server):
    logged = [
        conversation(n, name=name, tools=False)
        for n, name in enumerate(["send_parcel", "sendparcel"], 1)
    ]
    assert "guessed" in str(init(tmp_path / "project", server, *logged)["notes"])
    [tool] = map(
        Tool.from_json, json.loads((tmp_path / "project/from-logs/tools.json").read_text())
    )
    assert (tool.name, tool.properties) == ("send_parcel", {"parcel": {"type": "string"}})


def chat(said, system="You run a shop.", call=None):
    turns = (
        [Message("assistant", calls=(call,)), Message("tool", "ok", call_id="c")] if call else []
    )
    messages = [{"role": "system", "content": system}, {"role": "user", "content": said}]
    return {"messages": messages + [m.to_json() for m in (*turns, Message("assistant", "Done."))]}


def test_every_conversation_is_kept_or_counted_and_keeps_its_own_prompt(tmp_path, server):
    root, picture = tmp_path / "project", {"type": "image_url", "image_url": {"url": "a.png"}}
    customers = [chat("What do I owe?", f"You serve customer {n}.") for n in range(30)]
    pictures = [chat([{"type": "text", "text": f"What is {n}?"}, picture]) for n in range(10)]
    others = [customers[0], chat([picture]), chat(""), chat("x" * 11 * 2**20)]
    notes = str(init(root, server, *customers, *pictures, *others)["notes"])
    for said in ("11 conversations with a picture", "1 conversation with the same words"):
        assert f"Left out {said}" in notes
    assert "1 conversation in which no user" in notes and "1 conversation over the limit" in notes
    assert len({row["system"] for row in rows(root)}) == 30
    assert not (root / "from-logs/system.md").exists()

    before = rows(root)
    later = [chat(f"Question {n}", "You serve Ann.") for n in range(40)]
    notes = str(init(root, server, *reversed(customers), *later)["notes"])
    assert "30 conversations that an earlier run drafted" in notes and rows(root)[:30] == before
    assert [row["system"] for row in rows(root)[30:]] == ["You serve Ann."] * 40


def test_a_number_tells_logged_tasks_apart_only_if_the_agent_used_it(tmp_path, server):
    logged = [chat(f"Can I still return order {n}?\nThanks, Ann") for n in range(100, 110)]
    for n in range(200, 210):
        logged.append(chat(f"Cancel order {n}.", call=Call("cancel", {"order": n}, "c")))
    init(root := tmp_path / "project", server, *logged)
    assert (len(rows(root)), len({row["group"] for row in rows(root)})) == (20, 11)


def test_nothing_advises_committing_a_prompt_from_the_logs(tmp_path, server):
    root, server.model = tmp_path / "project", players
    prompt = "You are helping Ann Lee, whose card is 4111 1111 1111 1111. Be kind to her."
    init(root, server, *(chat(f"Question {n}", prompt) for n in range(60)))

    def advice():
        return Doctor(Project.open(root), 1)._edits()[1]

    assert "editable =" not in advice() and "keep it out of git" in advice()
    assert "keep it out of git" in papergraft("regress", cwd=root, code=2).stderr
    with (root / "papergraft.toml").open("a") as config:
        config.write(f'[models.research]\nname = "m"\nbase_url = "{server.url}"\n')
        config.write('[candidates]\neditable = ["from-logs/system.md"]\n')
    (root / "from-logs/.gitignore").unlink()
    assert "Commit" not in advice() and "keep it out of git" in advice()


def labelled(root, server, label):
    names = {n: "sendparcel" if n % 3 == 0 else "send_parcel" for n in range(1, 61)}
    # The log has a right call for each parcel, which a better harness can then replay.
    logged = [conversation(n, name=name) for n, name in names.items()]
    init(root, server, *logged, *(conversation(n, "Hi.") for n in names if n % 3 == 0))
    file = root / "from-logs/labels.csv"
    with file.open(encoding="utf-8-sig") as lines:
        table = [
            [row["id"], label(n, row["conversation"])]
            for n, row in enumerate(csv.DictReader(lines))
        ]
    with file.open("w") as out:
        csv.writer(out, delimiter=";").writerows([["My labels"], ["ID", "Label"], *table])
    server.model = players


def test_a_judge_no_better_than_chance_stops_a_sweep_before_any_episode(tmp_path, server):
    labelled(root := tmp_path / "project", server, lambda n, _: "Pass" if n % 2 else "FAIL")
    assert "could not confirm a gain" in papergraft("sweep", cwd=root, code=2).stderr
    assert all(
        request["messages"][0]["content"].startswith("You grade") for request in server.requests
    )


@pytest.mark.long
def test_the_judge_is_measured_and_the_pull_request_says_how_good_it_is(tmp_path, server):
    root = tmp_path / "project"
    labelled(root, server, lambda n, text: "pass" if "Error" not in text and n else "fail")
    judge = as_json("doctor", cwd=root)["judge"]
    assert judge["low"] > 0.5 and len(judge["disagreements"]) <= 1
    with (root / "papergraft.toml").open("a") as config:
        config.write(
            '[candidates]\nlibrary = ["call_repair"]\n[search]\nepisodes = 40\n[gate]\ntrials = 1\n'
        )
    assert as_json("sweep", cwd=root)["promoted"]
    pull = (root / ".papergraft/sweep-1-pull.md").read_text()
    assert (
        "A model judged these episodes" in pull and f"is {judge['balanced_accuracy']:.0%}" in pull
    )


@pytest.mark.parametrize(("found", "spared"), [(0.9, 0.7), (0.5, 0.5), (1, 0), (0.95, 0.95)])
def test_the_judges_interval_covers_its_true_accuracy(found, spared):
    rng, covered, trusted = random.Random(0), 0, 0
    for _ in range(500):
        rated = [Rated("", True, rng.random() < found, "") for _ in range(25)]
        rated += [Rated("", False, rng.random() >= spared, "") for _ in range(15)]
        agreement = Agreement.of(rated)
        covered += agreement.low - 1e-9 <= (found + spared) / 2 <= agreement.high + 1e-9
        trusted += not agreement.is_chance
    assert covered >= 460
    assert trusted <= 25 if found + spared == 1 else trusted >= 450


def test_audit_judges_episodes_without_rewards_or_says_that_it_did_not(tmp_path, server):
    root, server.model = tmp_path / "project", players
    logged = [conversation(1), conversation(2, name="sendparcel"), conversation(3) | {"reward": 0}]
    init(root, server, *logged)
    log = tmp_path / "log.jsonl"
    assert (
        "The 2 with no reward were not judged"
        in papergraft("audit", log, "-C", root, "--no-model").stdout
    )
    assert not server.requests
    found = as_json("audit", log, "-C", root)
    assert (found["failed"], found["unscored"], found["modes"]["unknown_tool"]) == (2, 0, 1)
    assert sorted(each["passed"] for each in found["judged"].values()) == [False, True]
