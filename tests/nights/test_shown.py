"""What Dagster shows of a run: the filters, the figures, what became of it, and its report."""

import asyncio
import re

import dagster as dg
import pytest
from dagster._core.loader import LoadingContextForTest

from assets import history, reports
from assets.factory import build_definitions
from pipeline.errors import CohortError
from pipeline.report.disclosure import Disclosure
from pipeline.run import publish
from pipeline.run.context import study_of
from pipeline.store.output import Output
from pipeline.store.parquet import read_table
from pipeline.tasks.settings import Settings
from tests.nights.hospital import patients

pytestmark = pytest.mark.dagster


class Ui:
    """One study's runs in one Dagster instance, and what the UI would read of them."""

    def __init__(self, settings):
        self.settings, self.instance = settings, dg.DagsterInstance.ephemeral()
        self.group = study_of(settings()).name.replace("-", "_")

    @property
    def definitions(self):
        return build_definitions([self.settings()])

    def run(self, *names, job=None):
        """The run's tag."""
        selection = [dg.AssetKey([self.group, name]) for name in names] or None
        self.result = self.definitions.resolve_job_def(job or self.group).execute_in_process(
            asset_selection=selection, raise_on_error=False, instance=self.instance
        )
        return self.instance.get_run_by_id(self.result.run_id).tags["result"]

    def tick(self):
        sensor = self.definitions.resolve_sensor_def(f"{self.group}_published")
        for event in sensor(dg.build_sensor_context(instance=self.instance)).asset_events:
            self.instance.report_runless_asset_event(event)

    def shown(self, name):
        event = self.instance.get_latest_materialization_event(dg.AssetKey([self.group, name]))
        return {key: each.value for key, each in event.asset_materialization.metadata.items()}

    def checks(self):
        keys = [spec.key for asset in self.definitions.assets for spec in asset.check_specs]
        last = self.instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
        return {
            (key.asset_key.path[-1], key.name): asyncio.run(
                last[key].resolve_status(LoadingContextForTest(self.instance))
            ).name
            for key in keys
        }

    @property
    def report(self):
        return reports.stored(self.instance, self.group)


@pytest.fixture
def ui(hospital):
    return Ui(hospital.export)


@pytest.mark.parametrize(
    ("study", "filters"),
    [
        ("acute-leukaemia", {"inpatient": ["inpatient"], "adult": ["adult"], "earliest_labs": ["labs"]}),
        (
            "acute-kidney-injury",
            {
                "adult": ["adult"],
                "finished": ["finished"],
                "samples": ["before_outcome", "outcome_known"],
            },
        ),
        ("lace", {"adult": ["adult"], "priority_known": ["priority_known"], "coded": ["coded"]}),
    ],
)
def test_filters_and_figures_agree_with_the_published_tables(tmp_path, study, filters):
    ui, shared = Ui(lambda: Settings(tmp_path, study=study, demo=True)), Disclosure(5)
    assert ui.run() == "first"
    flow = (
        read_table(tmp_path / "latest", "attrition")
        .groupby("step")[["remaining", "excluded", "patients"]]
        .sum()
    )
    decisions = read_table(tmp_path / "latest", "decisions")
    assert any("removed because" in ui.shown(asset) for asset in filters)
    for asset, steps in filters.items():
        shown, left = ui.shown(asset), flow.loc[steps[-1]]
        if study == "acute-leukaemia":
            assert shown["kept"] == shown["dagster/row_count"] == shared.count(int(left["remaining"]))
            assert shown["removed"] == shared.count(int(flow.loc[steps, "excluded"].sum())) > 0
        else:  # a patient can have many stays
            assert shown["patients kept"] == shown["patients"] == shared.count(int(left["patients"]))
            removed = decisions.loc[decisions["excluded_at"].isin(steps), "patient_id"].nunique()
            assert str(shown["patients with any removed"]) == shared.rounded(removed)
            assert "dagster/row_count" not in shown
        assert "≤" not in shown.get("removed because", "")
    shown = ui.shown("metrics")
    exact = read_table(tmp_path / "latest", "metrics").query("metric == 'auroc' and group == 'all'")
    for name, estimate in zip(exact["class"], exact["estimate"], strict=True):
        assert 0 < abs(shown[f"AUROC, {name}" if len(exact) > 1 else "AUROC"] - estimate) < 0.005
        assert f"{estimate:.2f}" in shown["figures"].replace("\\", "")
    assert "synthetic" in shown["figures"]


def test_figures_of_a_few_patients_are_withheld(ui):
    ui.run()
    shown = ui.shown("metrics")
    assert not [key for key in shown if key.startswith("AUROC")]
    assert not re.search(r"AUROC.*\d", shown["figures"])


