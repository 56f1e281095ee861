"""Replaying recorded episodes under a module, with no model, to see where it would act."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from papergraft.apis.inner import without
from papergraft.config import Limits
from papergraft.harness import HarnessError, Json, Message, Profile, Tool, converted
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.loop import PROBABILITY_FIELDS
from papergraft.project import Project
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.transcripts import of_role
from papergraft.sandbox.hosts.harness import SandboxedHarness, running
from papergraft.sandbox.isolation.process import GuestFault

from .host_probes import in_dialect, step
from .stage import Observed

REPLAYED_STEPS = 200  # Enough to show a breach that would be common, and quick.
PROBABILITIES = (0.01, 0.6, 0.9, 1)  # Of every token, in one replay each.


def left_alone(
    entry: Entry, results: Sequence[Result], project: Project, reading_counts: bool = False
) -> set[str]:
    """The tasks of those episodes in which the module would change no request and no reply."""
    found = replays(entry, results, project, reading_counts)
    return {result.task for result, acts in found if not acts}


def replays(
    entry: Entry, results: Sequence[Result], project: Project, reading_counts: bool = False
) -> Iterator[tuple[Result, bool]]:
    """Each stored episode, and whether the module may act in it. In doubt, it may.

    With `reading_counts`, it also acts where it only asks for the model's probabilities.
    """
    config, waiting = project.config, deque(results)
    profile = config.profile_of(entry.role)
    setting = profile, config.limits, (project.root,)
    # If the module crashes, real episodes will show that.
    with (
        suppress(GuestFault),
        running(Bundle(), *setting) as baseline,
        running(Bundle((entry,)), *setting) as candidate,
    ):
        while waiting:
            transcript = project.ledger.transcript(waiting[0].key)
            steps = partial(_recorded_steps, transcript, entry.role, profile)
            # An episode that crashed lacks its last step.
            is_cut = waiting[0].status == "crashed"
            acts = is_cut or _acts(candidate, baseline, steps, reading_counts)
            yield waiting.popleft(), acts
    yield from ((result, True) for result in waiting)


def _acts(
    candidate: SandboxedHarness,
    baseline: SandboxedHarness,
    steps: Callable[[], Iterator[tuple[Json, Json]]],
    reading_counts: bool,
) -> bool:
    """The real probabilities were not recorded, so a module that reads them is shown several."""
    for probability in PROBABILITIES:
        candidate.forget()
        has_read = False
        for request, reply in steps():
            ours = step(candidate, request, reply, probability)
            has_read |= any("logprobs" in asked for asked in ours["asked"])
            if not reading_counts:
                ours["asked"] = [without(asked, *PROBABILITY_FIELDS) for asked in ours["asked"]]
            if ours != step(baseline, request, reply):
                return True
        if not has_read:
            break
    return False


def replayed(
    entry: Entry,
    episodes: Iterable[Json],
    profile: Profile,
    limits: Limits,
    root: Path,
    seeks_change: bool = False,
) -> Observed:
    """Whether a module changes any recorded step, and how it breaks the contract, if it does.

    It ends after REPLAYED_STEPS, unless it `seeks_change` and has seen none.
    """
    changed, count = not seeks_change, 0
    try:
        with (
            running(Bundle(), profile, limits, (root,)) as baseline,
            running(Bundle((entry,)), profile, limits, (root,)) as candidate,
        ):
            for episode in episodes:
                candidate.forget()
                for request, reply in _recorded_steps(episode, entry.role, profile):
                    if changed and count >= REPLAYED_STEPS:
                        return Observed(changed=True)
                    ours, plain = step(candidate, request, reply), step(baseline, request, reply)
                    if name := _unwritten(ours["message"], plain["message"], request):
                        breach = f"it sent a call to {name[:80]} that the model did not write."
                        return Observed(
                            changed=True, error=f"{breach} Change calls only by `converted`."
                        )
                    changed, count = changed or ours != plain, count + 1
    except GuestFault as fault:
        # The search will see any other crash, and say so.
        is_breach = str(fault).startswith(HarnessError.__name__)
        return Observed(changed=True, error=str(fault) if is_breach else "")
    return Observed(changed=changed)


def _recorded_steps(transcript: Json, role: str, profile: Profile) -> Iterator[tuple[Json, Json]]:
    episode = of_role(transcript, role)
    for n, message in enumerate(episode["messages"]):
        if message["role"] == "assistant":
            request = {"messages": episode["messages"][:n], "tools": episode["tools"]}
            yield request, in_dialect(Message.from_json(message), profile)


def _unwritten(sent: Json, plain: Json, request: Json) -> str:
    """The loop lets a user's own module write calls, so only this sees them."""
    tools = [*map(Tool.from_json, request["tools"])]
    written = [converted(call, tools) for call in Message.from_json(plain).calls]
    mended = {call.name for call in written if call.malformed}
    calls = (converted(call, tools) for call in Message.from_json(sent).calls)
    return next((c.name for c in calls if c not in written and c.name not in mended), "")
