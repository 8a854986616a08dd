"""How many patients a precise validation takes at the local prevalence, and how many there are."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.analyses.base import Analysis, Figures, Results, stored_figures
from pipeline.analyses.episodes import counted
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics import sample_size
from pipeline.metrics.episodes import PER_EPISODE
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import HIDDEN, NONE, decimal, estimate, measured, percent
from pipeline.study.base import Study
from pipeline.tables.results import METRICS, Figure, figure_table

TABLE = figure_table(
    "sample_size",
    "The samples that a precise AUROC, O/E and calibration slope take, beside the n that there are",
)
_RANKING, _RATIO, _SLOPE = _AIMS = {
    "needed_for_auroc": "AUROC to ±0.05",
    "needed_for_observed_expected": "Observed over predicted to ±0.1",
    "needed_for_calibration_slope": "Calibration slope to ±0.1",
}
_NEEDS = "takes cases, controls and an AUROC between 0.5 and 1"
_VERDICTS = {"enough": "large enough", "unsure": "perhaps large enough", "too few": "too small"}
_METHOD = (
    "The size of the cohort was not planned: it is what the data holds. The size needed follows Riley et al. (Stat Med "
    "2021;40:4230), for independent patients with a known outcome, and a calibrated model with normal logits."
)


class _Sizes(NamedTuple):
    """Of a class or the outcome, with what they follow from."""

    prevalence: Figure
    auroc: float | None
    needed: dict[str, int | None]
    """None where the prevalence is 0 or 1 or only bounded, or the AUROC is not between chance and perfect."""


def analyses(study: Study) -> Iterator[Analysis]:
    if study.has_model:
        report = {"sections": _section, "methods": {"Sample size": _METHOD}}
        yield Analysis.of(TABLE, _compute, needs=(METRICS.name,), reads_samples=False, **report)


def _sizes(study: Study, name: str, main: Figures) -> _Sizes:
    """The steps of a stay are far from independent, so with episodes it is stays that are counted."""
    key = counted(study, PER_EPISODE) if study.has_episodes else name
    prevalence, seen = main.get((key, "prevalence")) or main[key, "observed"], main[key, "auroc"].estimate
    auroc = study.expected_auroc(name) or (seen and round(seen, 2))
    needed: dict[str, int | None] = dict.fromkeys(_AIMS)
    if prevalence.is_plain and (share := prevalence.estimate) and share < 1:
        needed[_RATIO] = sample_size.for_observed_expected(share)
        if auroc and 0.5 < auroc < 1:
            needed[_RANKING] = sample_size.for_auroc(share, auroc)
            needed[_SLOPE] = sample_size.for_slope(*sample_size.calibrated_logits(share, auroc))
    return _Sizes(prevalence, auroc, needed if study.gives_risk else {_RANKING: needed[_RANKING]})


def _compute(samples: Samples) -> Rows:
    for name in samples.task.names:
        prevalence, _, needed = _sizes(samples.study, name, stored_figures(METRICS, samples.tables)[()])
        for metric, size in needed.items():
            reason = None if size else f"it {_NEEDS}"
            yield Figure(size, n=prevalence.n, count=prevalence.count, reason=reason).row(name, metric)


def _section(results: Results) -> Iterator[Section]:
    """The sizes are worked out again from this copy's own figures: exact ones would give the exact counts back."""
    study, unit, denominator = results.study, results.unit, results.denominator
    if study.has_episodes:
        unit, denominator = "stays", "the stays that got a score"
    unrounded = Figures({key: figure.exact for key, figure in results.main.items()})
    findings, columns = [], []
    for name in results.outcomes:
        shown, exact = _sizes(study, name, results.main), _sizes(study, name, unrounded)
        findings.append(_conclusion(results, name, shown, exact, unit))
        columns.append(_cells(results, name, shown, exact, unit))
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    note = f"The {unit} that a 95% interval of each width takes, and whether this cohort has that many."
    if results.disclosure.rounds:
        note += " The sizes follow from the rounded figures, but are judged on the exact ones."
    if results.is_censored:
        note += " Those whose follow-up ended early tell less than others, so with them it takes more."
    header, title = ["Figure", *map(study.title_of, results.outcomes)], "The sample size needed"
    table = ReportTable(TABLE.name, title, header, rows, note, denominator=denominator, folded=True)
    yield Section("Is the cohort large enough?", [*findings, table])


def _cells(results: Results, name: str, shown: _Sizes, exact: _Sizes, unit: str) -> dict[str, str]:
    prevalence, auroc, needed = shown
    source = "expected" if results.study.expected_auroc(name) else "found here"
    cells = {
        f"{unit.capitalize()} here": results.count(prevalence.n),
        f"Of them, with the {results.task.noun}": results.count(prevalence.count),
        "Share with it": estimate(prevalence, percent),
        "AUROC assumed": NONE if auroc is None else f"{decimal(auroc)}, as {source}",
    }
    unknown = HIDDEN if results.disclosure.rounds and not (prevalence.is_plain and auroc) else NONE
    for aim, size in needed.items():
        cell = size and f"{measured(size)}: {_verdict(results, exact, exact.needed[aim] or size)}"
        cells[f"Needed: {_AIMS[aim]}"] = cell or unknown
    return cells


def _conclusion(results: Results, name: str, shown: _Sizes, exact: _Sizes, unit: str) -> Finding:
    """It gives one size: that for the AUROC, on which the verdict rests."""
    for_ranking, *for_risks = exact.needed.values()
    if not (for_ranking and (shown.needed[_RANKING] or results.is_shareable(shown.prevalence))):
        text = f"That {_NEEDS}, from enough patients."
        return results.finding(name, "the size needed cannot be given.", text, "unsure")
    verdicts = [_verdict(results, exact, for_ranking)]
    headline = f"the cohort is {_VERDICTS[verdicts[0]]} to pin down its ranking"
    if size := max(filter(None, for_risks), default=None):
        verdicts.append(_verdict(results, exact, size))
        is_alike = verdicts[0] == verdicts[1]
        headline += " and its risks" if is_alike else f", and {_VERDICTS[verdicts[1]]} to pin down its risks"
    text = f"It has {results.count(shown.prevalence.n)} {unit}."
    if size := shown.needed[_RANKING]:
        text += f" It takes about {measured(size)} to know its ranking to within 5 points."
    if "unsure" in verdicts:
        text += f" But it has only {results.count(results.patients.n)} patients, and a patient's {unit} are alike."
    return results.finding(name, f"{headline}.", text, "plain" if {*verdicts} == {"enough"} else "unsure")


def _verdict(results: Results, exact: _Sizes, size: int) -> str:
    if exact.prevalence.n < size:
        return "too few"
    return "enough" if results.patients.exact.n >= size else "unsure"
