"""Every command's help reads as words, and its example is a command that it takes."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from assets.cli.main import app
from pipeline.study.load import DEFAULT

GROUP = typer.main.get_command(app)


def printed(*arguments):
    done = CliRunner().invoke(app, arguments, prog_name="fhir-cohort")
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("name", GROUP.commands)
def test_a_commands_help(name):
    command, text = GROUP.commands[name], printed(name, "--help")
    assert text.isascii() and not re.search(r"[<>{}]|\[\[|\.{4}|\w-\n|\b(None|False|True)\b", text)
    assert f"  {name} " in printed("--help")
    for each in command.params:
        assert each.help.endswith((".", "]")) and each.help.split()[-1] in text
        assert each.param_type_name == "argument" or f"\n  {each.opts[0]} " in text
    if command.params:
        example = shlex.split(re.search(rf"Example:\n  fhir-cohort {name} (.*)", text)[1])
        assert any(command.make_context(name, example).params.values())


@pytest.mark.parametrize(
    ("name", "usage"),
    [("pool", "SUMMARY... --out DIR"), ("pin", "[RUN] --out DIR"), ("run", "--source URL|PATH --out DIR")],
)
def test_the_usage_line_has_what_must_be_given(name, usage):
    assert printed(name, "-h").startswith(f"Usage: fhir-cohort {name} {usage} [OPTIONS]\n")


def test_the_default_study_is_the_one_that_help_names():
    assert f"The default is {DEFAULT}." in " ".join(printed("run", "--help").split())


def test_the_version():
    assert printed("--version") == f"fhir-cohort {version('fhir-cohort')}\n"


@pytest.mark.subprocess
def test_help_waits_for_no_large_library():
    code = "import sys, assets.cli.main; print(*{'pandas', 'numpy', 'dagster', 'pydantic'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "\n"
