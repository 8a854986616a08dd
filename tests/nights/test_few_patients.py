"""With a prediction every few hours, one patient has many. Nothing that is shared may single out a few patients.

The patients are synthetic. Each property is checked on whole runs, in every shared file and in Dagster's metadata.
"""

import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from pipeline.errors import CohortError
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.nights.test_sharing import SHARED, marked
from tests.nights.test_shown import Ui
from tests.report.test_disclosure import files

pytestmark = pytest.mark.dagster
STUDY = """
name = "pulse"
title = "The pulse, every six hours"
kind = "prediction"

[definition]
events.pulse = { resource = "Observation", codes = ["8867-4"], unit = "/min" }
index = { event = "admission", take = "every", after = "6h", repeat = "6h" }
inputs.last_pulse = { event = "pulse", take = "last", from = "-6h" }
inputs.results = { event = "pulse", take = "count", from = "-48h" }
criteria.adult = { title = "Adults", keep = "age >= 18" }
outcome = { name = "death", events = ["death"], within = "24h", follow_up = "stay" }

[model]
name = "Pulse"
format = "formula"
score = "last_pulse"
risk = "score / 500"
thresholds = [100]

[analysis]
resamples = 100
subgroups = ["sex"]
expected_auroc = 0.6
characteristics = true

[monitoring]
enabled = false

[mapping.patients]
leave_out = "opt-outs.csv"
"""
START = datetime(2020, 1, 1, tzinfo=UTC)
NAME = "MaryMajor"


def person(id, pulses, dies=False, unit="/min", **patient):
    """One stay, with a moment for each pulse."""

    def time(hours):
        return (START + timedelta(hours=hours)).isoformat()

    end = time(6 * len(pulses) + 3)
    results = [
        {
            "resourceType": "Observation",
            "id": f"{id}-{at}",
            "status": "final",
            "subject": fhir.ref("Patient", id),
            "code": fhir.concept("8867-4", "http://loinc.org"),
            "effectiveDateTime": time(6 * at + 1),
            "valueQuantity": {"value": int(pulse), "code": unit},
        }
        for at, pulse in enumerate(pulses)
    ]
    death = {"deceasedDateTime": end} if dies else {}
    return [fhir.patient(id, **patient, **death), fhir.encounter(f"{id}-e", id, time(0), end), *results]


def ward(seed):
    """80 adults, of whom 20 die: just enough for a verdict."""
    random, resources = np.random.default_rng(seed), []
    for n in range(80):
        pulses = random.normal(105 if n < 20 else 85, 15, random.integers(8, 16))
        resources += person(f"p{n}", pulses, n < 20, gender=["female", "male"][n % 2])
    return resources


class Night:
    """One run, with its shared files and all the metadata that Dagster shows of its assets."""

    def __init__(self, folder, resources, opt_outs="nobody", study=STUDY):
        source = fhir.write(folder / "export", resources)
        (folder / "study.toml").write_text(study)
        (folder / "opt-outs.csv").write_text(opt_outs)
        ui = Ui(lambda: Settings(folder / "out", str(source), str(folder / "study.toml")))
        ui.run()
        assert ui.result.success
        self.run = (folder / "out" / "latest").resolve()
        self.files = files(self.run, *SHARED)
        assert {name.rpartition(".")[2] for name in self.files} == {"html", "csv", "svg", "json"}
        events = ui.result.get_asset_materialization_events()
        self.shown = {event.asset_key.path[-1]: ui.shown(event.asset_key.path[-1]) for event in events}
        self.checks = [check.description for check in ui.result.get_asset_check_evaluations()]
        self.internal = (self.run / "report-internal.html").read_text()

    def rows(self, name):
        return list(csv.DictReader(io.StringIO(self.files[f"report/{name}.csv"].decode("utf-8-sig"))))

    @property
    def everything(self):
        return str([*self.files.values(), self.shown, self.checks])

    @property
    def without_paths(self):
        """A summary has a hash of its source's path, and Dagster shows the report's path and the extraction's id."""
        shared = {name: re.sub(rb'"origin": "\w+"', b"", content) for name, content in self.files.items()}
        return shared, {
            name: {
                key: value
                for key, value in shown.items()
                if key not in ("extraction", "published shared report")
            }
            for name, shown in self.shown.items()
            if name != "published_run"
        }


