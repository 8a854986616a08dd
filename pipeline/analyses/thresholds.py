"""What each of the model's thresholds would catch, and at what cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Flags
from pipeline.report.blocks import Finding, Grid, Section
from pipeline.report.wording import HIDDEN, NONE, estimate, exactly, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import figure_table
from pipeline.tables.schema import NUMBER, Column

TABLE = figure_table(
    "thresholds",
    "The model as a test, at each of its thresholds",
    Column("threshold", NUMBER, "A score of this or more is positive"),
)
_TITLES = {
    "sensitivity": "Flagged, of those with the outcome (sensitivity)",
    "specificity": "Not flagged, of those without (specificity)",
    "ppv": "With the outcome, of those flagged (PPV)",
    "npv": "Without it, of those not flagged (NPV)",
}


def analyses(study: Study) -> Iterator[Analysis]:
    if study.model.thresholds:
        yield Analysis.of(TABLE, _compute, sections=_section)


def _compute(everyone: Samples) -> Rows:
    thresholds = list(dict.fromkeys(everyone.study.model.thresholds))
    for samples in everyone.outcomes():
        case, control = samples.truth, samples.is_control
        for at, threshold in enumerate(thresholds):
            for metric, figure in samples.as_test(samples.score >= threshold).items():
                if figure.patients is not None:
                    sides = {"sensitivity": [case], "specificity": [control]}.get(metric, [case, control])
                    between = _patients_between(samples, threshold, thresholds[:at], sides)
                    figure = replace(figure, fewest_patients=min([figure.fewest, *between]))
                yield samples.row(metric, figure, threshold=threshold)


def _patients_between(
    samples: Samples, threshold: float, others: Sequence[float], sides: Sequence[Flags]
) -> Iterator[int]:
    """Two thresholds' figures differ by the samples between them, which may all be of a few patients."""
    for other in others:
        is_between = (samples.score >= threshold) != (samples.score >= other)
        yield from (samples.bootstrap.patients_in(is_between & side) for side in sides)


def _section(results: Results) -> Iterator[Section]:
    findings, rows = [], []
    for name in results.outcomes:
        for (threshold,), figures in results.figures(TABLE).items():
            score = f"{exactly(threshold)} or more"
            findings.append(_conclusion(results, name, score, figures))
            rows.append(
                [
                    results.about(name, score),
                    *(interval(figures[name, metric], percent) for metric in _TITLES),
                ]
            )
    note = f"{results.outcome_note} Brackets hold 95% intervals."
    table = Grid(
        TABLE.name, "The model as a test", ["Score", *_TITLES.values()], rows, note, whom=results.whom
    )
    yield Section("What does a threshold catch?", [*findings, table])


def _conclusion(results: Results, name: str, score: str, figures: Figures) -> Finding:
    caught, right = (estimate(figures[name, metric], percent) for metric in ("sensitivity", "ppv"))
    if caught in (NONE, HIDDEN):
        return Finding(f"There are too few patients to say what a score of {score} catches.", "", "unsure")
    text = (
        ""
        if right in (NONE, HIDDEN)
        else f"Of the {results.unit} that it flags, {right} had {results.named(name)}."
    )
    return Finding(f"A score of {score} flags {caught} of the {results.cases(name)}.", text)
