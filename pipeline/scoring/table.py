"""A user's table, read under the study's column names and in the study's units."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.model import NO, YES
from pipeline.scoring.predict import evaluated
from pipeline.study.base import Study
from pipeline.study.expressions import parse
from pipeline.study.mapping import TableMapping
from pipeline.study.task import probability_name
from pipeline.tables.spreadsheet import Sheet, read_sheet
from pipeline.tables.spreadsheet.sheet import MISSING

OTHER = "other"
"""A diagnosis that the study does not know, which counts as a negative for every class."""


@dataclass(frozen=True)
class PatientTable:
    study: Study
    sheet: Sheet
    headers: Mapping[str, str]
    """The table's name for a column, where it is not the study's."""
    factors: Mapping[str, float]
    meanings: Mapping[str, str]
    """The label that a diagnosis in the table stands for."""
    given: TableMapping
    formulas: Mapping[str, str]
    """Of the inputs that can be computed from others, ratios included."""

    @classmethod
    def read(cls, path: Path, study: Study, given: TableMapping, expect: Iterable[str]) -> Self:
        """What is `given` on the command line goes before the study file's `mapping.table`."""
        headers = study.mapping.table.columns | given.columns
        units = study.mapping.table.units | given.units
        factors = {name: _factor(study, name, unit) for name, unit in units.items()}
        sheet = read_sheet(path, [headers.get(name, name) for name in expect])
        for header in given.columns.values():
            sheet.header(header)
        formulas = {name: taken.formula for name, taken in study.cohort.inputs.items() if taken.formula}
        return cls(study, sheet, headers, factors, study.mapping.table.means | given.means, given, formulas)

    def header(self, name: str) -> str:
        return self.headers.get(name, name)

    def has(self, name: str) -> bool:
        return self.sheet.find(self.header(name)) is not None

    def require(self, names: Iterable[str]) -> None:
        lacking = []
        for name in dict.fromkeys(names):
            if name in self.headers and not self.has(name):
                lacking.append(f"{name} (mapped to {self.headers[name]})")
            elif parts := self._lacking(name):
                lacking.append(name if parts == [name] else f"{name} (or {', '.join(parts)})")
        if lacking:
            raise CohortError(
                f"{self.sheet.path} has no column for {', '.join(lacking)}. Name yours as in --column "
                f"{lacking[0].split()[0]}='Your header', or add an empty column for what was not measured."
            )

    def require_read(self, names: Iterable[str]) -> None:
        """A misspelt name in --column would leave the column that was meant unused, without a word."""
        read = dict.fromkeys(names)
        if unread := [name for name in self.given.columns if name not in read]:
            raise CohortError(f"--column names {unread[0]}, which is not read. Valid: {', '.join(read)}.")

    def columns(self, names: Iterable[str]) -> pd.DataFrame:
        """Those that the table has, each as its type in the study, and the formulas and ratios whose parts it has."""
        columns = {name: self._column(name) for name in dict.fromkeys(names) if not self._lacking(name)}
        return pd.DataFrame(columns, self.sheet.frame.index)

    def _lacking(self, name: str) -> list[str]:
        """The columns without which it can be neither read nor computed."""
        if self.has(name):
            return []
        lacking = [column for part in self._parts(name) for column in self._lacking(part)]
        return list(dict.fromkeys(lacking)) if self._parts(name) else [name]

    def _parts(self, name: str) -> list[str]:
        """What a formula input reads. Any other input has no parts."""
        read = parse(self.formulas[name]).names if name in self.formulas else ()
        return [part for part in (*self.study.types, *self.study.columns) if part.lower() in read]

    def _column(self, name: str) -> "pd.Series[Any]":
        study, header = self.study, self.header(name)
        if not self.has(name):
            return evaluated(self.formulas[name], self.columns(self._parts(name)), study.types[name])
        is_flag = study.types.get(name) == "flag" and name not in study.analytes
        if name in (*study.numbers, *study.analytes, study.monitoring.score) and not is_flag:
            return self.sheet.numbers(header) * self.factors.get(name, 1)
        if not is_flag and name not in study.texts:  # such as the key of a file of scores
            return self.sheet.ids(header)
        words = self.sheet.ids(header).str.casefold()
        words = words.mask(words.isin(list(MISSING)))
        if is_flag:
            self.sheet.refuse(
                header, words.notna() & ~words.isin(YES + NO), "neither yes nor no. Write 1 or 0"
            )
            return words.isin(YES).astype("boolean").mask(words.isna())
        if name == "sex" and (name not in study.columns or study.columns[name].path.endswith("gender")):
            words = words.replace({"f": "female", "m": "male"})
            is_odd = words.notna() & ~words.isin(["female", "male", "other", "unknown"])
            self.sheet.refuse(header, is_odd, "not female, male, other or unknown. Correct it")
            return words
        return self.sheet.text(header)


