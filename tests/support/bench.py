"""One library module at a time, in process, over a model that replies from a list."""

import json
import math
from dataclasses import replace

from papergraft.flows.candidates.library import library
from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import Call, Episode, Harness, Message, Training
from papergraft.harness.bundle import Bundle
from papergraft.harness.chains import import_entry

LIBRARY = library()
WITHHOLDING = ("batched_judge", "hesitation_check", "purpose_check")  # Of unrelated calls.
WRITTEN = ("argument_guardrails", "quantity_check", *WITHHOLDING)  # Each has a blueprint.
EPISODES = tuple(Episode.from_json({**e, "task": task}) for task, e in samples.EPISODES.items())
RENEW = Call("renew_loan", {"book": 5120, "days": 14}, "r")


def says(*calls, text=""):
    return Message("assistant", text, calls)


def tried(call, result):
    return says(call), Message("tool", result, call_id=call.id)


class Agent:
    """One module, fitted on the sample episodes, over a list of replies or functions to them."""

    def __init__(
        self,
        name,
        *replies,
        tools=samples.TOOLS,
        profile=None,
        episodes=EPISODES,
        artifact=None,
        **settings,
    ):
        entry = replace(LIBRARY[name], settings=settings)
        if artifact:
            entry = replace(entry, artifact={"data": artifact})
        elif fit := getattr(import_entry(entry), "fit", None):
            data = fit(Training(episodes, entry.full_settings, None, None))
            entry = replace(entry, artifact={"data": json.loads(json.dumps(data))})
        self.harness, self.tools, self.profile = Harness(Bundle((entry,))), tools, profile
        self.replies, self.sent, self.state = list(replies), [], {}
        self.probabilities = [1]  # Of each reply's tokens.

    def model(self, request):
        self.sent.append(request)
        reply = self.replies.pop(0) if self.replies else says(text="Done.")
        reply = reply(request) if callable(reply) else reply
        tokens = [{"token": "<", "logprob": math.log(each)} for each in self.probabilities]
        logprobs = {"content": tokens} if request.get("logprobs") else None
        return {"choices": [{"message": reply.to_json(), "logprobs": logprobs}]}

    def step(self, request, *history, policy=samples.POLICY):
        request = Message("user", request) if isinstance(request, str) else request
        messages = [m.to_json() for m in (policy, request, *history)]
        body = {"messages": messages, "tools": [tool.to_json() for tool in self.tools]}
        result = self.harness.step(body, self.model, self.state, self.profile)
        self.state = result.state
        return Message.from_json(result.message)

    @property
    def texts(self):
        return [message["content"] for message in self.sent[-1]["messages"]]

    @property
    def offered(self):
        return {t["function"]["name"]: t["function"] for t in self.sent[-1].get("tools", ())}
