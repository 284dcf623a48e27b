"""What `gate` adds to a command: the gates of pyproject.toml, and invalidation of stale reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relest.atomic import validate_output_path, write_atomically
from relest.cli.execution import ExitCode, LibraryCommand, format_input_error, write_stderr
from relest.cli.options import COUNTS_HEADING, OUTPUT_HEADING, GroupedOption
from relest.exceptions import InputError, make_unknown_name_error
from relest.options import as_list
from relest.report.renderers import render_result, resolve_format

if TYPE_CHECKING:
    from relest.api.gate_suite import GateRun
    from relest.api.result import Result

_EXIT_CODES = {"error": ExitCode.BAD_INPUT, "fail": ExitCode.FAILED, "undecided": ExitCode.UNDECIDED}


def get_gate_exit_code(result: Any) -> ExitCode:
    """Return the exit code of one gate or of a suite."""
    return ExitCode.SUCCESS if result.passed else _EXIT_CODES[result.verdict]


class GateCommand(LibraryCommand):
    """Runs the gates of pyproject.toml if the command line has no input and no rule."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`, and invalidate the reports on a usage error."""
        if "arguments" in ctx.meta or ctx.resilient_parsing:  # a configured gate, or shell completion
            return super().parse_args(ctx, args)
        ctx.meta.update(arguments=list(args), input_paths=[])
        with self._invalidate_reports_on_error(ctx):
            return super().parse_args(ctx, args)

    def run_command(self, context: click.Context) -> Result:
        """Run the gates, and invalidate the reports on any error."""
        with self._invalidate_reports_on_error(context):
            return super().run_command(context)

    def call_library(self, context: click.Context, output_paths: Sequence[str]) -> Result:
        """Run the gate of the command line, or else the configured gates."""
        names = context.params.pop("name")
        specified = [
            option.opts[0] for option in self._list_gate_options() if context.params[str(option.name)]
        ]
        if context.params["files"] or specified:
            if names:
                raise InputError(
                    "--name selects gates in pyproject.toml, and cannot be combined with "
                    f"{specified[0] if specified else 'a FILE'}."
                )
            return super().call_library(context, output_paths)

        from relest.api.gate_suite import GateSuiteResult
        from relest.cli.gate_config import find_config, load_gate_arguments

        config_path = find_config()
        input_paths = context.meta["input_paths"]
        input_paths.append(str(config_path))
        arguments_by_name = load_gate_arguments(config_path, self._list_gate_options())
        contexts = {
            name: self._parse_gate(name, arguments, context) for name, arguments in arguments_by_name.items()
        }
        for gate_context in contexts.values():
            input_paths += self.list_input_paths(gate_context)
        for path in output_paths:
            validate_output_path(path, input_paths)
        for name in names:
            if name not in contexts:
                raise make_unknown_name_error("gate", name, contexts)
        runs = [self._run_gate(name, contexts[name]) for name in dict.fromkeys(names or contexts)]
        files = [file for run in runs if run.result is not None for file in run.result.files]
        return GateSuiteResult(gates=runs, files=list(dict.fromkeys([str(config_path), *files])))

    def _list_gate_options(self) -> list[GroupedOption]:
        return [
            option
            for option in self.params
            if isinstance(option, GroupedOption)
            and option.heading != OUTPUT_HEADING
            and option.name != "name"
        ]

    def _parse_gate(self, name: str, arguments: list[str], parent: click.Context) -> click.Context:
        try:
            context = self.make_context(self.name, arguments, parent)
        except click.UsageError as error:
            raise InputError(f"In [tool.relest.gates.{name}]: {error.format_message()}") from None
        count_options = (option for option in self._list_gate_options() if option.heading == COUNTS_HEADING)
        if not context.params["files"] and not any(
            context.params[str(option.name)] for option in count_options
        ):
            raise InputError(f"[tool.relest.gates.{name}] has no input. Add the key files.")
        return context

    def _run_gate(self, name: str, context: click.Context) -> GateRun:
        from relest.api.gate import GateResult
        from relest.api.gate_suite import GateRun

        try:
            result = super().call_library(context, ())
        except InputError as error:
            write_stderr(format_input_error(InputError(f"Gate {name}: {error.cause}", *error.fixes), context))
            return GateRun(name, error=error.cause)
        assert isinstance(result, GateResult)
        return GateRun(name, result)

    @contextmanager
    def _invalidate_reports_on_error(self, context: click.Context) -> Iterator[None]:
        try:
            yield
        except click.exceptions.Exit:
            raise
        except click.ClickException as error:
            self._invalidate_reports(context, error.format_message())
            raise
        except BaseException as error:
            message = error.cause if isinstance(error, InputError) else str(error) or type(error).__name__
            self._invalidate_reports(context, message)
            raise

    def _invalidate_reports(self, context: click.Context, message: str) -> None:
        """Replace each existing output file with an error report, so that CI publishes no earlier pass."""
        from relest.api.gate_suite import GateRun, GateSuiteResult

        lenient_context = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
        values, _, _ = self.make_parser(lenient_context).parse_args(list(context.meta["arguments"]))
        output_paths, formats = values.pop("output", ()), values.get("format_") or [None]
        # After a usage error, any other argument may be an input.
        arguments = [item for value in values.values() for item in as_list(value) if isinstance(item, str)]
        result = GateSuiteResult(gates=[GateRun("", error=message)])
        for path in output_paths:
            with suppress(
                InputError, KeyError, OSError
            ):  # an invalid path or format; the first error is reported
                validate_output_path(path, ["-", *arguments, *context.meta["input_paths"]])
                if Path(path).is_file():
                    text = render_result(
                        result, resolve_format(path, "json" if values.get("json") else formats[0])
                    )
                    with write_atomically(path) as stream:
                        stream.write(text)
