"""LACE and MELD-Na on the MIMIC-IV demo, against a count made straight from its JSON, with no code of the engine.

The count shares only LACE's lists of ICD codes with the study, which it reads from the TOML file.
"""

import gzip
import json
import math
import tomllib
from collections import defaultdict
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests.compute import computed

ROOT, ZONE = Path(__file__).parents[2], ZoneInfo("America/New_York")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
WEIGHTS = [
    *(
        {"infarction": 1},
        {"peripheral_vascular": 1},
        {"cerebrovascular": 1},
        {"heart_failure": 2},
        {"hiv": 4},
    ),
    *({"lung_disease": 2}, {"kidney_disease": 2}, {"dementia": 3}, {"connective_tissue": 3}),
    {"diabetes": 1, "complicated_diabetes": 2},
    {"mild_liver_disease": 2, "severe_liver_disease": 4},
    {"cancer": 2, "metastases": 6},
]
CIRRHOSIS = {"icd10": ["K703", "K717", "K743", "K744", "K745", "K746"], "icd9": ["5712", "5715", "5716"]}
# Few of the patients have cirrhosis, so MELD-Na is also counted at every admission.
EVERYONE = {"index": {"take": "every"}, "criteria": {"cirrhosis": {"keep": "true"}}}


def instant(text):
    return datetime.fromisoformat(text)


def midnight(text, days=0):
    return datetime.combine(date.fromisoformat(text[:10]) + days * DAY, time(), ZONE)


def code(resource):
    return resource["code"]["coding"][0]["code"]


def target(reference):
    return reference["reference"].rpartition("/")[2]


class Chart:
    """One patient's resources."""

    def __init__(self, own):
        (self.patient,), self.own = own["Patient"], own
        self.stays, self.visits, by_id = [], [], {each["id"]: each for each in own["Encounter"]}
        for each in sorted(own["Encounter"], key=lambda each: instant(each["period"]["start"])):
            start, end = (instant(each["period"][key]) for key in ("start", "end"))
            kind = each["identifier"][0]["system"].rpartition("-")[2]
            if kind == "ed":
                self.visits.append((start, end))
            elif kind == "hosp" and self.stays and start <= self.stays[-1]["end"] + HOUR:
                self.stays[-1]["end"] = max(end, self.stays[-1]["end"])
            elif kind == "hosp":
                is_urgent = each["priority"]["coding"][0]["code"] in ("EM", "UR")
                source = each["hospitalization"]["admitSource"]["coding"][0]["code"]
                self.stays.append({"start": start, "end": end, "is_urgent": is_urgent, "source": source})
        # Some admissions came from the emergency room, and have no Encounter for it.
        self.visits += [
            (stay["start"], stay["start"])
            for stay in self.stays
            if stay["source"] == "EMERGENCY ROOM"
            and not any(
                came <= stay["start"] + HOUR and left >= stay["start"] - DAY for came, left in self.visits
            )
        ]
        self.diagnoses = []
        for each in own["Condition"]:
            encounter = by_id[target(each["encounter"])]
            top = by_id[target(encounter["partOf"])] if "partOf" in encounter else encounter
            system = each["code"]["coding"][0]["system"].rpartition("-")[2]
            self.diagnoses.append((instant(top["period"]["start"]), system, code(each)))
        self.died = None
        if day := self.patient.get("deceasedDateTime"):
            that_day = [
                each["end"] for each in self.stays if each["end"].astimezone(ZONE).date().isoformat() == day
            ]
            self.died = instant(day) if "T" in day else max(that_day, default=midnight(day, 1))

    def is_living_adult(self, at):
        born = date.fromisoformat(self.patient["birthDate"])
        return (at.date() - born).days >= 18 * 365.25 and not (self.died and self.died <= at)

    def has(self, lists, at):
        prefixes = {key: tuple(each.replace(".", "") for each in lists[key]) for key in ("icd10", "icd9")}
        return any(when <= at and own.startswith(prefixes[system]) for when, system, own in self.diagnoses)

    def last_result(self, item, start, at):
        found = [
            (instant(each["effectiveDateTime"]), each["valueQuantity"]["value"])
            for each in self.own["Observation"]
            if code(each) == item
            and "valueQuantity" in each
            and instant(each.get("issued", each["effectiveDateTime"])) <= at
        ]
        return max((each for each in found if start <= each[0] <= at), default=(None, None))[1]

    def procedure_days(self, prefixes):
        return {
            each["performedDateTime"] for each in self.own["Procedure"] if code(each).startswith(prefixes)
        }


