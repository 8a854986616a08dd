"""An alternative gives the samples that its definition would give as a study of its own, from one reading."""

import json
import tomllib
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pandas as pd
import pytest

from pipeline.fhir.files.cache import Cache
from pipeline.fhir.search.source import SearchSource
from pipeline.run import cohort
from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests.bulk.conftest import calls, eager, is_file, is_kick_off
from tests.compute import computed
from tests.fhir import concept, condition, encounter, history, panel, patient, ref, study_with, write
from tests.servers.hospital import FAST

STUDY = """
name = "falls"
title = "A fall after discharge"
kind = "prediction"
model = { name = "Score", format = "formula", score = "sodium + 10 * has_diabetes::INT" }
mapping.deaths = "all"

[definition]
events.result = { resource = "Observation", codes = ["2951-2"], unit = "mmol/L" }
events.diabetes = { resource = "Condition", icd10 = ["E11"] }
events.fall = { resource = "Condition", icd10 = ["W19"] }
index = { event = "discharge", take = "every" }
inputs.sodium = { event = "result", take = "min", from = "-2d" }
inputs.has_diabetes = { event = "diabetes", take = "any", hindsight = true }
criteria.old = { title = "Old", keep = "age >= 50" }
outcome = { name = "fall", events = ["fall"], within = "60d", follow_up = "last_contact" }
"""
POTASSIUM = 'events.potassium = { resource = "Observation", codes = ["2823-3"], unit = "mmol/L" }'
CHANGES = {
    "narrower": ['criteria.low = { title = "Low", keep = "sodium < 138" }'],
    "wider": ['criteria.old.keep = "age >= 30"'],
    "no_hindsight": ["inputs.has_diabetes.hindsight = false"],
    "longer_window": ['inputs.sodium.from = "-20d"'],
    "shorter_window": ['inputs.sodium.from = "-1d"'],
    "another_event": [POTASSIUM, 'inputs.sodium.event = "potassium"'],
    "another_code": ['events.fall.icd10 = ["W18"]'],
    "replaced_code": ['events.fall.icd10 = { replace = ["W18"] }'],
    "first": ['index.take = "first_eligible"'],
    "later": ['index.after = "1d"'],
    "longer_horizon": ['outcome.within = "120d"'],
    "data_end": ['outcome.follow_up = "data_end"'],
    "period": ["start = 2020-06-01"],
}


def time(days):
    return (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=days)).isoformat(timespec="seconds")


def observation(id, of, code, value, day):
    return {"resourceType": "Observation", "id": id, "status": "final", "subject": ref("Patient", of)} | {
        "code": concept(code, "http://loinc.org"),
        "effectiveDateTime": time(day),
        "valueQuantity": {"value": value, "code": "mmol/L"},
    }


def hospital(size=40):
    random = Random(0)
    for id in (f"p{number}" for number in range(size)):
        yield patient(id, f"{random.randint(1930, 1995)}-01-01")
        day = random.uniform(0, 200)
        for stay in (f"{id}-{number}" for number in range(random.randint(1, 4))):
            yield encounter(stay, id, time(day), time(day + 5))
            code, coded = random.choice(["E11", "W19", "W18", "J18"]), day + random.choice([1, 9])
            yield condition(f"{stay}-c", id, code, stay, time(day + 1), time(coded))
            for at in (-10, 0.5, 3.5, 4.5, 5.5):
                yield observation(f"{stay}-na{at}", id, "2951-2", random.randint(128, 148), day + at)
                yield observation(f"{stay}-k{at}", id, "2823-3", random.randint(3, 6), day + at)
            day += random.uniform(25, 150)


def with_alternatives(text, changes):
    tables = (
        f'[alternatives.{name}]\ntitle = "{name}"\n' + "".join(f"definition.{line}\n" for line in lines)
        for name, lines in changes.items()
    )
    return parse_study(tomllib.loads("\n".join([text, *tables])))


def run(study, source, out):
    return computed(study, Settings(out, str(source)), ["alternative_cohorts", "predictions"])


def scored(tables):
    return tables["samples"].drop(columns="encounter_id").merge(tables["predictions"])


def assert_as_on_their_own(study, tables, source, folder):
    for name, variant in study.variants.items():
        under = tables[f"samples_under_{name}"]
        pd.testing.assert_frame_equal(
            under, scored(run(variant, source, folder / name))[under.columns], obj=name
        )
        assert len(under) and not under.equals(scored(tables)[under.columns]), f"{name} changes nothing"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("falls"), with_alternatives(STUDY, CHANGES)
    source = write(folder / "source", hospital())
    return study, source, run(study, source, folder / "out")


def test_each_alternative_gives_what_it_would_as_a_study_of_its_own(files, tmp_path):
    study, source, tables = files
    assert_as_on_their_own(study, tables, source, tmp_path)


def test_the_main_study_is_the_same_without_them(files, tmp_path):
    study, source, tables = files
    plain = parse_study(tomllib.loads(STUDY))
    alone = run(plain, source, tmp_path)
    assert plain.definition_hash == study.definition_hash
    for name in ("events", "samples", "decisions", "data_quality"):
        pd.testing.assert_frame_equal(tables[name], alone[name])


def test_the_alternatives_of_a_diagnosis_study_give_what_they_would_on_their_own(tmp_path):
    early, late = history("early"), history("late")
    early[2]["onsetDateTime"] = "2019-05-20"
    resources = [*history("usual"), *early, *late[:3], *panel("late", "2019-06-12T10:00:00+02:00")]
    study, source = study_with(), write(tmp_path / "source", resources)
    tables = run(study, source, tmp_path / "out")
    assert_as_on_their_own(study, tables, source, tmp_path)
    assert {name: [*tables[f"samples_under_{name}"]["patient_id"]] for name in study.variants} == {
        "thirty_days": ["early", "late", "usual"],
        "first_day": ["usual"],
    }


