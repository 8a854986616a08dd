"""What is imported is declared, and the exact versions lie within the declared ranges."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
EXTRAS = [each for extra in SETTINGS["project"]["optional-dependencies"].values() for each in extra]
FOR_USERS = [Requirement(each) for each in SETTINGS["project"]["dependencies"] + EXTRAS]
FOR_TESTS = [Requirement(each) for each in SETTINGS["dependency-groups"]["dev"] if "fhir-cohort" not in each]


def imported(folders):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_what_is_imported_is_declared():
    providers = packages_distributions()
    for folders, requirements in (PACKAGES, FOR_USERS), (["tests", "benchmarks"], FOR_USERS + FOR_TESTS):
        names = {canonicalize_name(each.name) for each in requirements}
        declared = {module for module, own in providers.items() if names & {*map(canonicalize_name, own)}}
        undeclared = set(imported(folders)) - declared - sys.stdlib_module_names - {*PACKAGES, *folders}
        assert undeclared <= {"aces", "omegaconf"}  # a benchmark installs these peers apart


def test_the_constraints_are_only_versions_and_lie_within_the_ranges():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert not [line for line in lines if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/:@]+)?", line)]
    pins = [line.split()[0].split("==") for line in lines]
    for each in FOR_USERS + FOR_TESTS:
        [version] = (version for name, version in pins if name == canonicalize_name(each.name))
        assert version in each.specifier, each
