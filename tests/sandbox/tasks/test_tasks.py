"""Tasks from a file, tools as functions, graders, and what makes a result stale."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.errors import InputError
from papergraft.harness import Call, Message
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.files import read_tasks
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import configure, play

ROWS = "id,input,expected\na,Say 1,1\nb,Say 2,3\n"
TOOLS = '''
from typing import Annotated, Literal
from os.path import join

STOCK = {}

def setup(task):
    STOCK["bolt"] = int(task["expected"])

def take(part: Annotated[str, "Its name."], count: int = 1, size: Literal["s", "l"] | None = None):
    """Take parts from stock."""
    STOCK[part] -= count
    return {"left": STOCK[part]}

async def ping():
    return "pong"

def _helper(): ...

def grade(task, run):
    return {"reward": STOCK["bolt"] == 0, "calls": len(run["calls"])}
'''


def tasks_in(tmp_path, text):
    (tmp_path / "tasks").write_text(text)
    return read_tasks(tmp_path / "tasks")


@pytest.fixture
def graded(project, server):
    def model(request):
        if request["model"] == "clerk":
            return {"content": request["messages"][-1]["content"][-1]}
        case = json.loads(request["messages"][-1]["content"])
        return {
            "content": f"**Verdict: {'pass' if case['answer'] == case['expected'] else 'fail'}**"
        }

    def run(judge="judge", simulator="user", **environment):
        names = {"task": "clerk", "judge": judge, "simulator": simulator}
        models = {role: {"name": name, "base_url": server.url} for role, name in names.items()}
        environment = {"tasks": "tasks.csv", **environment}
        configure(project, server.url, models=models, environment=environment)
        return [result for result, _ in play(project, tasks=9)]

    server.model = model
    (project / "tasks.csv").write_text(ROWS)
    return run


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy tasks\r\n\r\nTask ID;Prompt;Answer;\r\na;Say 1;1;\r\n;;;\r\nb; Say 2 ;3;\r\n",
        'expected\tquestion\tid\n1\t"Say 1"\ta\n3\tSay 2\tb',
        '{"id": "a", "input": "Say 1", "expected": "1"}\n\n'
        '{"taskId": "b", "Input": "Say 2", "target": "3", "group": null}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_tasks(tmp_path, text):
    assert tasks_in(tmp_path, text) == tasks_in(tmp_path, ROWS)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (ROWS + "a,Again,1\n", r"repeats these task ids: a \(lines 2, 4\)"),
        (ROWS + "c,No answer,\n", "line 4 has no expected"),
        (ROWS + "c,One, two,3\n", "line 4 has more cells"),
        ("name,text\na,b\n", "no header with input"),
        ("id,prompt,question,expected\na,b,c,d\n", "both prompt and question"),
        ("input,expected,split\na,b,train\n", "must be evolve, search"),
        ("id,input,expected\n", "has no tasks"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        tasks_in(tmp_path, text)


@given(st.lists(st.text(min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_any_text_survives_a_jsonl_file(tmp_path_factory, texts):
    rows = ({"id": f"t{n}", "input": t, "expected": 0} for n, t in enumerate(texts))
    written = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    assert tasks_in(tmp_path_factory.getbasetemp(), written) == [
        Task(f"t{n}", {"input": text, "expected": 0}) for n, text in enumerate(texts)
    ]


@pytest.mark.parametrize("header", ["id,input,expected", "note,input,expected"])
def test_growing_100_tasks_to_110_moves_none(project, server, header):
    configure(project, server.url, environment={"tasks": "tasks.csv"})

    def splits(numbers):
        (project / "tasks.csv").write_text(
            "\n".join([header, *(f"{n},Say {n},1" for n in numbers)])
        )
        return {task.data["input"]: task.split for task in load_tasks(Project.open(project))}

    before, after = splits(range(100)), splits(reversed(range(110)))
    assert before.items() < after.items() and len(set(before.values())) == 3


@pytest.mark.parametrize(
    "grader", ["exact", "text", "judge", "grade.py:grade", [sys.executable, "run.py"]]
)
def test_each_grader_scores_the_same_answers_alike(project, graded, grader):
    (project / "grade.py").write_text("def grade(t, run): return run['answer'] == t['expected']")
    (project / "run.py").write_text(
        "import json, sys\nseen = json.load(sys.stdin)\nprint('Checking')\n"
        "print(seen['run']['answer'] == seen['task']['expected'])"
    )
    assert [result.reward for result in graded(grader=grader)] == [1, 0]


@pytest.mark.parametrize(
    ("grader", "said"),
    [
        ("grade.py:forgetful", "True, False or a number"),
        ("grade.py:percent", "from 0 to 1"),
        (["sh", "-c", "echo broken >&2; exit 1"], "status 1: broken"),
        ("judge", "no verdict"),
    ],
)
def test_a_broken_grader_is_never_a_zero(project, server, graded, grader, said):
    (project / "grade.py").write_text("def forgetful(t, r): pass\ndef percent(t, r): return 80")
    server.model = lambda _: {"content": "Hmm."}
    result = graded(grader=grader)[0]
    assert (result.status, said in result.error) == ("unscored", True), result


def test_functions_become_tools_with_fresh_state_for_each_episode(project, server, graded):
    (project / "tools.py").write_text(TOOLS)
    calls = [("take", {"part": "bolt"}), ("take", {"part": "nut"}), ("take", {}), ("ping", {})]
    acting = Message("assistant", calls=tuple(Call(*c, str(n)) for n, c in enumerate(calls)))
    server.model = lambda r: {"content": "Done."} if r["messages"][2:] else acting.to_json()
    results = graded(tools="tools.py", grader="tools.py:grade", system="Be brief.")
    assert [(r.reward, r.metrics) for r in results] == [(1, {"calls": 4}), (0, {"calls": 4})]
    last = next(r for r in server.requests if r["messages"][2:] and "Say 1" in str(r))
    take, ping = (tool["function"] for tool in last["tools"])
    assert (take["description"], ping["name"]) == ("Take parts from stock.", "ping")
    assert take["parameters"]["required"] == ["part"]
    assert take["parameters"]["properties"] == {
        "part": {"type": "string", "description": "Its name."},
        "count": {"type": "integer"},
        "size": {"type": ["string", "null"], "enum": ["s", "l", None]},
    }
    left, missing, invalid, pong = (message["content"] for message in last["messages"][3:])
    assert (left, missing, pong) == ('{"left": 0}', "Error: KeyError: 'nut'", "pong")
    assert invalid.startswith("Error") and "part" in invalid


def test_a_tools_lost_connection_is_no_failure_of_the_agent(project, server, graded):
    (project / "tools.py").write_text("import httpx\ndef ping(): raise httpx.ConnectError('down')")
    server.model = lambda _: Message("assistant", calls=(Call("ping", {}, "1"),)).to_json()
    assert graded(tools="tools.py")[0].status == "unscored"


def test_examples_are_shown_before_the_request_and_must_be_valid(project, server, graded):
    example = "EXAMPLES = {'Take one.': 'take(part=\"bolt\")\\nping()'}"
    (project / "tools.py").write_text(TOOLS + example)
    graded(tools="tools.py")
    shown = list(map(Message.from_json, server.requests[0]["messages"]))
    assert [str(call) for m in shown for call in m.calls] == ['take(part="bolt")', "ping()"]
    assert (shown[0].text, shown[-1].text[:3]) == ("Take one.", "Say")
    (project / "tools.py").write_text(TOOLS + example.replace("part=", "piece="))
    with pytest.raises(InputError, match="in EXAMPLES"):
        graded(tools="tools.py")


def test_a_change_makes_stale_exactly_the_results_that_depend_on_it(project, server, graded):
    def fresh(**settings):
        """Which episodes were run, and which models were really called."""
        server.requests.clear()
        results = graded(**settings)
        run = [result.task for result in results if result.key not in seen]
        seen.update(result.key for result in results)
        return run, sorted(request["model"] for request in server.requests)

    seen = set()
    assert fresh() == (["a", "b"], ["clerk"] * 2)
    assert fresh(judge="unused", simulator="unused") == ([], [])
    (project / "tasks.csv").write_text(ROWS.replace("Say 2", "Say 3") + "c,Say 4,4\n")
    assert fresh() == (["b", "c"], ["clerk"] * 2)
    # A new grader needs no new replies from the agent.
    assert fresh(grader="judge") == (["a", "b", "c"], ["judge"] * 3)
    assert fresh(grader="judge", simulator="another") == ([], [])
    assert fresh(grader="judge", judge="stricter") == (["a", "b", "c"], ["stricter"] * 3)


READ_IN_1_GB = """
import resource, sys
from pathlib import Path
from papergraft.errors import InputError
from papergraft.flows.papers.pool import read_pool
from papergraft.flows.traces.logs import read_logs
from papergraft.sandbox.tasks.conversations import read_episodes
from papergraft.sandbox.tasks.files import read_tasks
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for read in (read_tasks, read_pool, read_episodes, lambda file: read_logs([file])):
    try:
        list(read(Path(sys.argv[1])))
    except InputError as error:
        print(error)
