"""Keeps another server's `…/Patient/123` from being read as this hospital's patient 123.

A server knows its own address. Files do not, so there an address counts as the hospital's for a patient whose
Encounters all use it. Where several patients would be decided by a guess, the site has to say.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from pipeline.errors import CohortError
from pipeline.fhir.rows.malformed import named
from pipeline.study.base import Study

Bases = dict[tuple[str, str | None], int]
"""How many resources name a patient's key under an address, which is None for this hospital's."""
_NO_COINCIDENCE = 3


def foreign_references(
    type: str, used: Bases, study: Study, is_home_known: bool, at_stays: Callable[[frozenset[str]], Bases]
) -> list[tuple[str, str]]:
    """The pairs of key and address, among those `used` in one answer, that are not taken as this hospital's patients.

    `at_stays` gives those that the Encounters of some patients use.
    """
    abroad = sorted((key, base) for key, base in used if base)
    if abroad and not is_home_known:
        of_stays = _by_patient(at_stays(frozenset(key for key, _ in abroad)))
        abroad = [(key, base) for key, base in abroad if of_stays[key] - {base}]
    if abroad and not study.mapping.own_bases:
        patients, bases = {key for key, _ in abroad}, _by_patient(used)
        alone = {key for key in patients if len(bases[key]) == 1}
        if not is_home_known and type == "Observation" and len(alone) == len(patients) >= _NO_COINCIDENCE:
            return []  # a stranger's results would not fill these very patients' gaps, at the right time
        if len(alone if is_home_known else patients) >= _NO_COINCIDENCE:
            raise _ambiguous(type, min(base for _, base in abroad))
    return abroad


def _by_patient(pairs: Iterable[tuple[str, str | None]]) -> defaultdict[str, set[str | None]]:
    bases = defaultdict(set)
    for key, base in pairs:
        bases[key].add(base)
    return bases


def _ambiguous(type: str, base: str) -> CohortError:
    return CohortError(
        f"Some {type}s name their patient by an absolute reference to {named(base)}, which may be this hospital's "
        "server or another, whose ids mean other people. List this hospital's addresses under [mapping], as in "
        'own_bases = ["https://fhir.example.org/fhir"]. References to any other are then not read.'
    )
