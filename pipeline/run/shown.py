"""What the UI shows of an asset's result. People who may not see patients read it, so it passes the boundary."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from pipeline.analyses.base import figure_rows
from pipeline.report.blocks import Block, Grid
from pipeline.report.disclosure import Disclosure, Tally
from pipeline.report.page import markdown
from pipeline.report.provenance import notices
from pipeline.report.wording import decimal, interval, percent
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, METRICS
from pipeline.tables.schema import Table


class Line(str):
    """A note that is plain text. The UI shows it at once, whereas Markdown takes a click."""


Shown = dict[str, str | int | float]
"""By title. Text is Markdown, unless it is a `Line`."""
ROWS = "dagster/row_count"

_REASONS = 8
_PLOTTED = ("auroc", "observed")
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "auroc": ("AUROC", decimal),
    "observed": ("Observed risk", percent),
    "observed_expected": ("Observed over expected", decimal),
    "brier": ("Brier score", lambda value: decimal(value, 3)),
    "sensitivity": ("Sensitivity", percent),
    "specificity": ("Specificity", percent),
    "ppv": ("Positive predictive value", percent),
}


def of_result(
    asset: Asset, assets: Sequence[Asset], tables: Tables, upstream: Tables, context: RunContext
) -> Shown:
    """A filter's table has a row for every candidate, so its row count is of those that it kept."""
    if not asset.tables:
        return {}
    study, first = context.study, asset.tables[0]
    shared, by_patient = Disclosure(study.analysis.min_count), _counts_patients(study)
    size, found = _size(tables, first.name), Shown()
    if table := next(filter(_has_verdicts, asset.tables), None):
        verdicts = tables.select(table.name, ["patient_id", "excluded_at", "reason"])
        kept = _tally(verdicts.loc[verdicts["excluded_at"].isna(), "patient_id"])
        with_verdicts = {table.name for each in assets for table in each.tables if _has_verdicts(table)}
        before = [upstream.select(name, ["excluded_at"]) for name in asset.needs if name in with_verdicts]
        earlier_steps = before[0]["excluded_at"].dropna().unique() if before else []
        removed = verdicts[verdicts["excluded_at"].notna() & ~verdicts["excluded_at"].isin(earlier_steps)]
        found = _filtered(kept, removed, shared, by_patient)
        size = kept if table is first else size
    if asset.name == METRICS.name:
        found |= _figures(tables, shared, notices(study, context.settings.demo))
    if by_patient and size.patients is not None:
        return found | {"patients": _count(size.patients, shared)}
    return found | row_count(0 if shared.are_few(size.patients) else size.total, shared)


def _counts_patients(study: Study) -> bool:
    """Where a patient can have many candidates, the rows of two assets could differ by one patient's."""
    index = study.cohort.index
    return study.analysis.min_count > 1 and bool(index.repeat or index.take not in ("first", "last"))


def _tally(patients: "pd.Series[str]") -> Tally:
    return Tally(len(patients), patients.nunique())


def _size(tables: Tables, name: str) -> Tally:
    """A table's rows, and their patients if it names any."""
    if "patient_id" not in tables.columns(name):
        return Tally(tables.row_count(name), None)
    return Tally(tables.row_count(name), tables.patient_count(name))


def row_count(rows: int, shared: Disclosure) -> Shown:
    count = _count(rows, shared)
    return {ROWS if isinstance(count, int) else "rows": count}


def _count(exact: int, shared: Disclosure) -> int | Line:
    """A number, which the UI plots from run to run, unless only a bound may be shown."""
    return shared.count(exact) if shared.count(exact) or not shared.rounds else Line(shared.rounded(exact))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Grid:
    return Grid("", "", header, rows, whom=None)


def _has_verdicts(table: Table) -> bool:
    return "excluded_at" in table.names


def _filtered(kept: Tally, removed: pd.DataFrame, shared: Disclosure, by_patient: bool) -> Shown:
    """A reason that only a few patients have is left out, and the order is that of the rounded counts."""
    by_reason = removed.groupby("reason")["patient_id"]
    sizes = by_reason.nunique() if by_patient else by_reason.size()
    common = sorted((-shared.count(n), str(reason)) for reason, n in sizes.items() if shared.count(n))
    lines = [f"{reason} ({shared.written(-n)})" for n, reason in common[:_REASONS]]
    counts = {"kept": kept.total, "removed": len(removed)}
    if by_patient:
        counts = {
            "patients kept": kept.patients or 0,
            "patients with any removed": removed["patient_id"].nunique(),
        }
    found: Shown = {title: _count(count, shared) for title, count in counts.items()}
    return found | ({"removed because": markdown(lines)} if lines else {})


def _figures(tables: Tables, shared: Disclosure, notices: Sequence[str]) -> Shown:
    """The main figures of everyone. Those of groups would need the groups' names to be cleared."""
    main = (row for row in figure_rows(METRICS, tables) if row["group"] == ALL and row["metric"] in _FIGURES)
    figures = {(row["metric"], row["class"]): row["figure"] for row in shared.release(main)}
    classes, found, rows = [*dict.fromkeys(name for _, name in figures)], Shown(), []
    for metric, (title, form) in _FIGURES.items():
        own = {name: figures[metric, name] for name in classes if (metric, name) in figures}
        rows += [[title, *(interval(own[name], form) if name in own else "" for name in classes)]] * bool(own)
        if metric in _PLOTTED:
            keys = {name: title if len(own) == 1 else f"{title}, {name}" for name in own}
            found |= {keys[name]: each.estimate for name, each in own.items() if each.is_plain}
    grid = _table(["Figure (95% interval)", *classes], rows)
    return found | {"figures": markdown([grid], notices)}


def new_rules(effects: Mapping[str, Any], study: Study) -> str:
    """The figures are in the manifest, since one of a few patients is not fit to share."""
    shared = Disclosure(study.analysis.min_count)
    rows = [
        [step, group, shared.rounded(before or 0), shared.rounded(after or 0)]
        for step, group, before, after in (each.values() for each in effects["flow"])
    ]
    flow: Block = _table(["Asset", "Group", "Remaining before", "Now"], rows)
    if _counts_patients(study):
        flow = "The flow chart has changed. Its counts are under new_rules in manifest.json."
    figures = f"Figures that changed: {len(effects['figures'])}. They are under new_rules in manifest.json."
    return markdown([*effects["causes"], flow if rows else "The flow chart is the same.", figures])
