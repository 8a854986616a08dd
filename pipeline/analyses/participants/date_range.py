"""When the first and the last sample were taken."""

from collections.abc import Iterator
from datetime import date

import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.participants.people import patient_numbers, time_of
from pipeline.analyses.samples import Row, Samples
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


def compute(samples: Samples) -> Iterator[Row]:
    frame, zone = samples.frame, samples.study.mapping.time_zone
    if (time := time_of(frame)) and frame[time].notna().any():
        is_followed = samples.origin.table is None and "days" in frame  # a table has a unit of its own
        ends = (
            frame[time] + pd.to_timedelta(frame["days"].fillna(0), unit="D") if is_followed else frame[time]
        )
        moments = {"first": frame[time].min(), "last": frame[time].max(), "data_end": ends.max()}
        days = {
            name: each.floor("s").to_pydatetime().astimezone(zone).date() for name, each in moments.items()
        }
        yield days | {"patients": len(pd.unique(patient_numbers(frame)[frame[time].notna()]))}


def digest(tables: Tables) -> list[Row]:
    return records(tables[TABLE.name])


def data_end(results: Results) -> date | None:
    """The first day of the month. None where there are no dates, or where it would be that of a handful of patients."""
    return next((row["data_end"] for row in results.rows(TABLE) if row["patients"]), None)


def end_in_words(results: Results) -> str:
    if end := data_end(results):
        is_follow_up_unknown = results.study.target and not results.rows("attrition")
        return f"The {'predictions' if is_follow_up_unknown else 'data in this report'} end in {end:%B %Y}."
    if results.rows(TABLE) or results.rows("attrition"):
        return "Too few patients have a date to say when the data end."
    return "It is not known when the data end, since no dates were read from the table (--date)."


def in_words(results: Results) -> str | None:
    """None where the end of the data cannot be given either."""
    for row in (row for row in results.rows(TABLE) if row["patients"]):
        first, last, end = (f"{row[name]:%B %Y}" for name in ("first", "last", "data_end"))
        study, period = results.study, f"from {first} to {last}" if first != last else f"in {first}"
        if study.target:
            what = "Predictions were made" if study.is_scored else "Patients entered the cohort"
        else:
            what = "The patients were admitted" if results.rows("attrition") else "The rows are dated"
        return f"{what} {period}{f', and follow-up ran until {end}' * (end != last)}."
    return None
