"""Sets of codes: how they match a coding, and how a server is asked for them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import StringConstraints

MARKS = ("+", "†", "*", "!")
_IGNORED = str.maketrans("", "", "." + "".join(MARKS))
_LOINC_SHAPE = re.compile(r"\d{1,7}-\d")
_GERMAN = re.compile(r"icd.?10.?gm", re.IGNORECASE)
_AMERICAN = re.compile(r"icd.?(10|9).?cm|2\.16\.840\.1\.113883\.6\.(90|103)$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+|\?")
_CODE = re.compile(r"[A-Z]?\d[0-9A-Z]")
_ATTACHED = re.compile(r"([A-Z]\d{2,4})([A-Z]+)")
_USUAL_MARK = re.compile(r"[A-Z]\d{4}([AGVZ][LRB]?|[LRB][AGVZ]?)|[A-Z]\d{3}[GV][LRB]?")
_SIDE = str.maketrans("", "", "LRB")

_NAMES_OF_SYSTEMS = (
    ("http://snomed.info/sct", "urn:oid:2.16.840.1.113883.6.96"),
    ("http://loinc.org", "urn:oid:2.16.840.1.113883.6.1"),
    ("http://www.nlm.nih.gov/research/umls/rxnorm", "urn:oid:2.16.840.1.113883.6.88"),
    ("http://hl7.org/fhir/sid/ndc", "urn:oid:2.16.840.1.113883.6.69"),
    ("http://hl7.org/fhir/sid/cvx", "urn:oid:2.16.840.1.113883.12.292"),
    ("http://www.whocc.no/atc", "urn:oid:2.16.840.1.113883.6.73"),
    ("http://www.ama-assn.org/go/cpt", "urn:oid:2.16.840.1.113883.6.12"),
    ("http://www.cms.gov/Medicare/Coding/ICD10", "urn:oid:2.16.840.1.113883.6.4"),
    ("http://hl7.org/fhir/sid/icd-10", "urn:oid:2.16.840.1.113883.6.3"),
    ("http://hl7.org/fhir/sid/icd-10-cm", "urn:oid:2.16.840.1.113883.6.90"),
    (
        "http://hl7.org/fhir/sid/icd-9-cm",
        "urn:oid:2.16.840.1.113883.6.103",
        "urn:oid:2.16.840.1.113883.6.104",
    ),
    ("http://fhir.de/CodeSystem/bfarm/ops", "http://fhir.de/CodeSystem/dimdi/ops"),
)
"""One code system can be named by its address, by its OID, or by an address that it used to have."""
_OTHER_NAMES = {name: names for names in _NAMES_OF_SYSTEMS for name in names}

IcdPrefix = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][0-9][0-9A-Za-z](\.?[0-9A-Za-z]{1,4})?$")]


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
    return tuple(each for each in marks if each[1])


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

    def __or__(self, other: "CodeSet") -> "CodeSet":
        return CodeSet(
            self.prefixes | other.prefixes,
            self.exact | other.exact,
            self.extra_spellings | other.extra_spellings,
            self.whole_systems | other.whole_systems,
        )

    def __bool__(self) -> bool:
        return bool(self.prefixes or self.exact or self.whole_systems)

    @property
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
            (system, each[:length]) in self.prefixes for each in icd_codes(code) for length in range(1, 8)
        )

    def mentioned_in(self, text: str) -> bool:
        """Whether the text would match in some system: the test for a coding too malformed to read."""
        systems = {system for system, _ in self.prefixes | self.exact}
        return any(self.matches(system, text) for system in systems)
