import re
from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest
from fhir.resources.R4B import get_fhir_model_class
from sklearn.linear_model import LogisticRegression

from pipeline.synthetic import demo
from pipeline.synthetic.leukaemia.hospital import ESSEN_COHORT, EXCLUDED, QUARTILES, TARGETS, cases, draw


@pytest.fixture(scope="module")
def everyone():
    return list(cases())


def test_every_resource_is_valid_fhir():
    for case in cases(size=120):
        for resource in case.resources:
            get_fhir_model_class(resource["resourceType"]).model_validate(resource)


def test_ids_are_unique_and_fit_for_hapi_and_no_reference_dangles(everyone):
    resources = [each for case in everyone for each in case.resources]
    names = {f"{each['resourceType']}/{each['id']}" for each in resources}
    assert len(names) == len(resources)
    assert all(re.fullmatch(r"[a-z][A-Za-z0-9-]{0,63}", each["id"]) for each in resources)
    assert set(re.findall(r"'reference': '([^']+)'", str(resources))) <= names


def test_it_includes_as_many_as_the_paper_and_someone_fails_each_rule(everyone):
    included = Counter(case.diagnosis for case in everyone if case.excluded_at is None)
    assert included == {"ALL": 104, "AML": 428, "APL": 13, "AA": 211, "MDS": 39, "CML": 36, "MCL": 18}
    assert {case.excluded_at for case in everyone} == {None, *EXCLUDED}


def test_the_seed_decides_everything():
    assert list(cases(30, seed=1)) == list(cases(30, seed=1)) != list(cases(30, seed=2))


@pytest.mark.parametrize(("diagnosis", "column"), [("ALL", 0), ("AML", 1), ("APL", 2)])
def test_values_follow_the_published_quartiles(diagnosis, column):
    random = Random(0)
    patients = pd.DataFrame(draw(diagnosis, random) for _ in range(4000))
    for name in ("age", "WBC_G_L", "MCV_fL", "Platelets_G_L", "Fibrinogen_g_L", "LDH_UI_L"):
        assert list(patients[name].quantile([0.25, 0.5, 0.75])) == pytest.approx(
            QUARTILES[name][column], 0.08
        )


def test_the_stand_in_is_the_fit_to_other_synthetic_patients():
    model, random = demo.demo_study().model, Random("stand-in")
    diagnoses = random.choices(TARGETS, [ESSEN_COHORT[name] for name in TARGETS], k=2000)
    patients = pd.DataFrame(draw(diagnosis, random) for diagnosis in diagnoses)
    values = patients.eval("Monocytes_percent = 100 * Monocytes_G_L / WBC_G_L")[list(model.inputs)]
    design = np.column_stack([np.ones(len(values)), (values - values.mean()) / values.std(ddof=0)])
    fit = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(design, diagnoses)
    logits = values.assign(intercept=1).dot(pd.DataFrame(model.coefficients))
    np.testing.assert_allclose(logits, fit.decision_function(design), atol=0.05)


def test_nothing_of_the_demo_passes_for_the_published_model():
    study = demo.demo_study()
    assert study.model.stand_in
    assert "AI-PAL" not in study.title + study.model.model_dump_json()
    assert study.analysis.claimed_auroc(study.model, "AML") is None
    assert study.hash == demo.demo_study("acute-leukaemia").hash


def test_the_hospital_is_written_once_and_again_after_an_upgrade(tmp_path, monkeypatch):
    study = demo.demo_study()
    first = demo.hospital(study, tmp_path)
    written = (first / "Patient.ndjson").stat().st_mtime_ns
    assert (demo.hospital(study, tmp_path) / "Patient.ndjson").stat().st_mtime_ns == written
    monkeypatch.setattr(demo, "_version", lambda study: "next")
    second = demo.hospital(study, tmp_path)
    assert list(tmp_path.iterdir()) == [second] != [first]
