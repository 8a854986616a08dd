"""The one path from a source to a published run, as assets that know nothing of Dagster.

`assets/` hands them to Dagster. The commands compute the same assets in a row, with `execute.run_all`.
"""
