"""Stays, visits and deaths in the forms that hospitals write them, from files and from a real server.

The patients are synthetic. Times are hours from 1 March 2024.
"""

import json
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.scoring.predict import formula_outputs
from pipeline.study.load import load_study, parse_study
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.bundled.patients import DAY, diagnosed, hospital, observed, performed
from tests.compute import computed
from tests.early_warning.histories import ZERO, stay, time
from tests.fhir import concept, patient

RECORDS = Path(__file__).parents[2] / "fixtures" / "records"
HL7, SNOMED = "http://terminology.hl7.org/CodeSystem/", "http://snomed.info/sct"
GERMAN, EPIC = "http://fhir.de/CodeSystem/dkgev/", "urn:oid:1.2.840.114350.1.13.999.2.7.10.698084."
NUBC = "https://www.nubc.org/CodeSystem/PatDischargeStatus"


@pytest.fixture(params=["files", "hapi"])
def server(request):
    return None if request.param == "files" else request.getfixturevalue("hapi")


@pytest.fixture
def read(server, tmp_path):
    """Gives the tables that a study makes of some histories."""
    numbers = count()

    def tables(study, histories):
        folder, resources = tmp_path / str(next(numbers)), hospital(histories)
        source = server.hold(resources) if server else fhir.write(folder / "in", resources)
        return computed(study, Settings(folder / "out", str(source)))

    return tables


@pytest.fixture
def read_record(read):
    def tables(name, study=None):
        lines = (RECORDS / name / "export" / "all.ndjson").read_text().splitlines()
        return read(study or load_study(RECORDS / name / "site.toml"), [map(json.loads, lines)])

    return tables


def study(events=None, inputs=None, index=None, outcome=None, mapping=None, criteria=None, **more):
    definition = {
        "events": events or {},
        "index": {"event": "admission", "take": "every"} | (index or {}),
        "inputs": inputs or {},
        "criteria": criteria or {},
        "outcome": {"name": "bad", "events": ["death"], "within": "30d", "follow_up": "data_end"}
        | (outcome or {}),
    }
    mapping = {"deaths": "all", "complete_until": "2025-06-01"} | (mapping or {})
    stated = {"definition": definition, "mapping": {key: value for key, value in mapping.items() if value}}
    return parse_study({"name": "test", "title": "Test", "kind": "prediction"} | stated | more)


def column(table, *names):
    """By patient, the values of these columns in the order of the table. Null is None."""
    values = table[list(names)].astype(object).where(table[list(names)].notna(), None)
    rows = values.apply(tuple, axis="columns") if len(names) > 1 else values[names[0]]
    return {id: list(own) for id, own in rows.groupby(table["patient_id"])}


def in_hours(table):
    return table.assign(
        **{name: (table[name] - ZERO) / pd.Timedelta(hours=1) for name in table.filter(regex="at$")}
    )


def findings(tables):
    return dict(tables["data_quality"].query("count > 0")[["finding", "count"]].to_numpy())


def german(name, code):
    """One digit or two of the Aufnahmegrund or the Entlassungsgrund."""
    kind = "Aufnahmegrund" if name.startswith("Aufnahmegrund") else "Entlassungsgrund"
    digits = {"url": name.removeprefix(kind), "valueCoding": {"system": GERMAN + name, "code": code}}
    return [{"url": f"http://fhir.de/StructureDefinition/{kind}", "extension": [digits]}]


def discharged(disposition):
    return {"hospitalization": {"dischargeDisposition": disposition}}


def admitted(code, system=HL7 + "admit-source"):
    return {"hospitalization": {"admitSource": concept(code, system)}}


def named(system, code, display):
    return {"coding": [{"system": system, "code": code, "display": display}]}


def period(start, end=None):
    return {key: time(hour) for key, hour in {"start": start, "end": end}.items() if hour is not None}


