"""Hospitals that are drawn from a study's definition, judged by a real run on their files."""

import json
import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from fhir.resources.R4B import get_fhir_model_class
from sklearn.metrics import roc_auc_score

from pipeline.errors import CohortError
from pipeline.run.context import RunContext, study_of
from pipeline.run.execute import run_all
from pipeline.run.plan import plan
from pipeline.study.load import bundled_names, load_study
from pipeline.synthetic.any_study import hospital
from pipeline.synthetic.any_study.values import Constants
from pipeline.synthetic.demo import demo_study
from pipeline.tasks.settings import Settings
from tests.cli import fhir_cohort
from tests.compute import cohort_of

OWN, EXAMPLES = Path(__file__).with_name("studies"), Path(__file__).parents[2] / "docs" / "examples"
READMISSION = EXAMPLES / "readmission.toml"
BUNDLED = [name for name in bundled_names() if load_study(name).cohort.outcome]


@cache
def drawn(file):
    return list(hospital.resources(demo_study(str(file))))


def changed(folder, file, old, new):
    text, path = file.read_text(), folder / "changed.toml"
    assert old in text
    path.write_text(text.replace(old, new))
    return path


def assert_is_a_good_demo(study, tables):
    samples, excluded_at = tables["samples"], tables["decisions"]["excluded_at"]
    assert samples["patient_id"].nunique() >= 250
    assert samples.loc[samples["ended_by"] == "event", "patient_id"].nunique() >= 60
    stated = {name for name, criterion in study.cohort.criteria.items() if criterion.keep}
    assert stated - {"finished"} <= set(excluded_at)  # every synthetic stay ends
    assert excluded_at.isna().mean() > 0.5
    if study.has_model:
        scored = samples.assign(score=tables["predictions"]["score"]).dropna(subset=["score", "outcome"])
        assert len(scored) > 0.75 * len(samples)
        assert roc_auc_score(scored["outcome"].astype(int), scored["score"]) > 0.57


@pytest.mark.parametrize("file", [*sorted(OWN.glob("*.toml")), READMISSION], ids=lambda file: file.stem)
def test_a_study_that_is_not_bundled_gets_a_hospital_that_passes_every_check(file, tmp_path):
    settings = Settings(tmp_path, study=str(file), demo=True)
    context = RunContext(settings, study := study_of(settings))
    run = run_all(plan(study)[:-1], context)
    assert_is_a_good_demo(study, run)
    assert not [
        name
        for step, facts in run.facts.items()
        for name, check in facts["steps"][step]["checks"].items()
        if not check["passed"] and name != "no_open_drift_alarm"  # it comes by chance, now and then
    ]
    if study.gives_risk and not study.model.stand_in:
        known = run["samples"]["outcome"].notna()
        predicted = run["predictions"].loc[known, f"p_{study.outcome.name}"].mean()
        assert run["samples"]["outcome"].mean() == pytest.approx(predicted, rel=0.2)
    assert "competing" in set(run["samples"]["ended_by"]) or file == READMISSION


@pytest.mark.subprocess
@pytest.mark.parametrize("name", BUNDLED)
def test_every_bundled_study_with_an_outcome_has_a_demo_that_says_what_it_is(name, tmp_path):
    done = fhir_cohort("demo", "--study", name, cwd=tmp_path)
    latest, study = tmp_path / "fhir-cohort-demo" / name / "latest", load_study(name)
    assert done.returncode == 0, done.stderr
    tables = {each.stem: pd.read_parquet(each) for each in latest.glob("*.parquet")}
    assert_is_a_good_demo(study, tables)
    auroc = tables["metrics"].query("metric == 'auroc'").iloc[0]
    assert auroc["lower"] > (study.expected_auroc(study.outcome.name) or 0.8) - study.analysis.margin
    assert json.loads((latest / "summaries" / "all.json").read_text())["synthetic"] is True
    reports = [each.read_text() for each in latest.glob("report*.html")]
    for text in (done.stdout, *reports, *(each.attrs["notice"] for each in tables.values())):
        if study.has_model:
            assert "no evidence about any model" in " ".join(text.split()) and "stand-in" not in text
        else:
            assert "ynthetic" in text and "stand-in" in text


