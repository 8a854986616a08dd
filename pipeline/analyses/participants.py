"""Who was studied: Table 1, and the included patients beside the excluded. Each patient is described once."""

from collections.abc import Iterator
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses import date_range, described, missingness
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.date_range import time_of
from pipeline.analyses.samples import Row, Samples, has_classes, has_scores, judged_columns, patient_numbers
from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import NONE, decimal, estimate, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, Z

TITLE = "Who was studied"
TABLE_ONE = described.table(
    "table_one", "The scored patients' age, sex, subgroups, inputs and follow-up, by diagnosis or outcome"
)
EXCLUDED = described.table(
    "included_excluded", "Age, sex and year of the scored patients, and of the other candidates"
)

# The columns of Table 1. None can be the name of a class.
_EVERYONE, _OTHERS, _DIFFERENTIALS = "all patients", "other diagnoses", "differential diagnoses"
_WITH, _WITHOUT, _CENSORED = "with the outcome", "without the outcome", "outcome not known"
_MOST_CODES = 10
"""A number with no more values than this is taken for a code, as it is in the subgroups."""

_MOST_INPUTS = 12
"""Those of a larger model are left to `analysis.characteristics`."""
_ENDINGS = {
    "event": "the outcome",
    "censored": "censoring",
    "discharge": "discharge",
    "horizon": "the horizon",
}

_IN, _OUT, _BOTH = "included", "excluded", "both"
_DIFFERENCE = "standardised_difference"
_YEAR = pd.Timedelta(days=365.25)


def analyses(study: Study) -> Iterator[Analysis]:
    """One asset writes the four tables, so that the samples are read once."""
    yield Analysis(
        "participants",
        "The date range, Table 1, each input's missingness, and the included patients beside the excluded",
        (TABLE_ONE, date_range.TABLE, missingness.TABLE, EXCLUDED),
        _compute,
        sections=_section,
        digests={
            date_range.TABLE.name: date_range.digest,
            TABLE_ONE.name: partial(described.digest, TABLE_ONE),
            EXCLUDED.name: partial(described.digest, EXCLUDED),
        },
        needs=("decisions", "patients", "inputs"),
    )


def _compute(samples: Samples) -> AssetResult:
    people = _included(samples)
    tables = (
        (TABLE_ONE, _table_one(samples, people)),
        (date_range.TABLE, date_range.compute(samples)),
        (missingness.TABLE, missingness.compute(samples)),
        (EXCLUDED, _included_and_excluded(samples, people)),
    )
    return AssetResult({table.name: table.frame(rows) for table, rows in tables})


def _section(results: Results) -> Iterator[Section]:
    figures = {(row["column"], row["among"], row["metric"]): row["figure"] for row in results.rows(TABLE_ONE)}
    age = figures.get(("age", _EVERYONE, "median"), Figure()).estimate
    cases = figures.get((described.PATIENTS, _WITH, "patients"))
    text = sentences(
        "" if age is None else f"Their median age was {age:.0f}.",
        f"Of them, {results.count(cases.n)} had the outcome." if cases else "",
        date_range.in_words(results) or "",
        missingness.conclusion(results),
        _how_the_excluded_differ(results),
    )
    tables = (*_table_one_blocks(results), *missingness.blocks(results), *_excluded_blocks(results))
    yield Section(TITLE, [Finding(f"The figures rest on {results.patients_in_words}.", text), *tables])


# One row a patient.


def _included(samples: Samples) -> pd.DataFrame:
    """The patients who have a scored sample, as they were at the first one."""
    scored = samples.scored
    people = scored.frame.iloc[_first_rows(scored.frame, scored.bootstrap.patient_of)]
    return _with_gender(samples, people) if "sex" not in people and "patients" in samples.tables else people


def _first_rows(frame: pd.DataFrame, numbers: Indices) -> Indices:
    """The position of each patient's earliest row, in the order of their numbers."""
    order = np.zeros(len(frame))
    if time := time_of(frame):
        order = frame[time].to_numpy("datetime64[us]").view(np.int64)
        order = np.where(frame[time].isna(), np.iinfo(np.int64).max, order)
    return np.asarray(pd.Series(order).groupby(numbers).idxmin(), np.intp)


