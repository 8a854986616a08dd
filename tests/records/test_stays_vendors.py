"""One synthetic hospital, written as each kind of system writes it, gives the same LACE samples."""

from random import Random
from typing import NamedTuple

import pandas as pd
import pytest

from pipeline.study.load import parse_study
from tests.bundled.patients import DAY, diagnosed, hospital
from tests.compute import cohort_of
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient
from tests.records.test_stays import EPIC, HL7, NUBC, SNOMED, german, named, period

AUFNAHMEANLASS = "http://fhir.de/CodeSystem/dgkev/Aufnahmeanlass"
EPIC_CLASSES = "urn:oid:1.2.840.114350.1.72.1.7.7.10.696784.13260"


class Contact(NamedTuple):
    id: str
    of: str
    start: int
    end: int
    kind: str
    """`clinic`, `visit` to the emergency department, or a stay: `emergency` through it, or `planned`."""
    died: bool

    @property
    def is_stay(self):
        return self.kind in ("emergency", "planned")

    @property
    def middle(self):
        return (self.start + self.end) // 2

    def encounter(self, suffix="", start=None, end=None, **elements):
        start, end = self.start if start is None else start, self.end if end is None else end
        return stay(self.id + suffix, start, end, self.of, **elements)


def contacts_of(seed, patients=40):
    random = Random(seed)
    for of in (f"p{number}" for number in range(patients)):
        start = random.randrange(100 * DAY)
        for number in range(random.randint(1, 6)):
            kind = random.choice(["clinic", "visit", "emergency", "emergency", "planned"])
            is_stay = kind in ("emergency", "planned")
            end = start + (random.randint(30, 300) if is_stay else random.randint(1, 6))
            yield (
                contact := Contact(f"{of}-{number}", of, start, end, kind, is_stay and random.random() < 0.1)
            )
            if contact.died:
                break
            start = end + random.randint(3 * DAY, 50 * DAY)


def plain(contact):
    """Every fact in its own element, and a death in the Patient."""
    if not contact.is_stay:
        return [contact.encounter(kind="EMER" if contact.kind == "visit" else "AMB")]
    admission = contact.encounter(priority=concept("EM" if contact.kind == "emergency" else "EL"))
    if contact.kind == "planned":
        return [admission]
    return [admission, contact.encounter("-ed", contact.start - 3, contact.start, kind="EMER")]


def us_core(contact):
    """No priority. The emergency phase is in `classHistory`, and a death in NUBC's disposition."""
    if not contact.is_stay:
        return plain(contact)
    ending = {"hospitalization": {"dischargeDisposition": concept("20" if contact.died else "01", NUBC)}}
    if contact.kind == "planned":
        return [contact.encounter(type=[concept("8715000", SNOMED)], **ending)]
    history = [{"class": {"code": "EMER"}, "period": period(contact.start - 3, contact.start)}]
    return [contact.encounter(classHistory=history, **ending)]


def transfers(contact):
    """A stay is two Encounters in a row, and only `admitSource` tells an emergency. Visits have no end."""
    if not contact.is_stay:
        return [plain(contact)[0] | {"period": period(contact.start)}]

    def moved(source, to):
        return {
            "admitSource": concept(source, HL7 + "admit-source"),
            "dischargeDisposition": concept(to, HL7 + "discharge-disposition"),
        }

    source = "emd" if contact.kind == "emergency" else "gp"
    return [
        contact.encounter(end=contact.middle, hospitalization=moved(source, "other-hcf")),
        contact.encounter(
            "-2", contact.middle, hospitalization=moved("hosp-trans", "exp" if contact.died else "home")
        ),
    ]


def epic(contact):
    """One class for all that ended in a discharge, and the rest in types with the hospital's own numbers."""
    if contact.kind == "clinic":
        return [contact.encounter(**{"class": named(EPIC_CLASSES, "5", "Appointment")["coding"][0]})]
    types = [
        named(EPIC + "10110", *(("101", "Inpatient") if contact.is_stay else ("103", "Emergency"))),
        named(EPIC + "30", "3", "Hospital Encounter"),
        named(EPIC + "18875", *(("3", "Elective") if contact.kind == "planned" else ("1", "Emergency"))),
    ]
    went = named(EPIC + "18888", *(("20", "Expired") if contact.died else ("1", "Home or Self Care")))
    places = [{"location": {"display": "Main Hospital"}}]
    if contact.kind != "planned":
        in_department = period(contact.start, min(contact.end, contact.start + 3))
        places.insert(0, {"location": {"display": "Emergency Department"}, "period": in_department})
    elements = {
        "class": named(EPIC_CLASSES, "6", "Discharge")["coding"][0],
        "type": types,
        "location": places,
    }
    return [contact.encounter(hospitalization={"dischargeDisposition": went}, **elements)]


def german_levels(contact):
    """A hospital's, a department's and a ward's Encounter, with the reasons for admission and discharge."""
    is_emergency, kind = contact.kind in ("visit", "emergency"), "IMP" if contact.is_stay else "AMB"
    ending = german("EntlassungsgrundErsteUndZweiteStelle", "07" if contact.died else "01")
    hospitalization = {
        "admitSource": concept("N" if is_emergency else "E", AUFNAHMEANLASS),
        "dischargeDisposition": {"extension": ending},
    }
    reason = german("AufnahmegrundVierteStelle", "7" if is_emergency else "1")
    return [
        contact.encounter(kind=kind, hospitalization=hospitalization, extension=reason),
        contact.encounter("-d", kind=kind, parent=contact.id, extension=reason),
        contact.encounter("-w", end=contact.middle, kind=kind, parent=f"{contact.id}-d"),
        contact.encounter("-x", contact.middle, kind=kind, parent=f"{contact.id}-d"),
    ]


FORMS = {
    us_core: {},
    transfers: {"other_admissions": "planned"},
    epic: {"inpatient_types": [EPIC + "10110|101"], "service": {"Emergency Department": "emergency"}},
    german_levels: {},
}
"""With what each site file needs under `[mapping.stays]`."""


def written(contacts, form):
    deaths = {contact.of: time(contact.end) for contact in contacts if contact.died and form is plain}
    people = [patient(of, deceasedDateTime=deaths.get(of)) for of in dict.fromkeys(c.of for c in contacts)]
    diagnoses = [diagnosed(contact.of, "I50.9", contact.id) for contact in contacts if contact.is_stay]
    return hospital([people, *map(form, contacts), diagnoses])


def samples(contacts, form):
    mapping = {"deaths": "in_hospital", "complete_until": "2025-01-01", "stays": FORMS.get(form, {})}
    return cohort_of(parse_study({"extends": "lace", "mapping": mapping}), written(contacts, form))["samples"]


@pytest.mark.parametrize("seed", [1, 2])
def test_every_form_gives_the_same_samples(seed):
    contacts = list(contacts_of(seed))
    expected = samples(contacts, plain).drop(columns="emergency_hours")
    alive = [contact for contact in contacts if contact.is_stay and not contact.died]
    assert sorted(expected["encounter_id"]) == sorted(c.id for c in alive if time(c.end) < "2025")
    assert (
        set(expected["ended_by"]) == {"event", "censored", "horizon"}
        and expected["emergency_visits"].max() > 1
    )
    for form in FORMS:
        pd.testing.assert_frame_equal(samples(contacts, form)[expected.columns], expected, obj=form.__name__)