DESTINATIONS = {
    "hl7": (concept("exp", HL7 + "discharge-disposition"), "died"),
    "nubc": (concept("20", NUBC), "died"),
    "nubc-old": (concept("41", "http://www.nubc.org/patient-discharge"), "died"),
    "snomed": (concept("371828006", SNOMED), "died"),
    "german": ({"extension": german("EntlassungsgrundErsteUndZweiteStelle", "07")}, "died"),
    "epic": (named(EPIC + "18888", "200", "Expired"), "died"),
    "text": ({"text": "Deceased"}, "died"),
    "local": (concept("X", "urn:local"), "died"),
    "nubc-07": (concept("07", NUBC), "against_advice"),
    "german-20": ({"extension": german("EntlassungsgrundErsteUndZweiteStelle", "20")}, None),
    "third-digit": ({"extension": german("EntlassungsgrundDritteStelle", "1")}, None),
    "hl7-hosp": (concept("hosp", HL7 + "discharge-disposition"), "hospice"),
    "nubc-2": (concept("2", NUBC), "hospital"),
    "unmapped": (concept("20", "urn:local"), None),
}


def test_a_death_that_only_the_disposition_records_is_at_discharge(read, read_record):
    assert column(read_record("disposition-expired")["decisions"], "reason") == {
        "expired": ["dead by then"],
        "home": [None],
    }
    histories = [[patient(id), stay(id, 0, 48, **discharged(form))] for id, (form, _) in DESTINATIONS.items()]
    tables = read(study(mapping={"stays": {"destination": {"urn:local|X": "died"}}}), histories)
    assert column(tables["stays"], "destination") == {id: [to] for id, (_, to) in DESTINATIONS.items()}
    assert column(tables["samples"], "days") == {
        id: [2 if to == "died" else 30] for id, (_, to) in DESTINATIONS.items()
    }


def test_a_disposition_and_the_other_records_of_a_death(read):
    died = discharged(DESTINATIONS["hl7"][0])
    histories = [
        [patient("flag", deceasedBoolean=True), stay("flag", 0, 48, **died)],
        [patient("part"), stay("part", 0, 48), stay("part-1", 24, 48, "part", parent="part", **died)],
        [patient("visit"), stay("visit", 0, 48), stay("visit-2", 96, 120, "visit", kind="EMER", **died)],
        [patient("day-after", deceasedDateTime=time(72)), stay("day-after", 0, 48, **died)],
        [patient("no-end"), stay("no-end", 0, None, **died)],
        [patient("back"), stay("back", 0, 48, **died), stay("back-2", 1000, 1024, "back")],
        [patient("later", deceasedDateTime=time(20 * DAY + 1)), stay("later", 0, 48, **died)],
    ]
    tables = read(study(index={"take": "first"}), histories)
    assert column(tables["samples"], "days") == {
        "flag": [2],
        "part": [2],
        "visit": [5],
        "day-after": [2],
        "back": [30],
        "later": [pytest.approx(20 + 1 / 24)],
    }
    assert column(tables["decisions"], "reason")["no-end"] == ["the patient died on an unknown day"]
    assert findings(tables)["discharged as dead, which later records refute"] == 2


def test_a_death_minutes_after_discharge_or_stamped_at_midnight_is_in_the_stay(read_record):
    endings = column(read_record("death-minutes-after-discharge")["samples"], "ended_by", "days")
    assert endings["died-at-end"] == endings["died-10min-later"] == endings["died-midnight-stamp"]
    assert endings["died-at-end"][0] == ("event", 0.25)
    tables = read_record("death-minutes-after-discharge", study(index={"event": "discharge"}))
    assert list(tables["samples"]["patient_id"]) == ["icu-dated"]
    assert list(tables["stays"]["destination"]).count("died") == 3


def test_the_parts_of_a_stay_or_visit_count_once(read_record):
    samples = read_record("encounter-parts-counted")["samples"]
    assert column(samples, "urgent", "emergency_visits", "ended_by") == {
        "one-visit": [(True, 1, "horizon")],
        "boarded-30h": [(True, 0, "horizon")],
        "own-part-is-readmission": [(True, 0, "horizon")],
        "priority-on-part": [(True, 0, "horizon")],
    }


def test_so_they_do_for_a_study_that_selects_by_codes(read_record):
    events = {
        "visit": {"resource": "Encounter", "classes": ["EMER"]},
        "urgent": {"resource": "Encounter", "classes": ["IMP"], "priorities": ["EM", "UR"]},
        "marked": {"resource": "Encounter", "priorities": ["EM"]},
    }
    inputs = {f"{name}_count": {"event": name, "take": "count"} for name in events}
    coded = study(events, inputs, {"event": "discharge"}, {"events": ["urgent", "marked"]})
    assert column(read_record("encounter-parts-counted", coded)["samples"], *inputs, "ended_by") == {
        "one-visit": [(1, 1, 2, "horizon")],
        "boarded-30h": [(1, 1, 2, "horizon")],
        "own-part-is-readmission": [(0, 1, 1, "horizon")],
        "priority-on-part": [(0, 1, 1, "horizon")],
    }


