"""Unmapped codes that look like one of the study's analytes."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from pipeline.study.analytes import Analyte
from pipeline.tasks.doctor.results import Result, are_plausible, results_of, values_of
from pipeline.tasks.doctor.sample import Observation
from pipeline.tasks.doctor.words import vocabulary, words_of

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
        own = (coding.display for each in self.observations for coding in each.code.coding)
        return set(filter(None, own)) or {each.code.text for each in self.observations if each.code.text}


class Lookalike(NamedTuple):
    code: LocalCode
    results: list[Result]
    doubt: str | None


def lookalikes(analyte: Analyte, codes: list[LocalCode], mapped: list[Result]) -> list[Lookalike]:
    """At most one is without doubt: two codes of one name may be two specimens."""
    own = {code for _, code in analyte.codes.exact}
    lists = [names for loinc, names in vocabulary()["names"].items() if loinc in own]
    names = [words_of(name) for each in lists or [[analyte.title, analyte.name]] for name in each]
    found = list(_resembling(analyte, codes, names, values_of(mapped)))
    if sum(each.doubt is None for each in found) > 1:
        found = [each._replace(doubt=each.doubt or "another code is as like it") for each in found]
    return sorted(found, key=lambda each: not are_plausible(each.results))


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
            units = words_of(*(each.unit for each in results))
            rest = in_name.difference(*names, units, words_of(vocabulary()["neutral"]))
            is_plain = any(name <= in_name for name in names) and not rest
            is_plain = is_plain and in_code.isdisjoint(words_of(vocabulary()["elsewhere"]))
            unchecked = None if analyte.unit or analyte.detected else "the study gives no unit to check it by"
            yield Lookalike(code, results, _doubt(code, is_plain, results, usual) or unchecked)


def _is_within(name: frozenset[str], words: frozenset[str]) -> bool:
    return all(
        part in words or (len(part) >= _WITHIN_A_WORD and any(part in word for word in words))
        for part in name
    )


def _doubt(code: LocalCode, is_plain: bool, results: list[Result], usual: list[float]) -> str | None:
    if not results:
        return "it has no numbers"
    if not any(each.factor for each in results):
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
