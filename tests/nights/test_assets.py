"""The assets as the UI and the daemon use them."""

import os
import time
from collections import Counter

import dagster as dg
import pytest

from assets.automation import failure_message
from assets.deployment import build_definitions
from assets.factory import from_environment
from pipeline.errors import CohortError
from pipeline.run import context as run_context
from pipeline.run import execute
from pipeline.run.plan import plan
from pipeline.study.load import bundled_names, load_study
from tests.nights.hospital import patients

GROUP = "acute_leukaemia"
FILTERS = ["inpatient", "initial_diagnosis", "single_diagnosis", "onset", "study_period", "adult"]


def materialise(settings, *names, instance=None):
    job = build_definitions([settings]).resolve_job_def(GROUP)
    selection = [dg.AssetKey([GROUP, name]) for name in names] or None
    return job.execute_in_process(asset_selection=selection, raise_on_error=False, instance=instance)


@pytest.mark.dagster
def test_every_asset_is_described_and_every_table_has_rows_and_columns(hospital):
    settings = hospital.export()
    result = materialise(settings)
    shown = {
        event.asset_key.path[-1]: event.materialization.metadata
        for event in result.get_asset_materialization_events()
    }
    for name in [
        "patients",
        "encounters",
        "input_events",
        *FILTERS,
        "earliest_labs",
        "cohort",
        "predictions",
    ]:
        assert shown[name]["dagster/row_count"].value >= 10
        assert shown[name]["dagster/column_schema"].schema.columns
    assert {"metrics", "report", "published_run"} <= set(shown)
    assert all(spec.description for spec in build_definitions([settings]).resolve_all_asset_specs())
    checks = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
    assert all(
        checks[name] for name in ("complete", "onsets_documented", "units_convert", "columns_filled", "fresh")
    )


@pytest.mark.dagster
def test_small_counts_are_hidden_and_an_empty_column_fails_its_check(hospital):
    hospital.people, hospital.site = patients(3), '[columns.ward]\nresource = "Encounter"\npath = "location"'
    result = materialise(hospital.export())
    cohort = next(
        e.materialization
        for e in result.get_asset_materialization_events()
        if e.asset_key.path[-1] == "cohort"
    )
    assert "dagster/row_count" not in cohort.metadata
    check = next(each for each in result.get_asset_check_evaluations() if each.check_name == "columns_filled")
    assert result.success and not check.passed and "columns.ward" in check.description


@pytest.mark.dagster
def test_each_filter_can_be_materialised_alone_and_in_order_only(hospital):
    settings = hospital.export()
    assert materialise(settings, "patients", "encounters", "candidates").success
    assert "`study_period` has not been materialised" in failure_message(
        materialise(settings, "adult").all_events
    )
    for name in FILTERS:
        assert materialise(settings, name).success


@pytest.mark.dagster
def test_a_selection_with_gaps_runs_in_order(hospital):
    settings = hospital.export()
    assert materialise(settings).success
    names = ["inpatient", "onset", "adult", "cohort", "chart_review", "metrics", "report", "published_run"]
    events = materialise(settings, *names).get_asset_materialization_events()
    assert [event.asset_key.path[-1] for event in events] == names


@pytest.mark.dagster
def test_a_failed_rule_shows_as_a_check_and_blocks_later_runs_too(hospital):
    for resources in hospital.people.values():
        del resources[2]["onsetDateTime"]
    settings = hospital.export()
    assert [
        each.check_name for each in materialise(settings).get_asset_check_evaluations() if not each.passed
    ] == ["onsets_documented"]
    assert not materialise(settings, "study_period").success


@pytest.mark.dagster
def test_single_assets_never_mix_two_nights(hospital):
    first = hospital.run()
    hospital.people["p0"][3]["valueQuantity"]["value"] = 25
    settings = hospital.export()
    assert materialise(settings, "input_events", "earliest_labs", "cohort", "published_run").success
    assert hospital.latest != first and hospital.table("changes").empty
    second = hospital.latest
    assert materialise(settings, "patients").success
    assert not materialise(settings, "published_run").success
    assert "has changed" in failure_message(materialise(hospital.export(), "encounters").all_events)
    assert hospital.latest == second


@pytest.mark.dagster
def test_a_server_is_not_read_on_after_a_long_pause(hospital, monkeypatch):
    monkeypatch.setattr("pipeline.fhir.files.source.FileSource.version", lambda self: None)
    settings, then = hospital.export(), time.time() - (execute.MAX_PAUSE_HOURS + 1) * 3600
    assert materialise(settings, "patients").success
    os.utime(hospital.out / "work/steps/patients/stamp.json", (then, then))
    assert "hours ago" in failure_message(materialise(settings, "encounters").all_events)


@pytest.mark.dagster
def test_an_edited_study_needs_a_new_extraction(hospital):
    hospital.run()
    hospital.site = "[definition]\nadult_age = 60"
    assert "has changed since the extraction" in failure_message(
        materialise(hospital.export(), "adult").all_events
    )


@pytest.mark.dagster
def test_the_accept_job_publishes_the_held_run(hospital):
    hospital.run()
    hospital.people = patients(5)
    settings = hospital.export()
    assert not materialise(settings).success
    assert build_definitions([settings]).resolve_job_def(f"accept_{GROUP}").execute_in_process().success
    assert len(hospital.table("cohort")) == 5


def test_the_schedule_is_on_at_the_hour_and_zone_of_the_study(hospital):
    hospital.site = '[operation]\nhour = 4\ntime_zone = "Asia/Tokyo"'
    schedule = build_definitions([hospital.export()]).resolve_schedule_def(f"{GROUP}_nightly")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 4 * * *", "Asia/Tokyo")
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING


@pytest.mark.dagster
def test_an_old_run_fails_the_freshness_check_and_alerts_once(hospital, webhook, monkeypatch):
    hospital.run()
    sensor = build_definitions([hospital.export()]).resolve_sensor_def(f"{GROUP}_freshness")
    assert not sensor(dg.build_sensor_context()).asset_events
    later = time.time() + 27 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    stale = sensor(dg.build_sensor_context())
    assert [(each.check_name, each.passed) for each in stale.asset_events] == [("fresh", False)]
    sensor(dg.build_sensor_context(cursor=stale.cursor))
    assert [each["kind"] for each in webhook.received] == ["stale"]


@pytest.mark.dagster
def test_a_failed_run_under_the_daemon_alerts(hospital, webhook):
    hospital.people = {"p": patients(1)["p0"][:1]}
    settings, instance = hospital.export(), dg.DagsterInstance.ephemeral()
    result = materialise(settings, instance=instance)
    context = dg.build_run_status_sensor_context(
        "failure_alert", result.get_run_failure_event(), instance, result.dagster_run
    )
    build_definitions([settings]).resolve_sensor_def("failure_alert")(context.for_run_failure())
    assert [(each["study"], "no candidate" in each["message"]) for each in webhook.received] == [
        ("acute-leukaemia", True)
    ]


def test_dagster_dev_shows_the_demos_and_a_deployment_with_no_source_fails():
    demos = from_environment({"DAGSTER_IS_DEV_CLI": "1"})
    assert [each.demo for each in demos] == [True, True]
    definitions = build_definitions(demos)
    dg.Definitions.validate_loadable(definitions)
    for study in ("acute_leukaemia", "acute_kidney_injury"):
        own = {spec.key for spec in definitions.resolve_all_asset_specs() if spec.key.path[0] == study}
        assert definitions.resolve_job_def(study).asset_layer.selected_asset_keys == own
        groups = dg.AssetSelection.from_string(f'group:"{study}/*"')
        assert groups.resolve(definitions.resolve_asset_graph()) == own
    assert len(definitions.schedules) == 2
    for environment in ({}, {"DAGSTER_IS_DEV_CLI": "1", "FHIR_COHORT_OUT": "out"}):
        with pytest.raises(CohortError, match="FHIR_COHORT_SOURCE"):
            from_environment(environment)


@pytest.mark.parametrize("name", bundled_names())
def test_the_groups_are_few_and_small_and_lead_one_way(name):
    assets = plan(load_study(name))
    sizes = Counter(each.stage for each in assets)
    assert 5 <= len(sizes) <= 6 and max(sizes.values()) <= 15
    assert all(before.stage <= each.stage for each in assets for before in each.upstream(assets))


def test_each_study_of_a_deployment_has_its_own_folder_source_and_model(tmp_path):
    names = {
        "STUDY": "acute-leukaemia, acute-kidney-injury",
        "OUT": str(tmp_path),
        "SOURCE": "a",
        "MODEL": "m",
    }
    names["ACUTE_KIDNEY_INJURY_SOURCE"] = "b"
    deployment = from_environment({f"FHIR_COHORT_{name}": value for name, value in names.items()})
    assert [(each.out, each.source, each.model and str(each.model)) for each in deployment] == [
        (tmp_path, "a", "m"),
        (tmp_path / "acute-kidney-injury", "b", None),
    ]


def test_the_graph_has_every_dependency_and_its_stops_are_blocking_checks(hospital):
    definitions = build_definitions([hospital.export()])
    specs = {each.key.path[-1]: each for each in definitions.resolve_all_asset_specs()}
    before = {name: {each.asset_key.path[-1] for each in spec.deps} for name, spec in specs.items()}
    assert (before["adult"], before["metrics"]) == ({"study_period"}, {"predictions"})
    graph = definitions.resolve_asset_graph()
    for asset in (assets := plan(load_study(None))):
        ancestors = dg.AssetSelection.assets([GROUP, asset.name]).upstream().resolve(graph)
        assert {key.path[-1] for key in ancestors} > {other.name for other in asset.upstream(assets)}
    checks = {each.name: each.blocking for asset in definitions.assets for each in asset.check_specs}
    assert checks["complete"] and checks["no_sudden_loss"] and not checks["no_open_drift_alarm"]


@pytest.mark.dagster
def test_a_full_read_can_be_asked_for_in_the_run_config(hospital, monkeypatch):
    asked, opening = [], run_context.open_source
    monkeypatch.setattr(
        run_context, "open_source", lambda *given: asked.append(given[2].full) or opening(*given)
    )
    job = build_definitions([hospital.export()]).resolve_job_def(GROUP)
    for config in ({}, {"resources": {GROUP: {"config": {"full": True}}}}):
        result = job.execute_in_process(config, asset_selection=[dg.AssetKey([GROUP, "patients"])])
        assert str(hospital.out.parent) not in str(result.dagster_run.run_config)
    assert asked == [False, True]


@pytest.mark.dagster
def test_dagster_is_told_the_version_of_the_data_and_of_the_study(hospital):
    def versions():
        result = materialise(hospital.export(), "patients", "encounters")
        tags = (each.materialization.tags for each in result.get_asset_materialization_events())
        return [each[f"dagster/{name}_version"] for each in tags for name in ("data", "code")]

    first = versions()
    assert versions() == first
    hospital.people["p0"][0]["birthDate"] = "1950-01-01"
    assert [a == b for a, b in zip(versions(), first, strict=True)] == [False, True, True, True]
    hospital.site = "[definition]\nadult_age = 60"
    assert versions()[1] != first[1]
