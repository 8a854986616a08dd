"""Looks for what a request should have found, in ways that the request itself does not use."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.contained import contained_in
from pipeline.fhir.matching import Criteria, component_codes, elements_of, matcher, own_keys, patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.changes import SMALL_SERVER
from pipeline.fhir.search.complete import may_be_a_cap
from pipeline.fhir.search.paging import glance
from pipeline.fhir.search.plan import Planner, bare
from pipeline.fhir.search.query import READ, Query, escaped, scatter
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.spellings import spellings
from pipeline.fhir.search.spool import Collected
from pipeline.fhir.search.ways import Ways, asking, during, takes_values
from pipeline.fhir.search.witnesses import ELEMENTS
from pipeline.fhir.source import CONTAINERS, Audit, Expectation, Request
from pipeline.fhir.versions import other_version
from pipeline.study.codes import CodeSet

CENSUS = 2000
"""Up to this many resources, all of them are looked at."""
PATIENTS = 120
"""Half are those who lack most, and the rest are drawn from everyone."""
_WINDOWS, _ALONE, _KEYS = 15, 3, 60
_PAGE, _GLANCE = 200, 20
_VERSIONED = [f"Patient/{{}}/_history/{n}" for n in (1, 2, 3)]
_SAFE_URL = 2000
_COMMON = 0.05
_NEVER_SHOWN = "only what the server neither counts nor sends"


class Look(NamedTuple):
    query: Query
    most: int = _PAGE


Lacking = dict[str, list[CodeSet | None]]
"""What each patient has none of: an expected set of codes, or with no such sets any resource at all."""


class Seen(NamedTuple):
    found: list[Found]
    contained: int
    audit: Audit


class Auditor:
    def __init__(self, server: Server, request: Request, is_small: bool) -> None:
        self._server, self._request, self._is_small = server, request, is_small
        self._ways, self._planner = Ways(server.habits, request.type), Planner(server, request)
        self._expects = request.expects or Expectation()
        elements = tuple(
            each for each in request.elements or () if each in (*ELEMENTS, KINDS[request.type].patient)
        )
        self._bare = bare(server, replace(request, elements=elements or None))

    def look_ahead(self) -> None:
        """Takes the looks that do not depend on the answer, so that they can be taken during the read."""
        request = self._request
        if request.patients is not None:
            looks = self._survey(self._coded(request.codes))[0]
        else:
            looks = [] if request.keys is not None else self._across_patients()[0]
        at_most = (
            self._server.size(Query(request.type)) if self._is_small and request.is_across_patients else None
        )
        self._all([*self._containers(at_most or CENSUS, {}), *self._with_a_glance(looks)])

    def look(self, answer: Collected) -> Seen:
        request, lacking = self._request, self._lacking(answer)
        containers = self._containers(len(answer), lacking)
        if request.patients is not None:
            looks, audit = self._for_patients(answer, lacking)
        elif request.keys is not None:
            looks, audit = self._for_keys(request.keys, answer)
        else:
            looks, audit = self._across_patients()
        results = self._all([*containers, *self._with_a_glance(looks)])[len(containers) :]
        found = [each for result in results for each in result or ()]
        _require_r4(request.type, found)
        if unanswered := results.count(None):
            audit = audit._replace(
                method=f"{audit.method}; {unanswered} of {len(results)} such searches were refused"
            )
        if results and unanswered == len(results):
            audit = audit._replace(could_miss="whatever the server's own search misses")
        return Seen(found, self._contained(containers), audit)

    def _across_patients(self) -> tuple[list[Look], Audit]:
        if self._request.linked_to is not None:
            return self._for_links()
        if not all(takes_values(self._ways[each]) for each in self._criteria()):
            return [], self._audit("the whole type was read, and filtered here", _NEVER_SHOWN)
        return self._survey(self._bare)

    def _with_a_glance(self, looks: list[Look]) -> list[Look]:
        """Each fits in a URL. The last has no code, since the others may share a code search that finds nothing."""
        last = [Look(replace(self._bare, elements=None), _GLANCE)] * (self._request.codes is not None)
        return [each for look in (*looks, *last) for each in self._fitted(look)]

    def _criteria(self) -> list[str]:
        return ["code"] * (self._request.codes is not None) + ["class"] * (self._request.classes is not None)

    def _audit(self, method: str, could_miss: str) -> Audit:
        return Audit(self._request.type, method, could_miss)

    def _survey(self, query: Query, census: int = 0) -> tuple[list[Look], Audit]:
        """All that a wider search matches, if that is little; else its first and its latest."""
        count = self._server.size(query) if self._is_small and self._is_whole(query) else None
        if count is not None and count <= (census := max(census, CENSUS)):
            looks = [Look(query, census + 1)]
            if len(self._all(looks)[0] or ()) >= count:
                could_miss = (
                    "what lies past a cap, if the server has one" if may_be_a_cap(count) else _NEVER_SHOWN
                )
                return looks, self._audit(f"all {count:,} of a wider search were looked at", could_miss)
        method = f"up to {2 * _PAGE} of a wider search, the first and the latest, were looked at"
        could_miss = "resources that are written, or coded, in a form that none of those has"
        return [Look(query), Look(query.latest_first())], self._audit(method, could_miss)

    def _is_whole(self, query: Query) -> bool:
        return len(self._planner.fitted(query)) == 1

    def _for_keys(self, keys: frozenset[str], answer: Collected) -> tuple[list[Look], Audit]:
        absent = sorted(keys.difference(_keys_of(answer)), key=scatter)
        looks = [Look(_by_key(self._bare, key)) for key in absent[:_KEYS]]
        looks += [Look(asking(self._bare, "_id", [key])) for key in absent[:_ALONE] if not is_identifier(key)]
        if len(absent) == len(keys) or any(map(is_identifier, absent)):
            looks += self._survey(self._bare)[0]
        method = (
            f"{len(absent[:_KEYS]):,} of the {len(absent):,} that were not found were asked for one by one"
        )
        return looks, self._audit(method, _NEVER_SHOWN if len(absent) <= _KEYS else _chance(_KEYS))

    def _for_links(self) -> tuple[list[Look], Audit]:
        linking, others = (self._bare.where("link:missing", [each]) for each in ("false", "true"))
        (some,) = self._all([Look(others, 1)])
        if not some or b'"link"' in some[0].json:
            return self._survey(self._bare, SMALL_SERVER)
        method = f"up to {_PAGE} Patients that have a link were looked at"
        return [Look(linking)], self._audit(method, "links that are written in a form that none of those has")

    @cached_property
    def _people(self) -> dict[str, list[str]]:
        """The keys of each person, ids first."""
        people = defaultdict(list)
        for key in sorted(self._request.patients or (), key=lambda key: (is_identifier(key), key)):
            people[self._expects.owners.get(key, key)].append(key)
        return dict(people)

    def _for_patients(self, answer: Collected, lacking: Lacking) -> tuple[list[Look], Audit]:
        people = self._people
        absent = sorted(lacking, key=lambda each: (-len(lacking[each]), scatter(each)))[: PATIENTS // 2]
        drawn = sorted(people.keys() - set(absent), key=scatter)[: PATIENTS - len(absent)]
        sample = {each: people[each] for each in (*absent, *drawn)}
        coded = self._coded(self._request.codes)
        unseen = (
            sorted(self._expects.keys.difference(_keys_of(answer)), key=scatter) if self._expects.keys else []
        )
        looks = [Look(_by_key(self._bare, key)) for key in unseen[:_KEYS]]
        looks += [each for person in absent[:_ALONE] for each in self._alone(people[person][0])]
        survey, audit = self._survey(coded)
        if audit.could_miss == _NEVER_SHOWN:
            return looks + survey, audit
        looks += [
            *survey,
            Look(coded.where("subject:missing", ["true"])),
            *self._by_other_names(coded, sample),
        ]
        if windows := self._request.windows:
            for person in list(sample)[:_WINDOWS]:
                codes = lacking[person][0] if person in lacking else self._request.codes
                looks.append(Look(during(self._coded(codes), windows[people[person][0]])))
            ids = [key for person in absent for key in people[person] if not is_identifier(key)]
            looks += [Look(asking(coded, self._ways["patient"], ids))] if ids else []
        method = (
            f"{len(sample):,} of {len(people):,} patients, those who lack most among them, were looked for under "
            f"their other names, and {audit.method}"
        )
        unnamed = "references in a form that the sample does not have and that cannot be asked for"
        return looks, self._audit(
            method, unnamed if len(sample) == len(people) else f"{unnamed}; {_chance(len(drawn))}"
        )

    def _lacking(self, answer: Collected) -> Lacking:
        needs: list[CodeSet | None] = [*self._expects.codes] or [self._request.codes]
        tests = [matcher(Criteria.of(Request("", self._request.type, codes))) for codes in needs]
        met_by = dict[object, list[int]]()
        owners_of = cache(
            lambda subject: [self._expects.owners.get(key, key) for key in patient_keys(subject)]
        )
        has = defaultdict[str, set[int]](set)
        for each in answer if self._people else ():
            elements = elements_of(each.json, self._request.type)
            if (codes := (bytes(elements.code), *component_codes(elements.component))) not in met_by:
                met_by[codes] = [n for n, test in enumerate(tests) if test(elements)]
            for owner in owners_of(bytes(elements.subject)):
                has[owner].update(met_by[codes])
        short = (each for each in self._people if len(has[each]) < len(needs))
        return {each: [codes for n, codes in enumerate(needs) if n not in has[each]] for each in short}

    def _coded(self, codes: CodeSet | None) -> Query:
        """By exact codes, where the server can search for them. Prefixes would take too many searches."""
        if codes is None or codes.prefixes:
            return self._bare
        return asking(self._bare, self._ways["code"], spellings(codes))

    def _alone(self, key: str) -> Iterator[Look]:
        """One patient with no list, no date and no code; and with one of each, for servers that want them."""
        if not is_identifier(key):
            own = self._bare.where("patient", [escaped(key)])
            yield Look(during(own, self._request.windows[key]) if self._request.windows else own)
            if self._request.codes is not None and self._ways["code"] not in ("", "combo-code"):
                yield Look(asking(own, "category", []) if self._request.type == "Observation" else own)

    def _by_other_names(self, coded: Query, sample: Mapping[str, list[str]]) -> Iterator[Look]:
        """One hit is enough to show that a form is in use."""
        keys = [key for own in sample.values() for key in own]
        ids = [escaped(key) for key in keys if not is_identifier(key)]
        if identifiers := list(filter(is_identifier, keys)):
            one, every = (
                Look(asking(coded, "subject:identifier", each), _GLANCE)
                for each in (identifiers[:1], identifiers)
            )
            yield one if self._is_refused(one) else every
        if not ids:
            return

        def under(forms: list[str]) -> Look:
            return Look(
                coded.where("subject", [form.replace("{}", id) for id in ids for form in forms]), _GLANCE
            )

        yield under(
            [f"{each}/Patient/{{}}" for each in {self._server.client.base, *self._server.habits.bases}]
        )
        yield (first := under(_VERSIONED[:1]))
        hits = (each for found in self._all(self._fitted(first)) for each in found or ())
        if all(b"_history" in bytes(elements_of(each.json, self._request.type).subject) for each in hits):
            yield under(_VERSIONED[1:])  # else the server ignores the version, and would send the same again

    def _is_refused(self, look: Look) -> bool:
        return all(each is None for each in self._all(self._fitted(look)))

    def _containers(self, answered: int, lacking: Lacking) -> list[Look]:
        """For a sample of the resources that can contain those of the request."""
        request = self._request
        if request.type not in CONTAINERS or request.codes is None:
            return []
        query = Query(CONTAINERS[request.type], elements=("contained", "subject"))
        if request.patients is None:
            return [Look(query)] * (answered < CENSUS)
        ids = sorted((each for each in lacking if not is_identifier(each)), key=scatter)
        return self._fitted(Look(asking(query, "patient", ids[:_GLANCE]))) if ids else []

    def _contained(self, containers: list[Look]) -> int:
        """How many that meet the request lie inside them."""
        outers = (each for found in self._all(containers) for each in found or ())
        request, inside = self._request, [each for outer in outers for each in contained_in(outer.json)]
        matches = matcher(Criteria.of(request))
        return sum(type == request.type and matches(elements_of(json, type)) for type, json in inside)

    def _fitted(self, look: Look) -> list[Look]:
        if look.most > _PAGE:  # a census, whose search is known to fit
            return [look]
        return [look._replace(query=each) for each in self._planner.fitted(look.query, _SAFE_URL)]

    def _all(self, looks: list[Look]) -> list[list[Found] | None]:
        """None for a look that the server did not answer. None is repeated in an extraction."""
        return self._server.crew.map(self._one, looks)

    def _one(self, look: Look) -> list[Found] | None:
        server = self._server
        key = server.url(look.query), look.query.elements, look.most
        return server.once(key, lambda: glance(server, look.query, look.most))


def _by_key(query: Query, key: str) -> Query:
    return asking(query, "identifier" if is_identifier(key) else READ, [key])


def _keys_of(answer: Collected) -> Iterator[str | None]:
    for each in answer:
        yield each.id
        yield from own_keys(elements_of(each.json, "Patient").identifier)


def _chance(sampled: int) -> str:
    return (
        f"a fault that touches {_COMMON:.0%} of them, with a chance of {(1 - _COMMON) ** sampled:.1%} at most, "
        "and a rarer one more often"
    )


def _require_r4(type: str, found: Collection[Found]) -> None:
    if version := next(filter(None, (other_version(type, each.json) for each in found)), None):
        raise CohortError(f"The server's resources are {version}, and only R4 is read. Give its R4 address.")
