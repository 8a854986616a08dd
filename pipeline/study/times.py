"""Lengths of time, and the ends of windows, as a study file writes them."""

import re
from datetime import timedelta
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

ANCHORS = ("admission", "discharge", "index")
_HOURS = {"min": 1 / 60, "h": 1, "d": 24, "w": 168, "y": 8766}
_LENGTH = rf"(\d{{1,7}}(?:\.\d+)?)\s*({'|'.join(_HOURS)})"
_OFFSET = re.compile(rf"({'|'.join(ANCHORS)})?\s*(?:([-+]?)\s*{_LENGTH})?")
_MOST_YEARS = 200


class Offset(NamedTuple):
    anchor: str | None
    """None stands for the moment of prediction."""
    shift: timedelta


def offset(text: str) -> Offset:
    form = _OFFSET.fullmatch(text.strip().lower().replace("−", "-"))
    if not form or not (form[1] or form[3]) or (form[1] and form[3] and not form[2]):
        raise ValueError(
            f"write an offset such as -72h, or an anchor such as admission-180d. Units: {', '.join(_HOURS)}. "
            f"Anchors: {', '.join(ANCHORS)}"
        )
    hours = float(form[3] or 0) * _HOURS[form[4] or "h"]
    if hours > _MOST_YEARS * _HOURS["y"]:
        raise ValueError(f"that is over {_MOST_YEARS} years, the limit")
    return Offset(form[1], timedelta(hours=-hours if form[2] == "-" else hours))


def length(text: str) -> timedelta:
    if not re.fullmatch(_LENGTH, text.strip().lower()):
        raise ValueError(f"write a number and one of the units {', '.join(_HOURS)}")
    return offset(text).shift


def in_words(text: str) -> str:
    number, unit = re.findall(_LENGTH, text.lower())[0]
    name = {"min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}[unit]
    return f"1 {name}" if number == "1" else f"{number} {name}s"


def _checked_length(text: str) -> str:
    length(text)
    return text


def _checked_offset(text: str) -> str:
    offset(text)
    return text


Length = Annotated[str, AfterValidator(_checked_length)]
Bound = Annotated[str, AfterValidator(_checked_offset)]


def hours(number: float) -> str:
    """As a length."""
    return f"{number:.10f}".rstrip("0").rstrip(".") + "h"
