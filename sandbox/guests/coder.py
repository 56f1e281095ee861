"""Runs a command-line coding agent in a scratch folder, beside a bridge to the host."""

import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from papergraft import apis
from papergraft.apis.inner import MALFORMED, Notes
from papergraft.harness import Json
from papergraft.sandbox.guests import Ask, bridge

WORK, LOG = Path("/tmp/work"), Path("/tmp/agent.log")
PROCESSES = 256
_CHECK = """#!{python} -IS
import json, pathlib, sys, urllib.request
source = json.dumps(pathlib.Path("{work}/module.py").read_text()).encode()
findings = json.load(urllib.request.urlopen("{url}/check", source))
print("\\n".join(f"{{f['check']}}: {{f['message']}}" for f in findings) or "ok")
sys.exit(bool(findings))
"""
_TRIAL = """#!{python} -IS
import json, pathlib, urllib.request
source = json.dumps(pathlib.Path("{work}/module.py").read_text()).encode()
print(*json.load(urllib.request.urlopen("{url}/trial", source)), sep="\\n\\n")
"""


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._ending = ask, ""
        self._process: subprocess.Popen[bytes] | None = None
        self._in_trial, self._trial_seconds = threading.Lock(), 0.0

    def run(self, job: Json) -> Json:
        most = min(PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[1])
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        routes = bridge.model_routes(self._answer, ["coder"])
        routes["/check"] = lambda source, _: (200, self._ask("check", source))
        routes["/trial"] = lambda source, _: (200, self._trial(source))
        url = bridge.serve(routes)
        WORK.mkdir()
        module = WORK / "module.py"
        module.write_text(job["source"])
        (WORK / "TASK.md").write_text(job["task"])
        for name, script in (("check", _CHECK), ("trial", _TRIAL)):
            (WORK / name).write_text(script.format(python=sys.executable, work=WORK, url=url))
            (WORK / name).chmod(0o755)
        self._run(job, url)
        said = LOG.read_text(errors="replace").strip()[-600:]
        source = module.read_text(errors="replace")[: 2**20] if module.is_file() else ""
        return {"source": source, "ending": self._ending + (f": {said}" if said else "")}

    def _run(self, job: Json, address: str) -> None:
        def filled(text: str) -> str:
            return text.replace("{base_url}", f"{address}/v1").replace("{task}", job["task"])

        env = {
            **os.environ,
            "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
            **apis.client_variables(address, "none"),
            **{name: filled(value) for name, value in job["env"].items()},
        }
        command = list(map(filled, job["command"]))
        with LOG.open("wb") as log:
            try:
                self._process = subprocess.Popen(command, cwd=WORK, env=env, stdout=log, stderr=log)
                status = self._wait(self._process, job["seconds"])
                self._ending = self._ending or f"it exited with status {status}"
            except subprocess.TimeoutExpired:
                self._end(f"it ran for more than {job['seconds']:g} s")
            except OSError as error:
                self._ending = f"it could not start ({error})"

    def _trial(self, source: Any) -> Any:
        with self._in_trial:
            started = time.monotonic()
            shown = self._ask("trial", source)
            self._trial_seconds += time.monotonic() - started
            return shown

    def _wait(self, process: "subprocess.Popen[bytes]", seconds: float) -> int:
        """The time that its trials take is not its own."""
        while True:
            try:
                return process.wait(seconds)
            except subprocess.TimeoutExpired:
                with self._in_trial:
                    seconds, self._trial_seconds = self._trial_seconds, 0.0
                if not seconds:
                    raise

    def _end(self, reason: str) -> None:
        self._ending = reason
        if self._process:
            self._process.kill()

    def _answer(self, api: apis.Api, body: Any, headers: Json) -> tuple[int, Any]:
        try:
            request = api.read_request(body)
        except MALFORMED:
            return 400, api.error(400, f"That is not a request of the {api.NAME} API.")
        if (notes := Notes.of(request)).unseen:
            return 400, api.error(
                400, f"A coding agent may not use this: {', '.join(notes.needs)}."
            )
        answer = self._ask("model", request)
        if "response" in answer:
            return 200, api.write_response(answer["response"], body)
        if "over" in answer:
            self._end(answer["over"])
        return 400, api.error(400, answer.get("refusal") or answer["over"])
