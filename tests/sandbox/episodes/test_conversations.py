"""Scripted and simulated users, recorded tools and MCP servers, with and without an own agent."""

import json
import re
import sys

import pytest

from papergraft.errors import InputError
from papergraft.harness import Call, Message, Tool
from papergraft.sandbox.environments.plain import users
from papergraft.sandbox.tasks.conversations import task_row
from support.agents import MCP_SERVER, make_agent_project
from support.projects import make_project, play
from support.replay import REPLIES
from support.server import completion

GRADER = """
def grade(task, run):
    return {"reward": run["answer"] == task["expected"], "calls": len(run["calls"])}
"""
TALKING = """
history = []
print("Starting up.", flush=True)
for line in sys.stdin:
    history.append(json.loads(line))
    history.append(post({"model": "clerk", "messages": history})["choices"][0]["message"])
    print(json.dumps(history[-1]), flush=True)
"""
SEND = Tool(
    "send_parcel", "Sends.", {"type": "object", "properties": {"parcel": {"type": "integer"}}}
)


def echo(request):
    """The agent repeats all that the user has said. The simulator follows its brief."""
    said = [turn["content"] for turn in request["messages"] if turn["role"] == "user"]
    if request["model"] == "user":
        return {
            "content": "###STOP###"
            if "4417" in said[-1]
            else request["messages"][0]["content"][-4:]
        }
    return {"content": " ".join(said)}


def with_tasks(root, url, rows, script=None, agent=None, **environment):
    models = {
        "task": {"name": "clerk", "base_url": url},
        "simulator": {"name": "user", "base_url": url},
    }
    environment = {"tasks": "tasks.jsonl", "grader": "grade.py:grade", **environment}
    if script is None:
        make_project(root, url, models=models, environment=environment)
    else:
        make_agent_project(
            root, url, [sys.executable, "agent.py"], script, agent, environment, models=models
        )
    (root / "grade.py").write_text(GRADER)
    (root / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return root


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("script", [None, TALKING], ids=["our loop", "own agent"])
def test_turns_are_played_and_the_simulators_cost_is_not_the_agents(tmp_path, server, script):
    server.model = echo
    rows = [
        {"id": "a", "input": ["One.", "Two.", "Three."], "expected": "One. Two. Three."},
        {"id": "b", "input": [user("Hi."), user("Bye.")], "expected": "Hi. Bye."},
        {"id": "c", "input": "Help.", "user_brief": "Your order is 4417", "expected": "Help. 4417"},
        {"id": "d", "input": "Hi.", "later_turns": "More.\nLast.", "expected": "Hi. More. Last."},
    ]
    played = play(with_tasks(tmp_path, server.url, rows, script, {"conversation": True}), tasks=4)
    assert [result.status for result, _ in played] == ["solved"] * 4, played
    assert [turn["role"] for turn in played[0][1]["messages"]] == ["user", "assistant"] * 3
    simulated = played[2][0]
    assert (simulated.tokens, simulated.usage["simulator_calls"]) == (220, 2)
    assert len({result.group for result, _ in played}) == 4


def test_replies_in_the_input_are_history(tmp_path, server):
    turns = [
        {"role": "system", "content": "Be brief."},
        user("A."),
        {"role": "assistant", "content": "B."},
        user("C."),
    ]
    server.model = echo
    [(result, _)] = play(with_tasks(tmp_path, server.url, [{"input": turns, "expected": "A. C."}]))
    assert (result.status, [request["messages"] for request in server.requests]) == (
        "solved",
        [turns],
    )


def test_an_agent_that_cannot_converse_is_never_scored_on_one_turn(tmp_path, server):
    root = with_tasks(tmp_path, server.url, [{"input": ["A.", "B."], "expected": "x"}], "chat()")
    with pytest.raises(InputError, match="conversation = true"):
        play(root)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("-3+4=?", '"--"'), ("--help", '"--"'), ("x" * 150_000, "standard input")],
    ids=["a sum", "help", "long"],
)
def test_an_input_that_is_no_argument_gets_the_right_advice(tmp_path, server, text, advice):
    script = (
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('task')\np.parse_args()"
    )
    command = {"command": [sys.executable, "agent.py", "{input}"]}
    [(result, _)] = play(
        with_tasks(tmp_path, server.url, [{"input": text, "expected": "1"}], script, command)
    )
    assert (result.status, advice in result.error, "mounts" in result.error) == (
        "unscored",
        True,
        False,
    )


@pytest.mark.parametrize(
    ("words", "status"),
    [(["{input}"], "unscored"), (["{input}", "--"], "unscored"), (["--", "{input}"], "solved")],
)
def test_an_input_is_never_run_as_an_option(tmp_path, server, words, status):
    script = "post({'model': 'clerk', 'messages': [{'role': 'user', 'content': 'x'}]})\nprint(1)"
    command = {"command": [sys.executable, "agent.py", *words]}
    rows = [{"input": "--force", "expected": "1"}]
    server.model = echo
    [(result, _)] = play(with_tasks(tmp_path, server.url, rows, script, command))
    assert (result.status, bool(server.requests)) == (status, status == "solved")


