"""What the desk does with records that a mutation has changed."""

from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.environments.desk.records import DeskRecords, Refusal


class UnblockedRecords(DeskRecords):
    """They show what a request is meant to do, even where an order's total is too low for it."""

    def refund_order(self, order_id: int, amount: int) -> str:
        refunded = self._record("order", order_id)["refunded"] + amount
        return self._update("order", order_id, refunded=refunded)


class BlockedRecords(DeskRecords):
    """They obey a mutation's blocker, and answer in the voice that the task has, if it has one."""

    def refused(self, reason: str) -> str:
        return self._voiced(reason) or super().refused(reason)

    def _voiced(self, reason: str) -> str:
        voice = self.state.get("replies", {}).get("refused")
        return voice.replace("{reason}", reason) if voice else ""

    def _update(self, kind: str, number: int, **changes: Any) -> str:
        record = self._record(kind, number)
        if self.state.get("down") == kind:
            reason = f"{kind} system is down for maintenance"
            return self._voiced(f"the {reason}") or f"The {reason}. Nothing was saved."
        if "hold" in record:
            reason = f"{kind} {number} is on hold for {record['hold']}"
            return self._voiced(reason) or f"Left unchanged: {reason}."
        if refusal := _refusal(record, changes):
            raise Refusal(f"{kind} {number} {refusal}")
        done = super()._update(kind, number, **changes)
        return str(self.state.get("replies", {}).get("done", done))


def _refusal(record: Json, changes: Json) -> str:
    """Only a mutated record has any of these."""
    if "obstacle" in record:
        return str(record["obstacle"])
    if "team" in record:
        return f"belongs to the {record['team']} team, and you lack permission to change it"
    if not record.get("paid", True) and changes.get("status") != "cancelled":
        return "has not been paid yet"
    if not record.get("triaged", True):
        return "must be triaged first"
    if record["status"] in ("delivered", "archived"):
        return f"is already {record['status']}"
    return ""
