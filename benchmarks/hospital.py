"""Three years of a synthetic university hospital, for the studies that cover every inpatient.

A patient has 1.6 stays. A stay has five diagnoses, and by default 100 results, a fifth of which the kidney study reads.
Each type of resource is written in the order of time, so that one patient's lie all over the files.
"""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks import data
from pipeline.synthetic import resources

Array = NDArray[Any]
LACE = Path(__file__).with_name("lace.toml")
"""The site file that `lace` needs."""
_HOUR, _DAY = 60, 1440
_START = np.datetime64("2022-01-01T00:00:00")
_DIAGNOSES = (
    "I21.4",
    "I63.5",
    "E11.90",
    "E11.20",
    "I50.14",
    "J44.1",
    "K76.0",
    "N18.3",
    "C34.1",
    "F03",
    "C78.0",
)
_ANALYTES = [
    ("2160-0", "mg/dL", 0.9),
    ("3094-0", "mg/dL", 16.0),
    ("2823-3", "mmol/L", 4.1),
    ("718-7", "g/dL", 12.6),
    ("6690-2", "10*9/L", 7.5),
]
_TESTS = [*_ANALYTES, *((f"{90000 + 37 * n}-{n % 10}", "mmol/L", 4.0 + n) for n in range(20))]


class _Stays(NamedTuple):
    """Times are minutes since the start."""

    patient: Array
    frailty: Array
    start: Array
    end: Array


def hospital(stays: int, observations: int, seed: int = 0) -> Path:
    """A folder of NDJSON."""

    def write(folder: Path) -> None:
        random = np.random.default_rng(seed)
        drawn = _stays(stays, random)
        for name, lines in {
            "Patient": _patients(drawn, random),
            "Encounter": _encounters(drawn, random),
            "Condition": _conditions(drawn, random),
            "Observation": _results(drawn, observations, random),
        }.items():
            for part, first in enumerate(lines):
                with (folder / f"{name}.{part:03}.ndjson").open("w", 2**22) as file:
                    file.write(first)
                    file.writelines(islice(lines, data.LINES_A_FILE - 1))

    return data.cached(f"hospital-{stays}-{observations}-{seed}", write)


def _stays(count: int, random: np.random.Generator) -> _Stays:
    """The frail stay longer, and come back sooner."""
    is_first = np.append(True, random.random(count - 1) < 1 / 1.6)
    patient = is_first.cumsum() - 1
    frailty = random.normal(size=patient[-1] + 1)[patient]
    length = np.minimum(100 * np.exp(0.3 * frailty + random.normal(0, 0.6, count)), 1500) * _HOUR
    cycle = length + _DAY * (2 + random.exponential(70 * np.exp(-0.8 * frailty)).clip(max=200))
    before = cycle.cumsum() - cycle
    since_first = before - before[is_first][patient]
    span = np.maximum.reduceat(since_first + length, np.flatnonzero(is_first))
    start = (random.random(len(span)) * (3 * 365 * _DAY - span))[patient] + since_first
    order = start.argsort()
    return _Stays(
        patient[order], frailty[order], start[order].astype(int), (start + length)[order].astype(int)
    )


def _lines(resource: resources.Resource, **columns: Array) -> Iterator[str]:
    template = msgspec.json.encode(resource).decode() + "\n"
    rows = zip(*(each.tolist() for each in columns.values()), strict=True)
    return (template % dict(zip(columns, row, strict=True)) for row in rows)


def _written(minutes: Array) -> Array:
    return np.char.add(np.datetime_as_string(_START + minutes.astype("timedelta64[m]")), "+01:00")


_SOME_TIME = datetime(2022, 1, 1, tzinfo=UTC)
_PATIENT = resources.patient("pat-%(patient)d", date(2000, 1, 1), "%(sex)s", birthDate="%(born)s")
_PATIENT["identifier"][0]["value"] = "N-%(patient)d"


def _encounter(id: str, kind: str, **more: Any) -> resources.Resource:
    period = {"start": "%(start)s", "end": "%(end)s"}
    return resources.encounter(id, _PATIENT, _SOME_TIME, _SOME_TIME, kind, period=period, **more)


_STAY = _encounter(
    "stay-%(stay)d",
    "IMP",
    priority=resources.concept("http://terminology.hl7.org/CodeSystem/v3-ActPriority", "%(priority)s"),
)


