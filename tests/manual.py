"""The generated parts of the manual. `make docs` rewrites them, and a test checks that they are current."""

import inspect
import re
import shlex
import textwrap
from contextlib import chdir

import click
from click.testing import CliRunner

from relest.cli.main import main
from relest.cli.options import OUTPUT_HEADING, GroupedOption
from relest.options import COLUMNS_HEADING, FILES_HEADING, ROWS_HEADING
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONSOLE_BLOCK = re.compile(r"```console\n\$ relest (.*)\n(?s:.*?)```")
SHARED_HEADINGS = (COLUMNS_HEADING, ROWS_HEADING, FILES_HEADING, OUTPUT_HEADING)


def regenerate_page(page):
    """Return the text of `page`, with its generated parts updated."""
    if page.name == "commands.md":
        return _render_command_reference()
    return CONSOLE_BLOCK.sub(_run_console_block, page.read_text("utf-8"))


def _run_console_block(match):
    with chdir(ROOT):
        stdout = CliRunner().invoke(main, shlex.split(match[1]), env={"COLUMNS": "80"}).stdout
    return f"```console\n$ relest {match[1]}\n{stdout}```"


def _render_command_reference():
    parts = ["# Command reference", "`make docs` generates this page from `relest COMMAND --help-all`."]
    shared_records = {heading: [] for heading in SHARED_HEADINGS}
    for name, command in main.commands.items():
        description, examples = inspect.cleandoc(command.help).split("\b\nExamples:\n")
        parts += [
            f"## relest {name}",
            description.strip(),
            f"```text\n{textwrap.dedent(examples).strip()}\n```",
        ]
        context, command_records = click.Context(command), []
        for option in command.params:
            if isinstance(option, GroupedOption):
                shared_records.get(option.heading, command_records).append(option.get_help_record(context))
        if command_records:
            parts.append(_format_option_table(command_records))
    parts.append("## Shared options")
    parts.append("Every command takes the output options, and all but `plan` take the others.")
    for heading, records in shared_records.items():
        parts += [f"### {heading}", _format_option_table(dict.fromkeys(records))]
    return "\n\n".join(parts) + "\n"


def _format_option_table(records):
    rows = (f"| `{name}` | {text.replace('  ', ' ')} |".replace("*", r"\*") for name, text in records)
    escaped_rows = (re.sub(r"(?<=\S)\|(?=\S)", r"\|", row) for row in rows)
    return "\n".join(["| Option | Meaning |", "|---|---|", *escaped_rows])


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerate_page(page), "utf-8")
