"""Other thresholds than the model's own: operating points, and cutoffs fitted to local patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tomlkit

from pipeline.analyses.classes.calls import confident_calls
from pipeline.analyses.classes.tables import APPARENT, OUT_OF_BAG
from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.arrays import Flags, Numbers, lacking, ratio
from pipeline.metrics.bootstrap import percentile
from pipeline.metrics.cutoffs import Recalibration, recalibrate
from pipeline.metrics.ranking import Ranking, operating_point, rounded_alike
from pipeline.metrics.shares import share, two_by_two
from pipeline.study.cutoffs import Cutoffs
from pipeline.tables.results import Figure
from pipeline.tables.schema import records

_KINDS = ("confident", "excluded")


def operating_points(samples: Samples) -> Rows:
    settings, targets = samples.study.analysis, samples.targets
    wanted = [
        *(("specificity", each) for each in settings.specificities),
        *(("ppv", each) for each in settings.ppvs),
    ]
    for name, truth, score in targets.by_class():
        ranking = Ranking.of(truth, score)
        for fixed, target in dict.fromkeys(wanted):
            threshold, sensitivity = operating_point(ranking, targets.bootstrap, fixed, target)
            figures = two_by_two(
                truth, score >= (np.inf if threshold.estimate is None else threshold.estimate)
            )
            figures |= {"threshold": threshold, "sensitivity": _widened(figures["sensitivity"], sensitivity)}
            figures["threshold_rounded"] = rounded_alike(threshold, score)
            yield from rows(name, figures, fixed=fixed, target=target)


def _widened(figure: Figure, other: Figure) -> Figure:
    """Wilson's interval ignores the choice of the threshold, and the bootstrap's has no width at 13 of 13."""
    if figure.lower is None or figure.upper is None or other.lower is None or other.upper is None:
        return figure
    return replace(figure, lower=min(figure.lower, other.lower), upper=max(figure.upper, other.upper))


def recalibration(samples: Samples) -> Rows:
    """A class that lacks cases or controls keeps the model's cutoffs."""
    targets, model, settings = samples.targets, samples.study.model, samples.study.analysis
    if all(lacking(truth) for _, truth, _ in targets.by_class()):
        return
    diagnosis = np.argmax([targets.has(name) for name in targets.target_names], axis=0)
    found = recalibrate(
        diagnosis,
        len(targets.target_names),
        targets.probabilities,
        targets.bootstrap,
        settings.recalibration_resamples,
    )
    cutoffs = dict(model.cutoffs)
    for position, (name, truth, _) in enumerate(targets.by_class()):
        means = {
            kind: targets.bootstrap.of_patients(_mean(draws, truth), truth, ~truth)
            for kind, draws in zip(_KINDS, found.cutoffs[:, position], strict=True)
        }
        yield from (figure.row(name, f"{kind}_cutoff", judged=APPARENT) for kind, figure in means.items())
        for kind, figure in means.items():
            rounded = rounded_alike(figure, samples.scored.probabilities[:, position], kind == "excluded")
            yield rounded.row(name, f"{kind}_cutoff_rounded", judged=APPARENT)
        if not lacking(truth):
            cutoffs[name] = Cutoffs(**{kind: figure.estimate for kind, figure in means.items()})
            yield from rows(name, _out_of_bag(found, position, targets), judged=OUT_OF_BAG)
    after = confident_calls(
        samples.scored, samples.scored.is_target, model.model_copy(update={"cutoffs": cutoffs})
    )
    yield from (row | {"judged": APPARENT} for row in after)


def _mean(draws: Numbers, truth: Flags) -> Figure:
    return lacking(truth) or percentile(float(np.nanmean(draws)), draws, truth)


def _out_of_bag(found: Recalibration, position: int, targets: Samples) -> dict[str, Figure]:
    truth = targets.has(targets.study.model.classes[position])

    def pooled(count: Numbers, n: Numbers) -> Figure:
        resampled = percentile(float(ratio(count.sum(), n.sum())), ratio(count, n), truth)
        whole = max(1, round(n.mean() * np.e))  # a resample leaves out 1 patient in e
        counted = share(round((resampled.estimate or 0) * whole), whole)
        return replace(_widened(resampled, counted), n=whole, count=counted.count, is_share=True)

    confident, excluded = calls = found.calls[:, position]
    figures = {
        f"{kind}_in_{name}": pooled(count, n)
        for kind, counts in zip(_KINDS, calls, strict=True)
        for name, count, n in zip(targets.target_names, counts, found.patients, strict=True)
    }
    return figures | {
        "confident_ppv": pooled(confident[position], confident.sum(axis=0)),
        "excluded_npv": pooled(excluded.sum(axis=0) - excluded[position], excluded.sum(axis=0)),
    }


def recommended(table: pd.DataFrame, least: int) -> dict[str, dict[str, float]]:
    """The new cutoffs of the classes that have at least so many cases and controls."""
    cutoffs: dict[str, dict[str, float]] = {}
    for row in records(table[table["metric"].str.endswith("_cutoff") & (table["fewest_patients"] >= least)]):
        cutoffs.setdefault(row["class"], {})[row["metric"].removesuffix("_cutoff")] = row["estimate"]
    return cutoffs


def cutoffs_toml(cutoffs: dict[str, dict[str, float]], notices: list[str]) -> str:
    """As the lines that a site file takes."""
    advice = [
        "Cutoffs fitted to local patients. To adopt them, add these lines to the end of your site file.",
        "Read their out-of-bag figures in the report first: later runs judge them on the same patients.",
    ]
    comments = "".join(f"# {' '.join(line.split())}\n" for line in (*notices, *advice))
    return comments + tomlkit.dumps({"model": {"cutoffs": cutoffs}})
