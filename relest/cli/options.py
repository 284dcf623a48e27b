"""Option declarations, and their formatting as help and as suggested commands.

Each option is passed to the library as the keyword of the same name, and is validated there.
"""

import os
import shlex
import subprocess
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import click

from relest.exceptions import Suggestion, format_flag
from relest.options import COMMAND_HEADING, COMMAND_OPTIONS, INPUT_OPTIONS, OptionSpec, as_list
from relest.report.renderers import RENDERERS, describe_extensions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

COUNTS_HEADING, OUTPUT_HEADING = "Counts instead of a file", "Output"
PATH_TYPE = click.Path(readable=False)  # enables shell completion, and validates nothing

_BASIC_INPUT_OPTIONS = {
    "truth",
    "pred",
    "outcome",
    "positive",
    "cluster",
    "where",
    "by",
    "model",
    "score",
    "judge",
    "seed",
    "fold",
}
_CONFUSION_CELLS = {
    "tp": "True positives",
    "fp": "False positives",
    "fn": "False negatives",
    "tn": "True negatives",
}


class GroupedOption(click.Option):
    """An option under a help heading. `--help` only names an advanced option; `--help-all` describes it."""

    def __init__(self, *arguments: Any, heading: str, is_advanced: bool, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading, self.is_advanced = heading, is_advanced


class GroupedHelpCommand(click.Command):
    """A command that lists its options by heading, and has `--help-all`."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(
            click.Option(
                ["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=_show_full_help
            )
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write one section for each heading."""
        sections: dict[str, list[tuple[str, str]]] = {}
        advanced_flags = []
        for option in self.params:
            if not isinstance(option, GroupedOption):
                continue
            if option.is_advanced and not ctx.meta.get("help_all"):
                advanced_flags.append(option.opts[0])
            elif record := option.get_help_record(ctx):
                sections.setdefault(option.heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=22)
        if advanced_flags:
            with formatter.section("More options, which --help-all explains"):
                lines = textwrap.wrap(" ".join(advanced_flags), formatter.width - 2, break_on_hyphens=False)
                formatter.write("".join(f"  {line}\n" for line in lines))


def _show_full_help(context: click.Context, parameter: click.Parameter, is_requested: bool) -> None:
    if is_requested and not context.resilient_parsing:
        context.meta["help_all"] = True
        click.echo(context.get_help())
        context.exit()


def add_option(
    names: str,
    metavar: str | None,
    help: str,
    heading: str = COMMAND_HEADING,
    *,
    is_repeatable: bool = False,
    is_advanced: bool = False,
    type: click.Choice[str] | click.Path | None = None,
) -> Decorator:
    """Declare an option. `names` is space-separated. Without `metavar` and `type`, the option is a flag."""
    settings: dict[str, Any] = {"is_flag": True}
    if metavar is not None or type is not None:
        callback = None if is_repeatable else _get_single_value
        settings = {"metavar": metavar, "type": type, "multiple": True, "callback": callback}
    if is_repeatable and metavar != "COL":  # a column option's help says when to repeat it
        help += " Repeatable."
    return click.option(
        *names.split(), cls=GroupedOption, help=help, heading=heading, is_advanced=is_advanced, **settings
    )


def _get_single_value(
    context: click.Context, parameter: click.Parameter, values: Sequence[str]
) -> str | None:
    # By default click keeps the last value, which would silently drop a gate's rule or a column.
    if len(set(values)) > 1:
        raise click.BadParameter(f"it may be given only once, got {', '.join(map(repr, values))}.")
    return values[0] if values else None


def _convert_spec(name: str, spec: OptionSpec) -> Decorator:
    """Declare an option of `relest.options`."""
    value_type: click.Choice[str] | click.Path | None
    if isinstance(spec.metavar, tuple):
        metavar, value_type = None, click.Choice(spec.metavar)
    else:
        metavar, value_type = spec.metavar, PATH_TYPE if spec.metavar == "FILE" else None
    return add_option(
        format_flag(name),
        metavar,
        spec.help,
        spec.heading,
        is_repeatable=spec.repeatable,
        is_advanced=name not in _BASIC_INPUT_OPTIONS,
        type=value_type,
    )


def _combine_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def add_confusion_cells(*, is_advanced: bool) -> Decorator:
    """Declare the four cells of a 2×2 confusion matrix."""
    return _combine_decorators(
        *(
            add_option(format_flag(name), "N", f"{description}.", COUNTS_HEADING, is_advanced=is_advanced)
            for name, description in _CONFUSION_CELLS.items()
        )
    )


by, model, score, judge, common, average_over = (
    _convert_spec(name, COMMAND_OPTIONS[name])
    for name in ("by", "model", "score", "judge", "common", "average_over")
)
training_runs, fold_scores = (
    _combine_decorators(*(_convert_spec(name, COMMAND_OPTIONS[name]) for name in names))
    for names in (("seed", "fold"), ("fold_score", "test_size"))
)
confidence = add_option("--confidence", "RATE", "The confidence level.  [default: 95%]")
fixed_suite = add_option(
    "--fixed-suite", None, "With repeated trials: treat the clusters as fixed, not sampled."
)
cost = add_option(
    "--cost",
    "FILE|T:P=C,...",
    "Cost of predicting P when the truth is T; other errors cost 1.",
    is_advanced=True,
    type=PATH_TYPE,
)
prevalence = add_option(
    "--prevalence",
    "LABEL=P,...",
    "The class distribution in deployment; a bare rate is the --positive class's.",
)
outcome_counts = _combine_decorators(
    add_option("--correct", "N", "The number of correct items.", COUNTS_HEADING),
    add_option("--wrong --incorrect", "N", "The number of wrong items.", COUNTS_HEADING),
    add_option(
        "--total", "N", "The number of items, with --correct or --wrong.", COUNTS_HEADING, is_advanced=True
    ),
)
inputs = _combine_decorators(
    click.argument("files", nargs=-1, metavar="[FILE]...", type=PATH_TYPE),
    *(_convert_spec(name, spec) for name, spec in INPUT_OPTIONS.items()),
)
outputs = _combine_decorators(
    add_option("--json", None, "Print JSON.", OUTPUT_HEADING),
    add_option(
        "--output -o",
        "FILE",
        f"Also write {describe_extensions()}.",
        OUTPUT_HEADING,
        is_repeatable=True,
        type=PATH_TYPE,
    ),
    add_option(
        "--format format_",
        None,
        "The format to print.",
        OUTPUT_HEADING,
        is_advanced=True,
        type=click.Choice(RENDERERS),
    ),
    add_option("--all every_row", None, "Show every table, and every row.", OUTPUT_HEADING, is_advanced=True),
)
estimation = _combine_decorators(
    outcome_counts,
    add_option(
        "--counts",
        "N,N,...",
        "The multinomial case: items in each region (category), as 40,7,3 or ok=40,miss=7,late=3.",
        COUNTS_HEADING,
        is_repeatable=True,
    ),
    add_confusion_cells(is_advanced=True),
    add_option(
        "--loss",
        "LOSS",
        "simple, quadratic, normalized, absolute, minimax, asymmetric:R, linex:A, or a formula in p and q.",
        is_repeatable=True,
    ),
    add_option("--explain", None, "Show the prior, the posterior and the arithmetic of each estimate."),
    add_option("--prior", "PRIOR", "uniform, jeffreys, perks, or WRONG,CORRECT.  [default: uniform]"),
    confidence,
    judge,
    average_over,
    training_runs,
    fixed_suite,
    add_option(
        "--regions",
        "errors|cells|COL",
        "Also estimate the proportion of each true class in the errors, of each cell, or of each value of a "
        "column.",
        is_advanced=True,
    ),
    add_option(
        "--loss-weight",
        "FORMULA|G1,G2,...",
        "Weight the quadratic and normalized losses by a formula in p, or by the product of p_k^G_k.",
        is_advanced=True,
    ),
    add_option(
        "--interval",
        "METHOD",
        "Credible: hpd. Confidence: blaker, wilson, agresti-coull, anytime, jackknife, korn-graubard. "
        "Regions: goodman.",
        is_repeatable=True,
        is_advanced=True,
    ),
)


def format_suggested_command(context: click.Context, suggestion: Suggestion) -> str | None:
    """Return the current command line with `suggestion` applied, or None if the command lacks an option."""
    flags = {
        option.name: option.opts[0] for option in context.command.params if isinstance(option, click.Option)
    }
    if not suggestion.keys() <= flags.keys():
        return None
    arguments = ["relest", str(context.command.name)]
    for path in context.params.get("files", ()):  # a leading hyphen would be parsed as an option
        arguments.append(f".{os.sep}{path}" if path.startswith("-") and path != "-" else path)
    unchanged = {
        name: value for name, value in context.params.items() if name in flags and name not in suggestion
    }
    for name, values in {**unchanged, **suggestion}.items():
        for value in as_list(values):
            if value is not False:
                arguments += [flags[name]] if value is True else [flags[name], str(value)]
    return (
        subprocess.list2cmdline(arguments) if os.name == "nt" else " ".join(map(_quote_argument, arguments))
    )


def _quote_argument(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)

    # ANSI-C quoting in bash and zsh keeps control characters from reaching the terminal.
    def escape_character(character: str) -> str:
        if character.isprintable() and character not in "'\\":
            return character
        return "".join(rf"\x{byte:02x}" for byte in os.fsencode(character))

    return f"$'{''.join(map(escape_character, argument))}'"
