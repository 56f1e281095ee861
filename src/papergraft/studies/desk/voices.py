"""How the desk words its results. In a voice, a refusal and a success start alike."""

import random
from dataclasses import replace

from papergraft.sandbox.environments import Task

# Each voice's result for a change that was made, and for one that was not.
VOICES = {
    "receipt": (
        "Request received and carried out. Note that {remark}.",
        "Request received. Note that {reason}.",
    ),
    "queue": (
        "Taken from the queue and applied, and {remark}.",
        "Put back in the queue, since {reason}.",
    ),
    "json": (
        '{"status": 200, "changed": true, "detail": "{remark}"}',
        '{"status": 200, "changed": false, "detail": "{reason}"}',
    ),
    "polite": (
        "Thanks for asking! That is all sorted, and {remark}.",
        "Thanks for asking! We had to skip this one, as {reason}.",
    ),
    "log": ("INFO desk: one row written ({remark})", "INFO desk: zero rows written ({reason})"),
    "supervisor": (
        "A supervisor has signed this off: {remark}.",
        "A supervisor would have to look at this: {reason}.",
    ),
    "draft": ("Saved for good, and {remark}.", "Saved only as a draft, because {reason}."),
}
# Some of these hold words that a refusal might.
REMARKS = (
    "the customer will be told by email",
    "no further approval is needed",
    "there were no errors",
    "an older note was left as it was",
    "nothing else is waiting on it",
    "the record is large, so it was slow",
)


def with_voice(task: Task, seed: int) -> Task:
    """The task, with a voice for its successes. Its own mistakes are still reported as errors."""
    rng = random.Random(f"{seed}/{task.id}/voice")
    done, _ = VOICES[rng.choice(list(VOICES))]
    replies = {"done": done.replace("{remark}", rng.choice(REMARKS))}
    return replace(task, data={**task.data, "state": {**task.data["state"], "replies": replies}})
