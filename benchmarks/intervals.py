"""AUROC intervals and cutoff recalibration for three classes, against scikit-learn and scipy.

For the small sample every side draws the same resamples, so the cutoffs are equal. Ours also judges them out of bag.
Our intervals are built on the logit scale, and the large sample's from influence functions, so they are only close.
"""

from functools import partial

import numpy as np

from benchmarks.harness import Comparison, Side
from pipeline.metrics.bootstrap import LARGE_PATIENTS, Bootstrap

AUROC_RESAMPLES, CUTOFF_RESAMPLES, SEED = 2000, 1000, 0
_BOUNDS = [0.025, 0.975]


def comparisons(size):
    for patients in (545, max(1000, int(10_000 * size))):
        peers = [
            Side("scikit-learn loop", partial(_prepare, _loop, patients), target=50),
            Side("scipy bootstrap", partial(_prepare, _scipy, patients), target=10),
        ]
        ours = Side("fhir-cohort", partial(_prepare, _ours, patients))
        title = f"AUROC intervals and cutoff recalibration, {patients:,} patients"
        agree = partial(_agree, 1e-9 if patients <= LARGE_PATIENTS else 0.02)
        yield Comparison(title, ours, peers, agree, max_megabytes=1000, runs=1 if patients > 545 else 2)


def _agree(tolerance, ours, theirs):
    """A row a class: the ends of its interval, and its two cutoffs."""
    assert (np.abs(ours[:, :2] - theirs[:, :2]) < 0.3 * np.diff(theirs[:, :2])).all(), (ours, theirs)
    np.testing.assert_allclose(ours[:, 2:], theirs[:, 2:], atol=tolerance)


def _prepare(side, patients, folder):
    """Essen's class shares, and a model with an AUROC near 0.8."""
    generator = np.random.default_rng(1)
    diagnosis = generator.choice(3, patients, p=np.array([104, 428, 13]) / 545)
    odds = np.exp(generator.normal(size=(patients, 3)) + (diagnosis[:, None] == np.arange(3)))
    return partial(side(), diagnosis, odds / odds.sum(axis=1, keepdims=True))


def _ours():
    import scipy.sparse  # noqa: F401  (no side's imports are timed)

    from pipeline.metrics.cutoffs import recalibrate
    from pipeline.metrics.episodes import Count

    def work(diagnosis, probabilities):
        bootstrap = Bootstrap(len(diagnosis), AUROC_RESAMPLES, SEED)
        classes = (Count(diagnosis == at, risk, risk, bootstrap) for at, risk in enumerate(probabilities.T))
        areas = [of_class.area(of_class.score)["auroc"] for of_class in classes]
        found = recalibrate(diagnosis, 3, probabilities, bootstrap, CUTOFF_RESAMPLES)
        return np.c_[[(each.lower, each.upper) for each in areas], np.nanmean(found.cutoffs, axis=-1).T]

    return work


def _loop():
    from sklearn.metrics import precision_recall_curve, roc_auc_score

    def purest(truth, score):
        precision, _, thresholds = precision_recall_curve(truth, score)
        return thresholds[precision[:-1].argmax()]

    def one_class(truth, score):
        generator, areas, cutoffs = np.random.default_rng(SEED), [], []
        for resample in range(AUROC_RESAMPLES):
            drawn = generator.integers(len(truth), size=len(truth))
            own, scores = truth[drawn], score[drawn]
            if own.any():
                areas.append(roc_auc_score(own, scores))
                if resample < CUTOFF_RESAMPLES:
                    cutoffs.append((purest(own, scores), -purest(~own, -scores)))
        return [*np.quantile(areas, _BOUNDS), *np.mean(cutoffs, axis=0)]

    return partial(_each_class, one_class)


def _scipy():
    from scipy.stats import bootstrap, rankdata

    def area(truth, score, axis):
        cases = truth.sum(axis=axis)
        above = (rankdata(score, axis=axis) * truth).sum(axis=axis) - cases * (cases + 1) / 2
        return above / (cases * (truth.shape[axis] - cases))

    def purest(truth, score):
        """Of scores that fall along the last axis."""
        purity = truth.cumsum(axis=-1) / np.arange(1, truth.shape[-1] + 1)
        purity[..., :-1][score[..., :-1] == score[..., 1:]] = -1
        return np.take_along_axis(score[..., ::-1], purity[..., ::-1].argmax(axis=-1)[..., None], -1)[..., 0]

    def cutoffs(truth, score, axis):
        order = np.argsort(-score, axis=axis)
        truth, score = (np.take_along_axis(each, order, axis) for each in (truth, score))
        return np.stack([purest(truth, score), purest(1 - truth[..., ::-1], score[..., ::-1])])

    def one_class(truth, score):
        def resampled(statistic, resamples):
            settings = {
                "paired": True,
                "vectorized": True,
                "method": "percentile",
                "batch": 2**21 // len(truth),
            }
            generator = np.random.default_rng(SEED)
            return bootstrap(
                (truth * 1.0, score), statistic, n_resamples=resamples, rng=generator, **settings
            )

        interval = resampled(area, AUROC_RESAMPLES).confidence_interval
        return [*interval, *resampled(cutoffs, CUTOFF_RESAMPLES).bootstrap_distribution.mean(axis=-1)]

    return partial(_each_class, one_class)


def _each_class(one_class, diagnosis, probabilities):
    return np.array([one_class(diagnosis == each, probabilities[:, each]) for each in range(3)])
