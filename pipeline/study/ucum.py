"""Factors between units that are valid UCUM, by the library ucumvert."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from math import isfinite
from threading import Lock
from typing import Any, NamedTuple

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


def _registry() -> Any:
    with _LOADING:
        return _loaded_registry()


@cache
def _loaded_registry() -> Any:
    from ucumvert import PintUcumRegistry

    return PintUcumRegistry()


@lru_cache(maxsize=2**10)
def _size(unit: str) -> _Size | None:
    """None for what is no UCUM, for a scale that starts above zero, and for a ratio: an INR is no percentage."""
    unit = as_ucum(unit)
    if (
        not 0 < len(unit) <= _LONGEST
        or _HUGE_POWER.search(unit)
        or _DECIMAL.search(_ANNOTATION.sub("", unit))
    ):
        return None
    try:
        quantity = _registry().from_ucum(unit)
        one, zero = quantity.to_base_units(), (0 * quantity).to_base_units()
    except Exception:  # its parser and its arithmetic raise whatever they run into
        return None
    if one.dimensionless or zero.magnitude or not (isfinite(one.magnitude) and one.magnitude > 0):
        return None
    return _Size((one.dimensionality, tuple(map(str.lower, _PARTICULAR.findall(unit)))), one.magnitude)
