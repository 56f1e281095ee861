"""The revisions of library modules that are known to be unsafe. A merged copy of one is not run.

To add one, add or update the module's row. Then either mend the module and raise its card's
`revision`, or delete it.
"""

from papergraft.harness.cards import Card

_PEOPLE = "shows what one customer or agent said to another"
_WORDS = "can keep a customer's own words, such as a name or an address, in its artifact"
_WITHDRAWN = "can send a call that the model withdrew"
_FORGETS = "can hide a call that took effect, so that it is sent again"

# For each module: its paper, which tells a copy from a user's own module of the same name; its
# last unsafe revision; and that revision's fault, which ends the sentence "It ...".
UNSAFE = {
    "ask_controller": ("2610.12655", 2, _WORDS),
    "call_permit": ("2610.06563", 2, _WITHDRAWN),
    "call_repair": ("2504.01400", 2, _WITHDRAWN),
    "decision_advice": ("2305.08848", 1, "can tell the model to approve what nobody asked"),
    "decompose": ("2205.10625", 2, "can go on with a request that the model declined"),
    "drop_failed_turns": ("2509.09677", 1, _FORGETS),
    "episodic_recall": ("2101.06804", 2, _PEOPLE),
    "error_lessons": ("2308.10144", 1, _PEOPLE),
    "evidence_gate": ("2608.12654", 2, "can talk the model out of a hold"),
    "failure_hints": ("2509.09677", 1, _FORGETS),
    "field_draft": ("2308.06165", 1, "can add an order for a call that the user forbade"),
    "grounded_values": ("2509.23417", 2, _WITHDRAWN),
    "guideline_matching": ("2503.03669", 1, "can hide a prohibition, or cut a policy"),
    "label_routing": ("2309.07900", 1, _PEOPLE),
    "mask_observations": ("2508.21433", 1, "can hide a result that the model has not read"),
    "open_references": ("2610.06563", 2, "can order a call that the model declined"),
    "precondition_check": ("2610.06563", 2, _WORDS),
    "query_budget": ("2407.15504", 1, _FORGETS),
    "recent_window": ("2509.09677", 1, _FORGETS),
    "skill_pseudocode": ("2605.27955", 2, _WORDS),
    "split_turns": ("2509.09677", 1, "splits turns that it cannot read, and drops their pictures"),
    "summary_restart": ("2509.09677", 1, _FORGETS),
    "tool_retrieval": ("2505.03275", 2, _WORDS),
    "worked_examples": ("2602.12123", 1, _PEOPLE),
    "workflow_memory": ("2409.07429", 2, _PEOPLE),
}


def known_fault(card: Card) -> str:
    """What makes a module unsafe, or "". Going by the card also finds a copy that was edited."""
    # A model may have written a module of the same name from the same paper.
    if card.name not in UNSAFE or card.origin in ("paper", "traces"):
        return ""
    paper_id, last_unsafe, fault = UNSAFE[card.name]
    return fault if card.paper_id == paper_id and card.revision <= last_unsafe else ""
