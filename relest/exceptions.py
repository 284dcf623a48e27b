"""The exception for invalid input, and formatting functions for its messages."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from itertools import islice

# Option changes that resolve an error. True sets a flag, a list repeats its option, and None removes it.
Suggestion = Mapping[str, object]


# What the user asserts with each option value that disables a check. Such a suggestion comes last.
ASSERTIONS = {
    ("id", "none"): "every row is a distinct, independent item",
    ("id", "row"): "the inputs list the same items in the same order",
    ("labels", "exact"): "every distinct text is a class of its own",
    ("weight", "none"): "all items have the same weight",
}

# Whether messages spell an option as a flag instead of a keyword. The CLI sets it.
is_command_line: ContextVar[bool] = ContextVar("is_command_line", default=False)


class InputError(ValueError):
    """Invalid usage or input. `cause` is the message; `fixes` are suggested keywords, the likeliest first."""

    def __init__(self, cause: str, *fixes: Suggestion) -> None:
        super().__init__(cause, *fixes)
        self.cause, self.fixes = cause, fixes

    def __str__(self) -> str:
        lines = [self.cause]
        for fix in self.fixes:
            keywords = ", ".join(f"{name}={value!r}" for name, value in fix.items())
            assertions = " and ".join(get_assertions(fix))
            lines.append(f"{keywords}  # only if {assertions}" if assertions else keywords)
        return "\n  ".join(lines)


def get_assertions(suggestion: Suggestion) -> list[str]:
    """Return what `suggestion` asserts about the data. The list is empty unless it disables a check."""
    return [text for (name, value), text in ASSERTIONS.items() if suggestion.get(name) == value]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_option(name: str, value: object = None) -> str:
    """Format an option for a message: --missing drop on the command line, and missing='drop' in Python."""
    if not is_command_line.get():
        return f"{name}={'' if value is None else repr(value)}"
    flag = format_flag(name)
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def quote_text(text: object) -> str:
    """Quote user text for a message, truncated and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_list(texts: Collection[object], max_count: int = 5) -> str:
    """Quote and join the first `max_count` of `texts`, followed by the count of the rest."""
    head = ", ".join(quote_text(text) for text in islice(texts, max_count))
    return head + (f" and {len(texts) - max_count:,} more" if len(texts) > max_count else "")


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def make_unknown_name_error(
    kind: str, name: str, valid_names: Iterable[str], hint_suffix: str = ""
) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, with the nearest match."""
    import difflib  # only errors need it

    choices = list(valid_names)
    matches = difflib.get_close_matches(name, choices[:5000], n=1)
    hint = f" Did you mean {quote_text(matches[0])}?" if matches else ""
    return InputError(
        f"Unknown {kind} {quote_text(name)}.{hint} Choose from {format_list(choices, 30)}{hint_suffix}."
    )
