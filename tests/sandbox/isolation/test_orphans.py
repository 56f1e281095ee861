"""No process of a sandbox outlives the program that started it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

PARENT = """
import time
from papergraft.sandbox.isolation.process import Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec
with Sandbox(SandboxSpec("harness", 256)):
    time.sleep(60)
"""


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def depth(process):
    """bubblewrap is 1 below its parent, the sandbox's first process 2, and the guest 3."""
    with suppress(psutil.NoSuchProcess):
        return max((1 + depth(child) for child in process.children()), default=0)
    return 0


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("is_starting", [True, False], ids=["starting", "running"])
def test_no_process_outlives_its_parent(tmp_path, ending, is_starting):
    # bubblewrap reports on its child just before it lets that go on. A full pipe holds it there.
    os.mkfifo(report := tmp_path / "report")
    pipe = os.open(report, os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while is_starting:
            os.write(pipe, bytes(4096))
    (tmp_path / "bwrap").write_text(
        f'#!/bin/bash\nexec {{fd}}>"{report}"\nexec {shutil.which("bwrap")} --info-fd $fd "$@"\n'
    )
    (tmp_path / "bwrap").chmod(0o755)
    env = {**os.environ, "PATH": str(tmp_path)}
    parent = psutil.Popen([sys.executable, "-c", PARENT], env=env, stderr=subprocess.DEVNULL)
    started = []
    try:
        assert eventually(lambda: depth(parent) == (2 if is_starting else 3), 60)
        started = parent.children(recursive=True)
        parent.send_signal(ending)
        assert eventually(lambda: not any(map(is_alive, started)), 20)
    finally:
        for process in filter(is_alive, [parent, *started]):
            process.kill()
        parent.wait()
        os.close(pipe)
