"""Runs one of the user's commands in a working folder, and reports what it changed there.

The folder is in the sandbox's own memory. What one command changed reaches the next as JSON.
"""

import base64
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO

from papergraft.harness import Json
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.guests.placeholders import filled, filled_command

FILE_BYTES = 32 * 2**20
OUTPUT_BYTES = 3000
SOURCE = "/opt/workspace"  # The task's own folder, read-only.
TEST_FILES = "/opt/test_files"
SCRIPT = "/tmp/setup"


class Guest:
    """For a set-up or a test. The agent has a guest of its own."""

    def __init__(self, ask: Ask) -> None:
        pass

    def run(self, job: Json) -> Json:
        """The `status` is None if it ran out of time."""
        folder, status = WorkingFolder(job), None
        command, env = command_and_variables(job, job["values"])
        if script := job.get("script"):
            Path(SCRIPT).write_text(script if script.startswith("#!") else f"#!/bin/bash\n{script}")
            Path(SCRIPT).chmod(0o755)
            command = [SCRIPT]
        with TemporaryFile() as output:
            options: Json = {"cwd": folder.path, "env": env, "stdout": output, "stderr": output}
            try:
                status = subprocess.call(command, timeout=job["seconds"], **options)
            except subprocess.TimeoutExpired:
                output.write(f"\nIt ran for more than {job['seconds']:g} s.".encode())
            said = end_of(output, OUTPUT_BYTES).strip()
        return {"status": status, "output": said, **(folder.changes() if job["keep"] else {})}


def command_and_variables(job: Json, values: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    env = {"HOME": "/tmp", "LANG": "C.UTF-8", "no_proxy": "127.0.0.1", **job["passed"]}
    env |= {name: filled(value, values) for name, value in job["env"].items()}
    return [job["program"], *filled_command(job["command"], values)[1:]], env


def end_of(file: IO[bytes], size: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size).decode(errors="replace")


class WorkingFolder:
    """A copy of the task's folder, then the `changes` of earlier commands, then any test files."""

    def __init__(self, job: Json) -> None:
        self.path = Path(job["folder"])
        if os.path.isdir(SOURCE):
            _copy(SOURCE, self.path)
        for changes in job["changes"]:
            self._apply(changes)
        if os.path.isdir(TEST_FILES):
            for name, found in _walk(TEST_FILES):
                self._cleared(name, keep_folder=stat.S_ISDIR(found.st_mode))
            _copy(TEST_FILES, self.path)
        self._before = {name: _stamp(found) for name, found in _walk(str(self.path))}

    def changes(self) -> Json:
        now = dict(_walk(str(self.path)))
        new = {name: at for name, at in now.items() if self._before.get(name) != _stamp(at)}
        files = [name for name in new if stat.S_ISREG(new[name].st_mode)]
        if sum(new[name].st_size for name in files) > FILE_BYTES:
            raise ValueError(
                f"it left over {FILE_BYTES >> 20} MB of files. Use /tmp for large ones"
            )
        links = [name for name in new if stat.S_ISLNK(new[name].st_mode)]
        return {
            "files": {n: base64.b64encode((self.path / n).read_bytes()).decode() for n in files},
            "modes": {name: stat.S_IMODE(new[name].st_mode) for name in files},
            "links": {name: os.readlink(self.path / name) for name in links},
            "folders": [name for name in new if stat.S_ISDIR(new[name].st_mode)],
            "removed": sorted(self._before.keys() - now.keys(), reverse=True),
        }

    def _apply(self, changes: Json) -> None:
        for name in changes.get("removed", ()):
            self._cleared(name)
        for name in changes.get("folders", ()):
            self._cleared(name, keep_folder=True).mkdir(exist_ok=True)
        for name, content in changes["files"].items():
            (path := self._cleared(name)).write_bytes(base64.b64decode(content))
            path.chmod(changes.get("modes", {}).get(name, 0o644) & 0o777)
        for name, target in changes.get("links", {}).items():
            self._cleared(name).symlink_to(target)

    def _cleared(self, name: str, keep_folder: bool = False) -> Path:
        """A path with nothing at it, and real folders above it, so that no link leads elsewhere."""
        parts = PurePosixPath(name).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise ValueError(f"{name[:80]} is outside the working folder")
        if len(parts) > 1:
            self._cleared("/".join(parts[:-1]), keep_folder=True).mkdir(exist_ok=True)
        path = self.path / name
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        elif not keep_folder:
            shutil.rmtree(path)
        return path


def _copy(source: str, target: Path) -> None:
    """With the programs still executable, and every file writable."""
    if names := [f"{source}/{name}" for name in os.listdir(source)]:
        subprocess.run(["/bin/cp", "-RP", "--preserve=timestamps", *names, target], check=True)
        subprocess.run(["/bin/chmod", "-Rf", "u+w", target])


def _walk(top: str, within: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Each folder before what is in it. What is mounted here is left out."""
    device = os.stat(top).st_dev
    for entry in os.scandir(top):
        found = entry.stat(follow_symlinks=False)
        if found.st_dev == device and entry.name != "__pycache__":
            yield within + entry.name, found
            if stat.S_ISDIR(found.st_mode):
                yield from _walk(entry.path, f"{within}{entry.name}/")


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(found.st_mode):
        return ()
    return found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns
