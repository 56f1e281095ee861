"""Answering the requests that a user's own program makes in one episode, as the proxy would."""

from typing import Any

from papergraft.apis import APIS, TOKEN_COUNTS, Api
from papergraft.apis.inner import TOO_SLOW, Notes, RequestRefused
from papergraft.harness import Json
from papergraft.project import Project
from papergraft.sandbox.episodes.answering import Answering, can_stream
from papergraft.sandbox.episodes.conversations import Place, States
from papergraft.sandbox.episodes.loading import Loader
from papergraft.sandbox.episodes.state import EpisodeState
from papergraft.sandbox.episodes.traffic import AgentRequest, Traffic
from papergraft.sandbox.episodes.transcripts import Timeline
from papergraft.sandbox.isolation.process import GuestFault

LOOKUPS_A_STEP = 50  # Counts of tokens are free, but an agent must not ask for ever.


class Serving:
    def __init__(self, project: Project, traffic: Traffic, episode: EpisodeState) -> None:
        self._config, self._traffic, self._episode = project.config, traffic, episode
        self._loaders = {
            role: Loader(project, stop=episode.environment.stop, role=role)
            for role in project.config.agent_models
        }
        for loader in self._loaders.values():
            loader.notes_changes = True
        self._timeline, self._states = Timeline(episode.task.data["input"]), States()
        self._module_seconds: dict[str, float] = {}
        self._lookups = 0

    def close(self) -> None:
        for loader in self._loaders.values():
            loader.close()
        self._states.close()
        self._episode.transcript = self._timeline.transcript

    def step(self, api: Api, body: Any, headers: Json) -> tuple[int, Json] | None:
        """A status and a body, or None once the episode has used all its steps."""
        episode = self._episode
        if episode.counts["requests"] >= episode.steps:
            episode.out_of_steps = True
            return None
        episode.counts["requests"] += 1
        try:
            asked = self._traffic.read(api, body, headers)
            response = self._answer(asked)
        except RequestRefused as refusal:
            if refusal.code == TOO_SLOW:
                raise
            # The agent may know what to do, such as shorten its history.
            return 400, api.error(400, str(refusal), refusal.code)
        # The grader must also see the calls of a request that rests on stored history.
        if asked.is_step or Notes.of(asked.request).unseen:
            self._timeline.add(asked.role, asked.request, response)
        return 200, api.write_response(response, body)

    def look_up(self, path: str, body: Any, headers: Json) -> tuple[int, Json]:
        models = self._episode.models
        self._lookups += 1
        if self._lookups > LOOKUPS_A_STEP * self._episode.steps:
            raise GuestFault(f"it asked for {path[:50]} without end")
        try:
            return 200, self._traffic.look_up(path, body, headers, lambda r, sent: models[r](sent))
        except RequestRefused as refusal:
            api = TOKEN_COUNTS.get(path, APIS["chat"])
            return refusal.status, api.error(refusal.status, str(refusal), refusal.code)

    def _answer(self, asked: AgentRequest) -> Json:
        """Where the proxy would go on with the baseline's answer, this raises GuestFault."""
        episode, request, role = self._episode, asked.request, asked.role
        harness, loader = episode.harness.of_role(role), self._loaders[role]
        model = episode.model_for(role, self._config)
        answering = Answering(asked, harness, model, lambda name: episode.counts.update([name]))
        if asked.is_step and harness.entries:
            answering.place = Place(role, request["messages"])
        episode.log.begin(request)
        try:
            response = answering.answer(loader, self._states)
        finally:
            if answering.fault and not isinstance(answering.fault, RequestRefused):
                raise answering.fault
        if answering.fault:
            raise GuestFault(
                f"the model refused its request, but not the agent's: {answering.fault}"
            )
        changes = []
        if asked.is_step and loader.sandboxed:
            changes, self._module_seconds[role] = loader.sandboxed.changes, loader.sandboxed.seconds
            episode.module_seconds = sum(self._module_seconds.values())
        episode.log.end(response["choices"][0]["message"], changes)
        episode.count_step(role, not asked.is_step or can_stream(harness, loader.profile, request))
        return response
