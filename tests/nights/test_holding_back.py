"""Whole runs that are held back, or must not be."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from assets import factory
from assets.automation import failure_message
from assets.cli.closing import show_closing
from pipeline.errors import CohortError
from pipeline.run import comparison, publish, review
from pipeline.store.output import Output
from pipeline.store.runs import manifest
from pipeline.study.load import load_study
from pipeline.synthetic.any_study.hospital import resources
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.early_warning import histories
from tests.nights.hospital import patients
from tests.nights.test_assets import materialise
from tests.prediction.hospital import STUDY
from tests.prediction.hospital import hospital as every_type


def without(people, first):
    return dict(list(people.items())[first:])


@pytest.mark.dagster
def test_losses_add_up_with_one_run_kept_until_one_is_accepted(hospital):
    everyone, hospital.site = patients(60), "[operation]\nkeep_runs = 1"
    for gone in (0, 4):
        hospital.people = without(everyone, gone)
        hospital.run()
    hospital.people = without(everyone, 8) | patients(20, "new")
    with pytest.raises(
        CohortError, match=r"held back.*10 of 60 patients have left the cohort \(10 no longer a candidate"
    ):
        hospital.run()
    assert publish.exact_objections(Output.existing(hospital.out))[0].startswith("8 of 60 patients")
    publish.accept(Output.existing(hospital.out))
    hospital.people = without(hospital.people, 4)
    hospital.run()
    assert len(hospital.table("cohort")) == 68


@pytest.mark.dagster
def test_an_export_whose_window_moves_on_is_held_back_only_when_it_also_shrinks(tmp_path):
    study = str(Path(__file__).parents[2] / "docs/examples/readmission.toml")
    everything = list(resources(load_study(study), 300))

    def run(first, last):
        """On an export in which each resource goes by its own date."""
        dated = [
            each
            for each in everything
            if first
            <= (each.get("issued") or each.get("recordedDate") or each.get("period", {}).get("end", ""))
            < last
        ]
        people = {each["subject"]["reference"] for each in dated}
        dated += [each for each in everything if f"Patient/{each['id']}" in people]
        return factory.run(Settings(tmp_path / "out", str(fhir.write(tmp_path / "in", dated)), study))

    run("2021-01", "2023-01")
    assert manifest(run("2021-07", "2023-07"))["since_previous_run"]["left"] > 30
    with pytest.raises(publish.HeldBack, match="samples have left"):
        run("2022-04", "2023-08")


@pytest.mark.parametrize("setting", ["leave_out", "only"])
@pytest.mark.dagster
def test_opt_outs_hold_no_run_back_even_when_the_source_deletes_them(hospital, setting):
    hospital.run()
    ids = list(hospital.people)
    (hospital.folder / "list.csv").write_text("\n".join(ids[:11] if setting == "leave_out" else ids[11:]))
    hospital.people, hospital.site = (
        without(hospital.people, 6),
        f'[mapping.patients]\n{setting} = "list.csv"',
    )
    hospital.run()
    assert list(hospital.table("cohort")["patient_id"]) == ["p11"]


@pytest.mark.dagster
def test_an_edited_definition_is_published_with_what_it_did(hospital, capsys):
    hospital.run()
    hospital.site = "[definition]\nadult_age = 74"
    new_rules = manifest(hospital.run())["new_rules"]
    assert new_rules["causes"] == ["The study's definition changed, in adult_age."]
    assert new_rules["flow"][0] == {"step": "adult", "group": "target", "before": 12, "after": 6}
    assert any(each["metric"] == "auroc" for each in new_rules["figures"])
    show_closing(hospital.latest, hospital.export())
    said = capsys.readouterr().out
    assert all(
        each in said for each in ("definition changed", "changed in the flow chart", "changed in the figures")
    )


@pytest.mark.parametrize("edit", ['[definition.labels.AML]\ntitle = "AML"', "[definition]\nonset_days = 16"])
@pytest.mark.dagster
def test_an_edit_does_not_let_lost_data_through(hospital, edit):
    hospital.run()
    hospital.people, hospital.site = without(hospital.people, 6), edit
    with pytest.raises(CohortError, match="held back"):
        hospital.run()


@pytest.mark.parametrize("cause", ["the new rules", "lost data"])
@pytest.mark.dagster
def test_the_first_night_after_an_upgrade(hospital, cause):
    shutil.copytree(fhir.CASES.with_name("format-1"), hospital.out, symlinks=True)
    hospital.people = patients(18)
    if cause == "lost data":
        hospital.people = without(hospital.people, 9)
        with pytest.raises(CohortError, match=r"held back.*10 of 20 Conditions"):
            hospital.run()
        return
    for own in list(hospital.people.values())[:9]:
        own[2]["code"]["coding"][0]["code"] += " A"
    facts = manifest(hospital.run())
    assert facts["counts"]["included"] == 9 and "upgraded" in facts["new_rules"]["causes"][0]
    assert "new_rules" not in manifest(hospital.run())


@pytest.mark.parametrize("lost", ["Conditions", "results"])
@pytest.mark.dagster
def test_early_warning_outcomes_that_vanish(tmp_path, lost):
    people = [
        each for n in range(24) for each in histories.history(f"p{n}", {1: 1.0, 30: 1.0 + n % 2}, end=50)
    ]
    codes = [fhir.condition(f"c{n}", f"p{n}", "A41.9", f"p{n}", histories.time(30)) for n in range(12)]
    people += [fhir.condition(f"d{n}", f"p{n}", "I10", f"p{n}", histories.time(30)) for n in range(24)]
    outcome = '[definition.outcome]\ntype = "icd"\nname = "AKI"\ncodes = ["A41"]' * (lost == "Conditions")
    (site := tmp_path / "site.toml").write_text(
        f'extends = "acute-kidney-injury"\n[analysis]\nresamples = 200\n{outcome}'
    )
    settings = Settings(tmp_path / "out", str(fhir.write(tmp_path / "in", people + codes)), str(site))
    factory.run(settings)
    gone = [f"p{n}-30" for n in range(12)] if lost == "results" else []
    fhir.write(tmp_path / "in", [each for each in people if each["id"] not in gone])
    with pytest.raises(CohortError, match=r"held back.* of 50 samples that had the outcome"):
        factory.run(settings)


@pytest.mark.dagster
def test_a_run_never_holds_a_step_that_is_older_than_its_inputs(hospital):
    hospital.site = "[review]\nshare = 1"
    first, settings = hospital.run(), hospital.export()
    assert materialise(settings, "chart_review").success and materialise(settings, "published_run").success
    (filled := hospital.folder / "filled.csv").write_text("patient_id,diagnosis,confirmed\np0,AML,yes")
    review.read_back(filled, Output.existing(hospital.out))
    assert materialise(settings, "chart_review").success
    refused = materialise(settings, "published_run")
    assert "`report` is older than `chart_review`" in failure_message(refused.all_events)
    assert materialise(settings, "report", "published_run").success
    assert (hospital.latest / "report-internal.html").read_text() != (
        first / "report-internal.html"
    ).read_text()


def test_a_key_that_an_upgrade_adds_to_a_table_is_no_edit():
    old = {"outcome": {"type": "icd", "codes": ["A41", "A40"]}}

    def is_edited(**outcome):
        new = {"outcome": {"type": "icd", "codes": ["A40", "A41"], **outcome}}
        return ("Condition", None) not in set(comparison.comparable(old, new))

    assert [is_edited(icd9=[]), is_edited(icd9=["038"]), is_edited(codes=["A41"])] == [False, True, True]


def test_a_study_that_is_now_judged_on_something_else_is_published_and_says_so(hospital):
    hospital.run()
    settings = hospital.export()
    fhir.write(hospital.folder / "export", every_type(6))
    (hospital.folder / "site.toml").write_text(STUDY.replace('"everything"', '"acute-leukaemia"'))
    assert manifest(factory.run(settings))["new_rules"]["causes"] == ["The study is of another kind now."]
    assert manifest(hospital.run())["new_rules"]["causes"] == ["The study is of another kind now."]


def test_a_column_named_outcome_is_no_outcome(hospital):
    hospital.site = '[review]\nshare = 1\n[columns.outcome]\nresource = "Encounter"\npath = "status"'
    sheet = pd.read_excel(hospital.run() / review.SHEET, engine="openpyxl")
    assert sheet["diagnosis"].value_counts().to_dict() == {"ALL": 4, "AML": 4, "APL": 4}
