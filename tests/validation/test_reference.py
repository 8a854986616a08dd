"""The authors' own figures, and those of R's pROC and glm, for the 1,410 published patients."""

import pandas as pd
import pytest

from pipeline.metrics.ranking import paired_delong
from tests.validation.patients import Written, study, validate

PARTS = {"auroc_delong_lower": ("auroc_delong", "lower"), "auroc_delong_upper": ("auroc_delong", "upper")}


@pytest.fixture(scope="module")
def french(reference_data):
    return pd.read_csv(reference_data / "aipal" / "patients.csv")


@pytest.fixture(scope="module")
def metrics(french):
    tables = [validate(study(), french, by)["metrics"] for by in ("site", "split")]
    return pd.concat(tables).query("group != 'all'").set_index(["group", "class", "metric"])


@pytest.fixture(scope="module")
def from_r(reference_data):
    return pd.read_csv(reference_data / "aipal" / "r_reference.csv")


def test_every_published_auroc(metrics, reference_data):
    published = pd.read_csv(reference_data / "aipal" / "published_auroc.csv")
    assert len(published) == 24
    for group, name, *expected in published.itertuples(index=False):
        found = metrics.loc[(group, name, "auroc_delong"), ["estimate", "lower", "upper"]]
        assert found.tolist() == pytest.approx(expected, abs=1e-6)


def test_every_figure_from_r(metrics, from_r):
    own = from_r[(from_r["group"] != "four_validation_sites") & ~from_r["metric"].str.startswith("paired")]
    assert len(own) == 105
    for group, name, metric, expected in own.itertuples(index=False):
        metric, column = PARTS.get(metric, (metric, "estimate"))
        assert metrics.loc[(group, name, metric), column] == pytest.approx(expected, abs=1e-6)


def test_the_paired_test_against_fibrinogen_alone(french, from_r):
    own = french[(french["split"] == "validation") & french["Fibrinogen_g_L"].notna()]
    found = paired_delong(
        (own["diagnosis"] == "APL").to_numpy(), own["p_APL"].to_numpy(), -own["Fibrinogen_g_L"].to_numpy()
    )
    z, p = from_r.loc[from_r["metric"].str.startswith("paired"), "value"]
    assert found["delong_z"].estimate == pytest.approx(z, abs=1e-6)
    assert found["delong_p"].estimate == pytest.approx(p, rel=1e-3)


def test_the_bundled_study_quotes_the_published_patients(french, metrics):
    published = study().analysis.published
    for key, cohort in published.cohorts.items():
        for name, quoted in cohort.auroc.items() if key != "essen" else ():
            row = metrics.loc[key, name, "auroc_delong"]
            assert quoted == pytest.approx(row[["estimate", "lower", "upper"]].tolist(), abs=5e-5)
            assert cohort.patients[name] == row["count"]
    converted = french.assign(
        MCHC_g_L=french["MCHC_g_L"].where(french["MCHC_g_L"] > 100, 10 * french["MCHC_g_L"])
    )
    shifts = validate(study(), converted)["characteristics"].query("metric == 'shift'")
    assert len(shifts) == 33 and shifts["estimate"].abs().max() < 1e-3


def test_values_in_another_unit_get_the_warning_that_score_gives(french, tmp_path):
    written = Written(tmp_path, french)
    for copy, count in (("report-internal", 234), ("report", 235)):
        answer = written.text(copy).partition("The cohort")[0]
        assert f"looks like g/dL ({count})." in answer and "--unit NAME=UNIT" in answer
