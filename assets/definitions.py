"""The code location that `dagster dev`, `fhir-cohort ui` and the containers load."""

import os

from assets.deployment import build_definitions
from assets.factory import from_environment
from assets.shards import Cluster

# `fhir-cohort ui` starts Dagster in another folder than the one that the user's relative paths start from.
os.chdir(os.environ.get("FHIR_COHORT_WORKING_DIRECTORY", "."))

defs = build_definitions(from_environment(os.environ), Cluster.from_environment(os.environ), os.environ)