@pytest.mark.parametrize("selection", [{"service": "emergency"}, {"classes": ["EMER"]}])
def test_an_emergency_phase_is_one_visit_however_it_is_recorded(read, selection):
    history = {"classHistory": [{"class": {"code": "EMER"}, "period": period(0, 4)}]}
    department = {"location": [{"location": {"display": "ED"}, "period": period(0, 4)}]}

    def visit(of, start=-4, end=0, id="v", **more):
        return stay(f"{of}-{id}", start, end, of, kind="EMER", **more)

    forms = {
        "history": [stay("history", **history)],
        "source": [stay("source", **admitted("emd"))],
        "german": [stay("german", **admitted("N", "http://fhir.de/CodeSystem/dgkev/Aufnahmeanlass"))],
        "location": [stay("location", **department)],
        "part": [stay("part", **admitted("emd")), visit("part", parent="part")],
        "parent": [stay("parent", parent="parent-v"), visit("parent")],
        "apart": [stay("apart", **admitted("emd")), visit("apart", -20, -15)],
        "all": [stay("all", **admitted("emd"), **history), visit("all", -1, 4), visit("all", 0, 4, "w")],
        "never-closed": [stay("never-closed"), visit("never-closed", -4, None, status="in-progress")],
    }
    histories = [[patient(id), *encounters] for id, encounters in forms.items()]
    histories += [[patient("direct"), stay("direct")], [patient("twice"), stay("twice", **admitted("emd"))]]
    histories[-1].append(visit("twice", -500, None, status="in-progress"))
    visits = study(
        {"visit": {"resource": "Encounter", **selection}},
        {"visits": {"event": "visit", "take": "count"}, "came": {"formula": "arrival"}},
        {"event": "discharge"},
        mapping={"stays": {"service": {"ED": "emergency"}}},
    )
    assert column(read(visits, histories)["samples"], "visits", "came") == {
        **{id: [(1, "emergency")] for id in forms},
        "direct": [(0, None)],
        "twice": [(2, "emergency")],
    }


def urgencies():
    """By patient: the Encounters beside or in place of a plain stay, its urgency, and what tells it."""

    def plain(id, **elements):
        return [stay(id, **elements)]

    def after_visit(id, start, end, visit=None, **elements):
        return [stay(id, **elements), stay(f"{id}-v", start, end, id, kind="EMER", **(visit or {}))]

    def with_part(id, start, **elements):
        first = stay(f"{id}-1", 0, start, id, parent=id)
        return [stay(id), first, stay(f"{id}-2", start, 100, id, parent=id, **elements)]

    reason, source = "AufnahmegrundVierteStelle", "the source of their admission, or its reason"
    referred = admitted("E", "http://fhir.de/CodeSystem/dgkev/Aufnahmeanlass")
    department = "a visit to the emergency department"
    return {
        "nothing": (plain("nothing"), None, None),
        "visit": (after_visit("visit", -5, -1), "urgent", department),
        "triage": (
            after_visit("triage", 0, 3, {"parent": "triage", "priority": concept("R")}),
            "urgent",
            department,
        ),
        "days-before": (after_visit("days-before", -50, -48), None, None),
        "sent-home": (after_visit("sent-home", -5, -3, discharged(concept("01", NUBC))), None, None),
        "elective": (after_visit("elective", -5, -1, priority=concept("EL")), "planned", "their priority"),
        "source": (plain("source", **admitted("emd")), "urgent", source),
        "referral": (plain("referral", **referred), None, None),
        "notfall": (plain("notfall", **referred, extension=german(reason, "7")), "urgent", source),
        "normalfall": (plain("normalfall", extension=german(reason, "1")), "planned", source),
        "both": (after_visit("both", -5, -1, extension=german(reason, "1")), "urgent", department),
        "rehab": (
            plain("rehab", **admitted("R", "http://fhir.de/CodeSystem/dgkev/Aufnahmeanlass")),
            None,
            None,
        ),
        "epic": (plain("epic", type=[named(EPIC + "18875", "3", "Elective")]), "planned", "their type"),
        "ecqm": (plain("ecqm", type=[concept("183452005", SNOMED)]), "urgent", "their type"),
        "later-part": (with_part("later-part", 10, priority=concept("EM")), None, None),
    }


