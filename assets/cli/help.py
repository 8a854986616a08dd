"""What `--help` prints: plain text that names each value for what it is, and never for its Python type."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

_VARIABLES = (
    "Each option can also be set by an environment variable: FHIR_COHORT_ and the option's name in capitals, "
    "as in {variable} for {option}."
)
_UNBROKEN = "\N{NON-BREAKING HYPHEN}"
"""It stands for a hyphen while lines are wrapped, so that no name of an option or a study is divided."""


class Commands(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_UNBROKEN, "-")

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, "COMMAND [OPTIONS]")
        _write_text(formatter, self.help)
        rows = (
            (getattr(each, "rich_help_panel", None), name, _paragraphs(each.help)[0])
            for name, each in self.commands.items()
        )
        _write_sections(formatter, [*rows, *map(_row, self.get_params(ctx))])
        _write_text(formatter, self.epilog)


class Command(TyperCommand):
    """Its `epilog` is an example of its arguments."""

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_UNBROKEN, "-")

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """What must be given comes first, so that the line can be copied."""
        shown = (each for each in self.params if each.required or isinstance(each, TyperArgument))
        ordered = sorted(shown, key=lambda each: not isinstance(each, TyperArgument))
        return [*(_name(each) if each.required else f"[{_name(each)}]" for each in ordered), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        _write_text(formatter, self.help)
        ordered = sorted(self.get_params(ctx), key=lambda each: not isinstance(each, TyperArgument))
        _write_sections(formatter, map(_row, ordered))
        if self.epilog:
            with formatter.section("Example"):
                formatter.write(f"  {ctx.command_path} {self.epilog}\n")
        if first := next((each for each in self.params if each.envvar), None):
            _write_text(formatter, _VARIABLES.format(variable=first.envvar, option=first.opts[0]))


def _name(parameter: Any) -> str:
    if isinstance(parameter, TyperArgument):
        return (parameter.metavar or str(parameter.name).upper()) + "..." * (parameter.nargs != 1)
    option: str = max(parameter.opts, key=len)
    return option if parameter.is_flag else f"{option} {parameter.metavar or parameter.name.upper()}"


def _row(parameter: Any) -> tuple[str, str, str]:
    """Its section, its name and what is said of it."""
    is_argument, default = isinstance(parameter, TyperArgument), parameter.default
    remarks = {
        "Required.": parameter.required and not is_argument,
        "Can be repeated.": parameter.multiple,
        f"The default is {default}.": not isinstance(default, bool | None),
    }
    text = " ".join([parameter.help or "", *(remark for remark, applies in remarks.items() if applies)])
    return parameter.rich_help_panel or ("Arguments" if is_argument else "Options"), _name(parameter), text


def _write_sections(formatter: Any, rows: Iterable[tuple[str | None, str, str]]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for title, name, text in rows:
        sections.setdefault(title or "Commands", []).append((name, text))
    for title, own in sections.items():
        with formatter.section(title):
            formatter.write_dl([(name, text.replace("-", _UNBROKEN)) for name, text in own])


def _write_text(formatter: Any, text: str | None) -> None:
    for paragraph in filter(None, _paragraphs(text)):
        formatter.write_paragraph()
        formatter.write_text(paragraph.replace("-", _UNBROKEN))


def _paragraphs(text: str | None) -> list[str]:
    return [" ".join(each.split()) for each in (text or "").split("\n\n")]
