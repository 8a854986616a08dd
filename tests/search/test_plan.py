"""Batching, which needs no server."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from pipeline.fhir.http.client import Client
from pipeline.fhir.search.plan import Planner
from pipeline.fhir.search.server import Server
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from pipeline.study.connection import Connection

START, DAY = datetime(2020, 1, 1, tzinfo=UTC), timedelta(days=1)


def plan(days, codes=("a",), **search):
    """`days` has each patient's first day and number of days."""
    windows = {
        key: (START + first * DAY, START + (first + span) * DAY) for key, (first, span) in days.items()
    }
    request = Request("labs", "Observation", CodeSet.of_tokens(codes), frozenset(days), windows=windows)
    server = Server(Client("http://127.0.0.1/fhir", Connection(login="none", search=search)))
    return {server.url(task.query): task for task in Planner(server, request).tasks()}


def covers(query, patient, code, first, span):
    ends = [datetime.fromisoformat(bound[2:]) for bound in query.bounds.values()]
    is_named = patient in query.lists["patient"] and code in query.lists["combo-code"]
    return (
        is_named
        and ends
        and min(ends) <= START + (first - 1) * DAY
        and START + (first + span + 1) * DAY <= max(ends)
    )


@given(
    st.dictionaries(
        st.text("ab", min_size=30, max_size=64), st.tuples(st.integers(0, 40), st.integers(0, 9)), max_size=20
    ),
    st.sets(st.text("xy", min_size=20, max_size=60), min_size=1, max_size=8),
)
def test_every_patient_code_and_window_is_asked_for_once_within_the_limits(days, codes):
    tasks = plan(days, codes, max_url_length=600, patients_per_search=4)
    assert all(len(url) <= 600 and len(task.query.lists["patient"]) <= 4 for url, task in tasks.items())
    for patient, window in days.items():
        for code in codes:
            [task] = [task for task in tasks.values() if covers(task.query, patient, code, *window)]
            assert task.batch is None or covers(task.batch, patient, code, *window)


def test_a_new_patient_changes_one_dated_and_one_undated_search():
    days = {f"patient-{n}": (n * 3, 3) for n in range(1000)}
    before, after = plan(days), plan(days | {"new": (500, 3)})
    assert len(before) > 100 and len(after.keys() - before.keys()) == 2