@pytest.mark.parametrize("declared", [None, "planned"])
def test_urgency_is_told_by_evidence_and_else_not_known(read, declared):
    cases = urgencies()
    histories = [
        [patient(id), *encounters, diagnosed(id, "J18.9")] for id, (encounters, _, _) in cases.items()
    ]
    mapping = {"deaths": "all", "complete_until": "2025-06-01", "stays": {"other_admissions": declared}}
    tables = read(parse_study({"extends": "lace", "mapping": mapping}), histories)
    assert column(tables["stays"].query("is_inpatient"), "urgency", "urgency_from") == {
        id: [(urgency, told) if urgency else (declared, declared and "mapping.stays.other_admissions")]
        for id, (_, urgency, told) in cases.items()
    }
    assert column(tables["samples"], "urgent") == {
        id: [urgency == "urgent"] for id, (_, urgency, _) in cases.items() if urgency or declared
    }
    counted = findings(tables)
    assert counted["stays that are urgent by a visit to the emergency department"] == 3
    rest = (
        "stays that are planned by mapping.stays.other_admissions"
        if declared
        else "stays whose urgency is not known"
    )
    assert counted[rest] == 6
    caveats = " ".join(tables.gathered("caveats"))
    assert ("because the site says so" if declared else "is not known") in caveats


def test_a_run_stops_where_no_stay_tells_what_the_study_reads(read):
    histories = [[patient("p"), stay("p"), stay("v", -900, -899, "p", kind="EMER"), diagnosed("p", "J18.9")]]
    with pytest.raises(CohortError, match=r"urgent or planned.*\[mapping.stays.urgency\]"):
        read(parse_study({"extends": "lace", "mapping": {"deaths": "all"}}), histories)
    births = {"birth": {"resource": "Encounter", "service": "obstetrics"}}
    with pytest.raises(CohortError, match=r"in obstetrics.*\[mapping.stays.service\]"):
        read(study(births, outcome={"events": ["birth"]}), histories)
    tables = read(study(births, {"gave_birth": {"event": "birth", "take": "any"}}), histories)
    assert "birth is absent for everyone" in tables.gathered("caveats")[0]


def test_one_class_can_hold_stays_and_emergency_visits(read_record):
    by_type = {
        "deaths": "all",
        "complete_until": "2025-01-01",
        "stays": {"inpatient_types": [EPIC + "10110|1"]},
    }
    for own in (None, parse_study({"extends": "lace", "mapping": by_type})):
        samples = read_record("inpatient-only-in-type", own)["samples"]
        assert (len(samples), samples["outcome"].sum(), samples["urgent"].sum()) == (8, 0, 8)


def test_the_bundled_studies_follow_the_sites_inpatient_classes(read_record):
    assert column(read_record("added-class-not-urgent")["samples"], "urgent", "ended_by") == {
        "imp": [(True, "horizon")],
        "urgent-short-stay": [(True, "horizon")],
        "readmitted-as-short-stay": [(True, "event"), (True, "horizon")],
    }


def test_a_joined_stay_has_the_first_source_and_the_last_destination(read):
    def moved(source, to):
        ends = {"admitSource": concept(source, HL7 + "admit-source")}
        return {
            "hospitalization": ends
            | discharged(concept(to, HL7 + "discharge-disposition"))["hospitalization"]
        }

    histories = [
        [
            patient("p"),
            stay("p", 0, 48, **moved("gp", "other-hcf")),
            stay("p-2", 48, 96, "p", **moved("hosp-trans", "home")),
        ],
        [patient("q"), stay("q", 0, 48, **moved("gp", "other-hcf")), stay("q-2", 48, 96, "q")],
    ]
    columns = {
        name: {"resource": "Encounter", "path": f"hospitalization.{element}.coding.code"}
        for name, element in {"came_from": "admitSource", "went_to": "dischargeDisposition"}.items()
    }
    facts = {"came": {"formula": "arrival"}, "went": {"formula": "destination"}}
    samples = read(study(inputs=facts, index={"event": "discharge"}, columns=columns), histories)["samples"]
    assert column(samples, *columns, *facts) == {
        "p": [("gp", "home", "referral", "home")],
        "q": [("gp", None, "referral", None)],
    }
    assert column(read(study(inputs=facts), histories)["samples"], "went") == {"p": [None], "q": [None]}


