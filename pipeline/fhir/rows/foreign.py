"""Keeps another server's `…/Patient/123` from being read as this hospital's patient 123.

A server knows its own address. Files do not, so there an address counts as the hospital's for a patient whose
Encounters all use it. Where several patients would be decided by a guess, the site has to say.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from pipeline.errors import CohortError
from pipeline.fhir.references import Reference, base_of, key_of, same_base
from pipeline.fhir.rows.doubts import named
from pipeline.fhir.rows.malformed import Remains
from pipeline.fhir.source import Resource
from pipeline.study.base import Study

_NO_COINCIDENCE = 3


def foreign_resources(
    type: str,
    resources: list[Resource],
    study: Study,
    source_bases: Collection[str],
    encounters_of: Callable[[frozenset[str]], list[Resource]],
    others_of: Callable[[frozenset[str]], list[Resource]],
) -> dict[str, str]:
    """By id, the base of each resource that is not taken as this hospital's.

    `others_of` gives those of some patients' resources that belong to the same answer, and are not in `resources`.
    """
    home = {*source_bases, *map(same_base, study.mapping.own_bases)}
    abroad = named_abroad(resources, home)
    if abroad and not home:
        at_stays = _bases_by_patient(encounters_of(frozenset(key for key, _ in abroad.values())), home)
        abroad = {id: (key, base) for id, (key, base) in abroad.items() if at_stays[key] - {base}}
    if abroad and not study.mapping.own_bases:
        patients = {key for key, _ in abroad.values()}
        bases = _bases_by_patient([*resources, *others_of(frozenset(patients))], home)
        alone = {key for key in patients if len(bases[key]) == 1}
        if not home and type == "Observation" and len(alone) == len(patients) >= _NO_COINCIDENCE:
            return {}  # a stranger's results would not fill these very patients' gaps, at the right time
        if len(alone if home else patients) >= _NO_COINCIDENCE:
            raise _ambiguous(type, min(str(base) for _, base in abroad.values()))
    return {id: str(base) for id, (_, base) in abroad.items()}


def named_abroad(resources: list[Resource], home: Collection[str]) -> dict[str, tuple[str, str | None]]:
    """By id, the patient and base of those that name their patient under another address than these."""
    absolute = (each for each in resources if b"/Patient" in each.json)
    return {id: subject for id, subject in _subjects(absolute, home) if subject[1]}


def _subjects(
    resources: Iterable[Resource], home: Collection[str]
) -> Iterable[tuple[str, tuple[str, str | None]]]:
    """Each one's id, with its patient and the base that names them: None for this hospital's."""
    for each in resources:
        subject = Remains(each).get("subject", Reference)
        if key := key_of(subject, "Patient"):
            yield each.id, (key, None if (base := base_of(subject)) in home else base)


def _bases_by_patient(
    resources: Iterable[Resource], home: Collection[str]
) -> defaultdict[str, set[str | None]]:
    bases = defaultdict(set)
    for _, (key, base) in _subjects(resources, home):
        bases[key].add(base)
    return bases


def _ambiguous(type: str, base: str) -> CohortError:
    return CohortError(
        f"Some {type}s name their patient by an absolute reference to {named(base)}, which may be this hospital's "
        "server or another, whose ids mean other people. List this hospital's addresses under [mapping], as in "
        'own_bases = ["https://fhir.example.org/fhir"]. References to any other are then not read.'
    )
