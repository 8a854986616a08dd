"""Whom the main analysis counts, in words."""

from pipeline.analyses.base import Results
from pipeline.analyses.participants import table_one


def counted(results: Results) -> str:
    """For a table of the main analysis, as in "the 835 patients who got a score"."""
    study, patients = results.study, table_one.whom(results)
    if results.unit == "patients":
        return patients
    if results.unit == "moments":
        return f"all moments of {patients}"
    return f"all scored {results.unit} {'for' if study.target else 'of'} {patients}"


def with_the_outcome(results: Results) -> str:
    if results.unit == "patients":
        return "patients who went on to have the outcome"
    return f"{results.unit} that the outcome followed"
