"""The words in which a report speaks of a study."""

import re
from collections.abc import Callable, Mapping
from datetime import date

from pipeline.study.cohort import CohortDefinition
from pipeline.study.model import ModelSpec

_INDEX_NOUNS: dict[tuple[str, ...], str] = {("admission",): "stays", ("discharge",): "discharges"}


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
    filled = "; ".join(
        f"{value if isinstance(value, str) else format(value, 'g')} for “{title_of(name)}”"
        for name, value in model.fill.items()
    )
    words = [f"A missing input is filled with a fixed value: {filled}." if filled else "No value is imputed."]
    if model.format.startswith("xgboost"):
        words.append("The model's trees take a missing input as it is.")
    if model.max_missing is not None:
        words.append(f"With more than {model.max_missing} inputs missing, there is no score.")
    words.append("Whatever the model cannot score is left out of its figures.")
    return {"Missing data": " ".join(words)}
