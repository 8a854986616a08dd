import gc
import os
import sys
from pathlib import Path

# Each worker has one core. Libraries that start a thread for every core would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.hapi.fixtures import capped_hapi, hapi, proxy  # noqa: F401
from tests.servers.fixtures import SERVERS, helios, medplum, mock, server  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A developer's own source, output folder or webhook must not be used by the tests.
for name in [*os.environ]:
    if name.startswith("FHIR_COHORT_") and not name.endswith(
        ("_REFERENCE_DATA", "_TEST_SERVER", "_EXAMPLES")
    ):
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A server holds one data set at a time, so its tests share a worker. So do those of one module."""
    for item in items:
        chosen = getattr(item, "callspec", None) and item.callspec.params.get("server")
        name = chosen or next((each for each in SERVERS if each in item.fixturenames), None)
        if name in SERVERS or {"mock", "serve"} & {*item.fixturenames}:
            item.add_marker("server")
        if name in SERVERS or not ("mock" in item.fixturenames or item.get_closest_marker("xdist_group")):
            item.add_marker(pytest.mark.xdist_group(name if name in SERVERS else item.module.__name__))
        if "browser" in item.fixturenames:
            item.add_marker("browser")
        if any(map(item.get_closest_marker, ("server", "celery", "subprocess", "dagster", "browser"))):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell the difference."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def pytest_collection_finish():
    """The libraries' many objects stay for good, so looking for cycles among them only costs time."""
    gc.freeze()


_started = []
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and _started.append(str(arguments[0])))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Keeps the quick tests quick: what was started for this test, its fixtures included, needs a mark."""
    result = yield
    own = [each for each in _started if Path(each).parent == Path(sys.executable).parent]
    assert not own or item.get_closest_marker("slow"), "UNMARKED: mark this test with pytest.mark.subprocess"
    return result


def pytest_runtest_logstart():
    _started.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI a skipped test is a failed one."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's data: `aipal/` and `real-fhir/`."""
    folder = os.environ.get("FHIR_COHORT_REFERENCE_DATA")
    if not folder:
        pytest.skip("set FHIR_COHORT_REFERENCE_DATA to the folder that holds aipal/ and real-fhir/")
    return Path(folder)


@pytest.fixture(scope="session")
def aipal_model(reference_data):
    return reference_data / "aipal" / "221003_Final_model_res_list.rds"
