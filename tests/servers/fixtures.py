"""The fixtures `helios`, `medplum` and `mock`, and `server`, which is each real server in turn."""

import shutil
from contextlib import ExitStack

import pytest

from tests.hapi.server import RealServer
from tests.servers import launch
from tests.servers.mock import serving

SERVERS = ("hapi", "helios", "medplum")


def _require(*programs):
    if lacking := [each for each in programs if not shutil.which(each)]:
        pytest.skip(f"needs {' and '.join(lacking)} on the PATH")


@pytest.fixture(scope="session")
def helios():
    _require("cargo", "npm")
    with launch.helios() as url:
        yield RealServer(url, is_own=False)


@pytest.fixture(scope="session")
def medplum():
    _require("node", "npm")
    with launch.medplum() as url:
        yield RealServer(url, is_own=False)


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def mock():
    """Makes servers with quirks: `mock(resources, *quirks).url`."""
    with ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(serving(*arguments, **options))
