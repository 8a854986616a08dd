"""A synthetic hospital with realistic bulk: the patients of the demo among many that the study ignores."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

import msgspec
import numpy as np
from isal import igzip

from pipeline.synthetic import resources
from pipeline.synthetic.leukaemia.hospital import EXCLUDED, cases
from pipeline.synthetic.resources import HOSPITAL, Resource

VERSION = 1
"""Raised whenever the data changes, since it is kept between runs."""
LINES_A_FILE = 1_000_000
RESULTS_A_PATIENT = 100
_STUDY_TESTS = [
    ("6690-2", "/nL", 7.0),
    ("777-3", "/nL", 220.0),
    ("787-2", "fL", 90.0),
    ("2532-0", "U/L", 240.0),
]
_TESTS = [*_STUDY_TESTS, *((f"{90000 + 37 * n}-{n % 10}", "mmol/L", 4.0 + n) for n in range(36))]
_OTHER_DIAGNOSES = ("I10.90", "E11.90", "J18.9", "N17.9", "I48.0", "K35.8", "C34.1", "S72.01", "F05.9")
_FIRST_DAY = datetime(2015, 1, 2, tzinfo=UTC)


def cached(name: str, write: Callable[[Path], None]) -> Path:
    """A folder in the user's cache, which `write` fills the first time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fhir-cohort" / "benchmarks"
    folder = cache / f"{name}-v{VERSION}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as partial:
            (staged := Path(partial) / "data").mkdir()
            write(staged)
            staged.rename(folder)
    return folder


def export(
    observations: int, candidates: int = 2000, others: int | None = None, shuffled: bool = False
) -> Path:
    """A folder of NDJSON with about `candidates` candidates and `others` other patients.

    The study's own results are filled up to `observations`, evenly over all patients. By default there are
    as many others as gives each patient 100. A tenth of the filling has the study's codes, after the window.
    """
    others = max(0, observations // RESULTS_A_PATIENT - candidates) if others is None else others
    name = f"export-{observations}-{candidates}-{others}-{'shuffled' if shuffled else 'ordered'}"
    return cached(name, lambda folder: _write(folder, observations, candidates, others, shuffled))


def gzipped(source: Path) -> Path:
    def write(folder: Path) -> None:
        for path in source.iterdir():
            with path.open("rb") as plain, igzip.open(folder / f"{path.name}.gz", "wb", 2) as packed:
                shutil.copyfileobj(plain, packed, 2**22)

    return cached(f"{source.name}-gzip", write)


def _write(folder: Path, observations: int, candidates: int, others: int, shuffled: bool) -> None:
    random = Random(0)
    histories = [case.resources for case in cases(round(candidates / (1 + sum(EXCLUDED.values()))))]
    histories += [list(_other_patient(f"pat-{number:06}", random)) for number in range(others)]
    random.shuffle(histories)
    rest = [each for history in histories for each in history if each["resourceType"] != "Observation"]
    if shuffled:
        random.shuffle(rest)
    resources.write_ndjson(rest, folder)
    results = _Results(histories, observations)
    order = (
        np.random.default_rng(0).permutation(len(results.owners))
        if shuffled
        else results.owners.argsort(kind="stable")
    )
    for part, start in enumerate(range(0, len(order), LINES_A_FILE)):
        with (folder / f"Observation.{part:03}.ndjson").open("wb", 2**22) as file:
            file.writelines(results.lines(order[start : start + LINES_A_FILE]))


def _other_patient(name: str, random: Random) -> Iterator[Resource]:
    born = date(1930, 1, 1) + timedelta(days=random.randrange(24000))
    yield (patient := resources.patient(name, born, random.choice(("female", "male"))))
    for visit, kind in enumerate(("IMP", "AMB")):
        start = _FIRST_DAY + timedelta(minutes=random.randrange(3640 * 1440))
        yield (
            stay := resources.encounter(f"{name}-e{visit}", patient, start, start + timedelta(days=6), kind)
        )
        for number, code in enumerate(random.sample(_OTHER_DIAGNOSES, 2 - visit)):
            yield resources.condition(f"{name}-e{visit}-c{number}", stay, code)


def _in_full(result: Resource, stay: str, taken: str) -> Resource:
    """With what a laboratory system adds, which makes about 700 bytes."""
    coding = result["code"]["coding"][0]
    return {
        "resourceType": "Observation",
        "id": result["id"],
        "meta": {"versionId": "1", "lastUpdated": taken},
        **result,
        "code": {"coding": [coding | {"display": "Synthetic analyte in blood"}]},
        "encounter": {"reference": f"Encounter/{stay}"},
        "issued": taken,
        "identifier": [{"system": f"{HOSPITAL}/lab", "value": result["id"]}],
    }


class _Results:
    """The study's own results, then the filling. Any of them can be written without the others."""

    def __init__(self, histories: list[list[Resource]], count: int) -> None:
        stays = [
            next(each for each in history if each["resourceType"] == "Encounter") for history in histories
        ]
        own = [
            (n, each)
            for n, all in enumerate(histories)
            for each in all
            if each["resourceType"] == "Observation"
        ]
        self._own = [
            msgspec.json.encode(_in_full(each, stays[n]["id"], each["effectiveDateTime"])) + b"\n"
            for n, each in own
        ]
        filling = np.arange(max(0, count - len(own))) % len(histories)
        self.owners = np.concatenate([[n for n, _ in own], filling])
        self._names = [(history[0]["id"], stay["id"]) for history, stay in zip(histories, stays, strict=True)]
        self._admitted = np.array([stay["period"]["start"][:19] for stay in stays], "datetime64[s]")
        self._templates = [result_template(code, unit) for code, unit, _ in _TESTS]

    def lines(self, numbers: Any) -> Iterator[bytes]:
        mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)
        tests, owners = (mixed % len(_TESTS)).astype(int), self.owners[numbers]
        minutes = (5 * 1440 + mixed // 64 % (60 * 1440)).astype("timedelta64[m]")
        times = np.datetime_as_string(self._admitted[owners] + minutes)
        values = (np.array([usual for *_, usual in _TESTS])[tests] * (0.7 + mixed % 601 / 1000)).round(2)
        columns = (each.tolist() for each in (numbers, owners, tests, times, values))
        for number, owner, test, time, value in zip(*columns, strict=True):
            if number < len(self._own):
                yield self._own[number]
                continue
            patient, stay = self._names[owner]
            fields = {
                "id": f"lab-{number:09}",
                "patient": patient,
                "stay": stay,
                "time": time,
                "value": value,
            }
            yield (self._templates[test] % fields).encode()


def result_template(code: str, unit: str) -> str:
    patient, taken = {"resourceType": "Patient", "id": "%(patient)s"}, "%(time)s+01:00"
    result = resources.observation("%(id)s", patient, code, _FIRST_DAY, 0.125, unit, effectiveDateTime=taken)
    return (
        msgspec.json.encode(_in_full(result, "%(stay)s", taken)).decode().replace("0.125", "%(value)r") + "\n"
    )
