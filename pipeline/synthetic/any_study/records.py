"""A synthetic patient's history, and how it is written as FHIR in the codes that the study and its site file read.

Times are whole minutes since 1970, in UTC.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from random import Random

from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.synthetic import resources as fhir
from pipeline.synthetic.any_study.values import STAY_CODES, Coding, EventValues, exact_codings
from pipeline.synthetic.resources import Resource

_EPOCH, _LOCAL_SYSTEM, _VISIT_MINUTES = datetime(1970, 1, 1, tzinfo=UTC), f"{fhir.HOSPITAL}/codes", 30
_VAGUE_DIAGNOSES = ("R69", "Z76.9", "R68.8")
_STAY_ELEMENTS = {
    "urgency": ("priority", "v3-ActPriority"),
    "arrival": ("admitSource", "admit-source"),
    "destination": ("dischargeDisposition", "discharge-disposition"),
}


@dataclass
class Occurrence:
    """Of one of the study's events."""

    event: str
    start: int
    end: int
    value: float | str
    coding: Coding | None
    is_earlier: bool
    """It was drawn for a window that ends before the moment."""
    derived: list[str] = field(default_factory=list)
    """The derived events that it was drawn to be."""


@dataclass
class Contact:
    """An inpatient stay, or a visit."""

    start: int
    end: int
    is_stay: bool
    events: list[str] = field(default_factory=list)
    """The study's Encounter events that it is one of, such as an emergency admission."""
    facts: dict[str, str] = field(default_factory=dict)


@dataclass
class History:
    id: str
    born: int
    sex: str
    contacts: list[Contact] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)
    died: int | None = None
    last_seen: int | None = None
    """The end of a last visit, where follow-up goes by it."""

    def close(self, time: int) -> None:
        """Nothing happens after this time."""
        self.contacts = [contact for contact in self.contacts if contact.start <= time]
        self.occurrences = [occurrence for occurrence in self.occurrences if occurrence.start <= time]
        lasting: list[Contact | Occurrence] = [*self.contacts, *self.occurrences]
        for item in lasting:
            item.end = min(item.end, time)
        self.died = self.died if self.died == time else None
        self.last_seen = self.last_seen and min(self.last_seen, time)


