"""How often a request is sent, and through how much of our code."""

import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import papergraft
from papergraft.apis.inner import RequestRefused
from papergraft.config import Models
from papergraft.errors import OutageError
from papergraft.gateway import hosted
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import ATTEMPTS
from papergraft.sandbox.episodes.helpers import HelperModels
from papergraft.sandbox.hosts.environment import EnvironmentFault
from support.projects import configure
from support.provider import Provider

PACKAGE = Path(papergraft.__file__).parent
DOOMED = [{"role": "user", "content": "Doomed."}]
FINE = {"messages": [{"role": "user", "content": "Fine."}]}
EVERY_QUIRK = (
    "Unsupported parameter: 'max_tokens'. Unsupported parameter: 'temperature'. Unrecognized "
    "request argument supplied: max_completion_tokens"
)


def error(status, message="No.", **headers):
    return status, headers, {"error": {"message": message}}


def hang_up():
    raise ConnectionResetError


FAILURES = {
    "refused": [lambda: error(400)],
    "too long": [lambda: error(400, "max_tokens is over the context length")],
    "quirks without end": [lambda: error(400, EVERY_QUIRK)],
    "bad key": [lambda: error(401)],
    "forbidden": [lambda: error(403)],
    "timed out": [lambda: error(408)],
    "limited": [lambda: error(429)],
    "limited briefly": [lambda: error(429, **{"Retry-After": "0"})],
    "server error": [lambda: error(500)],
    "overloaded": [lambda: error(529)],
    "error as a reply": [lambda: error(200)],
    "no reply": [lambda: (200, {}, {})],
    "hang-up": [hang_up],
    "in turn": [lambda: error(429), lambda: error(400, EVERY_QUIRK), lambda: error(500)],
}


def ask_as_a_sweep_does(gateway, project, role):
    """With the asking again that lies above the gateway: a limit, a schema, an episode."""
    if role in ("research", "coding"):
        Writer(gateway, project.ledger, role, gateway.config(role)).reply(DOOMED)
        return
    request = {"messages": DOOMED, "temperature": 1, "max_tokens": 9}
    for _ in range(ATTEMPTS):
        complete = gateway.conversation(role, "scope").complete
        with suppress(RequestRefused, EnvironmentFault):
            if role in ("judge", "simulator"):
                body = {"role": role, "request": request, "format": {"type": "json_object"}}
                HelperModels(project.config).ask({role: complete}, body)
            else:
                complete(request)


@pytest.mark.slow
@pytest.mark.parametrize("retries", [4, 20])
@pytest.mark.parametrize("role", list(Models.model_fields))
def test_a_request_that_always_fails_causes_at_most_ten_sends(
    project, server, monkeypatch, role, retries
):
    monkeypatch.setattr(hosted.Delivery, "wait", lambda *_: None)
    model = {"name": "m", "base_url": server.url, "retries": retries}
    configure(project, server.url, models={"task": model, role: model})
    opened, sent = Project.open(project), {}
    for kind, answers in FAILURES.items():
        for fails_alone in (True, False):

            def fault(number, answers=answers, fails_alone=fails_alone):
                if not fails_alone or "Doomed" in str(server.requests[-1]):
                    return answers[number % len(answers)]()
                return None

            with closing(Gateway(opened, 0)) as gateway:
                server.fault = lambda _: None
                gateway.conversation(role, [kind, fails_alone]).complete(FINE)
                server.fault, server.requests[:] = fault, []
                with suppress(OutageError):
                    ask_as_a_sweep_does(gateway, opened, role)
            sent[kind, fails_alone] = len(server.requests)
    assert {case: count for case, count in sent.items() if not 0 < count <= 10} == {}


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_model_call_crosses_at_most_twelve_files_and_never_goes_back_up(project, api):
    """A file counts if any of its functions runs, even one that only hashes or stores."""
    files, stack, returns = set(), [], []

    def hook(frame, event, _):
        if not (file := Path(frame.f_code.co_filename)).is_relative_to(PACKAGE):
            return
        name = str(file.relative_to(PACKAGE))
        if event == "call":
            files.add(name)
            if name in stack and name != stack[-1]:
                returns.append((stack[-1], name, frame.f_code.co_name))
            stack.append(name)
        elif event == "return":
            stack.pop()

    with closing(Provider(strict=False)) as provider:
        configure(project, provider.url, model={"api": api}, budget={"tokens": 10**9})
        with closing(Gateway(Project.open(project), 0)) as gateway:
            gateway.uncached("task", {**FINE, "max_tokens": 9})  # Imports are slow under the hook.
            conversation = gateway.conversation("task", "scope")
            sys.setprofile(hook)
            try:
                conversation.complete({**FINE, "max_tokens": 9})
            finally:
                sys.setprofile(None)
    assert "gateway/connection.py" in files
    assert len(files) <= 12, sorted(files)
    # A codec and its helpers in apis/inner.py are one layer.
    assert [each for each in returns if not each[1].startswith("apis/")] == []
