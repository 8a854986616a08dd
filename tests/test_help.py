"""Every command's help names all that it takes, and its example is a command that it takes."""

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
    done = CliRunner().invoke(app, arguments, prog_name="fhir-cohort", env={"COLUMNS": "400"})
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("name", GROUP.commands)
def test_a_commands_help(name):
    command, text = GROUP.commands[name], printed(name, "--help")
    assert f" {name} " in printed("--help")
    for each in command.params:
        assert each.help.split()[-1].replace("`", "") in text
        assert each.param_type_name == "argument" or (each.opts[0] in text and each.envvar in text)
    if command.params:
        example = shlex.split(re.search(rf"Example: fhir-cohort {name} (.*)", text)[1])
        assert any(command.make_context(name, example).params.values())


def test_the_default_study_is_the_one_that_help_names():
    assert f"The default is {DEFAULT}." in " ".join(printed("run", "--help").split())


def test_the_version():
    assert printed("--version") == f"fhir-cohort {version('fhir-cohort')}\n"


@pytest.mark.subprocess
def test_help_waits_for_no_large_library():
    code = "import sys, assets.cli.main; print(*{'pandas', 'numpy', 'dagster', 'pydantic'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "\n"
