"""The value of an Observation or a dose: a number in the study's unit, a range, a code, or why there is none."""

import json
import re
from math import inf
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from pipeline.fhir.resources.elements import Concept, Quantity, Range
from pipeline.fhir.resources.observation import Valued
from pipeline.fhir.rows.malformed import Malformed, named
from pipeline.study.analytes import in_degrees, ucum_factor
from pipeline.study.events import Event
from pipeline.tables.database import Row
from pipeline.tables.events import Fault

T = TypeVar("T")

_DECIMALS = 9  # drops the noise of a conversion, so that 34.1 g/dL is 341 g/L
_LONGEST_WORD = 40
_NO_NUMBER = {"fault": Fault.NO_NUMBER, "why_unused": "it has no value"}
_JUST_INSIDE = 1e-9
"""By this share of its bound, a range such as <60 ends short of it."""
_YES, _NO = {"true", "373066001", "LA33-6"}, {"false", "373067005", "LA32-8"}
"""As a boolean, in SNOMED CT and in LOINC."""
_COMPARATORS = {"<": "<", "<=": "<=", ">=": ">=", ">": ">", "≤": "<=", "≥": ">="}
# A unit may start with a power of ten, but with no other digit and no sign: "5-10" and "1:40" are no numbers.
_TEXT = re.compile(
    r"(?P<comparator>[<>]=?|[≤≥])?\s*(?P<number>-?\d{1,12}(?:[.,]\d{1,12})?)"
    r"(?:\s+(?P<power>(?:10[*^eE]\d|1/).*)|\s*(?P<unit>(?![eE][-+]?\d|/\d)(?:[^\W\d]|[/%#\[{]).*))?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_UNIT_SIGN = re.compile(r"[/%*^\[{]|^(.{1,3}|mmhg|ratio|secs|seconds|sek\.)$", re.IGNORECASE)
_LONGEST_TEXT = 60


class Value(NamedTuple):
    number: float | None = None
    comparator: str | None = None
    unit_code: str | None = None
    unit_text: str | None = None
    why_unused: str | None = None
    up_to: float | None = None
    """Of a range with two ends, whose lower one is `number`."""


def value_of(result: Valued) -> Value:
    quantity = result.valueQuantity
    number = result.valueInteger if quantity.value is None else quantity.value
    if number is None and result.valueString and result.valueString.strip():
        return _from_text(result.valueString.strip())
    if number is None and (result.valueCodeableConcept or result.valueRange or result.valueRatio):
        return Value(why_unused="the value is a code, a range or a ratio, not a number")
    comparator = _COMPARATORS.get((quantity.comparator or "").strip())
    why_unused = None
    if quantity.comparator and not comparator:
        why_unused = f"the comparator {named(quantity.comparator[:5])} is none of <, <=, >= and >"
    return Value(number, comparator, quantity.code, quantity.unit, why_unused)


def _from_range(written: Range) -> Value | None:
    low, high = written.low, written.high
    if low.value is None or high.value is None:
        end, comparator = (high, "<=") if low.value is None else (low, ">=")
        return None if end.value is None else Value(end.value, comparator, end.code, end.unit)
    is_in_order = low.value <= high.value and (low.code or low.unit) in (None, high.code or high.unit)
    return Value(low.value, None, high.code, high.unit, up_to=high.value) if is_in_order else None


def _from_text(text: str) -> Value:
    parts = _TEXT.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
    unit = parts and (parts["power"] or parts["unit"])
    if parts is None or (unit and not _is_like_a_unit(unit)):
        return Value(why_unused="the value is text, and not a number with its unit")
    if _THOUSANDS_OR_DECIMALS.fullmatch(parts["number"]):
        return Value(why_unused="the value is text, with a separator that may mark thousands or decimals")
    return Value(float(parts["number"].replace(",", ".")), _COMPARATORS.get(parts["comparator"]), None, unit)


def _is_like_a_unit(text: str) -> bool:
    """Units are shown in shared messages, so a remark after the number must not pass for one."""
    is_one_word = len(text) <= 16 and len(re.sub(r"\s*/\s*|(?<=[x×])\s+", "", text).split()) <= 1
    return (
        is_one_word
        and "(" not in text
        and (bool(_UNIT_SIGN.search(text)) or ucum_factor(text, {text: 1}) is not None)
    )


def result_columns(result: Valued, event: Event) -> Row | None:
    """The columns of an Observation's value. None for one that only heads a panel."""
    value, words = value_of(result), _words(result)
    if result.valueRange and event.is_declared and event.type != "text":
        value = _from_range(_decoded(result.valueRange, Range, "valueRange")) or value
    is_panel = getattr(result, "component", None)
    if event.values and not is_panel and (said := _said_by_code(result, event, value, words)):
        return said
    if (said := _said(event, value, words)) is not None:
        possible = event.measured and event.measured.possible
        is_anything = possible and said.get("fault") in (Fault.NOT_UNDERSTOOD, Fault.UNKNOWN_UNIT)
        return (
            said | {"value_low": possible[0], "value_high": possible[1]} if possible and is_anything else said
        )
    if is_panel:
        return None
    return _NO_NUMBER if event.type or "not-performed" in result.dataAbsentReason.codes else {}


def dose_columns(amounts: list[Quantity], event: Event) -> Row:
    """The dose or the rate, whichever is in the event's unit. Without one, the drug was still given, in some amount."""
    if event.measured is None:
        return {}
    values = (Value(one.value, _COMPARATORS.get(one.comparator or ""), one.code, one.unit) for one in amounts)
    converted = [_converted(value, value.number, event) for value in values if value.number is not None]
    if usable := [row for row in converted if "value" in row]:
        return max(usable, key=lambda row: row["value"])
    lowest, highest = event.measured.possible or (0, inf)
    return {"unit": converted[0]["unit"] if converted else None, "value_low": lowest, "value_high": highest}


def _said_by_code(result: Valued, event: Event, value: Value, words: list[str]) -> Row | None:
    """Of a code that is itself an answer, such as "breathing room air": it has no value, or only yes or no."""
    if (answer := _mapped(event, _code_words(result.code))) is None:
        return None
    if _YES.intersection(words) or (value == Value() and not words and result.dataAbsentReason == Concept()):
        return answer
    if _NO.intersection(words) and _mapped(event, words) == answer:
        return not_understood("its value denies its code, and does not say what holds instead")
    return None


def _mapped(event: Event, words: list[str]) -> Row | None:
    for word in words:
        if (mapped := event.values.get(word.casefold())) is not None:
            return {"text" if isinstance(mapped, str) else "value": mapped}
    return None


def _said(event: Event, value: Value, words: list[str]) -> Row | None:
    """None where the result says nothing."""
    assert event.measured
    is_exact = value.number is not None and value.comparator is None and value.up_to is None
    if mapped := _mapped(event, [*words, f"{value.number:g}"] if is_exact else words):
        return mapped
    if value.number is not None:
        return (
            {"text": f"{value.number:g}"} if event.type == "text" else _converted(value, value.number, event)
        )
    code = next((word for word in words if word in event.words), words[0].rpartition("|")[2] if words else "")
    if words and event.type != "number" and (code in event.words or len(code) <= _LONGEST_WORD):
        return {"text": code}
    if words and event.is_declared:
        return not_understood(f"its value is a code or text that is not in {event.site_key}.values")
    return not_understood(value.why_unused) if value.why_unused and not event.measured.detected else None


def _converted(value: Value, number: float, event: Event) -> Row:
    measured = event.measured
    assert measured
    unit, factor = measured.conversion(value.unit_code, value.unit_text)
    reported = {"original_value": number, "comparator": value.comparator, "unit": unit}
    if value.why_unused:
        return reported | not_understood(value.why_unused)
    ends = []
    for end in (number, number if value.up_to is None else value.up_to):
        if (degrees := in_degrees(end, (value.unit_code, value.unit_text), measured.unit)) is not None:
            ends.append(round(degrees, _DECIMALS))
        elif factor is not None:
            ends.append(round(end * factor, _DECIMALS))
        else:
            as_key = json.dumps(
                (unit or "")[:_LONGEST_WORD], ensure_ascii=False
            )  # to be pasted into the site file
            why_unused = f"the unit {as_key} has no factor in {event.site_key}.units"
            return reported | {"fault": Fault.UNKNOWN_UNIT, "why_unused": why_unused}
    number, (lowest, highest) = ends[0] / 2 + ends[1] / 2, measured.possible or (-1e300, 1e300)
    if not lowest <= number <= highest:
        return reported | {"fault": Fault.IMPOSSIBLE, "why_unused": "its value is impossible"}
    if measured.detected:
        return reported | {"value": float(number > 0 and value.comparator not in ("<", "<="))}
    low, high = _range_of(number, value.comparator, measured.possible) if value.comparator else ends
    return reported | {"value": number} | ({"value_low": low, "value_high": high} if low < high else {})


def _range_of(bound: float, comparator: str, possible: tuple[float, float] | None) -> tuple[float, float]:
    """It reaches to the end of what is possible. Where that is not stated, an amount is not below zero."""
    lowest, highest = possible or (0, inf)
    step = 0 if comparator.endswith("=") else _JUST_INSIDE * max(abs(bound), 1)
    if comparator.startswith(">"):
        return bound + step, highest if highest > bound else inf
    return lowest if lowest < bound else 0 if bound > 0 else -inf, bound - step


def _words(result: Valued) -> list[str]:
    """What a value that is no quantity can be called by, its code first."""
    if not (result.valueCodeableConcept or result.valueString) and result.valueBoolean is None:
        return []
    concept = _decoded(result.valueCodeableConcept or Raw(b"{}"), Concept, "valueCodeableConcept")
    flag = None if result.valueBoolean is None else str(result.valueBoolean).lower()
    words = (*_code_words(concept), concept.text, result.valueString, flag)
    return [word.strip() for word in words if word and word.strip()]


def _code_words(concept: Concept) -> list[str]:
    return [word for system, code in concept.tokens for word in (f"{system or ''}|{code}", code)]


def _decoded(element: Raw, type: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(element, type=type)
    except msgspec.ValidationError as error:
        raise Malformed(f"{name}: {error}") from None


def not_understood(why_unused: str) -> Row:
    return {"fault": Fault.NOT_UNDERSTOOD, "why_unused": why_unused}
