"""How the figures of periods are written and drawn, and whom they count."""

from collections.abc import Sequence
from functools import partial
from math import nan

from pipeline.analyses.base import Results
from pipeline.analyses.samples import Row, has_classes
from pipeline.report.blocks import Series
from pipeline.report.wording import decimal

precise = partial(decimal, digits=3)


def dots(label: str, rows: Sequence[Row], with_intervals: bool = True) -> Series:
    y, lower, upper = (
        [nan if (value := getattr(row["figure"], key)) is None else value for row in rows]
        for key in ("estimate", "lower", "upper")
    )
    return Series(
        label, [row["middle"] for row in rows], y, "dots", (lower, upper) if with_intervals else None
    )


def judged(results: Results) -> str:
    """Those in whom the model's results are watched."""
    study = results.study
    if has_classes(study):
        return "the scored patients" + (", without the differential diagnoses" if study.differentials else "")
    first = ": the first of each stay, or outside stays of each patient's month" if results.is_run else ""
    return f"the predictions that are watched{first}"
