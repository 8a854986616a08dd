"""Sets of codes: how they match a coding, and how a server is asked for them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import ascii_uppercase
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from pipeline.study.section import Text

MARKS = ("+", "†", "*", "!")
_IGNORED = str.maketrans("", "", "." + "".join(MARKS))
_LOINC_SHAPE = re.compile(r"\d{1,7}-\d")
_GERMAN = re.compile(r"icd.?10.?gm", re.IGNORECASE)
_AMERICAN = re.compile(r"icd.?(10|9).?cm|2\.16\.840\.1\.113883\.6\.(90|103)$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+|\?")
_LETTERS_OR_DIGITS = re.compile(r"[^\W\d_]+|\d+")
_CODE = re.compile(r"[A-Z]?\d[0-9A-Z]")
_ATTACHED = re.compile(r"([A-Z]\d{2,4})([A-Z]+)")
_USUAL_MARK = re.compile(r"[A-Z]\d{4}([AGVZ][LRB]?|[LRB][AGVZ]?)|[A-Z]\d{3}[GV][LRB]?")
_SIDE = str.maketrans("", "", "LRB")

_OID = "urn:oid:2.16.840.1.113883"
SYSTEMS = {
    "snomed": ("http://snomed.info/sct", f"{_OID}.6.96"),
    "loinc": ("http://loinc.org", f"{_OID}.6.1"),
    "rxnorm": ("http://www.nlm.nih.gov/research/umls/rxnorm", f"{_OID}.6.88"),
    "ndc": ("http://hl7.org/fhir/sid/ndc", f"{_OID}.6.69"),
    "cvx": ("http://hl7.org/fhir/sid/cvx", f"{_OID}.12.292"),
    "cpt": ("http://www.ama-assn.org/go/cpt", f"{_OID}.6.12"),
    "atc": ("http://www.whocc.no/atc", f"{_OID}.6.73"),
    "icd10": ("http://hl7.org/fhir/sid/icd-10", f"{_OID}.6.3"),
    "icd9": ("http://hl7.org/fhir/sid/icd-9-cm", f"{_OID}.6.103", f"{_OID}.6.104"),
    "icd10pcs": ("http://www.cms.gov/Medicare/Coding/ICD10", f"{_OID}.6.4"),
    "ops": ("http://fhir.de/CodeSystem/bfarm/ops", "http://fhir.de/CodeSystem/dimdi/ops"),
}
"""By its short name, each way to name a code system: its address, its OID, or an address that it used to have."""
_OTHER_NAMES = {
    name: names
    for names in (*SYSTEMS.values(), ("http://hl7.org/fhir/sid/icd-10-cm", f"{_OID}.6.90"))
    for name in names
}
_FAMILIES = {
    "icd10": re.compile(r"/icd-10(-cm|-gm)?$|113883\.6\.(3|90)$"),
    "atc": re.compile(r"(whocc\.no|bfarm|dimdi)/atc$|113883\.6\.73$"),
    **{
        name: re.compile("|".join(f"{re.escape(one)}$" for one in SYSTEMS[name]))
        for name in ("icd9", "icd10pcs", "ops")
    },
}
"""The systems in which a code stands for all that begin with it."""
_DOTS = {"icd10": (3,), "icd9": (2, 3, 4), "ops": (5,)}
"""Where a code may have its dot."""
_PREFIX = r"[A-Za-z0-9][0-9][0-9A-Za-z](\.?[0-9A-Za-z]{1,4})?"
_RANGE = re.compile(r"([A-Z]?)(\d\d(?:\.?\d){0,3})\s*[-–]\s*([A-Z]?)(\d\d(?:\.?\d){0,3})")
_NO_CODES = {
    r"(<<?|\^)\s*\d{6,}.*": "is an expression of SNOMED CT. Send a ValueSet with the filter is-a to a terminology "
    "server's POST [base]/ValueSet/$expand, save the answer as a file, and name that under lists",
    r"\d{6,}\s*\|.*\|": "is a concept with its term. Write http://snomed.info/sct|CODE",
    r"(https?://|urn:oid:)[^|]*|.*/ValueSet/.*": "is an address. Write a code as system|code. For a ValueSet, save "
    "what GET [base]/ValueSet/$expand?url=ADDRESS gives as a file, and name that under lists",
    r"(.*\|)?([A-Z]\d\d[*]|([A-Z]\d\d|\d{3})(\.\d*)?(%|\.[*xX-]+)|[A-Z]\d\d[.\d]*\s*[-–]\s*[A-Z]\d\d[.\d]*)": "is a "
    'pattern. Every code under icd10 or icd9 is a prefix, and can be a range, as in icd10 = ["E11", "I60-I64"]',
    r"(.*\|)?[A-Z]?\d[\d.-]+([,;] ?[A-Z]?\d[\d.-]+)+": 'is several codes. Give each its own quotes: ["A", "B"]',
}
_NO_CODE = re.compile("|".join(_NO_CODES))


def require_code(token: str) -> str:
    """Refuses what people write for a set of codes, which would match nothing. Raises ValueError."""
    if _NO_CODE.fullmatch(start := token[:300]):
        problem = next(problem for pattern, problem in _NO_CODES.items() if re.fullmatch(pattern, start))
        raise ValueError(f"{token[:80]} {problem}")
    return token


def family_of(system: str) -> str | None:
    return next((name for name, pattern in _FAMILIES.items() if pattern.search(system)), None)


def expanded_range(text: str) -> list[str]:
    """The prefixes in a range of ICD codes, such as E10-E14; any other text alone. Raises ValueError.

    A range that has all ten of C70 to C79 also has the American C7A and C7B.
    """
    if not (ends := _RANGE.fullmatch(text.strip().upper())):
        return [text]
    first_letter, first, last_letter, last = (part.replace(".", "") for part in ends.groups())
    last_letter, digits = last_letter or first_letter, max(len(first), len(last))
    lowest, highest = first_letter + first.ljust(digits, "0"), last_letter + last.ljust(digits, "9")
    if lowest > highest:
        raise ValueError(f"the range {text} is empty. Write its lower end first, as in E10-E14")
    if bool(first_letter) != bool(last_letter) or min(len(first_letter + first), len(last_letter + last)) < 3:
        raise ValueError(f"the ends of the range {text} are not codes of one kind. Example: E10-E14")

    def within(prefix: str) -> list[str]:
        begins, ends = prefix.ljust(len(lowest), "0"), prefix.ljust(len(lowest), "9")
        if ends < lowest or begins > highest:
            return []
        is_whole = lowest <= begins and ends <= highest
        if is_whole and len(prefix) >= 3:
            return [f"{prefix[:3]}.{prefix[3:]}".rstrip(".")]
        lettered = (
            [prefix + letter for letter in "AB"] if is_whole and first_letter and len(prefix) == 2 else []
        )
        return [*(code for digit in "0123456789" for code in within(prefix + digit)), *lettered]

    return [code for start in (ascii_uppercase if first_letter else [""]) for code in within(start)]


def _with_ranges(written: object) -> object:
    if not isinstance(written, list | tuple):
        return written
    return [code for text in written for code in (expanded_range(text) if isinstance(text, str) else [text])]


IcdPrefixes = Annotated[
    tuple[Annotated[str, StringConstraints(pattern=f"^{_PREFIX}$")], ...], BeforeValidator(_with_ranges)
]
Code = Annotated[Text, AfterValidator(require_code)]


def as_words(text: str) -> str:
    """In lower case, with a blank on each side of each word, so that `in` finds whole words."""
    return f" {' '.join(_LETTERS_OR_DIGITS.findall(text.casefold()))} "


def _require_words(text: str) -> str:
    if not as_words(text).strip() or "*" in text or re.search(r"^%|[a-z]%", text):
        raise ValueError('a name is one or more whole words, with no wildcard, as in "eye drops"')
    return text


Words = Annotated[Text, AfterValidator(_require_words)]


@lru_cache(maxsize=2**16)
def icd_codes(text: str) -> tuple[str, ...]:
    """The codes in a coding's `code`, in upper case and without dots or marks."""
    return tuple(text.upper().translate(_IGNORED).split())


