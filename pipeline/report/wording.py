"""How numbers, and the names that the code uses, are written for a reader."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from decimal import Decimal
from math import ceil, floor
from typing import Any, TypeVar

from pipeline.study.base import Study
from pipeline.study.in_words import capitalised, reason_in_words
from pipeline.tables.results import WITHHELD, Figure

Part = TypeVar("Part")
_ONE = re.compile(
    r"((?:^|\b(?:[Ii]n|[Oo]f|the|on|to|has|only|gave|came|its) )1 (?:scored |false |other |confident )?)"
    r"(patient|prediction|ward round|assessment|discharge|row|stay|case|alert|hour|diagnose)s\b"
)
"""A count of one. What stands before it tells it from a user's "type 1 patients"."""


def refusal_in_words(study: Study, reason: str) -> str:
    """Why the model gave no score, with each input under its title."""
    return reason_in_words(
        reason, {name: study.title_of(name) for name in (*study.types, *study.model_inputs)}
    )


def as_words(part: Part, names: Iterable[str]) -> Part:
    """Of a section or a block, given the names of the classes. The names of its files stay as they are."""
    joined = sorted((name for name in names if "_" in name), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, joined)) or '(?!)'})(?!\w|\.\w)")

    def written(value: Any) -> Any:
        if isinstance(value, str):
            text = pattern.sub(lambda match: match[0].replace("_", " "), value)
            text = _ONE.sub(lambda match: match[1] + match[2].replace("diagnose", "diagnosis"), text)
            return capitalised(text) if pattern.match(value) else text
        if isinstance(value, list | tuple):
            return [written(item) for item in value]
        if isinstance(value, dict):
            return {written(key): written(item) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            shown = (field.name for field in fields(value) if field.name != "name")
            return replace(value, **{name: written(getattr(value, name)) for name in shown})
        return value

    rewritten: Part = written(part)
    return rewritten


NONE = "–"
HIDDEN = "*"
"""The mark of a figure that is withheld."""
COARSE = "rounding may have moved it by several points"
"""The `reason` of a shared share that is written with the mark `ABOUT`."""
ABOUT = "≈"
Form = Callable[[float | None], str]


def decimal(value: float | None, digits: int = 2) -> str:
    return NONE if value is None else f"{value:z.{digits}f}".replace("-", "−")


def signed(value: float | None, digits: int = 2) -> str:
    """Of a change or a difference."""
    return NONE if value is None else f"{value:+z.{digits}f}".replace("-", "−")


def percent(value: float | None) -> str:
    """Whole percentages, which never round to none or all."""
    if value is None:
        return NONE
    return "<1%" if 0 < value < 0.005 else ">99%" if 0.995 <= value < 1 else f"{value:.0%}"


def tenths(value: float | None) -> str:
    """A percentage with one decimal."""
    return NONE if value is None else f"{decimal(100 * value, 1)}%"


def measured(value: float | None) -> str:
    """Three significant digits, with no exponent."""
    return NONE if value is None else f"{float(f'{value:.3g}'):,.10g}"


def rough(value: float | None) -> str:
    """Two significant digits."""
    return measured(value and float(f"{value:.2g}"))


def duration(hours: float | None) -> str:
    if hours is None:
        return NONE
    number, unit = (round(hours), "hour") if hours < 72 else (round(hours / 24), "day")
    return f"{number:,} {unit}{'' if number == 1 else 's'}"


def exactly(value: float | None) -> str:
    """With every digit that it has, as a threshold must be written."""
    return NONE if value is None else f"{Decimal(repr(value)).normalize():f}".replace("-", "−")


def as_threshold(value: float | None, is_risk: bool) -> str:
    """With all its digits, and as a percentage if the score is a risk."""
    return f"{exactly(round(100 * value, 12))}%" if is_risk and value is not None else exactly(value)


def p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else decimal(value, 3)


def _fine_enough(figure: Figure, form: Form) -> Form:
    """Whole percentages would hide an interval that is under one point wide."""
    if form is percent and figure.lower is not None and figure.upper is not None and figure.estimate:
        return tenths if 0.001 < figure.estimate < 0.999 and 0 < figure.upper - figure.lower < 0.01 else form
    return form


def estimate(figure: Figure, form: Form = decimal) -> str:
    """`78%`; `≈80%` for a share that is known only roughly; or `≤4%` where only a bound is known."""
    if figure.at_most is not None:
        return "≤" + percent(ceil(round(100 * figure.at_most, 6)) / 100)
    if figure.at_least is not None:
        return "≥" + percent(floor(round(100 * figure.at_least, 6)) / 100)
    if figure.reason == WITHHELD:
        return HIDDEN
    return (ABOUT if figure.reason == COARSE else "") + _fine_enough(figure, form)(figure.estimate)


def interval(figure: Figure, form: Form = decimal) -> str:
    """`0.78 (0.67 to 0.89)`, or why there is no figure."""
    text, form = estimate(figure, form), _fine_enough(figure, form)
    if text == NONE and figure.reason:
        return f"{NONE} ({figure.reason})"
    has_interval = figure.is_plain and figure.lower is not None
    return f"{text} ({form(figure.lower)} to {form(figure.upper)})" if has_interval else text


def listed(words: Sequence[str], last: str = "and") -> str:
    """`a, b and c`."""
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(words: str) -> str:
    return f"“{words}”"


def sentences(*parts: str) -> str:
    """Those that are not empty, as one text."""
    return " ".join(filter(None, parts))


def allowing_for_chance(figure: Figure, form: Form = decimal) -> str:
    """A 95% interval as a sentence, or nothing."""
    if not figure.is_plain or figure.lower is None or figure.upper is None:
        return ""
    form = _fine_enough(figure, form)
    return f"Allowing for chance, the true figure lies between {form(figure.lower)} and {form(figure.upper)}."
