"""What two nights, and Dagster beside the report, give away."""

import json
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from pipeline.analyses.samples import Origin
from pipeline.run import review, sharing
from pipeline.store.output import Output
from pipeline.store.runs import manifest
from pipeline.study.load import load_study
from pipeline.tables.collection import Tables
from tests import fhir
from tests.nights.hospital import patients
from tests.nights.test_assets import materialise
from tests.report.test_disclosure import files

pytestmark = pytest.mark.dagster
SHARED = ("report.html", "report", "summaries")


def is_carried(run):
    return manifest(run)["shared"]["carried_forward"]


def marked(run):
    """Whether the report says that it is out of date, and the shared files without that notice."""
    shared = files(run, *SHARED)
    shared["report.html"], notices = re.subn(rb'<p [^>]*id="out-of-date">.*\n', b"", shared["report.html"])
    assert notices == manifest(run)["shared"]["out_of_date"]
    return bool(notices), shared


def children(count):
    return {f"c{n}": fhir.history(f"c{n}", "C92.00", born="2018-01-01") for n in range(count)}


def test_the_shared_files_wait_for_five_patients_and_the_rest_is_current(hospital):
    hospital.people = patients(24)
    first = files(hospital.run(), *SHARED, "report-internal.html")
    internal = first.pop("report-internal.html")
    assert files(hospital.run(), *SHARED) == first and is_carried(hospital.latest)

    hospital.people |= patients(1, "new") | children(300)
    run = hospital.run()
    assert marked(run) == (True, first) and len(hospital.table("cohort")) == 25
    assert (run / "report-internal.html").read_bytes() != internal
    assert not re.search(r"\d", re.search(r'id="out-of-date">(.*)', (run / "report.html").read_text())[1])

    hospital.people |= patients(5, "new")
    is_out_of_date, released = marked(hospital.run())
    assert not is_out_of_date and released != first


def test_new_candidates_who_are_all_excluded_never_leave_a_report_that_looks_current(hospital):
    first = files(hospital.run(), *SHARED)
    hospital.people |= children(4)
    assert marked(hospital.run()) == (True, first)
    hospital.people |= children(300)
    assert not is_carried(hospital.run()) and "300 excluded" in (hospital.latest / "report.html").read_text()


def test_opt_outs_reviews_and_the_sites_own_settings_release_nothing(hospital):
    hospital.people, listed = patients(24), hospital.folder / "list.csv"
    first = files(hospital.run(), *SHARED)

    listed.write_text("p3")
    hospital.site = """
        mapping.patients.leave_out = "list.csv"
        review.share = 1
        operation.keep_runs = 9
        connection.requests_per_second = 3
        monitoring.acknowledged = ["input-age-2019"]
    """
    assert marked(hospital.run()) == (True, first) and len(hospital.table("cohort")) == 23

    sheet = pd.DataFrame({"patient_id": ["p0"], "diagnosis": ["AML"], "confirmed": ["yes"]})
    sheet.to_csv(hospital.folder / "sheet.csv", index=False)
    review.read_back(hospital.folder / "sheet.csv", Output.existing(hospital.out))
    listed.write_text("\n".join(f"p{n}" for n in range(4, 24)))
    hospital.site = 'mapping.patients.only = "list.csv"\nreview.share = 1'
    assert marked(hospital.run()) == (True, first) and len(hospital.table("cohort")) == 20

    listed.write_text("\n".join(f"p{n}" for n in range(5, 24)))
    assert not is_carried(hospital.run())


def test_a_review_alone_marks_the_report_and_another_analysis_releases(hospital, monkeypatch):
    hospital.site = "[review]\nshare = 1"
    first = files(hospital.run(), *SHARED)
    (hospital.folder / "sheet.csv").write_text("patient_id,diagnosis,confirmed\np0,AML,yes")
    review.read_back(hospital.folder / "sheet.csv", Output.existing(hospital.out))
    assert marked(hospital.run()) == (True, first)

    hospital.site = "[definition]\nadult_age = 20"
    assert not is_carried(hospital.run())
    monkeypatch.setattr(sharing, "version", lambda name: "99.0")
    assert not is_carried(hospital.run())


def test_dagster_shows_no_exact_count(hospital):
    hospital.people = patients(23)
    events = materialise(hospital.export()).get_asset_materialization_events()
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
        found = sharing.basis(
            context, Tables({"samples": samples, "decisions": samples.assign(excluded_at=None)})
        )
        return found.query("is_member")["fingerprint"].to_numpy()

    assert (fingerprints(3.0) == fingerprints(4.0)).tolist() == [True, False]


@pytest.mark.parametrize(
    "tonight",
    [{"visits": [1, None]}, {"visits at least": [None, 0]}, {"visits": [1, 3], "stays": [3, 2]}],
    ids=["unknown count", "range", "swapped"],
)
def test_a_change_to_one_patient_changes_their_fingerprint_alone(tonight):
    context = SimpleNamespace(origin=Origin(), study=load_study("lace"))
    before = pd.DataFrame({"patient_id": ["a", "b"], "ended_by": "event", "visits": [1, 2], "stays": 3})

    def fingerprints(samples):
        tables = Tables({"samples": samples, "decisions": samples.assign(excluded_at=None)})
        return sharing.basis(context, tables).query("is_member")["fingerprint"].to_numpy()

    assert (fingerprints(before) == fingerprints(before.assign(**tonight))).tolist() == [True, False]
