"""The UI shows nothing as current that is not, and each filter states its rule."""

from dataclasses import replace
from pathlib import Path

import dagster as dg
import pytest

from assets.automation import failure_message
from assets.deployment import build_definitions
from assets.factory import from_environment
from assets.shards import Cluster
from pipeline.errors import CohortError
from pipeline.run import publish
from pipeline.store.output import Output
from pipeline.store.runs import manifest
from pipeline.tasks.settings import Settings
from tests.nights.hospital import patients
from tests.nights.test_assets import GROUP, materialise
from tests.nights.test_shown import Ui

FIRST = [dg.AssetKey([GROUP, "patients"])]


def alert(definitions, result, instance):
    context = dg.build_run_status_sensor_context(
        "failure_alert", result.get_run_failure_event(), instance, result.dagster_run
    )
    definitions.resolve_sensor_def("failure_alert")(context.for_run_failure())


@pytest.mark.parametrize(
    ("study", "edit", "asset", "words"),
    [
        (
            "acute-leukaemia",
            "",
            "earliest_labs",
            "from admission to 72 hours after it, and keeps patients who have",
        ),
        (
            "acute-leukaemia",
            "lab_hours_before = 6",
            "earliest_labs",
            "from 6 hours before admission to 72 hours",
        ),
        ("acute-leukaemia", "adult_age = 60", "adult", "aged 60 or more"),
        ("kfre", "", "reduced", "last_egfr < 60"),
        (
            "news2",
            "start = 2020-01-01",
            "candidates",
            "4 hours after each admission from 2020-01-01 on, and again",
        ),
        ("lace", "", "samples", "within 30 days"),
    ],
)
def test_a_filter_states_its_rule(tmp_path, study, edit, asset, words):
    (site := tmp_path / "site.toml").write_text(f'extends = "{study}"\n[definition]\n{edit}')
    specs = build_definitions([Settings(tmp_path, "export", str(site))]).resolve_all_asset_specs()
    [description] = (spec.description for spec in specs if spec.key.path[-1] == asset)
    assert words in description.replace("\\", "")


@pytest.mark.dagster
def test_a_run_stops_once_the_rules_on_show_are_old(hospital, webhook):
    environment, instance = {}, dg.DagsterInstance.ephemeral()
    on_show = build_definitions([hospital.export()], environment=environment)

    def run(edit):
        hospital.site = edit
        job = build_definitions([hospital.export()], environment=environment).resolve_job_def(GROUP)
        return job.execute_in_process(asset_selection=FIRST, raise_on_error=False, instance=instance)

    assert run("[analysis]\nmargin = 0.1").success
    stopped = run("[definition]\nadult_age = 60")
    assert not stopped.success and not stopped.get_asset_materialization_events()
    alert(on_show, stopped, instance)
    assert "Reload definitions" in webhook.received[0]["message"]
    environment.clear()  # as a reload does
    assert run("[definition]\nadult_age = 60").success


@pytest.mark.dagster
@pytest.mark.parametrize(("edit", "words"), [("adult_age", "Reload definitions"), ("adlut_age", "adlut_age")])
def test_an_edit_stops_no_other_study_of_the_same_run(hospital, webhook, edit, words):
    settings, environment = hospital.export(), {}
    text = 'name = "ward-b"\n' + Path(settings.study).read_text()
    (other := hospital.folder / "ward-b.toml").write_text(text)
    deployment = [settings, replace(settings, study=str(other), out=hospital.out / "ward-b")]
    on_show, instance = build_definitions(deployment, environment=environment), dg.DagsterInstance.ephemeral()
    other.write_text(f"definition.{edit} = 60\n{text}")
    job = build_definitions(deployment, environment=environment).resolve_implicit_global_asset_job_def()
    selection = [*FIRST, dg.AssetKey(["ward_b", "patients"])]
    result = job.execute_in_process(asset_selection=selection, raise_on_error=False, instance=instance)
    assert [event.asset_key for event in result.get_asset_materialization_events()] == FIRST
    alert(on_show, result, instance)
    assert [(sent["study"], words in sent["message"]) for sent in webhook.received] == [("ward-b", True)]


