"""Finds out whether a published clinical model works on your hospital's patients.

    results = fhir_cohort.run("export/", "results", study="site.toml")
    results["metrics"]      # a DataFrame
    results.report          # the path of the report

Each function does what the command of the same name does, and takes its options as arguments.
"""

from importlib.metadata import version

from fhir_cohort import _shadowing  # noqa: F401
from fhir_cohort._commands import demo, evaluate, run
from fhir_cohort._results import Results, open_results
from pipeline.errors import CohortError

__all__ = ["CohortError", "Results", "demo", "evaluate", "open_results", "run"]
__version__ = version("fhir-cohort")
