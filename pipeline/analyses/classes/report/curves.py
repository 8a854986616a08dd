"""The ROC and precision-recall curves."""

from dataclasses import dataclass

from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import CURVES
from pipeline.report.blocks import IN_PERCENT, Lines, Series

_UNIT = (0, 1)
_FOUND = f"Cases found (sensitivity){IN_PERCENT}"


@dataclass(frozen=True)
class Curve:
    """What may be drawn of one class."""

    name: str
    points: dict[float, View]
    """By rising threshold."""

    def along(self, *metrics: str) -> list[list[float]]:
        """For each metric, its values at the points that have them all."""
        views = (
            view for view in self.points.values() if "ppv" not in metrics or view[self.name, "ppv"].is_plain
        )
        values = ([view[self.name, each].estimate for each in metrics] for view in views)
        known = [[each or 0 for each in point] for point in values if None not in point]
        return [[point[at] for point in known] for at in range(len(metrics))]


def curves(results: ClassResults) -> list[Curve]:
    """Of the classes that have an AUROC, and a point between the corners."""
    views, found = dict(sorted((edge, view) for (edge,), view in results.views(CURVES).items())), []
    for name in (name for name in results.classes if results.main[name, "auroc"].estimate is not None):
        points = {
            edge: view for edge, view in views.items() if _has(view, name, "sensitivity", "specificity")
        }
        found += [Curve(name, points)] * bool(points)
    return found


def _has(view: View, name: str, *metrics: str) -> bool:
    return all(view[name, metric].estimate is not None for metric in metrics)


def _diagonal(label: str) -> Series:
    return Series(label, _UNIT, _UNIT, "guide")


def roc(drawn: list[Curve], lacks_one: bool) -> Lines:
    series = []
    for each in drawn:
        cleared, found = each.along("specificity", "sensitivity")
        series.append(Series(each.name, [1, *(1 - value for value in cleared), 0], [1, *found, 0]))
    note = (
        "Nearer the top left is better."
        + " A rare diagnosis has no shared curve, since its counts are rounded." * lacks_one
    )
    labels = f"Others flagged (1 − specificity){IN_PERCENT}", _FOUND
    return Lines("roc", "ROC curves", *labels, [*series, _diagonal("A coin toss")], note, _UNIT, _UNIT)


def precision_recall(drawn: list[Curve]) -> Lines:
    series = [Series(each.name, x, y) for each in drawn for x, y in [each.along("sensitivity", "ppv")]]
    note = "Nearer the top right is better. PPV is among the patients of the table above."
    return Lines(
        "precision_recall",
        "Precision-recall curves",
        _FOUND,
        f"Flagged who have it (PPV){IN_PERCENT}",
        series,
        note,
        _UNIT,
        _UNIT,
    )
