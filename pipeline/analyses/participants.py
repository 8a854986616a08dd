"""Who was studied: Table 1, and the included patients beside the excluded. Each patient is described once."""

from collections.abc import Iterator
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses import characteristics, cohort, missingness
from pipeline.analyses.base import Analysis, Results, stored_rows
from pipeline.analyses.characteristics import ENDED, FOLLOWED, MEDIANS, SIZE, YEAR, Groups, Line, cell, lines
from pipeline.analyses.samples import Rows, Samples, is_dated, patient_numbers
from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import NONE, decimal, estimate, sentences
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.study.task import Task
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, Figure, Z, figure_table
from pipeline.tables.schema import TEXT, Column, Table

_KEYS = (
    Column("column", TEXT, f"What is described; `{SIZE}` for how many there are"),
    characteristics.LEVEL,
    Column("among", TEXT, "The patients whom the row describes"),
)
TABLE_ONE = figure_table(
    "table_one", "The scored patients' age, sex, subgroups, inputs and follow-up, by outcome", *_KEYS
).plus(*characteristics.FOR_SHARING)
EXCLUDED = figure_table(
    "included_excluded", "Age, sex and year of the scored patients, and of the other candidates", *_KEYS
).plus(*characteristics.FOR_SHARING)

_EVERYONE = "all patients"
"""The first column of Table 1. The task names the others."""
_MOST_CODES, _MOST_POINTS = 10, 4
"""A number with no more values is given by its values: in a column of subgroups, and in any other."""
_MOST_INPUTS = 12
"""Those of a larger model are left to `analysis.characteristics`, as are those that it sets beside published ones."""
_ENDINGS = {"event": "the outcome", "censored": "censoring", "horizon": "the horizon"}
_IN, _OUT, _BOTH = "included", "excluded", "both"
_DIFFERENCE = "standardised_difference"


def analyses(study: Study) -> Iterator[Analysis]:
    """One asset writes the four tables, so that the samples are read once."""
    digests = {table.name: partial(characteristics.digest, table) for table in (TABLE_ONE, EXCLUDED)}
    yield Analysis(
        "participants",
        "The date range, Table 1, each input's missingness, and the included patients beside the excluded",
        (TABLE_ONE, cohort.DATES, missingness.TABLE, EXCLUDED),
        _compute,
        sections=_section,
        digests=digests | {cohort.DATES.name: partial(stored_rows, cohort.DATES)},
        needs=("decisions", "patients", "inputs"),
    )


def _compute(samples: Samples) -> AssetResult:
    """The included patients are those who have a scored sample, as they were at the first one."""
    people = _first_rows(samples.scored.frame, samples.scored.bootstrap.patient_of)
    tables = (
        (TABLE_ONE, _table_one(samples, people if "sex" in people else _with_gender(samples, people))),
        (cohort.DATES, cohort.dates(samples)),
        (missingness.TABLE, missingness.compute(samples)),
        (EXCLUDED, _included_and_excluded(samples, _with_gender(samples, people))),
    )
    return AssetResult({table.name: table.frame(rows) for table, rows in tables})


def _section(results: Results) -> Iterator[Section]:
    age = _line(results, TABLE_ONE, "age").get((_EVERYONE, "median"), Figure()).estimate
    sizes, outcome = _line(results, TABLE_ONE, SIZE), results.task.outcomes[0]
    cases = None if results.has_several else sizes.get((outcome.heading, "patients"))
    text = sentences(
        "" if age is None else f"Their median age was {age:.0f}.",
        f"Of them, {results.count(cases.n)} had {outcome.words}." if cases else "",
        missingness.conclusion(results),
        _how_the_excluded_differ(results),
    )
    tables = (*_table_one_blocks(results), *missingness.blocks(results), _excluded_block(results))
    finding = Finding(f"The figures rest on {results.patients_in_words}.", text)
    yield Section(characteristics.TITLE, [finding, *tables])