def test_a_location_with_no_period_is_placed_by_the_others_or_not_known(read_record):
    tables = read_record("location-without-period")
    endings = column(tables["samples"], "ended_by")
    assert endings == {
        "icu-dated": ["event"] * 2,
        "ward-dated-icu-not": ["event"] * 2,
        "icu-then-ward-starts-only": ["discharge"] * 2,
    }
    reasons = {id: set(own) for id, own in column(tables["decisions"], "reason").items()}
    assert reasons["icu-last-location"] == {"missing: in_intensive_care"}
    assert reasons["icu-part-no-end"] == {"not met: Not in intensive care"}
    assert findings(tables)["may be intensive_care, but the time at its location is not known"] == 1


def test_unplanned_intensive_care_by_a_parts_own_priority(read):
    def unit(of, start, end, priority=None, **more):
        elements = {"serviceType": concept("3600", GERMAN + "Fachabteilungsschluessel"), "parent": of} | more
        return stay(f"{of}-{start}", start, end, of, priority=priority and concept(priority), **elements)

    def at(*places):
        return [
            {"location": {"display": name}} | ({"period": period(*hours)} if hours else {})
            for name, *hours in places
        ]

    histories = [
        [patient("urgent"), stay("urgent", priority=concept("EL")), unit("urgent", 24, 48, "EM")],
        [patient("planned"), stay("planned", priority=concept("EM")), unit("planned", 24, 48, "EL")],
        [patient("moved"), stay("moved"), unit("moved", 24, 48, "EL"), unit("moved", 48, 72, "EM")],
        [patient("unmarked"), stay("unmarked", priority=concept("EM")), unit("unmarked", 24, 48)],
        [patient("direct"), stay("direct", priority=concept("EL"), location=at(("ICU", 0.5, 48)))],
        [
            patient("later"),
            stay("later", priority=concept("EL"), location=at(("Ward", 0, 48), ("ICU", 48, 72))),
        ],
        [patient("unplaced"), stay("unplaced", location=at(("Ward", 0, 100), ("ICU",), ("Bed 3",)))],
    ]
    events = {"unplanned": {"resource": "Encounter", "service": "intensive_care", "urgency": "urgent"}}
    mapping = {"stays": {"service": {"ICU": "intensive_care"}}}
    tables = read(
        study(events, outcome={"events": ["unplanned"], "follow_up": "stay"}, mapping=mapping), histories
    )
    assert column(tables["samples"], "ended_by") == {
        "urgent": ["event"],
        "planned": ["discharge"],
        "moved": ["discharge"],
        "direct": ["discharge"],
    }
    assert set(tables["decisions"]["excluded_at"].dropna()) == {"outcome_known"}


def test_a_visit_with_no_end_is_a_contact(read_record):
    assert column(read_record("last-contact-needs-end")["samples"], "ended_by", "days") == {
        "control": [("horizon", 730.5)],
        "visits-have-only-a-start": [("horizon", 730.5)],
        "failure-in-visit-without-end": [("event", 299)],
        "failure-in-open-stay": [("event", 299)],
    }


def test_a_contact_is_what_took_place_when_it_did(read):
    events = {
        "sodium": {"resource": "Observation", "codes": ["2951-2"], "unit": "mmol/L"},
        "dialysis": {"resource": "Procedure", "codes": ["108241001"]},
        "stroke": {"resource": "Condition", "icd10": ["I63"]},
    }
    inputs = {f"had_{name}": {"event": name, "take": "any", "from": "-1d"} for name in events}
    later = {
        "none": [],
        "result": [observed("result", "2951-2", 10 * DAY, 140, "mmol/L") | {"issued": time(20 * DAY)}],
        "far": [observed("far", "2951-2", 400 * DAY, 140, "mmol/L")],
        "withdrawn": [observed("withdrawn", "2951-2", 10 * DAY, 140, "mmol/L") | {"status": "cancelled"}],
        "procedure": [performed("procedure", "108241001", 10 * DAY, 10 * DAY)],
        "booked": [stay("booked-2", 10 * DAY, 11 * DAY, "booked", status="planned", kind="AMB")],
        "coded": [diagnosed("coded", "I63.9") | {"recordedDate": time(10 * DAY)}],
        "never-ends": [stay("never-ends-2", 10 * DAY, "2999-01-01", "never-ends", kind="AMB")],
    }
    histories = [[patient(id), stay(id, 0, DAY), *resources] for id, resources in later.items()]
    followed = study(
        events, inputs, {"event": "discharge"}, {"events": ["admission"], "follow_up": "last_contact"}
    )
    tables = read(followed, histories)
    assert column(tables["samples"], "days") == {
        "result": [9],
        "far": [30],
        "procedure": [9],
        "never-ends": [9],
    }
    assert set(tables["decisions"]["reason"].dropna()) == {"no later contact"}


