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
        ids = frozenset(cell.rpartition(_PREFIX)[2] for cell in cells if _PREFIX in cell)
        return cls(frozenset(numbers), frozenset(cell for cell in cells if _PREFIX not in cell), ids)

    def listed(self, people: Sequence[Names]) -> list[bool]:
        if unsure := [person for person in people if self._is_ambiguous(person)]:
            raise CohortError(
                "The list in mapping.patients.leave_out has a bare number that is one patient's FHIR id, but "
                "could be another's patient number. Write ids as Patient/123, or head a column of the hospital's "
                "numbers with patient_number.",
                private=sorted(name for person in unsure for name in person.ids & self.either),
            )
        return self.matching(people)

    def matching(self, people: Sequence[Names]) -> list[bool]:
        matches = (
            _matching(self.ids, [person.ids for person in people]),
            _matching(self.numbers, [person.numbers for person in people]),
            _matching(self.either, [person.ids | person.numbers for person in people]),
        )
        return [any(verdicts) for verdicts in zip(*matches, strict=True)]

    def _is_ambiguous(self, person: Names) -> bool:
        by_id = {_loosely(id) for id in person.ids & self.either if id.isdecimal()}
        numbers = {_loosely(number) for number in person.numbers if number.isdecimal()}
        return bool(by_id and numbers) and by_id.isdisjoint(numbers)


def _matching(entries: Iterable[str], people: Sequence[set[str]]) -> list[bool]:
    """An entry that names nobody exactly may have lost its case or its leading zeros in a spreadsheet."""
    exact = set(entries)
    loose = set(map(_loosely, exact.difference(*people)))
    return [not exact.isdisjoint(names) or not loose.isdisjoint(map(_loosely, names)) for names in people]


def _loosely(name: str) -> str:
    return name.casefold().lstrip("0")
