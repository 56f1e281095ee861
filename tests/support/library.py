"""Trying every library module in an environment."""

from contextlib import closing
from dataclasses import replace

from papergraft.flows.implement.sources import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Episode, Training
from papergraft.harness.bundle import Bundle
from papergraft.harness.chains import import_entry
from papergraft.sandbox.runner import Job, Runner


def assert_library_runs(project, tasks, prepare=lambda task: None):
    """Each is fitted on the baseline's episodes of these tasks, and then plays the first."""
    with closing(Gateway(project, 0)) as gateway:
        runner = Runner(project, gateway, 0)

        def play(name, chosen, *entries):
            for task in chosen:
                prepare(task)
                [result] = runner.run(name, [Job(Bundle(entries), task, name)])
                assert result.status in ("solved", "failed"), (name, result.error)
                transcript = project.ledger.transcript(result.key)
                yield Episode.from_json({"task": "", "reward": result.reward, **transcript})

        episodes = tuple(play("baseline", tasks))
        assert any(episode.solved for episode in episodes)
        for name, entry in library().items():
            if fit := getattr(import_entry(entry), "fit", None):
                data = fit(Training(episodes, entry.full_settings, None, None))
                entry = replace(entry, artifact={"data": data})
            assert len(list(play(name, tasks[:1], entry))) == 1
