"""The included patients beside the excluded ones, in what is known of both."""

from collections.abc import Iterator
from math import sqrt

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.participants import described
from pipeline.analyses.participants.people import excluded, time_of, with_gender
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.report.blocks import Block, Grid
from pipeline.report.wording import NONE, decimal, estimate
from pipeline.tables.results import ALL, Figure, Z

TABLE = described.table(
    "included_excluded", "Age, sex and year of the scored patients, and of the other candidates"
)
_IN, _OUT, _BOTH = "included", "excluded", "both"
_DIFFERENCE = "standardised_difference"


def compute(samples: Samples, people: pd.DataFrame) -> Iterator[Row]:
    people = with_gender(samples, people) if samples.origin.table is None else people
    both = pd.concat(
        [_known(samples, each) for each in (people, excluded(samples, people))], ignore_index=True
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
            figure = _difference(*(values[each & np.isfinite(values)] for each in groups.values()))
            yield figure.row(ALL, _DIFFERENCE, column=column, among=_BOTH)


def _known(samples: Samples, people: pd.DataFrame) -> pd.DataFrame:
    """A table may head its columns `Age` and `Sex`."""
    headers = {name.casefold(): name for name in people.columns[::-1]}
    found = pd.DataFrame(
        {name: people[headers[name]] for name in ("age", "sex") if name in headers}, people.index
    )
    if time := time_of(people):
        found[described.YEAR] = people[time].dt.tz_convert(samples.study.mapping.time_zone).dt.year
    return found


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
    ours, others = (each.estimate or 0 for each in shares)
    spread = sqrt((ours * (1 - ours) + others * (1 - others)) / 2)
    return decimal((ours - others) / spread) if spread and all(each.is_plain for each in shares) else NONE


def conclusion(results: Results) -> str:
    """Where the excluded are older or younger by more than matters, and by more than chance explains."""
    ages = {
        (row["among"], row["metric"]): row["figure"] for row in results.rows(TABLE) if row["column"] == "age"
    }
    difference = ages.get((_BOTH, _DIFFERENCE), Figure())
    gap = difference.exact.estimate if results.is_shareable(difference) else None
    ours, others = (ages.get((among, "median"), Figure()).exact for among in (_IN, _OUT))
    if not (gap and ours.n and others.n) or abs(gap) < max(0.1, Z * sqrt(1 / ours.n + 1 / others.n)):
        return ""
    return f"The patients who were excluded were {'younger' if gap > 0 else 'older'} on average."


def blocks(results: Results) -> Iterator[Block]:
    rows, is_run = results.rows(TABLE), bool(results.rows("attrition"))
    sizes = {row["among"]: row["figure"].n for row in rows if row["column"] == described.PATIENTS}
    whom = (
        "the other candidates: they failed a criterion"
        + " or got no score" * (results.study.has_model or not results.study.target)
        if is_run
        else "those of the table who have no row with both a label and a prediction"
    )
    opt_outs = " Patients on the site's list to leave out are neither counted nor described." * bool(
        is_run and results.study.mapping.patients.leave_out
    )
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
            f"The excluded are {whom}. The two are not compared, since {why}.{opt_outs}"
        )
        return
    note = (
        f"The excluded are {whom}.{opt_outs} A measurement is given as its median, with the quartiles in brackets. "
        "The difference is included less excluded, in standard deviations; one beyond ±0.1 is commonly taken to matter."
    )
    header = ["Characteristic", "Included", "Excluded", "Standardised difference"]
    everyone = f"every patient {'who was a candidate' if is_run else 'of the table'}, each once"
    yield Grid(TABLE.name, "Included against excluded patients", header, lines, note, whom=everyone)