def _line(results: Results, table: Table, column: str) -> Line:
    rows = (row for row in results.rows(table) if row["column"] == column)
    return {(row["among"], row["metric"]): row["figure"] for row in rows}


# One row a patient.


def _first_rows(frame: pd.DataFrame, numbers: Indices) -> pd.DataFrame:
    """Each patient's earliest row, in the order of their numbers."""
    order = np.zeros(len(frame))
    if is_dated(frame):
        order = frame["at"].to_numpy("datetime64[us]").view(np.int64)
        order = np.where(frame["at"].isna(), np.iinfo(np.int64).max, order)
    return frame.iloc[np.asarray(pd.Series(order).groupby(numbers).idxmin(), np.intp)]


def _with_gender(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """With `Patient.gender` as their sex, which is all that a run knows of the excluded. A table stays as it is."""
    if samples.origin.table is not None:
        return people
    return people.assign(sex=_records(samples, people)["administrative_gender"])


def _excluded(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """Every other candidate, or patient of a table, as they were at their first row. Opt-outs are not among them."""
    table = samples.origin.table
    if table is None:
        rows = samples.tables.select("decisions", ["patient_id", "at", "excluded_at"])
        rows = rows[rows["excluded_at"] != "left_out"]
    else:
        is_used = table[samples.task.truth].notna().to_numpy(copy=True)
        is_used[is_used] = np.isin(np.arange(is_used.sum()), samples.scored.frame.index)
        rows = table[~is_used]
    if "patient_id" in rows:
        # `isin` takes ten times as long for a million ids. A row with no id has the code -1, and stays.
        codes, ids = pd.factorize(rows["patient_id"])
        rows = rows[np.r_[pd.Index(people["patient_id"].dropna()).get_indexer(ids) < 0, True][codes]]
    rows = _first_rows(rows, patient_numbers(rows))
    if table is not None:
        return rows
    known = _records(samples, rows)
    age = (rows["at"] - _births(known["birth_date"])) / pd.Timedelta(days=365.25)
    return rows.assign(sex=known["administrative_gender"], age=age.where(age >= 0))


def _records(samples: Samples, rows: pd.DataFrame) -> pd.DataFrame:
    """Of each row's Patient. Nothing is taken from one that cannot be understood."""
    patients = samples.tables["patients"]
    usable = patients.loc[
        patients["why_unused"].isna(), ["patient_id", "administrative_gender", "birth_date"]
    ]
    return usable.set_index("patient_id").reindex(rows["patient_id"]).set_axis(rows.index)


def _births(written: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """A year or a month alone stands for its middle."""
    days = written.astype("str").str[:10]
    days = days.mask(days.str.len() == 4, days + "-07-02").mask(days.str.len() == 7, days + "-15")
    return pd.to_datetime(days, format="%Y-%m-%d", errors="coerce", utc=True)


# Table 1.


def _table_one(samples: Samples, people: pd.DataFrame) -> Rows:
    study, by, groups = samples.study, samples.origin.by, Groups(_columns(samples.scored))
    yield from groups.sizes()
    published = study.analysis.published
    is_beside_published = study.analysis.characteristics and published and published.quartiles
    inputs = [] if is_beside_published or len(study.model_inputs) > _MOST_INPUTS else study.model_inputs
    columns = {name: values[people.index] for name, values in samples.inputs(inputs)} | _follow_up(samples)
    wanted = dict.fromkeys(["age", "sex", *study.analysis.subgroups, *columns])
    for label, values in people.assign(**columns).filter([*wanted]).items():
        column = str(label)
        most = _MOST_CODES if column in ("sex", *study.analysis.subgroups) else _MOST_POINTS
        is_measured = column in ("age", FOLLOWED, *study.analysis.bands) or values.nunique() > most
        if column == by:
            support = partial(_support, samples.task, groups)
            yield from groups.of_levels(by, values, study.names_people(by), support)
        elif values.dtype.kind in "fiu" and is_measured:
            yield from groups.of_number(column, values)
        else:
            yield from groups.of_levels(column, values, column != ENDED and study.names_people(column))


def _follow_up(samples: Samples) -> dict[str, "pd.Series[Any]"]:
    """Only where each patient has one, and it is in days."""
    study, frame = samples.study, samples.frame
    if "ended_by" not in frame or samples.origin.table is not None or not study.cohort.is_once:
        return {}
    competing = " or ".join(study.title_of(one.event) for one in study.cohort.endings["competing"])
    words = _ENDINGS | {"competing": f"{competing}, before the outcome"}
    return {FOLLOWED: frame["days"], ENDED: frame["ended_by"].astype("str").replace(words)}


def _columns(scored: Samples) -> dict[str, Flags]:
    """Which patients stand in each. A patient has an outcome if any of their samples has."""

    def having(rows: Flags) -> Flags:
        return np.bincount(scored.bootstrap.patient_of, rows) > 0

    cases = {samples.outcome.heading: having(samples.truth) for samples in scored.by_outcome()}
    is_judged, (others, unjudged) = having(scored.is_target & ~scored.is_censored), scored.task.headings
    is_other = is_judged & ~np.any([*cases.values()], axis=0)
    return {_EVERYONE: having(scored.is_target), **cases, others: is_other, unjudged: ~is_judged}


def _support(task: Task, groups: Groups, has_level: Flags) -> int:
    """A group of `--by` is named only where some outcome has enough cases and enough controls in it."""
    known = has_level & ~groups.members[task.headings[1]]
    outcomes = (groups.members[outcome.heading] for outcome in task.outcomes)
    return max(int(min((known & is_case).sum(), (known & ~is_case).sum())) for is_case in outcomes)


def _table_one_blocks(results: Results) -> Iterator[ReportTable]:
    if not results.patients.n:
        return
    task, sizes = results.task, _line(results, TABLE_ONE, SIZE)
    optional = task.headings if results.has_several else task.headings[1:]
    shown = [among for (among, _), size in sizes.items() if size.n or among not in optional]
    rows = []
    for column, title, line in lines(results, TABLE_ONE):
        # How follow-up ended decides a patient's column, so only the count of all patients says anything.
        counted = [_EVERYONE] if column == ENDED else shown
        cells = (cell(results, column, line, among) if among in counted else NONE for among in shown)
        rows.append([title, *cells])
    header = ["Characteristic", *(capitalised(name.replace("_", " ")) for name in shown)]
    denominator, notes = f"the {results.patients_in_words}, each once", [MEDIANS]
    if results.study.differentials and task.headings[1] in shown:
        header[1] = "All target patients"
        denominator += ", and those with a differential diagnosis"
    if results.unit != "patients":
        notes.append(f"Each patient is described as they were at the first of their {results.unit}.")
        notes.append("They count as a case if any of those is one.")
    if results.disclosure.rounds:
        notes.append("Rare values, and percentages of under 100 patients, are left out.")
    if any(results.place(row) for row in results.rows(TABLE_ONE) if row["level"]):
        notes.append("Values are given by rank, since their column is not cleared (analysis.shareable).")
    yield ReportTable(
        TABLE_ONE.name, "Table 1: the patients", header, rows, sentences(*notes), denominator=denominator
    )


# The included beside the excluded, in what is known of both.


def _included_and_excluded(samples: Samples, people: pd.DataFrame) -> Rows:
    both = pd.concat(
        [_known(samples, rows) for rows in (people, _excluded(samples, people))], ignore_index=True
    )
    is_in = np.arange(len(both)) < len(people)
    groups = Groups({_IN: is_in, _OUT: ~is_in})
    yield from groups.sizes()
    for column in (name for name in ("age", "sex", YEAR) if name in both):
        if column == "sex":
            yield from groups.of_levels(column, both[column], samples.study.names_people(column))
        elif both[column].dtype.kind in "fiu":
            yield from groups.of_number(column, both[column])
            values = both[column].to_numpy(dtype=float, na_value=np.nan)
            figure = _difference(*(values[side & np.isfinite(values)] for side in (is_in, ~is_in)))
            yield figure.row(ALL, _DIFFERENCE, column=column, among=_BOTH)


def _known(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """A table may head its columns `Age` and `Sex`."""
    headers = {name.casefold(): name for name in people.columns[::-1]}
    columns = {str(name): people[headers[name]] for name in ("age", "sex") if name in headers}
    if is_dated(people):
        columns[YEAR] = people["at"].dt.tz_convert(samples.study.mapping.time_zone).dt.year
    return pd.DataFrame(columns, people.index)


def _difference(ours: Numbers, others: Numbers) -> Figure:
    """Like a quartile, it is shared only of twice as many patients as other figures are."""
    fewest, n = min(len(ours), len(others)), len(ours) + len(others)
    spread = sqrt((ours.var(ddof=1) + others.var(ddof=1)) / 2) if fewest > 1 else 0
    if not spread:
        return Figure(n=n, reason="too few different values", fewest_patients=fewest // 2)
    return Figure(float(ours.mean() - others.mean()) / spread, n=n, fewest_patients=fewest // 2)


def _written_difference(line: Line) -> str:
    """That of two shares follows from the shares as they are shown, so its digits tell nothing more."""
    if (_BOTH, _DIFFERENCE) in line:
        return estimate(line[_BOTH, _DIFFERENCE])
    shares = [line.get((among, "share"), Figure()) for among in (_IN, _OUT)]
    ours, others = (share.estimate or 0 for share in shares)
    spread = sqrt((ours * (1 - ours) + others * (1 - others)) / 2)
    is_fine = all(share.is_plain and not share.reason for share in shares)
    return decimal((ours - others) / spread) if spread and is_fine else NONE


def _how_the_excluded_differ(results: Results) -> str:
    """Where the excluded are older or younger by more than matters, and by more than chance explains."""
    ages = _line(results, EXCLUDED, "age")
    difference = ages.get((_BOTH, _DIFFERENCE), Figure())
    gap = difference.exact.estimate if results.is_shareable(difference) else None
    ours, others = (ages.get((among, "median"), Figure()).exact for among in (_IN, _OUT))
    if not (gap and ours.n and others.n) or abs(gap) < max(0.1, Z * sqrt(1 / ours.n + 1 / others.n)):
        return ""
    return f"The patients who were excluded were {'younger' if gap > 0 else 'older'} on average."


def _excluded_block(results: Results) -> Block:
    study, who = results.study, "The excluded have no row with both a label and a prediction"
    if results.is_run:
        who = f"The excluded failed a criterion{' or got no score' if study.has_model else ''}"
    who += ", or came only after the model went live." if study.analysis.live_since else "."
    if results.is_run and study.mapping.patients.leave_out:
        who += " Patients on the site's list to leave out are neither counted nor described."
    rows = [
        [title, *(cell(results, column, line, among) for among in (_IN, _OUT)), _written_difference(line)]
        for column, title, line in lines(results, EXCLUDED)
    ]
    has_both = all(size.n for size in _line(results, EXCLUDED, SIZE).values())
    if not has_both or len(rows) == 1:
        why = "nothing was read to compare them by" if has_both else "there are too few to compare"
        return f"Patients included: {rows[0][1]}. Excluded: {rows[0][2]}. {who} The two are not compared, since {why}."
    note = f"{who} The difference is in standard deviations, and one beyond ±0.1 is taken to matter."
    header = ["Characteristic", "Included", "Excluded", "Standardised difference"]
    denominator = f"every patient {'who was a candidate' if results.is_run else 'of the table'}, each once"
    return ReportTable(
        EXCLUDED.name, "Included against excluded patients", header, rows, note, denominator=denominator
    )
