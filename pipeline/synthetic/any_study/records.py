"""A synthetic patient's history, and how it is written as FHIR in the codes that the study and its site file read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from random import Random

from msgspec.structs import fields

from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import Concept
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.synthetic import resources as fhir
from pipeline.synthetic.any_study.values import STAY_CODES, Coding, EventValues, exact_codings, stay_facts
from pipeline.synthetic.resources import Resource

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
"""Times are whole minutes since then."""
_VISIT_MINUTES = 30
_VAGUE_DIAGNOSES = ("R69", "Z76.9", "R68.8")
_STAY_ELEMENTS = {
    "urgency": ("priority", "v3-ActPriority"),
    "arrival": ("admitSource", "admit-source"),
    "destination": ("dischargeDisposition", "discharge-disposition"),
}


@dataclass
class Occurrence:
    events: list[str]
    """The study's event that it is, and then the derived events that it was drawn to be."""
    start: int
    end: int
    value: float | str
    coding: Coding
    is_earlier: bool
    """It was drawn for a window that ends before the moment."""


@dataclass
class Contact:
    """An inpatient stay, or a visit."""

    start: int
    end: int
    is_stay: bool = False
    events: list[str] = field(default_factory=list)
    """The study's Encounter events that it is one of, such as an emergency admission."""
    facts: dict[str, str] = field(default_factory=dict)


@dataclass
class History:
    id: str
    born: int
    sex: str
    end: int
    """Nothing is written of what happens later. It is the patient's death, or the end of the data."""
    has_died: bool = False
    last_seen: int | None = None
    """The end of a last visit, where follow-up goes by it."""
    contacts: list[Contact] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)

    def period(self, start: int, end: int) -> Resource:
        return {"start": time_of(start).isoformat(), "end": time_of(min(end, self.end)).isoformat()}


