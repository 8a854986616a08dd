"""What each of the model's thresholds would catch, and at what cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.report.blocks import Finding, Grid, Section
from pipeline.report.wording import HIDDEN, NONE, estimate, exactly, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import Figure, figure_table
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
    for samples in everyone.outcomes():
        for threshold, figures in as_tests(samples, samples.score, everyone.study.model.thresholds):
            yield from samples.rows(figures, threshold=threshold)


def as_tests(
    samples: Samples, score: Numbers, thresholds: Sequence[float]
) -> Iterator[tuple[float, dict[str, Figure]]]:
    """Two thresholds' figures differ by the samples between them, so a figure rests on no more patients than those."""
    case, control, thresholds = samples.truth, samples.is_control, list(dict.fromkeys(thresholds))
    for at, threshold in enumerate(thresholds):
        figures, between = (
            samples.as_test(score >= threshold),
            [(score >= threshold) != (score >= other) for other in thresholds[:at]],
        )
        for metric, figure in figures.items():
            if figure.patients is not None:
                sides = {"sensitivity": [case], "specificity": [control]}.get(metric, [case, control])
                patients = (samples.bootstrap.patients_in(rows & side) for rows in between for side in sides)
                figures[metric] = replace(figure, fewest_patients=min([figure.fewest, *patients]))
        yield threshold, figures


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
