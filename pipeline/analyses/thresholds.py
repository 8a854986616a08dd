"""What each of the model's thresholds would catch, and at what cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.participants.table_one import counted, with_the_outcome
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Flags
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


def _compute(everyone: Samples) -> Iterator[Row]:
    samples = everyone.scored
    case, control = samples.truth, samples.is_control
    thresholds = list(dict.fromkeys(samples.study.model.thresholds))
    for at, threshold in enumerate(thresholds):
        called = samples.score >= threshold
        shares = ((called, case), (~called, control), (case, called), (control, ~called))
        for metric, (part, whole) in zip(_TITLES, shares, strict=True):
            figure = samples.share(part, whole)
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
    found: dict[str, dict[str, Figure]] = {}
    for row in results.rows(TABLE):
        found.setdefault(f"{exactly(row['threshold'])} or more", {})[row["metric"]] = row["figure"]
    rows = [[score, *(interval(own[each], percent) for each in _TITLES)] for score, own in found.items()]
    note = f"The outcome is {results.outcome}. Brackets hold 95% intervals."
    grid = Grid(
        "thresholds", "The model as a test", ["Score", *_TITLES.values()], rows, note, whom=counted(results)
    )
    yield Section(
        "What does a threshold catch?", [*(_conclusion(results, *each) for each in found.items()), grid]
    )


def _conclusion(results: Results, score: str, own: Mapping[str, Figure]) -> Finding:
    caught, right = (estimate(own[each], percent) for each in ("sensitivity", "ppv"))
    if caught in (NONE, HIDDEN):
        return Finding(f"There are too few patients to say what a score of {score} catches.", "", "unsure")
    return Finding(
        f"A score of {score} flags {caught} of the {with_the_outcome(results)}.",
        f"The outcome followed in {right} of the {results.unit} that it flags."
        * (right not in (NONE, HIDDEN)),
    )


def analyses(study: Study) -> Iterator[Analysis]:
    if study.model.thresholds:
        yield Analysis.of(TABLE, _compute, sections=_section)