class Writer:
    def __init__(self, study: Study, events: Mapping[str, EventValues]) -> None:
        self._mapping, self._events, self._has_columns = study.mapping, events, bool(study.columns)
        classes = {values.encounter_class for values in events.values()}
        self._visit_class = next((code for code in ("AMB", "HH", "VR") if code not in classes), "FLD")
        self._is_ranked = any(event.main is True for event in study.diagnoses.values())
        # A stay with no diagnosis in the outcome's system would count as not coded yet.
        outcomes = (event for event in study.cohort.stages["outcome"] if event.resource == "Condition")
        read = study.codes_of(study.diagnoses.values())
        self._vague_diagnoses = [
            (system, next((code for code in _VAGUE_DIAGNOSES if not read.matches(system, code)), "R69"))
            for system in dict.fromkeys(events[event.name].codings[0][0] for event in outcomes)
        ]

    def resources(self, history: History) -> Iterator[Resource]:
        yield (patient := self._patient(history))
        contacts = [contact for contact in history.contacts if contact.start <= history.end]
        if seen := history.last_seen and min(history.last_seen, history.end):
            contacts.append(Contact(seen - _VISIT_MINUTES, seen))
        encounters = [
            (contact, self._encounter(f"{history.id}-c{number}", patient, history, contact))
            for number, contact in enumerate(contacts)
        ]
        for contact, stay in encounters:
            for number, coding in enumerate(self._vague_diagnoses if contact.is_stay else ()):
                yield self._condition(f"{stay['id']}-d{number}", stay, coding, contact.start)
        occurrences = (occurrence for occurrence in history.occurrences if occurrence.start <= history.end)
        for number, occurrence in enumerate(occurrences):
            id, start = f"{history.id}-f{number}", occurrence.start
            values = self._events[occurrence.events[0]]
            around = next((pair for pair in encounters if pair[0].start <= start <= pair[0].end), None)
            if values.event.resource == "Condition":
                if around is None:
                    visit = Contact(start - _VISIT_MINUTES, start)
                    encounters.append(around := (visit, self._encounter(f"{id}-v", patient, history, visit)))
                yield self._condition(id, around[1], occurrence.coding, start, bool(values.event.main))
            elif values.event.resource == "Encounter":  # its value is its urgency
                facts = {"urgency": str(occurrence.value)} | stay_facts([values.event])
                part = Contact(start, occurrence.end, values.is_stay, occurrence.events[:1], facts)
                encounter = self._encounter(id, patient, history, part)
                if around and around[0].is_stay and values.is_stay:
                    encounter["partOf"] = fhir.reference(around[1])
                yield encounter
            else:
                yield self._other(id, patient, history, occurrence)
        for contact, stay in encounters if self._is_ranked else ():
            if not any("rank" in listed for listed in stay.get("diagnosis", ())):
                coding = (next(iter(self._mapping.conditions.icd10_systems), ""), _VAGUE_DIAGNOSES[1])
                yield self._condition(f"{stay['id']}-main", stay, coding, contact.start, is_main=True)
        yield from (encounter for _, encounter in encounters)  # last, since their diagnoses are added to them

    def _patient(self, history: History) -> Resource:
        patient = fhir.patient(history.id, time_of(history.born).date(), history.sex)
        patient["identifier"][0]["system"] = self._mapping.patients.number_system or fhir.PATIENT_NUMBERS
        if history.has_died:
            patient["deceasedDateTime"] = time_of(history.end).isoformat()
        if self._has_columns:  # no event reads these, but extra columns often do
            town, language, status = map(Random(history.id).choice, ("123", ("en", "de", "tr"), "MSW"))
            patient |= {
                "address": [{"city": f"Synthetic Town {town}", "postalCode": f"0000{town}"}],
                "communication": [{"language": fhir.concept("urn:ietf:bcp:47", language, text=language)}],
                "maritalStatus": fhir.concept(f"{fhir.TERMINOLOGY}/v3-MaritalStatus", status, text=status),
            }
        return patient

    def _encounter(self, id: str, patient: Resource, history: History, contact: Contact) -> Resource:
        """Where its events disagree, the first one stands."""
        stays, period = self._mapping.stays, history.period(contact.start, contact.end)
        kind = next(iter(stays.inpatient_classes), "IMP") if contact.is_stay else self._visit_class
        encounter = fhir.encounter(id, patient, EPOCH, EPOCH, kind, period=period)
        if self._has_columns:
            ward, clinician, department = map(Random(id).choice, ("ABC", "ABCD", "AB"))
            encounter |= {
                "location": [{"location": {"display": f"Synthetic ward {ward}"}}],
                "participant": [{"individual": {"display": f"SYN-DOC-{clinician}"}}],
                "serviceProvider": {"display": f"Synthetic department {department}"},
            }
        for fact, (element, system) in _STAY_ELEMENTS.items():
            if code := STAY_CODES[fact].get(contact.facts.get(fact, "")):
                holder = encounter if fact == "urgency" else encounter.setdefault("hospitalization", {})
                holder[element] = fhir.concept(f"{fhir.TERMINOLOGY}/{system}", code)
        codings = [pair for name in contact.events for pair in self._events[name].encounter_codings.items()]
        if contact.is_stay:
            types = exact_codings(CodeSet.of_tokens(stays.inpatient_types))
            codings += [("types", coding) for coding in types[:1]]
            codings += [
                ("identifier_systems", (None, name)) for name in stays.inpatient_identifier_systems[:1]
            ]
        for key, coding in reversed(dict.fromkeys(codings)):
            _add_coding(encounter, key, coding)
        return encounter

    def _condition(
        self, id: str, encounter: Resource, coding: Coding, onset: int, is_main: bool = False
    ) -> Resource:
        mapping, time = self._mapping.conditions, time_of(onset).isoformat()
        condition = fhir.condition(id, encounter, "", onsetDateTime=time, recordedDate=time)
        condition["code"] = _concept(*coding)
        listed: Resource = {"rank": 1} if is_main else {}
        if mapping.diagnosis_uses:
            listed["use"] = _concept(None, mapping.diagnosis_uses[0])
        if listed:
            encounter.setdefault("diagnosis", []).append({"condition": fhir.reference(condition), **listed})
        if mapping.categories:
            condition["category"] = [_concept(None, mapping.categories[0])]
        return condition

    def _other(self, id: str, patient: Resource, history: History, occurrence: Occurrence) -> Resource:
        """The type's `Kind` says where its patient, its time and its code go. Only a value or a dose needs more."""
        event = self._events[occurrence.events[0]].event
        kind, period = KINDS[event.resource], history.period(occurrence.start, occurrence.end)
        assert kind.patient and kind.split_by
        types = {element.encode_name: element.type for element in fields(kind.struct)}
        time, code = kind.split_by[1], _concept(*occurrence.coding)
        lasting = time.replace("DateTime", "Period") if event.lasts else time
        resource = {
            "resourceType": kind.name,
            "id": id,
            kind.patient: fhir.reference(patient),
            "status": max(
                kind.statuses, key=lambda status: status in ("completed", "final"), default="final"
            ),
            next(name for name in types if types[name] is Concept): code,
            lasting: period["start"] if lasting == time else period,
        }
        value = _value(occurrence.value, event.measured.unit) if event.measured else {}
        dosage: Resource = {"timing": {"repeat": {"boundsPeriod": period}}}
        if amount := value.get("valueQuantity"):
            dosage["doseAndRate"] = [{"doseQuantity": amount}]
        further = {
            "Observation": {"issued": period["start"], **value},
            "DiagnosticReport": {"issued": period["start"]},
            "ServiceRequest": {"intent": "order"},
            "RiskAssessment": {"prediction": [{"outcome": code, "probabilityDecimal": occurrence.value}]},
            "MedicationAdministration": {"dosage": {"dose": amount}} if amount else {},
            "MedicationStatement": {"dosage": [dosage]},
            "MedicationRequest": {"intent": "order", "dosageInstruction": [dosage]},
        }
        return resource | further.get(kind.name, {})


def _add_coding(encounter: Resource, key: str, coding: Coding) -> None:
    """Under one of the keys by which an event selects Encounters."""
    system, code = coding
    if key == "classes":
        encounter["class"] = {"system": system or encounter["class"]["system"], "code": code}
    elif key == "identifier_systems":
        encounter.setdefault("identifier", []).append({"system": code, "value": encounter["id"]})
    elif key == "locations":
        place = {"identifier": {"system": system, "value": code}} if system else {"display": code}
        encounter.setdefault("location", []).insert(0, {"location": place, "period": encounter["period"]})
    elif key == "types":
        encounter.setdefault("type", []).append(_concept(*coding))
    else:
        encounter[{"priorities": "priority", "service_types": "serviceType"}[key]] = _concept(*coding)


def time_of(minutes: int) -> datetime:
    return EPOCH + timedelta(minutes=minutes)


def _concept(system: str | None, code: str) -> Resource:
    """An empty system stays absent. With None any will do, so the hospital's own stands."""
    if system == "":
        return {"coding": [{"code": code}]}
    return fhir.concept(system or f"{fhir.HOSPITAL}/codes", code)


def _value(value: float | str, unit: str | None) -> Resource:
    if value in ("true", "false"):
        return {"valueBoolean": value == "true"}
    if isinstance(value, str):
        system, _, code = value.rpartition("|")
        return {"valueCodeableConcept": _concept(system or None, code)}
    return {"valueQuantity": fhir.quantity(value, unit)}
