"""A site's list of patients, to leave out or to start from, and who is on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import read_list, read_sheet
from pipeline.tables.spreadsheet.sheet import name_key

_HEADERS = ("patient_id", "patient_number")
_PREFIX = "Patient/"


class Names(NamedTuple):
    """What a list may call one person."""

    ids: set[str]
    numbers: set[str]


@dataclass(frozen=True)
class PatientList:
    numbers: frozenset[str] = frozenset()
    either: frozenset[str] = frozenset()
    """Entries that may be an id or a number. Hospitals call their own number the patient id, too."""
    ids: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: Path, purpose: str = "to leave out") -> "PatientList":
        """The columns `patient_id` and `patient_number` where the file has one, and else every cell."""
        cells, numbers = read_list(path), list[str]()
        if not cells:
            raise CohortError(
                f"{path}, the list of patients {purpose}, is empty, as after a failed export. Export it "
                "again, or if nobody is listed, give it the one line patient_id."
            )
        if not set(map(name_key, _HEADERS)).isdisjoint(map(name_key, cells)):
            sheet = read_sheet(path, expect=_HEADERS)
            cells, numbers = (
                sheet.text(name).dropna().tolist() if sheet.find(name) else [] for name in _HEADERS
            )
        ids = frozenset(each.rpartition(_PREFIX)[2] for each in cells if _PREFIX in each)
        return cls(frozenset(numbers), frozenset(each for each in cells if _PREFIX not in each), ids)

    def listed(self, people: Sequence[Names]) -> list[bool]:
        if unsure := [each for each in people if self._is_ambiguous(each)]:
            raise CohortError(
                "The list in mapping.patients.leave_out has a bare number that is one patient's FHIR id, but "
                "could be another's patient number. Write ids as Patient/123, or head a column of the hospital's "
                "numbers with patient_number.",
                private=sorted(name for each in unsure for name in each.ids & self.either),
            )
        return self.matching(people)

    def matching(self, people: Sequence[Names]) -> list[bool]:
        matches = (
            _matching(self.ids, [each.ids for each in people]),
            _matching(self.numbers, [each.numbers for each in people]),
            _matching(self.either, [each.ids | each.numbers for each in people]),
        )
        return [any(each) for each in zip(*matches, strict=True)]

    def _is_ambiguous(self, person: Names) -> bool:
        by_id = {_loosely(each) for each in person.ids & self.either if each.isdecimal()}
        numbers = {_loosely(each) for each in person.numbers if each.isdecimal()}
        return bool(by_id and numbers) and by_id.isdisjoint(numbers)


def _matching(entries: Iterable[str], people: Sequence[set[str]]) -> list[bool]:
    """An entry that names nobody exactly may have lost its case or its leading zeros in a spreadsheet."""
    exact = set(entries)
    loose = set(map(_loosely, exact.difference(*people)))
    return [not exact.isdisjoint(names) or not loose.isdisjoint(map(_loosely, names)) for names in people]


def _loosely(name: str) -> str:
    return name.casefold().lstrip("0")
