"""An agent's code cells in a sandbox of their own, apart from the world that they act on."""

from contextlib import ExitStack
from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.hosts.environment import EnvironmentProcess
from papergraft.sandbox.isolation.process import GuestFault, Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec

SECONDS = 100
MEMORY_MB = 2048
MAX_CALLS = 2000
OUTPUT_CHARS = 200_000


class Cells:
    """One episode's. Variables last from cell to cell, unless a cell brings the sandbox down."""

    def __init__(self, environment: EnvironmentProcess) -> None:
        self._environment, self._stack = environment, ExitStack()
        self._box: Sandbox | None = None

    def close(self) -> None:
        self._box = None
        self._stack.close()

    def run(self, cell: Json) -> str:
        calls = 0

        def api(request: Any) -> Any:
            nonlocal calls
            if (calls := calls + 1) > MAX_CALLS:
                raise GuestFault(f"it made more than {MAX_CALLS} API calls")
            return self._environment.call("api", request)

        if self._box is None:
            self._box = self._stack.enter_context(Sandbox(self._spec(), self._environment.stop))
            self._box.call("load", cell["now"], SECONDS)
        try:
            body = {"code": cell["code"], "seconds": SECONDS}
            return str(self._box.call("run", body, SECONDS + 5, {"api": api}))[:OUTPUT_CHARS]
        except GuestFault as fault:
            self.close()
            return f"Execution failed. The session was restarted with no variables, as {fault}."

    def _spec(self) -> SandboxSpec:
        """The benchmark's libraries, without the benchmark or its data."""
        runtime = self._environment.spec.runtime
        if runtime is None:
            raise GuestFault("code cells need [environment] python")
        engine = [folder / "appworld" for folder in runtime.packages]
        return SandboxSpec(
            "cell",
            MEMORY_MB,
            mounts=runtime.mounts,
            python=runtime.interpreter,
            hidden=self._environment.spec.sandbox.hidden,
            emptied=tuple(folder for folder in engine if folder.is_dir()),
        )
