"""How often the 95% intervals hold the true value: `python -m benchmarks.coverage [STUDIES] [--large]`.

With `--large` it simulates large samples, and also sets their intervals beside those from resampling every patient.
They come out 0.97 to 1.03 times as wide.
"""

import argparse
from functools import cache
from statistics import NormalDist
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd

from pipeline.analyses.samples import Samples
from pipeline.metrics import bootstrap
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.intervals import difference
from pipeline.metrics.ranking import Ranking, auprc, operating_point
from pipeline.study.analysis import Analysis
from pipeline.study.task import Task

FIGURES = ("AUROC", "Sensitivity", "Observed over expected", "Brier score", "Difference in AUROC")
# The design; the expected patients with and without the outcome whose follow-up is whole; and the true AUROC.
SETTINGS = [
    ("plain", 104, 441, 0.67),
    ("plain", 40, 60, 0.8),
    ("plain", 20, 20, 0.9),
    ("plain", 20, 500, 0.7),
    ("plain", 20, 500, 0.9),
    ("censored", 20, 200, 0.7),
    ("censored", 20, 200, 0.9),
    ("repeated", 20, 200, 0.7),
    ("repeated", 20, 200, 0.9),
]
LARGE_FIGURES = (*FIGURES[:-1], "AUROC less another score's", "AUPRC", "Sensitivity at a specificity")
# The first six need no resamples. Those with under 5,000 patients are groups of a large sample.
LARGE_SETTINGS = [
    ("plain", 3000, 3000, 0.7),
    ("plain", 250, 6000, 0.95),
    ("censored", 250, 6000, 0.8),
    ("repeated", 250, 6000, 0.8),
    ("plain", 250, 250, 0.95),
    ("censored", 250, 250, 0.8),
    ("plain", 40, 6000, 0.8),
    ("censored", 40, 6000, 0.8),
    ("censored", 20, 200, 0.9),
    ("repeated", 20, 200, 0.9),
]
_SENSITIVITY, _SPECIFICITY, _CORRELATION, _LOST = 0.85, 0.9, 0.6, 0.6


def cohort(design, cases, controls, area, random):
    """Scores are normal, and the risks are right. Censoring ends 60% of follow-ups by the horizon, whatever the
    score. Repeated patients have one to five samples, whose scores are correlated.
    """
    prevalence, shift = cases / (cases + controls), NormalDist().inv_cdf(area) * 2**0.5
    kept = 1 - _LOST / 2 if design == "censored" else 1
    has_outcome = random.random(round((cases + controls) / kept)) < prevalence
    patient = np.repeat(
        np.arange(len(has_outcome)), random.integers(1, 6, len(has_outcome)) if design == "repeated" else 1
    )
    truth, own = has_outcome[patient], random.normal(size=len(has_outcome))[patient]
    score = (
        shift * truth + _CORRELATION**0.5 * own + (1 - _CORRELATION) ** 0.5 * random.normal(size=len(patient))
    )
    days = np.where(truth, random.random(len(patient)), 1)
    lost = random.random(len(patient)) / _LOST if design == "censored" else np.inf
    ended_by = np.where(lost < days, "censored", np.where(truth, "event", "horizon"))
    risk = expit(logit(np.array(prevalence)) + shift * (score - shift / 2))
    return pd.DataFrame(
        {
            "patient_id": patient,
            "score": score,
            "p_y": risk,
            "ended_by": ended_by,
            "days": np.minimum(days, lost),
        }
    )


@cache
def _true_values(prevalence, area):
    """The Brier score and the AUPRC, by summing over a fine grid of scores."""
    shift, score = NormalDist().inv_cdf(area) * 2**0.5, np.linspace(12, -8, 200_000)
    cases, controls = (np.exp(-((score - mean) ** 2) / 2) for mean in (shift, 0))
    cases, controls = prevalence * cases / cases.sum(), (1 - prevalence) * controls / controls.sum()
    precision = cases.cumsum() / (cases + controls).cumsum()
    return (cases * controls / (cases + controls)).sum(), cases @ precision / prevalence


def _samples(rows, resamples, seed, is_of_many=False):
    task = Task.of_outcome("y", "y", "y", may_be_censored=True)
    study = SimpleNamespace(task=task, analysis=Analysis(resamples=resamples, seed=seed), has_model=True)
    return Samples(study, rows, is_of_many=is_of_many)


