"""How well the model ranks patients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import floor

from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import CURVES
from pipeline.report.blocks import IN_PERCENT, Finding, Forest, Grid, Lines, Point, Section, Series
from pipeline.report.wording import decimal, interval, listed, pairs_test, percent
from pipeline.study.analysis import Published
from pipeline.tables.results import Figure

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


TEST = pairs_test("diagnosis")


def section(results: ClassResults) -> Section:
    drawn, published = curves(results), results.settings.published_beside(results.study.model)
    forests = [_beside_published(results, published)] if published else []
    charts = (
        [
            roc(drawn, results.disclosure.rounds and len(drawn) < len(results.classes)),
            precision_recall(drawn),
        ]
        if drawn
        else []
    )
    return Section(
        "Can it tell the diagnoses apart?", [_finding(results), *forests, _ranking(results), *charts]
    )


def _finding(results: ClassResults) -> Finding:
    areas = {name: results.main[name, "auroc"].estimate for name in results.judged}
    known = [f"{percent(area)} for {name}" for name, area in areas.items() if area is not None]
    few = [name for name in results.classes if name not in areas]
    text = (
        f"{TEST} The share that the model gets right is its AUROC."
        + f" There are too few patients to judge {listed(few)}." * bool(few)
    )
    if not known:
        return Finding(
            "There are too few patients to tell.", "The figures below are only a rough guide.", "unsure"
        )
    return Finding(f"The pairs of patients that it gets right: {listed(known)}.", text)


def brief_forest(results: ClassResults) -> Forest:
    """Each class against its bar, and beside only the published result that the bar comes from."""
    study, published, points = results.study, results.settings.published, []
    for name in results.classes:
        expected = study.expected_auroc(name)
        own = _point(f"{name}, here", results.main[name, "auroc"], True, percent)
        points.append(replace(own, target=expected and expected - results.settings.margin))
        if published and results.settings.claimed_auroc(study.model, name):
            theirs = Figure(*published.cohorts[published.internal].auroc[name])
            points.append(_point(f"{name}, as published", theirs, form=percent))
    note = "Each line is the range that chance allows (the 95% interval)."
    note += " The model holds where all of it passes the bar." * any(each.target for each in points)
    chart = _forest("auroc", "How well the model tells patients apart", points, note)
    return replace(
        chart, x_label=f"Pairs that it gets right (AUROC){IN_PERCENT}", target_label="The bar to pass"
    )


def _beside_published(results: ClassResults, published: Published) -> Forest:
    is_stand_in, points = results.study.model.stand_in, []
    here = "The stand-in, here" if is_stand_in else "Here"
    for name in results.classes:
        points += [Point(name), _point(here, results.main[name, "auroc"], strong=True)]
        theirs = (each for each in published.cohorts.values() if name in each.auroc)
        points += (_point(each.title, Figure(*each.auroc[name])) for each in theirs)
    aside = f"The grey rows are those of {published.model}, a different model, and only an illustration. "
    title = f"AUROC beside the published results of {published.model}"
    return _forest("auroc_published", title, points, aside * is_stand_in + published.credit)


def _point(
    label: str, figure: Figure, strong: bool = False, form: Callable[[float | None], str] = decimal
) -> Point:
    """Drawn no more exactly than it is written."""
    values = (figure.estimate, figure.lower, figure.upper)
    estimate, lower, upper = (None if value is None else round(value, 2) for value in values)
    return Point(label, interval(figure, form), estimate, lower, upper, strong)


def _forest(name: str, title: str, points: list[Point], note: str) -> Forest:
    values = (
        value for each in points for value in (each.estimate, each.lower, each.target) if value is not None
    )
    least = floor(10 * min([0.5, *values])) / 10
    return Forest(
        name,
        title,
        "AUROC, with its 95% interval",
        points,
        note,
        (least, 1),
        guide=0.5,
        guide_label="A coin toss",
    )


def _ranking(results: ClassResults) -> Grid:
    rows = []
    for name in results.classes:
        areas = (results.main[name, each] for each in ("auroc", "auroc_delong", "auprc", "auprc_normalised"))
        rows.append([name, results.cell(results.main[name, "prevalence"]), *map(interval, areas)])
    header = [
        "Diagnosis",
        "Patients with it",
        "AUROC",
        "AUROC, DeLong's interval",
        "AUPRC",
        "AUPRC, normalised",
    ]
    note = (
        "Each diagnosis against the others. By chance alone, AUPRC equals the diagnosis's share of "
        "patients, and normalised AUPRC is 0."
    )
    return Grid(
        "discrimination",
        "How well it ranks patients, with 95% intervals",
        header,
        rows,
        note,
        whom=results.whom,
    )
