"""Laboratory analytes: what they are, how a hospital codes them, and how their units convert."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from pipeline.study.codes import CodeSet
from pipeline.study.section import Name, Section, Text, require_known
from pipeline.study.ucum import as_ucum, ucum_factor

_ANNOTATION = re.compile(r"\{(?!FEU|DDU)[^}]*\}", re.IGNORECASE)
_PURE_NUMBER = re.compile(r"1|1?\{[^}]*\}")


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the lower bound comes first")
    return bounds


Range = Annotated[tuple[float, float], AfterValidator(_ascending)]


class AnalyteDefinition(Section):
    title: Text = Field(examples=["White blood cells"])
    unit: Text | None = Field(None, examples=["10*9/L"])
    possible: Range | None = Field(None, examples=[[0, 1500]])
    required: bool = True
    detected: bool = False
    """The column says whether any result was above zero, in any unit, instead of holding a value."""


class AnalyteMapping(Section):
    codes: tuple[Text, ...] = Field((), examples=[["6690-2", "https://lab.example.org/codes|LEUKO"]])
    units: dict[str, PositiveFloat] = Field({}, examples=[{"g/dL": 10}])
    """The factor from each spelling of a unit to the analyte's own. "" stands for a result with no unit."""
    unit_sets: tuple[Name, ...] = Field((), examples=[["counts"]])


class Ratio(Section):
    """A column that is `factor × numerator / denominator`, and missing where the denominator is zero."""

    title: Text = Field(examples=["Monocytes"])
    numerator: Name = Field(examples=["Monocytes_G_L"])
    denominator: Name = Field(examples=["WBC_G_L"])
    factor: PositiveFloat = 1
    unit: Text | None = Field(None, examples=["%"])
    possible: Range | None = Field(None, examples=[[0, 100]])


def unit_key(unit: str) -> str:
    """A unit's spelling without what does not matter within one analyte: case, blanks and the form of µ."""
    return "".join(unit.casefold().replace("μ", "u").split())  # casefold turns the micro sign into mu


def joined_units(
    key: str, unit: str | None, local: AnalyteMapping, sets: dict[str, dict[str, float]]
) -> dict[str, float]:
    """The factor of each spelling, the study's own unit first. `key` is where `local` stands in the file."""
    require_known(f"{key}.unit_sets", local.unit_sets, sets)
    units, by_key = dict[str, float](), dict[str, float]()
    for spellings in (
        {unit: 1.0} if unit else {},
        *(sets[unit_set] for unit_set in local.unit_sets),
        local.units,
    ):
        for spelling, factor in spellings.items():
            units[spelling] = factor
            if by_key.setdefault(unit_key(spelling), factor) != factor:
                raise ValueError(
                    f"{key}.units gives {spelling!r} a second factor. Spellings ignore case and blanks, and each "
                    "has one factor"
                )
    return units


@dataclass(frozen=True)
class Analyte:
    """An analyte's definition and its local mapping, joined."""

    name: str
    title: str
    unit: str | None
    possible: tuple[float, float] | None
    required: bool
    detected: bool
    codes: CodeSet
    units: dict[str, float]
    """Factors by spelling, the analyte's own unit first."""

    @cached_property
    def _by_key(self) -> dict[str, float]:
        return {unit_key(spelling): factor for spelling, factor in self.units.items()}

    def conversion(self, *spellings: str | None) -> tuple[str | None, float | None]:
        """The spelling that decides, and its factor. A listed unit goes before one that UCUM converts.

        An analyte with no unit takes any. One whose unit is 1, as for INR, takes a result with none.
        """
        given = [spelling for spelling in spellings if spelling and spelling.strip()]
        first = next(iter(given), None)
        if self.unit is None:
            return first, 1.0
        for spelling in given or [""]:
            if factor := self._by_key.get(unit_key(spelling)):
                return spelling or None, factor
        if all(_PURE_NUMBER.fullmatch(spelling) for spelling in (self.unit, *given)):
            return first, 1.0
        for spelling in given:
            for plain in (
                _ANNOTATION.sub("", spelling),
                as_ucum(spelling),
                _ANNOTATION.sub("", as_ucum(spelling)),
            ):
                if plain and (factor := self._by_key.get(unit_key(plain))):
                    return spelling, factor
        converted = ((spelling, ucum_factor(spelling, self.units)) for spelling in given)
        return next((pair for pair in converted if pair[1]), (first, None))

    def factor(self, *spellings: str | None) -> float | None:
        return self.conversion(*spellings)[1]
