"""The harness: five slots around a frozen model. Public, and standard library only.

harness = load_harness("harness")
result = harness.step(request, model=send_chat_completion, state=state)
"""

from papergraft.harness.abstention import Abstention
from papergraft.harness.cards import Card
from papergraft.harness.contracts import (
    Context,
    Episode,
    Evidence,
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
from papergraft.harness.errors import HarnessError
from papergraft.harness.loop import Harness, StepResult, load_harness
from papergraft.harness.messages import Call, Json, Message, Tool
from papergraft.harness.schema import call_problems
from papergraft.harness.similarity import similarities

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
    "call_problems",
    "load_harness",
    "similarities",
]
