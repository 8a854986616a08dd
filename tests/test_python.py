"""`import fhir_cohort`, as a researcher uses it."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

import fhir_cohort
from assets.cli.main import app
from tests.fhir import history, site_file, write

ROOT = Path(__file__).parents[1]
STORED = ROOT / "fixtures" / "format-1"
TABLE = pd.DataFrame(
    {"truth": ["sepsis", "other"] * 20, "p_sepsis": [0.9, 0.1, 0.8, 0.2, 0.7, 0.3, 0.25, 0.05] * 5}
).rename_axis("patient_id")


def auroc(results):
    return results["metrics"].query("group == 'all' and metric == 'auroc'").set_index("class")["estimate"]


@pytest.mark.subprocess
def test_the_pages_cells_run_as_a_plain_script(tmp_path):
    cells = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())
    checks = """
assert len(auroc) == 3 and results.report.is_file() and stored == results and "synthetic" in repr(results)
assert evaluated.manifest["counts"]["rows"] == len(older) < len(patients) == results.manifest["counts"]["included"]
"""
    (tmp_path / "script.py").write_text("\n".join([*cells, checks]))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.subprocess
def test_a_users_own_pipeline_is_named_as_the_cause(tmp_path):
    (tmp_path / "pipeline.py").write_text("import fhir_cohort")
    done = subprocess.run([sys.executable, "pipeline.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "pipeline.py hides the package `pipeline`" in done.stderr


@pytest.mark.parametrize("name", ["run", "demo", "evaluate"])
def test_each_option_of_a_command_is_an_argument(name):
    options = {each.name for each in typer.main.get_command(app).commands[name].params}
    assert set(inspect.signature(getattr(fhir_cohort, name)).parameters) == options | {"progress"}


@pytest.mark.dagster
def test_a_run_is_published_and_one_that_stops_leaves_it_standing(tmp_path):
    source, site = write(tmp_path / "in", history("a") + history("b", born="2015-01-01")), site_file(tmp_path)
    first = fhir_cohort.run(source, tmp_path / "out", study=site)
    assert list(first["cohort"]["patient_id"]) == ["a"] and first.internal_report.is_file()
    write(source, history("a", "J18.9"))
    with pytest.raises(fhir_cohort.CohortError, match="no candidate"):
        fhir_cohort.run(source, tmp_path / "out", study=site)
    assert fhir_cohort.open_results(tmp_path / "out") == first


def test_a_dataframe_is_evaluated_and_its_results_stay_with_their_run(tmp_path):
    first = fhir_cohort.evaluate(TABLE, tmp_path, label="truth")
    turned = TABLE.assign(p_sepsis=(1 - TABLE["p_sepsis"]).mask(TABLE.index >= 32))
    second = fhir_cohort.evaluate(turned, tmp_path, label="truth")
    assert (auroc(first)["sepsis"], auroc(second)["sepsis"]) == pytest.approx((15 / 16, 1 / 16))
    assert "Rows with no probability, which are left out: 8." in second.remarks
    assert fhir_cohort.open_results(tmp_path, run=first.manifest["run_id"]) == first != second
    shutil.rmtree(first.folder)
    with pytest.raises(fhir_cohort.CohortError, match="keeps only its latest runs"):
        first["metrics"]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (TABLE, {}, "Give --label"),
        (TABLE, {"label": "diagnosis"}, "^The DataFrame has no column diagnosis"),
        (TABLE, {"label": "truth", "horizon": 30}, "go together"),
        (TABLE, {"label": "truth", "subgroup": "ward"}, "no column ward"),
        (TABLE.assign(p_sepsis=[0.5, "high"] * 20), {"label": "truth"}, "column p_sepsis, line 2 "),
        (TABLE[["truth", "truth"]], {"label": "truth"}, "two columns named truth"),
        ("absent.csv", {"label": "truth"}, "absent.csv cannot be read"),
    ],
)
def test_a_mistake_is_explained(tmp_path, table, arguments, message):
    with pytest.raises(fhir_cohort.CohortError, match=message):
        fhir_cohort.evaluate(table, tmp_path, **arguments)


def test_a_folder_of_the_first_format_opens_whole():
    results = fhir_cohort.open_results(STORED)
    assert {name: len(table) for name, table in results.items()} == {
        path.stem: len(pd.read_parquet(path)) for path in (STORED / "latest").glob("*.parquet")
    }
    assert fhir_cohort.open_results(STORED / "latest") == results and results.get("cohrot") is None
    with pytest.raises(KeyError, match=r"no table cohrot\. It has analytes, "):
        results["cohrot"]
    with pytest.raises(fhir_cohort.CohortError, match="has no run yesterday"):
        fhir_cohort.open_results(STORED, run="yesterday")
    with pytest.raises(fhir_cohort.CohortError, match="holds no results"):
        fhir_cohort.open_results(ROOT / "docs")
