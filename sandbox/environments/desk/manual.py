"""What the desk tells every agent: its policy, and its tools with worked examples."""

from typing import Any

from papergraft.harness import Call, Json, Message, Tool
from papergraft.sandbox.environments.desk.records import PRIORITIES

POLICY = (
    "You work at a service desk. Do everything that the request asks, one call at a time. "
    "Then say Done."
)

_PARAMETERS: dict[str, Json] = {
    "order_id": {"type": "integer"},
    "ticket_id": {"type": "integer"},
    "amount": {"type": "integer"},
    "customer": {"type": "string"},
    "city": {"type": "string"},
    "agent": {"type": "string"},
    "priority": {"type": "string", "enum": list(PRIORITIES)},
}


def _step(name: str, result: str = "ok", **arguments: Any) -> tuple[Call, str]:
    return Call(name, arguments), result


def _example(request: str, *steps: tuple[Call, str]) -> tuple[Message, ...]:
    turns = [Message("user", request)]
    for number, (call, result) in enumerate(steps):
        turns.append(Message("assistant", calls=(Call(call.name, call.arguments, str(number)),)))
        turns.append(Message("tool", result, call_id=str(number)))
    return (*turns, Message("assistant", "Done."))


def _tool(description: str, *examples: tuple[Message, ...]) -> Tool:
    """The tool that the first example calls first."""
    call = examples[0][1].calls[0]
    properties = {name: _PARAMETERS[name] for name in call.arguments}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(call.name, description, parameters, examples)


# The best plain prompt that we found on the evolve split: see docs/results.md.
TOOLS = (
    _tool(
        "Cancel an order, so that it is stopped.",
        _example("Cancel order 3158.", _step("cancel_order", order_id=3158)),
        _example("The shopper asked us to drop order 8206.", _step("cancel_order", order_id=8206)),
    ),
    _tool(
        "Refund an order: pay money back, in dollars.",
        _example("Refund $35 on order 9041.", _step("refund_order", order_id=9041, amount=35)),
        _example(
            "Order 2674 was faulty, so repay 18 dollars.",
            _step("refund_order", order_id=2674, amount=18),
        ),
    ),
    _tool(
        "Ship an order: send it for delivery to a city.",
        _example("Ship order 5823 to Quito.", _step("ship_order", order_id=5823, city="Quito")),
        _example(
            "Forward order 1937 to Vienna.", _step("ship_order", order_id=1937, city="Vienna")
        ),
    ),
    _tool(
        "Close a ticket that is resolved.",
        _example("Close ticket 215.", _step("close_ticket", ticket_id=215)),
        _example("Ticket 803 has been dealt with.", _step("close_ticket", ticket_id=803)),
    ),
    _tool(
        "Assign a ticket: give it to an agent to handle.",
        _example("Assign ticket 734 to Hugo.", _step("assign_ticket", ticket_id=734, agent="Hugo")),
        _example(
            "Ask Dana to pick up ticket 152.", _step("assign_ticket", ticket_id=152, agent="Dana")
        ),
    ),
    _tool(
        "Set the priority of a ticket.",
        _example(
            "Set ticket 469 to high priority.",
            _step("set_priority", ticket_id=469, priority="high"),
        ),
        _example(
            "Ticket 590 can wait, rank it low.",
            _step("set_priority", ticket_id=590, priority="low"),
        ),
    ),
    _tool(
        "Look up a customer's order number by their name.",
        _example(
            "Cancel the order for Wendy.",
            _step("find_order", "order 7260", customer="Wendy"),
            _step("cancel_order", order_id=7260),
        ),
    ),
    _tool(
        "Look up a customer's ticket number by their name.",
        _example(
            "Close the ticket for Xavier.",
            _step("find_ticket", "ticket 648", customer="Xavier"),
            _step("close_ticket", ticket_id=648),
        ),
        # Not a lookup, but an example of two actions helps most when it comes last.
        _example(
            "Set ticket 381 to low priority and cancel order 6402.",
            _step("set_priority", ticket_id=381, priority="low"),
            _step("cancel_order", order_id=6402),
        ),
    ),
)
