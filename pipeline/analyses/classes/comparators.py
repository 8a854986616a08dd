"""The main model against others on the same patients: those that the study names, and ones fitted here."""

from collections.abc import Sequence

import numpy as np

from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.errors import CohortError
from pipeline.metrics.arrays import Numbers, null
from pipeline.metrics.calibration import brier
from pipeline.metrics.fits import FITS, FOLDS, cross_validated
from pipeline.metrics.ranking import auroc, paired_delong
from pipeline.metrics.shares import share_of
from pipeline.scoring.load import load_compared
from pipeline.scoring.model import as_numbers
from pipeline.scoring.predict import predict
from pipeline.tables.cohort import probability_name
from pipeline.tables.results import ALL, Figure


def compared_models(samples: Samples) -> Rows:
    targets = samples.targets
    for key, model in load_compared(samples.study).items():
        spec = model.spec
        needs = spec.join_on if spec.format == "scores" else spec.inputs
        if absent := [name for name in needs if name not in samples.frame]:
            raise CohortError(
                f"model.compare.{key} needs {', '.join(absent)}, which the table lacks. "
                "Add or map the columns, or take that model out of the study."
            )
        predictions = predict(samples.study, model, targets.frame, samples.origin.table is None)
        theirs = predictions[[probability_name(name) for name in spec.classes]].to_numpy(
            float, na_value=np.nan
        )
        both = ~np.isnan(theirs).any(axis=1)
        yield share_of(both).row(ALL, "scored", model=key)
        if model.unmatched:
            unmatched = model.unmatched(samples.frame)
            yield Figure(unmatched, n=unmatched, count=unmatched).row(ALL, "unmatched_rows", model=key)
        yield from _against(targets.where(both), spec.classes, theirs[both], key)


def local_models(samples: Samples) -> Rows:
    """A diagnosis with fewer patients than there are folds is left out."""
    targets, study = samples.targets, samples.study
    columns = [name for name in study.model.inputs or study.measurements if name in samples.frame]
    if not columns:
        return
    names = [name for name in targets.target_names if targets.has(name).sum() >= FOLDS]
    own = targets.where(targets.frame["diagnosis"].isin(names).to_numpy())
    inputs = as_numbers(own.frame, columns, study.texts)
    inputs[~(np.abs(inputs) < np.finfo(np.float32).max)] = np.nan
    labels = own.frame["diagnosis"].map(names.index).to_numpy(int)
    patients = own.bootstrap.patient_of if own.bootstrap.patients < len(labels) else None
    for key, fit in FITS.items():
        fitted = cross_validated(fit, inputs, labels, study.analysis.seed, patients)
        if fitted is not None:
            yield from _against(own, names, fitted, key)
        for name, truth, _ in targets.by_class():
            if fitted is None or name not in names:
                yield null(truth, "too few patients to fit").row(name, "auroc", model=key)


def _against(samples: Samples, classes: Sequence[str], theirs: Numbers, key: str) -> Rows:
    """`auroc_difference` is the other model's less the main one's."""
    for name, truth, ours in samples.by_class():
        if name in classes:
            other = theirs[:, classes.index(name)]
            figures = {
                "auroc": auroc(truth, other, samples.bootstrap),
                "main_auroc": auroc(truth, ours, samples.bootstrap),
                "brier": brier(truth, other, samples.bootstrap),
            }
            yield from rows(
                name, figures | paired_delong(truth, other, ours, samples.bootstrap.patient_of), model=key
            )