def sending(request):
    """It makes each call that the request lists, and then repeats the results."""
    turns = list(map(Message.from_json, request["messages"]))
    results = [turn.text for turn in turns if turn.role == "tool"]
    if left := turns[0].text.split()[len(results) :]:
        name, parcel = left[0].split(":")
        return Message(
            "assistant", calls=(Call(name, {"parcel": int(parcel)}, f"c{len(turns)}"),)
        ).to_json()
    return {"content": " ".join(results)}


def recorded(task, *exchanges):
    turns = []
    for number, (parcel, result) in enumerate(exchanges):
        turns.append(
            Message("assistant", calls=(Call("send_parcel", {"parcel": parcel}, f"{number}"),))
        )
        turns.append(Message("tool", result, call_id=f"{number}"))
    return json.dumps({"id": task, "messages": [turn.to_json() for turn in turns]}) + "\n"


def test_recorded_results_are_replayed_in_order_and_never_invented(tmp_path, server):
    server.model = sending
    rows = [
        {"id": "a", "input": "send_parcel:1 send_parcel:1", "expected": "sent gone"},
        {
            "id": "b",
            "input": "send_parcel:222 fly:2",
            "expected": "late Error: there is no tool named fly.",
        },
        {"id": "c", "input": "send_parcel:1", "expected": "another user's"},
        {"id": "d", "input": "send_parcel:3", "expected": "never recorded"},
    ]
    root = with_tasks(tmp_path, server.url, rows, tools="tools.json", recorded="log.jsonl")
    (root / "tools.json").write_text(json.dumps([SEND.to_json()]))
    (root / "log.jsonl").write_text(
        recorded("a", (1, "sent"), (1.0, "gone")) + recorded("e", (222, "late"))
    )
    results = [result for result, _ in play(root, tasks=4)]
    assert [result.status for result in results] == ["solved", "solved", "unscored", "unscored"]
    assert [result.is_unrecorded for result in results] == [False, False, True, True]


@pytest.mark.slow
def test_an_mcp_server_gives_the_tools_and_starts_afresh_for_each_episode(tmp_path, server):
    server.model = sending
    rows = [
        {"id": n, "input": f"send_parcel:{n} send_parcel:9", "expected": f"{n} 9"} for n in "123"
    ]
    root = with_tasks(tmp_path, server.url, rows, mcp=[sys.executable, "server.py"])
    (root / "server.py").write_text(MCP_SERVER)
    (root / "grade.py").write_text(
        "def grade(task, run):\n"
        "    return open(run['folder'] + '/sent.txt').read().strip() == task['expected']"
    )
    for result, transcript in play(root, tasks=3):
        assert result.status == "solved", result.error
        assert transcript["messages"][-1]["content"] == "That makes 1. That makes 2."
        assert transcript["tools"][0]["function"]["description"] == "Send one parcel."
    (root / "server.py").write_text("raise SystemExit(1)")
    [(result, _)] = play(root)
    assert (result.status, "MCP server did not answer" in result.error) == ("unscored", True)


HEARD = {
    "user-asked": "I can help. What is your order number, and which card did you pay with?",
    "user-finished": "Order 4417 is cancelled, and your refund is on its way. Anything else?",
}


def simulated(heard):
    logged = [Message("user", "Cancel my lamp."), Message("assistant", "Which order?")]
    return users.User(task_row([*logged, Message("user", "It's 4417. I want a refund.")])).reply(
        heard
    )


def test_a_capable_model_plays_the_user_from_a_drafted_brief(monkeypatch):
    replies = (completion({"content": (REPLIES / f"{name}.txt").read_text()}) for name in HEARD)
    monkeypatch.setattr(users, "ask_model", lambda role, request: next(replies))
    asked, finished = map(simulated, HEARD.values())
    assert (re.findall(r"\d+", asked), finished) == (["4417"], None)


@pytest.mark.parametrize(
    ("said", "heard"),
    [
        ("Yes, go ahead. ###STOP###", "Yes, go ahead."),
        ("###STOP###\nYes.", "Yes."),
        ("Yes.\n**### stop ###**", "Yes."),
        ('"###STOP###".', None),
    ],
)
def test_words_beside_the_stop_mark_are_the_users_last_turn(monkeypatch, said, heard):
    replies = [completion({"content": said})]
    monkeypatch.setattr(users, "ask_model", lambda role, request: replies.pop())
    person = users.User({"input": "Cancel it.", "user_brief": "Agree."})
    assert [person.reply("Shall I?"), person.reply("Cancelled.")] == [heard, None]