class Writer:
    def __init__(self, study: Study, events: Mapping[str, EventValues]) -> None:
        self._mapping, self._events, self._has_columns = study.mapping, events, bool(study.columns)
        selectors = [event.selectors for event in study.cohort.events.values()]
        selected = {code for keys in selectors if "classes" in keys for _, code in keys["classes"].exact}
        self._visit_class = next((code for code in ("AMB", "HH", "VR") if code not in selected), "FLD")
        # A stay with no diagnosis in the outcome's system would count as not coded yet.
        outcomes = (event for event in study.cohort.stages["outcome"] if event.resource == "Condition")
        self._is_ranked = any(event.main is True for event in study.diagnoses.values())
        read = study.codes_of(study.diagnoses.values())
        self._vague_diagnoses = [
            (system, next((code for code in _VAGUE_DIAGNOSES if not read.matches(system, code)), "R69"))
            for system in dict.fromkeys(events[event.name].codings[0][0] for event in outcomes)
        ]

    def resources(self, history: History) -> Iterator[Resource]:
        yield (patient := self._patient(history))
        contacts = list(history.contacts)
        if history.last_seen:
            contacts.append(Contact(history.last_seen - _VISIT_MINUTES, history.last_seen, False))
        encounters = [
            (contact, self._encounter(f"{history.id}-c{number}", patient, contact))
            for number, contact in enumerate(contacts)
        ]
        for contact, stay in encounters:
            for number, coding in enumerate(self._vague_diagnoses if contact.is_stay else ()):
                yield self._condition(f"{stay['id']}-d{number}", stay, coding, contact.start)
        for number, occurrence in enumerate(history.occurrences):
            id, values, start = f"{history.id}-f{number}", self._events[occurrence.event], occurrence.start
            around = next((pair for pair in encounters if pair[0].start <= start <= pair[0].end), None)
            if (type := values.event.resource) == "Condition" and occurrence.coding:
                if around is None:
                    visit = Contact(start - _VISIT_MINUTES, start, False)
                    encounters.append(around := (visit, self._encounter(f"{id}-v", patient, visit)))
                yield self._condition(id, around[1], occurrence.coding, start, bool(values.event.main))
            elif type == "Encounter":
                part = Contact(start, occurrence.end, values.is_stay, [occurrence.event])
                if occurrence.value in STAY_CODES["urgency"]:
                    part.facts["urgency"] = str(occurrence.value)
                encounter = self._encounter(id, patient, part)
                if around and around[0].is_stay and values.is_stay:
                    encounter["partOf"] = fhir.reference(around[1])
                yield encounter
            else:
                whose = {"patient" if type == "Immunization" else "subject": fhir.reference(patient)}
                yield {"resourceType": type, "id": id, **whose, **self._elements(occurrence)}
        for contact, stay in encounters if self._is_ranked else ():
            if not any("rank" in listed for listed in stay.get("diagnosis", ())):
                coding = (next(iter(self._mapping.conditions.icd10_systems), ""), _VAGUE_DIAGNOSES[1])
                yield self._condition(f"{stay['id']}-main", stay, coding, contact.start, is_main=True)
        yield from (encounter for _, encounter in encounters)  # last, since their diagnoses are added to them

    def _patient(self, history: History) -> Resource:
        patient = fhir.patient(history.id, _time(history.born).date(), history.sex)
        patient["identifier"][0]["system"] = self._mapping.patients.number_system or fhir.PATIENT_NUMBERS
        if history.died:
            patient["deceasedDateTime"] = _time(history.died).isoformat()
        return patient | _extras_of_patient(history.id) if self._has_columns else patient

    def _encounter(self, id: str, patient: Resource, contact: Contact) -> Resource:
        """Where its events disagree, as on its priority, the first one stands."""
        stays = self._mapping.stays
        kind = next(iter(stays.inpatient_classes), "IMP") if contact.is_stay else self._visit_class
        encounter = fhir.encounter(id, patient, _time(contact.start), _time(contact.end), kind)
        if self._has_columns:
            encounter |= _extras_of_encounter(id)
        for fact, value in contact.facts.items():
            element, table = _STAY_ELEMENTS[fact]
            holder = encounter if fact == "urgency" else encounter.setdefault("hospitalization", {})
            holder[element] = fhir.concept(
                f"http://terminology.hl7.org/CodeSystem/{table}", STAY_CODES[fact][value]
            )
        if contact.is_stay and stays.inpatient_types:
            encounter["type"] = [_concept(exact_codings(CodeSet.of_tokens(stays.inpatient_types))[0])]
        systems = list(stays.inpatient_identifier_systems[:1] if contact.is_stay else ())
        for name in reversed(contact.events):
            for key, codes in self._events[name].event.selectors.items():
                system, code = coding = exact_codings(codes)[0]
                if key == "classes":
                    encounter["class"] = {"system": system or encounter["class"]["system"], "code": code}
                elif key == "identifier_systems":
                    systems.append(code)
                elif key == "locations":
                    place = {"identifier": {"system": system, "value": code}} if system else {"display": code}
                    encounter.setdefault("location", []).insert(
                        0, {"location": place, "period": encounter["period"]}
                    )
                elif key == "types":
                    encounter.setdefault("type", []).append(_concept(coding))
                else:
                    encounter["priority" if key == "priorities" else "serviceType"] = _concept(coding)
        if systems:
            encounter["identifier"] = [{"system": system, "value": id} for system in dict.fromkeys(systems)]
        return encounter

    def _condition(
        self, id: str, encounter: Resource, coding: Coding, onset: int, is_main: bool = False
    ) -> Resource:
        mapping, time = self._mapping.conditions, _time(onset).isoformat()
        condition = fhir.condition(id, encounter, "", onsetDateTime=time, recordedDate=time)
        condition["code"] = _concept(coding)
        listed: Resource = {"rank": 1} if is_main else {}
        if mapping.diagnosis_uses:
            listed["use"] = _concept((None, mapping.diagnosis_uses[0]))
        if listed:
            encounter.setdefault("diagnosis", []).append({"condition": fhir.reference(condition), **listed})
        if mapping.categories:
            condition["category"] = [_concept((None, mapping.categories[0]))]
        return condition

    def _elements(self, occurrence: Occurrence) -> Resource:
        event, start = self._events[occurrence.event].event, _time(occurrence.start).isoformat()
        code = _concept(occurrence.coding or (None, occurrence.event))
        value = _value(occurrence.value, event.measured.unit) if event.measured else {}
        if event.resource in ("Observation", "DiagnosticReport"):
            return {"status": "final", "code": code, "effectiveDateTime": start, "issued": start, **value}
        if event.resource == "ServiceRequest":
            return {"status": "completed", "intent": "order", "code": code, "authoredOn": start}
        if event.resource == "RiskAssessment":
            prediction = {"outcome": code, "probabilityDecimal": occurrence.value}
            return {"status": "final", "occurrenceDateTime": start, "prediction": [prediction]}
        if event.resource == "Immunization":
            return {"status": "completed", "vaccineCode": code, "occurrenceDateTime": start}
        period = {"start": start, "end": _time(occurrence.end).isoformat()}
        if event.resource == "Procedure":
            return {"status": "completed", "code": code, "performedPeriod": period}
        drug = {"status": "completed", "medicationCodeableConcept": code}
        amount = value.get("valueQuantity")
        if event.resource == "MedicationAdministration":
            return drug | {"effectivePeriod": period} | ({"dosage": {"dose": amount}} if amount else {})
        dosage: Resource = {"timing": {"repeat": {"boundsPeriod": period}}}
        if amount:
            dosage["doseAndRate"] = [{"doseQuantity": amount}]
        if event.resource == "MedicationStatement":
            return drug | {"effectivePeriod": period, "dosage": [dosage]}
        return drug | {"intent": "order", "authoredOn": start, "dosageInstruction": [dosage]}


