"""What `init` makes of a repository that has evals, with no runner started."""

import tomllib

import pytest

from support.projects import papergraft

INSPECT = "from inspect_ai import task\nfrom lib import agent\n@task\ndef sums(): ..."
PROMPTFOO = "providers: ['exec: python agent.py']\ntests: file://tests.csv\n# Keys are in .env"


@pytest.mark.parametrize(
    ("runner", "files", "listed"),
    [
        (
            "inspect",
            {"evals/sums.py": INSPECT, "lib/agent.py": "open('rules.md')", "lib/rules.md": ""},
            ["lib/agent.py", "lib/rules.md"],
        ),
        (
            "promptfoo",
            {"promptfooconfig.yaml": PROMPTFOO, "tests.csv": "file://check.py:f", "check.py": ""},
            ["agent.py", "check.py"],
        ),
    ],
)
def test_it_lists_what_the_evals_name_or_import(tmp_path, runner, files, listed):
    for name, text in {".env": "KEY=1", "agent.py": "", "unused.py": "", **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    papergraft("init", "--command", f"tools/{runner}", cwd=tmp_path)
    config = tomllib.loads((tmp_path / "papergraft.toml").read_text())
    assert (config["runner"]["name"], config["environment"]["files"]) == (runner, listed)


def test_a_launcher_is_refused_before_anything_is_written(tmp_path):
    (tmp_path / "promptfooconfig.yaml").touch()
    done = papergraft("init", "--command", "npx promptfoo", cwd=tmp_path, code=2)
    assert "no launcher" in done.stderr and not (tmp_path / "papergraft.toml").exists()
