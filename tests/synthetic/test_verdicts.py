import pandas as pd
import pytest

from pipeline.synthetic.demo import demo_study
from pipeline.synthetic.leukaemia.hospital import cases
from pipeline.synthetic.resources import write_ndjson
from tests.fhir import study_with, tables_from


@pytest.mark.parametrize(("study", "size", "seed"), [(demo_study, 849, 2), (study_with, 200, 7)])
def test_every_patient_gets_the_intended_verdict_and_values(tmp_path, study, size, seed):
    everyone = list(cases(size, seed))
    write_ndjson((each for case in everyone for each in case.resources), tmp_path / "in")
    tables = tables_from(tmp_path / "in", tmp_path / "out", study())

    verdicts = tables["decisions"].set_index("patient_id")["excluded_at"].fillna("included")
    assert verdicts.to_dict() == {case.patient_id: case.excluded_at or "included" for case in everyone}
    measured = [case for case in everyone if case.excluded_at in (None, "labs")]
    found = (
        tables["inputs"]
        .merge(tables["decisions"][["patient_id", "diagnosis"]])
        .set_index("patient_id")
        .loc[[case.patient_id for case in measured]]
    )
    assert list(found["diagnosis"]) == [case.diagnosis for case in measured]
    expected = pd.DataFrame([case.values for case in measured], found.index).astype(float)
    pd.testing.assert_frame_equal(found[expected.columns].astype(float), expected)
