"""Laboratory results as `doctor` weighs them."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

from pipeline.study.analytes import Analyte
from pipeline.study.ucum import in_degrees
from pipeline.tasks.doctor.sample import Observation
from pipeline.tasks.doctor.units import derived_factor

MOSTLY = 0.8


class Result(NamedTuple):
    number: float
    unit: str | None
    factor: float | None
    """The study's, or else one that follows by arithmetic."""
    is_known: bool
    """The study has the unit."""
    value: float | None
    """Converted; None with no factor, or outside the possible range."""


def results_of(observations: Iterable[Observation], analyte: Analyte) -> list[Result]:
    """Of those that have a number."""
    results = []
    for each in observations:
        quantity = each.valueQuantity
        if (number := each.valueInteger if quantity.value is None else quantity.value) is not None:
            results.append(
                _result(number, [unit for unit in (quantity.code, quantity.unit) if unit], analyte)
            )
    return results


def _result(number: float, units: list[str], analyte: Analyte) -> Result:
    if (degrees := in_degrees(number, units, analyte.unit)) is not None:
        return _result(degrees, [], replace(analyte, unit=None))._replace(unit=units[0])
    known = [(unit, analyte.factor(unit)) for unit in units or [""]]
    derived = ((unit, derived_factor(unit, analyte)) for unit in units)
    unit, factor = next((each for each in (*known, *derived) if each[1]), known[0])
    lowest, highest = analyte.possible or (-inf, inf)
    value = number * factor if factor and lowest <= number * factor <= highest else None
    return Result(number, unit or None, factor, bool(analyte.factor(unit)), value)


def values_of(results: Iterable[Result]) -> list[float]:
    return [each.value for each in results if each.value is not None]


def are_plausible(results: list[Result]) -> bool:
    return bool(results) and len(values_of(results)) >= MOSTLY * len(results)
