"""Exports that HAPI makes anew for each test."""

import json
import time
from datetime import timedelta

import pytest
from pandas.testing import assert_frame_equal

from pipeline.errors import CohortError
from tests.bulk.conftest import EVERYTHING, HOSPITAL, Nights, calls, eager, is_kick_off, manifest
from tests.fhir import condition, history, ref, result, tables_from, tables_of
from tests.hapi.faults import when
from tests.hapi.proxy import Answer


def test_an_export_gives_the_tables_that_files_do(hapi, proxy, tmp_path):
    resources = history("a") + history("b", "C91.00") + history("child", born="2010-01-01")
    hapi.hold(resources)
    tables = tables_from(f"{proxy(eager).url}/$export", tmp_path)
    assert list(tables["cohort"]["patient_id"]) == ["a", "b"]
    for name, expected in tables_of(resources).items():
        assert_frame_equal(tables[name], expected, obj=name)
    assert [path.name for path in tmp_path.glob("work/source/*/*")] == ["finished"]


def test_a_group_gives_its_members_alone(hapi, proxy, nights):
    hapi.hold(HOSPITAL)
    assert set(nights.read(f"{proxy(eager).url}/Group/g/%24export", export_changes=True)) == {
        "a",
        "ea",
        "ca",
        "oa",
    }
    assert "Exported in full: only an unfiltered export" in nights.notes
    assert b"resourceType" not in nights.on_disk


def test_an_unknown_group_is_named_as_a_cause(hapi, nights):
    with pytest.raises(CohortError, match=r"started no export.*Group's id"):
        nights.read(f"{hapi.url}/Group/nobody/$export")


def test_hapi_reports_no_deletions_so_it_is_read_in_full(hapi, proxy, nights):
    hapi.hold(HOSPITAL)
    url = f"{proxy(eager).url}/$export"
    assert set(nights.read(url, export_changes=True)) == EVERYTHING
    hapi.delete("Condition/cb")
    assert set(nights.read(url, export_changes=True)) == EVERYTHING - {"cb"}
    assert "no list of deletions" in nights.notes


def test_changes_and_deletions_give_what_a_full_export_does(hapi, proxy, nights, tmp_path, monkeypatch):
    """The proxy adds the list of deletions that HAPI lacks."""
    monkeypatch.setattr("pipeline.fhir.bulk.files._OVERLAP", timedelta(0))
    hapi.hold(HOSPITAL)
    time.sleep(1)  # the cursor is in whole seconds
    gone = ["Observation/ob", "Condition/cb", "Encounter/eb", "Patient/b"]
    entries = [{"request": {"method": "DELETE", "url": each}} for each in gone]
    bundle = json.dumps({"resourceType": "Bundle", "type": "transaction", "entry": entries}).encode()
    front = proxy(
        eager,
        manifest(lambda content: content.update(deleted=[{"type": "Bundle", "url": f"{front.url}/deleted"}])),
        when(lambda call: call.path.endswith("/deleted"), lambda call, forward: Answer(body=bundle)),
    )
    url = f"{front.url}/$export"
    nights.read(url, export_changes=True)
    hapi.delete(*gone)
    hapi.put(condition("ca", "a", "I10", "ea"), result("late", "MCV_fL", of="a"))

    refreshed = nights.read(url, export_changes=True)
    assert calls(front, is_kick_off)[-1].param("_since") and "Only changes" in nights.notes
    assert nights.receipts[0].received == 2  # files of Conditions and Observations
    assert ref("Patient", "b")["reference"].encode() not in nights.on_disk
    assert set(refreshed) == {"a", "ea", "ca", "oa", "late"}
    (tmp_path / "other").mkdir()
    assert refreshed == Nights(tmp_path / "other").read(url)
    monkeypatch.setattr("pipeline.fhir.source._WEEK_RUNS", 2)
    assert nights.read(url, export_changes=True) == refreshed and "once a week" in nights.notes
