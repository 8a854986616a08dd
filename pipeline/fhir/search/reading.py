"""Reads one request from a server, audits it, and reads again in another way until the audit finds nothing more."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import FIRST_EXCEPTION, wait
from itertools import accumulate

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.references import same_base
from pipeline.fhir.search.audit import Auditor
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.complete import PIECE, READ_TWICE, TRUSTED, Incomplete, may_be_a_cap, read_whole
from pipeline.fhir.search.plan import FEW_SEARCHES, Planner, Task, Unsearchable, digest_of
from pipeline.fhir.search.proof import KnownResource, Prover, known_from
from pipeline.fhir.search.query import READ, Query, scatter
from pipeline.fhir.search.refresh import Refresher
from pipeline.fhir.search.server import Server, cancel_or_wait
from pipeline.fhir.search.spellings import searches_for
from pipeline.fhir.search.storage import ResourceSet
from pipeline.fhir.search.strategy import LEFT_OUT, takes_values
from pipeline.fhir.source import Audit, Receipt, Request
from pipeline.progress import Progress
from pipeline.study.mapping import Mapping

WHOLE_TYPE = 5000
"""Up to this many resources, reading them all is the sure way to find every code that starts with a prefix."""
JOINED_PER_SEARCH = 250
"""The most results that a joined batch may hold for each search that it saves. On HAPI, a search by date and its count
cost as much as sending 60 to 180 results, and part of what the batch holds is needed anyway."""
_SEARCHES_A_WHOLE_TYPE = 20
"""So many searches cost about as much as that."""
_MOST_SEARCHES = 1000
"""For one list of codes."""
_ROUNDS = 40
_FROM_THE_ANSWER = 200
_SECONDS_BETWEEN_REPORTS = 0.25
_IN_FULL = (
    "were read in full: the server does not stamp them, count them exactly, or search by `_lastUpdated`."
)
_TRUSTED = "The server gives no counts, so its paging was trusted."


class Audited(msgspec.Struct):
    """An audit holds for as long as the request, and every resource of its type, stay the same."""

    request: str
    version: str | None
    audit: Audit
    contained: int


class Reading:
    """Of one request. After `read`, its attributes hold what the last round of searches brought."""

    resources: ResourceSet
    receipts: list[Receipt]
    forks: list[Server]
    """One for each search, with that search's notes and warnings."""

    def __init__(self, request: Request, refresher: Refresher, mapping: Mapping, progress: Progress) -> None:
        self._request, self._refresher, self._mapping, self._progress = request, refresher, mapping, progress
        self._server, self._cache = refresher.server, refresher.cache
        self._planner = Planner(self._server, request)
        self.strategies = self._planner.strategies

    def read(self) -> Audited:
        request = self._request
        key, digest = f"audit of {request.stage} {request.type}", digest_of(request)
        version = self._refresher.version(Query(request.type)) if self._cache.is_on else None
        audited = self._cache.get(key, Audited)
        self._choose_whether_to_ask_for_codes()
        if version and audited and (audited.request, audited.version) == (digest, version.id):
            self._read_as_planned(afresh=False)
        else:
            audited = Audited(digest, version.id if version else None, *self._read_and_audit())
        if version:
            self._cache.put(key, audited)
        return audited

    def _choose_whether_to_ask_for_codes(self) -> None:
        """They are left out where a wider read is surer, as it is for prefixes, or costs less than a long list."""
        request, settings = self._request, self._server.settings
        if request.codes is None:
            return
        searches = searches_for(request.codes, settings.max_url_length)
        is_preferred = bool(request.codes.prefixes) or searches > FEW_SEARCHES
        if is_preferred and request.patients is None:
            count = self._server.size(Query(request.type))
            most = min(WHOLE_TYPE * max(1, searches / _SEARCHES_A_WHOLE_TYPE), settings.max_wide_read)
            is_preferred = count is not None and count <= most and not may_be_a_cap(count)
        self.strategies.prefers_no_codes = is_preferred
        if searches > _MOST_SEARCHES and takes_values(self.strategies["code"]):
            self.strategies.change({"code": LEFT_OUT}, f"would take over {_MOST_SEARCHES:,} searches")

    def _read_and_audit(self) -> tuple[Audit, int]:
        self._planner.drop_ignored_strategies()
        request, auditor = self._request, Auditor(self._planner, self._refresher.is_small())
        self._server.pool.prefetch(auditor.prefetch)
        prover, has_read_afresh, afresh = Prover(self._planner), False, False
        for _ in range(_ROUNDS):
            tasks, afresh = self._read_as_planned(afresh), False
            self._progress(f"Checking that the search for {request.type}s missed nothing")
            entries, contained, audit = auditor.audit(answer := self.resources)
            is_changed, missed = prover.prove(
                tasks,
                self._known(answer.sample(_FROM_THE_ANSWER)),
                self._known(entry for entry in entries if entry.id not in answer),
                has_all=request.keys is not None and all(key in answer for key in request.keys),
            )
            if is_changed:
                continue
            if missed is None:
                return audit, contained
            if has_read_afresh:
                prover.widen(missed)
            else:  # it may be new, or what was kept may be stale
                has_read_afresh = afresh = True
        raise self._unsettled()

    def _known(self, entries: Iterable[Entry]) -> list[KnownResource]:
        """Under a base that is not known to be the server's, only one that would be read matters.

        Where the site declares its bases, a reference under any other is nobody's here.
        """
        declared = self._mapping.own_bases
        bases = {None, *map(same_base, [*declared, *self._server.bases])}
        resources = (known for entry in entries for known in known_from(entry, self._request))
        return [known for known in resources if known.base in bases or (known.is_needed and not declared)]

    def _read_as_planned(self, afresh: bool) -> list[Task]:
        """By the strategies in use, of which it changes those that the server refuses."""
        for _ in range(_ROUNDS):
            batches = defaultdict[str, list[Task]](list)
            for task in self._planner.tasks():
                batches[self._server.url(task.batch or task.query)].append(task)
            tasks = [
                task for batch in self._server.pool.map(self._joined, batches.values()) for task in batch
            ]
            try:
                self._require_affordable(tasks)
                if (refusal := self._perform_all(tasks, afresh)) is None:
                    return tasks
                self._planner.after_refusal(*refusal)
            except (Unsearchable, Refused, Incomplete):
                if not self.strategies.drop_precautions():
                    raise
        raise self._unsettled()

    def _unsettled(self) -> CohortError:
        return CohortError(
            f"The server answers the same search for {self._request.type}s differently from one moment to the "
            "next. Run again when it is at rest, or read from its $export."
        )

    def _joined(self, tasks: list[Task]) -> list[Task]:
        """The searches of a batch become one, where all that it holds costs the server less than they do.

        The choice is kept, so that later nights ask for the searches that they hold.
        """
        if (batch := tasks[0].batch) is None:
            return tasks
        if (is_joined := self._cache.get(key := f"choice {self._server.url(batch)}", bool)) is None:
            size = self._server.size(batch)
            is_joined = size is not None and size <= JOINED_PER_SEARCH * (len(tasks) - 1)
        self._cache.put(key, is_joined)
        return [Task(batch, tasks[0].values)] if is_joined else tasks

    def _require_affordable(self, tasks: list[Task]) -> None:
        reasons, codes = self.strategies.reasons, self._request.codes
        limit = self._server.settings.max_wide_read
        wide = (task.query for task in tasks if task.query.filter and not task.query.names_patients)
        totals = accumulate(self._server.count(query, optional=True) or 0 for query in wide)
        if reasons and any(total > limit for total in totals):
            spellings = (
                " Or list the spellings that `fhir-cohort doctor` finds in mapping.conditions.spellings."
            )
            raise Incomplete(
                f"{' '.join(reasons)} That would be over {limit:,} resources, the limit. Read from the server's "
                f"$export, or raise max_wide_read under [connection.search]."
                + (spellings if codes and codes.prefixes else "")
            )

    def _perform_all(self, tasks: list[Task], afresh: bool) -> tuple[Task, Refused] | None:
        """Side by side, up to the first that is refused.

        Their order is scattered, so that threads do not all wait for the counts of one batch.
        """
        ordered = sorted(tasks, key=lambda task: scatter(str(task.query.params)))
        self.forks = [self._server.fork(self._cache.folder) for _ in ordered]
        self.resources = ResourceSet(self._cache.folder)
        futures = {
            self._server.pool.submit(self._perform, fork, task, afresh): task
            for fork, task in zip(self.forks, ordered, strict=True)
        }
        waiting = set(futures)
        try:
            while waiting:
                self._report(len(futures) - len(waiting))
                done, waiting = wait(waiting, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except Exception as error:
            cancel_or_wait(futures)  # before the strategies change
            if isinstance(error, Refused):
                return futures[future], error
            raise
        self.receipts = [future.result() for future in futures]
        _require_no_cap(self._request.type, self.receipts)
        return None

    def _report(self, finished: int) -> None:
        what, first = f"Reading {self._request.type}s from the server", self.forks[0]
        if len(self.forks) > 1:
            self._progress(what, finished, len(self.forks), "searches")
        elif first.expected > PIECE:  # a log is no place for a small count
            self._progress(what, min(first.received, first.expected), first.expected, "resources")
        else:
            self._progress(what)

    def _perform(self, fork: Server, task: Task, afresh: bool) -> Receipt:
        query, may_keep = task.query, self._may_keep(task.query)
        refreshed = self._refresher.read(fork, task, afresh) if may_keep else None
        resources, method = refreshed or read_whole(fork, query)
        self.resources.update_with_kept(resources, f"GET {fork.url(query)}")
        if resources and may_keep and not refreshed:
            fork.notes.add(f"{query.type}s {_IN_FULL}")
        if method == TRUSTED:
            fork.notes.add(_TRUSTED)
        return Receipt(method, len(resources), len(resources), fork.requests, fork.bytes)

    def _may_keep(self, query: Query) -> bool:
        """Where anyone is left out, a search is kept only if it names those who take part, or their resources."""
        names_them = query.names_patients or not query.lists.keys().isdisjoint(("_id", "identifier"))
        is_allowed = not self._mapping.patients.leaves_some_out or (
            names_them and not self._request.may_hold_left_out
        )
        return self._cache.is_on and READ not in query.lists and is_allowed


def _require_no_cap(type: str, receipts: list[Receipt]) -> None:
    """A search that can be neither counted nor divided hides a cap. That it is the largest, and round, betrays one."""
    largest = max((receipt.received for receipt in receipts), default=0)
    if may_be_a_cap(largest) and any((r.method, r.received) == (READ_TWICE, largest) for r in receipts):
        raise Incomplete(
            f"The server does not count its {type} results, and its largest search ends at a round number, which "
            "may be a cap. Read from its $export; or, if its operator confirms that searches have no cap, set "
            "trust_paging = true under [connection.search].",
            [f"received {largest}"],
        )
