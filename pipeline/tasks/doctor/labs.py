"""For each analyte: its codes and units, what share converts, and what else might be it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from math import inf
from statistics import median
from typing import NamedTuple

from pipeline.study.analytes import Analyte, in_degrees, unit_key
from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import (
    Findings,
    Suggestion,
    commonest,
    grouped,
    literal,
    share,
    vocabulary,
    words_of,
)
from pipeline.tasks.doctor.sample import Coding, Observation, Sample, sought_results

_PREFIXES = {"": 1, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "mc": 1e-6, "n": 1e-9, "p": 1e-12}
_AMOUNTS = {"g": ("mass", 1.0), "mol": ("moles", 1.0), "kat": ("activity", 6e7)}
_AMOUNTS |= dict.fromkeys(("u", "iu", "[iu]", "ui"), ("activity", 1.0))
_COUNTS = {"": 1, "1": 1, "#": 1, "cells": 1, "{cells}": 1, "k": 1e3, "tsd": 1e3, "thou": 1e3, "1000": 1e3}
_VOLUMES = {"mm3": 1e-6, "mm³": 1e-6, "cmm": 1e-6, "cumm": 1e-6, "100ml": 0.1}
_VOLUMES |= {f"{prefix}l": scale for prefix, scale in _PREFIXES.items()}
_POWER = re.compile(r"[x×*]?10(?:\*\*|[*^e])(\d\d?)")


class _Size(NamedTuple):
    kind: str
    per_litre: float


def derived_factor(unit: str, analyte: Analyte) -> float | None:
    """From a known unit of the same kind. None where it would take chemistry, or the spelling is unclear."""
    size, wanted = _size(unit_key(unit)), _size(unit_key(analyte.unit or ""))
    if size is None or (
        wanted and (wanted.kind == "count") != (size.kind == "count")
    ):  # G/L of cells is no mass
        return None
    for spelling, factor in analyte.units.items():
        if (known := _size(unit_key(spelling))) and known.kind == size.kind:
            return float(f"{factor * size.per_litre / known.per_litre:.12g}")
    return None


def _size(key: str) -> _Size | None:
    amount, _, volume = key.partition("/")
    if volume not in _VOLUMES:
        return None
    power = _POWER.fullmatch(amount)
    if power or amount in _COUNTS:
        return _Size("count", (10 ** int(power[1]) if power else _COUNTS[amount]) / _VOLUMES[volume])
    for prefix, scale in _PREFIXES.items():
        if amount.startswith(prefix) and (base := _AMOUNTS.get(amount[len(prefix) :])):
            return _Size(base[0], scale * base[1] / _VOLUMES[volume])
    return None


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
    for observation in observations:
        quantity = observation.valueQuantity
        if (number := observation.valueInteger if quantity.value is None else quantity.value) is not None:
            results.append(
                _result(number, [unit for unit in (quantity.code, quantity.unit) if unit], analyte)
            )
    return results


def _result(number: float, units: list[str], analyte: Analyte) -> Result:
    if (degrees := in_degrees(number, units, analyte.unit)) is not None:
        return _result(degrees, [], replace(analyte, unit=None))._replace(unit=units[0])
    known = [(unit, analyte.factor(unit)) for unit in units or [""]]
    derived = ((unit, derived_factor(unit, analyte)) for unit in units)
    unit, factor = next((pair for pair in (*known, *derived) if pair[1]), known[0])
    lowest, highest = analyte.possible or (-inf, inf)
    value = number * factor if factor and lowest <= number * factor <= highest else None
    return Result(number, unit or None, factor, bool(analyte.factor(unit)), value)


def values_of(results: Iterable[Result]) -> list[float]:
    return [result.value for result in results if result.value is not None]


def are_plausible(results: list[Result]) -> bool:
    return bool(results) and len(values_of(results)) >= MOSTLY * len(results)


_WITHIN_A_WORD = 7  # a name this long also counts inside a compound word
_MEDIANS_APART = 3


class LocalCode(NamedTuple):
    token: str
    """As the study file writes it."""
    observations: list[Observation]
    is_loinc: bool
    """It is in LOINC or comes with a LOINC code, which the study would have listed had it meant it."""

    @property
    def names(self) -> set[str]:
        displays = (coding.display for result in self.observations for coding in result.code.coding)
        return set(filter(None, displays)) or {
            result.code.text for result in self.observations if result.code.text
        }


class Lookalike(NamedTuple):
    code: LocalCode
    results: list[Result]
    objection: str | None
    """What speaks against it."""


def lookalikes(analyte: Analyte, codes: list[LocalCode], mapped: list[Result]) -> list[Lookalike]:
    """At most one has no objection: two codes of one name may be two specimens."""
    known = {code for _, code in analyte.codes.exact}
    lists = [names for loinc, names in vocabulary()["names"].items() if loinc in known]
    names = [words_of(name) for listed in lists or [[analyte.title, analyte.name]] for name in listed]
    alike = list(_resembling(analyte, codes, names, values_of(mapped)))
    if sum(lookalike.objection is None for lookalike in alike) > 1:
        alike = [
            lookalike._replace(objection=lookalike.objection or "another code is as like it")
            for lookalike in alike
        ]
    return sorted(alike, key=lambda lookalike: not are_plausible(lookalike.results))


def _resembling(
    analyte: Analyte, codes: list[LocalCode], names: list[frozenset[str]], usual: list[float]
) -> Iterator[Lookalike]:
    for code in codes:
        in_code = words_of(code.token.partition("|")[2] or code.token)
        in_name = words_of(*code.names) or in_code
        if any(
            _is_within(name, words)
            for name in (*names, words_of(analyte.title))
            for words in (in_name, in_code)
        ):
            results = results_of(code.observations, analyte)
            units = words_of(*(result.unit for result in results))
            rest = in_name.difference(*names, units, words_of(vocabulary()["neutral"]))
            is_plain = any(name <= in_name for name in names) and not rest
            is_plain = is_plain and in_code.isdisjoint(words_of(vocabulary()["elsewhere"]))
            unchecked = None if analyte.unit or analyte.detected else "the study gives no unit to check it by"
            yield Lookalike(code, results, _objection(code, is_plain, results, usual) or unchecked)


def _is_within(name: frozenset[str], words: frozenset[str]) -> bool:
    return all(
        part in words or (len(part) >= _WITHIN_A_WORD and any(part in word for word in words))
        for part in name
    )


def _objection(code: LocalCode, is_plain: bool, results: list[Result], usual: list[float]) -> str | None:
    if not results:
        return "it has no numbers"
    if not any(result.factor for result in results):
        return "its unit does not convert"
    if not are_plausible(results):
        return "many of its values are impossible"
    if code.is_loinc:
        return "LOINC says that it is another test or method"
    if not is_plain:
        return "its name says more than that"
    return None if are_alike(results, usual) else "its values are unlike those of the mapped codes"


def are_alike(results: list[Result], usual: list[float]) -> bool:
    """Whether they are plausible, and their median is near that of the `usual` values, if there are any."""
    if not (usual and are_plausible(results)):
        return are_plausible(results)
    return median(usual) / _MEDIANS_APART <= median(values_of(results)) <= median(usual) * _MEDIANS_APART


_MOST_LOOKALIKES = 5


def examine_labs(sample: Sample, study: Study, findings: Findings) -> None:
    if not sample.observations:
        return
    mapped, local = results_by_code(sample, study)
    rows: list[tuple[object, ...]] = []
    others: list[tuple[object, ...]] = []
    for name, analyte in sought_results(study).items():
        matched = mapped.get(name, [])
        results = results_of((observation for _, observation in matched), analyte)
        usable = sum(result.is_known and result.value is not None for result in results)
        units = commonest(result.unit for result in results)
        rows.append(
            (name, len(matched), commonest(code for code, _ in matched), units, share(usable, len(results)))
        )
        findings.problems += _unusable(analyte, results, study)
        alike = lookalikes(analyte, local, results)[:_MOST_LOOKALIKES]
        others += [_row(name, lookalike) for lookalike in alike]
        findings.suggestions += _suggestions(study.cohort.events[name].site_key, analyte, results, alike)
    findings.show("Model inputs", ("input", "results", "codes", "units", "convert and are possible"), rows)
    findings.show(
        "Unmapped codes that look like an input",
        ("input", "code", "name", "results", "units", "doubt"),
        others,
    )


def results_by_code(
    sample: Sample, study: Study
) -> tuple[dict[str, list[tuple[str | None, Observation]]], list[LocalCode]]:
    """The results of each analyte, with the code that matched; and the codes of all other results."""
    wanted = sought_results(study)

    @cache
    def analytes_of(system: str | None, code: str | None) -> list[str]:
        return [name for name, analyte in wanted.items() if analyte.codes.matches(system, code)]

    loinc = study.mapping.labs.loinc_systems
    mapped, unmapped = [], []
    for result in sample.results:
        codings = [coding for coding in result.code.coding if coding.code]
        if matched := {
            name: coding.code for coding in codings for name in analytes_of(coding.system, coding.code)
        }:
            mapped += [(name, (code, result)) for name, code in matched.items()]
        elif codings and result.status not in study.mapping.labs.unusable_statuses:
            unmapped.append((_token(min(codings, key=lambda coding: coding.system in loinc)), result))
    return grouped(mapped), [
        LocalCode(
            token, results, any(coding.system in loinc for result in results for coding in result.code.coding)
        )
        for token, results in grouped(unmapped).items()
    ]


def _token(coding: Coding) -> str:
    return f"{coding.system or ''}|{coding.code}"


def _unusable(analyte: Analyte, results: list[Result], study: Study) -> list[str]:
    bad = [result for result in results if not result.is_known or result.value is None]
    if len(bad) <= study.mapping.labs.max_unconvertible_share * len(results):
        return []
    unit = Counter(result.unit for result in bad).most_common(1)[0][0]
    return [
        f"{share(len(bad), len(results))} of the results for {analyte.name} have an unknown unit or an impossible "
        f"value. {unit_remedy(study, analyte, unit)} For a run to go on without those results, raise "
        "max_unconvertible_share under [mapping.labs] above their share."
    ]


def unit_remedy(study: Study, analyte: Analyte, unit: str | None) -> str:
    """For results in this unit that cannot be used."""
    table, written = f"[{study.cohort.events[analyte.name].site_key}.units]", literal(unit or "")
    if analyte.factor(unit):
        return (
            f"The unit {written} is known, but gives values that no patient can have. Ask the laboratory whether "
            "the results are really in that unit."
        )
    if unit and unit_key(unit) in vocabulary()["inconvertible"]:
        return f"The unit {written} measures another quantity, so such results can only be left out."
    return f"Give the factor to {analyte.unit} under {table}, as in {written} = FACTOR."


def _row(name: str, lookalike: Lookalike) -> tuple[object, ...]:
    code, units = lookalike.code, commonest((result.unit for result in lookalike.results), 3)
    return (
        name,
        code.token,
        min(code.names, default=""),
        len(code.observations),
        units,
        lookalike.objection or "",
    )


def _suggestions(
    table: str, analyte: Analyte, mapped: list[Result], alike: list[Lookalike]
) -> Iterator[Suggestion]:
    offered = [
        lookalike
        for lookalike in alike
        if are_plausible(lookalike.results) or (lookalike.results and not mapped)
    ]
    for lookalike in offered:
        called = f"Called {min(lookalike.code.names, default=lookalike.code.token)}"
        why = (
            f"{called}, but {lookalike.objection}."
            if lookalike.objection
            else f"{called}; its unit and values fit."
        )
        yield Suggestion(table, "codes", [lookalike.code.token], why, is_sure=not lookalike.objection)
    sure = mapped + [
        result for lookalike in offered if not lookalike.objection for result in lookalike.results
    ]
    unsure = [result for lookalike in offered if lookalike.objection for result in lookalike.results]
    seen = set(vocabulary()["inconvertible"])
    for results in (sure, unsure):
        unknown = grouped((unit_key(result.unit or ""), result) for result in results if not result.is_known)
        for key in sorted(unknown.keys() - seen):
            in_unit = unknown[key]
            why = _about_unit(analyte, in_unit, values_of(mapped))
            is_sure = results is sure and are_plausible(in_unit)
            yield Suggestion(
                f"{table}.units", in_unit[0].unit or "", in_unit[0].factor, why, is_sure, is_key_quoted=True
            )
        seen.update(unknown)


def _about_unit(analyte: Analyte, results: list[Result], usual: list[float]) -> str:
    if results[0].factor:
        possible = share(len(values_of(results)), len(results))
        return f"To {analyte.unit}, by the units' prefixes; {possible} of the values are then possible."
    why = f"Ask the laboratory whether this converts to {analyte.unit}, and by what factor."
    why = why if results[0].unit else f"For results with no unit. {why}"
    middle = median(result.number for result in results)
    if usual and middle > 0 and 1 / 2 < median(usual) / middle < 2:
        why += " As they stand, the numbers are like those in known units."
    return why
