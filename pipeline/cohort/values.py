"""Columns that are derived from others."""

import pandas as pd

from pipeline.study.base import Study
from pipeline.tables.columns import positions_in, taken


def with_ratios(frame: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Adds each of the study's ratios that the frame lacks and has the parts of."""
    for name, ratio in study.definition.ratios.items():
        if name not in frame and ratio.numerator in frame and ratio.denominator in frame:
            numerator, denominator = (
                frame[ratio.numerator].astype(float),
                frame[ratio.denominator].astype(float),
            )
            frame = frame.assign(**{name: ratio.factor * numerator / denominator.where(denominator != 0)})
    return frame


def with_columns(
    frame: pd.DataFrame, patients: pd.DataFrame, encounters: pd.DataFrame, study: Study
) -> pd.DataFrame:
    """Adds the study's extra columns of each row's patient and stay."""
    for resource, table, key in (
        ("Patient", patients, "patient_id"),
        ("Encounter", encounters, "encounter_id"),
    ):
        if names := list(study.columns_of(resource)):
            frame = frame.join(looked_up(table[[key, *names]], key, frame))
    return frame


def looked_up(table: pd.DataFrame, key: str, of: pd.DataFrame) -> pd.DataFrame:
    """On the index of `of`, the table's row for each of its values of `key`; nulls where there is none."""
    rows = positions_in(table[key], of[key])
    return pd.DataFrame(
        {name: taken(table[name], rows) for name in table.columns.drop(key)}, of.index, copy=False
    )
