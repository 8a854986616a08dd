"""Writes a chart as FHIR, in the codes and systems that the study and its site mapping read."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from random import Random

from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic import resources as fhir
from pipeline.synthetic.any_study.chart import Chart, Contact, Fact, Token
from pipeline.synthetic.any_study.repertoire import Repertoire, tokens
from pipeline.synthetic.resources import Resource

# Elements that no event reads, but that a study's extra columns often do. They have no bearing on the outcome.


def of_patient(id: str) -> Resource:
    choose = Random(id).choice
    town = choose("123")
    return {
        "address": [{"city": f"Synthetic Town {town}", "postalCode": f"0000{town}"}],
        "communication": [{"language": _named(choose(("en", "de", "tr")), "urn:ietf:bcp:47")}],
        "maritalStatus": _named(choose("MSW"), "http://terminology.hl7.org/CodeSystem/v3-MaritalStatus"),
    }


def of_encounter(id: str) -> Resource:
    choose = Random(id).choice
    return {
        "location": [{"location": {"display": f"Synthetic ward {choose('ABC')}"}}],
        "participant": [{"individual": {"display": f"SYN-DOC-{choose('ABCD')}"}}],
        "serviceProvider": {"display": f"Synthetic department {choose('AB')}"},
    }


def _named(code: str, system: str) -> Resource:
    return {"coding": [{"system": system, "code": code}], "text": code}


_EPOCH, _LOCAL, _VISIT = datetime(1970, 1, 1, tzinfo=UTC), f"{fhir.HOSPITAL}/codes", 30
_OTHER = ("R69", "Z76.9", "R68.8")
"""Diagnoses that say nothing of a patient."""


class Writer:
    def __init__(self, study: PredictionStudy, events: Mapping[str, Repertoire]) -> None:
        self._mapping, self._events, self._has_columns = study.mapping, events, bool(study.columns)
        taken = {
            code
            for own in study.encounter_selectors.values()
            if "classes" in own
            for _, code in own["classes"].exact
        }
        self._visit_class = next((each for each in ("AMB", "HH", "VR") if each not in taken), "FLD")
        # A stay with no diagnosis in the outcome's system would count as not coded yet.
        told = (events[each.name] for each in study.cohort.stages["outcome"] if each.name in events)
        systems = dict.fromkeys(each.codes[0][0] for each in told if each.event.resource == "Condition")
        read = study.codes_of(study.diagnoses.values())
        self._other_diagnoses = [
            (system, next((each for each in _OTHER if not read.matches(system, each)), _OTHER[0]))
            for system in systems
        ]

    def resources(self, chart: Chart) -> Iterator[Resource]:
        patient = fhir.patient(chart.id, _time(chart.born).date(), chart.sex)
        patient["identifier"][0]["system"] = self._mapping.patients.number_system or fhir.PATIENT_NUMBERS
        patient |= of_patient(chart.id) if self._has_columns else {}
        yield patient | ({} if chart.died is None else {"deceasedDateTime": _time(chart.died).isoformat()})
        last = [Contact(chart.last_seen - _VISIT, chart.last_seen, False)] if chart.last_seen else []
        contacts = [
            (each, self._encounter(f"{chart.id}-c{n}", patient, each))
            for n, each in enumerate([*chart.contacts, *last])
        ]
        for contact, stay in contacts:
            for number, code in enumerate(self._other_diagnoses * contact.is_stay):
                yield self._condition(f"{stay['id']}-d{number}", stay, code, contact.start)
        for number, fact in enumerate(chart.facts):
            id, type = f"{chart.id}-f{number}", self._events[fact.event].event.resource
            around = next((own for each, own in contacts if each.start <= fact.start <= each.end), None)
            if type == "Condition" and fact.code:
                if around is None:
                    visit = Contact(fact.start - _VISIT, fact.start, False)
                    contacts.append((visit, around := self._encounter(f"{id}-v", patient, visit)))
                yield self._condition(id, around, fact.code, fact.start)
            elif type == "Encounter":
                is_part = around is not None and self._events[fact.event].is_stay
                own = self._encounter(id, patient, Contact(fact.start, fact.end, is_part, [fact.event]))
                yield own | ({"partOf": fhir.reference(around)} if around and is_part else {})
            else:
                whose = {"patient" if type == "Immunization" else "subject": fhir.reference(patient)}
                yield {"resourceType": type, "id": id, **whose, **self._elements(fact)}
        yield from (each for _, each in contacts)

    def _encounter(self, id: str, patient: Resource, contact: Contact) -> Resource:
        """Where its marks disagree, as on its priority, the first one stands."""
        stays = self._mapping.stays
        kind = next(iter(stays.inpatient_classes), "IMP") if contact.is_stay else self._visit_class
        found = fhir.encounter(id, patient, _time(contact.start), _time(contact.end), kind)
        found |= of_encounter(id) if self._has_columns else {}
        systems = [*stays.inpatient_identifier_systems[:1] * contact.is_stay]
        for key, codes in (
            each for name in reversed(contact.marks) for each in self._events[name].event.selectors.items()
        ):
            system, code = token = tokens(codes)[0]
            if key == "classes":
                found["class"] = {"system": system or found["class"]["system"], "code": code}
            elif key == "identifier_systems":
                systems.append(code)
            elif key == "locations":
                place = {"identifier": {"system": system, "value": code}} if system else {"display": code}
                found.setdefault("location", []).insert(0, {"location": place})
            elif key == "types":
                found.setdefault("type", []).append(_concept(token))
            else:
                found["priority" if key == "priorities" else "serviceType"] = _concept(token)
        return found | (
            {"identifier": [{"system": each, "value": id} for each in dict.fromkeys(systems)]}
            if systems
            else {}
        )

    def _condition(self, id: str, encounter: Resource, code: Token, onset: int) -> Resource:
        mapping, time = self._mapping.conditions, _time(onset).isoformat()
        found = fhir.condition(id, encounter, "", onsetDateTime=time, recordedDate=time) | {
            "code": _concept(code)
        }
        for use in mapping.diagnosis_uses[:1]:
            listed = {"condition": fhir.reference(found), "use": _concept((None, use))}
            encounter.setdefault("diagnosis", []).append(listed)
        return found | ({"category": [_concept((None, mapping.categories[0]))]} if mapping.categories else {})

    def _elements(self, fact: Fact) -> Resource:
        event, start = self._events[fact.event].event, _time(fact.start).isoformat()
        code = _concept(fact.code or (None, fact.event))
        if event.measured:
            value = _value(fact.value, event.measured.unit)
            return {"status": "final", "code": code, "effectiveDateTime": start, **value}
        if event.resource == "RiskAssessment":
            prediction = {"outcome": code, "probabilityDecimal": fact.value}
            return {"status": "final", "occurrenceDateTime": start, "prediction": [prediction]}
        if event.resource == "Immunization":
            return {"status": "completed", "vaccineCode": code, "occurrenceDateTime": start}
        period = {"start": start, "end": _time(fact.end).isoformat()}
        if event.resource == "Procedure":
            return {"status": "completed", "code": code, "performedPeriod": period}
        drug = {"status": "completed", "medicationCodeableConcept": code}
        if event.resource != "MedicationRequest":
            return drug | {"effectivePeriod": period}
        dosage = {"timing": {"repeat": {"boundsPeriod": period}}}
        return drug | {"intent": "order", "authoredOn": start, "dosageInstruction": [dosage]}


def _time(minutes: int) -> datetime:
    return _EPOCH + timedelta(minutes=minutes)


def _concept(token: Token) -> Resource:
    system, code = token
    return {"coding": [{"code": code}]} if system == "" else fhir.concept(system or _LOCAL, code)


def _value(value: float | str | None, unit: str | None) -> Resource:
    if value in ("true", "false"):
        return {"valueBoolean": value == "true"}
    if isinstance(value, str):
        system, _, code = value.rpartition("|")
        return {"valueCodeableConcept": _concept((system or None, code))}
    units = {"unit": unit, "system": "http://unitsofmeasure.org", "code": unit} if unit else {}
    return {"valueQuantity": {"value": value, **units}}