@lru_cache(maxsize=2**12)
def certainty_marks(system: str | None, text: str) -> tuple[tuple[str, str], ...]:
    """Each code in `text` that has a mark, such as the A (ruled out) of "C92.00 A", and that mark.

    Any word that is no code is a mark of the code before it, or else of the first. The letters for the side of the
    body are none. In ICD-10-CM a last letter is part of the code. In a system that may be either, a letter with
    nothing before it is a mark only where no American code has it.
    """
    words, is_german = _WORD.findall(" ".join(icd_codes(text))), _GERMAN.search(system or "")
    code, marks = next(filter(_CODE.match, words), ""), []
    for word in words:
        attached = not _AMERICAN.search(system or "") and _ATTACHED.fullmatch(word)
        if attached and (is_german or _USUAL_MARK.fullmatch(word)):
            code, word = attached.groups()
        elif _CODE.match(word):
            code, word = word, ""
        marks.append((code, word.translate(_SIDE) if len(word) <= 2 else word))
    return tuple(mark for mark in marks if mark[1])


@dataclass(frozen=True)
class CodeSet:
    """ICD prefixes and exact codes, each with its system: "" stands for none, and None for any."""

    prefixes: frozenset[tuple[str, str]] = frozenset()
    exact: frozenset[tuple[str | None, str]] = frozenset()
    extra_spellings: frozenset[str] = frozenset()
    whole_systems: frozenset[str | None] = frozenset()
    """Every code of these matches. No server is asked for such a set."""

    @classmethod
    def of_prefixes(cls, prefixes: Iterable[str], systems: Iterable[str]) -> "CodeSet":
        """ICD prefixes in the given systems. A coding with no system counts too."""
        codes = [code for prefix in prefixes for code in icd_codes(prefix)]
        return cls(prefixes=frozenset((system, code) for system in (*systems, "") for code in codes))

    @classmethod
    def of_tokens(cls, tokens: Iterable[str], loinc_systems: Iterable[str] = ()) -> "CodeSet":
        """Codes written `system|code`. A bare code is LOINC if it has that shape, and else in any system."""
        exact: set[tuple[str | None, str]] = set()
        for token in tokens:
            system, bar, code = token.partition("|")
            if bar:
                exact.update((name, code) for name in _OTHER_NAMES.get(system, [system]))
            elif loinc_systems and _LOINC_SHAPE.fullmatch(token):
                exact.update((system, token) for system in (*loinc_systems, ""))
            else:
                exact.add((None, token))
        return cls(exact=frozenset(exact))

    @classmethod
    def of_lists(cls, listed: Iterable[tuple[str, str]], families: Mapping[str, Iterable[str]]) -> "CodeSet":
        """Of systems and codes. In a family, a code stands for all that begin with it, unless the list itself chooses
        among those. `families` has the site's systems for each.
        """
        listed = sorted(listed)
        tokens, prefixes = list[str](), set[tuple[str, str]]()
        for (system, code), following in zip(listed, [*listed[1:], ("", "")], strict=False):
            if system not in families:
                tokens.append(f"{system}|{code}")
            elif following[0] == system and following[1].startswith(code):
                dotted = (f"{code[:place]}.{code[place:]}".rstrip(".") for place in _DOTS.get(system, ()))
                tokens += (
                    f"{address}|{written}" for written in (code, *dotted) for address in families[system]
                )
            else:
                prefixes.update((address, code) for address in families[system])
        return cls.of_tokens(tokens) | cls(prefixes=frozenset(prefixes))

    def __or__(self, other: "CodeSet") -> "CodeSet":
        return CodeSet(
            self.prefixes | other.prefixes,
            self.exact | other.exact,
            self.extra_spellings | other.extra_spellings,
            self.whole_systems | other.whole_systems,
        )

    def __bool__(self) -> bool:
        return bool(self.prefixes or self.exact or self.whole_systems)

    @cached_property
    def systems(self) -> "CodeSet":
        """Any code at all in the systems of these."""
        return CodeSet(whole_systems=frozenset(system for system, _ in self.prefixes | self.exact))

    def matches(self, system: str | None, code: str | None) -> bool:
        if not code:
            return False
        system = system or ""
        if (system, code) in self.exact or (None, code) in self.exact:
            return True
        if self.whole_systems and not self.whole_systems.isdisjoint((system, None)):
            return True
        return bool(self.prefixes) and any(
            (system, written[:length]) in self.prefixes
            for written in icd_codes(code)
            for length in range(1, 9)
        )

    def mentioned_in(self, text: str) -> bool:
        """Whether the text would match in some system: the test for a coding too malformed to read."""
        return any(self.matches(system, text) for system in self.systems.whole_systems)
