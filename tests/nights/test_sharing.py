"""What two nights, and Dagster beside the report, give away."""

import json
from types import SimpleNamespace

import dagster as dg
import pandas as pd
import pytest

from assets.graph import build_assets, group_of
from assets.resources import study_resource
from pipeline.analyses.samples import Origin
from pipeline.run import review, sharing
from pipeline.run.context import study_of
from pipeline.run.plan import plan
from pipeline.store.output import Output
from pipeline.store.runs import manifest
from pipeline.study.load import load_study
from tests import fhir
from tests.nights.hospital import patients
from tests.report.test_disclosure import files

pytestmark = pytest.mark.dagster
SHARED = ("report.html", "report", "summaries")


def is_carried(run):
    return manifest(run)["shared"]["carried_forward"]


def test_the_shared_files_wait_for_five_patients_and_the_rest_is_current(hospital):
    hospital.people = patients(24)
    first = files(hospital.run(), *SHARED, "report-internal.html")
    internal = first.pop("report-internal.html")
    children = {f"c{n}": fhir.history(f"c{n}", "C92.00", born="2018-01-01") for n in range(6)}
    hospital.people |= patients(1, "new") | children
    run = hospital.run()
    assert files(run, *SHARED) == first and len(hospital.table("cohort")) == 25
    assert (run / "report-internal.html").read_bytes() != internal
    hospital.people |= patients(5, "new")
    assert not is_carried(hospital.run()) and files(hospital.latest, *SHARED) != first


def test_an_opt_out_a_review_and_an_upgrade_release_at_once(hospital, monkeypatch):
    (hospital.folder / "list.csv").write_text("nobody")
    hospital.site = '[mapping.patients]\nleave_out = "list.csv"\n[review]\nshare = 1'
    hospital.run()
    (hospital.folder / "list.csv").write_text("p3")
    assert not is_carried(hospital.run())
    assert not hospital.table("shared_basis").query("is_member")["patient_id"].eq("p3").any()
    assert is_carried(hospital.run())

    sheet = pd.DataFrame({"patient_id": ["p0"], "diagnosis": ["AML"], "confirmed": ["yes"]})
    sheet.to_csv(hospital.folder / "sheet.csv", index=False)
    review.read_back(hospital.folder / "sheet.csv", Output.existing(hospital.out))
    assert not is_carried(hospital.run())

    monkeypatch.setattr(sharing, "version", lambda name: "99.0")
    assert not is_carried(hospital.run())


def test_dagster_shows_no_exact_count(hospital):
    hospital.people = patients(23)
    settings = hospital.export()
    study = study_of(settings)
    resources = {group_of(study): study_resource(settings, study)}
    events = dg.materialize(
        build_assets(study, plan(study)), resources=resources
    ).get_asset_materialization_events()
    shown = {each.asset_key.path[-1]: each.materialization.metadata for each in events}
    counts = {
        name: own["dagster/row_count"].value for name, own in shown.items() if "dagster/row_count" in own
    }
    assert counts["cohort"] == 25 and all(each % 5 == 0 and each >= 10 for each in counts.values())
    assert [shown["adult"][key].value for key in ("kept", "removed")] == [25, "≤7"]
    assert json.loads((hospital.latest / "manifest.json").read_text())["counts"]["included"] == 23


def test_a_further_day_of_follow_up_is_no_change():
    context = SimpleNamespace(origin=Origin(), study=load_study("lace"))

    def fingerprints(days):
        samples = pd.DataFrame({"patient_id": ["a", "b"], "ended_by": ["censored", "event"], "days": days})
        found = sharing.basis(context, {"samples": samples, "decisions": samples.assign(excluded_at=None)})
        return found.query("is_member")["fingerprint"].to_numpy()

    assert (fingerprints(3.0) == fingerprints(4.0)).tolist() == [True, False]
