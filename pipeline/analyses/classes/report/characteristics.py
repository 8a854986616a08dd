"""The local patients beside the published ones."""

from collections.abc import Iterator

from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import CHARACTERISTICS
from pipeline.report.blocks import Grid
from pipeline.report.wording import HIDDEN, NONE, measured
from pipeline.tables.results import WITHHELD, Figure

_SHIFT = 0.5
_NOTE = "▲ ▼ Clearly higher or lower than in the published patients: by over half a standard deviation."


def grids(results: ClassResults) -> Iterator[Grid]:
    published, names = results.settings.published_beside(results.study.model), results.targets
    sizes, known = (published.patients, published.quartiles) if published else ({}, {})
    views = results.views(CHARACTERISTICS)
    rows = [["Patients", "here", *(results.count(results.coverage[name].n) for name in names)]]
    if sizes:
        rows.append(["", "published", *(f"{sizes[name]:,}" if name in sizes else NONE for name in names)])
    for (column,), view in views.items():
        rows.append([results.study.measurements[column], "here", *(_local(view, name) for name in names)])
        if column in known:
            rows.append(["", "published", *(_quartiles(*known[column].get(name, ())) for name in names)])
    if views and results.total:
        title = "Patient characteristics: median (interquartile range)"
        whom = f"the included patients with {results.target_words}" + ", and the published ones" * bool(known)
        yield Grid(
            "characteristics",
            title,
            ["Input", "Source", *names],
            rows,
            _NOTE if known else "",
            labels=2,
            whom=whom,
        )


def _local(view: View, name: str) -> str:
    if view[name, "median"].reason == WITHHELD:
        return HIDDEN
    values = (view[name, metric].estimate for metric in ("lower_quartile", "median", "upper_quartile"))
    return _mark(view[name, "shift"].exact) + _quartiles(*values)


def _mark(shift: Figure) -> str:
    if shift.estimate is None or shift.lower is None or shift.upper is None or abs(shift.estimate) <= _SHIFT:
        return ""
    return "▲ " if shift.lower > 0 else "▼ " if shift.upper < 0 else ""


def _quartiles(lower: float | None = None, median: float | None = None, upper: float | None = None) -> str:
    return NONE if median is None else f"{measured(median)} ({measured(lower)} to {measured(upper)})"
