"""An environment for Harbor that needs no Docker: this machine's programs, under bubblewrap.

It builds no image. The task's own folders are the only ones that can be written.
"""

import asyncio
import shlex
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

FOLDERS = ("app", "tmp", "logs/agent", "logs/verifier", "logs/artifacts", "tests", "root")
SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self._root = Path(tempfile.mkdtemp())
        for name in FOLDERS:
            (self._root / name).mkdir(parents=True)

    async def stop(self, delete):
        await self.exec("tmux kill-server")
        shutil.rmtree(self._root, ignore_errors=True)

    def _outside(self, path):
        return self._root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        self._outside(target_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, self._outside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._outside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._outside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._outside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        binds = " ".join(f"--ro-bind-try {path} {path}" for path in SYSTEM)
        sandbox = f"bwrap --bind {self._root} / {binds} --dev /dev --unshare-net --chdir"
        words = [*shlex.split(sandbox), cwd or "/app", "bash", "-c", command]
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/root", **(env or {})}
        with tempfile.TemporaryFile("w+") as output:
            process = await asyncio.create_subprocess_exec(
                *words, env=variables, stdout=output, stderr=output
            )
            status = await asyncio.wait_for(process.wait(), timeout_sec)
            output.seek(0)
            return ExecResult(stdout=output.read(), stderr="", return_code=status)
