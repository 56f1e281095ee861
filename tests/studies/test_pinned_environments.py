"""The studies' code that decides an episode's result."""

from papergraft import plugins
from papergraft.sandbox.episodes.keys import ENVIRONMENT_BEHAVIOUR
from support.pins import code_digest

FILES = ("*/environment.py", "*/guest.py", "*/in3.py", "*/referee.py", "*/telecom.py")
# After a change, raise ENVIRONMENT_BEHAVIOUR if any result could differ. Then pin it again.
PINNED = (3, "4f53cda18c2b")


def test_it_does_not_change_unnoticed():
    files = [file for pattern in FILES for file in plugins.study_files(pattern)]
    assert (ENVIRONMENT_BEHAVIOUR, code_digest(files)) == PINNED
