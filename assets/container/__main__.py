"""Starts the code server, in which every run executes. Arguments go to `dagster api grpc`."""

import os
import sys

import dagster as dg

from assets.factory import from_environment, load
from assets.instance import fail_interrupted_runs
from pipeline.errors import CohortError

if __name__ == "__main__":
    os.umask(0o077)
    try:
        load(from_environment(os.environ))
    except CohortError as error:
        sys.exit(str(error))
    with dg.DagsterInstance.get() as shared:
        fail_interrupted_runs(shared)
    command = [sys.executable, "-m", "dagster", "api", "grpc", "-m", "assets.definitions", *sys.argv[1:]]
    os.execv(sys.executable, command)