"""


def test_every_reader_refuses_a_row_of_60_mb_within_1_gb(tmp_path):
    (file := tmp_path / "rows.jsonl").write_text('{"input": [' + "{}," * 20 * 2**20 + "0]}\n")
    done = subprocess.run(
        [sys.executable, "-c", READ_IN_1_GB, file], capture_output=True, text=True
    )
    assert done.stdout.count("line 1 is over the limit of") == 4, done.stderr


def test_promptfoos_assertions_are_graded_as_it_grades_them(project, server, graded):
    verdicts = {
        "It is Paris,": 1,
        "equals: Paris,": 0,
        "contains: Paris,not-icontains: ROME": 1,
        "icontains: paris,contains: paris": 0,
        '"contains-any: Rome, Paris",starts-with: It': 1,
        '"contains-all: Rome, Paris",': 0,
        r"regex: ^It \w+,not-is-json": 1,
        ",is-json": 0,
    }
    rows = (f"{number},Question {number},{cells}" for number, cells in enumerate(verdicts))
    (project / "tasks.csv").write_text("\n".join(["id,question,__expected1,__expected2", *rows]))
    server.model = lambda _: {"content": "It is Paris"}
    assert [result.reward for result in graded()] == list(verdicts.values())


@pytest.mark.parametrize(
    ("column", "cell", "complaint"),
    [
        ("__expected", "javascript: output.length < 9", "is not supported"),
        ("__expected", "similar(0.8): Paris", "is not supported"),
        ("__expected", "is-sql", "is not supported"),
        ("__expected", "contains: {{city}}", "needs a template"),
        ("__expected", "regex: (", "Python's re"),
        ("__expected", "llm-rubric: Is kind", 'grader = "judge"'),
        ("__threshold", "0.5", "column __threshold"),
    ],
)
def test_the_rest_of_promptfoo_is_refused(tmp_path, column, cell, complaint):
    with pytest.raises(InputError, match=f"line 2.*{complaint}"):
        tasks_in(tmp_path, f"input,{column}\nWhere?,{cell}\n")


def test_promptfoos_rubric_is_the_judges_and_a_users_grader_gets_the_cell(tmp_path):
    (file := tmp_path / "t.csv").write_text("input,__expected\nHi,llm-rubric: Is kind\n")
    assert read_tasks(file, "judge")[0].data["rubric"] == "Is kind"
    assert read_tasks(file, "g.py:grade")[0].data["expected"] == "llm-rubric: Is kind"
