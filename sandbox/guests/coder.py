"""Runs a command-line coding agent in a scratch folder, beside a bridge to the host."""

import os
import resource
import subprocess
import sys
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


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._ending = ask, ""
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Json) -> Json:
        most = min(PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[1])
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        routes = bridge.model_routes(self._answer, ["coder"])
        routes["/check"] = lambda source, _: (200, self._ask("check", source))
        url = bridge.serve(routes)
        WORK.mkdir()
        module = WORK / "module.py"
        module.write_text(job["source"])
        (WORK / "TASK.md").write_text(job["task"])
        (WORK / "check").write_text(_CHECK.format(python=sys.executable, work=WORK, url=url))
        (WORK / "check").chmod(0o755)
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
                status = self._process.wait(job["seconds"])
                self._ending = self._ending or f"it exited with status {status}"
            except subprocess.TimeoutExpired:
                self._end(f"it ran for more than {job['seconds']:g} s")
            except OSError as error:
                self._ending = f"it could not start ({error})"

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