@pytest.mark.parametrize(
    ("events", "mapping", "expected"),
    [
        (["death"], {}, {"dead": ["event"], "alive": ["horizon"], "back": ["horizon"]}),
        (["death"], {"deaths": "in_hospital"}, {"back": ["horizon"]}),
        (["admission", "death"], {}, {"dead": ["event"], "back": ["horizon"]}),
        (
            ["admission"],
            {"outcomes": "all"},
            {"dead": ["competing"], "alive": ["horizon"], "back": ["horizon"]},
        ),
    ],
)
def test_nobody_is_lost_to_an_outcome_that_the_source_always_learns_of(read, events, mapping, expected):
    histories = [
        [patient("dead", deceasedDateTime=time(10 * DAY + 1)), stay("dead")],
        [patient("alive"), stay("alive")],
        [patient("back"), stay("back"), stay("back-2", 60 * DAY, 61 * DAY, "back", kind="AMB")],
    ]
    outcome = {"events": events, "follow_up": "last_contact"}
    followed = study(
        index={"event": "discharge"}, outcome=outcome, mapping={"complete_until": None} | mapping
    )
    assert column(read(followed, histories)["samples"], "ended_by") == expected


def test_one_mistyped_admission_does_not_move_the_start_or_the_end(read):
    steady = [[patient(f"p{day}"), stay(f"p{day}", day * DAY, day * DAY + 5)] for day in range(40)]
    strays = [
        [patient(id), stay(id, day * DAY, day * DAY + 5)] for id, day in {"late": 70, "early": -400}.items()
    ]
    tables = read(study(mapping={"complete_until": None}), steady + strays)
    assert in_hours(tables["data_period"]).loc[0, ["starts_at", "ends_at"]].tolist() == [0, 39 * DAY]
    assert tables["samples"]["ended_by"].value_counts().to_dict() == {"censored": 29, "horizon": 11}
    assert column(tables["decisions"], "reason")["late"] == ["the data ends by then"]
    assert findings(tables)["dates that lie alone, long after the end of the data"] == 1
    assert "Isolated records" in tables.gathered("caveats")[0]
    assert set(read(study(), steady + strays)["samples"]["ended_by"]) == {"horizon"}


@pytest.mark.parametrize("follow_up", ["data_end", "last_contact", "stay"])
def test_nothing_is_predicted_after_the_end_of_the_data(read, follow_up):
    histories = [
        [patient("open"), stay("open", 0, None, status="in-progress")],
        [patient("far"), stay("far", 0, "2999-01-01")],
        [patient("visit"), stay("visit", 0, "2999-01-01", kind="AMB")],
        [patient("last"), stay("last", 3 * DAY, 3 * DAY + 1)],
    ]
    index, events = {"event": "contact", "repeat": "6h"}, {"contact": {"resource": "Encounter"}}
    repeated = study(events, None, index, {"follow_up": follow_up}, {"complete_until": None})
    moments = column(in_hours(read(repeated, histories)["decisions"].drop(columns="excluded_at")), "at")
    assert max(hour for own in moments.values() for hour in own) == 3 * DAY
    assert (
        len(moments["open"])
        == len(moments["far"])
        == {"data_end": 12, "last_contact": 13, "stay": 1}[follow_up]
    )


