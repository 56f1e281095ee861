"""Making projects and modules, and running the real command line on them."""

import io
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import urllib.request
from contextlib import chdir, closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import tomli_w
from platformdirs import user_cache_path

from papergraft import cli
from papergraft.flows.candidates.folders import write_folder
from papergraft.flows.orchestration import startup
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle, Edit, Entry, digest
from papergraft.helpers.workers import in_parallel
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "papergraft"]


def shared_data(name):
    """Public data that is not ours to commit. CI must have it."""
    path = Path(os.environ.get("PAPERGRAFT_DATA", REPOSITORY.parent / "shared/data")) / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{name} is absent: set PAPERGRAFT_DATA to the folder of test data")
    return path


def git(root, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    command = ["git", *identity, "-C", root, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def configure(root, url, **sections):
    config = {
        "format": 1,
        "workers": 2,
        "models": {"task": {"name": "clerk", "base_url": url, "retries": 0}},
        "environment": {"use": "depot.py:Depot"},
        "papers": {"source": "none.jsonl"},
        "candidates": {"library": ["call_repair", "drop_failed_turns"]},
        "search": {"episodes": 48, "rounds": 2},
        "gate": {"trials": 1},
    }
    config["models"]["task"] |= sections.pop("model", {})
    (root / "papergraft.toml").write_text(tomli_w.dumps(config | sections))


def make_project(root, url, **sections):
    root.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("depot.py"), root)
    (root / "none.jsonl").touch()
    configure(root, url, **sections)
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    return root


def without_prefect(sweep):
    """The flow's own order of stages, with plain calls for its tasks."""
    with patch.dict(os.environ, startup.QUIET_PREFECT):
        from papergraft.flows.orchestration import artifacts, flow

    def run(work, *inputs):
        return flow.Sealed(work(*map(flow._opened, inputs)))

    def write_each(sweep, audited, briefs):
        return in_parallel("Writing", [*briefs], lambda each: run(sweep.write, audited, each), 4)

    with patch.multiple(flow, _run=run, _write_each=write_each), patch.object(artifacts, "_show"):
        flow.run_stages(sweep)


def _in_this_process(arguments, cwd, env):
    """The command, without the cost of starting Python. A sweep runs without Prefect."""
    out, errors = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    logger = logging.getLogger("papergraft")
    with (
        chdir(cwd or "."),
        patch.dict(os.environ, {name: str(value) for name, value in env.items()}),
        patch.object(sys, "argv", ["papergraft", *arguments]),
        patch.multiple(logger, handlers=[], propagate=True, level=logger.level),
        patch.object(startup, "run_from_terminal", without_prefect),
        redirect_stdout(out),
        redirect_stderr(errors),
        pytest.raises(SystemExit) as ending,
    ):
        cli.main()
    out.seek(0)
    return subprocess.CompletedProcess(arguments, ending.value.code, out.read(), errors.getvalue())


def papergraft(*arguments, cwd=None, env=None, code=0, real=False):
    """Given `real`, or a Prefect server, it is the real command in a process of its own."""
    arguments, env = list(map(str, arguments)), env or {}
    if real or "PREFECT_API_URL" in env:
        options = {"cwd": cwd, "env": os.environ | env, "capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], **options)
    else:
        done = _in_this_process(arguments, cwd, env)
    assert done.returncode == code, done.stderr + done.stdout
    assert "Traceback" not in done.stderr
    return done


def as_json(*arguments, **options):
    return json.loads(papergraft(*arguments, "--json", **options).stdout)


def installed(benchmark, *options):
    """A benchmark's folder, as `init` sets it up. It is kept between runs."""
    root = user_cache_path(f"papergraft/tests/{benchmark}", ensure_exists=True)
    if not (root / "papergraft.toml").exists():
        papergraft("init", benchmark, root, "--paper", *options)
    return root / ".benchmarks" / benchmark


@contextmanager
def proxying(root, *options, env=None):
    """A real `papergraft proxy`: its url, token and harness, and afterwards its log."""
    command = [*COMMAND, "proxy", "-C", root, "--port", "0", "--json", *options]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, env=os.environ | (env or {}), stdout=subprocess.PIPE, stderr=log
        )
        proxy = SimpleNamespace(pid=process.pid, **json.loads(process.stdout.readline() or "{}"))
        try:
            yield proxy
        finally:
            process.terminate()
            process.communicate()
            log.seek(0)
            print(said := log.read(), file=sys.stderr, end="")
        proxy.log = said
        assert "Traceback" not in said


def health(proxy):
    with urllib.request.urlopen(proxy.url.replace("/v1", "/health")) as reply:
        return json.load(reply)


def with_remote(root):
    """Give the project a bare remote. Returns a second clone, which is a reviewer's."""
    remote, reviewer = root.with_name("remote.git"), root.with_name("reviewer")
    git(root, "clone", "--bare", ".", remote)
    git(root, "remote", "add", "origin", "../remote.git")
    git(root, "clone", remote, reviewer)
    return reviewer


def eventually(look, seconds=180):
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return seen


def commit_harness(root, *sources):
    write_folder(Bundle(tuple(map(Entry, sources))), root / "harness")
    git(root, "add", "harness")
    git(root, "commit", "-m", "Change the harness")


def module(
    body="return self.inner.decide(step)", *, name="probe", slot="workflow", top="", card=""
):
    """The source of a module whose one method has this body."""
    method = {"workflow": "decide", "context": "compose", "memory": "recall", "skills": "match"}
    return (
        "from dataclasses import replace\n"
        "from papergraft.harness import *\n"
        f'CARD = Card(name="{name}", slot="{slot}", mechanism="A test.", {card})\n'
        f"{textwrap.dedent(top)}\n"
        "class Module:\n"
        "    def __init__(self, setup):\n"
        "        self.inner, self.settings = setup.inner, setup.settings\n"
        "        self.artifact = setup.artifact\n"
        f"    def {method[slot]}(self, step):\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
    )


def play(root, *sources, tasks=1, phase="test", trial=0, edits=()):
    """Real sandboxed episodes of a harness, as (result, transcript) pairs."""
    project = Project.open(root)
    made = (Edit(file, digest((root / file).read_text()), old, new) for file, old, new in edits)
    bundle = Bundle(tuple(map(Entry, sources)), tuple(made))
    with closing(project.ledger), closing(Gateway(project, 0)) as gateway:
        jobs = [Job(bundle, task, phase, trial) for task in load_tasks(project)[:tasks]]
        results = BatchRunner(project, gateway, 0).run("Testing", jobs)
        return [(r, r.reward is not None and project.ledger.transcript(r.key)) for r in results]


def _stat(pid):
    """A process's state and its parent's id. One that is gone looks like a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    except OSError:
        return ["Z", ""]


def descendants(pid):
    children = [p.name for p in Path("/proc").glob("[0-9]*") if _stat(p.name)[1] == str(pid)]
    return children + [further for child in children for further in descendants(child)]


def alive(pid):
    return _stat(pid)[0] != "Z"
