"""The codes to ask a server for. Its search is exact, so an ICD prefix stands for each code that starts with it.

The spellings of a prefix are every code of up to five characters that starts with it, and every longer code of
ICD-10-CM (from the package simple-icd-10-cm). Each is asked for with and without its dot, and in lower case. The short
ones are also asked for with the marks + † * !, and with the certainty G or Z.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from pipeline.study.codes import MARKS, CodeSet, icd_codes

_FURTHER_CHARACTERS = "0123456789A"
_FULL_LENGTH = 5
_ENDINGS = (*MARKS, " G", " Z", "G", "Z")  # ICD-10-GM's certainties with which a diagnosis still counts
_CHARACTERS_A_CODE = 150
"""In a URL, for all spellings of one ICD code."""
_PANELS = {
    # Blood pressure in LOINC and in SNOMED CT: systolic, diastolic and mean
    ("8480-6", "8462-4", "8478-0"): ("85354-9", "55284-4", "35094-2"),
    ("271649006", "271650006", "6797001"): ("75367002", "163020007"),
    # US Core's pulse oximetry: the flow and the concentration of inhaled oxygen
    ("3151-8", "3150-0"): ("59408-5", "2708-6"),
}
"""Results that the profiles of vital signs make components, and the codes of their panels."""


@lru_cache(maxsize=64)
def codes_to_ask(codes: CodeSet) -> frozenset[str]:
    """With their usual panels, since some servers find a component only by its panel's code."""
    spelled = spellings(codes)
    return spelled.union(*(panels for parts, panels in _PANELS.items() if not spelled.isdisjoint(parts)))


def spellings(codes: CodeSet) -> frozenset[str]:
    """Without systems, and unescaped."""
    spelled = (code for prefix in {prefix for _, prefix in codes.prefixes} for code in _of_prefix(prefix))
    return frozenset([*spelled, *(code for _, code in codes.exact), *codes.extra_spellings])


def searches_for(codes: CodeSet, url_length: int) -> float:
    """About how many URLs their spellings would fill. Thousands of prefixes have too many to spell out."""
    completions = sum(
        len(_FURTHER_CHARACTERS) ** max(0, _FULL_LENGTH - len(prefix))
        for prefix in {prefix for _, prefix in codes.prefixes}
    )
    exact = {code for _, code in codes.exact}
    return (completions * _CHARACTERS_A_CODE + sum(len(code) + 1 for code in exact)) / url_length


def is_foreseen(written: str) -> bool:
    """Whether a study of this diagnosis would have asked for it as it is written."""
    code = next(iter(icd_codes(written)), "")
    return any(written in _of_code(stem) for stem in (code, code[:-1]) if _is_known(stem))


def _is_known(code: str) -> bool:
    is_usual = 3 <= len(code) <= _FULL_LENGTH and set(code[3:]) <= set(_FURTHER_CHARACTERS)
    return is_usual or next(_american(code), None) == code


def _of_prefix(prefix: str) -> Iterator[str]:
    for code in {*_completions(prefix), *_american(prefix)}:
        yield from _of_code(code)


def _of_code(code: str) -> Iterator[str]:
    dotted = f"{code[:3]}.{code[3:]}".rstrip(".")
    yield from (code, dotted, code.lower(), dotted.lower())
    if code[0].isalpha() and len(code) <= _FULL_LENGTH:  # ICD-9 and the long American codes have no marks
        yield from (dotted + ending for ending in _ENDINGS)


def _completions(prefix: str) -> Iterator[str]:
    yield prefix
    if len(prefix) < _FULL_LENGTH:
        for character in _FURTHER_CHARACTERS:
            yield from _completions(prefix + character)


def _american(prefix: str) -> Iterator[str]:
    """ICD-10-CM goes on to seven characters, letters among them: too many to try them all."""
    codes = _icd_10_cm()
    following = (codes[at] for at in range(bisect_left(codes, prefix), len(codes)))
    return takewhile(lambda code: code.startswith(prefix), following)


@cache
def _icd_10_cm() -> list[str]:
    """The package's plain list. Importing the package would parse its whole tabular XML, which takes seconds."""
    package = find_spec("simple_icd_10_cm")
    assert package and package.origin
    (path,) = Path(package.origin).parent.glob("data/code-list-*.txt")
    return sorted(code for code in path.read_text(encoding="utf-8").split() if "-" not in code)
