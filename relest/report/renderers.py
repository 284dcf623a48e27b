"""The registry of output formats, and their renderers.

To add a format, write a function `(result, options) -> str` and enter it in `RENDERERS`. The choices of
`--format`, the extensions of `--output` and `Result.save`, and their help and errors all derive from it.
The command line imports this module at start-up, so each renderer imports its own dependencies.
"""

from __future__ import annotations

import io
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from relest.atomic import validate_output_path, write_atomically
from relest.exceptions import InputError, format_option, is_command_line
from relest.report.blocks import Paragraph, Table, escape_control_characters
from relest.report.pages import build_page, iter_csv_rows

if TYPE_CHECKING:
    from rich.console import RenderableType

    from relest.api.result import Result


@dataclass(frozen=True)
class RenderOptions:
    every_row: bool = False  # do not truncate long tables
    command_line: str = ""  # reproduces the result; empty for a library call


@dataclass(frozen=True)
class Renderer:
    """An output format."""

    render: Callable[[Result, RenderOptions], str]
    extensions: tuple[str, ...]  # in lower case; help and errors list the first
    required_command: str | None = None  # None supports every command
    includes_notes: bool = True  # if False, the command line prints the notes and columns to stderr


def _render_text(result: Result, options: RenderOptions) -> str:
    from relest.report.terminal import render_plain_text

    return render_plain_text(build_page(result, every_row=options.every_row))


def _render_json(result: Result, options: RenderOptions) -> str:
    return result.to_json()


def _render_csv(result: Result, options: RenderOptions) -> str:
    import csv

    from relest.io.values import escape_formula

    stream, escape_cell = io.StringIO(), cache(escape_formula)
    csv.writer(stream, lineterminator="\n").writerows(
        [escape_cell(cell) if type(cell) is str else None if cell == math.inf else cell for cell in row]
        for row in iter_csv_rows(result)
    )
    return stream.getvalue()


# Markup, HTML, maths, mentions and autolinks. An underscore inside a word needs no escape.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )"
)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text).strip())


def _format_markdown_table(table: Table) -> str:
    def escape_cell(text: str) -> str:
        return _escape_markdown(f"x {text}")[2:]  # the prefix disables the start-of-line patterns

    delimiters = [":--" if table.is_left_aligned(index) else "--:" for index in range(len(table.headers))]
    rows = [map(escape_cell, table.headers), delimiters, *(map(escape_cell, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _render_markdown(result: Result, options: RenderOptions) -> str:
    """Render GitHub Flavored Markdown, without plots."""
    page = build_page(result, every_row=options.every_row)
    parts = [f"## {_escape_markdown(page.title)}"]
    for block in (page.conclusion, *page.body):
        if isinstance(block, Paragraph):
            text = _escape_markdown(block.text)
            parts.append(text if block.style in ("normal", "muted") else f"**{text}**")
        elif isinstance(block, Table):
            title = f"### {_escape_markdown(block.title)}" if block.title else ""
            parts += filter(None, [title, _format_markdown_table(block), _escape_markdown(block.caption)])
    if page.notes:
        parts.append("\n".join(f"- Note: {_escape_markdown(note)}" for note in page.notes))
    return "\n\n".join(parts) + "\n"


def _render_html(result: Result, options: RenderOptions) -> str:
    from relest.report.html import render_document

    page = build_page(result, every_row=options.every_row, is_wide=True)
    invocation = options.command_line or f"relest.{result.command.replace('-', '_')}(...) in Python"
    return render_document(page, invocation, result.files)


def _render_junit(result: Result, options: RenderOptions) -> str:
    from relest.report.junit import render_gates

    return render_gates(result)


def _render_svg(result: Result, options: RenderOptions) -> str:
    from relest.report.svg import render_main_plot

    return render_main_plot(build_page(result, every_row=options.every_row, is_wide=True))


def _render_latex(result: Result, options: RenderOptions) -> str:
    from relest.report.latex import render_tables

    return render_tables(build_page(result, every_row=options.every_row))


RENDERERS = {
    "table": Renderer(_render_text, (".txt",)),
    "json": Renderer(_render_json, (".json",)),
    "csv": Renderer(_render_csv, (".csv",), includes_notes=False),
    "markdown": Renderer(_render_markdown, (".md", ".markdown")),
    "html": Renderer(_render_html, (".html", ".htm")),
    "svg": Renderer(_render_svg, (".svg",), includes_notes=False),
    "latex": Renderer(_render_latex, (".tex",)),
    "junit": Renderer(_render_junit, (".xml",), required_command="gate"),
}


def describe_extensions() -> str:
    """List the primary extension of each format, for help and errors."""
    *extensions, last_extension = (renderer.extensions[0] for renderer in RENDERERS.values())
    return f"{', '.join(extensions)} or {last_extension}"


def find_format(path: str | os.PathLike[str]) -> str | None:
    """Return the name of the format that has the extension of `path`, if any."""
    extension = Path(path).suffix.lower()
    return next((name for name, renderer in RENDERERS.items() if extension in renderer.extensions), None)


def resolve_format(path: str | os.PathLike[str], default_format: str | None = None) -> str:
    """Return the format of the extension of `path`, or else `default_format`. Raise if there is neither."""
    format_name = find_format(path) or default_format
    if format_name is None:
        hint = f", or pass {format_option('format')}" if is_command_line.get() else ""
        raise InputError(
            f"Cannot infer the output format of {path}. Use the extension {describe_extensions()}{hint}."
        )
    return format_name


def validate_format(format_name: str, command: str) -> None:
    """Raise `InputError` unless the format supports the results of `command`."""
    renderer = RENDERERS[format_name]
    if renderer.required_command not in (None, command):
        raise InputError(
            f"The {format_name} format ({renderer.extensions[0]}) requires "
            f"`relest {renderer.required_command}`, got `relest {command}`."
        )


def render_result(result: Result, format_name: str, *, every_row: bool = False, command: str = "") -> str:
    """Render `result` in a format of `RENDERERS`. `command` is the command line that reproduces it."""
    validate_format(format_name, result.command)
    return RENDERERS[format_name].render(result, RenderOptions(every_row, command))


def save_result(result: Result, path: str | os.PathLike[str]) -> None:
    """Write `result` atomically, in the format of the extension of `path`."""
    validate_output_path(path, result.files)
    text = render_result(result, resolve_format(path))
    with write_atomically(path) as stream:
        stream.write(text)


def build_rich_renderable(result: Result) -> RenderableType:
    """Adapt `result` for `rich.print`."""
    from relest.report.terminal import TerminalPage

    return TerminalPage(build_page(result))


def render_notebook_html(result: Result) -> str:
    """Render the tables as an HTML fragment that inherits the notebook's style."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    fragment = parser.render(render_result(result, "markdown"))
    return f'<div class="tex2jax_ignore mathjax_ignore">{fragment}</div>'
