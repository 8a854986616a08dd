"""Large searches are read in pieces, and small ones are joined. Neither changes the answer."""

import json
import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.search import audit, complete, reading, refresh
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.server import ThreadPool
from pipeline.fhir.search.storage import ResourceSet
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from tests.fhir import encounter, patient, result
from tests.hapi import faults
from tests.search.hospital import ids, read
from tests.servers.hospital import cohort_from, everyone, flat, hospital

PEOPLE = [f"p{n}" for n in range(12)]
STAYS = [encounter(f"{each}-e{n}", each) for each in PEOPLE for n in range(5)]
EVERY_STAY = {each["id"] for each in STAYS}
REQUESTS = {
    "by patient": Request("stays", "Encounter", patients=frozenset(PEOPLE)),
    "by class": Request("stays", "Encounter", classes=frozenset(["IMP"])),
}
ADMITTED = {each: datetime(2005 + n, 6, 10, tzinfo=UTC) for n, each in enumerate(PEOPLE)}
LABS = Request(
    "labs",
    "Observation",
    CodeSet.of_tokens(["6690-2"]),
    frozenset(PEOPLE),
    windows={each: (at, at + timedelta(days=3)) for each, at in ADMITTED.items()},
)


@pytest.fixture(params=REQUESTS)
def stays(request, monkeypatch):
    monkeypatch.setattr(complete, "PIECE", 20)
    return REQUESTS[request.param]


def is_read(call):
    """No count, and none of the audit's looks."""
    is_narrow = call.param("patient") or call.param("class")
    return bool(is_narrow) and call.param("_count") == "1000" and not call.param("_id")


def test_a_large_search_is_read_in_pieces(mock, stays, tmp_path):
    server = mock([*map(patient, PEOPLE), *STAYS])
    answer = read(server.url, stays, tmp_path)
    sizes = [len(each.answer.json["entry"]) for each in server.log if is_read(each.call)]
    assert ids(answer) == EVERY_STAY and sum(sizes) == 60 and max(sizes) <= 20
    assert answer.receipts[0][:3] == ("count", 60, 60)


def test_a_piece_that_lacks_a_resource_is_noticed(mock, stays, tmp_path):
    def drop(bundle):
        bundle["entry"] = [each for each in bundle["entry"] if each["resource"]["id"] != "p3-e1"]

    server = mock([*map(patient, PEOPLE), *STAYS], faults=[faults.when(is_read, faults.edit(drop))])
    with pytest.raises(CohortError, match="do not agree with its own count"):
        read(server.url, stays, tmp_path)


def test_pieces_that_the_server_cuts_short_are_read_to_their_count(mock, stays, tmp_path):
    cut = faults.edit(lambda bundle: bundle.update(entry=bundle["entry"][:8], total=8))
    server = mock([*map(patient, PEOPLE), *STAYS], faults=[faults.when(is_read, cut)])
    assert ids(read(server.url, stays, tmp_path)) == EVERY_STAY


def test_pieces_do_not_stop_at_a_count_that_is_capped(mock, stays, tmp_path):
    server = mock([*map(patient, PEOPLE), *STAYS], "a cap on counts too")
    assert ids(read(server.url, stays, tmp_path)) == EVERY_STAY


@pytest.mark.parametrize("fault", [faults.ignore("_lastUpdated"), faults.refuse("_sort")])
def test_a_search_that_cannot_be_divided_is_read_whole(mock, stays, fault, tmp_path):
    assert ids(read(mock([*map(patient, PEOPLE), *STAYS], faults=[fault]).url, stays, tmp_path)) == EVERY_STAY


@pytest.mark.parametrize(("later_results", "searches"), [(1, 1), (6, 12)])
def test_searches_are_joined_unless_that_brings_too_much(
    mock, tmp_path, monkeypatch, later_results, searches
):
    def taken(name, days):
        return result(f"{name}-{days}", "WBC_G_L", of=name, at=(ADMITTED[name] + timedelta(days)).isoformat())

    monkeypatch.setattr(reading, "JOINED_PER_SEARCH", 5)
    days = [1, *range(50, 50 + later_results)]
    server = mock([*map(patient, PEOPLE), *(taken(name, each) for name in PEOPLE for each in days)])
    assert ids(read(server.url, LABS, tmp_path)) == {f"{name}-1" for name in PEOPLE}
    assert sum(is_read(each.call) for each in server.log) == searches
    assert not any(b'"p3-50"' in path.read_bytes() for path in tmp_path.iterdir())

    server.store.put(taken("p3", 50) | {"effectiveDateTime": ADMITTED["p3"].isoformat()})
    assert "p3-50" in ids(read(server.url, LABS, tmp_path))


def test_a_joined_search_gives_what_it_passed_over_once_a_window_has_grown(mock, tmp_path):
    later = result("later", "WBC_G_L", of="p3", at=(ADMITTED["p3"] + timedelta(50)).isoformat())
    server = mock([*map(patient, PEOPLE), later])
    assert not read(server.url, LABS, tmp_path).resources
    longer = replace(LABS, windows=LABS.windows | {"p3": (ADMITTED["p3"], ADMITTED["p4"])})
    assert ids(read(server.url, longer, tmp_path)) == {"later"}


