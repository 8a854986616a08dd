"""Ctrl-C and SIGTERM reach whoever called the Python interface."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

import fhir_cohort
from tests.nights.hospital import Hospital

MODEL = '[model]\nname = "Ours"\nformat = "python"\nclasses = ["ALL", "AML", "APL"]\ninputs = ["age"]'
TABLE = pd.DataFrame({"diagnosis": ["ALL", "AML", "APL"] * 4, "age": range(30, 42)})
LOOP = """
import os, signal, sys, fhir_cohort
source, out, study, number = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # either may be inherited as ignored
signal.signal(signal.SIGTERM, signal.SIG_DFL)
for night in range(2):
    try:
        fhir_cohort.run(source, out, study=study, model=lambda rows: os.kill(os.getpid(), int(number)))
    except fhir_cohort.CohortError:
        print("went on")
"""


@pytest.fixture
def site(tmp_path):
    Hospital(tmp_path).export()
    (tmp_path / "site.toml").write_text(f'extends = "acute-leukaemia"\n{MODEL}')
    return tmp_path / "site.toml"


@pytest.fixture
def handled():
    """The signals that reach the caller's own handlers."""
    numbers = []

    def handler(number, frame):
        numbers.append(number)

    usual = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    yield numbers
    assert [signal.signal(number, usual[number]) for number in usual] == [handler, handler]


@pytest.mark.subprocess
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_callers_loop_ends_with_the_signal(tmp_path, site, number):
    arguments = [tmp_path / "export", tmp_path / "out", site, str(int(number))]
    done = subprocess.run([sys.executable, "-c", LOOP, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-number, ""), done.stderr
    assert not (tmp_path / "out" / "latest").exists()


@pytest.mark.dagster
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("function", ["run", "evaluate"])
def test_the_callers_own_handler_gets_the_signal_once(tmp_path, site, handled, function, number):
    options = {"study": site, "model": lambda rows: os.kill(os.getpid(), number), "progress": False}
    with pytest.raises(fhir_cohort.CohortError, match="A signal stopped the run"):
        if function == "run":
            fhir_cohort.run(tmp_path / "export", tmp_path / "out", **options)
        else:
            fhir_cohort.evaluate(TABLE, tmp_path / "out", label="diagnosis", **options)
    assert handled == [number]


@pytest.mark.dagster
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_signal_to_a_models_worker_is_not_the_callers(tmp_path, site, handled):
    def model(rows):
        worker = multiprocessing.get_context("fork").Process(
            target=signal.raise_signal, args=[signal.SIGTERM]
        )
        worker.start()
        worker.join()
        return [[0.2, 0.5, 0.3]] * len(rows)

    results = fhir_cohort.run(tmp_path / "export", tmp_path / "out", study=site, model=model, progress=False)
    assert len(results["predictions"]) == 12 and handled == []
