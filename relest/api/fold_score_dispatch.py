"""Routes a call whose input holds fold scores, instead of test items, to `fold_score_commands`."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from typing import Any, cast

from relest.api.arguments import Function
from relest.exceptions import InputError, format_option
from relest.io.training_columns import FoldScoreTableError, has_scikit_learn_scores

_MAX_SCORE_COUNT = 100


def accept_fold_scores(function: Function) -> Function:
    """Decorate a command. A file is first read as items, so that recognizing fold scores costs it nothing."""

    @wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        def run_on_fold_scores() -> Any:
            # That module is loaded on demand, and builds the result types of all four commands.
            run_command: Callable[..., Any] = import_module("relest.api.fold_score_commands").run_command
            return run_command(function.__name__, arguments, keywords)

        is_declared = keywords.get("fold_score") is not None or _has_scikit_learn_dict(arguments)
        if is_declared and (result := run_on_fold_scores()) is not None:
            return result
        try:
            result = function(*arguments, **keywords)
        except InputError as error:
            if _has_short_vector(arguments) and any("partial_credit" in fix for fix in error.fixes):
                hint = f"If these are the scores of folds, pass them as {format_option('fold_score')}."
                raise InputError(f"{hint} {error.cause}", *error.fixes) from None
            # The name of a fold score, such as neg_log_loss, is rejected before the input is opened.
            may_name_score = error.cause.startswith("Unknown metric")
            if not (may_name_score or isinstance(error, FoldScoreTableError)):
                raise
            if (result := run_on_fold_scores()) is None:
                raise
            return result
        if keywords.get("test_size") is not None:
            raise InputError(
                f"{format_option('test_size')} would have no effect: it applies to fold scores.",
                {"test_size": None},
            )
        return result

    return cast("Function", call_function)


def _has_short_vector(arguments: Sequence[Any]) -> bool:
    """The result of cross_val_score is a short vector."""
    return any(getattr(values, "ndim", 0) == 1 and len(values) <= _MAX_SCORE_COUNT for values in arguments)


def _has_scikit_learn_dict(arguments: Sequence[Any]) -> bool:
    """`compare` would read the keys of such a dict as the names of models."""
    return any(isinstance(argument, Mapping) and has_scikit_learn_scores(argument) for argument in arguments)
