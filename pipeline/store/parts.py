"""Works through tables that are too large for memory, a range of whole patients at a time.

No rule looks from one patient to another, so each part can be judged alone, and several at once.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.cores import ahead, usable_cores
from pipeline.progress import Progress, counted
from pipeline.tables.columns import positions_in
from pipeline.tables.computed import Frames, batches_of
from pipeline.tables.extracted import rows_of
from pipeline.tables.schema import to_frame
from pipeline.tables.times import Integers

T = TypeVar("T")
ROWS_AT_ONCE = 400_000
"""Of all tables together in one part, unless a single patient has more."""
_MOST_THREADS = 4
"""Each holds a part in memory."""


class _Run(NamedTuple):
    """Rows of one table in the order of their patients, in memory or in a file."""

    rows: pa.Table | Path
    patients: Integers
    ends: Integers
    """Where each of those patients' rows end, after a 0."""

    def between(self, first: int, stop: int) -> pa.Table:
        start, end = self.ends[self.patients.searchsorted([first, stop])]
        rows = self.rows
        if isinstance(rows, Path):
            rows = pa.ipc.open_file(pa.memory_map(str(rows))).read_all()
        return rows.slice(start, end - start)


class Parts:
    """Rows go to the patient in their `patient_id`, or else their `subject`. Those of other patients are dropped.

    `scratch` gives a private folder. It is asked only when there is too much to hold.
    """

    def __init__(self, patients: pd.DataFrame, scratch: Callable[[], Path], progress: Progress) -> None:
        self._patients = patients.drop_duplicates("patient_id").sort_values("patient_id")
        self._scratch, self._progress = scratch, progress
        self._folder: Path | None = None
        self._waiting: dict[str, list[pa.Table]] = defaultdict(list)
        self._runs: dict[str, list[_Run]] = defaultdict(list)
        self._counts = np.zeros(len(self._patients), np.int64)

    def add(self, name: str, rows: pa.Table) -> None:
        self._waiting[name].append(rows)
        if sum(map(len, self._waiting[name])) > ROWS_AT_ONCE:
            self._sort(name)

    def add_from(self, tables: Frames, *names: str, columns: list[str] | None = None) -> "Parts":
        for name in names:
            for rows in batches_of(tables, name, columns):
                self.add(name, rows)
        return self

    def map(self, what: str, function: Callable[[Frames], T]) -> Iterator[T]:
        """In the order of the patients' ids, with at least one part. A patient's rows keep the order they came in."""
        for name in list(self._waiting):
            self._sort(name)
        part = (self._counts.cumsum() - self._counts) // ROWS_AT_ONCE
        ranges = list(pairwise([0, *np.flatnonzero(np.diff(part)) + 1, len(part)]))

        def compute(first: int, stop: int) -> T:
            rows = {name: [run.between(first, stop) for run in runs] for name, runs in self._runs.items()}
            return function({name: to_frame(pa.concat_tables(each)) for name, each in rows.items()})

        count = min(usable_cores(), _MOST_THREADS)
        try:
            if len(ranges) == 1:
                yield compute(*ranges[0])
                return
            with (
                ThreadPoolExecutor(count) as threads,
                closing(ahead(threads, compute, ranges, count)) as results,
            ):
                yield from counted(self._progress, what, results, "parts", len(ranges))
        finally:
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _sort(self, name: str) -> None:
        rows = pa.concat_tables(self._waiting.pop(name))
        patient = self._numbers(rows)
        if (np.diff(patient, prepend=0) < 0).any():
            order = np.argsort(patient, kind="stable")[(patient < 0).sum() :]
            rows, patient = rows.take(order), patient[order]
        counts = np.bincount(patient, minlength=len(self._counts))
        self._counts += counts
        if self._counts.sum() > ROWS_AT_ONCE:
            self._folder = self._folder or Path(mkdtemp(dir=self._scratch()))
            path = self._folder / f"{name}-{len(self._runs[name])}.arrow"
            with pa.ipc.new_file(str(path), rows.schema) as file:
                file.write_table(rows)
            rows = path
        self._runs[name].append(_Run(rows, np.flatnonzero(counts), np.append(0, counts[counts > 0].cumsum())))

    def _numbers(self, rows: pa.Table) -> Integers:
        if "patient_id" in rows.column_names:
            return positions_in(self._patients["patient_id"], rows["patient_id"].combine_chunks())
        return rows_of(rows["subject"].combine_chunks(), self._patients)


def set_aside(
    results: Iterable[tuple[pd.DataFrame, ...]], *lists: list[pd.DataFrame]
) -> Iterator[pd.DataFrame]:
    """Passes on the first frame of each part's results, which is the large one, and puts the others in these lists."""
    for first, *others in results:
        for kept, each in zip(lists, others, strict=True):
            kept.append(each)
        yield first
