"""The main analysis: each class against the rest, among the target patients who have a prediction."""

from collections import Counter
from dataclasses import replace
from math import ceil

from pipeline.analyses.classes.calls import ANY_DIFFERENTIAL, confident_calls, overall_calls
from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.arrays import Flags, lacking, null
from pipeline.metrics.calibration import brier, calibration, observed_expected
from pipeline.metrics.curves import Histogram, joined_bins
from pipeline.metrics.ranking import Ranking, areas, auprc, cases_needed, delong
from pipeline.metrics.shares import share, share_of
from pipeline.scoring.predict import refusal_counts
from pipeline.study.base import Study
from pipeline.tables.results import ALL, Figure


def metrics(samples: Samples) -> Rows:
    for group, own in samples.groups():
        yield from (row | {"group": group} for row in _metrics(own))


def coverage(samples: Samples) -> Rows:
    """Who has a prediction."""
    yield share_of(samples.is_scored).row(ALL, "scored")
    if samples.study.differentials:
        yield share_of(~samples.is_target[samples.is_scored]).row(ALL, "differential")
    for name in samples.diagnoses:
        yield share_of(samples.is_scored[samples.has(name)]).row(ALL, f"scored_in_{name}")


def _metrics(samples: Samples) -> Rows:
    targets, bootstrap = samples.targets, samples.targets.bootstrap
    for name, truth, probability in targets.by_class():
        ranking = Ranking.of(truth, probability)
        yield areas(ranking, bootstrap)["auroc"].row(name, "auroc")
        yield from rows(name, delong(truth, probability, bootstrap.patient_of) | auprc(ranking, bootstrap))
        yield share_of(truth).row(name, "prevalence")
        yield brier(truth, probability, bootstrap).row(name, "brier")
        yield observed_expected(truth, probability, bootstrap).row(name, "observed_expected")
        yield from rows(
            name, calibration(truth, probability, bootstrap) | _needed(samples.study, name, truth)
        )
    others = tuple(f"called_in_{name}" for name in (*samples.study.differentials, ANY_DIFFERENTIAL))
    yield from (row for row in overall_calls(targets) if not row["metric"].endswith(others))
    yield from confident_calls(samples.scored, samples.scored.is_target, samples.study.model)
    yield from coverage(samples)


def needed(study: Study, expected: float, prevalence: float) -> tuple[int, int]:
    """The cases, and the patients in all, for an interval of ± the margin around the expected AUROC."""
    settings, odds = study.analysis, 1 / prevalence - 1
    cases = max(cases_needed(expected, odds, settings.margin), ceil(settings.min_cases / min(odds, 1)))
    return cases, round(cases / prevalence)


def _needed(study: Study, name: str, truth: Flags) -> dict[str, Figure]:
    expected = study.expected_auroc(name)
    if lacking(truth) or expected is None:
        missing = lacking(truth) or null(truth, "no AUROC is expected")
        return {"cases_needed": missing, "patients_needed": missing}
    cases, everyone = needed(study, expected, float(truth.mean()))
    known = replace(null(truth, ""), reason=None)
    return {
        "cases_needed": replace(known, estimate=cases),
        "patients_needed": replace(known, estimate=everyone),
    }


def guards(samples: Samples) -> Rows:
    frame, scored = samples.frame, samples.scored.frame
    yield share_of(~samples.is_scored).row(ALL, "refused", cause=ALL)
    for reason, count in (refusal_counts(frame) if "refusal" in frame else {}).items():
        yield share(count, len(frame)).row(ALL, "refused", cause=reason)
    if "out_of_distribution_inputs" in frame and samples.study.model.training_range:
        flagged = scored["out_of_distribution_inputs"].dropna()
        yield share(len(flagged), len(scored)).row(ALL, "out_of_distribution", cause=ALL)
        for name, count in Counter(name for names in flagged for name in names.split(", ")).most_common():
            yield share(count, len(scored)).row(ALL, "out_of_distribution", cause=name)


def curves(samples: Samples) -> Rows:
    """A bin of the calibration curve has no cases or `min_count` of them, and controls likewise."""
    least = samples.study.analysis.min_count
    for name, truth, probability in samples.targets.by_class():
        if lacking(truth):
            continue
        fine = Histogram.of(truth, probability)
        points = list(fine.at_thresholds())
        if starts := [each.start for each in joined_bins(least, fine.cases.tolist(), fine.controls.tolist())]:
            points += fine.joined(starts).coarser().in_bins()
        for threshold, figures in points:
            yield from rows(name, figures, threshold=threshold)
