"""Machines that lack something: macOS, and a Linux with an old bubblewrap."""

import json
import os
import subprocess
import sys

import pytest

from papergraft.harness import Call, Message
from support.projects import papergraft

# The libraries are imported first, since they would look for macOS's own.
AS_MACOS = """
import os, sys
import asyncio, git, httpx2, numpy, openai, scipy.stats, sysconfig, uuid
for name in ("sched_getaffinity", "memfd_create", "pidfd_open"):
    delattr(os, name)
sys.platform = "darwin"
from papergraft.cli import main
main()
"""


@pytest.mark.slow
def test_on_macos_audit_runs_and_what_needs_the_sandbox_says_so(project, server):
    server.model = lambda _: Message("assistant", calls=(Call("ping", {}, "a"),)).to_json()

    def run(*words):
        command = [sys.executable, "-c", AS_MACOS, *words]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    episode = {"reward": 0, "messages": [{"role": "user", "content": "Send it."}]}
    (project / "log.jsonl").write_text(json.dumps(episode))
    assert json.loads(run("audit", "log.jsonl", "--json").stdout)["failed"] == 1
    checks = {each["name"]: each for each in json.loads(run("doctor", "--json").stdout)["checks"]}
    assert (checks["sandbox"]["level"], checks["task model"]["level"]) == ("failed", "ok")
    for command in ("sweep", "serve"):
        assert "Use a Linux virtual machine" in run(command).stderr


def test_an_old_bubblewrap_is_named(project, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: Unknown option --size' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert "bubblewrap 0.7 or later" in papergraft("evaluate", cwd=project, env=env, code=1).stderr
