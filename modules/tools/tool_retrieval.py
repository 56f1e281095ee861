"""Put the tools that suit the request where the model looks first, and shorten the rest."""

from collections import defaultdict
from dataclasses import replace

from papergraft.harness import (
    Card,
    Json,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Tools,
    Training,
    is_english,
    likeness,
    similarities,
    without_people,
)

CARD = Card(
    name="tool_retrieval",
    slot="tools",
    origin="library",
    paper_id="2505.03275",
    paper_title="RAG-MCP: Mitigating Prompt Bloat in LLM Tool Selection via Retrieval-Augmented "
    "Generation",
    mechanism="Shows the model in full only the few tools that best match the request, and the "
    "others briefly. If it calls one of those, it is asked again with that tool's description.",
    departures="The paper hides the other tools. Here each stays callable, since a ranking can be "
    "wrong. Ranks by letter n-grams, and each tool's entry also holds requests that it solved.",
    addresses=("wrong_tool", "unknown_tool", "rejected_call"),
    settings={"share": 0.25, "min_tools": 1, "requests_per_tool": 20},
    revision=3,
)

MIN_SCORE = 0.1  # Below this, the request shares next to nothing with any tool.


def fit(training: Training) -> Json:
    """For each tool, the solved requests whose first accepted call was to it."""
    requests: dict[str, list[str]] = defaultdict(list)
    for episode in without_people(training.episodes):
        used = [call.name for call, result in episode.exchanges if not result.failed]
        if episode.solved and used:
            requests[used[0]].append(episode.request[:300])
    return {name: each[: training.settings["requests_per_tool"]] for name, each in requests.items()}


def _brief(tool: Tool) -> Tool:
    """The tool without its description and examples. Its schema accepts the same calls."""
    parameters = tool.parameters
    if tool.description and parameters.get("properties") == tool.properties:
        bare = {
            name: {key: value for key, value in schema.items() if key != "description"}
            for name, schema in tool.properties.items()
        }
        parameters = {**parameters, "properties": bare}
    return replace(tool, description="", parameters=parameters, examples=())


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner = setup.inner
        self.share, self.min_tools = setup.settings["share"], setup.settings["min_tools"]
        self.requests: dict[str, list[str]] = setup.artifact or {}

    def offer(self, step: Step) -> Offer:
        offer = self.inner.offer(step)
        chosen = step.request.get("tool_choice") not in (None, "auto")
        if chosen or step.has_attachments or not is_english(step.task):
            return offer
        known = [text for tool in step.tools for text in self._known(tool)]
        if not any(likeness(step.task, known)):
            return offer
        # Other modules' own tools are not ours to move.
        callers = {tool.name for tool in step.tools}
        auxiliary = [tool for tool in offer.tools if tool.name not in callers]
        scores = self._scores([tool for tool in offer.tools if tool.name in callers], step)
        if max(scores.values(), default=0) < MIN_SCORE:
            return offer
        ranked = sorted((t for t in offer.tools if t.name in scores), key=lambda t: scores[t.name])
        keep = max(1, self.min_tools, round(self.share * len(ranked)))
        used = {call.name for message in step.messages for call in message.calls}
        # The others keep their order, so that requests for the same tools share a cached prompt.
        lesser = {tool.name for tool in ranked[:-keep]}
        others = [t if t.name in used else _brief(t) for t in offer.tools if t.name in lesser]
        return replace(offer, tools=(*auxiliary, *others, *ranked[-keep:]))

    def act(self, step: Step) -> Proposal:
        called = {call.name for call in step.proposal.calls}
        whole = {tool.name: tool for tool in step.tools if tool.name in called}
        # A description may hold a warning or a unit, so no call is sent without it in view.
        unread = any(t.description != whole.get(t.name, t).description for t in step.offer.tools)
        if unread and step.calls_left:
            tools = tuple(whole.get(tool.name, tool) for tool in step.offer.tools)
            step = replace(step, offer=replace(step.offer, tools=tools))
            step = replace(step, proposal=step.ask())
        return self.inner.act(step)

    def _scores(self, tools: list[Tool], step: Step) -> dict[str, float]:
        # A follow-up may say little about tools, so the turn before it counts too.
        said = [message.text for message in step.messages if message.role == "user"][-2:]
        entries = [self._entry(tool) for tool in tools]
        scores = {tool.name: 0.0 for tool in tools}
        for weight, text in zip((1.0, 0.25), reversed(said), strict=False):
            for tool, score in zip(tools, similarities(text, entries), strict=True):
                scores[tool.name] += weight * score
        return scores

    def _entry(self, tool: Tool) -> str:
        choices = [str(c) for schema in tool.properties.values() for c in schema.get("enum", ())]
        return " ".join([*tool.properties, *choices, *self._known(tool)])

    def _known(self, tool: Tool) -> list[str]:
        """What the tool says that it does, and the requests that it has served."""
        examples = [
            example[0].text
            for example in tool.examples
            if any(call.name == tool.name for message in example for call in message.calls)
        ]
        return [tool.name, tool.description, *examples, *self.requests.get(tool.name, [])]
