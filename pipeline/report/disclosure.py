"""The one boundary between a run's results and whatever is shared. Shared outputs see only what `release` returns.

Counts are rounded as OpenSAFELY rounds them, shares are taken from the rounded counts, and any other figure is
withheld when it rests on too few patients.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np

from pipeline.report.wording import COARSE, HIDDEN
from pipeline.tables.results import WITHHELD, Figure, f1_of, wilson

Row = dict[str, Any]
_STEP = 5
_AREA_STEPS = (0.0001, 0.0002, 0.001, 0.002, 0.01, 0.02, 0.1, 0.5)
"""Each is a multiple of the one before, so that a value does not show which was used."""
_LEAST_STEP = 0.4
"""Of an AUROC, in pairs of a case and a control."""
_WEIGHTED = ("observed", "sensitivity", "specificity", "ppv", "npv", "_in_bin")
"""Shares that are weighted for censoring do not follow from their counts, but come close to them."""
_FINE_FROM = 100
"""Rounding can move a share of fewer than this by several points."""
_DRAWN_WITHIN = 0.2
"""A share of which only a bound is known is drawn half-way to it, if the bound is at least this close."""


class _Withheld(int):
    """A count that is not given at all. Like a small one it is 0, so that nothing is worked out from it."""


class Tally(NamedTuple):
    """A count of something that one patient can have many of, such as stays or results."""

    total: int
    patients: int | None


class Level(NamedTuple):
    """A value of a column, which a shared output names only when enough patients have it."""

    column: str
    name: str
    size: int
    fewest: int
    """The patients on whom the best-supported figure about it rests."""
    is_private: bool = False
    """It is a user's text that nobody has cleared, so it is given a number."""


