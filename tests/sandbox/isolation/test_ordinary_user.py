"""Root and ordinary users enter the sandbox by different routes, so root tests both."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import REPOSITORY


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the sandbox tests already ran as an ordinary user")
def test_the_sandbox_tests_pass_as_an_ordinary_user():
    # In a private view of the disk, folders that only root may enter hold just what we need.
    needed = sorted({Path(sys.base_prefix), Path(sys.prefix), REPOSITORY})
    closed = {p for path in needed for p in path.parents if not p.stat().st_mode & stat.S_IXOTH}
    view = ["bwrap", "--dev-bind", "/", "/", "--perms", "1777", "--tmpfs", "/tmp"]
    view += [argument for folder in sorted(closed) for argument in ("--tmpfs", folder)]
    for path in needed:
        view += [argument for parent in path.parents[::-1] for argument in ("--dir", parent)]
        view += ["--ro-bind", path, path]
    user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "tests/sandbox/isolation/test_sandbox.py",
    ]
    env = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "USER": "tester"}
    done = subprocess.run(
        [*view, "--chdir", REPOSITORY, *user, *tests], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
