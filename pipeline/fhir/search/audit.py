"""Looks for what a request should have found, in ways that the request itself does not use.

A count shows that paging lost nothing. It cannot show that a search finds what it should, because a search that misses
versioned references counts too few as well. So each read comes with probes, which are small searches:

    by patient          all resources with the study's codes, if there are at most `CENSUS`. Otherwise `PATIENTS`
                        patients: under their identifiers, under versioned and absolute references, in their window
                        with no patient, and with no date or no code. Also the first and the latest resources, and
                        those with no subject
    by id, identifier   one by one, some of those that were not found
    by code or class    the first and the latest of the type, for spellings that would not have been asked for
    by link             Patients that have a link, or else all Patients of a small server

What they turn up is known to exist, so `proof` can test the request's own searches on it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from math import inf
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.matching import component_codes, contained_in, elements_of, matcher, own_keys, patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.fhir.resources import KINDS
from pipeline.fhir.rows.malformed import other_version
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.complete import may_be_a_cap
from pipeline.fhir.search.plan import FEW_SEARCHES, Planner
from pipeline.fhir.search.proof import ELEMENTS
from pipeline.fhir.search.query import READ, Query, escaped, scatter
from pipeline.fhir.search.refresh import SMALL_SERVER
from pipeline.fhir.search.spellings import codes_to_ask, searches_for
from pipeline.fhir.search.storage import ResourceSet
from pipeline.fhir.search.strategy import BY_ID, LEFT_OUT, narrowed, takes_values
from pipeline.fhir.source import CONTAINERS, Audit, Expectation, Request
from pipeline.study.codes import CodeSet

CENSUS = 2000
"""Up to this many resources, all of them are looked at."""
PATIENTS = 120
"""Half are those who lack most, and the rest are drawn from everyone."""
_IN_THEIR_WINDOW, _ALONE, _KEYS = 15, 3, 60
"""How many patients or keys get a probe of their own."""
_PAGE, _FEW = 200, 20
_VERSIONED = [f"Patient/{{}}/_history/{version}" for version in (1, 2, 3)]
_SAFE_URL = 2000
"""A probe that is refused is not tried again, so none is longer than this."""
_COMMON = 0.05
"""The share of patients that a fault touches, for which the chance of missing it is stated."""
_NEVER_SHOWN = "only what the server neither counts nor sends"


class Probe(NamedTuple):
    query: Query
    most: int = _PAGE


Lacking = dict[str, list[CodeSet | None]]
"""What each patient has none of: an expected set of codes, or with no such sets any resource at all."""


class Auditor:
    def __init__(self, planner: Planner, is_small_server: bool) -> None:
        self._planner, self._server, self._strategies = planner, planner.server, planner.strategies
        self._request = request = planner.request
        self._is_small_server, self._expects = is_small_server, request.expects or Expectation()
        needed = (*ELEMENTS, KINDS[request.type].patient)
        self._base = planner.base(tuple(name for name in request.elements or () if name in needed) or None)
        self._uncoded = [] if request.codes is None else [Probe(replace(self._base, elements=None), _FEW)]
        """Goes with the other probes, since they may share a code search that finds nothing."""

    def prefetch(self) -> None:
        """Sends the probes that depend neither on the answer nor on who the patients are."""
        request, size = self._request, None
        if request.patients is not None:
            probes = self._survey(self._with_codes(request.codes))[0]
        else:
            probes = [] if request.keys is not None else self._across_patients()[0]
        if self._is_small_server and request.is_across_patients:
            size = self._server.size(Query(request.type))
        self._send([*self._for_containers(size or CENSUS, {}), *probes, *self._uncoded])

    def audit(self, answer: ResourceSet) -> tuple[list[Entry], int, Audit]:
        """What the probes found, how many resources that meet the request lie inside others, and the account."""
        request, lacking = self._request, self._lacking(answer)
        if request.patients is not None:
            probes, audit = self._for_patients(answer, lacking)
        elif request.keys is not None:
            probes, audit = self._for_keys(request.keys, answer)
        else:
            probes, audit = self._across_patients()
        containers = self._for_containers(len(answer), lacking)
        results, outers = self._server.pool.map(self._send, ([*probes, *self._uncoded], containers))
        entries = _entries(results)
        versions = (other_version(request.type, entry.json) for entry in entries)
        if version := next(filter(None, versions), None):
            raise CohortError(f"The server's resources are {version}. Give its R4 address: only R4 is read.")
        if refused := results.count(None):
            method = f"{audit.method}; {refused} of {len(results)} such searches were refused"
            audit = audit._replace(method=method)
        if results and refused == len(results):
            audit = audit._replace(could_miss="whatever the server's own search misses")
        return entries, self._contained(_entries(outers)), audit

    def _described(self, method: str, could_miss: str) -> Audit:
        return Audit(self._request.type, method, could_miss)

    # The probes for each kind of request

    def _across_patients(self) -> tuple[list[Probe], Audit]:
        request = self._request
        if request.linked_to is not None:
            return self._for_links()
        criteria = {"code": request.codes, "class": request.classes}
        if all(values is None or takes_values(self._strategies[name]) for name, values in criteria.items()):
            return self._survey(self._base)
        return [], self._described("the whole type was read, and filtered here", _NEVER_SHOWN)

    def _survey(self, query: Query, census: int = 0) -> tuple[list[Probe], Audit]:
        """All that a wider search matches, if that is little; else its first and its latest."""
        is_countable = self._is_small_server and len(self._planner.fitted(query)) == 1
        count, census = self._server.size(query) if is_countable else None, max(census, CENSUS)
        if count is not None and count <= census:
            probes = [Probe(query, census + 1)]
            if len(_entries(self._send(probes))) >= count:
                capped = "what lies past a cap, if the server has one"
                method = f"all {count:,} of a wider search were looked at"
                return probes, self._described(method, capped if may_be_a_cap(count) else _NEVER_SHOWN)
        method = f"up to {2 * _PAGE} of a wider search, the first and the latest, were looked at"
        could_miss = "resources that are written, or coded, in a form that none of those has"
        return [Probe(query), Probe(query.latest_first())], self._described(method, could_miss)

    def _for_keys(self, keys: frozenset[str], answer: ResourceSet) -> tuple[list[Probe], Audit]:
        absent = _absent(keys, answer)
        probes = self._one_by_one(absent)
        probes += [Probe(narrowed(self._base, "_id", [k])) for k in absent[:_ALONE] if not is_identifier(k)]
        if len(absent) == len(keys) or any(map(is_identifier, absent)):
            probes += self._survey(self._base)[0]
        asked = min(len(absent), _KEYS)
        method = f"{asked:,} of the {len(absent):,} that were not found were asked for one by one"
        return probes, self._described(method, _NEVER_SHOWN if asked == len(absent) else _chance(asked))

    def _for_links(self) -> tuple[list[Probe], Audit]:
        (unlinked,) = self._send([Probe(self._base.where("link:missing", ["true"]), 1)])
        if not unlinked or b'"link"' in unlinked[0].json:
            return self._survey(self._base, SMALL_SERVER)
        method = f"up to {_PAGE} Patients that have a link were looked at"
        could_miss = "links that are written in a form that none of those has"
        return [Probe(self._base.where("link:missing", ["false"]))], self._described(method, could_miss)

    def _for_patients(self, answer: ResourceSet, lacking: Lacking) -> tuple[list[Probe], Audit]:
        request, keys_of = self._request, self._keys_by_patient
        neediest = sorted(lacking, key=lambda id: (-len(lacking[id]), scatter(id)))[: PATIENTS // 2]
        drawn = sorted(keys_of.keys() - set(neediest), key=scatter)[: PATIENTS - len(neediest)]
        sample, coded = [*neediest, *drawn], self._with_codes(request.codes)
        probes = self._one_by_one(_absent(self._expects.keys, answer))
        probes += [probe for patient in neediest[:_ALONE] for probe in self._alone(keys_of[patient][0])]
        survey, audit = self._survey(coded)
        probes += survey
        if audit.could_miss == _NEVER_SHOWN:
            return probes, audit
        probes.append(Probe(coded.where("subject:missing", ["true"])))
        if request.windows:
            for patient in sample[:_IN_THEIR_WINDOW]:
                codes = lacking[patient][0] if patient in lacking else request.codes
                probes.append(Probe(self._with_codes(codes).during(request.windows[keys_of[patient][0]])))
            if ids := [key for patient in neediest for key in keys_of[patient] if not is_identifier(key)]:
                probes.append(Probe(narrowed(coded, self._strategies[BY_ID], ids)))
        # The probes by other names wait for each other, so those so far go meanwhile.
        self._server.pool.prefetch(partial(self._send, [*probes, *self._uncoded]))
        probes += self._by_other_names(coded, [key for patient in sample for key in keys_of[patient]])
        method = (
            f"{len(sample):,} of {len(keys_of):,} patients, those who lack most among them, were looked for under "
            f"their other names, and {audit.method}"
        )
        could_miss = "references in a form that the sample does not have and that cannot be asked for"
        if len(sample) < len(keys_of):
            could_miss += f"; {_chance(len(drawn))}"
        return probes, self._described(method, could_miss)

    @cached_property
    def _keys_by_patient(self) -> dict[str, list[str]]:
        """Ids come first."""
        keys = defaultdict(list)
        for key in sorted(self._request.patients or (), key=lambda key: (is_identifier(key), key)):
            keys[self._expects.owners.get(key, key)].append(key)
        return dict(keys)

    def _lacking(self, answer: ResourceSet) -> Lacking:
        type, owners = self._request.type, self._expects.owners
        needs: list[CodeSet | None] = [*self._expects.codes] or [self._request.codes]
        tests = [matcher(Request("", type, codes)) for codes in needs]
        patients_of = cache(lambda subject: [owners.get(key, key) for key in patient_keys(subject)])
        met_by_codes, met = dict[object, list[int]](), defaultdict[str, set[int]](set)
        for resource in answer if self._keys_by_patient else ():
            elements = elements_of(resource.json, type)
            if (codes := (bytes(elements.code), *component_codes(elements.component))) not in met_by_codes:
                met_by_codes[codes] = [n for n, test in enumerate(tests) if test(elements)]
            for patient in patients_of(bytes(elements.subject)):
                met[patient].update(met_by_codes[codes])
        return {
            patient: [codes for n, codes in enumerate(needs) if n not in met[patient]]
            for patient in self._keys_by_patient
            if len(met[patient]) < len(needs)
        }

    def _with_codes(self, codes: CodeSet | None) -> Query:
        """By exact codes, where the server can search for them. Prefixes and long lists take too many searches."""
        if codes is None or codes.prefixes or searches_for(codes, _SAFE_URL) > FEW_SEARCHES:
            return self._base
        return narrowed(self._base, self._strategies["code"], codes_to_ask(codes))

    def _one_by_one(self, keys: list[str]) -> list[Probe]:
        return [
            Probe(narrowed(self._base, "identifier" if is_identifier(key) else READ, [key]))
            for key in keys[:_KEYS]
        ]

    def _alone(self, key: str) -> Iterator[Probe]:
        """One patient with no list and no code; and by category, for a server that wants a code or that."""
        if is_identifier(key):
            return
        request, query = self._request, self._base.where("patient", [escaped(key)])
        yield Probe(query.during(request.windows[key]) if request.windows else query)
        if request.codes is not None and self._strategies["code"] not in (LEFT_OUT, "combo-code"):
            yield Probe(narrowed(query, "category") if request.type == "Observation" else query)

    def _by_other_names(self, coded: Query, keys: list[str]) -> Iterator[Probe]:
        """One hit is enough to show that a form of reference is in use."""
        ids = [escaped(key) for key in keys if not is_identifier(key)]

        def by_references(forms: list[str], ids: list[str]) -> Probe:
            references = (form.replace("{}", id) for id in ids for form in forms)
            return Probe(coded.where("subject", references), _FEW)

        if identifiers := list(filter(is_identifier, keys)):
            first = Probe(narrowed(coded, "subject:identifier", identifiers[:1]), _FEW)
            is_refused = all(result is None for result in self._send([first]))
            yield first if is_refused else Probe(narrowed(coded, "subject:identifier", identifiers), _FEW)
        if ids:
            yield by_references([f"{base}/Patient/{{}}" for base in self._server.bases], ids)
            # Those who lack least show whether the server ignores versions. It would then send the same again.
            yield (first := by_references(_VERSIONED[:1], ids[-_FEW:]))
            subjects = (elements_of(hit.json, coded.type).subject for hit in _entries(self._send([first])))
            if all(b"_history" in bytes(subject) for subject in subjects):
                yield by_references(_VERSIONED, ids)

    # Resources inside others, which no search for their own type finds

    def _for_containers(self, answered: int, lacking: Lacking) -> list[Probe]:
        request = self._request
        if request.type not in CONTAINERS or request.codes is None:
            return []
        query = Query(CONTAINERS[request.type], elements=("contained", "subject"))
        if request.patients is None:
            return [Probe(query)] if answered < CENSUS else []
        ids = sorted((key for key in lacking if not is_identifier(key)), key=scatter)
        return [Probe(narrowed(query, "patient", ids[:_FEW]))] if ids else []

    def _contained(self, outers: list[Entry]) -> int:
        inside = (resource for outer in outers for resource in contained_in(outer.json))
        matches = matcher(self._request)
        return sum(type == self._request.type and matches(elements_of(json, type)) for type, json in inside)

    def _send(self, probes: list[Probe]) -> list[list[Entry] | None]:
        """In parts that fit in a URL, each once in an extraction. None for one that the server did not answer."""
        server, parts = self._server, list[Probe]()
        for query, most in probes:
            longest_url = inf if most > _PAGE else _SAFE_URL  # a census is known to fit
            parts += [Probe(part, most) for part in self._planner.fitted(query, longest_url)]

        def send(probe: Probe) -> list[Entry] | None:
            key = server.url(probe.query), probe.query.elements, probe.most
            return server.once(key, lambda: server.probe(*probe))

        return server.pool.map(send, parts)


def _entries(results: list[list[Entry] | None]) -> list[Entry]:
    return [entry for result in results for entry in result or ()]


def _absent(keys: frozenset[str], answer: ResourceSet) -> list[str]:
    """Those that no resource of the answer has, as if in random order."""
    absent: set[str] = set(keys)
    for resource in answer if keys else ():
        absent -= {resource.id, *own_keys(elements_of(resource.json, "Patient").identifier)}
    return sorted(absent, key=scatter)


def _chance(sampled: int) -> str:
    return (
        f"a fault that touches {_COMMON:.0%} of them, with a chance of {(1 - _COMMON) ** sampled:.1%} at most, "
        "and a rarer one more often"
    )