@dataclass(frozen=True)
class Disclosure:
    """With a `min_count` of 1 nothing is rounded or withheld. The internal copy also shows every name."""

    min_count: int
    internal: bool = False

    @property
    def rounds(self) -> bool:
        return self.min_count > 1

    @property
    def bound(self) -> int:
        return self.min_count + 2

    def are_few(self, patients: int | None) -> bool:
        """Whether what these patients have must be kept back. None stands for patients who need no counting."""
        return self.rounds and patients is not None and patients < self.min_count

    def count(self, count: int, patients: int | None = None) -> int:
        """Every count up to the bound becomes 0, and the rest go to the nearest 5 above the bound.

        A count of anything but patients is given the `patients` behind it, and becomes 0 too if they are few.
        """
        if not self.rounds:
            return count
        if self.are_few(patients):
            return 0
        least = _STEP * ceil((self.bound + 1) / _STEP)
        return 0 if count <= self.bound else max(_STEP * round(count / _STEP), least)

    def written(self, released: int | None) -> str:
        """Of a count that has passed the boundary."""
        if isinstance(released, _Withheld):
            return HIDDEN
        return f"≤{self.bound}" if self.rounds and not released else f"{released or 0:,}"

    def rounded(self, count: int, patients: int | None = None) -> str:
        """An exact count, as a shared message writes it."""
        return self.written(self.count(int(count), patients))

    def release(self, rows: Iterable[Mapping[str, Any]]) -> list[Row]:
        """Whole numbers are counts of patients, and days become their month. Other plain values are settings or keys.

        A figure's metric is its row's `metric`, or else its own key.
        """
        rows = list(rows)
        names = self._names(value for row in rows for value in row.values() if isinstance(value, Level))

        def released(value: object, metric: str) -> object:
            if isinstance(value, Figure):
                return self.figure(value, metric)
            if isinstance(value, Level):
                return names.get(value[:2])
            if isinstance(value, Tally):
                return self.count(*value)
            if isinstance(value, date):
                return value.replace(day=1)
            return self.count(value) if type(value) is int else value

        return [{key: released(value, row.get("metric", key)) for key, value in row.items()} for row in rows]

    def figure(self, figure: Figure, metric: str = "") -> Figure:
        return replace(self._figure(figure, metric), unrounded=figure) if self.rounds else figure

    def repeats(self, figure: Figure) -> bool:
        """Whether a few of its patients could have more samples between them than a small count stands for."""
        return figure.patients is not None and figure.n - figure.patients > self.bound - self.min_count + 1

    def cover(self, parts: Sequence[Figure]) -> int | None:
        """Of the parts of a whole: which one must be withheld too, so that a difference gives no few patients away.

        It is the smallest that could be shown. Where each patient counts once, rounding hides a few of them from
        all but the difference of two figures: the whole less one part, or the rest of one part less another.
        """
        solid = [at for at, part in enumerate(parts) if not self.are_few(part.fewest)]
        thin = [part for part in parts if part.n and self.are_few(part.fewest)]
        patients = sum(part.patients or part.n for part in thin)
        if any(map(self.repeats, thin)) or (thin and self.are_few(patients) and len(solid) <= 2):
            return min(solid, key=lambda at: self.count(parts[at].fewest), default=None)
        return None

    def _figure(self, figure: Figure, metric: str) -> Figure:
        patients = figure.patients
        counts = Figure(
            n=self.count(figure.n, patients),
            count=None if figure.count is None else self.count(figure.count, patients),
            reason=WITHHELD,
            is_share=figure.is_share,
            fewest_patients=self.count(figure.fewest),
            patients=patients and self.count(patients),
            others=self.count(figure.rest, patients),
        )
        if self.are_few(patients):
            return counts
        # Both sides go, since either would give the other. None at all must look the same, so there is no bound.
        hides_samples = self.repeats(figure) or (figure.is_share and counts.count and counts.rest)
        if figure.gives_away or (hides_samples and self.are_few(figure.fewest)):
            n = _Withheld() if figure.gives_away else counts.n
            return replace(counts, n=n, count=_Withheld(), others=_Withheld(), fewest_patients=0)
        if figure.is_share:
            return f1_of(self._share(figure, counts)) if metric == "f1" else self._share(figure, counts)
        if figure.fewest < self.min_count:
            return counts
        if metric.removesuffix("_of_the_rest").endswith(_WEIGHTED) and not counts.fewest and figure.is_plain:
            return self._rough(figure, counts)
        values = (figure.estimate, figure.lower, figure.upper)
        if metric.endswith("_rounded"):  # a threshold, which must go on giving the same calls
            return replace(counts, estimate=figure.estimate, reason=figure.reason)
        is_area = "auroc" in metric and not metric.endswith("variance")
        estimate, lower, upper = (
            None if value is None else self._area(value, counts) if is_area else _blunted(value)
            for value in values
        )
        return replace(counts, estimate=estimate, lower=lower, upper=upper, reason=figure.reason)

    def _share(self, exact: Figure, counts: Figure) -> Figure:
        count, rest, n = counts.count or 0, counts.rest, counts.n
        if exact.estimate is None or not (count or rest):
            return counts
        size, most = n / _design_effect(exact), min(self.bound / n, 1)
        if count and rest:
            (lower, upper), reason = wilson(count / n, size), COARSE if n < _FINE_FROM else None
            return replace(counts, estimate=count / n, lower=lower, upper=upper, reason=reason)
        middle, furthest = most / 2 if most <= _DRAWN_WITHIN else None, wilson(most, size)[1]
        if rest:
            return replace(counts, estimate=middle, lower=0.0, upper=furthest, reason=None, at_most=most)
        estimate, lower = middle and 1 - middle, 1 - furthest
        return replace(counts, estimate=estimate, lower=lower, upper=1.0, reason=None, at_least=1 - most)

    def _rough(self, share: Figure, counts: Figure) -> Figure:
        """A weighted share of a small count, in round steps that are wider than all such counts lie apart."""
        size = self.count(max(round((share.count or 0) / (share.estimate or 1)), share.count or 0))
        step = next((width for width in _AREA_STEPS if width * size >= self.bound - self.min_count + 1), None)
        if step is None or step > _DRAWN_WITHIN or share.lower is None or share.upper is None:
            return counts
        steps = round((share.estimate or 0) / step), floor(share.lower / step), ceil(share.upper / step)
        estimate, lower, upper = (round(step * multiple, 4) for multiple in steps)
        return replace(counts, estimate=estimate, lower=lower, upper=upper, reason=COARSE)

    def _area(self, value: float, counts: Figure) -> float:
        """An AUROC is a fraction of the pairs of a case and a control, so its digits can tell how many there are.

        It is given in the finest steps that leave every number of cases, and of controls, possible that rounds as
        the true one does. It stays on its side of the second decimal, which reports print.
        """
        pairs = np.outer(self._alike(counts.count or 0), self._alike(counts.rest))
        for step in (width for width in _AREA_STEPS if width * pairs.min() >= _LEAST_STEP):
            rounded = round(step * round(value / step), 4)
            fits = np.ceil((rounded - step / 2) * pairs) <= (rounded + step / 2) * pairs
            if fits.any(axis=0).all() and fits.any(axis=1).all():
                break
        if step <= 0.001 and round(rounded, 2) != round(value, 2):
            return round(rounded + (step if value > rounded else -step), 4)
        return rounded

    def _alike(self, released: int) -> Sequence[int]:
        """The counts that are released as this one, of a group that is not withheld."""
        near = (
            range(released - _STEP, released + _STEP) if released else range(self.min_count, self.bound + 1)
        )
        return [count for count in near if self.count(count) == released]

    def _names(self, levels: Iterable[Level]) -> dict[tuple[str, str], str]:
        """Private values are numbered by their falling, rounded size."""
        shown = {
            level[:2]: level
            for level in levels
            if not self.rounds or (self.count(level.size) and level.fewest >= self.min_count)
        }
        names, numbers = {}, dict[str, int]()
        for key, level in sorted(shown.items(), key=lambda item: (-self.count(item[1].size), item[0])):
            names[key] = level.name
            if level.is_private and not self.internal:
                numbers[level.column] = numbers.get(level.column, 0) + 1
                names[key] = f"{level.column} {numbers[level.column]}"
        return names


def _blunted(value: float) -> float:
    """Four decimals, or four significant digits where those are finer."""
    return round(value, 4) if abs(value) >= 0.1 else float(f"{value:.4g}")


def _design_effect(share: Figure) -> float:
    """How much more variable a share is than one of independent patients, as when each has many samples."""
    if share.lower is None or share.upper is None:
        return 1
    lower, upper = wilson((share.count or 0) / share.n, share.n)
    return max(float(f"{((share.upper - share.lower) / (upper - lower)) ** 2:.2g}"), 1)


INTERNAL = Disclosure(1, internal=True)
