"""What the UI shows of an asset's result. People who may not see patients read it, so it passes the boundary."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline.analyses.base import figure_rows
from pipeline.report.blocks import Grid
from pipeline.report.disclosure import Disclosure
from pipeline.report.page import markdown
from pipeline.report.provenance import notices
from pipeline.report.wording import decimal, interval, percent
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.tables.computed import Frames, rows_in, selected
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
    asset: Asset, assets: Sequence[Asset], tables: Frames, upstream: Frames, context: RunContext
) -> Shown:
    """A filter's table has a row for every candidate, so its row count is of those that it kept."""
    if not asset.tables:
        return {}
    shared = Disclosure(context.study.analysis.min_count)
    rows, found = rows_in(tables, asset.tables[0].name), Shown()
    if own := next(filter(_has_verdicts, asset.tables), None):
        with_verdicts = {table.name for each in assets for table in each.tables if _has_verdicts(table)}
        before = next((_reasons(upstream, name) for name in asset.needs if name in with_verdicts), Counter())
        excluded = _reasons(tables, own.name)
        kept = rows_in(tables, own.name) - excluded.total()
        found = _filtered(kept, excluded - before, shared)
        rows = kept if own is asset.tables[0] else rows
    if asset.name == METRICS.name:
        found |= _figures(tables, shared, notices(context.study, context.settings.demo))
    return found | row_count(rows, shared)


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


def _reasons(tables: Frames, name: str) -> Counter[str]:
    """How many candidates have been excluded so far, for each reason."""
    verdicts = selected(tables, name, ["excluded_at", "reason"]).dropna(subset="excluded_at")
    return Counter({str(reason): n for reason, n in verdicts["reason"].value_counts(dropna=False).items()})


def _filtered(kept: int, removed: Counter[str], shared: Disclosure) -> Shown:
    """A reason that only a few have is left out, and the order is that of the rounded counts."""
    common = sorted((-shared.count(n), reason) for reason, n in removed.items() if shared.count(n))
    lines = [f"{reason} ({shared.written(-n)})" for n, reason in common[:_REASONS]]
    found: Shown = {"kept": _count(kept, shared), "removed": _count(removed.total(), shared)}
    return found | ({"removed because": markdown(lines)} if lines else {})


def _figures(tables: Frames, shared: Disclosure, notices: Sequence[str]) -> Shown:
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


def new_rules(effects: Mapping[str, Any], shared: Disclosure) -> str:
    """The figures are in the manifest, since one of a few patients is not fit to share."""
    rows = [
        [step, group, shared.rounded(before or 0), shared.rounded(after or 0)]
        for step, group, before, after in (each.values() for each in effects["flow"])
    ]
    flow = _table(["Asset", "Group", "Remaining before", "Now"], rows)
    figures = f"Figures that changed: {len(effects['figures'])}. They are under new_rules in manifest.json."
    return markdown([*effects["causes"], flow if rows else "The flow chart is the same.", figures])