def _patients(stays: _Stays, random: np.random.Generator) -> Iterator[str]:
    patient, last = np.unique(stays.patient[::-1], return_index=True)
    frailty, end = stays.frailty[::-1][last], stays.end[::-1][last]
    age = (62 + 10 * frailty + random.normal(0, 15, len(patient))).clip(4, 99)
    born = np.datetime_as_string(_START.astype("datetime64[D]") - (age * 365.25).astype(int))
    columns = {"patient": patient, "sex": random.choice(["female", "male"], len(patient)), "born": born}
    columns["died"] = _written(end + random.integers(-20, 40, len(patient)).clip(0) * _DAY)
    is_dead = random.random(len(patient)) < 0.04 * np.exp(0.7 * frailty)
    for resource, own in ((_PATIENT, ~is_dead), (_PATIENT | {"deceasedDateTime": "%(died)s"}, is_dead)):
        yield from _lines(resource, **{name: each[own] for name, each in columns.items()})


def _encounters(stays: _Stays, random: np.random.Generator) -> Iterator[str]:
    """The stays, a ward for three in ten, and an emergency visit before three in ten."""
    stay, chance = np.arange(len(stays.start)), random.random((3, len(stays.start)))
    priority = np.where(chance[0] < 0.55 + 0.1 * stays.frailty, "EM", "EL")
    visit = stays.start - random.integers(4 * _HOUR, 120 * _DAY, len(stay))
    ward = _encounter("ward-%(stay)d", "IMP", partOf=resources.reference(_STAY))
    for resource, own, start, end in (
        (_STAY, slice(None), stays.start, stays.end),
        (ward, chance[1] < 0.3, stays.start + _HOUR, stays.end),
        (_encounter("visit-%(stay)d", "EMER"), chance[2] < 0.3, visit, visit + 3 * _HOUR),
    ):
        times = {"start": _written(start[own]), "end": _written(end[own])}
        yield from _lines(
            resource, stay=stay[own], patient=stays.patient[own], priority=priority[own], **times
        )


def _conditions(stays: _Stays, random: np.random.Generator) -> Iterator[str]:
    """A fifth count towards the Charlson index. The others have 2,000 codes."""
    stay = np.repeat(np.arange(len(stays.start)), 5)
    others = [f"{'RSTZ'[n % 4]}{n // 40:02}.{n // 4 % 10}" for n in range(2000)]
    is_chronic = random.random(len(stay)) < 0.2 + 0.08 * stays.frailty[stay]
    return _lines(
        resources.condition("dx-%(number)d", _STAY, "%(code)s"),
        number=np.arange(len(stay)),
        stay=stay,
        patient=stays.patient[stay],
        end=_written(stays.end)[stay],
        code=np.where(is_chronic, random.choice(_DIAGNOSES, len(stay)), random.choice(others, len(stay))),
    )


def _results(stays: _Stays, count: int, random: np.random.Generator) -> Iterator[str]:
    """Each draw has every test. Before the kidneys fail, urea rises."""
    length, draws = stays.end - stays.start, count // len(_TESTS)
    firsts = np.arange(min(len(length), draws))
    stay = np.append(firsts, random.choice(len(length), draws - len(firsts), p=length / length.sum()))
    since = np.where(np.arange(draws) < len(firsts), _HOUR, random.random(draws) * length[stay]).astype(int)
    is_injured = random.random(len(length)) < 0.15 * np.exp(0.5 * stays.frailty)
    injury = np.where(is_injured, random.random(len(length)) * length, np.inf)
    templates = [data.result_template(code, unit) for code, unit, _ in _TESTS]
    for part in np.array_split((stays.start[stay] + since).argsort(), draws // 10_000 + 1):
        own, hours = stay[part], (since[part] - injury[stay[part]]) / _HOUR
        values = np.exp(random.normal(0, 0.04, (len(part), len(_TESTS)))) * [usual for *_, usual in _TESTS]
        values[:, 0] *= np.exp(0.15 * stays.frailty[own]) * (1 + (hours / 30).clip(0, 1))
        values[:, 1] *= np.exp(random.normal(0, 0.2, len(part)) + 0.4 * (1 + hours / 40).clip(0, 1))
        times = np.datetime_as_string(_START + (stays.start[own] + since[part]).astype("timedelta64[m]"))
        columns = (part, own, stays.patient[own], times, values.round(2))
        for draw, number, patient, time, row in zip(*(each.tolist() for each in columns), strict=True):
            fields = {"patient": f"pat-{patient}", "stay": f"stay-{number}", "time": time}
            for test, (template, value) in enumerate(zip(templates, row, strict=True)):
                yield template % (fields | {"id": f"lab-{draw:07}{test:02}", "value": value})
