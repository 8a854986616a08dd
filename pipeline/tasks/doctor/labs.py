"""For each analyte: its codes and units, what share converts, and what else might be it."""

import re
from collections import Counter
from collections.abc import Iterable
from math import inf
from statistics import median
from typing import NamedTuple

from pipeline.fhir.resources.observation import Observation
from pipeline.fhir.rows.values import value_of
from pipeline.study.analytes import Analyte, in_degrees, unit_key
from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import (
    WORDS,
    Findings,
    commonest,
    grouped,
    literal,
    share_of,
    words_of,
    written,
)
from pipeline.tasks.doctor.sample import Sample

_MOSTLY, _MEDIANS_APART, _MOST_LOOKALIKES = 0.8, 3, 5
_WITHIN_A_WORD = 7  # a name this long also counts inside a compound word
_LOOSE_SPELLINGS = {
    r"^[x×*]?10(\*\*|[*^e])": "10*",
    r"^(#|cells|1)/": "/",
    r"^(k|tsd|thou|1000)/": "10*3/",
    r"(\[iu\]|iu|ui|u)/": "U/",
    r"/(mm³|cu?mm)$": "/ul",
    r"/100ml$": "/dl",
}
"""Parts of a concentration in lower case, and what they most likely are in UCUM. A run makes no such guess."""


def derived_factor(unit: str, analyte: Analyte) -> float | None:
    """From a known unit of the same kind. None where it would take chemistry, or the spelling is unclear."""
    unit = unit_key(unit)
    for pattern, spelling in _LOOSE_SPELLINGS.items():
        unit = re.sub(pattern, spelling, unit)
    return analyte.factor(unit) if "/" in unit else None


class Result(NamedTuple):
    number: float
    unit: str | None
    factor: float | None
    """The study's, or else one that follows by arithmetic."""
    is_known: bool
    """The study has the unit."""
    value: float | None
    """Converted; None with no factor, or outside the possible range."""

    @property
    def is_usable(self) -> bool:
        return self.is_known and self.value is not None


def results_of(observations: Iterable[Observation], analyte: Analyte) -> list[Result]:
    """Of those that have a number."""
    results, (lowest, highest) = [], analyte.possible or (-inf, inf)
    for given in map(value_of, observations):
        if (number := given.number) is None:
            continue
        units = [unit for unit in (given.unit_code, given.unit_text) if unit]
        degrees = in_degrees(number, units, analyte.unit)
        unit, factor = analyte.conversion(*units) if degrees is None else (units[0], 1.0)
        if not (is_known := factor is not None):
            derived = ((unit, derived_factor(unit, analyte)) for unit in units)
            unit, factor = next((pair for pair in derived if pair[1]), (unit, None))
        value = factor and factor * (number if degrees is None else degrees)
        is_possible = value is not None and lowest <= value <= highest
        results.append(Result(number, unit, factor, is_known, value if is_possible else None))
    return results


def values_of(results: Iterable[Result]) -> list[float]:
    return [result.value for result in results if result.value is not None]


def are_alike(results: list[Result], usual: list[float] | None = None) -> bool:
    """Whether most of them are possible, and their median is near that of the `usual` values, if there are any."""
    if not results or len(values := values_of(results)) < _MOSTLY * len(results):
        return False
    return not usual or median(usual) / _MEDIANS_APART <= median(values) <= median(usual) * _MEDIANS_APART


class LocalCode(NamedTuple):
    token: str
    observations: list[Observation]
    names: set[str]
    is_loinc: bool
    """It is in LOINC or comes with a LOINC code, which the study would have listed had it meant it."""

    @property
    def name(self) -> str:
        return min(self.names, default="")


def results_by_code(sample: Sample) -> tuple[dict[str, list[Observation]], list[LocalCode]]:
    """The results of each analyte, and the codes of all other results."""
    labs, analytes = sample.study.mapping.labs, sample.analytes
    mapped, unmapped, local = {name: list[Observation]() for name in analytes}, [], []
    for tokens, results in grouped((tuple(result.code.tokens), result) for result in sample.results).items():
        names = [name for name in analytes if any(analytes[name].codes.matches(*token) for token in tokens)]
        for name in names:
            mapped[name] += results
        if tokens and not names:
            token = written(*min(tokens, key=lambda token: token[0] in labs.loinc_systems))
            unmapped += [(token, result) for result in results if result.status not in labs.unusable_statuses]
    for token, results in grouped(unmapped).items():
        codings = {coding for result in results for coding in result.code.coding}
        displays = {coding.display for coding in codings if coding.display}
        texts = {result.code.text for result in results if result.code.text}
        is_loinc = any(coding.system in labs.loinc_systems for coding in codings)
        local.append(LocalCode(token, results, displays or texts, is_loinc))
    return mapped, local


class _Lookalike(NamedTuple):
    code: LocalCode
    results: list[Result]
    objection: str | None
    """What speaks against it."""


