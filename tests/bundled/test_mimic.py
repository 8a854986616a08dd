"""LACE, MELD-Na and HOSPITAL on the MIMIC-IV demo, against counts made from its JSON with no code of the engine.

The counts share only the Charlson lists with the studies, and read them from their files.
"""

import csv
import gzip
import json
import math
from collections import defaultdict
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests.compute import computed

ROOT, ZONE = Path(__file__).parents[2], ZoneInfo("America/New_York")
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
NOT_SCORED = -1
# Of the diseases in one entry, only the heavier counts.
WEIGHTS = [
    *({name: 1} for name in ("myocardial-infarction", "peripheral-vascular", "cerebrovascular")),
    *({name: 2} for name in ("heart-failure", "lung-disease", "kidney-disease")),
    *({name: 3} for name in ("dementia", "connective-tissue")),
    {"hiv": 4},
    {"diabetes": 1, "complicated-diabetes": 2},
    {"mild-liver-disease": 2, "severe-liver-disease": 4},
    {"cancer": 2, "metastases": 6},
]
CIRRHOSIS = {"icd10": ["K703", "K717", "K743-K746"], "icd9": ["5712", "5715", "5716"]}
OBSTETRIC = {"icd10": ["O", "Z37", "Z39"], "icd9": ["630-679", "V24", "V27"]}
PSYCHIATRIC = {"icd10": ["F20-F99"], "icd9": ["295-302", "306-316"]}
LIVER_RECIPIENT, ON_DIALYSIS = {"icd10": ["Z944"], "icd9": ["V427"]}, {"icd10": ["Z992"], "icd9": ["V451"]}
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


@cache
def charlson_list(name):
    lines = (ROOT / f"pipeline/study/bundled/lists/charlson-{name}.csv").read_text().splitlines()
    rows = list(csv.DictReader(lines[1:]))
    return {
        key: [row["code"].replace(".", "") for row in rows if row["system"] == key]
        for key in ("icd10", "icd9")
    }


def is_among(lists, system, written):
    ranges = (entry.split("-") for entry in lists[system])
    return any(ends[0] <= written[: len(ends[0])] <= ends[-1] for ends in ranges)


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
                self.stays[-1]["parts"].append(each)
            elif kind == "hosp":
                is_urgent = each["priority"]["coding"][0]["code"] in ("EM", "UR")
                source = each["hospitalization"]["admitSource"]["coding"][0]["code"]
                self.stays.append(
                    {"start": start, "end": end, "is_urgent": is_urgent, "source": source, "parts": [each]}
                )
        for stay in self.stays:
            # A patient who was only observed may have left from the emergency department.
            last = stay["parts"][-1]
            visits = [
                visit
                for visit in own["Encounter"]
                if visit.get("partOf", {}).get("reference") == f"Encounter/{last['id']}"
                and instant(visit["period"]["end"]) >= stay["end"] - HOUR
            ]
            stated = (part.get("hospitalization", {}).get("dischargeDisposition") for part in (last, *visits))
            disposition = next(filter(None, stated), None)
            stay["went_to"] = disposition and disposition["coding"][0]["code"]
            stay["services"] = {part["serviceType"]["coding"][0]["code"] for part in stay["parts"]}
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

    def diagnosed(self, since, at):
        return [
            (system, written) for when, system, written in self.diagnoses if (since or when) <= when <= at
        ]

    def has(self, lists, at, since=None):
        return any(is_among(lists, *diagnosis) for diagnosis in self.diagnosed(since, at))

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
    for stay in chart.stays:
        start, at = stay["start"], stay["end"]
        if (
            not chart.is_living_adult(at)
            or stay["went_to"]
            in ("ACUTE HOSPITAL", "CHRONIC/LONG TERM ACUTE CARE", "PSYCH FACILITY", "HOSPICE")
            or "PSYCH" in stay["services"]
            or chart.has(OBSTETRIC, at, start - DAY)
            # No diagnosis is ranked. This also holds of a stay that is not coded.
            or all(is_among(PSYCHIATRIC, *diagnosis) for diagnosis in chart.diagnosed(start - DAY, at))
        ):
            continue
        charlson = sum(
            max(weight * chart.has(charlson_list(name), at) for name, weight in each.items())
            for each in WEIGHTS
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
            or chart.has(LIVER_RECIPIENT, at)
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
            or chart.has(ON_DIALYSIS, at, at - 90 * DAY)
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


def hospital(chart):
    operated = {target(procedure["encounter"]) for procedure in chart.own["Procedure"]}
    for stay in chart.stays:
        start, at = stay["start"], stay["end"]
        if not chart.is_living_adult(at) or stay["went_to"] not in ("HOME", "HOME HEALTH CARE"):
            continue
        haemoglobin, sodium = (chart.last_result(item, start, at) for item in ("51222", "50983"))
        earlier = sum(start - 365 * DAY <= other["start"] < start for other in chart.stays)
        score = (
            NOT_SCORED
            if None in (haemoglobin, sodium)
            else (haemoglobin < 12)
            + 2 * ("OMED" in stay["services"])
            + (sodium < 135)
            + any(part["id"] in operated for part in stay["parts"])
            + stay["is_urgent"]
            + [0, 0, 2, 2, 2, 2, 5][min(earlier, 6)]
            + 2 * (at - start >= 5 * DAY)
        )
        # Death takes the place of censoring.
        ended_by = ending(at, 30, [other["start"] for other in chart.stays], filter(None, [chart.died]))
        yield at, score, "competing" if ended_by == "censored" else ended_by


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
    [
        ("hospital", hospital, {}),
        ("lace", lace, {}),
        ("meld-na", meld_na, {}),
        ("meld-na", partial(meld_na, of_everyone=True), EVERYONE),
    ],
)
def test_every_sample_has_the_counted_score_and_ending(folder, charts, tmp_path, name, count, changes):
    study = parse_study(
        {"extends": str(ROOT / "docs" / "examples" / f"mimic-{name}.toml"), "definition": changes}
    )
    tables = computed(study, Settings(tmp_path, str(folder)), ["predictions"])
    found = (
        tables["samples"]
        .merge(tables["predictions"][["patient_id", "at", "score"]])
        .fillna({"score": NOT_SCORED})
    )
    expected = sorted((id, *each) for id, chart in charts.items() for each in count(chart))
    assert {each[-1] for each in expected} >= {"event", "horizon"}
    assert set(found[["patient_id", "at", "score", "ended_by"]].itertuples(index=False, name=None)) == set(
        expected
    )
    assert len(found) == len(expected)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lace", "No change that matters shows in the values of the inputs"),  # too few cases for the results
        ("meld-na", "the stays of fewer than 5 patients"),  # why the flow chart starts under the 272 stays
    ],
)
def test_the_report_on_a_hundred_patients_says_what_it_cannot_count(folder, tmp_path, name, words):
    study = parse_study({"extends": str(ROOT / "docs" / "examples" / f"mimic-{name}.toml")})
    computed(study, Settings(tmp_path, str(folder)), True)
    assert words in (tmp_path / "files" / "report.html").read_text()
