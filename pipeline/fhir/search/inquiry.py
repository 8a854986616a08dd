"""One request to a server: read, audit, and read again in another way until the audit finds nothing more."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.references import same_base
from pipeline.fhir.search.audit import Auditor, Seen
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.complete import Incomplete, may_be_a_cap
from pipeline.fhir.search.plan import Planner, Task
from pipeline.fhir.search.proof import NEEDS_A_PATIENT, Prover, Unsearchable
from pipeline.fhir.search.query import OF_PEOPLE, Query
from pipeline.fhir.search.reading import Read, Refusal, Searches
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.ways import LEFT_OUT
from pipeline.fhir.search.witnesses import Witness, witnesses_of
from pipeline.fhir.source import Request

WHOLE_TYPE = 5000
"""Up to this many resources, reading them all is the sure way to find every code that starts with a prefix."""
_ROUNDS = 40
_FROM_THE_ANSWER = 200


class TooWide(CohortError):
    """A read in place of a search that does not work would be past the limit."""


class Inquiry(NamedTuple):
    server: Server
    request: Request
    prover: Prover
    searches: Searches
    own_bases: Collection[str]
    """Those that the site file declares. With any, a reference under another base is nobody's here."""

    def prepare(self) -> None:
        """Chooses ways before anything is read."""
        request, ways = self.request, self.prover.ways
        self.prover.drop_ignored_ways()
        if (
            request.codes
            and request.codes.prefixes
            and ways["code"]
            and request.type not in ways.habits.unaffordable
        ):
            count = 0 if request.patients is not None else self.server.size(Query(request.type))
            is_exact = count is not None and not may_be_a_cap(count)
            if is_exact and (count or 0) <= min(WHOLE_TYPE, self.server.settings.max_wide_read):
                ways.change({"code": LEFT_OUT}, "", is_precaution=True)
                ways.habits.reasons[f"{request.type} code"] = ""

    def as_planned(self, afresh: bool = False) -> tuple[list[Task], Read]:
        """Reads by the ways in use, and changes those that the server refuses."""
        for _ in range(_ROUNDS):
            tasks = self.searches.joined(Planner(self.server, self.request).tasks())
            try:
                self._require_affordable(tasks)
                return tasks, self.searches.read(tasks, afresh)
            except Refusal as refusal:
                try:
                    self.prover.after_refusal(refusal.task, refusal.error)
                except (Unsearchable, HttpError):
                    if not self.prover.ways.drop_precautions():
                        raise
            except (TooWide, Incomplete, HttpError) as error:
                if isinstance(error, HttpError) and error.status == 403 and self.prover.shortens_urls(tasks):
                    continue  # a firewall's answer to a long one
                is_of_the_search = not isinstance(error, HttpError) or error.status == 403
                if is_of_the_search and self.prover.ways.drop_precautions():
                    continue
                if isinstance(error, HttpError) and is_of_the_search and self.request.is_across_patients:
                    raise HttpError(f"{error} {NEEDS_A_PATIENT}", error.private, status=403) from None
                raise
        raise self._unsettled()

    def audited(self, auditor: Auditor) -> tuple[Read, Seen]:
        has_read_afresh = afresh = False
        self.server.crew.ahead(auditor.look_ahead)
        for _ in range(_ROUNDS):
            tasks, read = self.as_planned(afresh)
            self.searches.progress(f"Checking that the search for {self.request.type}s missed nothing")
            seen, afresh = auditor.look(self.searches.found), False
            is_changed, missed = self._weigh(tasks, seen.found)
            if not (is_changed or missed):
                return read, seen
            if missed and has_read_afresh and not is_changed:
                self.prover.widen(missed)
            elif missed and not is_changed:  # it may be new, or what was kept may be stale
                has_read_afresh = afresh = True
        raise self._unsettled()

    def _weigh(self, tasks: list[Task], seen: list[Found]) -> tuple[bool, Witness | None]:
        """Whether a way had to change, and else a needed resource that the answer lacks for no known reason."""
        prover, answer = self.prover, self.searches.found
        answered = self._witnesses(answer.some(_FROM_THE_ANSWER))
        working = {each.shape: each for each in answered if each.is_needed}
        others = self._witnesses(each for each in seen if each.id not in answer)
        others.sort(key=lambda each: not each.is_needed)
        if prover.covers(others):
            return True, None
        missed, tried = None, dict[object, int]()
        for witness in others:
            kind = witness.shape, witness.is_needed
            if tried.get(kind, 0) >= 5 or (witness.shape in working and not witness.is_needed):
                continue
            is_found = prover.finds(witness)
            if is_found is False:
                return True, None
            tried[kind] = tried.get(kind, 0) + (5 if is_found else 1)
            if is_found:
                working.setdefault(witness.shape, witness)
                missed = missed or (witness if witness.is_needed else None)
        if prover.distrusts_missing(working.values()):
            return True, None
        is_all_there = self.request.keys is not None and all(key in answer for key in self.request.keys)
        return not is_all_there and prover.shortens_lists(tasks, working.values()), missed

    def _witnesses(self, found: Iterable[Found]) -> list[Witness]:
        """Under a base that is not known to be the server's, only one that would be read matters."""
        known = {None, *self.own_bases, *map(same_base, [self.server.client.base, *self.server.habits.bases])}
        every = (witness for each in found for witness in witnesses_of(each, self.request))
        return [each for each in every if each.base in known or (each.is_needed and not self.own_bases)]

    def _require_affordable(self, tasks: list[Task]) -> None:
        wide = [each.query for each in tasks if each.wanted and each.query.lists.keys().isdisjoint(OF_PEOPLE)]
        reasons, limit, total = self.prover.ways.reasons, self.server.settings.max_wide_read, 0
        for query in wide if reasons else ():
            if (total := total + (self.server.count(query, optional=True) or 0)) > limit:
                raise TooWide(
                    f"{' '.join(reasons)} That would be over {limit:,} resources, the limit. Read from the server's "
                    "$export, or raise max_wide_read under [connection.search]."
                    + " Or list the spellings that `fhir-cohort doctor` finds in mapping.conditions.spellings."
                    * bool(self.request.codes and self.request.codes.prefixes)
                )

    def _unsettled(self) -> CohortError:
        return CohortError(
            f"The server answers the same search for {self.request.type}s differently from one moment to the next. "
            "Run again when it is at rest, or read from its $export."
        )
