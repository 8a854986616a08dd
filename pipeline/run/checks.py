"""Checks that several assets show."""

import pandas as pd

from pipeline.cohort import stops
from pipeline.study.base import Study
from pipeline.tables.computed import Check, CheckSpec, blocking, fails_with, warning

LAB_CHECKS = blocking(
    units_convert="Few of an analyte's results have an unknown unit or an impossible value",
    analytes_arrive="Each analyte has a usable result among the latest admissions",
)


def lab_checks(kinds: pd.DataFrame, values: pd.DataFrame, study: Study) -> dict[str, Check]:
    messages = (stops.unconvertible(kinds, study), stops.vanished(values, study))
    return dict(zip(LAB_CHECKS, map(fails_with, messages), strict=True))


def column_checks(study: Study) -> dict[str, CheckSpec]:
    return warning(columns_filled="No extra column is null for every patient") if study.columns else {}


def columns_filled(frame: pd.DataFrame, study: Study) -> dict[str, Check]:
    empty = [f"columns.{name}" for name in study.columns if len(frame) and frame[name].isna().all()]
    finding = f"Null for every patient: {', '.join(empty)}. Check the path against the source's resources."
    return dict.fromkeys(column_checks(study), fails_with(finding if empty else None))
