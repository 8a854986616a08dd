"""When the first and the last sample were taken."""

from collections.abc import Iterator
from datetime import date

import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.samples import Row, Samples, has_classes
from pipeline.tables.collection import Tables
from pipeline.tables.schema import COUNT, DAY, Column, Table, records

TABLE = Table(
    "date_range",
    "The days of the first and the last included sample; empty where no sample has a date",
    (
        Column("first", DAY, "In the study's time zone"),
        Column("last", DAY, "In the study's time zone"),
        Column("patients", COUNT, "Those who have a sample with a date"),
        Column(
            "data_end", DAY, "The last day to which a sample was followed; `last`, where none is followed"
        ),
    ),
)


def time_of(frame: pd.DataFrame) -> str | None:
    """The column that dates a row, if there is one."""
    return "at" if "at" in frame and frame["at"].dtype.kind == "M" else None


def compute(samples: Samples) -> Iterator[Row]:
    frame, zone = samples.frame, samples.study.mapping.time_zone
    if (time := time_of(frame)) and frame[time].notna().any():
        is_followed = samples.origin.table is None and "days" in frame  # a table has a unit of its own
        days = frame["days"].fillna(0) if is_followed else pd.Series(0, frame.index)
        longest = ((frame[time] - frame[time].min()) / pd.Timedelta(days=1) + days).idxmax()
        end = frame[time][longest] + pd.Timedelta(days=days[longest])
        moments = {"first": frame[time].min(), "last": frame[time].max(), "data_end": end}
        dates = {
            name: moment.floor("s").to_pydatetime().astimezone(zone).date()
            for name, moment in moments.items()
        }
        yield dates | {"patients": samples.bootstrap.patients_in(frame[time].notna().to_numpy())}


def digest(tables: Tables) -> list[Row]:
    return records(tables[TABLE.name])


def data_end(results: Results) -> date | None:
    """The first day of the month. None where there are no dates, or where it would be that of a handful of patients."""
    return next((row["data_end"] for row in results.rows(TABLE) if row["patients"]), None)


def end_in_words(results: Results) -> str:
    if end := data_end(results):
        is_follow_up_unknown = not (has_classes(results.study) or results.is_run)
        return f"The {'predictions' if is_follow_up_unknown else 'data in this report'} end in {end:%B %Y}."
    if results.rows(TABLE) or results.is_run:
        return "Too few patients have a date to say when the data end."
    return "It is not known when the data end, since no dates were read from the table (--date)."


def in_words(results: Results) -> str | None:
    """None where the end of the data cannot be given either."""
    for row in (row for row in results.rows(TABLE) if row["patients"]):
        first, last, end = (f"{row[name]:%B %Y}" for name in ("first", "last", "data_end"))
        study, period = results.study, f"from {first} to {last}" if first != last else f"in {first}"
        if not has_classes(study):
            what = "Predictions were made" if study.is_scored else "Patients entered the cohort"
        else:
            what = "The patients were admitted" if results.is_run else "The rows are dated"
        return f"{what} {period}{'' if end == last else f', and follow-up ran until {end}'}."
    return None