def _lookalikes(analyte: Analyte, codes: list[LocalCode], usual: list[float]) -> list[_Lookalike]:
    """At most one has no objection: two codes of one name may be two specimens."""
    known = {code for _, code in analyte.codes.exact}
    lists = [names for loinc, names in WORDS["names"].items() if loinc in known]
    names = [words_of(name) for listed in lists or [[analyte.title, analyte.name]] for name in listed]
    alike = []
    for code in codes:
        in_code = words_of(code.token.partition("|")[2])
        in_name = words_of(*code.names) or in_code
        sought = (*names, words_of(analyte.title))
        if not any(_is_within(name, in_name) or _is_within(name, in_code) for name in sought):
            continue
        results = results_of(code.observations, analyte)
        rest = in_name.difference(*names, words_of(WORDS["neutral"], *{result.unit for result in results}))
        is_other_specimen = in_code & words_of(WORDS["elsewhere"])
        says_more = rest or is_other_specimen or not any(name <= in_name for name in names)
        objections = {
            "it has no numbers": not results,
            "its unit does not convert": not any(result.factor for result in results),
            "many of its values are impossible": not are_alike(results),
            "LOINC says that it is another test or method": code.is_loinc,
            "its name says more than that": says_more,
            "its values are unlike those of the mapped codes": not are_alike(results, usual),
            "the study gives no unit to check it by": not (analyte.unit or analyte.detected),
        }
        alike.append(_Lookalike(code, results, next(filter(objections.get, objections), None)))
    if [objection for _, _, objection in alike].count(None) > 1:
        rivalry = "another code is as like it"
        alike = [_Lookalike(code, results, objection or rivalry) for code, results, objection in alike]
    return sorted(alike, key=lambda lookalike: not are_alike(lookalike.results))[:_MOST_LOOKALIKES]


def _is_within(name: frozenset[str], words: frozenset[str]) -> bool:
    return all(len(part) >= _WITHIN_A_WORD and any(part in word for word in words) for part in name - words)


def examine_labs(sample: Sample, findings: Findings) -> None:
    mapped, local = results_by_code(sample)
    study, inputs, others = sample.study, [], []
    for name, analyte in sample.analytes.items() if sample.observations else ():
        results = results_of(mapped[name], analyte)
        tokens = (token for result in mapped[name] for token in result.code.tokens)
        codes = commonest(code for system, code in tokens if analyte.codes.matches(system, code))
        units, usable = commonest(result.unit for result in results), [result.is_usable for result in results]
        inputs.append((name, len(mapped[name]), codes, units, share_of(usable)))
        if usable.count(False) > study.mapping.labs.max_unconvertible_share * len(results):
            [(unit, _)] = Counter(result.unit for result in results if not result.is_usable).most_common(1)
            findings.problems.append(
                f"{share_of(not flag for flag in usable)} of the results for {name} have an unknown unit or an "
                f"impossible value. {unit_remedy(study, analyte, unit)} For a run to go on without those results, "
                "raise max_unconvertible_share under [mapping.labs] above their share."
            )
        alike = _lookalikes(analyte, local, values_of(results))
        for code, its_results, objection in alike:
            units = commonest((result.unit for result in its_results), 3)
            others.append((name, code.token, code.name, len(code.observations), units, objection or ""))
        _suggest(sample.events[name].site_key, analyte, results, alike, findings)
    findings.show("Model inputs", ("input", "results", "codes", "units", "convert and are possible"), inputs)
    header = ("input", "code", "name", "results", "units", "what speaks against it")
    findings.show("Unmapped codes that look like an input", header, others)


def unit_remedy(study: Study, analyte: Analyte, unit: str | None) -> str:
    """For results in this unit that cannot be used."""
    table, quoted = f"[{study.cohort.events[analyte.name].site_key}.units]", literal(unit or "")
    if analyte.factor(unit):
        return (
            f"The unit {quoted} is known, but gives values that no patient can have. Ask the laboratory whether "
            "the results are really in that unit."
        )
    if unit and unit_key(unit) in WORDS["inconvertible"]:
        return f"The unit {quoted} measures another quantity, so such results can only be left out."
    return f"Give the factor to {analyte.unit} under {table}, as in {quoted} = FACTOR."


def _suggest(
    table: str, analyte: Analyte, mapped: list[Result], alike: list[_Lookalike], findings: Findings
) -> None:
    """The codes that may be this analyte, and the factors that they and the mapped ones lack."""
    sure, unsure, seen = [*mapped], list[Result](), set(WORDS["inconvertible"])
    for code, results, objection in alike:
        if are_alike(results) or (results and not mapped):
            why = f", but {objection}." if objection else "; its unit and values fit."
            why = f"Called {code.name or code.token}{why}"
            findings.suggest(table, "codes", [code.token], why, is_sure=not objection)
            (unsure if objection else sure).extend(results)
    for results in (sure, unsure):
        unknown = grouped((unit_key(result.unit or ""), result) for result in results if not result.is_known)
        for in_unit in (unknown[key] for key in sorted(unknown.keys() - seen)):
            unit, why = literal(in_unit[0].unit or ""), _about_unit(analyte, in_unit, values_of(mapped))
            is_sure = results is sure and are_alike(in_unit)
            findings.suggest(f"{table}.units", unit, in_unit[0].factor, why, is_sure)
        seen.update(unknown)


def _about_unit(analyte: Analyte, results: list[Result], usual: list[float]) -> str:
    if results[0].factor:
        possible = share_of(result.value is not None for result in results)
        return f"To {analyte.unit}, by the units' prefixes; {possible} of the values are then possible."
    why = f"Ask the laboratory whether this converts to {analyte.unit}, and by what factor."
    why = why if results[0].unit else f"For results with no unit. {why}"
    middle = median(result.number for result in results)
    if usual and middle > 0 and 1 / 2 < median(usual) / middle < 2:
        why += " As they stand, the numbers are like those in known units."
    return why
