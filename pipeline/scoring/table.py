"""A user's table, read under the study's column names and in the study's units."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from pipeline.errors import CohortError
from pipeline.study.base import Study
from pipeline.study.expressions import parse
from pipeline.study.mapping import TableMapping
from pipeline.tables.cohort import probability_name
from pipeline.tables.spreadsheet import Sheet, read_sheet
from pipeline.tables.spreadsheet.sheet import MISSING

YES, NO = ("1", "true", "yes", "positive"), ("0", "false", "no", "negative")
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

    @classmethod
    def read(cls, path: Path, study: Study, given: TableMapping, expect: Iterable[str]) -> Self:
        """What is `given` on the command line goes before the study file's `mapping.table`."""
        headers = study.mapping.table.columns | given.columns
        units = study.mapping.table.units | given.units
        factors = {name: _factor(study, name, unit) for name, unit in units.items()}
        sheet = read_sheet(path, [headers.get(name, name) for name in expect])
        for header in given.columns.values():
            sheet.header(header)
        return cls(study, sheet, headers, factors, study.mapping.table.means | given.means, given)

    def header(self, name: str) -> str:
        return self.headers.get(name, name)

    def has(self, name: str) -> bool:
        return self.sheet.find(self.header(name)) is not None

    def require(self, names: Iterable[str]) -> None:
        """A ratio can be had from its two parts."""
        lacking = []
        for name in (name for name in dict.fromkeys(names) if not self.has(name)):
            ratio = self.study.definition.ratios.get(name)
            if name in self.headers:
                lacking.append(f"{name} (mapped to {self.headers[name]})")
            elif not (ratio and self.has(ratio.numerator) and self.has(ratio.denominator)):
                lacking.append(f"{name} (or {ratio.numerator} and {ratio.denominator})" if ratio else name)
        if lacking:
            raise CohortError(
                f"{self.sheet.path} has no column for {', '.join(lacking)}. Name yours as in --column "
                f"{lacking[0].split()[0]}='Your header', or add an empty column for what was not measured."
            )

    def behind(self, names: Iterable[str]) -> list[str]:
        """These inputs, with each formula input that the table lacks replaced by those that it is computed from."""
        columns = []
        for name in names:
            is_given = name in self.headers or self.has(name) or name in self.study.definition.ratios
            parts = [] if is_given else formula_parts(self.study, name)
            columns += self.behind(parts) if parts else [name]
        return list(dict.fromkeys(columns))

    def require_read(self, names: Iterable[str]) -> None:
        """A misspelt name in --column would leave the column that was meant unused, without a word."""
        read = dict.fromkeys(names)
        if unread := [name for name in self.given.columns if name not in read]:
            raise CohortError(f"--column names {unread[0]}, which is not read. Valid: {', '.join(read)}.")

    def numbers(self, names: Iterable[str]) -> pd.DataFrame:
        """Those of the columns that the table has."""
        columns = {name: self.sheet.numbers(self.header(name)) for name in names if self.has(name)}
        converted = {name: column * self.factors.get(name, 1) for name, column in columns.items()}
        return pd.DataFrame(converted, self.sheet.frame.index)

    def texts(self, names: Iterable[str]) -> pd.DataFrame:
        """Those of the columns that the table has."""
        columns = {name: self.sheet.text(self.header(name)) for name in names if self.has(name)}
        return pd.DataFrame(columns, self.sheet.frame.index)

    def others(self, types: Mapping[str, str]) -> pd.DataFrame:
        """Those of the inputs that are flags or text, and that the table has."""
        texts = self.texts(name for name, type in types.items() if type in ("flag", "text"))
        columns = self.study.columns
        for name in texts.columns:
            words = texts[name].str.casefold().str.removesuffix(".0")
            words = words.mask(words.isin(list(MISSING)))
            if types[name] == "flag":
                is_odd = words.notna() & ~words.isin(YES + NO)
                self.sheet.refuse(self.header(name), is_odd, "neither yes nor no. Write 1 or 0")
                texts[name] = words.isin(YES).astype("boolean").mask(words.isna())
            elif name == "sex" and (name not in columns or columns[name].path.endswith("gender")):
                texts[name] = words = words.replace({"f": "female", "m": "male"})
                is_odd = words.notna() & ~words.isin(["female", "male", "other", "unknown"])
                self.sheet.refuse(self.header(name), is_odd, "not female, male, other or unknown. Correct it")
        return texts

    def text_inputs(self) -> pd.DataFrame:
        """The texts that any of the study's models takes, and that the table has."""
        taken = {name for model in self.study.model.by_key.values() for name in model.inputs}
        return self.others({name: "text" for name in self.study.texts if name in taken})


def formula_parts(study: Study, name: str) -> list[str]:
    """The inputs that a formula input reads. Any other input has none."""
    taken = study.cohort.inputs.get(name)
    read = parse(taken.formula).names if taken and taken.formula else ()
    return [part for part in study.types if part.lower() in read]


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


def with_ratios(frame: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Adds each of the study's ratios that a user's table lacks and has the parts of."""
    for name, ratio in study.definition.ratios.items():
        if name not in frame and ratio.numerator in frame and ratio.denominator in frame:
            numerator = frame[ratio.numerator].astype(float)
            denominator = frame[ratio.denominator].astype(float)
            frame = frame.assign(**{name: ratio.factor * numerator / denominator.where(denominator != 0)})
    return frame


def label_key(text: str) -> str:
    """Case, blanks and a closing full stop do not tell labels apart. Signs do: ER+ is not ER-."""
    key = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip(" .")
    return re.sub(r"^(\d+)\.0$", r"\1", key)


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
    meant = {label_key(value): known[label_key(name)] for value, name in table.meanings.items()}
    known = _yes_and_no(table, study.model.classes) | known | meant
    text = table.sheet.text(table.header(column))
    values = [cell for cell in text.dropna().unique() if label_key(cell) in known or not _is_missing(cell)]
    read = text.map({value: known.get(label_key(value)) for value in values}).astype("str")
    table.sheet.refuse(
        column,
        text.isin(values) & read.isna(),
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
