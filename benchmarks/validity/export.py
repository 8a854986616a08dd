"""Writes what happened to synthetic patients as FHIR, in one of the many ways in which hospitals do."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

from pipeline.synthetic import resources
from pipeline.synthetic.resources import Resource, concept, reference

YEAR = 365.25
_HL7, _SNOMED = "http://terminology.hl7.org/CodeSystem", "http://snomed.info/sct"
_URGENCIES = {
    "hl7": (f"{_HL7}/v3-ActPriority", {"urgent": "EM", "planned": "EL"}),
    "routine": (f"{_HL7}/v3-ActPriority", {"urgent": "UR", "planned": "R"}),
    "snomed": (_SNOMED, {"urgent": "25876001", "planned": "103390000"}),
}
_DISPOSITIONS = {
    "hl7": (f"{_HL7}/discharge-disposition", {"home": "home", "hospital": "other-hcf"}),
    "nubc": ("https://www.nubc.org/CodeSystem/PatDischargeStatus", {"home": "01", "hospital": "02"}),
    "transfers only": (f"{_HL7}/discharge-disposition", {"hospital": "other-hcf"}),
}
_DRUGS = {"apixaban": ("B01AF02", "1364430"), "pantoprazole": ("A02BC02", "40790")}


@dataclass(frozen=True)
class Dialect:
    """Each field's default lists its choices."""

    icd: str = ("http://hl7.org/fhir/sid/icd-10", "http://hl7.org/fhir/sid/icd-10-cm", resources.ICD_10_GM)
    link: str = ("by reference", "by the stay's list", "by date")
    """How a diagnosis belongs to its stay. Only one that the stay lists can be marked as the main one."""
    main: str = ("rank", "use", "unmarked")
    recorded: str = ("at discharge", "on the day", "days later")
    urgency: str = tuple(_URGENCIES)
    disposition: str = tuple(_DISPOSITIONS)
    service: str = ("type", "serviceType")
    units: str = ("conventional", "SI")
    drugs: str = ("ATC", "RxNorm")

    @classmethod
    def drawn(cls, random: Random, **chosen: Sequence[str]) -> "Dialect":
        return cls(*(random.choice(chosen.get(field.name, field.default)) for field in fields(cls)))


class Export:
    """Times are days since `start`. What happens after the day `end` is not written."""

    def __init__(self, dialect: Dialect, start: datetime, end: float) -> None:
        self.dialect, self.start, self.end = dialect, start.astimezone(UTC), end
        self.resources: list[Resource] = []
        self._numbers = count()

    def time(self, day: float) -> datetime:
        return self.start + timedelta(minutes=round(1440 * day))

    def patient(self, age: float, on: float, sex: str, died: float = float("inf")) -> Resource:
        more = {"deceasedDateTime": self.time(died).isoformat()} if died <= self.end else {}
        patient = self._add(0, resources.patient("", self.time(on - age * YEAR).date(), sex, **more))
        if int(age) % 10 == 0:  # an export with no drug or no procedure at all would stop a run
            self.order(patient, "pantoprazole", on - 2)
            endoscopy = {"resourceType": "Procedure", "status": "completed", "subject": reference(patient)}
            endoscopy["code"] = concept("http://www.cms.gov/Medicare/Coding/ICD10", "0DJ08ZZ")
            self._add(on - 2, endoscopy | {"performedDateTime": self.time(on - 2).isoformat()})
        return patient

    def visit(self, patient: Resource, day: float, kind: str = "AMB") -> Resource:
        return self._add(day, resources.encounter("", patient, self.time(day), self.time(day + 0.04), kind))

    def stay(
        self,
        patient: Resource,
        start: float,
        end: float,
        codes: Sequence[str] = (),
        urgency: str | None = "urgent",
        to: str = "home",
        **more: object,
    ) -> Resource:
        """The first of its diagnoses is the main one. A stay that is still open has none."""
        stay = resources.encounter("", patient, self.time(start), self.time(end), **more)
        system, urgencies = _URGENCIES[self.dialect.urgency]
        if urgency:
            stay["priority"] = concept(system, urgencies[urgency])
        system, dispositions = _DISPOSITIONS[self.dialect.disposition]
        if end > self.end:
            stay |= {"status": "in-progress", "period": {"start": stay["period"]["start"]}}
        elif to in dispositions:
            stay["hospitalization"] = {"dischargeDisposition": concept(system, dispositions[to])}
        self._add(start, stay)
        for code in codes:
            self.diagnosis(stay, code, end)
        return stay

    def intensive_care(self, patient: Resource, stay: Resource, start: float, urgency: str | None) -> None:
        unit = concept(_SNOMED, "309904001")
        service = {"type": [unit]} if self.dialect.service == "type" else {"serviceType": unit}
        self.stay(patient, start, start + 1, (), urgency, "", partOf=reference(stay), **service)

    def diagnosis(self, stay: Resource, code: str, day: float, onset: float | None = None) -> None:
        """Of a stay or a visit. It is known on that `day`."""
        dialect, listed = self.dialect, stay.get("diagnosis", [])
        day += 3 if dialect.recorded == "days later" and dialect.link != "by date" else 0
        recorded = self.time(day).date() if dialect.recorded == "on the day" else self.time(day)
        condition = {"resourceType": "Condition", "subject": stay["subject"]}
        condition |= {"code": concept(dialect.icd, code), "recordedDate": recorded.isoformat()}
        if onset is not None:
            condition["onsetDateTime"] = self.time(onset).date().isoformat()
        if dialect.link == "by reference":
            condition["encounter"] = reference(stay)
        entry = {"condition": reference(self._add(day, condition))}
        if dialect.main == "rank":
            entry["rank"] = len(listed) + 1
        elif dialect.main == "use":
            entry["use"] = concept(f"{_HL7}/diagnosis-role", "CM") if listed else concept(_SNOMED, "8319008")
        if day <= self.end and dialect.link != "by date":
            stay["diagnosis"] = [*listed, entry]

    def result(self, patient: Resource, loinc: str, day: float, value: float, unit: str) -> None:
        self._add(day, resources.observation("", patient, loinc, self.time(day), float(value), unit))

    def order(self, patient: Resource, name: str, day: float) -> None:
        atc, rxnorm = _DRUGS[name]
        drug = concept("http://www.whocc.no/atc", atc)
        if self.dialect.drugs == "RxNorm":
            drug = concept("http://www.nlm.nih.gov/research/umls/rxnorm", rxnorm) | {"text": name}
        order = {"resourceType": "MedicationRequest", "status": "active", "intent": "order"}
        order |= {"subject": reference(patient), "authoredOn": self.time(day).isoformat()}
        self._add(day, order | {"medicationCodeableConcept": drug})

    def _add(self, day: float, resource: Resource) -> Resource:
        resource["id"] = f"syn-{next(self._numbers)}"
        resource.pop("identifier", None)
        if day <= self.end:
            self.resources.append(resource)
        return resource
