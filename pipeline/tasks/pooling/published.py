"""Reads a plain table of published results: a row a site and class, with its AUROC, cases and controls."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pipeline.errors import CohortError
from pipeline.tables.spreadsheet import Sheet, read_sheet
from pipeline.tables.summary import POOLED

_SITE = ("site", "hospital", "centre", "center", "study", "cohort", "group", "name")
_AUROC = ("auroc", "auc")
_SUMS = (POOLED, "all", "total", "totals", "sum", "overall", "mean", "average")
_ONLY_CLASS, _TRAINING = "outcome", "includes_training"
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def read_published(path: Path, classes: Sequence[str]) -> pd.DataFrame:
    """Rows of the sites table. `classes` are those of the summaries that it is pooled with."""
    sheet = read_sheet(path, [*_SITE, *_AUROC, "class", "cases", "controls", _TRAINING])
    if sheet.frame.empty:
        raise CohortError(f"{path} has no rows. Give a row a site, with its auroc, cases and controls.")
    rows = _results(sheet, next(filter(sheet.find, _AUROC), "auroc"), "")
    if sheet.find("internal_auroc"):
        rows = rows.join(_results(sheet, "internal_auroc", "internal_"))
    rows["class"] = _classes(sheet, classes)
    rows[_TRAINING] = _includes_training(sheet) if sheet.find(_TRAINING) else False
    column = next(filter(sheet.find, _SITE), None)
    rows["site"] = sheet.text(column) if column else [f"{path}, line {line}" for line in rows.index]
    if column:
        names = rows["site"].str.casefold()
        sheet.refuse(column, names.isna(), "no name. Fill it in, or remove the row")
        sheet.refuse(column, names.isin(_SUMS), "a total would count its sites twice. Remove the row")
        sheet.refuse(
            column,
            rows.assign(site=names).duplicated(["site", "class"]),
            "the same site and class again. Keep one",
        )
    return rows.assign(file=str(path), source="published", unit="patients", min_count=None, data_end=None)


def _results(sheet: Sheet, area: str, prefix: str) -> pd.DataFrame:
    values = sheet.numbers(area)
    sheet.refuse(area, ~values.between(0, 1), "not an AUROC. Give a number from 0 to 1, not a percentage")
    columns = {f"{prefix}auroc": values}
    for name in (f"{prefix}cases", f"{prefix}controls"):
        columns[name] = counts = sheet.numbers(name)
        sheet.refuse(
            name, ~counts.between(1, 1e12) | (counts % 1 != 0), "not a count. Give a whole number from 1"
        )
    return pd.DataFrame(columns)


def _includes_training(sheet: Sheet) -> "pd.Series[bool]":
    answers = sheet.text(_TRAINING).fillna("no").str.casefold().map(_ANSWERS)
    sheet.refuse(_TRAINING, answers.isna(), "neither yes nor no. Write one of them, or leave it empty")
    return answers.astype(bool)


def _classes(sheet: Sheet, known: Sequence[str]) -> "pd.Series[str] | str":
    if len(known) < 2 and not sheet.find("class"):
        return known[0] if known else _ONLY_CLASS
    written = sheet.text("class")
    sheet.refuse("class", written.isna(), "no class. Fill it in")
    spellings = {_plain(name): name for name in (known or written.value_counts().index[::-1])}
    classes = written.map(_plain).map(spellings)
    sheet.refuse("class", classes.isna(), f"not a class of the other files, which are: {', '.join(known)}")
    return classes


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")
