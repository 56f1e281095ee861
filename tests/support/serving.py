"""The proxy's service in this process, and an agent that talks to it in any of the three APIs."""

import json
from contextlib import closing, contextmanager

from papergraft.apis import APIS
from papergraft.apis.reading_streams import READERS
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.proxy.metrics import Metrics
from papergraft.proxy.open_request import OpenRequest
from papergraft.proxy.service import ProxyService, ProxySetup
from papergraft.sandbox.episodes.conversations import States
from support.projects import configure


class Served:
    """Set `service.bundle` to reload a harness."""

    def __init__(self, setup):
        self.metrics = Metrics(1)
        self.service = ProxyService(setup, Bundle(), States(), self.metrics)

    def post(self, api, body, **headers):
        """A status and a body. A stream's body is read back from its bytes."""
        pieces = []
        opened = OpenRequest("token", APIS[api], body, headers, pieces.append)
        status, answer = self.service.answer(opened)
        if status != 200 or not body.get("stream"):
            return status, json.loads(json.dumps(answer))
        reader, self.streamed = READERS[api](), ""
        for line in b"".join([*pieces, opened.end_of_stream(status, answer)]).splitlines():
            if line.startswith(b"data: {"):
                self.streamed += reader.add(json.loads(line[5:]))
        assert reader.is_finished
        return status, reader.body()


@contextmanager
def in_process(root, provider, api, **model):
    configure(root, provider.url, model={"api": api, **model})
    setup = ProxySetup.of(Project.open(root), sandbox=False, log=None)
    with closing(setup.models["task"]):
        yield Served(setup)


class Caller:
    """It sends back each reply as it came, as the SDKs' guides say to."""

    def __init__(self, served, api, tools, policy, headers=None, **fields):
        self.served, self.api, self.headers = served, api, headers or {}
        self.history, self.body = [], {"model": "clerk", **fields}
        functions = [tool.to_json()["function"] for tool in tools]
        if api == "chat":
            self.history.append({"role": "system", "content": policy})
            self.body["tools"] = [tool.to_json() for tool in tools]
        elif api == "responses":
            self.body["instructions"] = policy
            self.body["tools"] = [{"type": "function", "strict": False, **f} for f in functions]
        else:
            self.body |= {"system": policy, "max_tokens": 2000}
            self.body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in tools
            ]

    def say(self, text, role="user"):
        self.history.append({"role": role, "content": text})

    def step(self, result="Done."):
        """Asks for a reply, and answers each of its calls. Returns how many there were."""
        key = "input" if self.api == "responses" else "messages"
        body = json.loads(json.dumps({**self.body, key: self.history}))
        status, reply = self.served.post(self.api, body, **self.headers)
        assert status == 200, reply
        if self.api == "chat":
            message = reply["choices"][0]["message"]
            ids = [call["id"] for call in message.get("tool_calls") or ()]
            answers = [{"role": "tool", "tool_call_id": each, "content": result} for each in ids]
            self.history += [message, *answers]
        elif self.api == "responses":
            ids = [item["call_id"] for item in reply["output"] if item["type"] == "function_call"]
            answers = [
                {"type": "function_call_output", "call_id": i, "output": result} for i in ids
            ]
            self.history += [*reply["output"], *answers]
        else:
            ids = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
            answers = [{"type": "tool_result", "tool_use_id": i, "content": result} for i in ids]
            blocks = [block for block in reply["content"] if block.get("text", ".").strip()]
            self.history.append({"role": "assistant", "content": blocks})
            self.history += [{"role": "user", "content": answers}] if ids else []
        return len(ids)
