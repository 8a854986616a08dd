"""Later nights give what a full read would, for less."""

import json
from datetime import datetime, timedelta

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.search import reading, refresh
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from tests.fhir import PANEL, panel, patient, result
from tests.hapi.faults import edit, ignore, refuse, status, when
from tests.search.hospital import ids, read

ADMITTED = {f"p{n}": datetime.fromisoformat(f"{2000 + n}-06-10T09:00:00Z") for n in range(8)}
DATA = [
    each
    for name, at in ADMITTED.items()
    for each in (patient(name), *panel(name, at.isoformat(), without=list(PANEL)[2:]))
]
CODES = CodeSet.of_tokens(["6690-2", "777-3"])


def labs(*people, codes=CODES):
    windows = {name: (ADMITTED[name], ADMITTED[name] + timedelta(days=3)) for name in people or ADMITTED}
    return Request("labs", "Observation", codes=codes, patients=frozenset(windows), windows=windows)


def wbc(id, of="p1", value=1, **more):
    return result(id, "WBC_G_L", value, **{"of": of, "at": ADMITTED[of].isoformat()} | more)


def content(answer):
    return {each.id: json.loads(each.json) for each in answer.resources}


def is_read(call):
    """No count, and none of the audit's samples."""
    return call.param("_count") == "1000" and call.param("patient") and not call.param("_id")


def fetched(watched):
    """The results that travelled for their content, since the log was last cleared."""
    searches = [each for each in watched.log if each.call.param("combo-code") and is_read(each.call)]
    watched.log.clear()
    return {entry["resource"]["id"] for each in searches for entry in each.answer.json.get("entry", ())}


def clock_ahead(**span):
    def shift(bundle):
        now = datetime.fromisoformat(bundle["meta"]["lastUpdated"])
        bundle["meta"]["lastUpdated"] = (now + timedelta(**span)).isoformat()

    return edit(shift)


def uncommitted(id):
    """Hides a resource that has its stamp already, as an open transaction does."""

    def hide(call, forward):
        is_search = call.path.endswith("/Observation") and not call.param("_id")
        return forward(call.with_params([*call.params, ("identifier:not", id)]) if is_search else call)

    return hide


@pytest.fixture(params=["small server", "large server"])
def watched(request, hapi, proxy, monkeypatch):
    if request.param == "large server":
        monkeypatch.setattr(refresh, "SMALL_SERVER", 0)
    monkeypatch.setattr(reading, "JOINED_PER_SEARCH", 0)  # each patient has a search of their own
    hapi.hold(DATA)
    return proxy()


def test_only_what_changed_is_fetched(hapi, watched, tmp_path):
    def night():
        answer = read(watched.url, labs(), tmp_path / "state", overlap_minutes=0)
        assert content(answer) == content(read(hapi.url, labs(), tmp_path / "full", full=True))
        return fetched(watched)

    watched.faults.append(clock_ahead(seconds=2))
    assert len(night()) == 16
    assert night() == set()
    hapi.put(wbc("p1-6690-2", value=7), wbc("next-year", "p2", at="2003-01-01"))
    assert night() == {"p1-6690-2", "p1-777-3"}
    hapi.put(wbc("late"))
    assert night() == {"p1-6690-2", "late"}
    hapi.delete("Observation/p1-777-3")
    assert night() == {"p1-6690-2", "late"}
    assert night() == set()


def test_data_that_was_just_written_is_not_fetched_again_until_that_can_settle_it(watched, tmp_path):
    read(watched.url, labs(), tmp_path)
    for minutes, expected in ((0, 0), (11, 16), (12, 0), (1440, 0)):
        watched.log.clear()
        watched.faults[:] = [clock_ahead(minutes=minutes)]
        assert len(read(watched.url, labs(), tmp_path).resources) == 16
        assert len(fetched(watched)) == expected


@pytest.mark.parametrize("deleted", [[], ["Observation/p1-6690-2"]], ids=["alone", "with a deletion"])
@pytest.mark.parametrize(
    "later", [[], [refuse("_since")], [clock_ahead(days=1)]], ids=["soon", "no history", "a day"]
)
def test_a_commit_behind_the_cursor_is_found(hapi, watched, tmp_path, deleted, later):
    hapi.put(wbc("slow", identifier=[{"value": "slow"}]))
    hapi.put(wbc("quick"))
    watched.faults[:] = [uncommitted("slow")]
    assert "slow" not in ids(read(watched.url, labs("p1", "p2"), tmp_path))
    hapi.delete(*deleted)
    watched.faults[:] = later
    found = ids(read(watched.url, labs("p1", "p2"), tmp_path))
    assert "slow" in found and ("p1-6690-2" in found) != bool(deleted)


@pytest.mark.parametrize("fault", [ignore("_lastUpdated"), refuse("_lastUpdated"), refuse("_summary")])
def test_a_server_that_cannot_tell_is_read_in_full_with_a_note(hapi, watched, tmp_path, fault):
    read(watched.url, labs("p1"), tmp_path)
    watched.faults.append(fault)
    for value in (7, 8):
        hapi.put(wbc("p1-6690-2", value=value))
        answer = read(watched.url, labs("p1"), tmp_path)
        assert content(answer)["p1-6690-2"]["valueQuantity"]["value"] == value
        assert any("read in full" in note for note in answer.notes)


def test_an_interrupted_read_goes_on_where_it_stopped(watched, tmp_path):
    watched.faults[:] = [when(lambda call: call.param("patient") == "p3", status(500))]
    with pytest.raises(CohortError):
        read(watched.url, labs(), tmp_path, retries=1)
    before, watched.faults[:] = fetched(watched), []
    assert len(read(watched.url, labs(), tmp_path).resources) == 16
    assert len(before) >= 8 and len(fetched(watched) & before) <= 6  # three searches may have been under way


def test_what_cannot_be_trusted_is_read_again(watched, proxy, tmp_path):
    def fetched_by(server=watched, codes=CODES, **options):
        read(server.url, labs("p1", codes=codes), tmp_path, **options)
        return len(fetched(server))

    assert [fetched_by(), fetched_by(), fetched_by(full=True), fetched_by()] == [2, 0, 2, 0]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes().replace(b"12.5", b"99.9"))
    assert fetched_by() == 2
    assert fetched_by(codes=CODES | CodeSet.of_tokens(["787-2"])) == 2
    assert [fetched_by(), fetched_by(proxy())] == [2, 2]


def test_a_patient_who_is_no_longer_asked_for_leaves_the_private_state(watched, tmp_path):
    def state():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    read(watched.url, labs(), tmp_path)
    assert b"Patient/p3" in state() and {path.stat().st_mode & 0o77 for path in tmp_path.iterdir()} == {0}
    read(watched.url, labs("p1", "p2"), tmp_path)
    assert b"Patient/p3" not in state() and b"Patient/p2" in state()


def test_a_result_written_during_a_read_and_deleted_after_it_leaves(hapi, watched, tmp_path):
    def write_first(call, forward):
        hapi.put(wbc("fleeting"))
        return forward(call)

    def is_narrow(call):
        return call.param("patient") == "p1" and call.param("date")

    watched.faults[:] = [clock_ahead(days=1), when(is_narrow, write_first, times=1)]
    assert "fleeting" in ids(read(watched.url, labs(), tmp_path))
    hapi.delete("Observation/fleeting")
    assert "fleeting" not in ids(read(watched.url, labs(), tmp_path))
