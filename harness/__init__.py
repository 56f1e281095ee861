"""The harness: five slots around a frozen model. Public, and standard library only.

harness = load_harness("harness")
result = harness.step(request, model=send_chat_completion, state=state)
"""

from papergraft.harness.abstention import Abstention
from papergraft.harness.calls import call_problems, converted, respelled
from papergraft.harness.cards import Card
from papergraft.harness.contracts import (
    Context,
    Episode,
    Evidence,
    HarnessError,
    Memory,
    Offer,
    Profile,
    Proposal,
    Setup,
    Skill,
    Skills,
    Step,
    Tools,
    Training,
    Workflow,
)
from papergraft.harness.experience import agent_key, expected_reply, without_people
from papergraft.harness.language import is_english, is_negated, is_plain_request
from papergraft.harness.loop import Harness, StepResult, load_harness
from papergraft.harness.messages import Call, Json, Message, Tool
from papergraft.harness.similarity import likeness, similarities

__all__ = [
    "Abstention",
    "Call",
    "Card",
    "Context",
    "Episode",
    "Evidence",
    "Harness",
    "HarnessError",
    "Json",
    "Memory",
    "Message",
    "Offer",
    "Profile",
    "Proposal",
    "Setup",
    "Skill",
    "Skills",
    "Step",
    "StepResult",
    "Tool",
    "Tools",
    "Training",
    "Workflow",
    "agent_key",
    "call_problems",
    "converted",
    "expected_reply",
    "is_english",
    "is_negated",
    "is_plain_request",
    "likeness",
    "load_harness",
    "respelled",
    "similarities",
    "without_people",
]
