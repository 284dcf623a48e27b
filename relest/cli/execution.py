"""Execution of a command: from its parameters to a library call, and from the result to files and stdout."""

from __future__ import annotations

import os
import shlex
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TextIO

import click

from relest.atomic import is_closed_pipe, validate_output_path, write_atomically
from relest.cli.options import (
    COUNTS_HEADING,
    OUTPUT_HEADING,
    PATH_TYPE,
    GroupedHelpCommand,
    GroupedOption,
    format_suggested_command,
)
from relest.exceptions import InputError, get_assertions, is_command_line
from relest.report.blocks import escape_control_characters
from relest.report.pages import build_page
from relest.report.renderers import RENDERERS, find_format, render_result, resolve_format, validate_format

if TYPE_CHECKING:
    from relest.api.result import Result
    from relest.io.types import InputPaths

_COUNTS_ADDRESS_SPACE_MIB, _FILES_ADDRESS_SPACE_MIB = 400, 800
_PROGRESS_DELAY_SECONDS = 1.0


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INTERNAL_ERROR = 70
    INTERRUPTED = 130


@dataclass(frozen=True)
class _OutputSpec:
    stdout_format: str
    file_formats: Mapping[str, str]  # by path
    every_row: bool


class LibraryCommand(GroupedHelpCommand):
    """A command whose callback returns a result, which is then written according to the output options.

    The callback receives the other specified options as keywords, and the FILE arguments as `data`.
    `default_format` applies if no output option is specified. `get_exit_code` takes the result.
    """

    callback: Callable[..., Result]

    def __init__(
        self,
        *arguments: Any,
        default_format: str = "table",
        get_exit_code: Callable[[Any], ExitCode] = lambda result: ExitCode.SUCCESS,
        **settings: Any,
    ) -> None:
        super().__init__(*arguments, **settings)
        self.default_format, self.get_exit_code = default_format, get_exit_code

    def invoke(self, ctx: click.Context) -> None:
        """Run the command, and exit with the code of its result."""
        try:
            result = self.run_command(ctx)
        except InputError as error:
            write_stderr(format_input_error(error, ctx))
            ctx.exit(ExitCode.BAD_INPUT)
        ctx.exit(self.get_exit_code(result))

    def run_command(self, context: click.Context) -> Result:
        """Validate the output options before the library call, so that a usage error costs no work."""
        output = _resolve_output(str(self.name), context.params, self.default_format)
        result = self.call_library(context, list(output.file_formats))
        _write_result(result, output)
        return result

    def list_input_paths(self, context: click.Context) -> list[str]:
        """List the FILE arguments or stdin, and the values of the options that take a path."""
        option_paths = [
            context.params[str(option.name)]
            for option in self.params
            if isinstance(option, GroupedOption)
            and option.heading != OUTPUT_HEADING
            and option.type is PATH_TYPE
        ]
        return [*(context.params.get("files") or ["-"]), *filter(None, option_paths)]

    def call_library(self, context: click.Context, output_paths: Sequence[str]) -> Result:
        """Call the callback with the specified options."""
        parameters = context.params
        options = {
            str(option.name): option
            for option in self.params
            if isinstance(option, GroupedOption)
            and option.heading != OUTPUT_HEADING
            and parameters.get(str(option.name)) not in (None, False, ())
        }
        keywords = {name: value for name, value in parameters.items() if name in options}
        if "counts" in keywords:
            keywords["counts"] = ",".join(keywords["counts"])

        files = parameters.get("files", ())
        for path in output_paths:
            validate_output_path(path, self.list_input_paths(context))

        has_counts = any(option.heading == COUNTS_HEADING for option in options.values())
        reads_files = "files" in parameters and not has_counts
        _check_address_space(_FILES_ADDRESS_SPACE_MIB if reads_files else _COUNTS_ADDRESS_SPACE_MIB)
        if "files" in parameters:
            keywords["data"] = _resolve_input(files) if files or reads_files else None
        with _enable_progress_bars() if reads_files and sys.stderr and sys.stderr.isatty() else nullcontext():
            return self.callback(**keywords)


class CommandGroup(click.Group):
    """Maps unexpected exceptions to exit codes that cannot be mistaken for a gate's verdict."""

    command_class = LibraryCommand

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of their definition."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> None:
        """Run the subcommand, with option names formatted as flags in messages."""
        token = is_command_line.set(True)
        try:
            super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except MemoryError:
            write_stderr("Error: Out of memory. Use fewer slices, classes or regions.")
            ctx.exit(ExitCode.BAD_INPUT)
        except KeyboardInterrupt:  # click would exit with code 1
            ctx.exit(ExitCode.INTERRUPTED)
        except Exception as error:
            if is_closed_pipe(error):  # as in `relest gate --help | head`
                _redirect_to_null(sys.stdout)
                ctx.exit(ExitCode.BAD_INPUT)
            import traceback

            write_stderr(
                f"{traceback.format_exc()}This is a bug in relest. Please report it with this traceback."
            )
            ctx.exit(ExitCode.INTERNAL_ERROR)
        finally:
            is_command_line.reset(token)


