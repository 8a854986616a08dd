"""What is kept of a type of resource when a file is read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.fhir.elements import columns_of, elements_wanted
from pipeline.fhir.matching import code_test, component_codes, patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import element_names
from pipeline.fhir.source import Request
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.events import MAY_BE_UNTOLD

_MATCHED = {"code", "component", "class", "link", "effectiveDateTime"}


@dataclass(frozen=True)
class Need:
    type: str
    columns: frozenset[str]
    codes: CodeSet | None = None
    patients: frozenset[str] | None = None
    share: float = 1
    """Of the ids, drawn by their hash, so that all copies of a resource are drawn together."""

    @classmethod
    def of(cls, request: Request) -> "Need":
        """With the elements by which a resource meets a request, and by which one of its copies is chosen."""
        kind = KINDS[request.type]
        columns = {
            *columns_of(kind.name, request.elements),
            *_MATCHED.intersection(element_names(kind.struct)),
            "meta",
        }
        if kind.patient:
            columns.add(kind.patient)
        if any(map(is_identifier, request.keys or ())):
            columns.add("identifier")
        return cls(kind.name, frozenset(columns), request.codes, request.patients if kind.patient else None)

    @property
    def last_hash(self) -> int:
        return int(self.share * 2**64) - 1

    def covers(self, other: "Need") -> bool:
        """Whether it has all the other's elements and codes."""
        if self.codes is None or other.codes is None:
            return self.codes is None and self.columns >= other.columns
        return (
            self.columns >= other.columns
            and self.codes.exact >= other.codes.exact
            and self.codes.prefixes >= other.codes.prefixes
            and self.codes.whole_systems >= other.codes.whole_systems
        )

    def kept(self, rows: pa.Table) -> pa.Table:
        if self.share < 1:
            rows = rows.filter(pc.less_equal(rows["_hash"], pa.scalar(self.last_hash, pa.uint64())))
        if self.codes is not None:
            has_code = _passes(rows["code"], self._has_code)
            if "component" in self.columns:
                in_panel = _passes(
                    rows["component"], lambda text: any(map(self._has_code, component_codes(text)))
                )
                has_code = pc.or_(has_code, in_panel)
            rows = rows.filter(has_code)
        if (patients := self.patients) is not None:
            subjects = rows[str(KINDS[self.type].patient)]
            rows = rows.filter(_passes(subjects, lambda text: not patients.isdisjoint(patient_keys(text))))
        return rows

    @cached_property
    def _has_code(self) -> Callable[[bytes], bool]:
        return code_test(self.codes or CodeSet())


Needs = Mapping[str, Need]
"""By type."""


def needs_for(requests: Iterable[Request]) -> Needs:
    return {request.type: Need.of(request) for request in requests}


def needs_of(study: Study) -> Needs:
    """All that a study and its alternatives can ask for."""
    studies = study.with_variants

    def codes(type: str) -> CodeSet | None:
        if not KINDS[type].has_code:
            return None
        if type == "Condition" and any(
            one.event in variant.diagnoses
            for variant in studies
            for one in variant.cohort.endings.get("event", ())
        ):
            return None  # any Condition shows that a stay has been coded
        events = [
            event for variant in studies for event in variant.cohort.events.values() if event.resource == type
        ]
        # Any record may be in a system of which the event's codes cannot tell anything.
        is_whole = type in MAY_BE_UNTOLD and any(event.is_declared for event in events)
        return None if is_whole else study.codes_to_search(events)

    return needs_for(
        Request("", type, codes(type), elements=elements_wanted(study, type)) for type in study.types_to_read
    )


def _passes(texts: pa.ChunkedArray, test: Callable[[bytes], bool]) -> pa.Array:
    """For each row. The test is put to each distinct text once, and an absent element fails it."""
    encoded = texts.combine_chunks().dictionary_encode()
    verdicts = pa.array(map(test, encoded.dictionary.cast(pa.binary()).to_pylist()), pa.bool_())
    return verdicts.take(encoded.indices).fill_null(False)
