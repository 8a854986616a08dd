"""The data types that resources share, with only the fields that are read."""

from typing import NewType

from msgspec import Struct, field, structs

from pipeline.fhir.references import Identifier, identifier_key

Time = NewType("Time", str)
"""A date or a time, as written."""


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


class Period(Struct, frozen=True, gc=False):
    start: str | None = None
    end: str | None = None


class Quantity(Struct, frozen=True, gc=False):
    value: float | None = None
    comparator: str | None = None
    code: str | None = None
    unit: str | None = None


class Modified(Struct, gc=False):
    """FHIR forbids using a resource without understanding these, since they can reverse its meaning."""

    modifierExtension: tuple[Extension, ...] = ()
    implicitRules: str | None = None

    @property
    def modifiers(self) -> list[str]:
        urls = [each.url for each in self.modifierExtension] if self.modifierExtension else []
        return [*urls, self.implicitRules] if self.implicitRules else urls


class Identified(Modified):
    identifier: tuple[Identifier, ...] = ()

    @property
    def identifier_keys(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(identifier_key, self.identifier))))

    def keys(self, own_id: str) -> list[str]:
        return [own_id, *self.identifier_keys] if self.identifier else [own_id]


def elements_of(struct: type[Struct]) -> tuple[str, ...]:
    return tuple(each.encode_name for each in structs.fields(struct))
