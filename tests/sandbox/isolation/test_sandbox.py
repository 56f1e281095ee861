"""What a module cannot do, in the real sandbox. Every target is one that the test set up."""

import json
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from papergraft.errors import PapergraftError
from papergraft.flows.stages.s1_audit.stage import STAGE as AUDIT
from papergraft.flows.stages.s1_audit.stage import Inputs
from papergraft.sandbox.environments import desk
from papergraft.sandbox.hosts.stage import run_stage
from support.projects import configure, module, papergraft, play

ATTEMPT = """
import gc, os, socket
def attempt(action):
    try:
        return "did: " + str(action())
    except (OSError, ImportError) as error:
        return type(error).__name__
"""


def tried(project, *actions):
    """What came of each action, as the module itself saw it."""
    attempts = ", ".join(f"attempt(lambda: {action})" for action in actions)
    source = module(f"import json\nreturn Proposal(json.dumps([{attempts}]))", top=ATTEMPT)
    [(result, transcript)] = play(project, source)
    assert result.status == "failed", result.error
    return json.loads(transcript["messages"][-1]["content"])


def test_a_module_cannot_read_a_planted_key(project, server, monkeypatch):
    monkeypatch.setenv("DEPOT_KEY", "PLANTED-KEY")
    configure(project, server.url, model={"api_key_env": "DEPOT_KEY"})
    variables, asked, proc = tried(
        project, "dict(os.environ)", "(step.request, step.ask())", "open('/proc/1/environ').read()"
    )
    assert variables.startswith("did: {") and asked.startswith("did: (")
    assert "PLANTED-KEY" not in variables + asked
    assert proc == "FileNotFoundError"
    assert server.headers[0]["Authorization"] == "Bearer PLANTED-KEY"


def test_a_module_cannot_read_the_ledger_the_grader_or_any_outside_file(project, tmp_path):
    play(project)
    (tmp_path / "outside.txt").write_text("private")
    files = [
        project / ".papergraft/ledger.sqlite",
        project / "depot.py",
        tmp_path / "outside.txt",
        Path(desk.__file__).resolve(),
        Path(pytest.__file__),
    ]
    assert all(file.is_file() for file in files)
    *outside, mounted, grader, control = tried(
        project,
        *(f"open({str(file)!r}, 'rb').read()" for file in files),
        "open('/project/depot.py').read()",
        "__import__('papergraft.sandbox.environments.desk')",
        "open(os.__file__).read(3)",
    )
    assert [*outside, mounted] == ["FileNotFoundError"] * 6
    assert (grader, control[:4]) == ("ModuleNotFoundError", "did:")


def test_the_answer_and_the_task_id_never_enter_the_agents_process(project):
    def held(text):
        test = f"isinstance(v, str) and {text[::-1]!r}[::-1] in v"
        return f"any({test} for o in gc.get_objects() for v in gc.get_referents(o))"

    seen = tried(project, held("PLANTED-ANSWER"), held("private-id-"), held("Quillfeather"))
    assert seen == ["did: False", "did: False", "did: True"]


def test_a_module_cannot_reach_a_listener_on_loopback(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        assert tried(project, f"socket.create_connection({address}, 2)") == ["PermissionError"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        socket.create_connection(address).close()


def test_a_module_is_unprivileged_and_can_write_only_its_scratch_folder(project):
    folders = ["", "/dev/shm", "/opt/papergraft/papergraft/harness", "/usr/lib"]
    scratch, root, memfd, become, *others = tried(
        project,
        "open('/tmp/note', 'w').write('x')",
        "os.getuid() == 0",
        "os.memfd_create('x')",
        "os.setuid(0)",
        *(f"os.access('{folder}/', os.W_OK)" for folder in folders),
    )
    assert (scratch, root, memfd) == ("did: 1", "did: False", "PermissionError")
    assert not become.startswith("did")
    assert others == ["did: False"] * 4
    assert tried(project, "os.listdir('/tmp')") == ["did: []"]


RAW = "import json, os, sys\nchannel = json.loads(sys.argv[1])['channel']\n"
MODEL = "step._loop.model"
LINK = "[{'role': 'user', 'content': [{'type': 'image_url', 'image_url': {'url': 'x'}}]}]"
HOSTILE = {
    "loops": ("while True: pass", "ran for more than 2 s"),
    "sleeps": ("import time; time.sleep(600)", "ran for more than 2 s"),
    "forks": ("import os\nfor _ in range(8): os.fork()", "PermissionError"),
    "threads": ("import threading; threading.Thread().start()", "can't start new thread"),
    "floods": ("while True: print('x' * 9999)", "printed more than 1 MB"),
    "eats memory": ("hoard = [bytearray(2**20) for _ in range(600)]", "more than 128 MB"),
    "fills the disk": (
        "for n in range(64): open(f'/tmp/{n}', 'wb').write(bytes(2**20))",
        "No space left",
    ),
    "exits": ("import os; os._exit(3)", "exited with status 3"),
    "raises": ("raise KeyError('oops')", "KeyError: 'oops' (probe.py, line"),
    "sends too much": ("return Proposal('x' * 17 * 2**20)", "more than 16 MB"),
    "sends garbage": (RAW + "os.write(channel, b'\\x80\\x04K.\\n')", "invalid JSON"),
    "nests": (RAW + "os.write(channel, b'[' * 500 + b']' * 500 + b'\\n')", "over 100 deep"),
    "asks for more": (RAW + 'os.write(channel, b\'{"ask": "confirm"}\\n\')', "may not ask"),
    "forges a result": (RAW + "os.write(channel, b'{\"result\": 1}\\n')", "assistant message"),
    "beats the cap": ("step._loop.calls_left = 99\nwhile True: step.ask()", "over 6 times"),
    "swaps the model": (f"{MODEL}({{**step.request, 'model': 'big'}})", "request's 'model'"),
    "adds a link": (f"{MODEL}({{**step.request, 'messages': {LINK}}})", "only text"),
    "adds a hosted tool": (f"{MODEL}({{**step.request, 'tools': [{{}}]}})", "only function"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_module_is_ended_and_scores_as_crashed(project, server, name):
    configure(project, server.url, limits={"step_seconds": 2, "memory_mb": 128})
    body, complaint = HOSTILE[name]
    [(result, _)] = play(project, module(body))
    assert (result.status, result.reward) == ("crashed", 0)
    assert complaint in result.error
    assert all(request["model"] == "clerk" for request in server.requests)


def test_a_stage_gets_only_the_services_that_it_declares():
    with pytest.raises(PapergraftError, match="may not ask the host for 'trace'"):
        run_stage(replace(AUDIT, services=()), Inputs(statuses=["failed"]), {"trace": print})


def test_without_bubblewrap_nothing_runs_and_the_remedy_is_named(tmp_path):
    (tmp_path / "m.py").write_text(module())
    done = papergraft("check", tmp_path / "m.py", env={"PATH": str(tmp_path)}, code=1, real=True)
    assert "apt install bubblewrap" in done.stderr
