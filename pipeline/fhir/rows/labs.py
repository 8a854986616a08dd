"""Observations as rows: one for each analyte that a result in its patient's window matches."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from pipeline.fhir.extras import extra_values
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.elements import Concept, Period
from pipeline.fhir.resources.observation import Observation, Valued
from pipeline.fhir.rows.batches import Row
from pipeline.fhir.rows.doubts import modifier_doubt, status_doubt
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, decode, moment
from pipeline.fhir.rows.values import Value, value_of
from pipeline.fhir.source import Resource, Window
from pipeline.study.base import Study
from pipeline.study.dates import Moment


class LabRows:
    """`owners` gives the patient of each key, and `windows` the window of each patient.

    A result that cannot be placed in time is kept, with no `taken_at`, so that it is counted.
    """

    def __init__(self, study: Study, owners: Mapping[str, str], windows: Mapping[str, Window]) -> None:
        self._study, self._owners, self._windows = study, owners, windows
        self._zone, self._analytes = study.mapping.time_zone, lru_cache(maxsize=2**12)(self._analytes_of)
        self._doubt = lru_cache(maxsize=2**12)(self._doubt_of)

    def rows(self, resources: list[Resource], refusals: Refusals) -> list[Row]:
        rows, wanted = [], {column.analyte for column in self._study.columns_of("Observation").values()}
        sources: dict[str | None, list[tuple[Row, Resource]]] = {analyte: [] for analyte in wanted}
        for resource in resources:
            try:
                for row in self._rows(resource.id, decode(resource, Observation)):
                    rows.append(row)
                    if row["analyte"] in wanted:
                        sources[row["analyte"]].append((row, resource))
            except Malformed as problem:
                if self._is_needed(Remains(resource)):
                    refusals.add(resource.id, resource.origin, problem)
        for analyte, pairs in sources.items():
            columns = {name: each for name, each in self._study.columns.items() if each.analyte == analyte}
            for (row, _), extra in zip(
                pairs, extra_values(columns, [each for _, each in pairs]), strict=True
            ):
                row.update(extra)
        return rows

    def _rows(self, observation_id: str, observation: Observation) -> Iterator[Row]:
        patient_id = self._owners.get(key_of(observation.subject, "Patient") or "")
        if patient_id is None or observation.is_of_another_person or not (parts := self._parts(observation)):
            return
        taken = moment(observation.taken, "the effective time", self._zone)
        if not self._may_be_in_window(taken, patient_id):
            return
        issued, status = moment(observation.issued, "issued", self._zone), observation.status
        for analyte, code, position, part in parts:
            value, modifiers = value_of(part), (*observation.modifiers, *part.modifiers)
            yield {
                "observation_id": observation_id,
                "component": position,
                "analyte": analyte,
                "patient_id": patient_id,
                "code": code,
                "status": status and status.lower(),
                "taken": taken and taken.text,
                "taken_at": taken.instant if taken and taken.is_full else None,
                "issued_at": issued and issued.instant,
                "original_value": value.number,
                "comparator": value.comparator,
                "unit_code": value.unit_code,
                "unit_text": value.unit_text,
                "doubt": self._doubt(analyte, status, modifiers, value.number is None, value.doubt),
            }

    def _parts(self, observation: Observation) -> list[tuple[str, str | None, int | None, Valued]]:
        """The analyte, code and position of each result. An Observation that only heads a panel is none."""
        parts: list[tuple[str, str | None, int | None, Valued]] = []
        for position, each in enumerate(observation.component, 1):
            parts += ((analyte, code, position, each) for analyte, code in self._analytes(each.code).items())
        below = {each[0] for each in parts} if parts and value_of(observation) == Value() else ()
        own = self._analytes(observation.code).items()
        return [(analyte, code, None, observation) for analyte, code in own if analyte not in below] + parts

    def _doubt_of(
        self,
        analyte: str,
        status: str | None,
        modifiers: Iterable[str],
        has_no_number: bool,
        of_value: str | None,
    ) -> str | None:
        mapping = self._study.mapping.labs
        if status and status.lower() in mapping.unusable_statuses:
            return None
        is_in_words = has_no_number and self._study.analytes[analyte].detected
        return (
            modifier_doubt(modifiers, self._study)
            or status_doubt(status, mapping.usable_statuses, "labs.usable_statuses")
            or (None if is_in_words else of_value)
        )

    def _is_needed(self, remains: Remains) -> bool:
        """False only where what can be read of a malformed result shows that the study would not use it."""
        patient_id, code = self._owners.get(remains.subject or ""), remains.get("code", Concept)
        if patient_id is None or remains.get("status", str) in self._study.mapping.labs.unusable_statuses:
            return False
        is_plain = code is not None and remains.get("component") is None
        if not (self._analytes(code) if code and is_plain else remains.mentions(self._study.lab_codes)):
            return False
        period = remains.get("effectivePeriod", Period) or Period()
        taken = remains.get("effectiveDateTime", str) or remains.get("effectiveInstant", str) or period.start
        try:
            return self._may_be_in_window(moment(taken, "", self._zone), patient_id)
        except Malformed:
            return True

    def _analytes_of(self, code: Concept) -> dict[str, str | None]:
        return {
            name: each.code
            for each in code.coding[::-1]
            for name, analyte in self._study.analytes.items()
            if analyte.codes.matches(each.system, each.code)
        }

    def _may_be_in_window(self, taken: Moment | None, patient_id: str) -> bool:
        start, end = self._windows[patient_id]
        return taken is None or (taken.instant <= end and taken.end(self._zone) >= start)
