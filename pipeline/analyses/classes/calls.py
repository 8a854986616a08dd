"""What a model's calls amount to, by true diagnosis."""

import numpy as np

from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.arrays import Flags, Indices
from pipeline.metrics.shares import share_of, two_by_two
from pipeline.study.model import NO_CALL, ModelSpec
from pipeline.tables.results import ALL, Figure

ANY_DIFFERENTIAL = "any differential"


def confident_calls(samples: Samples, counted: Flags, model: ModelSpec) -> Rows:
    """The table of confident calls and exclusions. Predictive values are among the `counted` patients."""
    if not model.makes_confident_calls:
        return
    calls, (right, missed) = model.calls(samples.probabilities), np.zeros((2, len(counted)), bool)
    for position, (name, truth, _) in enumerate(samples.by_class()):
        confident, excluded = calls.confident == position, calls.excluded[:, position]
        right |= confident & truth
        missed |= excluded & truth
        values = {
            "confident_ppv": share_of(truth[confident & counted], "no confident call"),
            "excluded_npv": share_of(~truth[excluded & counted], "no exclusion"),
        }
        yield from rows(name, _by_diagnosis(samples, "confident", confident))
        yield from rows(name, _by_diagnosis(samples, "excluded", excluded) | values)
    made = calls.confident != NO_CALL
    yield share_of(made[counted]).row(ALL, "confident")
    yield share_of(right[made & counted], "no confident call").row(ALL, "confident_ppv")
    yield share_of(missed[counted]).row(ALL, "true_diagnosis_excluded")
    yield from rows(ALL, _by_diagnosis(samples, "not_confident", ~made))


def overall_calls(samples: Samples) -> Rows:
    """The confusion matrix, and each class's figures from it."""
    calls, right = overall(samples), np.zeros(len(samples.frame), bool)
    for position, (name, truth, _) in enumerate(samples.by_class()):
        called = calls == position
        right |= called & truth
        yield from rows(name, two_by_two(truth, called) | _by_diagnosis(samples, "called", called))
    yield from rows(ALL, _by_diagnosis(samples, "not_called", calls == NO_CALL))
    if len(samples.study.model.classes) > 1:
        yield share_of(right).row(ALL, "accuracy")


def overall(samples: Samples) -> Indices:
    """A model with no overall cutoffs calls its most probable class, or its only one from 0.5."""
    model, probabilities = samples.study.model, samples.probabilities
    if model.makes_overall_calls:
        return model.calls(probabilities).overall
    if len(model.classes) == 1:
        return np.where(probabilities[:, 0] >= 0.5, 0, NO_CALL)
    return np.asarray(probabilities.argmax(axis=1))


def _by_diagnosis(samples: Samples, kind: str, called: Flags) -> dict[str, Figure]:
    groups = {name: samples.has(name) for name in samples.diagnoses}
    groups |= {ANY_DIFFERENTIAL: ~samples.is_target} if samples.study.differentials else {}
    return {f"{kind}_in_{name}": share_of(called[own]) for name, own in groups.items()}