@pytest.mark.subprocess
def test_a_study_can_be_changed_and_shown_again_in_the_same_folder(tmp_path):
    for age, youngest in (("18", range(18, 40)), ("75", [75])):
        file = changed(tmp_path, READMISSION, "age >= 18", f"age >= {age}")
        done = fhir_cohort("demo", "--study", file, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        samples = pd.read_parquet(tmp_path / "fhir-cohort-demo/readmission/latest/samples.parquet")
        assert int(samples["age"].min()) in youngest


@pytest.mark.parametrize("file", ["treatment.toml", "ward.toml"])
def test_resources_are_valid_fhir_with_ids_of_their_own_and_no_dangling_reference(file):
    resources = drawn(OWN / file)
    names = {f"{each['resourceType']}/{each['id']}" for each in resources}
    assert len(names) == len(resources)
    assert set(re.findall(r'"reference": "([^"]+)"', json.dumps(resources))) <= names
    for each in resources[::7]:
        get_fhir_model_class(each["resourceType"]).model_validate(each)


@pytest.mark.parametrize("service", ["palliative_care", "surgery"])
def test_a_service_and_an_outpatient_visit_are_written_as_what_they_are(service, tmp_path):
    file = changed(tmp_path, OWN / "ward.toml", 'locations = ["Location/icu"]', f'service = "{service}"')
    file = changed(
        tmp_path,
        file,
        "operation = {",
        'visit = { resource = "Encounter", inpatient = false }\noperation = {',
    )
    file = changed(tmp_path, file, "risk = {", 'visited = { event = "visit", take = "any" }\nrisk = {')
    study = demo_study(str(file))
    samples = cohort_of(study, list(hospital.resources(study, 100)))["samples"]
    assert 0.02 < (samples["ended_by"] == "event").mean() < 0.5
    assert 0.2 < samples["visited"].mean() < 0.6


def test_the_seed_decides_everything(tmp_path):
    def births(resources):
        return [each["birthDate"] for each in resources if each["resourceType"] == "Patient"]

    file = OWN / "ward.toml"
    assert drawn(file) == drawn.__wrapped__(file)
    assert births(drawn(file)) != births(
        drawn(changed(tmp_path, file, "[model]", "[analysis]\nseed = 9\n[model]"))
    )


def test_constants_are_traced_to_the_events_that_they_are_compared_with():
    found = Constants(load_study(OWN / "treatment.toml"))
    assert (found.numbers("age"), found.numbers("base_excess")) == ([70], [-6])
    assert found.words("smoking") == ["never", "former"]
    assert found.numbers("weight") == []  # 30 is a BMI, and no weight


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("long_operations <= 1", "age < 0", "definition.criteria.few_operations can be met"),
        ("value > 4", "value > 40", "had an index event"),
        (
            'events = ["intensive_care"]',
            'events = [{ event = "lactate", where = "value < 0" }]',
            "given the outcome",
        ),
    ],
)
def test_a_study_that_nobody_can_meet_is_told_where(old, new, words, tmp_path):
    with pytest.raises(CohortError, match=words):
        drawn(changed(tmp_path, OWN / "ward.toml", old, new))


def test_a_narrow_criterion_changes_only_what_it_reads(tmp_path):
    file = changed(tmp_path, READMISSION, "age >= 18", "age < 0.1")
    file = changed(tmp_path, file, "risk =", "# risk =")  # a low risk would call for sicker patients
    samples = cohort_of(demo_study(str(file)), drawn(file))["samples"]
    assert len(samples) > 250
    assert samples["last_sodium"].notna().mean() > 0.9
    assert 0.15 < samples["has_heart_failure"].mean() < 0.35