def test_the_alternatives_of_an_early_warning_study_give_what_they_would_on_their_own(tmp_path):
    text = """
        name = "steps"
        title = "Steps"
        kind = "early-warning"
        definition.step_hours = 24
        definition.outcome = { type = "icd", codes = ["W19"] }
        definition.analytes.sodium = { title = "Sodium", unit = "mmol/L", required = false }
        mapping.analytes.sodium.codes = ["2951-2"]
        [model]
        name = "Lowest"
        format = "logistic"
        classes = ["diagnosis"]
        inputs = ["sodium_min"]
        fill = { sodium_min = 140 }
        coefficients.diagnosis = { intercept = 13, sodium_min = -0.1 }"""
    changes = {
        "longer": ["lookback_hours = 400"],
        "often": ["step_hours = 12"],
        "codes": ['outcome.codes = ["W18"]'],
    }
    study, source = with_alternatives(text, changes), write(tmp_path / "source", hospital(15))
    assert_as_on_their_own(study, run(study, source, tmp_path / "out"), source, tmp_path)


@pytest.mark.parametrize(
    ("change", "computed_again"),
    [
        ('definition.criteria.low = { title = "Low", keep = "sodium < 138" }', ["low", "samples"]),
        ("definition.inputs.has_diabetes.hindsight = false", ["inputs", "old", "samples"]),
        ('mapping.outcomes = "all"', ["candidates", "samples"]),
    ],
)
def test_what_an_alternative_does_not_change_is_not_computed_again(
    files, tmp_path, monkeypatch, change, computed_again
):
    study, usual, names = (
        parse_study(tomllib.loads(f'{STUDY}[alternatives.x]\ntitle = "X"\n{change}')),
        cohort.to_the_samples,
        [],
    )

    def noted(asset):
        return lambda context, tables: names.append(asset.name) or asset.compute(context, tables)

    def assets(of):
        return [
            type(asset)(**vars(asset) | {"compute": noted(asset)}) if of is not study else asset
            for asset in usual(of)
        ]

    monkeypatch.setattr(cohort, "to_the_samples", assets)
    tables = run(study, files[1], tmp_path / "out")
    assert names == computed_again
    assert_as_on_their_own(study, tables, files[1], tmp_path)


def test_no_file_is_parsed_again_for_another_event(files, tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "read_apart", lambda *_: pytest.fail("a pass of its own"))
    tables = run(with_alternatives(STUDY, {"x": CHANGES["another_event"]}), files[1], tmp_path)
    assert tables["samples_under_x"].equals(files[2]["samples_under_another_event"])


def test_a_server_gives_each_resource_once(files, mock, tmp_path, monkeypatch):
    changes = {
        name: CHANGES[name] for name in ("wider", "longer_window", "another_event", "later", "longer_horizon")
    }
    study, given, read = with_alternatives(STUDY + FAST, changes), Counter(), SearchSource.read

    def counted(source, request):
        answer = read(source, request)
        if request.type == "Observation":
            given.update(resource.id for resource in answer.resources)
        return answer

    monkeypatch.setattr(SearchSource, "read", counted)
    tables = run(study, mock([*hospital()]).url, tmp_path)
    assert set(given.values()) == {1}
    for name in ("samples", "events", *(f"samples_under_{name}" for name in changes)):
        pd.testing.assert_frame_equal(tables[name], files[2][name], obj=name)
    assert not [*tmp_path.rglob("answers*")]


def test_one_export_serves_them_all(files, hapi, proxy, tmp_path):
    hapi.hold([*hospital()])
    changes, front = {name: CHANGES[name] for name in ("wider", "another_event")}, proxy(eager)
    tables = run(with_alternatives(STUDY, changes), f"{front.url}/$export", tmp_path)
    assert len(calls(front, is_kick_off)) == 1
    assert set(Counter(call.path for call in calls(front, is_file)).values()) == {1}
    for name in (f"samples_under_{name}" for name in changes):
        pd.testing.assert_frame_equal(tables[name], files[2][name], obj=name)


@pytest.mark.parametrize("is_server", [False, True])
def test_an_alternative_that_cannot_be_worked_out_stops_nothing(files, mock, tmp_path, is_server):
    resources = [*hospital()]
    for resource in resources:
        if "-k4.5" in resource["id"]:
            resource["valueQuantity"] = "high"
    changes = {
        "malformed": CHANGES["another_event"],
        "absent": [
            'events.drug = { resource = "MedicationRequest", atc = ["N05"] }',
            'outcome.censor = ["drug"]',
        ],
        "narrower": CHANGES["narrower"],
    }
    source = mock(resources).url if is_server else write(tmp_path / "source", resources)
    tables = run(with_alternatives(STUDY + FAST, changes), source, tmp_path / "out")
    facts = tables.facts["alternative_cohorts"]
    assert "has no MedicationRequests" in facts["alternatives"]["absent"]["problem"]
    assert "Observation" in facts["alternatives"]["malformed"]["problem"] and "-k4.5" not in json.dumps(facts)
    assert not facts["steps"]["alternative_cohorts"]["checks"]["alternatives_computed"]["passed"]
    for name in ("samples", "samples_under_narrower"):
        pd.testing.assert_frame_equal(tables[name], files[2][name])
