"""The study's models side by side as tests: each at its own thresholds, and all at the main model's alert rate."""

from collections.abc import Iterator

import numpy as np

from pipeline.analyses import comparators, episodes, thresholds
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.episodes import MAIN
from pipeline.analyses.samples import Rows, Samples, has_classes
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.ranking import threshold_for_rate
from pipeline.metrics.shares import share
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import estimate, exactly, interval, percent, quoted, sentences
from pipeline.study.base import Study
from pipeline.tables.results import ALL, METRICS, figure_table
from pipeline.tables.schema import NUMBER, Column

TABLE = figure_table(
    "compared_thresholds",
    "Each model as a test, on the samples that all of them scored, and the patients whom each could score",
    comparators.MODEL,
    Column("threshold", NUMBER, "A score of this or more is positive"),
    Column(
        "matches",
        NUMBER,
        "The main model's threshold whose alert rate it comes nearest to; null for a model's own",
    ),
)
_USUAL_RATE = 0.1
"""At which the models are compared where the main one has no threshold."""
_HEADINGS = {
    "alert_rate": "Flagged, of all (alert rate)",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "episode_sensitivity": "Cases caught, per stay",
}


def analyses(study: Study) -> Iterator[Analysis]:
    if study.model.compare and not has_classes(
        study
    ):  # a model of classes has cutoffs in place of thresholds
        yield Analysis.of(TABLE, _compute, sections=_section, needs=(comparators.SCORES, METRICS.name))


def _compute(everyone: Samples) -> Rows:
    study, patients = everyone.study, everyone.bootstrap
    specs = {f"compare_{key}": spec for key, spec in study.model.compare.items()}
    scores = {MAIN: everyone.score} | {key: comparators.stored(everyone, key) for key in specs}
    for key, score in scores.items():
        yield share(patients.patients_in(~np.isnan(score)), patients.patients).row(
            ALL, "patients_scored", model=key
        )
    scores = {key: score for key, score in scores.items() if not np.isnan(score).all()}
    is_common = ~np.isnan([everyone.score, *scores.values()]).any(axis=0)
    if len(scores) < 2 or not is_common.any():
        return
    scores = {key: np.where(is_common, score, np.nan) for key, score in scores.items()}
    main = scores.pop(MAIN)
    stated = [*study.model.thresholds, episodes.alert_threshold(everyone, is_rounded=True)]
    anchors = [at for at in dict.fromkeys(stated) if at is not None] or [
        threshold_for_rate(main, _USUAL_RATE)
    ]
    common = everyone.where(is_common)

    def rows(key: str, score: Numbers, wanted: list[tuple[float, float | None]]) -> Rows:
        stays = thresholds.by_stay(everyone, score)
        tests = dict(
            thresholds.as_tests(common, score[is_common], [threshold for threshold, _ in wanted], stays)
        )
        for threshold, matches in dict.fromkeys(wanted):
            yield from common.rows(tests[threshold], model=key, threshold=threshold, matches=matches)

    yield from rows(MAIN, main, [(anchor, None) for anchor in anchors])
    for key, score in scores.items():
        matched = ((threshold_for_rate(score, float(np.mean(main[is_common] >= at))), at) for at in anchors)
        yield from rows(key, score, [*((threshold, None) for threshold in specs[key].thresholds), *matched])


def _section(results: Results) -> Iterator[Section]:
    study, name = results.study, results.outcomes[0]
    titles = {MAIN: study.model.name} | comparators.titles(study)
    tests = {keys: figures for keys, figures in results.figures(TABLE).items() if keys[1] is not None}
    if not (tests and results.has_figures):
        return
    metrics = [metric for metric in _HEADINGS if study.has_episodes or metric != "episode_sensitivity"]
    rows = [
        [
            titles[model],
            f"{exactly(threshold)} or more",
            "" if matches is None else f"{study.model.name} at {exactly(matches)}",
            *(interval(figures[name, metric], percent) for metric in metrics),
        ]
        for (model, threshold, matches), figures in tests.items()
    ]
    coverage = (
        f"{quoted(titles[model])} could score {results.part(scored)} of {results.count(scored.n)} patients."
        for (model, _, _), figures in results.figures(TABLE).items()
        if (scored := figures.get((ALL, "patients_scored")))
    )
    note = sentences("A score in points cannot match every alert rate, so the nearest is taken.", *coverage)
    header = ["Model", "Score", "Chosen to alert as often as", *map(_HEADINGS.__getitem__, metrics)]
    denominator = f"the {results.unit} that every model scored"
    table = ReportTable(
        TABLE.name, "The models as tests", header, rows, note, labels=3, denominator=denominator
    )
    yield Section(
        "How do the models compare at their thresholds?", [_conclusion(results, tests, titles), table]
    )


def _conclusion(
    results: Results, tests: dict[tuple[str, float, float | None], Figures], titles: dict[str, str]
) -> Finding:
    """At the main model's first threshold. It claims no difference, since the alert rates are only near each other."""
    name, (_, anchor, _) = results.outcomes[0], next(iter(tests))
    matched = {
        keys: figures for keys, figures in tests.items() if keys == (MAIN, anchor, None) or keys[2] == anchor
    }
    if not results.judged:
        return Finding(
            "There are too few patients to compare them.", "The table is only a rough guide.", "unsure"
        )
    words = (
        f"{quoted(titles[model])} flags {estimate(figures[name, 'alert_rate'], percent)} of all, and "
        f"{estimate(figures[name, 'sensitivity'], percent)} of the {results.cases(name)}."
        for (model, _, _), figures in matched.items()
    )
    return Finding(
        "A lower threshold always catches more, so compare them at a like alert rate.", sentences(*words)
    )
