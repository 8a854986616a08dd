"""Each bundled score, from files of synthetic patients to its report."""

import pytest

from pipeline.tasks.settings import Settings
from tests.bundled import test_cha2ds2_vasc, test_kfre, test_lace, test_meld_na, test_news2, test_sepsis
from tests.bundled.patients import hospital, numbered, site
from tests.compute import computed, with_settings
from tests.fhir import write

EXAMPLES = {
    "lace": test_lace,
    "meld-na": test_meld_na,
    "news2": test_news2,
    "cha2ds2-vasc": test_cha2ds2_vasc,
    "kfre": test_kfre,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_run_scores_the_worked_examples_and_reports(tmp_path, name):
    own, study = EXAMPLES[name], with_settings(site(name), "analysis", resamples=100)
    source = write(tmp_path / "in", hospital(numbered(own.SCORES + own.FATES, own.history)))
    tables = computed(study, Settings(tmp_path / "out", str(source)), True)
    first = tables["predictions"].sort_values("at").drop_duplicates("patient_id").set_index("patient_id")
    found = [first.loc[f"p{n}", "score"] for n in range(len(own.SCORES))]
    expected = [float("nan") if each is None else each for _, each in own.SCORES]
    assert found == pytest.approx(expected, abs=1e-5, nan_ok=True)
    report = (tmp_path / "out" / "files" / "report.html").read_text(encoding="utf-8")
    assert not [
        facts for facts in tables.facts["alternative_cohorts"]["alternatives"].values() if facts["problem"]
    ]
    assert study.analysis.departures and study.analysis.departures in report
    assert all(each in report for each in (study.title, *(one.name for one in study.model.compare.values())))


def test_a_server_is_asked_for_every_diagnosis_of_a_stay(mock, tmp_path):
    """A stay whose only diagnosis is no comorbidity counts as coded, and one with none does not."""
    examples = [
        test_lace.history(id, codes=codes) for id, codes in {"a": ["J18.9"], "b": ["I50.9"], "c": []}.items()
    ]
    study = with_settings(site("lace"), "connection", requests_per_second=100_000)
    samples = computed(study, Settings(tmp_path, mock(hospital(examples)).url))["samples"]
    assert dict(zip(samples["patient_id"], samples["charlson"], strict=True)) == {"a": 0, "b": 2}


def test_a_server_gives_each_kind_of_culture_and_drugs_by_name(mock, tmp_path):
    by_name = {"code": {"text": "Blood culture"}, "drug": {"text": "Zosyn"}}
    examples = [
        test_sepsis.history("result", icu=(150, 160)),
        test_sepsis.history("report", kind="DiagnosticReport", **by_name),
        test_sepsis.history("order", kind="ServiceRequest", **by_name),
        test_sepsis.history("none", culture=None),
    ]
    study = with_settings(site("sepsis"), "connection", requests_per_second=100_000)
    samples = computed(study, Settings(tmp_path, mock(hospital(examples)).url))["samples"]
    cases = samples.groupby("patient_id")["outcome"].sum().to_dict()
    assert cases == {"result": 3, "report": 3, "order": 3, "none": 0}
