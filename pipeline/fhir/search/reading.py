"""Reads one request from a server, audits it, and reads again in another way until the audit finds nothing more."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import NamedTuple

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import HttpError
from pipeline.fhir.outcomes import fewest_warnings
from pipeline.fhir.references import same_base
from pipeline.fhir.search.audit import Auditor
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.complete import PIECE, READ_TWICE, TRUSTED, Incomplete, may_be_a_cap, read_whole
from pipeline.fhir.search.known import KnownResource, known_from
from pipeline.fhir.search.plan import FEW_SEARCHES, Planner, Task, digest_of
from pipeline.fhir.search.proof import NEEDS_A_PATIENT, Prover, Unsearchable
from pipeline.fhir.search.query import PATIENT_PARAMETERS, READ, Query, scatter
from pipeline.fhir.search.refresh import Refresher
from pipeline.fhir.search.server import NOT_TAKEN, Server, cancel_or_wait
from pipeline.fhir.search.spellings import searches_for
from pipeline.fhir.search.storage import ResourceSet, SearchCache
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
    "{}s were read in full: the server does not stamp them, count them exactly, or search by `_lastUpdated`."
)
_TRUSTED = "The server gives no counts, so its paging was trusted."


class Reading(NamedTuple):
    """What the planned searches of a request have brought."""

    tasks: list[Task]
    resources: ResourceSet
    receipts: list[Receipt]
    notes: set[str]
    withheld: tuple[str, ...]


class Audited(msgspec.Struct):
    """An audit holds for as long as the request, and every resource of its type, stay the same."""

    request: str
    version: str | None
    audit: Audit
    contained: int


class _Choice(msgspec.Struct):
    is_joined: bool


class _Refusal(Exception):
    """The server turned down the form of a search."""

    def __init__(self, task: Task, error: HttpError) -> None:
        self.task, self.error = task, error


class _TooWide(CohortError):
    """A read in place of a search that does not work would be past the limit."""


class RequestReader:
    def __init__(
        self,
        request: Request,
        server: Server,
        refresher: Refresher,
        cache: SearchCache,
        mapping: Mapping,
        progress: Progress,
    ) -> None:
        self._request, self._server, self._refresher = request, server, refresher
        self._cache, self._mapping, self._progress = cache, mapping, progress
        self._prover = Prover(server, request)
        self._strategies = self._prover.strategies

    def read(self) -> tuple[Reading, Audited]:
        request = self._request
        key, digest = f"audit of {request.stage} {request.type}", digest_of(request)
        version = self._refresher.version(Query(request.type)) if self._server.settings.incremental else None
        audited = self._cache.get(key, Audited)
        if version and audited and (audited.request, audited.version) == (digest, version.id):
            reading = self._read_as_planned(afresh=False)
        else:
            self._choose_strategies()
            reading, audit, contained = self._read_and_audit()
            audited = Audited(digest, version.id if version else None, audit, contained)
        if version:
            self._cache.put(key, audited)
        reading.notes.update(self._strategies.reasons)
        return reading, audited

    def _choose_strategies(self) -> None:
        """Leaves out the codes where a wider read is surer, as it is for prefixes, or costs less than a long list."""
        request, server = self._request, self._server
        if request.codes is not None:
            searches = searches_for(request.codes, server.settings.max_url_length)
            is_preferred = bool(request.codes.prefixes) or searches > FEW_SEARCHES
            if is_preferred and request.patients is None:
                count = server.size(Query(request.type))
                most = min(
                    WHOLE_TYPE * max(1, searches / _SEARCHES_A_WHOLE_TYPE), server.settings.max_wide_read
                )
                is_preferred = count is not None and count <= most and not may_be_a_cap(count)
            self._strategies.prefer_no_codes(is_preferred)
            if searches > _MOST_SEARCHES and takes_values(self._strategies["code"]):
                self._strategies.change({"code": LEFT_OUT}, f"would take over {_MOST_SEARCHES:,} searches")
        self._prover.drop_ignored_strategies()

    def _read_and_audit(self) -> tuple[Reading, Audit, int]:
        request, auditor = self._request, Auditor(self._server, self._request, self._refresher.is_small())
        self._server.pool.prefetch(auditor.prefetch)
        has_read_afresh = afresh = False
        for _ in range(_ROUNDS):
            reading, afresh = self._read_as_planned(afresh), False
            self._progress(f"Checking that the search for {request.type}s missed nothing")
            answer, findings = reading.resources, auditor.audit(reading.resources)
            is_changed, missed = self._prover.prove(
                reading.tasks,
                self._known(answer.sample(_FROM_THE_ANSWER)),
                self._known(entry for entry in findings.entries if entry.id not in answer),
                has_all=request.keys is not None and all(key in answer for key in request.keys),
            )
            if is_changed:
                continue
            if missed is None:
                return reading, findings.audit, findings.contained
            if has_read_afresh:
                self._prover.widen(missed)
            else:  # it may be new, or what was kept may be stale
                has_read_afresh = afresh = True
        raise self._unsettled()

    def _known(self, entries: Iterable[Entry]) -> list[KnownResource]:
        """Under a base that is not known to be the server's, only one that would be read matters.

        Where the site declares its bases, a reference under any other is nobody's here.
        """
        declared, server = self._mapping.own_bases, self._server
        bases = {None, *map(same_base, [*declared, server.client.base, *server.capabilities.bases])}
        resources = (known for entry in entries for known in known_from(entry, self._request))
        return [known for known in resources if known.base in bases or (known.is_needed and not declared)]

    def _read_as_planned(self, afresh: bool) -> Reading:
        """By the strategies in use, of which it changes those that the server refuses."""
        for _ in range(_ROUNDS):
            tasks = self._joined(Planner(self._server, self._request).tasks())
            try:
                self._require_affordable(tasks)
                return self._perform_all(tasks, afresh)
            except _Refusal as refusal:
                try:
                    self._prover.after_refusal(refusal.task, refusal.error)
                except (Unsearchable, HttpError):
                    if not self._strategies.drop_precautions():
                        raise
            except (_TooWide, Incomplete):
                if not self._strategies.drop_precautions():
                    raise
            except HttpError as error:
                if error.status != 403:  # which is also a firewall's answer to a long URL
                    raise
                if self._prover.shortens_urls(tasks) or self._strategies.drop_precautions():
                    continue
                type = self._request.type
                remedy = f"The search was for {type}s: a login by SMART needs system/{type}.read in connection.scope."
                if self._request.is_across_patients:
                    remedy += f" {NEEDS_A_PATIENT}"
                raise HttpError(f"{error} {remedy}", error.private, status=403) from None
        raise self._unsettled()

    def _unsettled(self) -> CohortError:
        return CohortError(
            f"The server answers the same search for {self._request.type}s differently from one moment to the "
            "next. Run again when it is at rest, or read from its $export."
        )

    def _joined(self, tasks: list[Task]) -> list[Task]:
        """The searches of a batch become one, where all that it holds costs the server less than they do."""
        server, batches = self._server, defaultdict[str, list[Task]](list)
        for task in tasks:
            batches[server.url((task.batch or task).query)].append(task)
        return [task for batch in server.pool.map(self._join, batches.values()) for task in batch]

    def _join(self, tasks: list[Task]) -> list[Task]:
        """The choice is kept, so that later nights ask for the searches that they hold."""
        server, batch = self._server, tasks[0].batch
        if batch is None:
            return tasks
        key, is_kept = f"choice {server.url(batch.query)}", server.settings.incremental
        if not (is_kept and (choice := self._cache.get(key, _Choice))):
            size = server.size(batch.query)
            choice = _Choice(size is not None and size <= JOINED_PER_SEARCH * (len(tasks) - 1))
        if is_kept:
            self._cache.put(key, choice)
        return [batch] if choice.is_joined else tasks

    def _require_affordable(self, tasks: list[Task]) -> None:
        reasons, limit, total = self._strategies.reasons, self._server.settings.max_wide_read, 0
        for task in tasks if reasons else ():
            if task.filter_digest and task.query.lists.keys().isdisjoint(PATIENT_PARAMETERS):
                total += self._server.count(task.query, optional=True) or 0
            if total > limit:
                message = (
                    f"{' '.join(reasons)} That would be over {limit:,} resources, the limit. Read from the "
                    "server's $export, or raise max_wide_read under [connection.search]."
                )
                if self._request.codes and self._request.codes.prefixes:
                    message += " Or list the spellings that `fhir-cohort doctor` finds in mapping.conditions.spellings."
                raise _TooWide(message)

    def _perform_all(self, tasks: list[Task], afresh: bool) -> Reading:
        """Side by side, in scattered order, so that threads do not all wait for the counts of one batch."""
        ordered = sorted(tasks, key=lambda task: scatter(str(task.query.params)))
        forks = [self._server.fork(self._cache.folder) for _ in ordered]
        answer = ResourceSet(self._cache.folder)
        futures = [
            self._server.pool.submit(self._perform, fork, task, afresh, answer)
            for fork, task in zip(forks, ordered, strict=True)
        ]
        try:
            waiting = set(futures)
            while waiting:
                self._report(forks, len(futures) - len(waiting))
                done, waiting = wait(waiting, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except Exception:
            cancel_or_wait(futures)  # after a refusal the strategies change
            raise
        finally:
            for future in futures:
                future.cancel()
        receipts = [future.result() for future in futures]
        _require_no_cap(self._request.type, receipts)
        withheld = fewest_warnings(warning for fork in forks for warning in fork.withheld)
        return Reading(tasks, answer, receipts, {note for fork in forks for note in fork.notes}, withheld)

    def _report(self, forks: list[Server], finished: int) -> None:
        what, total = f"Reading {self._request.type}s from the server", forks[0].expected
        if len(forks) > 1:
            self._progress(what, finished, len(forks), "searches")
        elif total and total > PIECE:  # a log is no place for a small count
            self._progress(what, min(forks[0].received, total), total, "resources")
        else:
            self._progress(what)

    def _perform(self, fork: Server, task: Task, afresh: bool, answer: ResourceSet) -> Receipt:
        query, may_keep = task.query, self._may_keep(task.query)
        try:
            refreshed = self._refresher.read(fork, task, afresh) if may_keep else None
            resources, method = refreshed or read_whole(fork, query)
        except HttpError as error:
            if error.status in NOT_TAKEN:
                raise _Refusal(task, error) from None
            raise
        answer.update_with_kept(resources, f"GET {fork.url(query)}")
        if resources and may_keep and not refreshed:
            fork.notes.add(_IN_FULL.format(query.type))
        if method == TRUSTED:
            fork.notes.add(_TRUSTED)
        return Receipt(method, len(resources), len(resources), fork.requests, fork.bytes)

    def _may_keep(self, query: Query) -> bool:
        """Where anyone is left out, a search is kept only if it names those who take part, or their resources."""
        if not self._server.settings.incremental or READ in query.lists:
            return False
        if not self._mapping.patients.leaves_some_out:
            return True
        names_them = not query.lists.keys().isdisjoint((*PATIENT_PARAMETERS, "_id", "identifier"))
        return names_them and not self._request.may_hold_left_out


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