def _main_figures(samples, prevalence, area):
    """Each with its true value."""
    threshold = NormalDist().inv_cdf(area) * 2**0.5 - NormalDist().inv_cdf(_SENSITIVITY)
    return [
        (samples.area(samples.score)["auroc"], area),
        (samples.share(samples.score >= threshold, samples.truth), _SENSITIVITY),
        (samples.observed_expected(), 1),
        (samples.mean((samples.truth - samples.risk) ** 2), _true_values(prevalence, area)[0]),
    ]


def _large_figures(samples, design, prevalence, area):
    """The other score is the same with as much noise again. The last two are not computed for censored samples."""
    normal, noise = (
        NormalDist(),
        np.random.default_rng(samples.bootstrap.seed).normal(size=len(samples.frame)),
    )
    lead = samples.estimated(samples.ranking(samples.score) - samples.ranking(samples.score + noise))
    found = [
        *_main_figures(samples, prevalence, area),
        (lead, area - normal.cdf(normal.inv_cdf(area) / 2**0.5)),
    ]
    if design == "censored":
        return found
    ranking, shift = Ranking.of(samples.truth, samples.score), normal.inv_cdf(area) * 2**0.5
    caught = operating_point(ranking, samples.bootstrap, "specificity", _SPECIFICITY)[1]
    return [
        *found,
        (auprc(ranking, samples.bootstrap)["auprc"], _true_values(prevalence, area)[1]),
        (caught, normal.cdf(shift - normal.inv_cdf(_SPECIFICITY))),
    ]


def _holds(figures):
    return [each.lower is not None and each.lower <= true <= each.upper for each, true in figures]


def coverage(design, cases, controls, area, studies, resamples=400):
    """Of each of FIGURES. The difference is between two studies of this size."""
    random, held, earlier = np.random.default_rng(0), [], None
    for seed in range(studies + 1):
        samples = _samples(cohort(design, cases, controls, area, random), resamples, seed)
        figures = _main_figures(samples, cases / (cases + controls), area)
        if earlier:
            held.append(_holds([*figures, (difference(figures[0][0], earlier), 0)]))
        earlier = figures[0][0]
    return np.mean(held, axis=0)


def large_coverage(design, cases, controls, area, studies, resamples=400):
    """Of each of LARGE_FIGURES."""
    random, held = np.random.default_rng(0), []
    for seed in range(studies):
        samples = _samples(cohort(design, cases, controls, area, random), resamples, seed, is_of_many=True)
        held.append(_holds(_large_figures(samples, design, cases / (cases + controls), area)))
    return np.mean(held, axis=0)


def agreement(design, cases, controls, area, studies, resamples=1000):
    """For each of LARGE_FIGURES, the mean of its interval's width over that from resampling every patient."""
    random, ratios = np.random.default_rng(0), []
    for seed in range(studies):
        rows, setting = (
            cohort(design, cases, controls, area, random),
            (design, cases / (cases + controls), area),
        )
        quick = _large_figures(_samples(rows, resamples, seed, is_of_many=True), *setting)
        with patch.multiple(bootstrap, LARGE_PATIENTS=np.inf, LARGE_ROWS=np.inf):
            plain = _large_figures(_samples(rows, resamples, seed), *setting)
        np.testing.assert_allclose(*([each.estimate for each, _ in own] for own in (quick, plain)), rtol=1e-9)
        ratios.append(np.divide(*([each.upper - each.lower for each, _ in own] for own in (quick, plain))))
    return np.mean(ratios, axis=0)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("studies", type=int, nargs="?", default=2000, help="for each row (default: 2,000)")
    parser.add_argument("--large", action="store_true", help="the widths come from one study in 200")
    options = parser.parse_args()
    header = ["Design", "Cases", "Controls", "True AUROC", *(LARGE_FIGURES if options.large else FIGURES)]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for setting in LARGE_SETTINGS if options.large else SETTINGS:
        cells = [
            f"{each:.1%}"
            for each in (large_coverage if options.large else coverage)(*setting, options.studies)
        ]
        if options.large:
            widths = agreement(*setting, max(options.studies // 200, 1))
            cells = [f"{held} ({width:.2f})" for held, width in zip(cells, widths, strict=True)]
        cells = [*map(str, setting), *cells]
        print("|", " | ".join(cells + [""] * (len(header) - len(cells))), "|", flush=True)


if __name__ == "__main__":
    main()
