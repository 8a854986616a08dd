"""The data types that resources share, with only the fields that are read."""

import re
from contextlib import suppress
from typing import NamedTuple, NewType

from msgspec import Struct, field, structs

from pipeline.fhir.references import Identifier, identifier_key
from pipeline.study.dates import as_written

Time = NewType("Time", str)
"""A date or a time, as written."""

DAYS_IN = {"h": 1 / 24, "hour": 1 / 24, "d": 1, "day": 1, "wk": 7, "week": 7, "mo": 30.4375, "month": 30.4375}
DAYS_IN |= dict.fromkeys(("a", "y", "yr", "year"), 365.25)
MOST_DAYS = 200 * 365
_DATE_IN_WORDS = re.compile(
    r"(?:(?P<before>before|prior to|by|until|vor|bis|<)|(?P<after>after|nach|>)"
    r"|since|in|about|around|approx\.?|circa|ca\.?|seit|im|um|~)?\s*"
    r"(?:(?P<date>(?:19|20)\d\d-[\dtz:.+-]+)"
    r"|(?:\d{1,2}[./ -]+){0,2}(?:(?:jan|feb|m[aä]r|apr|ma[yi]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]*[., -]+)?"
    r"(?:\d{1,2},? )?(?P<year>(?:19|20)\d\d))"
)


class _Code(Struct, frozen=True, gc=False):
    code: str | None = None


class _Codes(Struct, frozen=True, gc=False):
    coding: tuple[_Code, ...] = ()


class Extension(Struct, frozen=True, gc=False):
    url: str = ""
    valueCode: str | None = None
    valueString: str | None = None
    valueCoding: _Code | None = None
    valueCodeableConcept: _Codes | None = None
    valueDateTime: str | None = None
    valueDate: str | None = None

    @property
    def code(self) -> str | None:
        codings = self.valueCodeableConcept.coding if self.valueCodeableConcept else ()
        coding = self.valueCoding or next(iter(codings), None)
        return coding.code if coding else self.valueCode or self.valueString


class _Extended(Struct, frozen=True, gc=False):
    extension: tuple[Extension, ...] = ()


class Coding(Struct, frozen=True, gc=False):
    system: str | None = None
    code: str | None = None
    display: str | None = None
    extension: tuple[Extension, ...] = ()
    of_code: _Extended | None = field(default=None, name="_code")

    @property
    def extensions(self) -> tuple[Extension, ...]:
        return self.extension + (self.of_code.extension if self.of_code else ())


class Concept(Struct, frozen=True, gc=False):
    coding: tuple[Coding, ...] = ()
    text: str | None = None
    extension: tuple[Extension, ...] = ()

    @property
    def codes(self) -> set[str]:
        return {coding.code for coding in self.coding if coding.code}

    @property
    def tokens(self) -> list[tuple[str | None, str]]:
        return [(coding.system, coding.code) for coding in self.coding if coding.code]

    @property
    def words(self) -> list[str]:
        """Its text and its displays."""
        texts = (self.text, *(coding.display for coding in self.coding))
        return [text.strip() for text in texts if text and text.strip()]


class Period(Struct, frozen=True, gc=False):
    start: str | None = None
    end: str | None = None


class Quantity(Struct, frozen=True, gc=False):
    value: float | None = None
    comparator: str | None = None
    code: str | None = None
    unit: str | None = None

    @property
    def days(self) -> float | None:
        """Of a length of time, or an age."""
        days = DAYS_IN.get((self.code or self.unit or "").lower().removesuffix("s"))
        if days is None or self.value is None:
            return None
        return self.value * days if 0 <= self.value * days < MOST_DAYS else None


class Range(Struct, frozen=True, gc=False):
    low: Quantity = Quantity()
    high: Quantity = Quantity()


class When(NamedTuple):
    """The earliest and the latest that something can have happened: as FHIR dates, or as ages in days."""

    earliest: str | None = None
    latest: str | None = None
    youngest: float | None = None
    oldest: float | None = None


_NO_PERIOD, _NO_AGE, _NO_AGES = Period(), Quantity(), Range()


def when(
    period: Period = _NO_PERIOD, text: str | None = None, age: Quantity = _NO_AGE, ages: Range = _NO_AGES
) -> When | None:
    """Of an element that FHIR lets a source write in any of these ways. None where it is not written at all."""
    if period.start or period.end:
        return When(period.start or None, period.end or period.start)
    if text and text.strip():
        return _when_in_words(text.strip().lower())
    if age.comparator:
        ages = Range(high=age) if age.comparator.startswith("<") else Range(low=age)
    elif age.value is not None:
        ages = Range(age, age)
    if ages.low.value is None and ages.high.value is None:
        return None
    # Someone is 55 until the day before they turn 56.
    over = None if ages.high.value is None else structs.replace(ages.high, value=int(ages.high.value) + 1)
    return When(youngest=ages.low.days, oldest=over.days if over else None)


def _when_in_words(text: str) -> When:
    """Only a date is understood, alone or after a word such as "before". Of any but FHIR's own, the year is taken."""
    if not (words := _DATE_IN_WORDS.fullmatch(text) if len(text) < 60 else None):
        return When()
    date = words["year"] or words["date"].upper()
    with suppress(ValueError):
        as_written(date)
        return When(None if words["before"] else date, None if words["after"] else date)
    return When()


class Modified(Struct, gc=False):
    """FHIR forbids using a resource without understanding these, since they can reverse its meaning."""

    modifierExtension: tuple[Extension, ...] = ()
    implicitRules: str | None = None

    @property
    def modifiers(self) -> list[str]:
        urls = [extension.url for extension in self.modifierExtension] if self.modifierExtension else []
        return [*urls, self.implicitRules] if self.implicitRules else urls


class Identified(Modified):
    identifier: tuple[Identifier, ...] = ()

    @property
    def identifier_keys(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(identifier_key, self.identifier))))

    def keys(self, own_id: str) -> list[str]:
        return [own_id, *self.identifier_keys] if self.identifier else [own_id]


def element_names(struct: type[Struct]) -> tuple[str, ...]:
    return tuple(member.encode_name for member in structs.fields(struct))
