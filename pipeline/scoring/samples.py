"""From samples to predictions."""

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.formula import filled, formula_outputs
from pipeline.scoring.guards import Findings, guarded_columns
from pipeline.scoring.model import Model
from pipeline.scoring.predict import predict, verdicts
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.predictions import probability_name


def read_by(study: Study, spec: ModelSpec) -> list[str]:
    """The columns of a sample that a model and its guards read."""
    guarded = [*guarded_columns(study, spec), *spec.training_range]
    return [*spec.inputs, *filter(spec.reads, study.types), *spec.needs, *guarded]


def predict_samples(study: Study, model: Model, samples: pd.DataFrame, guards: bool = True) -> pd.DataFrame:
    """The prediction columns, on the samples' index. For an outcome there is a `score` too."""
    if model.spec.format == "formula":
        return _by_formula(model.spec, samples).set_axis(samples.index)
    found = predict(study, model, samples, guards)
    return found.assign(score=found[probability_name(model.spec.classes[-1])]) if study.target else found


def _by_formula(spec: ModelSpec, samples: pd.DataFrame) -> pd.DataFrame:
    (score, risk), missing = formula_outputs(spec, samples), filled(spec, samples).isna()
    has_too_few = missing.sum(axis="columns").to_numpy() > (spec.max_missing or 0)
    is_finite = np.isfinite(score) & (np.isfinite(risk) | (spec.risk is None))
    reasons: Findings = {f"missing: {name}": has_too_few & each.to_numpy() for name, each in missing.items()}
    reasons["the formula gives no finite number"] = ~is_finite & ~has_too_few
    is_scored = is_finite & ~has_too_few
    if ((risk[is_scored] < 0) | (risk[is_scored] > 1)).any():
        raise CohortError(
            "model.risk gives numbers outside 0 to 1. Write it as a probability, not as a percentage."
        )
    if spec.recalibration:
        risk = spec.recalibrated(np.where(is_scored, risk, np.nan)[:, None])[:, 0]
        score = score if spec.score else risk
    return verdicts(spec, risk[:, None], reasons, {}).assign(score=np.where(is_scored, score, np.nan))
