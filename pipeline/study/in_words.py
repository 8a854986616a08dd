"""A cohort's definition in words, for the methods of a report."""

from collections.abc import Callable
from datetime import date

from pipeline.study.cohort import CohortDefinition, Target
from pipeline.study.definition import Input
from pipeline.study.model import ModelSpec
from pipeline.study.times import in_words, length

_FOLLOW_UP = {
    "stay": "Follow-up ends at discharge, which counts as no outcome.",
    "last_contact": "Follow-up ends at the patient's last contact, where a sample is censored.",
    "data_end": "Follow-up ends with the data, where a sample is censored.",
}


def capitalised(words: str) -> str:
    """For the start of a sentence. A first word with a capital of its own, such as eGFR, stays as it is."""
    return words[:1].upper() + words[1:] if words.partition(" ")[0].islower() else words


def period(start: date | None, end: date | None) -> str:
    """The limits that a study sets, to follow a noun. The dates that the data really has are another matter."""
    if start and end:
        return f" from {start} to {end}"
    return f" from {start} on" if start else f" up to {end}" if end else ""


def missing_data(model: ModelSpec) -> dict[str, str]:
    """Nothing is known of a model whose scores were supplied."""
    if model.format in ("none", "scores"):
        return {}
    filled = ", ".join(f"{name} = {value:g}" for name, value in model.fill.items())
    words = [
        f"A missing input is filled with a fixed value: {filled}." if filled else "No value is imputed.",
        *["The model's trees take a missing input as it is."] * model.format.startswith("xgboost"),
        *[f"The most inputs that a scored sample may lack is {model.max_missing}."]
        * (model.max_missing is not None),
        "A sample that the model cannot score is left out of its figures.",
    ]
    return {"Missing data": " ".join(words)}


def described(
    cohort: CohortDefinition, target: Target, model: ModelSpec, title_of: Callable[[str], str], limits: str
) -> dict[str, str]:
    assert cohort.outcome
    index = cohort.index
    which = {"every": "each", "first_eligible": "each patient's first eligible"}.get(
        index.take, f"each patient's {index.take}"
    )
    when = f"{in_words(index.after)} after" if length(index.after) else "at"
    again = f", and again every {in_words(index.repeat)}" if index.repeat else ""
    events, competing, censoring = (
        " or ".join(one.event + f" where {one.where}" * bool(one.where) for one in own)
        for own in cohort.endings.values()
    )
    return {
        "Design": f"A retrospective cohort from routine records in FHIR{f', of index events{limits}' * bool(limits)}.",
        "Moment of prediction": f"It is {when} {which} {' or '.join(index.event)}"
        + f" where {index.where}" * bool(index.where)
        + f"{again}.",
        "Outcome": f"It is {target.words}: the first {events} after the moment. "
        + f"A sample that ends in {competing} first counts as one without the outcome. " * bool(competing)
        + f"A sample is censored at {censoring}. " * bool(censoring)
        + _FOLLOW_UP[cohort.outcome.follow_up],
        **{f"Input: {title_of(name)}": _input(each) for name, each in cohort.inputs.items()},
        **{f"Criterion: {each.title}": each.keep for each in cohort.criteria.values() if each.keep},
        **{f"The model's {key}": text for key in ("score", "risk") if (text := getattr(model, key))},
        **missing_data(model),
    }


def _input(taken: Input) -> str:
    if taken.formula:
        return taken.formula
    end = f"{'before' if taken.before else 'up to'} {taken.to or taken.before or 'the moment'}"
    words = [
        f"{taken.take} of {' or '.join(taken.event)}{' (hours)' * (taken.of == 'hours')}",
        f"from {taken.start or 'any time'} {end}",
        *[f"where {taken.where}"] * bool(taken.where),
        *["under way"] * taken.active,
        *["with hindsight"] * taken.hindsight,
        *[f"as known {in_words(taken.delay)} earlier"] * bool(length(taken.delay)),
    ]
    return ", ".join(words)
