"""A class's figures along a grid of thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.shares import share
from pipeline.tables.results import Figure, Z


@dataclass(frozen=True)
class Histogram:
    """Patients in bins of rising probability."""

    edges: Numbers
    """Each bin's lower edge."""
    cases: Indices
    controls: Indices
    sums: Numbers
    """Of the probabilities."""

    @classmethod
    def of(cls, truth: Flags, probability: Numbers) -> "Histogram":
        """Edges at the percentiles, rounded so that none is a patient's own probability."""
        percentiles = np.quantile(probability, np.arange(1, 100) / 100)
        edges = np.unique(np.r_[np.arange(20) / 20, expit(logit(percentiles).round(2))])
        bins = edges.searchsorted(probability, "right") - 1
        cases, controls = (np.bincount(bins[rows], minlength=len(edges)) for rows in (truth, ~truth))
        return cls(edges, cases, controls, np.bincount(bins, probability, len(edges)).astype(float))

    def joined(self, starts: list[int]) -> "Histogram":
        """With a bin from each of these bins to the next."""
        cases, controls = (np.add.reduceat(each, starts) for each in (self.cases, self.controls))
        return Histogram(self.edges[starts], cases, controls, np.add.reduceat(self.sums, starts))

    def coarser(self) -> "Histogram":
        """A bin for each tenth of the patients, split where that would span quarters of the probability."""
        sizes = self.cases + self.controls
        tenth = (sizes.cumsum() - sizes / 2) * 10 // sizes.sum()
        quarter = np.minimum(4 * self.sums // sizes, 3)
        return self.joined(np.unique(tenth + quarter, return_index=True)[1].tolist())

    def at_thresholds(self) -> Iterator[tuple[float, dict[str, Figure]]]:
        found, alarms = (each[::-1].cumsum()[::-1].tolist() for each in (self.cases, self.controls))
        for edge, true, false in zip(self.edges.tolist(), found, alarms, strict=True):
            figures = {
                "sensitivity": share(true, found[0]),
                "specificity": share(alarms[0] - false, alarms[0]),
                "ppv": share(true, true + false, "nobody is called"),
                "net_benefit": _net_benefit(true, false, found[0], found[0] + alarms[0], edge),
            }
            yield edge, figures

    def in_bins(self) -> Iterator[tuple[float, dict[str, Figure]]]:
        for edge, cases, controls, total in zip(
            self.edges, self.cases, self.controls, self.sums, strict=True
        ):
            observed = share(cases, cases + controls)
            predicted = Figure(
                total / observed.n, n=observed.n, count=observed.count, fewest_patients=observed.n
            )
            yield edge, {"observed": observed, "predicted": predicted}


def _net_benefit(true: int, false: int, cases: int, n: int, threshold: float) -> Figure:
    """True calls a patient, less false ones weighed by the threshold's odds; with a normal interval."""
    odds = threshold / (1 - threshold)
    mean = (true - false * odds) / n
    half = Z * sqrt(max((true + false * odds**2) / n - mean**2, 0) / n)
    return Figure(mean, mean - half, mean + half, n, cases)


def joined_bins(least: int, *counts: Sequence[int]) -> list[slice]:
    """Joins neighbouring bins of a series until each of its counts (say cases, and controls) is none or `least`.

    Empty when even the whole series has too few.
    """
    running = np.c_[np.zeros(len(counts), int), np.cumsum(counts, axis=1, dtype=int)].T.tolist()
    edges = [0]
    for end, reached in enumerate(running):
        inside = [now - before for now, before in zip(reached, running[edges[-1]], strict=True)]
        left = [total - now for now, total in zip(reached, running[-1], strict=True)]
        if any(inside) and not any(0 < count < least for count in (*inside, *left)):
            edges.append(end)
    return [slice(start, end) for start, end in pairwise(edges)]


def joined_by_patients(least: int, bins: Indices, size: int, patient_of: Indices, *sides: Flags) -> list[int]:
    """Joins `size` bins of samples until, on each side (say cases, and controls), no patient or `least` are in each.

    It gives the first bin of each joined one. A patient can have samples in many bins.
    """

    def patients_by_bin(side: Flags) -> list[set[int]]:
        patients, their_bins = np.divmod(pd.unique(patient_of[side] * size + bins[side]), size)
        return [set(patients[their_bins == at][:least].tolist()) for at in range(size)]

    by_side = [patients_by_bin(side) for side in sides]

    def patients_in(span: slice) -> list[int]:
        return [len(set[int]().union(*patients[span])) for patients in by_side]

    starts = [0]
    for end in range(1, size):
        inside, left = patients_in(slice(starts[-1], end)), patients_in(slice(end, size))
        if any(inside) and any(left) and not any(0 < count < least for count in (*inside, *left)):
            starts.append(end)
    return starts