def format_input_error(error: InputError, context: click.Context) -> str:
    """Format the cause, and each suggestion as a command line."""
    cause = "".join(char if char.isprintable() else repr(char)[1:-1] for char in error.cause)
    commands_by_assertion: dict[str, dict[str, None]] = {}
    for suggestion in error.fixes:
        if command := format_suggested_command(context, suggestion):
            commands_by_assertion.setdefault(" and ".join(get_assertions(suggestion)), {})[command] = None
    lines = [f"Error: {cause}"]
    for assertion, commands in commands_by_assertion.items():
        default_heading = "Try:" if len(commands) == 1 else "Try one of:"
        lines.append(f"Only if {assertion}:" if assertion else default_heading)
        lines += [f"  {command}" for command in commands]
    return "\n".join(lines)


def _check_address_space(required_mib: int) -> None:
    """Reject a `ulimit -v` under which the numerical libraries would hang or abort on import."""
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if 0 < limit < required_mib * 2**20:
            raise InputError(
                f"This command requires {required_mib} MiB of address space, got {limit // 2**20} MiB. "
                "Raise `ulimit -v`."
            )


def _resolve_input(files: Sequence[str]) -> InputPaths:
    """Return `files`, or stdin if there are none."""
    from relest.io.types import InputPaths

    if not files and not _is_stdin_redirected():
        raise InputError(
            "No input. Pass a FILE, pipe one in, or pass counts such as --correct 87 --wrong 13."
        )
    return InputPaths(files or ["-"])


def _is_stdin_redirected() -> bool:
    try:
        return not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)
    except (OSError, AttributeError):  # closed, or replaced by an object without a file descriptor
        return sys.stdin is not None


def _resolve_output(command: str, parameters: Mapping[str, Any], default_format: str) -> _OutputSpec:
    if sys.stdout is None:
        raise InputError("stdout is closed. To discard the result, redirect it to /dev/null.")
    paths, requested_format = parameters["output"], parameters["format_"]
    if parameters["json"]:
        if requested_format not in (None, "json"):
            raise InputError(f"--json and --format {requested_format} contradict each other.")
        requested_format = "json"
    file_formats = {path: resolve_format(path, requested_format) for path in paths}
    if any(find_format(path) is None for path in paths):  # --format then applies to that file, not to stdout
        stdout_format = "table"
    else:
        stdout_format = requested_format or ("table" if paths else default_format)
    for format_name in (stdout_format, *file_formats.values()):
        validate_format(format_name, command)
    return _OutputSpec(stdout_format, file_formats, parameters["every_row"])


def _write_result(result: Result, output: _OutputSpec) -> None:
    def render_format(format_name: str) -> str:
        command_line = shlex.join(["relest", *sys.argv[1:]])
        return render_result(result, format_name, every_row=output.every_row, command=command_line)

    with ExitStack() as stack:  # no file is replaced until all are written
        for path, format_name in output.file_formats.items():
            stack.enter_context(write_atomically(path)).write(render_format(format_name))
    try:
        if output.stdout_format == "table":
            from relest.report.terminal import print_page

            print_page(build_page(result, every_row=output.every_row))
        else:  # the other formats are UTF-8, whatever the encoding of stdout
            text = render_format(output.stdout_format)
            if sys.stdout.isatty():
                text = _escape_lines(text)
            sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.flush()
    except OSError as error:
        _redirect_to_null(sys.stdout)
        if not is_closed_pipe(error):  # `| head` must not change a gate's exit code
            raise InputError(f"Cannot write to stdout: {error.strerror}.") from None
    if not RENDERERS[output.stdout_format].includes_notes:
        from relest.report.pages.sections import describe_columns

        lines = [paragraph.text for paragraph in describe_columns(result)]
        for line in (*lines, *(f"Note: {note}" for note in result.notes)):
            write_stderr(_escape_lines(line))


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))


def write_stderr(text: str) -> None:
    """Print to stderr, ignoring write errors."""
    try:
        click.echo(text, err=True)
    except OSError:
        _redirect_to_null(sys.stderr)


def _redirect_to_null(stream: TextIO) -> None:
    """Discard further output, so that the flush at interpreter shutdown cannot change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _enable_progress_bars() -> Iterator[None]:
    from relest.io.workspace import progress_reporter

    token = progress_reporter.set(_show_progress_bar)
    try:
        yield
    finally:
        progress_reporter.reset(token)


@contextmanager
def _show_progress_bar(description: str, get_progress: Callable[[], float | None]) -> Iterator[None]:
    """Show a bar on stderr while a slow step runs. `get_progress` returns a proportion, or None."""
    finished = threading.Event()

    def draw_bar() -> None:
        if finished.wait(_PROGRESS_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        console = Console(stderr=True)
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape_control_characters(description), total=None)
            while not finished.wait(0.1):
                proportion = get_progress()
                if proportion is not None:
                    bar.update(task, total=1, completed=min(proportion, 0.99))

    thread = threading.Thread(target=draw_bar, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
