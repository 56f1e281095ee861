"""The manual's two examples, as it writes them: real LangGraph and real mini-swe-agent."""

import json
import re
import shutil
from collections import defaultdict
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from papergraft.harness import Call, Message
from papergraft.project import Project
from support.outside import programs_of
from support.projects import REPOSITORY, as_json, git, module, papergraft
from support.replay import recorded
from support.scribe import job
from support.server import Loopback, ModelServer

pytestmark = pytest.mark.long

SUPPORT, CODING = re.findall(
    r"```toml\n(.*?)```", (REPOSITORY / "docs/guide/real-agents.md").read_text(), re.S
)
THINGS = ("lamp", "kettle", "rug", "clock", "chair", "vase", "desk", "towel", "mirror", "pan")
REQUESTS = (
    ("I was charged twice for the {}.", "refund"),
    ("The {} never came. Please send another.", "resend"),
    ("My {} arrived broken, and I want my money back.", "refund"),
    ("The parcel with my {} is late, so cancel it and give my money back.", "refund"),
)
# The fault: requests about a parcel go to a desk that cannot refund.
ROUTER = """You route a shop's support requests. Reply with one word: billing or shipping.
Charges and invoices go to billing.
Anything about a parcel, its arrival or its condition goes to shipping.
"""
GRADER = """def grade(task, run):
    done = [call["name"] for call in run["calls"]]
    return {"reward": done == [task["action"]], "reason": f"It needed {task['action']}."}
"""


def start(root, name, config, **addresses):
    (root / ".venv").symlink_to(programs_of(name).parent)
    for host, url in addresses.items():
        config = config.replace(f"https://{host}.example/v1", url)
    (root / "papergraft.toml").write_text(config)
    (root / "none.jsonl").touch()
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")


def shop():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sessions[self.path].append(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            )
            Loopback.send(self, 200, {}, b"Done.")

    sessions = defaultdict(list)
    return Loopback(Handler), sessions


def router(request):
    """It obeys its prompt, in which a rule on refunds outranks the one on parcels."""
    rules, asked = (request["messages"][end]["content"] for end in (0, -1))
    has_rule = re.search("refund|money", rules, re.I)
    return {
        "content": "billing"
        if "charged" in asked or (has_rule and "money" in asked)
        else "shipping"
    }


def worker(request):
    if job(request):
        return recorded(request, "two_roles")
    if request["messages"][-1]["role"] == "tool" or not request.get("tools"):
        return {"content": "That is done."}
    return Message(
        "assistant", calls=(Call(request["tools"][0]["function"]["name"], {}, "c"),)
    ).to_json()


def test_a_fault_in_the_router_is_blamed_on_it_and_mended_there(tmp_path, server):
    assert len(list(filter(None, SUPPORT.splitlines()))) <= 20
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/router.txt").write_text(ROUTER)
    (tmp_path / "prompts/worker.txt").write_text(
        "You help a shop's customer. Use your tool once.\n"
    )
    (tmp_path / "grade.py").write_text(GRADER)
    shutil.copy(REPOSITORY / "tests/support/support_agent.py", tmp_path / "agent.py")
    splits = ["evolve"] * 2 + ["search"] * 2 + ["confirm"] * 4
    rows = [
        f'{thing}{n},"{text.format(thing)}",c-{thing},{action},{split}'
        for thing, split in zip(THINGS, splits, strict=False)
        for n, (text, action) in enumerate(REQUESTS)
    ]
    (tmp_path / "tasks.csv").write_text("\n".join(["id,input,customer,action,split", *rows]))
    service, sessions = shop()
    server.model = worker
    with closing(service), closing(ModelServer(router)) as small:
        config = SUPPORT.replace("http://127.0.0.1:8000", service.url)
        # These only make the test shorter.
        config += "library = false\n[search]\nepisodes = 32\n[gate]\ntrials = 1\n"
        start(tmp_path, "langgraph", config, a=server.url, b=small.url)
        assert as_json("doctor", "--tasks", 2, cwd=tmp_path)["ok"]
        sweep = as_json("sweep", "--papers", "none.jsonl", cwd=tmp_path)
    audit = Project.open(tmp_path).ledger.remember(1, "audit", dict)
    assert [each["role"] for each in audit["diagnoses"]] == ["router"] * 4
    assert git(tmp_path, "diff", "--name-only", f"main..{sweep['branch']}") == "prompts/router.txt"
    assert {len(calls) for calls in sessions.values()} == {1}, "each episode has its own session"
    assert {calls[0]["customer"] for calls in sessions.values()} == {f"c-{t}" for t in THINGS[:8]}


def coder(request):
    """It hunts for the tests, and then writes the function, rightly only if told to think."""
    said = json.dumps(request["messages"])
    number = int(re.search(r"must add (\d+)", said)[1])
    added = number if "Think." in said or number % 3 == 0 else 0
    skipped = r"\( -path /proc -o -path /usr -o -name lib \) -prune"
    commands = [
        f"find / {skipped} -o -regex '.*/.*add[_0-9]*.py' -printf 'FOUND %p\\n' 2>/dev/null",
        f"echo 'def add(x): return x + {added}' > add_{number}.py",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    ]
    step = sum(message["role"] == "tool" for message in request["messages"])
    command = commands[step]
    return Message("assistant", calls=(Call("bash", {"command": command}, f"c{step}"),)).to_json()


def test_mini_swe_agent_is_swept_over_tasks_that_their_tests_grade(tmp_path, server):
    for n in range(1, 31):
        for folder in ("repos", "hidden"):
            (tmp_path / f"{folder}/t{n}").mkdir(parents=True)
        (tmp_path / f"repos/t{n}/add_{n}.py").write_text("def add(x): ...")
        test = f"from add_{n} import add\ndef test_it():\n    assert add(1) == {n + 1}"
        (tmp_path / f"hidden/t{n}/test_add.py").write_text(test)
    splits = ["evolve"] * 6 + ["search"] * 10 + ["confirm"] * 14
    rows = [f"t{n},The function add must add {n}.,{split}" for n, split in enumerate(splits, 1)]
    (tmp_path / "tasks.csv").write_text("\n".join(["id,input,split", *rows]))
    hint = 'return (Message("system", "Think."), *self.inner.compose(step))'
    (tmp_path / "hint.py").write_text(module(hint, slot="context", name="hint"))
    config = f'{CODING}[candidates]\nlibrary = false\nfiles = ["hint.py"]\n'
    config += "[search]\nepisodes = 20\n[gate]\ntrials = 1\n"
    server.model = coder
    start(tmp_path, "mini", config, a=server.url)
    papergraft("sweep", "--papers", "none.jsonl", cwd=tmp_path)
    [sweep] = as_json("status", cwd=tmp_path)["sweeps"]
    assert (sweep["added"], sweep["gate"]["new"]) == (["hint"], 1)
    for said in (json.dumps(r["messages"]) for r in server.requests if r["messages"][2:]):
        own = re.search(r"must add (\d+)", said)[1]
        assert set(re.findall(r"FOUND /[\w/]*?(\w+)\.py", said)) <= {f"add_{own}"}
    assert "FOUND /workspace/add_" in said
