"""init and doctor, and the guide that a newcomer follows."""

import json
import re
import shlex

import pytest

from papergraft.harness import Call, Message
from support.projects import REPOSITORY, as_json, configure, git, papergraft


def findings(root, code=0, **options):
    found = as_json("doctor", "-C", root, code=code, **options)
    return found, {check["name"]: (check["level"], check["message"]) for check in found["checks"]}


@pytest.mark.slow
def test_the_guides_commands_lead_from_nothing_to_a_report(tmp_path, server):
    guide = (REPOSITORY / "docs/guide/your-agent.md").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S)).splitlines()
    wanted = {}

    def misspelling(request):
        """Knows every answer, but names the tool wrongly."""
        name, *values = wanted.get(request["messages"][-1]["content"], "none").split()
        schemas = {t["function"]["name"]: t["function"]["parameters"] for t in request["tools"]}
        if name not in schemas:
            return {"content": "Done."}
        values = [int(value) if value.isdigit() else value for value in values]
        call = Call(
            name.replace("_", ""), dict(zip(schemas[name]["required"], values, strict=True))
        )
        return Message("assistant", calls=(call,)).to_json()

    server.model, folder = misspelling, tmp_path
    for program, *arguments in map(shlex.split, lines):
        if program == "cd":
            folder /= arguments[0]
            # The reader puts their own tasks in place, and here also keeps the sweep short.
            rows = (folder / "tasks.csv").read_text().splitlines()[1:]
            rows = [row.split(",") for row in rows if row.count(",") == 2 and ";" not in row]
            wanted |= {request: action for _, request, action in rows}
            splits = ["evolve"] + ["search"] * 4 + ["confirm"] * 6
            kept = [",".join([*row, split]) for row, split in zip(rows, splits, strict=False)]
            (folder / "tasks.csv").write_text("\n".join(["id,input,expected,split", *kept]))
            config = folder / "papergraft.toml"
            short = "candidates.library = ['call_repair']\nsearch.episodes = 20\ngate.trials = 1\n"
            (folder / "none.jsonl").touch()
            config.write_text(short + config.read_text().replace("catalogue", "none.jsonl"))
            continue
        model = ["--model", "clerk", "--base-url", server.url] if arguments[0] == "init" else []
        done = papergraft(*arguments, *model, cwd=folder)
    assert "call_repair" in done.stdout and "papergraft/sweep-1" in git(folder, "branch")


@pytest.mark.slow
@pytest.mark.parametrize("route", ["tools", "environment"])
def test_each_route_passes_doctor(tmp_path, server, route):
    server.model = lambda _: Message("assistant", calls=(Call("ping", {}, "a"),)).to_json()
    papergraft("init", route, tmp_path, "--model", "m", "--base-url", server.url)
    found, checks = findings(tmp_path)
    assert "did not stream" in checks.pop("conversation")[1]
    assert "The champion solved 0 of 5" in checks.pop("real episodes")[1]
    assert {level for level, _ in checks.values()} == {"ok"}, checks
    assert found["free_tasks"] == [] and found["plan"]["measured"]
    assert 0 < found["plan"]["detectable_gain"] < 1 and not git(tmp_path, "status", "--short")


def test_init_keeps_what_is_there(tmp_path):
    git(tmp_path, "init", "-b", "trunk")
    (tmp_path / "grade.py").write_text("mine")
    assert as_json("init", cwd=tmp_path)["kept"] == ["grade.py"]
    assert (tmp_path / "grade.py").read_text() == "mine" and not git(tmp_path, "ls-files")
    assert 'base = "trunk"' in (tmp_path / "papergraft.toml").read_text()
    assert "already exists" in papergraft("init", cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["tau2"], "--model"), (["agent", "--paper"], "Leave it out"), (["--model", "m"], "base_url")],
)
def test_init_refuses_bad_options_before_it_writes(tmp_path, arguments, said):
    assert said in papergraft("init", *arguments, cwd=tmp_path, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_doctor_names_free_tasks_and_every_fault_at_once(project, server):
    rows = [{"id": f"t{n}", "input": f"Task {n}", "expected": "x"} for n in range(40)]
    rows[7]["expected"] = "I cannot help with that"
    (project / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"environment": {"tasks": "tasks.jsonl"}, "git": {"base": "absent"}}
    configure(project, server.url, splits={"evolve": 0.5, "search": 0.5, "confirm": 0}, **settings)
    server.fault = lambda _: (401, {}, {})
    found, checks = findings(project, code=1)
    failed = [name for name, (level, _) in checks.items() if level == "failed"]
    assert (failed, found["free_tasks"]) == (["git", "task model", "splits"], ["t7"])
    assert "api_key_env" in checks["task model"][1] and found["plan"] is None


def test_doctor_sees_an_agent_that_ignores_the_endpoint(project, server):
    (project / "tasks.csv").write_text("input,expected\na,b")
    configure(project, server.url, environment={"tasks": "tasks.csv"}, agent={"command": "echo hi"})
    server.model = lambda _: {"content": "Hi."}
    assert "OPENAI_BASE_URL" in findings(project, code=1)[1]["idle agent"][1]


def test_own_agents_command_is_asked_for(tmp_path):
    (tmp_path / "agent.py").write_text("mine")
    assert "--command" in papergraft("init", "agent", tmp_path, code=2).stderr
    written = as_json("init", "agent", tmp_path, "--command", "python3 agent.py -- {input}")[
        "written"
    ]
    assert sorted(written) == ["papergraft.toml", "tasks.csv"]
    assert '["python3", "agent.py", "--", "{input}"]' in (tmp_path / "papergraft.toml").read_text()
