"""Every command, whole, on each bundled study: on its demo's hospital, and on ten copies of that.

The leukaemia study's model is AI-PAL: the file whose absolute path is in FHIR_COHORT_MODEL, or else the download.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import data
from benchmarks.harness import FHIR_COHORT, Comparison, Deferred, Side, Work, command
from pipeline.study.load import DEFAULT, bundled_names
from pipeline.synthetic import resources
from pipeline.synthetic.demo import demo_study, hospital
from pipeline.synthetic.leukaemia.hospital import cases
from tests.hapi.processes import free_port

RESULTS_OF_ONE_PATIENT = 100_000
_JOB = "the job that the UI launches"
_COMMANDS = ("run", _JOB, "doctor", "explain", "runs", "pin", "review", "accept", "score", "evaluate", "pool")
_DAGSTER = Path(sys.executable).with_name("dagster")
_SETTINGS = Path(__file__).parents[1] / "assets" / "dagster.yaml"
_NAME = re.compile(r'("(?:id|reference|value)":"[^"]*)"')

Arguments = list[object]


def comparisons(size: float) -> Iterator[Comparison | Deferred]:
    yield Comparison("--help", command("fhir-cohort", FHIR_COHORT, "--help"), max_seconds=0.5)
    yield Comparison("init", command("fhir-cohort", FHIR_COHORT, "init", "site.toml"))
    yield Comparison("ui, until it answers", Side("fhir-cohort", _ui))
    large = round(RESULTS_OF_ONE_PATIENT * size)
    runs = {
        count: [FHIR_COHORT, "run", "--source", _one_patient(count), "--out", "out"]
        for count in (large, large // 10)
    }
    yield _growth("run, one patient", "results", runs)
    with TemporaryDirectory() as folder:
        commands = cache(lambda study, copies: _commands(study, copies, Path(folder, f"{study}-{copies}")))

        def growth(study: str, name: str) -> Comparison:
            sizes = {copies: commands(study, copies)[name] for copies in (max(2, round(10 * size)), 1)}
            return _growth(f"{study}: {name}", "× the demo's hospital", sizes)

        for study in bundled_names():
            demo = [*_program(study), "demo", "--study", study, "--out", "out"]
            yield Comparison(f"{study}: demo", command("fhir-cohort", *demo))
            for name in _COMMANDS:
                if (study, name) != ("acute-kidney-injury", "score"):  # it comes with no model
                    yield Deferred(f"{study}: {name}", partial(growth, study, name))


def _ui(folder: Path) -> Work:
    port = free_port()

    def work() -> Work:
        arguments = [FHIR_COHORT, "ui", "--demo", "--port", str(port)]
        ui = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return lambda: (ui.terminate(), ui.wait())
            assert ui.poll() is None, "`ui` ended"
            time.sleep(0.05)

    return work


def _growth(title: str, unit: str, by_size: dict[int, Arguments]) -> Comparison:
    (large, ours), (small, peer) = by_size.items()
    return Comparison(
        title, command(f"{large:,} {unit}", *ours), [command(f"{small:,} {unit}", *peer, target=0.1)]
    )


def _program(study: str, program: object = FHIR_COHORT, *variables: str) -> Arguments:
    return ["env", *["-u", "FHIR_COHORT_MODEL"] * (study != DEFAULT), *variables, program]


def _copies(study: str, copies: int, folder: Path, every: int = 1) -> Path:
    """The demo's hospital, with a suffix to each id for each copy. With `every` 2, half of its patients."""

    def is_kept(line: str) -> bool:
        resource = json.loads(line)
        patient = resource.get("subject", {}).get("reference", resource["id"]).rpartition("/")[2]
        return zlib.crc32(patient.encode()) % every == 0

    folder.mkdir()
    for path in hospital(demo_study(study), folder.parents[1]).iterdir():
        text = "".join(filter(is_kept, path.read_text().splitlines(keepends=True)))
        (folder / path.name).write_text("".join(_NAME.sub(rf'\1-{copy}"', text) for copy in range(copies)))
    return folder


