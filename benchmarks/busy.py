"""Commands while every core is busy, beside the same on idle cores.

Each core gets one process that never waits, which leaves the command half of the machine. So it should take at most
twice as long; the target allows a quarter more, for the caches that the processes share.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.evaluate import classes
from benchmarks.harness import FHIR_COHORT, Comparison, Side, Work, command
from pipeline.cores import usable_cores

ROWS = 100_000
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"


def comparisons(size: float) -> Iterator[Comparison]:
    with TemporaryDirectory() as folder:
        rows = max(round(ROWS * size), 1000)
        classes(rows, inputs=True).to_csv(table := Path(folder, "patients.csv"), index=False)
        commands = {
            f"evaluate with local models, {rows:,} rows": (
                "local_models",
                "evaluate",
                table,
                "--label",
                "diagnosis",
            ),
            "demo of acute kidney injury": ("model_metrics", "demo", "--study", "acute-kidney-injury"),
        }
        for title, (name, *arguments) in commands.items():
            idle = command(
                "idle cores",
                FHIR_COHORT,
                *arguments,
                "--out",
                "out",
                result=partial(_table, name),
                target=1 / 2.5,
            )
            yield Comparison(title, Side("busy cores", partial(_busy, idle)), [idle], runs=2)


def _table(name: str, folder: Path) -> pd.DataFrame:
    return pd.read_parquet(folder / "out" / "latest" / f"{name}.parquet")


def _busy(side: Side, folder: Path) -> Work:
    work, others = side.prepare(folder), ExitStack()
    for _ in range(usable_cores()):
        others.callback(others.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN])).kill)

    def timed() -> Work:
        result = work()
        return lambda: others.close() or result()  # once the clock has stopped, so their time is not counted

    return timed
