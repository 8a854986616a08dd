"""The study's models side by side as tests: each at its own thresholds, and all at the main model's alert rate."""

from collections.abc import Iterator

import numpy as np

from pipeline.analyses import comparators, thresholds
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.episodes import MAIN
from pipeline.analyses.samples import Rows, Samples, has_classes
from pipeline.analyses.verdict import ROUGH_GUIDE
from pipeline.metrics.ranking import threshold_for_rate
from pipeline.metrics.shares import share
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import estimate, interval, percent, quoted, sentences
from pipeline.study.base import Study
from pipeline.tables.results import ALL, METRICS, figure_table
from pipeline.tables.schema import NUMBER, Column

TABLE = figure_table(
    "compared_thresholds",
    "Each model as a test, on the samples that all of them scored, and the patients whom each could score",
    comparators.MODEL,
    thresholds.THRESHOLD,
    Column("matches", NUMBER, "The main model's threshold whose alert rate it is nearest; null for its own"),
)
_USUAL_RATE = 0.1
"""At which the models are compared where the main one has no threshold."""
_HEADINGS = {
    "alert_rate": "Alert rate",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
}


def analyses(study: Study) -> Iterator[Analysis]:
    """A model of classes has cutoffs in place of thresholds."""
    if study.model.compare and not has_classes(study):
        yield Analysis.of(TABLE, _compute, sections=_section, needs=(comparators.SCORES, METRICS.name))


def _compute(everyone: Samples) -> Rows:
    study, patients = everyone.study, everyone.bootstrap
    keys = (f"compare_{key}" for key in study.model.compare)
    scores = {MAIN: everyone.score} | {key: comparators.stored(everyone, key) for key in keys}
    for key, score in scores.items():
        scored = share(patients.patients_in(~np.isnan(score)), patients.patients)
        yield scored.row(ALL, "patients_scored", model=key)
    scores = {key: score for key, score in scores.items() if not np.isnan(score).all()}
    is_common = ~np.isnan([everyone.score, *scores.values()]).any(axis=0)
    if len(scores) < 2 or not is_common.any():
        return
    common = everyone.where(is_common)
    anchors = thresholds.of_main_model(everyone) or [threshold_for_rate(common.score, _USUAL_RATE)]
    for key, score in scores.items():
        stated = anchors if key == MAIN else comparators.stated_thresholds(study, key)
        wanted: list[tuple[float, float | None]] = [(threshold, None) for threshold in stated]
        for anchor in anchors if key != MAIN else ():
            wanted.append(
                (threshold_for_rate(score[is_common], float(np.mean(common.score >= anchor))), anchor)
            )
        stays = thresholds.by_stay(everyone, np.where(is_common, score, np.nan))
        tests = dict(thresholds.as_tests(common, score[is_common], [at for at, _ in wanted], stays))
        for threshold, matches in dict.fromkeys(wanted):
            yield from common.rows(tests[threshold], model=key, threshold=threshold, matches=matches)


def _section(results: Results) -> Iterator[Section]:
    """It claims no difference, since the alert rates are only near each other."""
    study, name = results.study, results.outcomes[0]
    titles = {MAIN: study.model.name} | comparators.titles(study)
    tests = {keys: figures for keys, figures in results.figures(TABLE).items() if keys[1] is not None}
    if not (tests and results.has_figures):
        return
    headings = _HEADINGS | ({"episode_sensitivity": "Cases caught, per stay"} if study.has_episodes else {})
    rows, words, (_, anchor, _) = [], [], next(iter(tests))
    for (model, threshold, matches), figures in tests.items():
        shares = (interval(figures[name, metric], percent) for metric in headings)
        score = comparators.threshold_form(study, model)(threshold)
        alike = "" if matches is None else f"{study.model.name} at {results.score(matches)}"
        rows.append([titles[model], f"{score} or more", alike, *shares])
        if (threshold if model == MAIN else matches) == anchor:
            flagged, found = (
                estimate(figures[name, metric], percent) for metric in ("alert_rate", "sensitivity")
            )
            words.append(
                f"{quoted(titles[model])} flags {flagged} of all, and {found} of those with the outcome."
            )
    note = "A score in points cannot match every alert rate, so the nearest is taken."
    for (model, _, _), figures in results.figures(TABLE).items():
        if scored := figures.get((ALL, "patients_scored")):
            patients = f"{results.part(scored)} of {results.count(scored.n)} patients"
            note += f" {quoted(titles[model])} could score {patients}."
    header = ["Model", "Score", "Chosen to alert as often as", *headings.values()]
    whom = f"the {results.unit} that every model scored"
    table = ReportTable(TABLE.name, "The models as tests", header, rows, note, labels=3, denominator=whom)
    headline = "A lower threshold always catches more, so compare them at a like alert rate."
    finding = Finding(headline, sentences(*words)) if results.judged else ROUGH_GUIDE
    yield Section("How do the models compare at their thresholds?", [finding, table])
