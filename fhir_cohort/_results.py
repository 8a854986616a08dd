"""A published run, as Python sees it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.errors import CohortError
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.store.parquet import read_for_users

Place = str | os.PathLike[str]


class Results(Mapping[str, pd.DataFrame]):
    """The tables of one run, by name. Each is read when it is asked for, and holds exact, unrounded data.

    It stays with its run when a later one is published in the same output folder.
    """

    def __init__(self, folder: Path, remarks: Iterable[str] = ()) -> None:
        self.folder: Path = folder.resolve()
        """The folder of this run's files."""
        self.manifest: dict[str, Any] = runs.manifest(self.folder)
        """What the run read, with which study and model, and how its checks came out."""
        self.remarks: list[str] = list(dict.fromkeys([*remarks, *runs.remarks(self.manifest)]))
        """What to know before using the figures, such as rows that were left out and checks that failed."""
        self._names = sorted(path.stem for path in self.folder.glob("*.parquet"))

    @property
    def report(self) -> Path:
        """The report to share, in which counts are rounded unless `min_count` is 1."""
        return self._file("report.html")

    @property
    def internal_report(self) -> Path:
        """The report for your own team, which is exact."""
        return self._file("report-internal.html")

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise KeyError(f"This run has no table {name}. It has {', '.join(self)}.")
        return read_for_users(self._file(f"{name}.parquet"))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results) and other.folder == self.folder

    def __repr__(self) -> str:
        synthetic = ", on synthetic data," if self.manifest.get("synthetic") else ""
        heading = f"Results of {self.manifest['study']}{synthetic} in {self.folder}"
        return "\n".join([heading, f"Tables: {', '.join(self)}", *self.remarks])

    def _file(self, name: str) -> Path:
        if not self.folder.exists():
            raise CohortError(
                f"{self.folder} is gone. An output folder keeps only its latest runs (operation.keep_runs), "
                "and those that `fhir-cohort pin` names. Open the folder again."
            )
        if not (self.folder / name).exists():
            raise CohortError(f"{self.folder} has no {name}. Run the study again to write it.")
        return self.folder / name


def open_results(out: Place, run: str | None = None) -> Results:
    """Opens an output folder, and changes nothing in it.

    It gives the latest run, or the one whose id is `run`. `out` may also be the folder of one run.
    """
    folder = Path(out).expanduser()
    if run is None and (folder / "manifest.json").is_file() and any(folder.glob("*.parquet")):
        return Results(folder)
    return Results(runs.named(Output.existing(folder), run or "latest"))