@pytest.mark.parametrize("seed", range(2))
def test_the_moments_of_a_few_patients_who_are_left_out_change_nothing_that_is_shared(tmp_path, seed):
    """82 patients round as 80 do."""
    moments = [135, np.random.default_rng(seed).integers(1, 300)][: seed + 1]
    children = [person(f"c{n}", [130] * count, born="2015-01-01") for n, count in enumerate(moments)]
    without = Night(tmp_path / "without", ward(seed))
    with_children = Night(tmp_path / "with", [*ward(seed), *(each for child in children for each in child)])
    assert f"{sum(moments)} excluded" in with_children.internal
    assert with_children.without_paths == without.without_paths


@pytest.mark.parametrize("seed", range(2))
def test_no_group_and_no_rest_gives_away_a_few_patients_of_a_third_sex(tmp_path, seed):
    random = np.random.default_rng(seed)
    others = [
        resource
        for n in range(1 + 3 * seed)
        for resource in person(f"o{n}", random.normal(120, 15, random.integers(40, 140)), gender="other")
    ]
    by_sex = STUDY.replace("[analysis]", '[analysis]\nby = "sex"')
    night = Night(tmp_path, [*ward(seed), *others], study=by_sex)
    assert "Sex: other" in night.internal and "Sex: other" not in night.everything

    # Only one group has figures, so its rest, like everyone less that group, holds the whole of the other sex.
    [group] = [row["Group"] for row in night.rows("subgroups") if row["Ward rounds"] or row["AUROC"]]
    assert {row["Group"].split()[1] for row in night.rows("fairness_death")} == {group}
    assert {name for name in night.files if name.endswith(".json")} == {
        "summaries/all.json",
        f"summaries/{group}.json",
    }
    inputs = {row["Input"]: row["All"] for row in night.rows("characteristics")}
    assert (inputs["Sex: female"], inputs["Sex: male"]) == ("40", "40")


def test_the_unscored_moments_and_the_unit_of_one_patient_are_not_shared(tmp_path):
    odd = person("odd", [90] * 30, unit=NAME)
    night = Night(tmp_path / "one", [*ward(0), *odd])
    assert NAME in night.internal and NAME not in night.everything
    scored = re.search(rb"the ([\d,]+) ward rounds that got a score", night.files["report.html"])[1]
    assert set(re.findall(rb"([\d,]+) ward rounds, of", night.files["report/flow.svg"])) == {scored}
    assert not re.search(r"\b30\b", json.dumps([night.rows("missingness"), night.checks]))

    many = [resource for n in range(5) for resource in person(f"odd{n}", [90] * 6, unit="beats")]
    assert "unknown unit: beats" in Night(tmp_path / "five", [*ward(0), *many]).files["report.html"].decode()


def test_a_run_that_stops_names_a_unit_only_if_five_patients_have_it(hospital):
    def message(patients):
        for n, resources in enumerate(hospital.people.values()):
            resources += [
                fhir.result(f"{n}-{at}-of-{patients}", "LDH_UI_L", unit=NAME, of=f"p{n}")
                for at in range(30 if n < patients else 0)
            ]
        with pytest.raises(CohortError, match="cannot be used") as raised:
            hospital.run()
        return str(raised.value)

    assert NAME not in message(4) and NAME in message(5)


def test_opt_outs_release_nothing_though_they_change_the_verdict(tmp_path):
    cases = [f"p{n}" for n in np.random.default_rng(0).permutation(20)[:5]]
    first = Night(tmp_path, ward(0))
    assert "Too few patients to judge the model" not in first.internal
    for opt_outs in (cases[:1], cases[:4]):
        night = Night(tmp_path, ward(0), "\n".join(opt_outs))
        assert marked(night.run) == (True, first.files)
        assert "Too few patients to judge the model" in night.internal
    is_out_of_date, released = marked(Night(tmp_path, ward(0), "\n".join(cases)).run)
    assert not is_out_of_date and b"Too few patients to judge the model" in released["report.html"]
