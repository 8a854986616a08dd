"""Other thresholds than the model's own: operating points, and cutoffs fitted to local patients."""

from dataclasses import replace

import numpy as np

from pipeline.analyses.classes.advice import is_stricter
from pipeline.analyses.classes.calls import confident_calls
from pipeline.analyses.classes.tables import APPARENT, KINDS, OUT_OF_BAG, PRESENT
from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.arrays import Flags, Numbers, lacking, ratio
from pipeline.metrics.bootstrap import percentile
from pipeline.metrics.cutoffs import Recalibration, recalibrate
from pipeline.metrics.ranking import Ranking, operating_point, rounded_alike
from pipeline.metrics.shares import share, share_of, two_by_two
from pipeline.study.model import Cutoffs, ModelSpec
from pipeline.tables.results import Figure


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
            for kind, draws in zip(KINDS, found.cutoffs[:, position], strict=True)
        }
        yield from (figure.row(name, f"{kind}_cutoff", judged=APPARENT) for kind, figure in means.items())
        for kind, figure in means.items():
            rounded = rounded_alike(figure, samples.scored.probabilities[:, position], kind == "excluded")
            yield rounded.row(name, f"{kind}_cutoff_rounded", judged=APPARENT)
        if not lacking(truth):
            cutoffs[name] = Cutoffs(**{kind: figure.estimate for kind, figure in means.items()})
            yield from rows(name, _out_of_bag(found, position, targets), judged=OUT_OF_BAG)
    refitted = model.model_copy(update={"cutoffs": cutoffs})
    yield from _among_scored(samples, refitted, found)
    after = confident_calls(samples.scored, samples.scored.is_target, refitted)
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
        for kind, counts in zip(KINDS, calls, strict=True)
        for name, count, n in zip(targets.target_names, counts, found.patients, strict=True)
    }
    return figures | {
        "confident_ppv": pooled(confident[position], confident.sum(axis=0)),
        "excluded_npv": pooled(excluded.sum(axis=0) - excluded[position], excluded.sum(axis=0)),
    }


def _among_scored(samples: Samples, refitted: ModelSpec, found: Recalibration) -> Rows:
    """The calls that are right among all who would be scored in use, and among those whose call would change.

    A target patient is judged out of bag. The others had no part in the fit, so the new cutoffs judge them as they are.
    """
    scored, targets, model = samples.scored, samples.targets, samples.study.model
    sizes = np.array([targets.has(name).sum() for name in targets.target_names])
    expected = sizes * found.calls.sum(axis=-1) / np.maximum(found.patients.sum(axis=-1), 1)
    before, after = (_made(each, scored.probabilities) for each in (model, refitted))
    for position, (name, truth, _) in enumerate(scored.by_class()):
        for at, kind in enumerate(KINDS) if not lacking(targets.has(name)) else ():
            cases = round(expected[at, position, position])
            others = round(np.delete(expected[at, position], position).sum())
            others += int(after[at, position, ~scored.is_target].sum())
            right, is_right = (cases, truth) if kind == "confident" else (others, ~truth)
            old = share_of(is_right[before[at, position]], "no call")
            new = share(right, cases + others, "no call")
            yield old.row(name, f"{kind}_right_among_scored", judged=PRESENT)
            yield new.row(name, f"{kind}_right_among_scored", judged=OUT_OF_BAG)
            if (present := getattr(model.cutoffs.get(name), kind, None)) is not None:
                is_dropping = is_stricter(kind, present, getattr(refitted.cutoffs[name], kind))
                moved = _beyond(old, new) if is_dropping else _beyond(new, old)
                yield moved.row(name, f"{kind}_right_among_moved", judged=OUT_OF_BAG)


def _made(model: ModelSpec, probabilities: Numbers) -> Flags:
    """By kind of call, class and patient."""
    calls = model.calls(probabilities)
    return np.array([calls.confident == np.arange(len(model.classes))[:, None], calls.excluded.T])


def _beyond(wider: Figure, narrower: Figure) -> Figure:
    right, wrong = max((wider.count or 0) - (narrower.count or 0), 0), max(wider.rest - narrower.rest, 0)
    return share(right, right + wrong, "no call changes")
