"""KDIGO's stages of acute kidney injury, from creatinine in mg/dL."""

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from pipeline.cohort.periods import Numbers, Timeline, duration
from pipeline.tables.times import Integers, ticks

RISE_HOURS, BASELINE_HOURS = 48, 7 * 24
_RISE, _VERY_HIGH = 0.3, 4.0


class _Windows(BaseIndexer):
    bounds: tuple[Integers, Integers]

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: int | None = None,
        center: bool | None = None,
        closed: str | None = None,
        step: int | None = None,
    ) -> tuple[Integers, Integers]:
        return self.bounds


def stages(results: pd.DataFrame) -> Integers:
    """The stage, 0 to 3, of each result (`patient_id`, `taken_at`, `value`) against the patient's earlier ones."""
    patients, times = pd.factorize(results["patient_id"])[0], ticks(results["taken_at"])
    timeline = Timeline(patients, times)
    order = timeline.order
    patients, times, values = patients[order], times[order], results["value"].to_numpy(float)[order]
    stops = timeline.position(patients, times)

    def lowest(hours: int) -> Numbers:
        windows = _Windows(bounds=(timeline.position(patients, times - duration(hours)), stops))
        return pd.Series(values).rolling(windows, min_periods=1).min().to_numpy()

    staged = np.empty(len(order), np.int64)
    staged[order] = _stage(values, lowest(RISE_HOURS), lowest(BASELINE_HOURS))
    return staged


def _stage(values: Numbers, recent: Numbers, baseline: Numbers) -> Integers:
    # Rounded, since 1.2 - 0.9 is under 0.3 in floating point, and KDIGO's 26.5 µmol/L is 0.2998 mg/dL.
    rise, ratio = (values - recent).round(3), (values / baseline).round(6)
    is_injured = (rise >= _RISE) | (ratio >= 1.5)
    is_severe = (ratio >= 3) | (is_injured & (values.round(3) >= _VERY_HIGH))
    return np.select([is_severe, ratio >= 2, is_injured], [3, 2, 1], 0)
