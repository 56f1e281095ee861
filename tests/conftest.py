import os
import signal
from contextlib import closing

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As in a stage's sandbox. Busy threads slow every test.

import pytest
from hypothesis import settings

from papergraft.flows.orchestration.startup import QUIET_PREFECT
from papergraft.helpers.children import Child
from support.archive import Archive
from support.codehost import serving_repository
from support.projects import make_project
from support.server import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.pop("PREFECT_API_URL", None)
# A shell's background job ignores Ctrl-C, and the commands that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def server():
    with closing(ModelServer()) as running:
        yield running


@pytest.fixture
def archive():
    with closing(Archive()) as running:
        yield running


@pytest.fixture
def host(tmp_path):
    with serving_repository(tmp_path) as url:
        yield url


@pytest.fixture
def project(tmp_path, server):
    return make_project(tmp_path / "project", server.url)


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """One real Prefect server, which saves most sweeps from starting their own."""
    home = tmp_path_factory.mktemp("prefect")
    env = {**QUIET_PREFECT, "PREFECT_HOME": str(home)}
    with closing(Child("papergraft.flows.orchestration.server", None, home / "log", env)) as child:
        yield {"PREFECT_API_URL": child.address()}
