"""What Dagster shows of a run: the filters, the figures, what became of it, and where its report is."""

import re
from pathlib import Path

import dagster as dg
import pytest

from assets import published
from assets.deployment import build_definitions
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
        self.cursor = None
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
        result = sensor(dg.build_sensor_context(instance=self.instance, cursor=self.cursor))
        self.cursor = result.cursor or self.cursor
        for event in result.asset_events:
            self.instance.report_runless_asset_event(event)
        return result.asset_events

    def shown(self, name):
        event = self.instance.get_latest_materialization_event(dg.AssetKey([self.group, name]))
        return {key: each.value for key, each in event.asset_materialization.metadata.items()}

    def checks(self):
        """Whether each check passed that the last run reached."""
        evaluations = self.result.get_asset_check_evaluations()
        return {(each.asset_key.path[-1], each.check_name): each.passed for each in evaluations}

    def status(self, name):
        """What the asset's check `published` last said."""
        key = dg.AssetCheckKey(dg.AssetKey([self.group, name]), published.PUBLISHED_CHECK)
        last = self.instance.event_log_storage.get_latest_asset_check_execution_by_key([key])[key].evaluation
        assert last.passed == (last.description == published.PUBLISHED)
        return last.description

    def report(self, name):
        return Path(self.shown(name)["published shared report"]).read_text()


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
    assert [*ui.shown("report")][:2] == ["published shared report", "The answer"]
    assert "dagster/row_count" not in ui.shown("report")
    assert ui.report("report") == ui.report("published_run") == (hospital.latest / "report.html").read_text()
    assert ui.status("metrics") == ui.status("report") == published.PUBLISHED

    assert ui.run("metrics") == "not published" and ui.status("metrics") == published.UNPUBLISHED
    ui.run("site_summary", "report", "published_run")
    assert [type(each) for each in ui.tick()] == [dg.AssetCheckEvaluation] * 2 and not ui.tick()
    assert ui.status("metrics") == ui.status("report") == published.PUBLISHED


def test_a_run_from_the_command_line_is_shown_once_and_supersedes_the_figures(ui, hospital):
    assert not ui.tick()
    ui.run()
    folder = hospital.run().resolve()
    events = ui.tick()
    assert not ui.tick()
    marked = {event.asset_key.path[-1] for event in events if isinstance(event, dg.AssetObservation)}
    checks = {event.check_name for event in events if isinstance(event, dg.AssetCheckEvaluation)}
    assert {"adult", "metrics", "drift"} <= marked and {"complete", "no_open_drift_alarm"} <= checks
    assert ui.shown("published_run")["run"] == str(folder)
    assert ui.report("published_run") == (folder / "report.html").read_text()
    assert ui.status("metrics") == published.UNPUBLISHED


@pytest.mark.parametrize("accepted_in", ["the UI", "the terminal"])
def test_a_held_back_runs_figures_are_marked_until_it_is_accepted(ui, hospital, accepted_in):
    hospital.people = patients(30)
    ui.run()
    first = ui.report("report")
    hospital.people = patients(15)
    assert ui.run() == "held back" and ui.report("report") == first
    computed = (
        ui.result.asset_materializations_for_node("acute_leukaemia__metrics")[0].metadata["figures"].value
    )
    ui.tick()
    assert ui.status("metrics") == ui.status("report") == published.HELD_BACK
    assert [key for key, passed in ui.checks().items() if not passed] == [("published_run", "no_sudden_loss")]

    if accepted_in == "the UI":
        assert ui.run(job="accept_acute_leukaemia") == "changed"
    else:
        publish.accept(Output.existing(hospital.out))
    ui.tick()
    assert ui.status("metrics") == ui.status("report") == published.PUBLISHED
    assert ui.shown("metrics")["figures"] == computed
    assert "operator accepted" in ui.shown("published_run")["result"]
    assert first != ui.report("published_run") == (hospital.latest / "report.html").read_text()


def test_a_held_back_run_is_an_error_of_its_own(hospital):
    hospital.run()
    hospital.people = patients(5)
    with pytest.raises(publish.HeldBack):
        hospital.run()
    hospital.people = {"p": patients(1)["p0"][:1]}
    with pytest.raises(CohortError) as raised:
        hospital.run()
    assert not isinstance(raised.value, publish.HeldBack)


def test_a_broken_file_fails_one_check_with_its_cause(hospital):
    settings = hospital.export()
    ui = Ui(lambda: settings)
    ui.run()
    with next((hospital.folder / "export").glob("*.ndjson")).open("a") as file:
        file.write('{"resourceType": "Condi')
    assert ui.run() == "not published"
    [(asset, check)] = [key for key, passed in ui.checks().items() if not passed]
    assert check == "complete" and ("published_run", "no_sudden_loss") not in ui.checks()
    assert [each.step_key for each in ui.result.get_step_failure_events()] == [f"{ui.group}__{asset}"]
    ui.tick()
    assert ui.status("metrics") == published.PUBLISHED
    [failed] = [each for each in ui.result.get_asset_check_evaluations() if not each.passed]
    assert "line" in failed.description and "failure.txt" in failed.description


def test_a_fault_that_is_not_the_sources_fails_no_check(hospital):
    settings = hospital.export()
    ui = Ui(
        lambda: Settings(settings.out, settings.source, settings.study, hospital.folder / "no-model.json")
    )
    ui.run()
    assert not ui.result.success and not ui.checks()


def test_a_run_that_crashes_late_leaves_marked_figures_and_the_checks_that_ran(ui, monkeypatch):
    monkeypatch.setattr("pipeline.run.results.write_report", lambda *given: 1 / 0)
    ui.run()
    ui.tick()
    assert ui.status("metrics") == published.UNPUBLISHED
    assert not [asset for asset, _ in ui.checks() if asset == "published_run"]
    assert {passed for (asset, _), passed in ui.checks().items() if asset == "input_events"} == {True}