def _commands(study: str, copies: int, folder: Path) -> dict[str, Arguments]:
    import pandas as pd

    def done(*arguments: object) -> None:
        command("setting up", *arguments).prepare(folder)()

    folder.mkdir()
    deaths = '[mapping]\ndeaths = "all"\n' if demo_study(study).mapping.deaths else ""
    (site := folder / "site.toml").write_text(f'extends = "{study}"\n{deaths}')
    source, out, ours = _copies(study, copies, folder / "source"), folder / "out", _program(study)
    run = [*ours, "run", "--study", site, "--source"]
    done(*run, source, "--out", out)
    held = shutil.copytree(out, folder / "held", symlinks=True)
    halved = [*run, _copies(study, copies, folder / "half", every=2), "--out", held]
    subprocess.run(list(map(str, halved)), capture_output=True)  # it fails, and its run is held back

    rows = pd.read_parquet(out / "latest" / "samples.parquet")
    rows.to_csv(inputs := folder / "inputs.csv", index=False)
    if demo_study(study).cohort.index.repeat:  # `evaluate` takes no such study, so it gets a table of ages
        rows = rows[["patient_id", "outcome"]].assign(p_outcome=rows["age"].rank(pct=True)).dropna()
        how = ["--label", "outcome"]
    elif "outcome" in rows:
        how = ["--label", "outcome", "--study", site, "--predict"]
    else:
        rows, how = rows[rows["diagnosis"].isin(["ALL", "AML", "APL"])], ["--label", "diagnosis", "--predict"]
    sites = pd.factorize(rows["patient_id"])[0] % 3
    rows.assign(site=[f"site-{each}" for each in sites]).to_csv(table := folder / "table.csv", index=False)
    done(*ours, "evaluate", table, *how, "--by", "site", "--out", "sites")
    sheet = pd.read_excel(out / "latest" / "chart-review.xlsx", dtype=str).assign(confirmed="yes")
    sheet.to_excel(filled := folder / "filled.xlsx", index=False)
    (folder / "dagster.yaml").write_bytes(_SETTINGS.read_bytes())
    variables = f"DAGSTER_HOME={folder}", f"FHIR_COHORT_SOURCE={source}", f"FHIR_COHORT_STUDY={site}"
    job = ["job", "execute", "-m", "assets.definitions", "-j", study.replace("-", "_")]
    return {
        "run": [*run, source, "--out", "out"],
        _JOB: [*_program(study, _DAGSTER, *variables, "FHIR_COHORT_OUT=out"), *job],
        "doctor": [*ours, "doctor", "--study", site, "--source", source],
        "explain": [*ours, "explain", rows["patient_id"].iloc[0], "--out", out],
        "runs": [*ours, "runs", "--out", out],
        "pin": [*ours, "pin", "--out", out],
        "review": [*ours, "review", filled, "--out", out],
        "accept": ["sh", "-c", 'cp -a "$1" out && "$0" accept --out out', FHIR_COHORT, held],
        "score": [*ours, "score", inputs, "--study", site, "--out", "scored.csv"],
        "evaluate": [*ours, "evaluate", table, *how, "--out", "out"],
        "pool": [*ours, "pool", *sorted(folder.glob("sites/latest/summaries/site-*")), "--out", "out"],
    }


def _one_patient(results: int) -> Path:
    """A small hospital, and a patient who has all these results inside the window."""

    def write(folder: Path) -> None:
        admitted = datetime(2020, 1, 1, tzinfo=UTC)
        patient = resources.patient("many", date(1960, 1, 1), "female")
        stay = resources.encounter("many-stay", patient, admitted, admitted + timedelta(days=9))
        diagnosis = resources.condition("many-aml", stay, "C92.00", onsetDateTime="2020-01-01")
        times = (admitted + timedelta(hours=72) * n / results for n in range(results))
        counts = [
            resources.observation(f"many-{n}", patient, "6690-2", at, 7, "/nL") for n, at in enumerate(times)
        ]
        others = [each for case in cases(100) for each in case.resources]
        resources.write_ndjson([patient, stay, diagnosis, *counts, *others], folder)

    return data.cached(f"one-patient-{results}", write)
