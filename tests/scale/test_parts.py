"""A hospital that is worked through in parts gives the tables of one that is held whole."""

from contextlib import closing

import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.hospital import LACE, hospital
from pipeline.errors import CohortError
from pipeline.run.context import RunContext
from pipeline.run.execute import execute
from pipeline.run.plan import cohort_plan
from pipeline.store.parquet import read_table
from pipeline.study.load import load_study
from pipeline.tasks.settings import Settings
from tests import fhir


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return hospital(150, 15_000)


@pytest.fixture
def in_parts(monkeypatch):
    def divide(cores=1):
        monkeypatch.setattr("pipeline.store.parts.ROWS_AT_ONCE", 1000)
        monkeypatch.setattr("pipeline.fhir.files.source.PARALLEL_ROWS", 0)
        monkeypatch.setattr("pipeline.fhir.files.source.FEW", 0)
        monkeypatch.setattr("pipeline.fhir.files.source.usable_cores", lambda: cores)
        monkeypatch.setattr("pipeline.fhir.files.fetch.DIGESTED_AT_ONCE", 500)
        monkeypatch.setattr("pipeline.fhir.files.shards.SHARD_BYTES", 100_000 if cores > 1 else 2**26)

    return divide


def files_of(study, source, out):
    assets = cohort_plan(study)
    with closing(RunContext(Settings(out, str(source)), study)) as context:
        for asset in assets:
            assert execute(asset, assets, context).stop is None
    return {path.stem: path for path in out.glob("work/steps/*/*.parquet")}


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=pytest.mark.subprocess)])
@pytest.mark.parametrize(
    "name, large", [(str(LACE), "events"), ("acute-kidney-injury", "steps")], ids=["lace", "kidney"]
)
def test_parts_give_the_same_tables(source, in_parts, tmp_path, name, large, cores):
    whole = files_of(load_study(name), source, tmp_path / "whole")
    in_parts(cores)
    parts = files_of(load_study(name), source, tmp_path / "parts")
    assert pq.read_metadata(whole[large]).num_row_groups == 1 < pq.read_metadata(parts[large]).num_row_groups
    assert parts.keys() == whole.keys()
    for table, path in whole.items():
        assert pq.read_schema(parts[table]) == pq.read_schema(path)
        assert_frame_equal(read_table(parts[table].parent, table), read_table(path.parent, table), obj=table)
    assert not list((tmp_path / "parts" / "work" / "steps" / ".scratch").iterdir())


def _stranger(of):
    subject = {"reference": f"https://other.example.org/fhir/Patient/{of}"}
    return fhir.result(f"x{of}", "LDH_UI_L", 555, status="corrected", subject=subject)


def test_what_needs_the_whole_answer_is_still_judged_on_it(in_parts, tmp_path):
    """Other servers' patients, later copies and malformed resources, where rows are made as the files are read."""
    in_parts()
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
