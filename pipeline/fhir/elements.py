"""Elements: resources as rows, with a column of JSON text for each top-level element that a study reads.

Nothing is interpreted here but whose a resource is, so `"value": true` cannot become 1.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pipeline.fhir.extras import elements_read
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import elements_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.versions import SIGNS
from pipeline.study.base import Study

WHOLE = "resource"
"""The column with a resource's whole JSON. It is there only where an extra column's FHIRPath may read any element."""


class Elements(NamedTuple):
    """The resources that meet a request: the latest copy of each, once, in no order."""

    sql: str
    """A SELECT over Parquet files under the extraction's `state`. It can be run on any connection that may read
    there, until the source is finished. Its columns are:

    - `id`;
    - `patient_key`, the key by which it names its patient, or null. Of an odd reference, a key that was asked for;
    - `patient_base`, the address in an absolute reference to the patient, as `references.base_of` gives it, or null;
    - `is_patient_odd`, for a reference to the patient that does not have the shape of one;
    - each of `columns_of(request)`, as JSON text, and null where the element is absent or null.
    """
    origins: Callable[[Collection[str]], Mapping[str, str]]
    """By id, where some of them were read: a file and line, or a request. It is slow, and only for errors."""


def elements_wanted(study: Study, type: str) -> tuple[str, ...] | None:
    """The top-level elements that a study reads of a type of resource; None for all."""
    struct = Described if type == "Encounter" and study.encounter_selectors else KINDS[type].struct
    extra = elements_read(study.columns_of(type).values())
    return None if extra is None else tuple(sorted({*elements_of(struct), *extra}))


def columns_of(type: str, elements: tuple[str, ...] | None) -> list[str]:
    """Those that were asked for, and those that show another version of FHIR."""
    struct = Described if type == "Encounter" else KINDS[type].struct
    asked = (*elements_of(struct), WHOLE) if elements is None else elements
    return sorted({*asked, *SIGNS.get(type, ())} - {"id"})
