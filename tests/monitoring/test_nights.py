"""Monitoring as steps of a run, on FHIR."""

from datetime import UTC, date, datetime, timedelta

import pytest

from pipeline.synthetic.demo import demo_study
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.compute import computed
from tests.monitoring.patients import page_of


def run(settings, study):
    return computed(study, settings, ("predictions", "recalibration", "drift", "score_trend", "updating"))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run(Settings(tmp_path_factory.mktemp("demo"), demo=True), demo_study())


def test_the_demos_change_of_analyser_is_found_and_named(demo):
    alarms = demo["drift"].set_index(["kind", "subject"])
    assert {("calibration", "ALL"), ("input", "MCV_fL"), ("code", "MCHC_g_L"), ("unit", "MCHC_g_L")} <= set(
        alarms.index
    )
    assert set(alarms["factor_level"]) == {"Analyser B"}
    assert set(alarms["factor_changed_on"].map(lambda day: day.replace(day=1))) == {date(2021, 3, 1)}
    assert alarms.loc[("input", "MCV_fL"), "raised_on"] < alarms.loc[("calibration", "ALL"), "raised_on"]


def test_the_regression_blames_the_analyser_alone_and_updating_would_have_helped(demo):
    assert set(demo["score_factors"].query("factor_p_holm < 0.05")["factor"]) == {"analyser"}
    page = page_of(demo_study(), demo)
    assert "The model has got worse" in page
    assert "Updating would have restored" in page
    assert "SYN-DOC" not in page


def test_advice_on_cutoffs_rests_on_the_patients_since_the_analyser_changed(demo):
    figures = demo["recalibration"].set_index(["judged", "class", "metric"])
    scored = demo["samples"].merge(demo["predictions"].dropna(subset="p_AML")[["patient_id"]])
    since = scored[scored["at"] >= "2021-03-01"]
    assert figures.loc[("present", "all", "since_last_change"), "count"] == len(since) < len(scored) / 2
    assert (
        figures.loc[("apparent", "AML", "confident_cutoff"), "count"] == (since["diagnosis"] == "AML").sum()
    )


def alarms_when(folder, latest, last_admission):
    """Sixty weekly patients, then twelve within one day whose resources `latest` changes."""
    times = [last_admission - timedelta(weeks=week) for week in range(1, 61)]
    times += [last_admission - timedelta(hours=hour) for hour in range(12)]
    histories = [
        fhir.history(f"p{at}", admitted=time.isoformat(), born=f"{time - timedelta(days=20_000):%F}")
        for at, time in enumerate(times)
    ]
    resources = [
        each for at, history in enumerate(histories) for each in (latest(history) if at >= 60 else history)
    ]
    source = fhir.write(folder / "in", resources)
    drift = run(Settings(folder / "out", str(source)), fhir.study_with())["drift"]
    return set(zip(drift["kind"], drift["subject"], drift["level"], strict=True))


def without_ldh(history):
    return [each for each in history if not each["id"].endswith(fhir.PANEL["LDH_UI_L"][0])]


def test_a_missing_analyte_raises_an_alarm_though_its_patients_are_not_in_the_cohort(tmp_path):
    found = alarms_when(tmp_path, without_ldh, datetime(2020, 6, 1, tzinfo=UTC))
    assert found == {("missingness", "LDH_UI_L", "missing")}


def test_results_that_may_still_come_are_not_missing(tmp_path):
    assert alarms_when(tmp_path, without_ldh, datetime.now(UTC) - timedelta(hours=1)) == set()


def test_a_unit_that_cannot_be_converted_is_named(tmp_path):
    def in_seconds(history):
        [result] = (each for each in history if each["id"].endswith(fhir.PANEL["PT_percent"][0]))
        result["valueQuantity"]["code"] = "s"
        return history

    found = alarms_when(tmp_path, in_seconds, datetime(2020, 6, 1, tzinfo=UTC))
    assert found == {("unit", "PT_percent", "s"), ("missingness", "PT_percent", "missing")}


def test_the_demos_change_has_a_size_one_date_and_values_apart_from_codes(demo):
    page = page_of(demo_study(), demo, "report-internal")
    assert "Wrong confident diagnoses went from 6 of 141 to 24 of 63." in page
    assert (demo["drift"]["changed_on"] >= date(2021, 3, 1)).all()
    assert "No change shows in the values of MCHC." in page