@pytest.mark.parametrize("cluster", [None, Cluster(1, 60)])
def test_an_edited_study_keeps_the_steps_that_a_run_from_the_ui_names(hospital, cluster):
    def steps():
        definitions = build_definitions([hospital.export()], cluster, environment)
        jobs = map(definitions.resolve_job_def, (GROUP, f"accept_{GROUP}"))
        return [sorted(map(str, job.graph.iterate_node_handles())) for job in jobs]

    environment = {}
    on_show = steps()
    hospital.site = "[monitoring]\nenabled = false"
    assert steps() == on_show
    environment.clear()
    assert steps() != on_show


@pytest.mark.dagster
def test_a_typo_fails_only_its_own_study(hospital, webhook):
    settings, instance = hospital.export(), dg.DagsterInstance.ephemeral()
    (broken := hospital.folder / "ward-b.toml").write_text('extends = "lace"\n[analysis]\nmargn = 0.1')
    variables = {"STUDY": f"{broken},{settings.study}", "SOURCE": settings.source, "OUT": str(hospital.out)}
    deployment = from_environment({f"FHIR_COHORT_{name}": value for name, value in variables.items()})
    definitions = build_definitions(deployment)
    assert definitions.resolve_job_def(GROUP).execute_in_process(asset_selection=FIRST).success
    assert Output.existing(hospital.out / "acute-leukaemia")  # it has not moved into the first study's folder
    [reminder] = (schedule.job for schedule in definitions.schedules if schedule.name.startswith("broken"))
    alert(definitions, reminder.execute_in_process(raise_on_error=False, instance=instance), instance)
    assert [(sent["study"], "margn" in sent["message"]) for sent in webhook.received] == [("ward-b", True)]
    with pytest.raises(CohortError, match="margn"):
        build_definitions(deployment[:1])


@pytest.mark.dagster
def test_a_step_that_is_run_again_after_a_repair_says_that_the_source_has_changed(hospital):
    for resources in hospital.people.values():
        del resources[2]["onsetDateTime"]
    settings = hospital.export()
    first = failure_message(materialise(settings).all_events)
    assert "onset" in first and failure_message(materialise(settings, "onset").all_events) == first
    hospital.people = patients(12)
    assert failure_message(materialise(hospital.export(), "onset").all_events).startswith(
        "The source has changed"
    )


@pytest.mark.dagster
def test_a_run_says_whether_it_read_everything(hospital):
    instance, settings = dg.DagsterInstance.ephemeral(), hospital.export()
    job = build_definitions([settings]).resolve_job_def(GROUP)
    for full in (False, True):
        config = {"resources": {GROUP: {"config": {"full": full}}}}
        result = job.execute_in_process(config, instance, asset_selection=FIRST)
        [event] = result.get_asset_materialization_events()
        assert event.materialization.metadata["read"].value.startswith("Everything") == full
        assert ("read" in instance.get_run_by_id(result.run_id).tags) == full


@pytest.mark.dagster
def test_the_reasons_of_a_filter_cover_everyone_whom_it_removed(hospital):
    hospital.people = patients(40)
    for number, resources in enumerate(list(hospital.people.values())[:30]):
        # The first 20 all lack one result, each with a few others. The last 10 each lack another.
        lacking = {0, 1 + number % 7, 1 + number // 7} if number < 20 else {1 + number % 8}
        results = [resource for resource in resources if resource["resourceType"] == "Observation"]
        for position in lacking:
            resources.remove(results[position])
    ui = Ui(hospital.export)
    ui.run(
        *["patients", "encounters", "candidates", "inpatient", "initial_diagnosis", "single_diagnosis"],
        *["onset", "study_period", "adult", "input_events", "earliest_labs"],
    )
    shown = ui.shown("earliest_labs")
    reasons = shown["removed because"].replace("\\", "")
    assert shown["removed"] == 30 and reasons.split("\n")[0].endswith("(20)")
    assert "too rare to be shown" in reasons and "Counts are rounded" in reasons


@pytest.mark.dagster
def test_a_held_back_run_gives_the_true_loss(hospital):
    hospital.people = patients(30)
    for id, resources in hospital.people.items():
        resources.append(resources[2] | {"id": f"{id}-again", "recordedDate": "2030-01-01"})
    assert manifest(hospital.run())["full_read"] is False
    hospital.people = dict(list(hospital.people.items())[10:])
    with pytest.raises(publish.HeldBack):
        hospital.run()
    objections = " ".join(publish.exact_objections(Output.existing(hospital.out)))
    assert "10 of 30 patients" in objections and "20 of 60 Conditions" in objections
