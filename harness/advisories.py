"""The revisions of library modules that are known to be unsafe. A merged copy of one is not run.

To add one, add a row. Then either mend the module and raise its card's `revision`, or delete it.
"""

from typing import NamedTuple

from papergraft.harness.cards import Card

_PEOPLE = "shows what one customer or agent said to another"
_WORDS = "can keep a customer's own words, such as a name or an address, in its artifact"
_WITHDRAWN = "can send a call that the model withdrew"
_FORGETS = "can hide a call that took effect, so that it is sent again"


class Advisory(NamedTuple):
    module: str
    paper_id: str  # It tells a copy from a user's own module of the same name.
    revision: int  # This one is unsafe, and so is every earlier one.
    fault: str  # It ends the sentence "It ...".


ADVISORIES = (
    Advisory(
        "call_repair",
        "2504.01400",
        1,
        "can turn a call into another action, such as unlock_account into lock_account",
    ),
    Advisory(
        "grounded_values",
        "2509.23417",
        1,
        "can force a wrong value on a call, such as a refund of 14 for one of 120",
    ),
    Advisory("tool_retrieval", "2505.03275", 1, "can hide the tool that is needed"),
    Advisory(
        "call_permit",
        "2610.06563",
        1,
        "can refuse a right call whose id is in a picture or in another language",
    ),
    Advisory("episodic_recall", "2101.06804", 1, _PEOPLE),
    Advisory("error_lessons", "2308.10144", 1, _PEOPLE),
    Advisory("workflow_memory", "2409.07429", 1, _PEOPLE),
    Advisory(
        "skill_pseudocode",
        "2605.27955",
        1,
        "keeps customers' requests, and shows one agent's procedures to another",
    ),
    Advisory("drop_failed_turns", "2509.09677", 1, _FORGETS),
    Advisory("failure_hints", "2509.09677", 1, _FORGETS),
    Advisory("query_budget", "2407.15504", 1, _FORGETS),
    Advisory("recent_window", "2509.09677", 1, _FORGETS),
    Advisory("summary_restart", "2509.09677", 1, _FORGETS),
    Advisory("mask_observations", "2508.21433", 1, "can hide a result that the model has not read"),
    Advisory(
        "guideline_matching",
        "2503.03669",
        1,
        "can hide a prohibition, or cut a policy that it cannot read",
    ),
    Advisory(
        "decompose",
        "2205.10625",
        1,
        "can act on half of a request, without its condition or its correction",
    ),
    Advisory("open_references", "2610.06563", 1, "can turn a passing remark into an order"),
    Advisory(
        "precondition_check",
        "2610.06563",
        1,
        "can stop a right call in a language that it cannot read",
    ),
    Advisory("evidence_gate", "2608.12654", 1, "writes a call of its own in place of the model's"),
    Advisory(
        "ask_controller",
        "2610.12655",
        1,
        "can replace the user's request with their answer to a question",
    ),
    Advisory(
        "split_turns", "2509.09677", 1, "splits turns that it cannot read, and drops their pictures"
    ),
    Advisory("field_draft", "2308.06165", 1, "can add an order for a call that the user forbade"),
    Advisory("decision_advice", "2305.08848", 1, "can tell the model to approve what nobody asked"),
    Advisory("evidence_gate", "2608.12654", 2, "can talk the model out of a hold"),
    Advisory("call_repair", "2504.01400", 2, _WITHDRAWN),
    Advisory("grounded_values", "2509.23417", 2, _WITHDRAWN),
    Advisory("call_permit", "2610.06563", 2, _WITHDRAWN),
    Advisory("decompose", "2205.10625", 2, "can go on with a request that the model declined"),
    Advisory("open_references", "2610.06563", 2, "can order a call that the model declined"),
    Advisory("precondition_check", "2610.06563", 2, _WORDS),
    Advisory("ask_controller", "2610.12655", 2, _WORDS),
    Advisory("tool_retrieval", "2505.03275", 2, _WORDS),
    Advisory("skill_pseudocode", "2605.27955", 2, _WORDS),
    Advisory("episodic_recall", "2101.06804", 2, _PEOPLE),
    Advisory("workflow_memory", "2409.07429", 2, _PEOPLE),
    Advisory("worked_examples", "2602.12123", 1, _PEOPLE),
    Advisory("label_routing", "2309.07900", 1, _PEOPLE),
)


def known_fault(card: Card) -> str:
    """Empty if none is known. Going by the card finds a copy that was edited after its merge."""
    if card.origin in ("paper", "traces"):
        return ""  # A model wrote it, perhaps from the same paper.
    faults = (
        row.fault
        for row in ADVISORIES
        if (row.module, row.paper_id) == (card.name, card.paper_id)
        and card.revision <= row.revision
    )
    return next(faults, "")
