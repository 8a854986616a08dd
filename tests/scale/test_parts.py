"""A hospital that is worked through in parts gives the tables of one that is held whole."""

import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.hospital import LACE, hospital
from pipeline.errors import CohortError
from pipeline.study.load import load_study
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.compute import computed


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return hospital(150, 15_000)


@pytest.mark.parametrize("name", [str(LACE), "acute-kidney-injury"], ids=["lace", "kidney"])
def test_batches_and_threads_give_the_same_tables(source, tmp_path, monkeypatch, name):
    def tables(threads, rows):
        monkeypatch.setattr("pipeline.tables.database.usable_cores", lambda: threads)
        monkeypatch.setattr("pipeline.cohort.windows.ROWS_AT_ONCE", rows)
        return computed(load_study(name), Settings(tmp_path / str(threads), str(source)))

    whole, parts = tables(1, 10**6), tables(4, 1000)
    groups = [pq.read_metadata(each.places["inputs"]).num_row_groups for each in (whole, parts)]
    assert groups[0] == 1 < groups[1]
    for table in whole:
        assert_frame_equal(parts[table], whole[table], check_exact=True, obj=table)
    assert not list((tmp_path / "4" / "work" / "steps" / ".scratch").iterdir())


def _stranger(of):
    subject = {"reference": f"https://other.example.org/fhir/Patient/{of}"}
    return fhir.result(f"x{of}", "LDH_UI_L", 555, status="corrected", subject=subject)


def test_what_needs_the_whole_answer_is_still_judged_on_it(tmp_path):
    """Other servers' patients, later copies and malformed resources."""
    ours = [each for id in "abcd" for each in fhir.history(id, LDH_UI_L=300)]

    def values(name, *more):
        return list(
            fhir.tables_from(fhir.write(tmp_path / name, [*ours, *more]), tmp_path / f"{name}-out")["cohort"][
                "LDH_UI_L"
            ]
        )

    own = next(
        each
        for each in ours
        if each["id"].startswith("b") and each.get("valueQuantity", {}).get("value") == 300
    )
    later = own | {
        "meta": {"lastUpdated": "2024-01-01"},
        "valueQuantity": own["valueQuantity"] | {"value": 444},
    }
    assert values("one", _stranger("a"), later) == [300, 444, 300, 300]
    with pytest.raises(CohortError, match="own_bases"):
        values("three", *map(_stranger, "abc"))
    with pytest.raises(CohortError, match="issued is not a FHIR date"):
        values("odd", fhir.result("odd", "LDH_UI_L", of="a", issued="yesterday"))
