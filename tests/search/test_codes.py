"""Long lists of codes, and types that a server lacks."""

from itertools import product
from string import ascii_uppercase

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.search import audit, reading
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from tests.fhir import ICD, condition, patient
from tests.hapi import faults
from tests.search.hospital import ids, read

SNOMED = "http://snomed.info/sct"
PEOPLE = [f"p{n}" for n in range(6)]
EXACT = CodeSet.of_tokens(f"{SNOMED}|{100_000_000 + n}" for n in range(20_000))
PREFIXES = CodeSet.of_prefixes(
    (f"{letter}{n:02}" for letter, n in product(ascii_uppercase[:-1], range(100))), [ICD]
)
WANTED = {f"{id}-c" for id in PEOPLE}


def diagnosis(n):
    codings = [{"system": ICD, "code": f"C5{n}.9"}, {"system": SNOMED, "code": str(100_000_000 + 3999 * n)}]
    return condition(f"p{n}-c", f"p{n}", stay=None) | {"code": {"coding": codings}}


DATA = [
    *map(patient, PEOPLE),
    *map(diagnosis, range(len(PEOPLE))),
    *(condition(f"{id}-other", id, "Z11", None) for id in PEOPLE),
]


@pytest.mark.parametrize("codes", [EXACT, PREFIXES], ids=["exact", "prefixes"])
@pytest.mark.parametrize("patients", [None, frozenset(PEOPLE)], ids=["across patients", "by patient"])
def test_a_long_list_takes_few_requests(mock, codes, patients, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "CENSUS", 0)
    server = mock(DATA)
    assert ids(read(server.url, Request("long", "Condition", codes, patients), tmp_path)) == WANTED
    assert len(server.log) < 45 and max(len(each.call.target) for each in server.log) < 1000


def test_a_long_list_is_asked_for_where_the_type_is_too_large_to_read(mock, tmp_path):
    server = mock(DATA)
    assert ids(read(server.url, Request("long", "Condition", EXACT), tmp_path, max_wide_read=5)) == WANTED
    assert len(server.log) < 250 and max(len(each.call.target) for each in server.log) <= 4000


def test_prefixes_that_are_too_many_to_ask_for_name_the_remedy(mock, tmp_path):
    with pytest.raises(CohortError, match=r"over 1,000 searches.*max_wide_read"):
        read(mock(DATA).url, Request("long", "Condition", PREFIXES), tmp_path, max_wide_read=5)


def test_a_read_by_patient_does_not_widen_the_one_across_patients(mock, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "WHOLE_TYPE", 0)
    monkeypatch.setattr(audit, "CENSUS", 0)
    server, codes = mock(DATA), CodeSet.of_prefixes(["C50.9"], [ICD])
    read(server.url, Request("history", "Condition", codes, frozenset(PEOPLE)), tmp_path)
    server.log.clear()
    assert ids(read(server.url, Request("index", "Condition", codes), tmp_path)) == {"p0-c"}
    reads = [each.call for each in server.log if each.call.param("_count") == "1000"]
    assert reads and all(call.param("code") for call in reads)


def lacking(mock, status):
    return mock(DATA, faults=[faults.when(lambda call: "Medication" in call.path, faults.status(status))]).url


def test_a_type_that_the_server_does_not_have_is_empty(mock, tmp_path):
    assert not read(
        lacking(mock, 404), Request("drugs", "Medication", keys=frozenset("a")), tmp_path
    ).resources


def test_a_type_that_the_login_may_not_read_is_named(mock, tmp_path):
    with pytest.raises(CohortError, match=r"system/Medication\.read"):
        read(lacking(mock, 403), Request("drugs", "Medication", keys=frozenset("a")), tmp_path)