def _extras_of_patient(id: str) -> Resource:
    """Elements that no event reads, but that a study's extra columns often do. They have no bearing on the outcome."""
    choose = Random(id).choice
    town = choose("123")
    return {
        "address": [{"city": f"Synthetic Town {town}", "postalCode": f"0000{town}"}],
        "communication": [{"language": _with_text("urn:ietf:bcp:47", choose(("en", "de", "tr")))}],
        "maritalStatus": _with_text("http://terminology.hl7.org/CodeSystem/v3-MaritalStatus", choose("MSW")),
    }


def _extras_of_encounter(id: str) -> Resource:
    choose = Random(id).choice
    return {
        "location": [{"location": {"display": f"Synthetic ward {choose('ABC')}"}}],
        "participant": [{"individual": {"display": f"SYN-DOC-{choose('ABCD')}"}}],
        "serviceProvider": {"display": f"Synthetic department {choose('AB')}"},
    }


def _with_text(system: str, code: str) -> Resource:
    return fhir.concept(system, code) | {"text": code}


def _time(minutes: int) -> datetime:
    return _EPOCH + timedelta(minutes=minutes)


def _concept(coding: Coding) -> Resource:
    system, code = coding
    return {"coding": [{"code": code}]} if system == "" else fhir.concept(system or _LOCAL_SYSTEM, code)


def _value(value: float | str, unit: str | None) -> Resource:
    if value in ("true", "false"):
        return {"valueBoolean": value == "true"}
    if isinstance(value, str):
        system, _, code = value.rpartition("|")
        return {"valueCodeableConcept": _concept((system or None, code))}
    units = {"unit": unit, "system": "http://unitsofmeasure.org", "code": unit} if unit else {}
    return {"valueQuantity": {"value": value, **units}}
