"""Laboratory analytes: what they are, how a hospital codes them, and how their units convert."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import isfinite
from threading import Lock
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, PositiveFloat

from pipeline.study.codes import CodeSet
from pipeline.study.section import Name, Section, Text, require_known

_IDLE_ANNOTATION = re.compile(r"\{(?!FEU|DDU)[^}]*\}", re.IGNORECASE)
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
    own = {unit: 1.0} if unit else {}
    for spellings in own, *(sets[name] for name in local.unit_sets), local.units:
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
            ucum = as_ucum(spelling)
            for plain in _IDLE_ANNOTATION.sub("", spelling), ucum, _IDLE_ANNOTATION.sub("", ucum):
                if plain and (factor := self._by_key.get(unit_key(plain))):
                    return spelling, factor
        converted = ((spelling, ucum_factor(spelling, self.units)) for spelling in given)
        return next((pair for pair in converted if pair[1]), (first, None))

    def factor(self, *spellings: str | None) -> float | None:
        return self.conversion(*spellings)[1]


# Factors between units that are valid UCUM, by the library ucumvert.

_LOADING = Lock()
_LONGEST = 40
_HUGE_POWER = re.compile(r"[*^a-zA-Z\])][-+]?\d{3}")
# The library takes these for plain numbers or moles. They depend on the substance or the assay, so a unit that
# has one converts only to a unit that has the same.
_PARTICULAR = re.compile(r"eq|osm|\[[iI]U\]|\[[^]]*'[^]]*\]|FEU|DDU", re.IGNORECASE)
_ANNOTATION = re.compile(r"\{[^}]*\}")
_DECIMAL = re.compile(r"(?<![a-zA-Z*^\]\d+-])\d+\.\d+(?![\d*^])")
"""UCUM has no decimals. Its dot multiplies, so that it reads /1.73 as 73 times as much."""
_SPELLINGS = {
    r"^mm ?hg$": "mm[Hg]",
    r"^cm ?h2o$": "cm[H2O]",
    r"^bpm$": "/min",
    r"^lpm$": "L/min",
    r"^lbs?$": "[lb_av]",
    r"[µμ]|mc(?=g\b|mol\b|l\b)": "u",
    r"[ _]*\(?(?<!\{)[ck]r(ea(t(inine?)?)?)?\.?\)?$": "{creat}",
    r"\s*/\s*\(?1[.,]73[ _.]?(m\^?[2²]|m\*\*2|sq\.? ?m|qm)?\)?$": "/{1.73_m2}",
}
"""Patterns of how hospitals write units, and the same in UCUM."""
_SCALES = {
    **dict.fromkeys(("cel", "°c", "c", "degc"), (1, 273.15)),
    **dict.fromkeys(("[degf]", "°f", "f", "degf"), (5 / 9, 459.67)),
    "k": (1, 0),
}
"""The size of a degree in kelvins, and how many of them lie between absolute zero and the scale's own."""


def as_ucum(unit: str) -> str:
    """A unit with the usual departures from UCUM mended."""
    unit = unit.strip()
    for pattern, spelling in _SPELLINGS.items():
        unit = re.sub(pattern, spelling, unit, flags=re.IGNORECASE) if len(unit) <= _LONGEST else unit
    return unit


def in_degrees(number: float, spellings: Iterable[str | None], unit: str | None) -> float | None:
    """A temperature on the scale `unit`, which no factor can give. None unless both are scales of temperature."""
    given, wanted = (
        "".join((spelling or "").lower().split()) for spelling in (next(filter(None, spellings), None), unit)
    )
    if given not in _SCALES or wanted not in _SCALES:
        return None
    (size, zero), (own_size, own_zero) = _SCALES[given], _SCALES[wanted]
    return (number + zero) * size / own_size - own_zero


class _Size(NamedTuple):
    kind: object
    magnitude: float


def ucum_factor(unit: str, known: Mapping[str, float]) -> float | None:
    """The factor of `unit`, from the first of the `known` units that measures the same kind of quantity."""
    if (size := _size(unit)) is not None:
        for spelling, factor in known.items():
            if (other := _size(spelling)) and other.kind == size.kind:
                return float(f"{factor * size.magnitude / other.magnitude:.12g}")
    return None


@cache
def _registry() -> Any:
    from ucumvert import PintUcumRegistry

    return PintUcumRegistry()


@lru_cache(maxsize=2**10)
def _size(unit: str) -> _Size | None:
    """None for what is no UCUM, for a scale that starts above zero, and for a ratio: an INR is no percentage."""
    unit = as_ucum(unit)
    if not 0 < len(unit) <= _LONGEST:
        return None
    if _HUGE_POWER.search(unit) or _DECIMAL.search(_ANNOTATION.sub("", unit)):
        return None
    try:
        with _LOADING:
            registry = _registry()
        quantity = registry.from_ucum(unit)
        one, zero = quantity.to_base_units(), (0 * quantity).to_base_units()
    except Exception:  # its parser and its arithmetic raise whatever they run into
        return None
    if one.dimensionless or zero.magnitude or not (isfinite(one.magnitude) and one.magnitude > 0):
        return None
    return _Size((one.dimensionality, tuple(map(str.lower, _PARTICULAR.findall(unit)))), one.magnitude)