def ending(at, days, events, censoring):
    """Of several at one instant, the outcome goes first."""
    ends = [(each, 0, "event") for each in events if each] + [(each, 2, "censored") for each in censoring]
    return min([(at + days * DAY, 1, "horizon"), *(each for each in ends if each[0] > at)])[2]


def lace(chart):
    lists = tomllib.loads((ROOT / "pipeline/study/bundled/lace.toml").read_text())["definition"]["events"]
    for stay in chart.stays:
        start, at = stay["start"], stay["end"]
        if not chart.is_living_adult(at) or not any(start - DAY <= each[0] <= at for each in chart.diagnoses):
            continue
        charlson = sum(
            max(weight * chart.has(lists[name], at) for name, weight in each.items()) for each in WEIGHTS
        )
        score = (
            [0, 1, 2, 3, 4, 4, 4, 5, 5, 5, 5, 5, 5, 5, 7][min((at - start).days, 14)]
            + 3 * stay["is_urgent"]
            + [0, 1, 2, 3, 5][min(charlson, 4)]
            + min(
                4,
                sum(start - 183 * DAY <= came < start - DAY and left < start for came, left in chart.visits),
            )
        )
        urgent, others = (
            [each["start"] for each in chart.stays if each["is_urgent"] is kind] for kind in (True, False)
        )
        yield at, score, ending(at, 30, [chart.died, *urgent], others)


def meld_na(chart, of_everyone=False):
    transplants = [midnight(each) for each in chart.procedure_days(("505", "0FY0"))]
    dialyses = chart.procedure_days(("3995", "5498", "5A1D", "3E1M39Z"))
    for stay in chart.stays:
        at = stay["start"] + DAY
        if (
            not chart.is_living_adult(at)
            or not (of_everyone or chart.has(CIRRHOSIS, at))
            or any(each <= at for each in transplants)
        ):
            continue
        results = [
            chart.last_result(item, stay["start"] - DAY, at) for item in ("50885", "50912", "51237", "50983")
        ]
        if None in results:
            continue
        bilirubin, creatinine, inr, sodium = (max(each, 1) for each in results)
        if (
            creatinine > 4
            or sum(at - 7 * DAY <= midnight(each) and midnight(each, 1) <= at for each in dialyses) >= 2
        ):
            creatinine = 4
        meld = min(
            40, round(9.57 * math.log(creatinine) + 3.78 * math.log(bilirubin) + 11.2 * math.log(inr) + 6.43)
        )
        deficit = 137 - min(max(sodium, 125), 137) if meld > 11 else 0
        yield (
            at,
            round(meld + 1.32 * deficit - 0.033 * meld * deficit),
            ending(at, 90, [chart.died], transplants),
        )
        if not of_everyone:
            return


@pytest.fixture(scope="module")
def folder(reference_data):
    return reference_data / "real-fhir" / "mimic-with-labs"


@pytest.fixture(scope="module")
def charts(folder):
    by_patient = defaultdict(lambda: defaultdict(list))
    for path in folder.glob("*.ndjson.gz"):
        for each in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            by_patient[target(each["subject"]) if "subject" in each else each["id"]][
                each["resourceType"]
            ].append(each)
    return {id: Chart(own) for id, own in by_patient.items()}


@pytest.mark.parametrize(
    ("name", "count", "changes"),
    [("lace", lace, {}), ("meld-na", meld_na, {}), ("meld-na", partial(meld_na, of_everyone=True), EVERYONE)],
)
def test_every_sample_has_the_counted_score_and_ending(folder, charts, tmp_path, name, count, changes):
    study = parse_study(
        {"extends": str(ROOT / "docs" / "examples" / f"mimic-{name}.toml"), "definition": changes}
    )
    tables = computed(study, Settings(tmp_path, str(folder)), ["predictions"])
    found = tables["samples"].merge(tables["predictions"][["patient_id", "at", "score"]])
    expected = sorted((id, *each) for id, chart in charts.items() for each in count(chart))
    assert {each[-1] for each in expected} >= {"event", "horizon"}
    assert (
        sorted(found[["patient_id", "at", "score", "ended_by"]].itertuples(index=False, name=None))
        == expected
    )