def test_every_run_says_whether_the_result_changed(ui, hospital):
    assert ui.run() == "first"
    assert "first published result" in (said := ui.shown("published_run")["result"]) and "entered" not in said
    assert ui.run() == "unchanged" and "has not changed" in ui.shown("published_run")["result"]
    hospital.people |= patients(11, "new")
    assert ui.run() == "changed"
    assert "In the cohort, 10 entered, ≤7 left and ≤7 changed." in ui.shown("published_run")["result"]
    hospital.site = "[analysis]\nmargin = 0.1"
    assert ui.run() == "changed" and "the study" in ui.shown("published_run")["result"]
    assert ui.report == (hospital.latest / "report.html").read_text()

    assert ui.run("metrics") == "not published" and history.STATUS in ui.shown("metrics")
    ui.run("site_summary", "report", "published_run")
    assert history.STATUS not in ui.shown("metrics")


@pytest.mark.parametrize("accepted_in", ["the UI", "the terminal"])
def test_a_held_back_runs_figures_are_marked_until_it_is_accepted(ui, hospital, accepted_in):
    hospital.people = patients(30)
    ui.run()
    first = ui.report
    hospital.people = patients(15)
    assert ui.run() == "held back" and ui.report == first
    computed = (
        ui.result.asset_materializations_for_node("acute_leukaemia__metrics")[0].metadata["figures"].value
    )
    ui.tick()
    for asset, note in (("metrics", "figures"), ("report", "The answer")):
        assert ui.shown(asset)[history.STATUS] == history.HELD_BACK
        assert ui.shown(asset)[note].startswith("**Held back")
    assert [key for key, state in ui.checks().items() if "FAILED" in state] == [
        ("published_run", "no_sudden_loss")
    ]

    if accepted_in == "the UI":
        assert ui.run(job="accept_acute_leukaemia") == "changed"
    else:
        publish.accept(Output.existing(hospital.out))
        ui.tick()
    assert history.STATUS not in ui.shown("metrics") and ui.shown("metrics")["figures"] == computed
    assert "operator accepted" in ui.shown("published_run")["result"]
    assert first != ui.report == (hospital.latest / "report.html").read_text()


def test_a_held_back_run_is_an_error_of_its_own(hospital):
    hospital.run()
    hospital.people = patients(5)
    with pytest.raises(publish.HeldBack):
        hospital.run()
    hospital.people = {"p": patients(1)["p0"][:1]}
    with pytest.raises(CohortError) as raised:
        hospital.run()
    assert not isinstance(raised.value, publish.HeldBack)


def test_a_broken_file_fails_one_check_with_its_cause_and_the_rest_are_skipped(hospital):
    settings = hospital.export()
    ui = Ui(lambda: settings)
    ui.run()
    with next((hospital.folder / "export").glob("*.ndjson")).open("a") as file:
        file.write('{"resourceType": "Condi')
    assert ui.run() == "not published"
    checks = ui.checks()
    [(asset, check)] = [key for key, state in checks.items() if "FAILED" in state]
    assert check == "complete" and checks["published_run", "no_sudden_loss"] == "SKIPPED"
    assert checks[asset, "understood"] == "SKIPPED"
    in_failed_run = [
        each.asset_entry.asset_key.path[-1]
        for each in ui.instance.get_asset_records()
        if each.asset_entry.last_run_id == ui.result.run_id
        and each.asset_entry.last_materialization.run_id != ui.result.run_id
    ]
    assert in_failed_run == [asset]
    [failed] = [each for each in ui.result.get_asset_check_evaluations() if not each.passed]
    assert "line" in failed.description and "failure.txt" in failed.description


def test_a_fault_that_is_not_the_sources_fails_no_check(hospital):
    settings = hospital.export()
    ui = Ui(
        lambda: Settings(settings.out, settings.source, settings.study, hospital.folder / "no-model.json")
    )
    ui.run()
    assert set(ui.checks().values()) == {"SKIPPED"}


def test_a_run_that_crashes_late_leaves_marked_figures_and_the_checks_that_ran(ui, monkeypatch):
    monkeypatch.setattr("pipeline.run.results.write_report", lambda *given: 1 / 0)
    ui.run()
    ui.tick()
    assert ui.shown("metrics")[history.STATUS] == history.UNPUBLISHED and ui.report is None
    states = ui.checks()
    assert {state for (asset, _), state in states.items() if asset == "published_run"} == {"SKIPPED"}
    assert {state for (asset, _), state in states.items() if asset == "input_events"} == {"SUCCEEDED"}


def test_the_checks_of_a_killed_run_are_skipped_too(ui):
    job = ui.definitions.resolve_job_def(ui.group)
    run = ui.instance.create_run_for_job(job)
    failure = ui.instance.report_run_failed(run)
    assert set(ui.checks().values()) == {"EXECUTION_FAILED"}
    context = dg.build_run_status_sensor_context("failure_alert", failure, ui.instance, run)
    ui.definitions.resolve_sensor_def("failure_alert")(context.for_run_failure())
    assert set(ui.checks().values()) == {"SKIPPED"}
