"""Runs a harness's steps, or fits one module."""

from collections.abc import Sequence
from typing import Any

from papergraft.harness import Episode, Harness, Json, Profile, Training
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.chains import import_entry
from papergraft.harness.changes import Changes
from papergraft.harness.contracts import Branch
from papergraft.sandbox.guests import Ask


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def run_source(self, entry: Json) -> None:
        import_entry(Entry(**entry))

    def load(self, body: Json) -> None:
        self._harness = Harness(Bundle(tuple(Entry(**entry) for entry in body["entries"])))
        self._profile = Profile(**body["profile"])

    def step(self, body: Json) -> Json:
        self._harness.changes = changes = Changes() if body["notes_changes"] else None
        result = self._harness.step(body["request"], self._model, body["state"], self._profile)
        return {
            "message": result.message,
            "state": result.state,
            "changes": changes and changes.notes,
            "acted": result.acted,
        }

    def final_request(self, body: Json) -> Any:
        return self._harness.final_request(
            body["request"], self._model, body["state"], self._profile
        )

    def _model(self, request: Json) -> Json:
        return dict(self._ask("model", request))

    def fit(self, body: Json) -> Any:
        """The artifact's data, in a list that is empty if the module has no `fit`."""
        entry = Entry(**body["entry"])
        fit = getattr(import_entry(entry), "fit", None)
        if fit is None:
            return []
        # Keeping a reference stops Python from reusing an episode's id().
        numbered: dict[int, tuple[Episode, int]] = {}

        def episode(data: Json) -> Episode:
            made = Episode.from_json(data)
            numbered[id(made)] = made, data["number"]
            return made

        def fork(branches: Sequence[Branch]) -> list[Episode]:
            asked = [[numbered[id(e)][1], kept, m and m.to_json()] for e, kept, m in branches]
            return list(map(episode, self._ask("fork", asked))) if asked else []

        training = Training(
            episodes=tuple(episode(self._ask("episode", n)) for n in range(body["count"])),
            settings=entry.full_settings,
            rollout=lambda task: episode(self._ask("rollout", task)),
            embed=lambda texts: self._ask("embed", list(texts)),
            fork=fork,
            ask=lambda messages: self._ask("ask", [message.to_json() for message in messages]),
            forks_left=body["forks"],
            probabilities=lambda episodes: self._ask(
                "probabilities", [numbered[id(each)][1] for each in episodes]
            ),
        )
        return [fit(training)]
