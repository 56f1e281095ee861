"""Teach a model the form of a call, on made-up tools, when it has no success of its own to copy."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Json, Message, Setup, Step, Tool

CARD = Card(
    name="call_examples",
    slot="context",
    origin="library",
    paper_id="2606.00014",
    paper_title="Toward Robust In-Context Learning: Leveraging Out-of-distribution Proxies for "
    "Target Inaccessible Demonstration Retrieval",
    mechanism="Shows the model a few made-up requests with correct tool calls before the real "
    "one, so that it writes its own calls in the right form.",
    departures="The paper retrieves its demonstrations from a source domain. Ours are fixed, so "
    "that the prompt cache holds. It acts only where calls are written as text.",
    addresses=("no_action", "bad_format", "unknown_tool", "invalid_arguments"),
)


def _tool(name: str, description: str, required: int, **properties: Json) -> Tool:
    schema = {"type": "object", "properties": properties, "required": [*properties][:required]}
    return Tool(name, description, schema)


def _of(kind: str, description: str, **more: Json) -> Json:
    return {"type": kind, "description": description, **more}


_WATER = _tool(
    "garden.water_plants",
    "Water the plants in a garden bed.",
    2,
    bed=_of("string", "The name of the bed."),
    litres=_of("number", "How much water to use."),
    mist=_of("boolean", "Whether to mist the leaves. Default is false."),
)
_BICYCLE = _tool("rent_bicycle", "Rent a bicycle.", 1, hours=_of("integer", "For how long."))
_FERRY = _tool(
    "find_ferry",
    "Find a ferry between two ports.",
    2,
    origin=_of("string", "The port to leave from."),
    destination=_of("string", "The port to arrive at."),
    passengers=_of("integer", "The number of passengers."),
    date=_of("string", "The day of travel."),
)
_FRAME = _tool(
    "cut_frame",
    "Cut a picture frame.",
    1,
    size=_of("object", "In cm.", properties={n: {"type": "integer"} for n in ("width", "height")}),
)
_BAKERY = _tool(
    "bakery_order",
    "Order from the bakery.",
    2,
    items=_of("array", "What to order.", items={"type": "string"}),
    days=_of("integer", "For how many days."),
    size=_of("string", "The size of each item. Default is medium."),
    include_receipt=_of("boolean", "Whether to include a receipt. Default is false."),
)
EXAMPLES = (
    ((_BICYCLE,), "Why is the sky blue?", "No tool suits that. Air scatters blue light the most."),
    ((_FRAME,), "Cut a frame 30 wide and 45 high.", 'cut_frame(size={"width": 30, "height": 45})'),
    (
        (_WATER,),
        "Give the herb bed 2.5 litres of water, and the rose bed 8.",
        'garden.water_plants(bed="herb", litres=2.5)\ngarden.water_plants(bed="rose", litres=8)',
    ),
    (
        (_BICYCLE, _FERRY),
        "Is there a ferry from Port Ellen to Oban for three people?",
        'find_ferry(origin="Port Ellen", destination="Oban", passengers=3)',
    ),
    (
        (_BAKERY,),
        "I want large bagels and scones for the next 14 days, including a receipt.",
        'bakery_order(items=["bagels", "scones"], days=14, size="large", include_receipt=true)',
    ),
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner = setup.inner

    def compose(self, step: Step) -> Sequence[Message]:
        prompt = list(self.inner.compose(step))
        asked = [n for n, m in enumerate(prompt) if m.role == "user" and step.task in m.text]
        forbidden = step.request.get("tool_choice") == "none"
        if step.profile.dialect != "text" or not step.offer.tools or not asked or forbidden:
            return prompt
        prompt[asked[-1]] = replace(prompt[asked[-1]], tools="offered")
        shown = [
            turn
            for tools, request, reply in EXAMPLES
            for turn in (Message("user", request, tools=tools), Message("assistant", reply))
        ]
        start = next(n for n, message in enumerate(prompt) if not message.is_policy)
        return [*prompt[:start], *shown, *prompt[start:]]
