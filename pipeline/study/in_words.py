"""A cohort's definition in words, for the methods of a report."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date

from pipeline.study.cohort import CohortDefinition, Target
from pipeline.study.definition import Input, in_words, length, offset
from pipeline.study.events import Derivation
from pipeline.study.model import ModelSpec

_TAKES = {
    "first": "The first {} of",
    "last": "The last {} of",
    "min": "The lowest {} of",
    "max": "The highest {} of",
    "mean": "The mean {} of",
    "median": "The median {} of",
    "sd": "The standard deviation of the {} of",
    "sum": "The total {} of",
    "count": "The number of records of",
    "days": "The number of days with",
    "any": "Whether there is any",
}
_MEASURES = {"value": "value", "hours": "length in hours", "hours_since": "age in hours"}
_FOLLOW_UP = {
    "stay": "Follow-up ends at discharge, which counts as no outcome.",
    "last_contact": "Follow-up ends at the patient's last contact, which counts as censoring. A contact is a stay or "
    "a visit, or a sample, dose or procedure among the study's events.",
    "data_end": "Follow-up ends with the data, which counts as censoring.",
}

_UNDATED = {"counts": "counts as the outcome", "ignored": "is ignored", None: "leaves the outcome unknown"}
_INDEX_NOUNS: dict[tuple[str, ...], str] = {("admission",): "stays", ("discharge",): "discharges"}
_NOW = "the time of prediction"


def samples_noun(cohort: CohortDefinition) -> str:
    """What the times of prediction are called, where a patient can have several."""
    index = cohort.index
    if not index.repeat:
        return _INDEX_NOUNS.get(index.event, "assessments")
    return "ward rounds" if index.event == ("admission",) else "assessments"


def capitalised(words: str) -> str:
    """For the start of a sentence. A first word with a capital of its own, such as eGFR, stays as it is."""
    return words[:1].upper() + words[1:] if words.partition(" ")[0].islower() else words


def period(start: date | None, end: date | None) -> str:
    """The limits that a study sets, to follow a noun. The dates that the data really has are another matter."""
    if start and end:
        return f" from {start} to {end}"
    return f" from {start} on" if start else f" up to {end}" if end else ""


def with_titles(text: str, titles: Mapping[str, str]) -> str:
    """An expression or a message, with each input's title in place of its name. Age and sex are words already."""
    known = {name.lower(): title for name, title in titles.items() if name not in ("age", "sex")}

    def titled(word: re.Match[str]) -> str:
        title = known.get(word[0].strip('"').lower())
        return f"“{title}”" if title else word[0]

    return re.sub(r"""'[^']*'|"[^"]*"|\b\w+\b(?!\()""", titled, text)


def reason_in_words(reason: str, titles: Mapping[str, str]) -> str:
    """Why a model gave no score."""
    return capitalised(with_titles(re.sub("^missing: ", "no value for ", reason), titles))


def missing_data(model: ModelSpec, title_of: Callable[[str], str]) -> dict[str, str]:
    """Nothing is known of a model whose scores were supplied."""
    if model.format in ("none", "scores"):
        return {}
    filled = "; ".join(f"{value:g} for “{title_of(name)}”" for name, value in model.fill.items())
    words = [f"A missing input is filled with a fixed value: {filled}." if filled else "No value is imputed."]
    if model.format.startswith("xgboost"):
        words.append("The model's trees take a missing input as it is.")
    if model.max_missing is not None:
        words.append(f"With more than {model.max_missing} inputs missing, there is no score.")
    words.append("Whatever the model cannot score is left out of its figures.")
    return {"Missing data": " ".join(words)}


