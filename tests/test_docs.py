"""The docs' links lead somewhere, their commands exist, their study files load, and the tutorial works."""

import re
import shlex
import tomllib
from pathlib import Path
from textwrap import dedent

import pytest
import typer
from typer.testing import CliRunner

from assets.cli.main import app
from pipeline.study.load import load_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"(?ms)^ *```(\w+)\n(.*?)^ *```")


def found(pattern):
    return [(page, each) for page in PAGES for each in re.findall(pattern, page.read_text())]


def blocks(page):
    """The language and the text of each block of code."""
    return [(language, dedent(text)) for language, text in BLOCK.findall(page.read_text())]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links():
    """Each link within the repository: its page, its target and its anchor."""
    own = found(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
    return [(page, (page.parent / path).resolve() if path else page, anchor) for page, (path, anchor) in own]


def test_links():
    assert len(links()) > 50
    broken = [
        (page.name, target.name, anchor)
        for page, target, anchor in links()
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert not set(others) - {target for page, target, _ in links() if page == readme}


def test_commands_and_their_options():
    commands = typer.main.get_command(app).commands
    lines = found(r"(?m)(?:^\s*|`|uv run )fhir-cohort ([a-z]+)([^`\n#]*)")
    assert len(lines) > 20
    for page, (name, rest) in lines:
        options = {"--help", *(option for parameter in commands[name].params for option in parameter.opts)}
        used = {word for word in shlex.split(rest.rstrip("\\ ")) if word.startswith("--")}
        assert used <= options, (page.name, name)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page.stem)
        for page in PAGES
        for language, text in blocks(page)
        if language == "toml" and page != TUTORIAL
    ],
)
def test_study_files(text, tmp_path):
    """A block that is only a part of a file must at least be TOML."""
    settings = tomllib.loads(text)
    if {"extends", "kind"} & {*settings}:
        (tmp_path / "study.toml").write_text(text)
        assert load_study(tmp_path / "study.toml").name == settings.get("name", settings.get("extends"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.toml")), ids=lambda path: path.stem)
def test_example_files(path):
    assert load_study(path).model_inputs


@pytest.mark.dagster
def test_the_tutorial(tmp_path, monkeypatch):
    """Saves each file under the name in its first line, runs each command, and looks for the quoted output."""
    monkeypatch.chdir(tmp_path)
    printed = {}
    for language, text in blocks(TUTORIAL):
        if language == "toml":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "text":
            for line in text.replace("...\n", "").splitlines():
                assert " ".join(line.split()) in [*printed.values()][-1]
        elif not text.startswith(("uv ", "fhir-cohort ui ")):  # the one installs, and the other never ends
            _, *arguments = shlex.split(text)
            done = CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
            assert done.exit_code == 0, done.output
            printed[arguments[0]] = " ".join(done.output.split())
    assert "no problem" in printed["doctor"]
    for path in re.findall(r"`([\w-]+/latest/[\w.-]+)`", TUTORIAL.read_text()):
        assert Path(path).exists()
    for name in re.findall(r"`([\w-]+\.(?:html|parquet))`", TUTORIAL.read_text()):
        assert Path("results/latest", name).exists()