def _factor(study: Study, name: str, unit: str) -> float:
    measured = {key: analyte for key, analyte in study.analytes.items() if analyte.unit}
    if name not in measured:
        raise CohortError(f"A unit is given for {name}, and only these have one: {', '.join(measured)}.")
    factor = measured[name].factor(unit)
    if factor is None:
        raise CohortError(
            f"The study cannot convert {name} from {unit}. It knows {', '.join(measured[name].units)}. "
            f"Add the factor to mapping.analytes.{name}.units in a study file."
        )
    return factor


def label_key(text: str) -> str:
    """Case, blanks and a closing full stop do not tell labels apart. Signs do: ER+ is not ER-."""
    key = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .")
    return re.sub(r"^(\d+)\.0$", r"\1", key)


def label_keys(table: PatientTable, column: str, known: Collection[str] = ()) -> "pd.Series[str]":
    """The `label_key` of what each cell stands for. A cell such as `-` is missing, unless it has a meaning."""
    meanings = {key: key for key in known}
    meanings |= {label_key(value): label_key(meant) for value, meant in table.meanings.items()}
    text = table.sheet.text(table.header(column))
    keys = {cell: label_key(cell) for cell in text.dropna().unique()}
    return text.map(
        {cell: meanings.get(key, None if _is_missing(cell) else key) for cell, key in keys.items()}
    )


def groups(table: PatientTable, name: str) -> "pd.Series[str]":
    """A column of names, each in its commonest spelling; null where missing."""
    text = table.sheet.text(table.header(name))
    commonest = dict[str, str]()
    spellings = [spelling for spelling in map(str, text.value_counts().index) if not _is_missing(spelling)]
    same = {spelling: commonest.setdefault(label_key(spelling), spelling) for spelling in spellings}
    return text.map(same).astype("str")


def diagnoses(table: PatientTable, study: Study, column: str) -> "pd.Series[str]":
    """As the study's labels, and null where the table has none. A value that is no label is never guessed at."""
    labels = study.labels("target") + study.labels("differential")
    known = {label_key(study.label_title(name) or name): name for name in labels}
    known |= {label_key(name): name for name in (OTHER, *labels)}
    valid = ", ".join(dict.fromkeys([*labels, OTHER]))
    if strange := [name for name in table.meanings.values() if label_key(name) not in known]:
        raise CohortError(f"A value is said to mean {strange[0]}, which is no label. Valid labels: {valid}.")
    known = _yes_and_no(table, study.model.classes) | known
    keys = label_keys(table, column, known)
    read = keys.map(known).astype("str")
    table.sheet.refuse(
        column,
        keys.notna() & read.isna(),
        f"not one of the labels {valid}. Correct it, or say what it means with --means VALUE=LABEL; "
        f"`{OTHER}` is a negative for every class",
    )
    return read


def _yes_and_no(table: PatientTable, classes: tuple[str, ...]) -> dict[str, str]:
    """Labels such as 1 and 0 are clear only where there is one probability that they could be about."""
    given = [name for name in classes if table.has(probability_name(name))] or list(classes)
    if len(given) > 1 or len(classes) > 2:
        return {}
    rest = next((name for name in classes if name not in given), OTHER)
    return dict.fromkeys(YES, given[0]) | dict.fromkeys(NO, rest)


def _is_missing(text: str) -> bool:
    """As a name, "none" is one: no complication, no treatment."""
    return text.casefold() in MISSING - {"none"}
