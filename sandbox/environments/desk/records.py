"""The desk's records, and what each tool does to them."""

from copy import deepcopy
from typing import Any

from papergraft.harness import Json

AGENTS = ("Alice", "Carlos", "Dana", "Hugo", "Ines", "Kim", "Omar", "Priya", "Sam", "Tom")
PRIORITIES = ("low", "medium", "high")


class Refusal(Exception):
    """The desk will not do this. The agent is told why."""


class DeskRecords:
    """Each tool is a method."""

    def __init__(self, state: Json) -> None:
        self.state = deepcopy(state)

    def find_order(self, customer: str) -> str:
        return f"order {self._number_of('order', customer)}"

    def find_ticket(self, customer: str) -> str:
        return f"ticket {self._number_of('ticket', customer)}"

    def cancel_order(self, order_id: int) -> str:
        return self._update("order", order_id, status="cancelled")

    def refund_order(self, order_id: int, amount: int) -> str:
        refunded = self._record("order", order_id)["refunded"] + amount
        if amount <= 0 or refunded > self._record("order", order_id)["total"]:
            raise Refusal("the amount must be positive and within the order's total")
        return self._update("order", order_id, refunded=refunded)

    def ship_order(self, order_id: int, city: str) -> str:
        return self._update("order", order_id, status="shipped", city=city.strip().title())

    def close_ticket(self, ticket_id: int) -> str:
        return self._update("ticket", ticket_id, status="closed")

    def assign_ticket(self, ticket_id: int, agent: str) -> str:
        if agent.title() not in AGENTS:
            raise Refusal(f"there is no agent named {agent}")
        return self._update("ticket", ticket_id, agent=agent.title())

    def set_priority(self, ticket_id: int, priority: str) -> str:
        return self._update("ticket", ticket_id, priority=priority)

    def refused(self, reason: str) -> str:
        """The result of a call that was refused."""
        return f"Error: {reason}."

    def _number_of(self, kind: str, customer: str) -> str:
        for number, record in self.state[kind].items():
            if record["customer"] == customer.title():
                return str(number)
        raise Refusal(f"no {kind} for a customer named {customer}")

    def _record(self, kind: str, number: int) -> Json:
        record: Json | None = self.state[kind].get(str(number))
        if record is None:
            raise Refusal(f"there is no {kind} {number}")
        return record

    def _update(self, kind: str, number: int, **changes: Any) -> str:
        self._record(kind, number).update(changes)
        return "ok"
