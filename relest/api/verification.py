"""Verification of suggestions: an error keeps only the option changes with which the same call succeeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from relest.exceptions import InputError, Suggestion, format_option, get_assertions
from relest.io.call_scope import CallScope, Trial, current_scope, open_call_scope
from relest.options import as_list

MAX_SUGGESTIONS = 4

_MAX_TRIALS = 24  # for one error
_MAX_FOLLOW_UPS = 3  # further errors that one suggestion may resolve
_OUTPUT_PATH_KEYWORDS = ("flips", "errors")


def call_with_verified_suggestions(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Call `function`. If it raises an InputError, replace that error's suggestions by verified ones."""
    if current_scope.get():  # one public function has called another
        return function(*arguments, **keywords)
    with open_call_scope() as scope:
        try:
            return function(*arguments, **keywords)
        except InputError as error:
            if not error.fixes:
                raise
            cause, candidates = error.cause, error.fixes
        # Outside the except block, the traceback no longer holds the failed run's data in memory.
        verifier = _Verifier(function, arguments, keywords, scope)
        raise verifier.build_error(cause, candidates)


@dataclass
class _Verifier:
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    scope: CallScope
    trial_count: int = 0
    first_failure: tuple[Suggestion, str] | None = None  # a candidate, and the error that it led to

    def build_error(self, cause: str, candidates: Sequence[Suggestion]) -> InputError:
        """Return the error with the verified suggestions in order, and those that disable a check last."""
        ordinary = [candidate for candidate in candidates if not get_assertions(candidate)]
        verified = list(islice(self._verify_candidates({}, ordinary, _MAX_FOLLOW_UPS), MAX_SUGGESTIONS))
        if self.first_failure:
            # The user must know why a suggestion has further options, or why the obvious one is absent.
            candidate, next_cause = self.first_failure
            if candidate == ordinary[0] and next_cause != cause:
                cause += f" With {_format_suggestion(candidate)}: {next_cause}"
        self.trial_count = 0
        assertions = [candidate for candidate in candidates if get_assertions(candidate)]
        verified += self._verify_candidates({}, assertions, _MAX_FOLLOW_UPS)
        distinct = [entry for index, entry in enumerate(verified) if entry not in verified[:index]]
        return InputError(cause, *sorted(distinct, key=lambda entry: bool(get_assertions(entry))))

    def _verify_candidates(
        self, applied: Suggestion, candidates: Sequence[Suggestion], follow_up_count: int
    ) -> Iterator[Suggestion]:
        """Yield `applied` with each candidate that succeeds, by itself or with a fix for the next error."""
        for candidate in candidates:
            if self.trial_count >= _MAX_TRIALS:
                return
            if not _is_extension(candidate, applied):
                continue
            suggestion = {**applied, **candidate}
            error = self._run_trial(suggestion)
            if error is None:
                yield suggestion
                continue
            if error.cause.startswith("Unknown option of"):  # the candidate is for another command
                continue
            self.first_failure = self.first_failure or (suggestion, error.cause)
            if follow_up_count:
                follow_ups = sorted(error.fixes, key=lambda entry: bool(get_assertions(entry)))
                yield from islice(self._verify_candidates(suggestion, follow_ups, follow_up_count - 1), 1)

    def _run_trial(self, suggestion: Suggestion) -> InputError | None:
        """Return the error of the call with `suggestion`, or None if the sampled rows do not refute it."""
        keywords = {**self.keywords, **suggestion}
        keywords = {name: value for name, value in keywords.items() if value is not None}
        for name in keywords.keys() & _OUTPUT_PATH_KEYWORDS:
            keywords[name] = self.scope.create_temp_path()
        self.trial_count += 1
        trial = self.scope.trial = Trial()
        try:
            self.function(*self.arguments, **keywords)
        except InputError as error:
            # The first rows may lack a class, an id or a filter's value. No option resolves such an error.
            return InputError(error.cause, *error.fixes) if error.fixes or not trial.is_truncated else None
        return None


def _is_extension(candidate: Suggestion, applied: Suggestion) -> bool:
    """Return whether `candidate` changes `applied`, but keeps all of its values."""
    keeps_values = all(
        (value is None) == (candidate[name] is None)
        and all(element in as_list(candidate[name]) for element in as_list(value))
        for name, value in applied.items()
        if name in candidate
    )
    return keeps_values and {**applied, **candidate} != applied


def _format_suggestion(suggestion: Suggestion) -> str:
    options = [
        format_option(name, element) for name, value in suggestion.items() for element in as_list(value)
    ]
    removals = [f"no {format_option(name)}" for name, value in suggestion.items() if value is None]
    return " ".join([*options, *removals])
