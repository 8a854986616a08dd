"""Summaries of invented sites."""

import numpy as np
import pandas as pd

from pipeline.analyses import performance, summary
from pipeline.analyses.samples import Origin, Samples
from pipeline.scoring.model import Model
from pipeline.study.load import parse_study
from pipeline.tables.results import METRICS

CLASSES = ("ALL", "AML", "APL")


def patients(counts=(30, 60, 12), seed=0, signal=1.5, **columns):
    diagnosis = np.repeat(CLASSES, counts)
    odds = np.exp(
        np.random.default_rng(seed).normal(size=(len(diagnosis), 3))
        + signal * (diagnosis[:, None] == CLASSES)
    )
    frame = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=[f"p_{name}" for name in CLASSES])
    return frame.assign(diagnosis=diagnosis, **columns)


def product_of(frame, by=None, sha256=None, synthetic=False, **settings):
    study = parse_study({"extends": "acute-leukaemia", "analysis": {"resamples": 100}, **settings})
    origin = Origin(sha256 and Model(study.model, sha256, None), synthetic, by=by)
    found = METRICS.frame(performance.compute(Samples(study, frame, origin)))
    return next(summary.analyses(study)).compute(Samples(study, frame, origin, {"metrics": found}))


def write(folder, frame, by=None, **more):
    """The path of each summary, by its name."""
    product = product_of(frame, by, **more)
    assert product.checks["discloses_nothing"].passed
    product.write_files(folder)
    return {path.stem: path for path in (folder / "summaries").iterdir()}
