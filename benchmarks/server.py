"""From HAPI on PostgreSQL to the cohort, beside FHIR-PYrate and beside a bare replay of our own requests.

`python -m benchmarks.server` instead reports the time from the first request to the last reply, as the server sees it.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, date, datetime
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pandas as pd
import psutil
import requests

from benchmarks import data, lace_peer, server_peers
from benchmarks.harness import Comparison, Deferred, Side, Work, equal, measure
from benchmarks.hospital import LACE, hospital
from pipeline.fhir.elements import elements_wanted
from pipeline.fhir.extras import import_pyrate
from pipeline.fhir.http.client import Client
from pipeline.fhir.load import load
from pipeline.fhir.search import refresh
from pipeline.fhir.search.bundle import HEADERS
from pipeline.fhir.search.source import SearchSource
from pipeline.fhir.source import Extraction, Request
from pipeline.run.cohort import assets
from pipeline.run.context import RunContext
from pipeline.run.execute import run_all
from pipeline.study.base import Study
from pipeline.study.connection import Connection
from pipeline.study.load import load_study
from pipeline.synthetic import resources
from pipeline.synthetic.demo import demo_study
from pipeline.tables.collection import Tables
from pipeline.tables.database import Database
from pipeline.tasks.settings import Settings
from tests.hapi.faults import is_later_page, latency
from tests.hapi.launch import on_java
from tests.hapi.postgres import postgres
from tests.hapi.proxy import Answer, Call, Passage, Proxy
from tests.servers.mock import Store, serving

FEW_CANDIDATES, CANDIDATES, STAYS = 200, 2000, 5000
WARM_UP_REQUESTS, WARM_UP_RUNS = 1500, 3
"""The JVM takes this long to compile what the searches use."""
CONCURRENCY = Connection().concurrency
SPAN_RUNS = 7
DOSES, DOSES_A_PATIENT = (200_000, 600_000), 100
_DOSE = "MedicationAdministration"
_NEXT = re.compile(rb'"relation":"next","url":"([^"]+)"')
_STYLES = {"batched": "20 patients a search", "dated": "a search a patient, with dates"}

Run = Callable[[Any, Path], Work]


def comparisons(size: float) -> Iterator[Deferred]:
    few, many, stays = (round(each * size) for each in (FEW_CANDIDATES, CANDIDATES, STAYS))
    with _Hospital(f"{few:,} candidates in nine years", partial(_candidates, few), to_cohort) as own:
        yield own.work("tuned peers", lambda: (own.ours(), [*_tuned(own.url, 1), own.replay()]))
    with _Hospital(f"{many:,} candidates", partial(_candidates, many), to_cohort) as own:
        yield own.work("tuned peers", lambda: (own.ours(), [*_tuned(own.url, 1), own.replay()]))
        yield own.work("50 ms away", lambda: (own.ours(own.distant), _tuned(own.distant, 2)), runs=1)
        yield from own.quiet_nights()
        plain = partial(_pyrate, "plain", "plain", 20)
        yield own.work("plain peer", lambda: (own.ours(), [plain(own.url)]), runs=1)
    with _Hospital(f"lace on {stays:,} stays", partial(hospital, stays, 0), to_samples) as own:
        tuned = lambda: Side("FHIR-PYrate, tuned", partial(lace_peer.to_samples, own.url), 1)  # noqa: E731
        yield own.work("tuned peer", lambda: (own.ours(), [tuned(), own.replay()]))
        yield from own.quiet_nights()
    with serving([], faults=[_with_doses]) as mock:
        for count in (round(each * size / DOSES_A_PATIENT) for each in DOSES):
            title = f"memory, {count * DOSES_A_PATIENT:,} doses from the mock"
            side = Side("fhir-cohort, a first night and a second", partial(_read_doses, mock.url, count))
            yield Deferred(title, partial(Comparison, title, side, max_megabytes=1000, runs=1))
            mock.log.clear()


def _with_doses(call: Call, forward: Callable[[Call], Answer]) -> Answer:
    """A mock that holds just the patients whom a search names, since it goes through all that it holds."""
    dose = {
        "resourceType": _DOSE,
        "meta": {"lastUpdated": "2020-01-02T00:00:00Z"},
        "status": "completed",
        "effectiveDateTime": "2020-01-01T08:00:00Z",
        "medicationCodeableConcept": {"coding": [{"system": "http://www.whocc.no/atc", "code": "B01AB01"}]},
    }
    store, patients = Store([], ()), (call.param("patient") or "p0").split(",")
    store.resources[_DOSE] = {
        id: {"id": id, "subject": subject, **dose}
        for patient in patients
        for subject in [{"reference": f"Patient/{patient}"}]
        for id in (f"{patient}-dose-{n}" for n in range(DOSES_A_PATIENT))
    }
    return store(call, forward)


def _read_doses(url: str, patients: int, out: Path) -> Work:
    study, keys = load_study(str(LACE)), frozenset(f"p{n}" for n in range(patients))
    request = Request("doses", _DOSE, patients=keys, elements=elements_wanted(study, _DOSE))

    def work() -> None:
        for night in ("first", "second"):
            with (
                closing(SearchSource(url, study, Extraction(night, out))) as source,
                closing(Database.open(out)) as db,
            ):
                rows = source.read(request).elements.sql
                equal(db.value(f"SELECT count(*) FROM ({rows})"), patients * DOSES_A_PATIENT)

    return work


def _candidates(count: int) -> Path:
    return data.export(count * data.RESULTS_A_PATIENT, count, others=0)


def _tuned(url: str, target: float) -> list[Side]:
    return [_pyrate(f"tuned: {words}", style, target, url) for style, words in _STYLES.items()]


def _pyrate(words: str, style: str, target: float, url: str) -> Side:
    return Side(f"FHIR-PYrate, {words}", partial(server_peers.to_cohort, url, style=style), target)


def _leukaemia() -> Study:
    return load_study().model_copy(update={"model": demo_study().model})  # a stand-in needs no download


def to_cohort(url: str, out: Path) -> Work:
    study = _leukaemia()
    analytes = [name for name, each in study.analytes.items() if each.required]

    def values(tables: Tables) -> pd.DataFrame:
        long = tables["cohort"].melt(["patient_id", "encounter_id", "diagnosis"], analytes, "analyte")
        return long.sort_values(["patient_id", "analyte"], ignore_index=True)

    return _run(study, url, out, values)


def to_samples(url: str, out: Path) -> Work:
    def samples(tables: Tables) -> pd.DataFrame:
        return tables["samples"][lace_peer.COLUMNS].sort_values("encounter_id", ignore_index=True)

    return _run(load_study(str(LACE)), url, out, samples)


def _run(study: Study, url: str, out: Path, result: Callable[[Tables], pd.DataFrame]) -> Work:
    import_pyrate()  # the peers are timed without their imports too
    return lambda: partial(result, run_all(assets(study), RunContext(Settings(out, url), study)))


@contextmanager
def loaded_server(export: Path) -> Iterator[str]:
    """Loading takes many minutes, so the database is kept beside the export."""
    with postgres(keep_in=export.with_name(f"{export.name}-hapi")) as database, on_java(database) as url:
        if not database.sql("SELECT obj_description('hfj_resource'::regclass)").strip():
            _load(export, url)
            database.sql("VACUUM ANALYZE")
            database.sql("COMMENT ON TABLE hfj_resource IS 'loaded'")
        database.sql("TRUNCATE hfj_search CASCADE")  # the pages that earlier measurements left
        yield url


def _load(export: Path, url: str) -> None:
    with closing(Client(url, Connection(login="none", concurrency=2, timeout_seconds=900))) as client:
        load(export, client)


class _Hospital(ExitStack):
    """A server that is started, and warmed up, when a comparison first needs it."""

    def __init__(self, title: str, export: Callable[[], Path], run: Run) -> None:
        super().__init__()
        self._title, self._export, self._run = title, export, run

    def work(
        self, what: str, sides: Callable[[], tuple[Side, list[Side]]], runs: int | None = None
    ) -> Deferred:
        title = f"{self._title}, {what}"
        return Deferred(title, lambda: Comparison(title, *sides(), runs=runs))

    @cached_property
    def url(self) -> str:
        url, runs, sent = self.enter_context(loaded_server(self._export())), 0, 0
        while runs < WARM_UP_RUNS or sent < WARM_UP_REQUESTS:
            (self._full,) = _nights(self._run, url, 1)
            runs, sent = runs + 1, sent + len(self._full)
        return url

    @cached_property
    def distant(self) -> str:
        return str(self.enter_context(Proxy(self.url, latency(0.05))).url)

    def ours(self, url: str | None = None) -> Side:
        return Side("fhir-cohort, server to cohort", partial(self._run, url or self.url))

    def replay(self) -> Side:
        return _replayed("our requests", self.url, self._full)

    def quiet_nights(self) -> Iterator[Deferred]:
        def sides(is_busy: bool) -> tuple[Side, list[Side]]:
            url = self.url
            with patch.object(refresh, "SMALL_SERVER", 0 if is_busy else refresh.SMALL_SERVER):
                full, quiet = _nights(self._run, url, 2, is_busy)
            return _replayed("its requests", url, quiet), [_replayed("the full run's requests", url, full, 5)]

        yield self.work("quiet night of a small server", partial(sides, False))
        yield self.work("quiet night of a large, busy server", partial(sides, True))


def _nights(run: Run, url: str, count: int, is_busy: bool = False) -> list[list[Passage]]:
    """The traffic of each night. Their results must be equal."""
    logs, results = [], []
    with Proxy(url) as proxy, TemporaryDirectory() as out:
        for night in range(count):
            if is_busy and night:
                _write_an_outpatient(url)
            results.append(run(proxy.url, Path(out))()())
            logs.append(proxy.log.copy())
            proxy.log.clear()
    equal(results[0], results[-1])
    return logs


def _write_an_outpatient(url: str) -> None:
    """A new version of a resource of each type, of somebody whom no study includes."""
    now = datetime.now(UTC)
    patient = resources.patient("outpatient", date(1970, 1, 1), "female", name=[{"text": now.isoformat()}])
    visit = resources.encounter("outpatient-visit", patient, now, now, "AMB")
    diagnosis = resources.condition("outpatient-diagnosis", visit, "I10.90")
    result = resources.observation("outpatient-result", patient, "777-3", now, 220, "/nL")
    with TemporaryDirectory() as folder:
        resources.write_ndjson([patient, visit, diagnosis, result], Path(folder))
        _load(Path(folder), url)


def _replayed(what: str, url: str, log: list[Passage], target: float | None = None) -> Side:
    """The time that the server takes. The bytes went both ways, with headers, the replies compressed."""
    name = f"{what}, replayed: {len(log):,} requests, {sum(each.bytes for each in log) / 1000:,.0f} kB"
    origin = url.removesuffix("/fhir")
    followed = {each.call.param("_getpages") for each in log if is_later_page(each.call)}
    searches = [
        (origin + each.call.target, each.answer.status == 200 and each.answer.json.get("id") in followed)
        for each in log
        if not is_later_page(each.call)
    ]
    return Side(name, partial(_replay, searches), target)


def _replay(searches: list[tuple[str, bool]], out: Path) -> Work:
    """Each is a URL, and whether the run read its later pages too."""
    own = threading.local()

    def connect() -> None:
        own.session = requests.Session()
        own.session.trust_env = False

    def fetch(url: str, is_paged: bool) -> None:
        reply = own.session.get(url, headers=HEADERS)
        if reply.status_code != 400:  # a probe of a form of search that the server does not have
            reply.raise_for_status()
        if is_paged and (link := _NEXT.search(reply.content)):
            fetch(link[1].decode(), True)

    def work() -> None:
        with ThreadPoolExecutor(CONCURRENCY, initializer=connect) as pool:
            list(pool.map(fetch, *zip(*searches, strict=True)))

    return work


def report_spans(url: str) -> None:
    """Each side has a fresh process, and a proxy that notes when its requests come and its replies go."""
    with TemporaryDirectory() as out:
        study = _leukaemia()
        stays = run_all(assets(study), RunContext(Settings(Path(out), url), study))["cohort"]
    told = partial(server_peers.told_the_cohort, stays=stays)
    runs: dict[str, Callable[..., Work]] = {
        "fhir-cohort": to_cohort,
        "FHIR-PYrate, told the cohort": partial(told, only_results=False),
        "FHIR-PYrate, told the cohort and its admissions: results alone": partial(told, only_results=True),
    }
    runs |= {
        f"FHIR-PYrate, {words}": partial(server_peers.to_cohort, style=style)
        for style, words in _STYLES.items()
    }
    clocks, loads = {name: _Clock() for name in runs}, []
    with ExitStack() as proxies:
        ours, *peers = (
            Side(name, partial(run, proxies.enter_context(Proxy(url, clocks[name])).url))
            for name, run in runs.items()
        )
        for _ in range(SPAN_RUNS):
            measure(Comparison("", ours, peers), 1)
            loads.append(psutil.getloadavg()[0])
            for clock in clocks.values():
                clock.stop()
    print(f"{SPAN_RUNS} runs of each in turn, at a load of {min(loads):.1f} to {max(loads):.1f}\n")
    print(
        "| Side | Requests | Median s | Range s | Of which the server waits, s | Ours over it |\n"
        + "|---" * 6
        + "|"
    )
    for name, clock in clocks.items():
        spans, ratio = clock.spans, median(clocks[ours.name].spans) / median(clock.spans)
        figures = f"{median(spans):.2f} | {min(spans):.2f}–{max(spans):.2f} | {median(clock.waits):.2f} | {ratio:.2f}×"
        print(f"| {name} | {clock.requests} | {figures} |")


class _Clock:
    """For each run: from its first request to its last reply, and how much of that no request was under way."""

    def __init__(self) -> None:
        self.spans, self.waits, self.requests = list[float](), list[float](), 0
        self._times: list[tuple[float, float]] = []

    def __call__(self, call: Call, forward: Callable[[Call], Answer]) -> Answer:
        start, answer = time.perf_counter(), forward(call)
        self._times.append((start, time.perf_counter()))
        return answer

    def stop(self) -> None:
        starts, ends = map(sorted, zip(*self._times, strict=True))
        self.spans.append(ends[-1] - starts[0])
        self.waits.append(sum(max(0, start - end) for start, end in zip(starts[1:], ends, strict=False)))
        self.requests, self._times = len(starts), []


if __name__ == "__main__":
    from benchmarks import server  # under its own name, by which other processes find its functions

    with _Hospital("", partial(_candidates, FEW_CANDIDATES), to_cohort) as own:
        server.report_spans(own.url)
