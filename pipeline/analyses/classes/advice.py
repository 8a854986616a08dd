"""Whether to keep each of the model's cutoffs, or to change it for the one that was fitted to local patients.

A cutoff states a price. One of 0.9 says that a call is worth making where 9 in 10 such calls are right, so that a wrong
call costs as much as nine right ones gain. A new cutoff is advised when it clearly gains at that price.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Literal, NamedTuple

import tomlkit

from pipeline.analyses.classes.tables import APPARENT, KINDS, OUT_OF_BAG
from pipeline.analyses.samples import Row
from pipeline.study.base import Study
from pipeline.tables.results import Figure

Verdict = Literal["keep", "change", "few", "unset"]
FEWEST_MOVED = 10


class Advice(NamedTuple):
    verdict: Verdict
    present: float | None
    fitted: float | None


def is_stricter(kind: str, present: float, fitted: float) -> bool:
    return fitted > present if kind == "confident" else fitted < present


def advice(study: Study, rows: Iterable[Row]) -> dict[tuple[str, str], Advice]:
    """By class and kind of call, from the exact figures of `recalibration`."""
    figures = {(row["judged"], row["class"], row["metric"]): row["figure"] for row in rows}
    found = {}
    for name, kind in product(study.model.classes, KINDS) if figures else ():
        present = getattr(study.model.cutoffs.get(name), kind, None)
        fitted = figures[APPARENT, name, f"{kind}_cutoff"]
        verdict: Verdict = "unset"
        if fitted.estimate is None or fitted.fewest < study.analysis.min_cases:
            verdict = "few"
        elif present is not None:
            moved = figures[OUT_OF_BAG, name, f"{kind}_right_among_moved"]
            verdict = "change" if _gains(kind, present, fitted.estimate, moved) else "keep"
        found[name, kind] = Advice(verdict, present, fitted.estimate)
    return found


def _gains(kind: str, present: float, fitted: float, moved: Figure) -> bool:
    """The calls that it drops must be clearly too seldom right, or those that it adds clearly often enough."""
    if moved.n < FEWEST_MOVED or moved.lower is None or moved.upper is None:
        return False
    price = present if kind == "confident" else 1 - present
    return moved.upper < price if is_stricter(kind, present, fitted) else moved.lower > price


def cutoffs_toml(found: Mapping[tuple[str, str], Advice], notices: Sequence[str]) -> str:
    """The lines that a site file takes. Empty where no class has enough patients."""
    cutoffs = tomlkit.table(is_super_table=True)
    for (name, kind), (verdict, present, fitted) in found.items():
        if verdict != "few":
            value = tomlkit.item(present if verdict == "keep" else fitted)
            comments = {
                "keep": f"kept, since {fitted} shows no clear gain",
                "change": f"changed from {present}",
            }
            value.comment(comments.get(verdict, "new: the model had none"))
            cutoffs.setdefault(name, tomlkit.table())[kind] = value
    heading = [
        "The cutoffs that the report advises. To adopt them, add these lines to the end of your site file.",
        "Later runs will judge them on the patients whom they were fitted to, and so flatter them.",
    ]
    lines = "".join(f"# {' '.join(line.split())}\n" for line in (*notices, *heading))
    return lines + tomlkit.dumps({"model": {"cutoffs": cutoffs}}) if cutoffs else ""
