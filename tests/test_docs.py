"""The docs' links lead somewhere, their commands, study files and queries are valid, and the tutorial works."""

import re
import shlex
import tomllib
from pathlib import Path
from textwrap import dedent

import duckdb
import pytest
import typer
from typer.testing import CliRunner

from assets.cli.main import app
from pipeline.run import cohort
from pipeline.study.load import load_study
from pipeline.study.section import Section
from pipeline.tables.database import as_table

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
    lines = found(r"(?m)(?:^\s*|`|\.venv/bin/)fhir-cohort ([a-z]+)([^`\n#]*)")
    assert len(lines) > 20
    for page, (name, rest) in lines:
        options = {"--help", *(option for parameter in commands[name].params for option in parameter.opts)}
        used = {word for word in shlex.split(rest.rstrip("\\ ")) if word.startswith("--")}
        assert used <= options, (page.name, name)


def test_every_setting_is_in_the_manual():
    def sections(base):
        return [section for child in base.__subclasses__() for section in (child, *sections(child))]

    fields = (section.model_fields for section in sections(Section) if ".study." in section.__module__)
    keys = {field.alias or name for section in fields for name, field in section.items()}
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES if page.stem != "CHANGELOG")))
    assert len(keys) > 150
    assert sorted(keys - words) == []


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
    assert load_study(path).model_inputs or path.stem == "kidney"  # like the bundled one, it names no model


def test_kdigo_written_out_is_the_bundled_rule(tmp_path):
    text = (ROOT / "docs" / "examples" / "kidney.toml").read_text()
    (tmp_path / "study.toml").write_text(text.replace('"creatinine"', '"c"').replace(".creatinine]", ".c]"))
    written, bundled = (
        load_study(study).cohort.events["kdigo"].derivation
        for study in (tmp_path / "study.toml", "acute-kidney-injury")
    )
    assert repr(written) == repr(bundled).replace("Creatinine_mg_dL", "c")


def test_the_queries_for_the_tables_that_are_gone():
    """The first block is for both kinds of study, and each of the others for one."""
    common, *own = (text for language, text in blocks(ROOT / "CHANGELOG.md") if language == "sql")
    for name, queries in zip(("acute-leukaemia", "acute-kidney-injury"), own, strict=True):
        tables = [table for asset in cohort.assets(load_study(name)) for table in asset.tables]
        with duckdb.connect() as db:
            for table in tables:
                if table.is_published:
                    db.execute(f"CREATE TABLE {table.name} AS {as_table(table)}")
            db.execute(common + queries)


@pytest.mark.parametrize("name", ["acute-leukaemia", "acute-kidney-injury", "news2"])
def test_the_list_of_assets(name):
    study, text = load_study(name), (ROOT / "docs" / "operations.md").read_text()
    listed = set(re.findall(r"`(\w+)`", text.partition("### The assets")[2].partition("\n## ")[0]))
    for asset in cohort.assets(study):
        assert asset.name in {*listed, *study.cohort.criteria}
        assert set(asset.checks) <= listed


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