def _with_gender(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """With `Patient.gender` as their sex, which is all that a run knows of the excluded."""
    return people.assign(sex=_records(samples, people)["administrative_gender"])


def _excluded(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """Every other candidate, or patient of a table, as they were at their first row. Opt-outs are not among them."""
    table = samples.origin.table
    if table is None:
        rows = samples.tables.select("decisions", ["patient_id", "at", "excluded_at"])
        rows = rows[rows["excluded_at"] != "left_out"]
    else:
        is_used = table[judged_columns(samples.study)[0]].notna().to_numpy(copy=True)
        is_used[is_used] = np.isin(np.arange(is_used.sum()), samples.scored.frame.index)
        rows = table[~is_used]
    if "patient_id" in rows:
        # `isin` takes ten times as long for a million ids. A row with no id has the code -1, and stays.
        codes, ids = pd.factorize(rows["patient_id"])
        rows = rows[np.r_[pd.Index(people["patient_id"].dropna()).get_indexer(ids) < 0, True][codes]]
    rows = rows.iloc[_first_rows(rows, patient_numbers(rows))]
    if table is not None:
        return rows
    known = _records(samples, rows)
    age = (rows[str(time_of(rows))] - _births(known["birth_date"])) / _YEAR
    return rows.assign(sex=known["administrative_gender"], age=age.where(age >= 0))


def _records(samples: Samples, rows: pd.DataFrame) -> pd.DataFrame:
    """Of each row's Patient. Nothing is taken from one that cannot be understood."""
    patients = samples.tables["patients"]
    usable = patients.loc[patients["doubt"].isna(), ["patient_id", "administrative_gender", "birth_date"]]
    return usable.set_index("patient_id").reindex(rows["patient_id"]).set_axis(rows.index)


def _births(written: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """A year or a month alone stands for its middle."""
    days = written.astype("str").str[:10]
    days = days.mask(days.str.len() == 4, days + "-07-02").mask(days.str.len() == 7, days + "-15")
    return pd.to_datetime(days, format="%Y-%m-%d", errors="coerce", utc=True)


# Table 1.


def _table_one(samples: Samples, people: pd.DataFrame) -> Iterator[Row]:
    study, by, groups = samples.study, samples.origin.by, _columns(samples.scored, people)
    yield from described.sizes(groups)
    inputs = study.model_inputs if not has_classes(study) and len(study.model_inputs) <= _MOST_INPUTS else []
    columns = {name: values[people.index] for name, values in samples.inputs(inputs)} | _follow_up(samples)
    people = people.assign(**columns)
    for column in (
        name for name in dict.fromkeys(["age", "sex", *study.analysis.subgroups, *columns]) if name in people
    ):
        values = people[column]
        is_measured = (
            column in ("age", described.FOLLOWED, *study.analysis.bands) or values.nunique() > _MOST_CODES
        )
        if values.dtype.kind in "fiu" and is_measured and column != by:
            yield from described.of_number(column, values, groups)
        else:
            support = partial(_support, groups) if column == by else None
            is_private = column != described.ENDED and study.names_people(column)
            yield from described.of_levels(column, values, groups, is_private, support)


def _follow_up(samples: Samples) -> dict[str, "pd.Series[Any]"]:
    """Only where each patient has one, and it is in days."""
    study, frame = samples.study, samples.frame
    if has_classes(study) or samples.origin.table is not None or not study.cohort.is_once:
        return {}
    competing = " or ".join(study.title_of(one.event) for one in study.cohort.endings["competing"])
    words = _ENDINGS | {"competing": f"{competing}, before the outcome"}
    return {described.FOLLOWED: frame["days"], described.ENDED: frame["ended_by"].astype("str").map(words)}


def _columns(scored: Samples, people: pd.DataFrame) -> dict[str, Flags]:
    """Which patients stand in each. A patient has the outcome if it followed any of their samples."""
    study = scored.study
    if has_classes(study):
        classes = {name: (people["diagnosis"] == name).to_numpy(bool) for name in study.model.classes}
        is_target = ~people["diagnosis"].isin(study.differentials).to_numpy(bool)
        is_other = is_target & ~np.logical_or.reduce(list(classes.values()))
        return {_EVERYONE: is_target, **classes, _OTHERS: is_other, _DIFFERENTIALS: ~is_target}
    is_case, is_control = (
        np.bincount(scored.bootstrap.patient_of, side) > 0 for side in (scored.truth, scored.is_control)
    )
    everyone = np.ones(len(people), bool)
    return {
        _EVERYONE: everyone,
        _WITH: is_case,
        _WITHOUT: is_control & ~is_case,
        _CENSORED: ~(is_case | is_control),
    }


def _support(groups: dict[str, Flags], has_level: Flags) -> int:
    """A group of `--by` is named only where some outcome has enough cases and enough controls in it."""
    known = has_level & groups[_EVERYONE] & ~groups.get(_CENSORED, np.False_)
    others = (_EVERYONE, _OTHERS, _DIFFERENTIALS, _WITHOUT, _CENSORED)
    outcomes = (is_case for name, is_case in groups.items() if name not in others)
    return max(int(min((known & is_case).sum(), (known & ~is_case).sum())) for is_case in outcomes)


def _table_one_blocks(results: Results) -> Iterator[ReportTable]:
    if not results.patients.n:
        return
    rows = results.rows(TABLE_ONE)
    sizes = {row["among"]: row["figure"].n for row in rows if row["column"] == described.PATIENTS}
    shown = [
        among for among, size in sizes.items() if size or among not in (_OTHERS, _DIFFERENTIALS, _CENSORED)
    ]
    lines = [
        [title, *(described.cell(results, column, line, among) for among in shown)]
        for column, title, line in described.lines(results, rows)
    ]
    header, denominator = (
        [capitalised(name.replace("_", " ")) for name in shown],
        f"the {results.patients_in_words}",
    )
    if _DIFFERENTIALS in shown:
        header[0], denominator = (
            "All target patients",
            f"{denominator}, and those with a differential diagnosis",
        )
    notes = ["A measurement is given as its median, with the quartiles in brackets."]
    if results.unit != "patients":
        notes.append(f"Each patient is described as they were at the first of their {results.unit}.")
        if _WITH in shown:
            notes.append("They have the outcome if it followed any.")
    if results.disclosure.rounds:
        notes.append("A value that too few patients have is left out.")
    if not results.disclosure.internal and any(row["is_private"] and row["level"] for row in rows):
        notes.append(
            "Values are given by their rank in this table, since their column is not cleared (analysis.shareable)."
        )
    header = ["Characteristic", *header]
    yield ReportTable(
        TABLE_ONE.name,
        "Table 1: the patients",
        header,
        lines,
        sentences(*notes),
        denominator=f"{denominator}, each once",
    )


# The included beside the excluded, in what is known of both.


def _included_and_excluded(samples: Samples, people: pd.DataFrame) -> Iterator[Row]:
    people = _with_gender(samples, people) if samples.origin.table is None else people
    both = pd.concat(
        [_known(samples, group) for group in (people, _excluded(samples, people))], ignore_index=True
    )
    is_in = np.arange(len(both)) < len(people)
    groups = {_IN: is_in, _OUT: ~is_in}
    yield from described.sizes(groups)
    for column in (name for name in ("age", "sex", described.YEAR) if name in both):
        if column == "sex":
            yield from described.of_levels(column, both[column], groups, samples.study.names_people(column))
        elif both[column].dtype.kind in "fiu":
            yield from described.of_number(column, both[column], groups)
            values = both[column].to_numpy(dtype=float, na_value=np.nan)
            figure = _difference(*(values[members & np.isfinite(values)] for members in groups.values()))
            yield figure.row(ALL, _DIFFERENCE, column=column, among=_BOTH)


def _known(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """A table may head its columns `Age` and `Sex`."""
    headers = {name.casefold(): name for name in people.columns[::-1]}
    known = pd.DataFrame(
        {name: people[headers[name]] for name in ("age", "sex") if name in headers}, people.index
    )
    if time := time_of(people):
        known[described.YEAR] = people[time].dt.tz_convert(samples.study.mapping.time_zone).dt.year
    return known


def _difference(ours: Numbers, others: Numbers) -> Figure:
    """Like a quartile, it is shared only of twice as many patients as other figures are."""
    fewest, n = min(len(ours), len(others)), len(ours) + len(others)
    spread = sqrt((ours.var(ddof=1) + others.var(ddof=1)) / 2) if fewest > 1 else 0
    if not spread:
        return Figure(n=n, reason="too few different values", fewest_patients=fewest // 2)
    return Figure(float(ours.mean() - others.mean()) / spread, n=n, fewest_patients=fewest // 2)


def _written_difference(line: described.Line) -> str:
    """That of two shares follows from the shares as they are shown, so its digits tell nothing more."""
    if (_BOTH, _DIFFERENCE) in line:
        return estimate(line[_BOTH, _DIFFERENCE])
    shares = [line.get((among, "share"), Figure()) for among in (_IN, _OUT)]
    ours, others = (share.estimate or 0 for share in shares)
    spread = sqrt((ours * (1 - ours) + others * (1 - others)) / 2)
    return decimal((ours - others) / spread) if spread and all(share.is_plain for share in shares) else NONE


def _how_the_excluded_differ(results: Results) -> str:
    """Where the excluded are older or younger by more than matters, and by more than chance explains."""
    ages = {
        (row["among"], row["metric"]): row["figure"]
        for row in results.rows(EXCLUDED)
        if row["column"] == "age"
    }
    difference = ages.get((_BOTH, _DIFFERENCE), Figure())
    gap = difference.exact.estimate if results.is_shareable(difference) else None
    ours, others = (ages.get((among, "median"), Figure()).exact for among in (_IN, _OUT))
    if not (gap and ours.n and others.n) or abs(gap) < max(0.1, Z * sqrt(1 / ours.n + 1 / others.n)):
        return ""
    return f"The patients who were excluded were {'younger' if gap > 0 else 'older'} on average."


def _excluded_blocks(results: Results) -> Iterator[Block]:
    rows, is_run = results.rows(EXCLUDED), results.is_run
    sizes = {row["among"]: row["figure"].n for row in rows if row["column"] == described.PATIENTS}
    who, opt_outs = "those of the table who have no row with both a label and a prediction", ""
    if is_run:
        who = f"the other candidates: they failed a criterion{' or got no score' if has_scores(results.study) else ''}"
    if results.study.analysis.live_since:
        who += ", or came only after the model went live"
    if is_run and results.study.mapping.patients.leave_out:
        opt_outs = " Patients on the site's list to leave out are neither counted nor described."
    lines = [
        [
            title,
            *(described.cell(results, column, line, among) for among in (_IN, _OUT)),
            _written_difference(line),
        ]
        for column, title, line in described.lines(results, rows)
    ]
    if not all(sizes.values()) or len(lines) == 1:
        why = "nothing was read to compare them by" if all(sizes.values()) else "there are too few to compare"
        yield (
            f"Patients included: {results.count(sizes[_IN])}. Excluded: {results.count(sizes[_OUT])}. "
            f"The excluded are {who}. The two are not compared, since {why}.{opt_outs}"
        )
        return
    note = (
        f"The excluded are {who}.{opt_outs} A measurement is given as its median, with the quartiles in brackets. "
        "The difference is included less excluded, in standard deviations; one beyond ±0.1 is commonly taken to matter."
    )
    header = ["Characteristic", "Included", "Excluded", "Standardised difference"]
    everyone = f"every patient {'who was a candidate' if is_run else 'of the table'}, each once"
    yield ReportTable(
        EXCLUDED.name, "Included against excluded patients", header, lines, note, denominator=everyone
    )
