"""Counting evidence honestly: copies of tasks, and further looks at the confirm split."""

import json
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from papergraft.config import Gate, Splits
from papergraft.errors import InputError
from papergraft.flows.candidates.folders import write_folder
from papergraft.flows.stages.s7_promote import stage as promote
from papergraft.flows.stats.looks import Look, next_look, record_look
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.harness.bundle import Bundle, Entry
from papergraft.ledger import Ledger
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.files import read_tasks
from papergraft.sandbox.tasks.loading import assign_splits, load_tasks
from support.projects import as_json, configure, git, module, papergraft

SHARES = Splits().model_dump()
STORY = "Our courier left the blue crate beside gate seven, during heavy rain, on Monday morning"


def groups(*rows):
    tasks = [
        Task(f"t{n}", {"input": text, "expected": answer}) for n, (text, answer) in enumerate(rows)
    ]
    return len({task.group for task in assign_splits(tasks, SHARES)})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("What is the capital of Peru?", "what is  the capital of peru"),
        ("What is the capital of Peru?", "Hi! What is the capital of Peru, please?"),
        (f"{STORY}. Who pays?", f"{STORY.replace('courier', 'curier')}. Who pays?"),
        ("秘鲁的首都是哪个城市", "请问秘鲁的首都是哪个城市"),
    ],
)
def test_copies_and_near_copies_are_one_group(one, other):
    assert groups((one, "Lima"), (other, "Lima")) == 1


@pytest.mark.parametrize(
    "rows",
    [
        [("What is 3+4?", "7"), ("What is 3*4?", "12"), ("What is 5+2?", "7")],
        [(f"Job {n}", "4") for n in range(30)],
        [(f"{STORY}. Is {n} odd?", n % 2) for n in range(12)],
        [(f"{STORY}. Log case {n}.", "ok") for n in range(30)],
    ],
)
def test_tasks_from_one_template_stay_apart(rows):
    assert groups(*rows) == len(rows)


def test_copies_get_one_split_whatever_the_order_and_a_later_copy_moves_nothing():
    tasks = [Task(f"t{n}", {"input": f"Question {n % 40}", "expected": n % 40}) for n in range(200)]
    whole = assign_splits(tasks, SHARES)
    assert len({(task.group, task.split) for task in whole}) == 40
    assert assign_splits(random.Random(0).sample(tasks, 200), SHARES) == whole
    assert all(task in whole for task in assign_splits(tasks[:40], SHARES))
    named = [replace(tasks[0], split="confirm"), replace(tasks[40], split="evolve")]
    assert {task.split for task in assign_splits(named, SHARES)} == {"evolve"}


@pytest.mark.parametrize("column", ["group", "group_id", "Group Name"])
def test_a_group_is_read_under_any_name_and_in_any_case(tmp_path, column):
    (tmp_path / "t").write_text(f"id,input,expected,{column}\na,A,1,Peru\nb,B,2,peru\nc,C,3,\n")
    tasks = assign_splits(read_tasks(tmp_path / "t"), SHARES)
    assert [task.group for task in tasks] == ["peru", "peru", "c"]