@pytest.mark.parametrize(
    ("record", "name", "expected"),
    [
        (
            "old-stroke-as-outcome",
            "outcome",
            dict.fromkeys(
                ["bg", "old-onset-age", "old-onset-period-end", "old-onset-string", "old-resolved"], False
            )
            | {"stay-not-exported": True, "stroke-then-drug": True},
        ),
        (
            "dialysis-course-missed",
            "score",
            dict.fromkeys(["course-until-two-days-ago", "two-sessions", "two-sessions-oid"], 31)
            | {"never-closed-4-years-ago": 22},
        ),
        (
            "coded-stay-called-uncoded",
            "ended_by",
            dict.fromkeys(["no-onset", "onset-3-days-before", "onset-day-before"], "horizon"),
        ),
        ("comparator-flips-criterion", "ended_by", {"below-60": "horizon", "control": "horizon"}),
        ("egfr-unit-times-73", "last_egfr", {f"p{number}": 40 for number in range(10)}),
        ("oxygen-filled-as-air", "score", {"fio2-40": 2, "flow-6-LPM": 2, "icu-dated": 0}),
        ("contained-role-refused", "ended_by", {"a": "horizon"}),
    ],
)
def test_the_records_of_times_and_values(read_record, record, name, expected):
    samples = read_record(record)["samples"]
    scores, _ = formula_outputs(load_study(RECORDS / record / "site.toml").model, samples)
    assert {id: values[0] for id, values in column(samples.assign(score=scores), name).items()} == expected


def test_a_discharge_with_only_a_date_knows_its_stay_and_not_the_order_of_its_day(read):
    events = {
        "failure": {"resource": "Condition", "icd10": ["I50"]},
        "potassium": {"resource": "Observation", "codes": ["2823-3"]},
    }
    inputs = {
        "coded": {"event": "failure", "take": "any"},
        "long": {"event": "admission", "take": "last", "of": "hours"},
    }
    histories = [
        [patient(of), stay(of, 0, "2024-03-05"), diagnosed(of, "I50.0"), observed(of, "2823-3", hour, 7)]
        for of, hour in (("that-day", 102), ("next-day", 126))
    ]
    tables = read(study(events, inputs, {"event": "discharge"}, {"events": ["potassium"]}), histories)
    assert column(tables["samples"], "coded", "long", "ended_by") == {"next-day": [(True, 96, "event")]}
    assert "before or after the moment" in column(tables["decisions"], "reason")["that-day"][0]


def test_who_dies_on_the_day_of_a_discharge_with_no_time_is_at_risk_as_long_as_a_survivor(read):
    died = discharged(concept("exp", HL7 + "discharge-disposition"))
    histories = [
        [patient("dated", deceasedDateTime="2024-03-01"), stay("dated", 8, "2024-03-01")],
        [patient("marked"), stay("marked", 8, "2024-03-01", **died)],
        [patient("alive"), stay("alive", 8, "2024-03-01")],
    ]
    samples = read(study(index={"after": "6h"}, outcome={"follow_up": "stay"}), histories)["samples"]
    assert column(samples, "ended_by") == {"dated": ["event"], "marked": ["event"], "alive": ["discharge"]}


def test_an_emergency_visit_inside_its_stay_is_no_control_for_an_admission(read):
    histories = [
        [
            patient("inside"),
            stay("inside"),
            stay("inside-visit", 0, 6, "inside", kind="EMER", parent="inside"),
        ],
        [patient("before"), stay("before", 6), stay("before-visit", 0, 6, "before", kind="EMER")],
        [patient("home"), stay("home", 0, 6, kind="EMER")],
    ]
    events, index = (
        {"visit": {"resource": "Encounter", "service": "emergency"}},
        {"event": "visit", "after": "1h"},
    )
    tables = read(study(events, None, index, {"events": ["admission"], "within": "24h"}), histories)
    assert column(tables["samples"], "ended_by") == {"before": ["event"], "home": ["horizon"]}
    assert column(tables["decisions"], "excluded_at")["inside"] == ["outcome_known"]


def test_a_death_on_a_day_with_no_time_is_the_outcome_of_the_day_before_too(read):
    history = [patient("p", deceasedDateTime="2024-03-03"), stay("p", 12, "2024-03-03")]
    index, outcome = {"after": "6h", "repeat": "12h"}, {"within": "24h", "follow_up": "stay"}
    samples = in_hours(read(study(index=index, outcome=outcome), [history])["samples"])
    assert column(samples, "at", "outcome")["p"] == [
        (18, False),
        (30, True),
        (42, True),
        (54, True),
        (66, True),
    ]


def test_a_stay_between_two_dates_has_whole_days_when_the_clocks_change(read):
    own = study(index={"event": "discharge"}, mapping={"time_zone": "Europe/Berlin"})
    samples = read(own, [[patient("p"), stay("p", "2024-03-29", "2024-04-02")]])["samples"]
    assert list(samples["stay_days"]) == [4]
