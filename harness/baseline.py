"""What every slot does when it is empty: a plain tool-calling agent.

All tools, the whole history, one model call. With no examples, evidence or skills to show, the
caller's request reaches the model unchanged.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from papergraft.harness.contracts import Evidence, Offer, Proposal, Skill, Step
from papergraft.harness.messages import Message


class Baseline:
    def offer(self, step: Step) -> Offer:
        return Offer(step.tools)

    def act(self, step: Step) -> Proposal:
        return step.proposal

    def recall(self, step: Step) -> Sequence[Evidence]:
        return ()

    def match(self, step: Step) -> Sequence[Skill]:
        return ()

    def compose(self, step: Step) -> Sequence[Message]:
        """Policy, examples, notes, history: what changes least goes first, for prompt caches."""
        policy = tuple(takewhile(lambda message: message.is_policy, step.messages))
        examples = [example for tool in step.offer.tools for example in tool.examples]
        # A recalled conversation that holds a policy has another agent's turns in it.
        examples += [e.turns for e in step.evidence if not any(m.is_policy for m in e.turns)]
        shown = [_own_ids(m, number) for number, example in enumerate(examples) for m in example]
        notes = [skill.text for skill in step.skills] + [e.text for e in step.evidence if e.text]
        if notes:
            shown.append(Message("user", "\n".join(["Notes from earlier tasks:", *notes])))
        return (*policy, *shown, *step.messages[len(policy) :])

    def decide(self, step: Step) -> Proposal:
        return step.ask()


def _own_ids(message: Message, number: int) -> Message:
    """Keep an example's call ids apart from the conversation's."""
    calls = tuple(replace(call, id=f"ex{number}_{call.id}") for call in message.calls)
    call_id = f"ex{number}_{message.call_id}" if message.role == "tool" else ""
    return replace(message, calls=calls, call_id=call_id)