def test_one_count_shows_that_a_patient_was_changed_or_deleted(mock, tmp_path, monkeypatch):
    def night():
        answer = read(server.url, Request("people", "Patient", keys=frozenset(PEOPLE)), tmp_path)
        return {each.id: json.loads(each.json).get("gender") for each in answer.resources}

    monkeypatch.setattr(refresh, "SMALL_SERVER", 0)
    server = mock([*map(patient, PEOPLE)])
    first = night()
    server.log.clear()
    assert night() == first and sum("," in (each.call.param("_id") or "") for each in server.log) == 1
    server.store.put(patient("p2") | {"gender": "other"}, stamp="2021-01-01")
    assert night() == first | {"p2": "other"}
    del server.store.resources["Patient"]["p5"]
    assert night().keys() == set(PEOPLE) - {"p5"}


@pytest.mark.parametrize(("absent", "counted"), [([], []), (["x", "y"], ["x,y"])])
def test_only_the_ids_that_did_not_come_are_counted(mock, tmp_path, absent, counted):
    server, request = mock(map(patient, PEOPLE)), Request("people", "Patient", keys={*PEOPLE, *absent})
    assert ids(read(server.url, request, tmp_path, incremental=False)) == set(PEOPLE)
    counts = [each.call.param("_id") for each in server.log if faults.is_count(each.call)]
    assert list(filter(None, counts)) == counted


def test_an_id_that_is_counted_and_never_sent_is_noticed(mock, tmp_path):
    def drop(bundle):
        bundle["entry"] = [each for each in bundle.get("entry", ()) if each["resource"]["id"] != "p3"]

    server = mock(map(patient, PEOPLE), faults=[faults.edit(drop)])
    with pytest.raises(CohortError, match="do not agree with its own count"):
        read(server.url, Request("people", "Patient", keys=frozenset(PEOPLE)), tmp_path)


@pytest.mark.parametrize(("quirks", "asked"), [((), 20), (("plain references only",), 90)])
def test_versions_are_asked_for_unless_the_server_ignores_them(mock, tmp_path, monkeypatch, quirks, asked):
    monkeypatch.setattr(audit, "CENSUS", 0)
    people = [f"p{n}" for n in range(30)]
    server = mock([*map(patient, people), *(encounter(f"{each}-e", each) for each in people)], *quirks)
    read(server.url, Request("stays", "Encounter", patients=frozenset(people)), tmp_path)
    references = {value for each in server.log for value in (each.call.param("subject") or "").split(",")}
    assert sum("_history" in value for value in references) == asked


@pytest.mark.parametrize("concurrency", [1, 3])
def test_no_more_requests_are_under_way_than_the_site_allows(mock, monkeypatch, concurrency):
    under_way, widths = set(), []

    def watch(call, forward):
        under_way.add(threading.get_ident())
        widths.append(len(under_way))
        time.sleep(0.005)
        under_way.remove(threading.get_ident())
        return forward(call)

    monkeypatch.setattr(complete, "PIECE", 10)
    server = mock(flat(hospital(6)), faults=[watch])
    assert cohort_from(server.url, f"concurrency = {concurrency}") == everyone(6)
    assert max(widths) == concurrency


def test_work_that_waits_for_other_work_needs_no_free_thread():
    with closing(ThreadPool(1)) as pool:
        sums = pool.map(lambda n: sum(pool.map(abs, range(n))), range(6))
    assert sums == [0, 0, 1, 3, 6, 10]


def test_of_copies_from_several_searches_the_latest_is_kept(tmp_path):
    older, newer = (Entry("a", datetime(year, 1, 1, tzinfo=UTC), b"%d" % year) for year in (2020, 2021))
    answer = ResourceSet(tmp_path)
    for search, copy in enumerate([older, newer, older]):
        resources = ResourceSet()
        resources.add([copy, Entry("filtered", None, b"")])
        answer.update_with_kept(resources, str(search))
    assert list(answer) == [("a", b"2021", "1")] and len(answer) == 1 and answer.newest == newer.last_updated
    assert not any(tmp_path.iterdir())


def test_a_read_that_fails_leaves_no_resource_on_disk(mock, tmp_path):
    broken = faults.when(lambda call: call.param("patient") == "p5", faults.status(500))
    server = mock([*map(patient, PEOPLE), *STAYS], faults=[broken])
    with pytest.raises(CohortError, match="500"):
        read(
            server.url, REQUESTS["by patient"], tmp_path, retries=0, incremental=False, patients_per_search=1
        )
    assert not any(b"Patient/" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_kept_search_that_was_cut_short_is_read_again(mock, tmp_path):
    server, request = mock([*map(patient, PEOPLE), *STAYS], page_size=7), REQUESTS["by patient"]
    read(server.url, request, tmp_path)
    [kept] = [path for path in tmp_path.iterdir() if b"p3-e1" in path.read_bytes()]
    kept.write_bytes(kept.read_bytes()[: kept.stat().st_size // 2])
    assert ids(read(server.url, request, tmp_path)) == EVERY_STAY


def test_the_probes_that_are_sent_ahead_are_those_that_the_audit_needs(mock, monkeypatch):
    monkeypatch.setattr(audit, "CENSUS", 0)
    server = mock(flat(hospital(6)))
    assert cohort_from(server.url) == everyone(6)
    latest = [
        each.call.path
        for each in server.log
        if each.call.param("_sort") and each.call.param("_count") == "200"
    ]
    assert sorted(latest) == ["/fhir/Encounter", "/fhir/Observation"]
