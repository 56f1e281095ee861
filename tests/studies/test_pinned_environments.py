"""The studies' code that decides an episode's result."""

from papergraft import plugins
from papergraft.sandbox.episodes.keys import ENVIRONMENT_BEHAVIOUR
from support.pins import code_digest

FILES = ("environment", "guest", "in3", "referee", "telecom", "blockers", "vagueness", "voices")
# After a change, raise ENVIRONMENT_BEHAVIOUR if any result could differ. Then pin it again.
PINNED = (3, "25a7d79d3629")


def test_it_does_not_change_unnoticed():
    files = [file for name in FILES for file in plugins.study_files(f"{name}.py")]
    assert {file.stem for file in files} == set(FILES)
    assert (ENVIRONMENT_BEHAVIOUR, code_digest(files)) == PINNED