def test_equal_inputs_with_their_own_groups_and_answers_stay_apart():
    tasks = [Task(f"t{n}", {"input": "Sort my inbox.", "inbox": n // 2}, f"g{n}") for n in range(6)]
    assert len({task.group for task in assign_splits(tasks, SHARES)}) == 3


def test_an_environments_tasks_are_copies_only_if_they_open_alike(project, server):
    (project / "env.py").write_text(
        "from depot import *\n"
        "class Env:\n"
        "    def tasks(self): return [Task(str(n), {'kind': 'send'}) for n in range(6)]\n"
        "    def start(self, task): return Visit(int(task.id) // 2)\n"
    )
    configure(project, server.url, environment={"use": "env.py:Env", "files": ["depot.py"]})
    assert [task.group for task in load_tasks(Project.open(project))] == list("002244")


def test_a_sweep_on_four_questions_is_refused_before_it_can_memorise_them(project, server):
    rows = (f"t{n},Capital of country {n % 4}?,City {n % 4}\n" for n in range(100))
    (project / "tasks.csv").write_text("id,input,expected\n" + "".join(rows))
    configure(project, server.url, environment={"tasks": "tasks.csv"})
    assert "are one group" in papergraft("sweep", cwd=project, code=2).stderr
    assert server.requests == []


def test_a_copy_of_what_the_champion_learned_leaves_the_confirm_split(project, server):
    rows = [f"t{n},Question {n % 60}?,{n % 60}\n" for n in range(120)]
    (project / "tasks.csv").write_text("id,input,expected\n" + "".join(rows))
    configure(project, server.url, environment={"tasks": "tasks.csv"})
    learned = SweepInputs.read(Project.open(project)).split("confirm")[0]
    artifact = {"format": 1, "source_tasks": [learned.id], "data": {}}
    write_folder(Bundle((Entry(module(), artifact=artifact),)), project / "harness")
    git(project, "add", "harness")
    git(project, "commit", "-m", "Learn")
    tasks = SweepInputs.read(Project.open(project)).tasks
    assert [task.split for task in tasks if task.group == learned.group] == ["evolve"] * 2


def test_all_looks_at_a_task_add_up_to_twice_alpha():
    shares = [Look.after([count]).share for count in range(1000)]
    assert shares[:3] == [1, 1 / 2, 1 / 6] and 1.99 < sum(shares) < 2


def test_looks_are_paid_for_by_task_and_fresh_tasks_earn_them_back(tmp_path):
    def tasks(names, prefix=""):
        return [Task(prefix + name, {"input": name}) for name in names]

    champion = Bundle()
    with closing(Ledger(tmp_path)) as ledger:
        record_look(ledger, f"evaluate/{champion.id}/0", tasks("abcd"))
        assert next_look(ledger, tasks("abcd"), champion) == Look(number=1, share=1, uses=1)
        for attempt in ("sweep-1", "sweep-2", "sweep-2"):
            record_look(ledger, attempt, tasks("abcd"))
        asked = [tasks("abcd"), tasks("abcd", "renamed-"), tasks("abxy"), tasks("wxyz")]
        shares = [next_look(ledger, each, champion).share for each in asked]
        assert shares == pytest.approx([1 / 6, 1 / 6, 7 / 12, 1])
        assert next_look(ledger, tasks("abcd"), champion, "sweep-1").share == 1
        ledger.add_confirm_use("by id, as 0.1.0 stored it", ["w", "x"])
        assert next_look(ledger, tasks("wx"), champion).number == 2


def test_a_split_that_can_confirm_nothing_is_refused_before_the_sweep(project, server):
    opened = Project.open(project)
    for number in range(14):
        record_look(opened.ledger, f"old-{number}", SweepInputs.read(opened).split("confirm"))
    assert "Add fresh tasks" in papergraft("sweep", cwd=project, code=2).stderr
    assert server.requests == []


@pytest.mark.parametrize(("wins", "losses", "gated"), [(0, 0, False), (2, 3, False), (5, 1, True)])
def test_only_a_finalist_with_a_fair_chance_takes_a_second_look(wins, losses, gated):
    pairs, asked = [(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)] * (19 - wins - losses), []

    def ask(service, _):
        asked.append(service)
        rows = [{"key": "", "task": f"{n}", "group": f"{n}", "status": "failed"} for n in range(19)]
        sides = zip(*pairs, strict=True)
        return [[{**row, "reward": r} for row, r in zip(rows, s, strict=True)] for s in sides]

    sizes = Counter(map(str, range(19)))
    inputs = promote.Inputs(rules=Gate(), groups=sizes, look=Look.after([1]), tryout=True)
    decision = promote.run(inputs, ask)
    assert (asked, decision.spared) == (["tryout", "confirm"][: 1 + gated], not gated)
    assert not gated or decision.gate.alpha == 0.025


@pytest.mark.slow
def test_a_comment_does_not_buy_a_first_look(project, server):
    body = (
        "proposal = self.inner.decide(step)\n"
        "mends = 'parcel 30' not in step.task or step.task.split()[2][-1] in '12'\n"
        "calls = [converted(call, step.tools) if mends else call for call in proposal.calls]\n"
        "return replace(proposal, calls=tuple(calls))"
    )
    configure(project, server.url, candidates={"library": False, "files": ["mine.py"]})
    seen = []
    for comment in ("", "# Once more.\n"):
        (project / "mine.py").write_text(comment + module(body))
        result = as_json("sweep", cwd=project)
        seen.append((result["gate"]["p_value"], result["gate"]["alpha"], result["promoted"]))
    assert seen == [(0.0625, 0.05, False), (0.0625, 0.025, False)]
    assert "more tasks would settle it" in json.dumps(as_json("report", cwd=project))


def test_a_summary_row_is_no_task(tmp_path):
    (tmp_path / "t").write_text("id,input,expected\na,A,1\nMean,-,0.5\n")
    with pytest.raises(InputError, match="ends with a Mean row"):
        read_tasks(tmp_path / "t")
