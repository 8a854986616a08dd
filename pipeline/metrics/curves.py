"""The points of a curve: where they lie, and how neighbours are joined so that none gives a few patients away."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.shares import share
from pipeline.tables.results import Figure


def probability_grid(probability: Numbers) -> Numbers:
    """Every twentieth from 0, and the percentiles, which are rounded so that none is a patient's own probability."""
    percentiles = np.quantile(probability, np.arange(1, 100) / 100)
    return np.unique(np.r_[np.arange(20) / 20, expit(logit(percentiles).round(2))])


def calibration_bins(
    truth: Flags, probability: Numbers, least: int
) -> Iterator[tuple[float, dict[str, Figure]]]:
    """Each bin's lower edge, with its `observed` and its `predicted` share of cases.

    There is a bin for each tenth of the patients, split where it would span quarters of the probability. A bin has no
    cases or at least `least`, and controls likewise.
    """
    edges = probability_grid(probability)
    bins = edges.searchsorted(probability, "right") - 1
    totals = np.stack([np.bincount(bins, values, len(edges)) for values in (truth, ~truth, probability)])
    if not (starts := [span.start for span in joined_bins(least, *totals[:2].astype(int).tolist())]):
        return
    edges, totals = edges[starts], np.add.reduceat(totals, starts, axis=1)
    sizes = totals[0] + totals[1]
    tenth, quarter = (sizes.cumsum() - sizes / 2) * 10 // sizes.sum(), np.minimum(4 * totals[2] // sizes, 3)
    kept = np.unique(tenth + quarter, return_index=True)[1]
    for edge, (cases, controls, predicted) in zip(
        edges[kept], np.add.reduceat(totals, kept, axis=1).T, strict=True
    ):
        observed = share(cases, cases + controls)
        mean = Figure(predicted / observed.n, n=observed.n, count=observed.count, fewest_patients=observed.n)
        yield edge, {"observed": observed, "predicted": mean}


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
