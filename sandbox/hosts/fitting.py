"""Fitting a module in its own sandbox, with a budget for what more it may ask."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from papergraft.config import Fit, Limits
from papergraft.harness import Json, Message, Profile
from papergraft.harness.bundle import FORMAT, Entry, digest
from papergraft.helpers.masking import Masker, masked
from papergraft.sandbox.hosts.harness import module_spec, permitted, readable
from papergraft.sandbox.isolation.process import GuestFault, Sandbox

_SHOWN = ("messages", "tools", "reward", "metrics", "expected")


@dataclass(frozen=True)
class Experience:
    """What a module may learn from. An episode has `messages`, `tools` and `reward`."""

    episodes: Mapping[str, Callable[[], Json]]  # By task id.
    rollout: Callable[[str, int], Json]  # A task id and a trial number, to a new episode.
    embed: Callable[[Sequence[str]], list[list[float]]]
    # Each branch has an `episode` that was given out, how many messages to keep, and a message.
    fork: Callable[[list[tuple[Json, int, Json | None]]], list[Json]] | None = None
    ask: Callable[[list[Json]], str] = lambda _: ""


def fit_entry(
    entry: Entry, experience: Experience, budget: Fit, limits: Limits, hidden: tuple[Path, ...] = ()
) -> Entry:
    """The entry with its artifact, or unchanged if it has no `fit`. Raises GuestFault.

    An artifact is committed, so the module is shown no secret or personal number to put in it.
    """
    tasks, masker = list(experience.episodes), Masker()
    aliases = {f"task-{number}": task for number, task in enumerate(tasks)}
    given: list[Json] = []
    spent: Counter[str] = Counter()
    forks = budget.forks if experience.fork else 0

    def spend(what: str, amount: int, most: int) -> None:
        spent[what] += amount
        if spent[what] > most:
            raise GuestFault(f"it asked for more than {most} {what}")

    def give(found: Json, alias: str) -> Json:
        """Only these fields, and a number by which it can be forked."""
        given.append({**found, "alias": alias})
        shown = {name: found[name] for name in _SHOWN if name in found}
        return {**_masked_episode(shown, masker), "task": alias, "number": len(given) - 1}

    def episode(number: Any) -> Json:
        if not isinstance(number, int) or not 0 <= number < len(tasks):
            raise GuestFault("it asked for an episode that does not exist")
        spend("episodes", 1, len(tasks))
        return give(experience.episodes[tasks[number]](), f"task-{number}")

    def rollout(alias: Any) -> Json:
        if not isinstance(alias, str) or alias not in aliases:
            raise GuestFault("it may ask for rollouts only of the tasks that it was given")
        spend("rollouts", 1, budget.rollouts)
        return give(experience.rollout(aliases[alias], spent["rollouts"]), alias)

    def fork(asked: Any) -> list[Json]:
        if not isinstance(asked, list):
            raise GuestFault("it may fork only a list of branches")
        spend("forks", max(1, len(asked)), forks)
        assert experience.fork
        branches = [_branch(each, given) for each in asked]
        played = zip(experience.fork(branches), branches, strict=True)
        return [give(found, parent["alias"]) for found, (parent, _, _) in played]

    def ask(messages: Any) -> str:
        spend("model calls", 1, forks)
        return experience.ask(
            permitted({"messages": messages}, {"messages": []}, Profile())["messages"]
        )

    def embed(texts: Any) -> list[list[float]]:
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise GuestFault("it may embed only a list of texts")
        spend("embeddings", max(1, len(texts)), budget.embeddings)
        return experience.embed(texts)

    with Sandbox(module_spec(limits, hidden)) as box:
        body = {
            "entry": replace(entry, artifact=None).for_sandbox(),
            "count": len(tasks),
            "forks": forks,
        }
        services = {
            "episode": episode,
            "rollout": rollout,
            "embed": embed,
            "fork": fork,
            "ask": ask,
        }
        match box.call("fit", body, budget.seconds, services):
            case []:
                return entry
            case [data]:
                names, data = list(map(public_id, tasks)), masker.mask_known(data)
                artifact = {"format": FORMAT, "source_tasks": names, "data": data}
                return replace(entry, artifact=artifact)
    raise GuestFault("it returned a malformed artifact")


def public_id(task: str) -> str:
    """A task's id as an artifact gives it. Some ids are e-mail addresses or account numbers."""
    return task if masked(task) == task else f"task-{digest(task)[:16]}"


def _masked_episode(episode: Json, masker: Masker) -> Json:
    """Policies and tools stay, as they tell which agent this is. The artifact is masked instead."""
    hidden = masker.mask(episode)
    pairs = zip(episode["messages"], hidden["messages"], strict=True)
    messages = [real if Message.from_json(real).is_policy else stand_in for real, stand_in in pairs]
    return {**hidden, "messages": messages, "tools": episode["tools"]}


def _branch(asked: Any, given: list[Json]) -> tuple[Json, int, Json | None]:
    match asked:
        case [int(number), int(kept), None | {"role": "assistant"} as message] if (
            0 <= number < len(given) and 0 < kept < len(given[number]["messages"])
        ) and given[number]["messages"][kept]["role"] == "assistant":
            return given[number], kept, message and readable(message)
    raise GuestFault("it may fork only an episode that it was given, at a turn of the agent's")
