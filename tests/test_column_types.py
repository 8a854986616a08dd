"""Every column that is written has a real type, and the same one on a full night as on an empty one."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import fhir_cohort
from pipeline.study.mapping import TableMapping
from pipeline.tables import schema
from pipeline.tasks.pooling import pool
from pipeline.tasks.score import score
from tests import fhir
from tests.bundled import patients, test_lace
from tests.early_warning import histories
from tests.pooling import sites
from tests.scoring.examples import PATIENT

REAL = (schema.TEXT, schema.TEXTS, schema.NUMBER, schema.COUNT, schema.FLAG, schema.DAY, schema.INSTANT)


def types_in(*files):
    found = {(path.stem, each.name): each.type for path in files for each in pq.read_schema(path)}
    assert found and {name: kind for name, kind in found.items() if kind not in REAL} == {}
    return found


def assert_same_types(*outs):
    """In the files, and in the DataFrames that Python is given."""
    full, sparse = map(fhir_cohort.open_results, outs)
    assert types_in(*full.folder.glob("*.parquet")) == types_in(*sparse.folder.glob("*.parquet"))
    one, other = (
        {(name, key): kind for name in each for key, kind in each[name].dtypes.items()}
        for each in (full, sparse)
    )
    assert one == other and [key for key, kind in one.items() if kind == "object"] == []


def as_children(resources):
    return [each | {"birthDate": "2015-01-01"} if "birthDate" in each else each for each in resources]


HOSPITALS = {
    "diagnosis": lambda: [
        each
        for n in range(12)
        for each in fhir.history(f"p{n}", ["C92.00", "C91.00"][n % 2], born=f"19{40 + n}-01-01")
    ],
    "acute-kidney-injury": lambda: [
        each for n in range(12) for each in histories.history(f"p{n}", {1: 1.0, 40: 1.0 + n % 2})
    ],
    "lace": lambda: patients.hospital(
        patients.numbered(test_lace.SCORES + test_lace.FATES, test_lace.history)
    ),
}


@pytest.mark.dagster
@pytest.mark.parametrize("name", HOSPITALS)
def test_a_run_that_includes_nobody_has_the_types_of_one_that_does(tmp_path, name):
    site = fhir.site_file(tmp_path)
    if name != "diagnosis":
        deaths = 'mapping.deaths = "all"' * (name == "lace")
        site.write_text(f'extends = "{name}"\nanalysis.resamples = 100\n{deaths}')
    for night, resources in {"full": HOSPITALS[name](), "empty": as_children(HOSPITALS[name]())}.items():
        results = fhir_cohort.run(
            fhir.write(tmp_path / f"{night}-in", resources), tmp_path / night, study=site
        )
        assert bool(results.manifest["counts"]["included"]) == (night == "full")
    assert_same_types(tmp_path / "full", tmp_path / "empty")


def test_evaluate_on_three_rows_has_the_types_that_it_has_on_many(tmp_path):
    table = sites.patients()
    for name, rows in {"many": table, "three": table.head(3)}.items():
        fhir_cohort.evaluate(rows, tmp_path / name, label="diagnosis")
    assert_same_types(tmp_path / "many", tmp_path / "three")


def test_pool_of_one_published_result_has_the_types_that_it_has_for_several(tmp_path):
    table = pd.DataFrame(
        {"site": [*"abcd"], "class": "AML", "auroc": [0.7, 0.8, 0.75, 0.9], "cases": 50, "controls": 80}
    )
    for name, rows in {"several": table, "one": table.head(1)}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        pool([tmp_path / f"{name}.csv"], tmp_path / name)
    assert_same_types(tmp_path / "several", tmp_path / "one")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_score_keeps_its_types_when_columns_are_empty(tmp_path, suffix):
    def scored(row):
        path, out = tmp_path / f"in.{suffix}", tmp_path / "out.parquet"
        getattr(pd.DataFrame([row]), "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
        score(fhir.study_with(), path, out, None, TableMapping())
        return types_in(out)

    row = PATIENT | {"ward": "North", "age": 60.5}
    assert scored(row) == scored(row | {"ward": None, "age": None})
