"""The evidence of drift: the alarms, and the course of each input that has moved."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring import state
from pipeline.analyses.monitoring.alarms import cause, title, what
from pipeline.analyses.monitoring.figures import dots, judged
from pipeline.analyses.samples import Row
from pipeline.report.blocks import DATE, Block, Grid, Lines
from pipeline.report.wording import decimal, estimate, measured, percent
from pipeline.study.base import Study
from pipeline.tables.monitoring import BRIER, DRIFT, INPUTS_BY_PERIOD, MISSING, SIDES


def blocks(results: Results) -> list[Block]:
    settings, alarms = results.study.monitoring, results.rows(DRIFT)
    method = (
        "Changes are sought patient by patient. Where nothing changes, the chance of a false alarm is under "
        f"{100 * settings.false_alarms_per_year:g}% a year."
    )
    method += f" That search starts on {settings.baseline_from}." if settings.baseline_from else ""
    evidence: list[Block] = (
        [_grid(results, alarms), _keys(results, alarms), *_inputs(results)] if alarms else []
    )
    return [*state.findings(results), method, *evidence]


def marks(results: Results, kind: str, subject: str) -> list[tuple[float, str]]:
    """For a chart: the middle of each month in which a stream changed."""
    alarms = results.rows(DRIFT)
    days = (row["changed_on"] for row in alarms if (row["kind"], row["subject"]) == (kind, subject))
    return [(day.year + (day.month - 0.5) / 12, "change") for day in days]


def _grid(results: Results, alarms: list[Row]) -> Grid:
    study = results.study
    rows = [
        [
            f"{what(study, row)} ({_measure(study, row)})",
            cause(results, row),
            f"{row['changed_on']:%b %Y}",
            *(
                estimate(row[side], percent if row[side].is_share else decimal if row["metric"] else measured)
                for side in SIDES
            ),
        ]
        for row in alarms
    ]
    header = ["What changed", "At about that time", "Began", "Before it", "After it"]
    note = "A coincidence in time is a lead, and not a proven cause."
    whom = f"{judged(results)}. An alarm on an input counts every patient, scored or not"
    return Grid("drift-alarms", "Drift alarms", header, rows, note, labels=3, whom=whom)


def _keys(results: Results, alarms: list[Row]) -> Grid:
    rows = [
        [
            row["key"],
            what(results.study, row),
            f"{row['raised_on']:%b %Y}",
            "Closed" if row["is_acknowledged"] else "Open",
        ]
        for row in alarms
    ]
    header = ["Key", "What changed", "Noticed", "State"]
    note = "To close an alarm, add its key to monitoring.acknowledged."
    return Grid(
        "drift-keys",
        "The keys by which to close the alarms",
        header,
        rows,
        note,
        labels=4,
        folded=True,
        whom=None,
    )


def _measure(study: Study, alarm: Row) -> str:
    if alarm["kind"] == "missingness":
        return "share with no value" if alarm["level"] == MISSING else "share with a value"
    if alarm["before"].is_share:
        return "share of patients"
    if alarm["kind"] == "input":
        unit = study.measurements.get(alarm["subject"], "").removeprefix(title(study, alarm["subject"]))
        return "median" + unit * unit.startswith(",")
    return "AUROC" if alarm["metric"] else BRIER if alarm["subject"] == BRIER else "mean"


def _inputs(results: Results) -> Iterator[Lines]:
    study = results.study
    for name, rows in groupby(results.rows(INPUTS_BY_PERIOD), itemgetter("input")):
        shown = [row for row in rows if row["figure"].estimate is not None]
        if (changes := marks(results, "input", name)) and len(shown) > 1:
            heading = f"{title(study, name)}: median by period"
            axis = f"{study.measurements.get(name) or title(study, name)} (median)"
            medians = [dots("", shown, with_intervals=False)]
            yield Lines(f"drift-{name}", heading, DATE, axis, medians, marks=changes)
