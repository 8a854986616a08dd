"""Whether the model's probabilities can be believed."""

from pipeline.analyses import calibration
from pipeline.analyses.classes.report import discrimination
from pipeline.analyses.classes.report.results import ClassResults
from pipeline.analyses.decisions import net_benefit
from pipeline.analyses.verdict import stands_out
from pipeline.report.blocks import Finding, Grid, Section
from pipeline.report.wording import interval, listed, percent
from pipeline.tables.results import Figure

_OFF_BY = 0.2
"""A calibration slope or intercept is worth a sentence when it is surely off, and by more than this."""
_SURER, _LESS_SURE = "It is surer than it should be about {}.", "It could be surer than it is about {}."


def section(results: ClassResults) -> Section:
    charts = list(calibration.charts(results.base))
    for each in discrimination.curves(results) if results.settings.net_benefit else ():
        if prevalence := results.main[each.name, "prevalence"].estimate:
            points = zip(each.points, *each.along("sensitivity", "specificity"), strict=True)
            charts.append(net_benefit(each.name, list(points), prevalence))
    metrics = {
        "calibration_slope": "Slope",
        "calibration_intercept": "Intercept",
        "brier": "Brier score",
        "observed_expected": "Cases observed over predicted",
    }
    rows = [
        [
            name,
            *(interval(results.main[name, each]) for each in metrics),
            calibration.mean_error(results.base, name),
        ]
        for name in results.classes
    ]
    note = (
        "The slope should be 1: under it, the model is too sure. The intercept should be 0: under it, probabilities "
        "are too high. The Brier score is the mean squared error, and 0 is perfect."
    )
    grid = Grid(
        "calibration",
        "Calibration",
        ["Diagnosis", *metrics.values(), "Mean error"],
        rows,
        note,
        whom=results.whom,
    )
    return Section(calibration.TITLE, [finding(results), grid, *charts])


def finding(results: ClassResults) -> Finding:
    main = results.main
    judged = [name for name in results.judged if main[name, "calibration_intercept"].lower is not None]
    if not judged:
        text = "There are too few patients, or the probabilities are all alike."
        return Finding("Whether its probabilities can be believed is not known.", text, "unsure")
    biased = [
        name
        for name in judged
        if _side(main[name, "calibration_intercept"], 0) or f"risks of {name}" in results.base.verdicts
    ]
    slopes = {name: _of_slope(main[name, "calibration_slope"]) for name in judged}
    words = [_on_average(results, name) for name in biased]
    for sentence in filter(None, dict.fromkeys(slopes.values())):
        words.append(sentence.format(listed([name for name in judged if slopes[name] == sentence])))
    if off := [name for name in judged if name in biased or slopes[name]]:
        headline = f"Its probabilities of {listed(off)} cannot be taken at face value."
        return Finding(headline, " ".join(filter(None, words)), "unsure")
    text = " ".join(_on_average(results, name) for name in judged)
    return Finding(f"Its probabilities of {listed(judged)} show no clear bias.", text, "good")


def _of_slope(slope: Figure) -> str:
    return (
        calibration.REVERSED if stands_out(slope, -1) else {-1: _SURER, 0: "", 1: _LESS_SURE}[_side(slope, 1)]
    )


def _on_average(results: ClassResults, name: str) -> str:
    found, ratio = results.main[name, "prevalence"], results.main[name, "observed_expected"].estimate
    if not (ratio and found.estimate and found.is_plain):
        return ""
    predicted = min(found.estimate / ratio, 1)
    return f"It predicted {name} in {percent(predicted)} of patients, and {percent(found.estimate)} had it."


def _side(figure: Figure, ideal: float) -> int:
    """-1 or 1 where a figure is clearly under or over its ideal, and else 0."""
    figure = figure.exact
    if figure.estimate is None or figure.lower is None or figure.upper is None:
        return 0
    is_off = abs(figure.estimate - ideal) > _OFF_BY and not figure.lower <= ideal <= figure.upper
    return 0 if not is_off else -1 if figure.estimate < ideal else 1