def described(
    cohort: CohortDefinition,
    target: Target,
    model: ModelSpec,
    title_of: Callable[[str], str],
    limits: str,
    learns_of_outcome: bool,
) -> dict[str, str]:
    assert cohort.outcome
    index, titles = (
        cohort.index,
        {name: title_of(name) for name in (*cohort.inputs, "stay_days", "emergency_hours")},
    )

    def event(names: Iterable[str], where: str | None, titles: Mapping[str, str] = titles) -> str:
        condition = f" where {with_titles(' '.join(where.split()), titles)}" if where else ""
        return " or ".join(f"“{title_of(name)}”" for name in names) + condition

    def input_of(taken: Input, titles: Mapping[str, str] = titles, now: str = _NOW) -> str:
        return (
            with_titles(taken.formula, titles)
            if taken.formula
            else _input(taken, event(taken.event, taken.where, titles), now)
        )

    def derived(derivation: Derivation) -> str:
        inputs = derivation.inputs
        named = {name: taken.title or capitalised(name.replace("_", " ")) for name, taken in inputs.items()}
        candidates = event(derivation.at, derivation.where, named)
        words = [f"It happens at each {candidates}."]
        if derivation.value:
            words.append(f"Its value is {with_titles(derivation.value, named)}.")
        words += (f"“{named[name]}”: {input_of(inputs[name], named, 'that time')}" for name in inputs)
        return " ".join(words)

    is_never_lost = learns_of_outcome and cohort.outcome.follow_up == "last_contact"
    which = {"every": "each", "first_eligible": "each patient's first eligible"}.get(
        index.take, f"each patient's {index.take}"
    )
    when = f"{in_words(index.after)} after" if length(index.after) else "at"
    again = f", and again every {in_words(index.repeat)}" if index.repeat else ""
    events, competing, censoring = (
        " or ".join(event([one.event], one.where) for one in ending) for ending in cohort.endings.values()
    )
    is_diagnosed = any(cohort.events[one.event].resource == "Condition" for one in cohort.endings["event"])
    dated = f", of index events{limits}" if limits else ""
    return {
        "Design": f"A retrospective cohort from routine records in FHIR{dated}.",
        "Time of prediction": f"It is {when} {which} {event(index.event, index.where)}{again}.",
        "Outcome": f"It is {target.words}: the first {events} after {_NOW}. "
        + (f"Where {competing} comes first, that counts as no outcome. " if competing else "")
        + (f"Where {censoring} comes first and is no outcome, follow-up is censored. " if censoring else "")
        + (
            f"A diagnosis with no onset, in the stay that spans {_NOW}, {_UNDATED[cohort.outcome.undated]}. "
            if is_diagnosed
            else ""
        )
        + _FOLLOW_UP["data_end" if is_never_lost else cohort.outcome.follow_up],
        **{
            f"Event: {title_of(name)}": derived(used.derivation)
            for name, used in cohort.used.items()
            if used.derivation
        },
        **{f"Input: {titles[name]}": input_of(taken) for name, taken in cohort.inputs.items()},
        **{
            f"Criterion: {criterion.title}": with_titles(criterion.keep, titles)
            for criterion in cohort.criteria.values()
            if criterion.keep
        },
        **{
            f"The model's {key}": with_titles(text, titles)
            for key in ("score", "risk")
            if (text := getattr(model, key))
        },
        **missing_data(model, title_of),
    }


def _input(taken: Input, event: str, now: str) -> str:
    what = _TAKES[str(taken.take)].format(_MEASURES[taken.of])
    start = f"from {_bound(taken.start, now)}" if taken.start else "at any time"
    words = [f"{what} {event}, still under way" if taken.active else f"{what} {event}"]
    words.append(f"{start} {'until just before' if taken.before else 'up to'} {_bound(taken.end, now)}")
    if taken.hindsight:
        words.append("even if it was only recorded later")
    if length(taken.delay):
        words.append(f"as known {in_words(taken.delay)} earlier")
    return ", ".join(words) + "."


def _bound(text: str, now: str) -> str:
    """`-90d` is "90 days before the time of prediction"."""
    anchor, shift = offset(text)
    point = {None: now, "index": "the index event"}.get(anchor, str(anchor))
    return (
        f"{in_words(text)} {'before' if shift.total_seconds() < 0 else 'after'} {point}" if shift else point
    )
