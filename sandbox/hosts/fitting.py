"""Fitting a module in its own sandbox, with a budget for what more it may ask."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

from papergraft.config import Fit, Limits
from papergraft.harness import Json, Profile, agent_key
from papergraft.harness.bundle import FORMAT, Entry, digest
from papergraft.harness.experience import rekeyed
from papergraft.harness.messages import POLICY_ROLES
from papergraft.helpers.masking import masked
from papergraft.helpers.people import People, typed_episode
from papergraft.sandbox.hosts.harness import module_spec, permitted, readable
from papergraft.sandbox.isolation.process import GuestFault, Sandbox

Hide = Callable[[Sequence[Json]], list[Json]]  # As `People.hidden`.


@dataclass(frozen=True)
class Experience:
    """What a module may learn from. An episode has `messages`, `tools` and `reward`."""

    episodes: Mapping[str, Callable[[], Json]]  # By task id.
    rollout: Callable[[str, int], Json]  # A task id and a trial number, to a new episode.
    embed: Callable[[Sequence[str]], list[list[float]]]
    # Each branch has an `episode` that was given out, how many messages to keep, and a message.
    fork: Callable[[list[tuple[Json, int, Json | None]]], list[Json]] | None = None
    ask: Callable[[list[Json]], str] = lambda _: ""
    hide: Hide | None = None  # By default, no model helps to find the people.
    # Those of the tokens in the first reply of each episode that was given out.
    probabilities: Callable[[list[Json]], list[list[float]]] = lambda each: [[]] * len(each)


def fit_entry(
    entry: Entry, experience: Experience, budget: Fit, limits: Limits, hidden: tuple[Path, ...] = ()
) -> Entry:
    """The entry with its artifact, or unchanged if it has no `fit`. Raises GuestFault.

    An artifact is committed, so the module is shown no secret and no person to put in it.
    """
    tasks, showing = list(experience.episodes), _Showing(experience)
    aliases = {f"task-{number}": task for number, task in enumerate(tasks)}
    given: list[Json] = []
    spent: Counter[str] = Counter()
    forks = budget.forks if experience.fork else 0

    def spend(what: str, amount: int, most: int) -> None:
        spent[what] += amount
        if spent[what] > most:
            raise GuestFault(f"it asked for more than {most} {what}")

    def give(episodes: list[Json], names: list[str]) -> list[Json]:
        """Each with its task's alias, and a number by which it can be forked."""
        shown = []
        for real, hidden, alias in zip(episodes, showing.shown(episodes), names, strict=True):
            shown.append({**hidden, "task": alias, "number": len(given)})
            given.append({**real, "alias": alias})
        return shown

    def episode(number: Any) -> Json:
        if not isinstance(number, int) or not 0 <= number < len(tasks):
            raise GuestFault("it asked for an episode that does not exist")
        spend("episodes", 1, len(tasks))
        return give([experience.episodes[tasks[number]]()], [f"task-{number}"])[0]

    def rollout(alias: Any) -> Json:
        if not isinstance(alias, str) or alias not in aliases:
            raise GuestFault("it may ask for rollouts only of the tasks that it was given")
        spend("rollouts", 1, budget.rollouts)
        return give([experience.rollout(aliases[alias], spent["rollouts"])], [alias])[0]

    def fork(asked: Any) -> list[Json]:
        if not isinstance(asked, list):
            raise GuestFault("it may fork only a list of branches")
        spend("forks", max(1, len(asked)), forks)
        assert experience.fork
        branches = [_branch(each, given) for each in asked]
        return give(experience.fork(branches), [parent["alias"] for parent, _, _ in branches])

    def ask(messages: Any) -> str:
        spend("model calls", 1, forks)
        return experience.ask(
            permitted({"messages": messages}, {"messages": []}, Profile())["messages"]
        )

    def probabilities(numbers: Any) -> list[list[float]]:
        """Without the tokens themselves, which can spell a name."""
        if not isinstance(numbers, list) or not all(_was_given(each, given) for each in numbers):
            raise GuestFault("it may ask for probabilities only in the episodes that it was given")
        spend("replies' probabilities", max(1, len(numbers)), max(1, len(tasks)))
        return experience.probabilities([given[number] for number in numbers])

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
            "probabilities": probabilities,
        }
        match box.call("fit", body, budget.seconds, services):
            case []:
                return entry
            case [data]:
                names, data = list(map(public_id, tasks)), rekeyed(data, showing.real_keys)
                artifact = {"format": FORMAT, "source_tasks": names, "data": data}
                return replace(entry, artifact=artifact)
    raise GuestFault("it returned a malformed artifact")


def public_id(task: str) -> str:
    """A task's id as an artifact gives it. Some ids are e-mail addresses or account numbers."""
    return task if masked(task) == task else f"task-{digest(task)[:16]}"


class _Showing:
    """Episodes without their people. A policy can name a customer too, and then its key changes."""

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        self._disguised: dict[str, tuple[list[Json], list[Json]]] = {}  # Policies, and tools.
        self.real_keys: dict[str, str] = {}  # By the key that the module saw.

    @cached_property
    def _hide(self) -> Hide:
        episodes = self._experience.episodes.values()
        return self._experience.hide or People([read() for read in episodes]).hidden

    def shown(self, episodes: Sequence[Json]) -> Iterator[Json]:
        for episode, hidden in zip(episodes, self._hide(episodes), strict=True):
            if agent_of(hidden) != (real := agent_of(episode)):
                hidden = self._as_agent(real, hidden)
            outcome = {"reward": episode["reward"], "metrics": episode.get("metrics", {})}
            yield {**hidden, **outcome, "is_anonymous": True}

    def _as_agent(self, real: str, episode: Json) -> Json:
        """Stand-ins must neither make two agents of one, nor one of two. So each gets a number."""
        if real not in self._disguised:
            number = f"\n(Agent {len(self._disguised) + 1})"
            typed = typed_episode(episode)
            policies = [replace(m, text=m.text + number) for m in typed.messages if m.is_policy]
            mark = "" if policies else number
            tools = [replace(tool, description=tool.description + mark) for tool in typed.tools]
            self._disguised[real] = [m.to_json() for m in policies], [t.to_json() for t in tools]
            self.real_keys[agent_key(policies, tools)] = real
        written, offered = self._disguised[real]
        in_turn = cycle(written)
        messages = [next(in_turn) if m["role"] in POLICY_ROLES else m for m in episode["messages"]]
        return {**episode, "messages": messages, "tools": offered}


def agent_of(episode: Json) -> str:
    """The `agent_key` of an episode or a transcript."""
    typed = typed_episode(episode)
    return agent_key(typed.messages, typed.tools)


def _was_given(number: Any, given: list[Json]) -> bool:
    return isinstance(number, int) and 0 <= number < len(given)


def _branch(asked: Any, given: list[Json]) -> tuple[Json, int, Json | None]:
    match asked:
        case [int(number), int(kept), None | {"role": "assistant"} as message] if (
            _was_given(number, given) and 0 < kept < len(given[number]["messages"])
        ) and given[number]["messages"][kept]["role"] == "assistant":
            return given[number], kept, message and readable(message)
    raise GuestFault("it may fork only an episode that it was given, at a turn of the agent's")
