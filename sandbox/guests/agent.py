"""Runs the user's agent on one task, beside a bridge to the harness."""

import base64
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from papergraft import apis
from papergraft.harness import Json
from papergraft.sandbox.guests import Ask, bridge

ANSWER_BYTES = 2**20
FILE_BYTES = 32 * 2**20


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def run(self, job: Json) -> Json:
        address = bridge.serve(bridge.model_routes(self._answer, job["models"]), job["token"])
        filled = {"{base_url}": f"{address}/v1", "{token}": job["token"]}
        env = {
            "HOME": "/tmp",
            "LANG": "C.UTF-8",
            "no_proxy": "127.0.0.1",
            # Its traces would go to OpenAI, with a key that is good only here.
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            **{name: filled.get(value, value) for name, value in job["env"].items()},
            **apis.client_variables(address, job["token"]),
        }
        filled["{input}"] = job["input"]
        command = [filled.get(word, word) for word in job["command"]]
        with _scratch() as given, _scratch() as printed, _scratch() as errors:
            given.write(job["input"].encode(errors="replace"))
            given.seek(0)
            with bridge.turn:
                self._process = subprocess.Popen(
                    command, cwd=job["folder"], env=env, stdin=given, stdout=printed, stderr=errors
                )
            status = self._process.wait()
            bridge.turn.acquire()  # No child that is still alive may use the channel after this.
            return {
                "status": status,
                "answer": _end_of(printed, ANSWER_BYTES),
                "errors": _end_of(errors, 500).strip(),
                "files": _written(Path(job["folder"])),
            }

    def _answer(self, api: apis.Api, body: Any, headers: Json) -> tuple[int, Any]:
        if (reply := self._ask("step", [api.NAME, body, headers])) is None:
            self._process.kill()
            return 400, api.error(400, "The episode has used all its steps.")
        return reply[0], reply[1]


def _scratch() -> IO[bytes]:
    return tempfile.TemporaryFile()


def _end_of(file: IO[bytes], size: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size).decode(errors="replace")


def _written(folder: Path) -> dict[str, str]:
    paths = list(_own_files(folder))
    if sum(path.stat().st_size for path in paths) > FILE_BYTES:
        raise ValueError(f"it left over {FILE_BYTES >> 20} MB of files. Use /tmp for large ones")
    return {str(p.relative_to(folder)): base64.b64encode(p.read_bytes()).decode() for p in paths}


def _own_files(folder: Path) -> Iterator[Path]:
    """Not links, nor what is mounted here."""
    for path in folder.iterdir():
        if not path.is_symlink() and path.stat().st_dev == folder.stat().st_dev:
            if path.is_dir():
                yield from _own_files(path)
            elif path.is_file():
                yield path
