import json
import stat

import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.store.output import Output
from pipeline.store.runs import all_runs
from tests import fhir
from tests.cli import fhir_cohort
from tests.nights.hospital import patients

PROMISED = ("decisions", "attrition", "cohort", "predictions", "metrics")


@pytest.mark.dagster
def test_a_run_is_whole_private_and_the_same_bytes_again(hospital):
    hospital.people = patients(15)
    first, second = hospital.run(), hospital.run()
    assert {f"{name}.parquet" for name in PROMISED} | {"report.html", "manifest.json"} <= {
        p.name for p in first.iterdir()
    }
    assert (first / "summaries" / "all.json").exists()
    for path in (path for path in first.rglob("*") if path.is_file() and path.name != "manifest.json"):
        assert path.read_bytes() == (second / path.relative_to(first)).read_bytes(), path.name
    for path in [hospital.out, first, *first.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o400)


@pytest.mark.dagster
def test_the_difference_says_who_entered_who_left_and_what_changed(hospital):
    hospital.run()
    hospital.people["p0"][2]["onsetDateTime"] = "2018-01-01"
    hospital.people["p1"][3]["valueQuantity"]["value"] = 25
    del hospital.people["p2"]
    hospital.people |= patients(1, "new")
    hospital.run()
    assert hospital.table("changes").drop(columns=["encounter_id", "at"]).fillna("").values.tolist() == [
        ["new0", "entered", "was no candidate", "", "", ""],
        ["p0", "left", "onset: the onset lies too long before admission", "", "", ""],
        ["p1", "changed", "", "Monocytes_percent", "4.0", "2.0"],
        ["p1", "changed", "", "WBC_G_L", "12.5", "25.0"],
        ["p2", "left", "no longer a candidate: withdrawn, recoded, merged or deleted", "", "", ""],
    ]


@pytest.mark.dagster
def test_a_deleted_patient_leaves_the_working_state(hospital):
    hospital.people |= patients(1, "deleted")
    hospital.run()
    del hospital.people["deleted0"]
    hospital.run()
    files = [path for path in (hospital.out / "work").rglob("*") if path.is_file()]
    texts = [
        pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else str(path.read_bytes())
        for path in files
    ]
    assert any("p11" in text for text in texts)
    assert not any("deleted0" in text for text in texts)


@pytest.mark.subprocess
def test_a_shrunken_cohort_waits_for_the_operator(hospital):
    first = hospital.run()
    hospital.people = patients(6)
    with pytest.raises(CohortError, match=r"held back.*fhir-cohort accept"):
        hospital.run()
    assert hospital.latest == first
    assert fhir_cohort("accept", "--out", hospital.out).returncode == 0
    assert (len(hospital.table("cohort")), len(hospital.table("changes"))) == (6, 6)
    assert "nothing to accept" in fhir_cohort("accept", "--out", hospital.out).stderr


@pytest.mark.dagster
def test_an_empty_cohort_publishes_null_metrics_but_replaces_no_patients(hospital):
    everyone, hospital.people = hospital.people, {"minor": fhir.history("minor", born="2010-01-01")}
    hospital.run()
    auroc = hospital.table("metrics").query("metric == 'auroc'")
    assert len(auroc) == 3 and auroc["estimate"].isna().all() and auroc["reason"].notna().all()
    nobody, hospital.people = hospital.people, everyone
    full, hospital.people = hospital.run(), nobody
    with pytest.raises(CohortError, match="empty"):
        hospital.run()
    assert hospital.latest == full


@pytest.mark.subprocess
def test_retention_spares_a_pinned_run(hospital):
    hospital.site = "[operation]\nkeep_runs = 1"
    cited = hospital.run()
    assert fhir_cohort("pin", "--out", hospital.out).returncode == 0
    hospital.run()
    last = hospital.run()
    assert all_runs(Output.existing(hospital.out)) == [cited, last]
    assert "pinned" in fhir_cohort("runs", "--out", hospital.out).stdout


@pytest.mark.subprocess
def test_a_folder_refuses_another_kind_of_run_and_a_newer_format(hospital):
    hospital.run()
    assert "holds the real runs" in fhir_cohort("demo", "--out", hospital.out).stderr
    marker = hospital.out / "fhir-cohort.json"
    marker.write_text(json.dumps({"format_version": 3}))
    with pytest.raises(CohortError, match=r"format 3.*Upgrade"):
        hospital.run()


@pytest.mark.dagster
def test_a_folder_of_something_else_is_left_alone(hospital):
    (hospital.out / "runs" / "1").mkdir(parents=True)
    with pytest.raises(CohortError, match="in use by something else"):
        hospital.run()
    assert [path.name for path in hospital.out.rglob("*")] == ["runs", "1"]
