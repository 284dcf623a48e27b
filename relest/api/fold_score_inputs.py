"""Resolves the arguments of a command to fold scores, and the name, scale and direction of each score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relest.api import inputs
from relest.api.arguments import parse_rate
from relest.api.result import Procedure, ResultType
from relest.counts import Floats
from relest.exceptions import InputError, format_list, format_option, make_unknown_name_error, quote_text
from relest.io.fold_scores import FoldScoreInput, FoldScores, load_fold_scores
from relest.io.training_columns import has_scikit_learn_scores, split_words
from relest.options import InputOptions
from relest.stats.fold_scores import FoldMean, subtract_paired_scores

# More splits than this are usually repeats, so they get the fold count of scikit-learn's RepeatedKFold.
_MAX_UNREPEATED_SPLITS, _ASSUMED_FOLD_COUNT = 10, 5
_PREFIXES = ("test_", "val_", "valid_", "validation_", "eval_")
_RATE_WORDS = {
    "accuracy",
    "acc",
    "precision",
    "recall",
    "f",
    "auc",
    "auroc",
    "jaccard",
    "sensitivity",
    "specificity",
}
_LOSS_WORDS = {
    "loss",
    "logloss",
    "error",
    "err",
    "mse",
    "rmse",
    "mae",
    "mape",
    "brier",
    "cost",
    "nll",
    "deviance",
    "entropy",
    "perplexity",
    "ece",
    "wer",
    "fpr",
    "fnr",
    "misclassification",
}
_ERROR_NAMES = ("error", "err", "error_rate")
_ACCURACY_NAMES = (
    "accuracy",
    "acc",
    "score",
)  # "score" is the default of scikit-learn: a classifier's accuracy
_SCIKIT_LEARN_NAMES = {"auc": "roc_auc", "macro_f1": "f1_macro", "mcc": "matthews_corrcoef"}


@dataclass(frozen=True, eq=False)
class Score:
    """One metric of several procedures."""

    name: str
    values: Sequence[Floats]  # of each procedure, with the shape (splits,)
    higher_is_better: bool
    is_rate: bool
    notes: Sequence[str] = ()

    @classmethod
    def from_values(cls, name: str, values: Sequence[Floats]) -> "Score":
        """Infer the scale and the direction. scikit-learn negates a loss, so that higher is always better."""
        words, (low, high) = set(split_words(name)), np.quantile(np.concatenate(values), [0, 1])
        is_loss = bool(words & _LOSS_WORDS) and words.isdisjoint({"neg", "negative", "d"}) and low >= 0
        has_rate_name = bool(words & _RATE_WORDS) or name in _ERROR_NAMES
        notes = []
        if words & _RATE_WORDS and low >= 0 and 1 < high <= 100:
            values, high = [row / 100 for row in values], 1
            notes.append(f"Read {name} as a percentage.")
        is_rate = bool((has_rate_name or name == "score") and low >= 0 and high <= 1)
        if name in _ERROR_NAMES + _ACCURACY_NAMES[:1] and not is_rate:
            name += "_score"  # the name alone would be displayed as a percentage
        if not (words & _RATE_WORDS or name in _ERROR_NAMES):
            notes.append(f"A {'lower' if is_loss else 'higher'} {name} counts as better.")
        return cls(name, values, not is_loss, is_rate, notes)

    @property
    def value_range(self) -> tuple[float, float]:
        return (0, 1) if self.is_rate else (-math.inf, math.inf)

    def to_complement(self, name: str) -> "Score":
        """Convert an accuracy to an error, or the reverse."""
        notes = ["Read the score as an accuracy, which is scikit-learn's default for a classifier."]
        values = [1 - row for row in self.values]
        return Score(name, values, not self.higher_is_better, True, notes if self.name == "score" else ())


@dataclass(frozen=True)
class FoldScoreData:
    """The procedures of all inputs, in order."""

    inputs: Sequence[FoldScoreInput]
    procedures: Sequence[FoldScores]
    requested_test_size: float | None
    is_paired: bool = True
    candidate_counts: Sequence[int] = ()  # of each procedure, if it was selected from a search
    notes: Sequence[str] = ()

    @property
    def score_names(self) -> list[str]:
        """The scores that every procedure has."""
        first, *rest = ([*map(_strip_prefix, procedure.scores)] for procedure in self.procedures)
        names = [name for name in first if all(name in other for other in rest)]
        if not names:
            raise InputError(f"The inputs share no score. The first has {format_list(first)}.")
        return names

    def find_score(self, requested: str | None) -> Score:
        """Look up a score by its name. The default is the accuracy, or else the first."""
        names = self.score_names
        key = _strip_prefix((requested or ("accuracy" if "accuracy" in names else names[0])).strip())
        for name in names:
            if name.lower() in (key.lower(), _SCIKIT_LEARN_NAMES.get(key)):
                return self._get_score(name)
        for name in (*_ACCURACY_NAMES, *_ERROR_NAMES):
            if key in ("accuracy", "error") and name in names and self._get_score(name).is_rate:
                score = self._get_score(name)
                complement = score.to_complement(key)
                is_same = (name in _ERROR_NAMES) == (key == "error")
                return replace(score, name=key, notes=complement.notes) if is_same else complement
        raise make_unknown_name_error("fold score", key, names)

    def has_error_rate(self) -> bool:
        """Return whether the accuracy or the error is among the scores."""
        names = set(self.score_names) & {*_ACCURACY_NAMES, *_ERROR_NAMES}
        return any(self._get_score(name).is_rate for name in names)

    def _get_score(self, name: str) -> Score:
        rows = [
            next(values for column, values in procedure.scores.items() if _strip_prefix(column) == name)
            for procedure in self.procedures
        ]
        return Score.from_values(name, rows)

    def get_test_size(self, index: int) -> float:
        """Return the test fraction of one procedure."""
        procedure = self.procedures[index]
        split_count = _count_splits(procedure)
        default_count = split_count if split_count <= _MAX_UNREPEATED_SPLITS else _ASSUMED_FOLD_COUNT
        return self._stated_test_size or 1 / (procedure.fold_count or default_count)

    @property
    def _stated_test_size(self) -> float | None:
        sizes = [part.test_size for part in self.inputs if part.test_size]
        return self.requested_test_size or max(sizes, default=None)

    def compute_mean(self, score: Score, index: int) -> FoldMean:
        """Return the mean of one procedure, with the shape (1,)."""
        return FoldMean.from_scores(score.values[index][None], self.get_test_size(index), score.value_range)

    def compute_differences(self, score: Score, pairs: Sequence[tuple[int, int]]) -> FoldMean:
        """Return B − A, with the shape (pairs,)."""
        indices, (a, b) = range(len(self.procedures)), np.transpose(pairs)
        if not self.is_paired:
            means = [self.compute_mean(score, index) for index in indices]
            stacked = FoldMean.concatenate(means)
            return stacked.take(b).subtract_independent(stacked.take(a))
        rows = np.array([row[order] for row, order in zip(score.values, self._align_splits(), strict=True)])
        return subtract_paired_scores(
            rows[a], rows[b], max(map(self.get_test_size, indices)), score.value_range
        )

    def _align_splits(self) -> list[Any]:
        """Return the index that puts each procedure's splits in the same order."""
        first = self.procedures[0]
        has_names = all(procedure.split_names for procedure in self.procedures)
        for other in self.procedures:
            differing = set(first.split_names or ()) ^ set(other.split_names or ()) if has_names else set()
            if differing or _count_splits(first) != _count_splits(other):
                detail = (
                    f"only one has {format_list(sorted(differing))}"
                    if differing
                    else f"got {_count_splits(first):,} and {_count_splits(other):,} scores"
                )
                raise InputError(
                    f"{quote_text(first.name)} and {quote_text(other.name)} must have the same folds, "
                    f"but {detail}.",
                    {"unpaired": True},
                )
        return [
            np.argsort(procedure.split_names or []) if has_names else slice(None)
            for procedure in self.procedures
        ]

    def select_best_candidates(self, metric: str | None) -> "FoldScoreData":
        """Replace the candidates of each search by the one with the best mean of `metric`."""
        procedures: list[FoldScores] = []
        counts, notes = [], [*self.notes]
        for part in self.inputs:
            if not part.is_search or len(part.procedures) == 1:
                procedures += part.procedures
                counts += [1] * len(part.procedures)
                continue
            score = replace(self, procedures=part.procedures).find_score(metric)
            best = part.procedures[
                int(np.argmax(np.mean(score.values, axis=1) * (2 * score.higher_is_better - 1)))
            ]
            procedures.append(best)
            counts.append(len(part.procedures))
            notes.append(
                f"{best.name} has the best {score.name} of {len(part.procedures):,} candidates. Its mean is "
                "optimistic, and the bounds are adjusted for that selection."
            )
        return replace(self, procedures=procedures, candidate_counts=counts, notes=notes)

    def attach_provenance(self, result: ResultType, scores: Sequence[Score]) -> ResultType:
        """Return `result` with the fields and notes that record what was read."""
        split_count, test_size = _count_splits(self.procedures[-1]), self.get_test_size(-1)
        notes = [*(note for part in self.inputs for note in part.notes), *self.notes]
        notes += [note for score in scores for note in score.notes]
        if not self._stated_test_size and not self.procedures[-1].fold_count:
            scheme = f"one {split_count}-fold cross-validation"
            if split_count > _MAX_UNREPEATED_SPLITS:
                scheme = f"repeats of a {_ASSUMED_FOLD_COUNT}-fold cross-validation"
            notes.append(
                f"Read the {split_count:,} scores as {scheme}. For other splits, pass "
                f"{format_option('test_size')}."
            )
        source_names = [part.title for part in self.inputs if part.title]
        candidate_count = math.prod(self.candidate_counts)
        return replace(
            result,
            procedure=Procedure(
                fold_scores=split_count,
                test_size=test_size,
                candidates=candidate_count if candidate_count > 1 else None,
            ),
            columns=self.inputs[-1].columns,
            notes=tuple(dict.fromkeys([*notes, *result.notes])),
            files=tuple(name for part in self.inputs for name in part.file_names),
            subject=" against ".join(reversed(source_names))
            if len(source_names) < 3
            else f"{len(source_names)} models",
        )


def _strip_prefix(column: str) -> str:
    return next((column.removeprefix(prefix) for prefix in _PREFIXES if column.startswith(prefix)), column)


def _count_splits(procedure: FoldScores) -> int:
    return len(next(iter(procedure.scores.values())))


def load_procedures(
    arguments: Sequence[Any], keywords: Mapping[str, Any], *, is_comparison: bool = False
) -> FoldScoreData | None:
    """Load the tables `arguments`, or the arrays in `fold_score`. Return None if they hold test items.

    `keywords` has only input options. In a comparison of one table, each `fold_score` column is a procedure.
    """
    arrays = keywords.get("fold_score")
    if arrays is not None and all(argument is None for argument in arguments[-1:]):
        named_arrays = arrays if isinstance(arrays, Mapping) else {"score": arrays}
        if is_comparison:
            arguments, named_arrays = (
                [{name: {"score": values} for name, values in named_arrays.items()}],
                {"score": None},
            )
        else:
            baselines = [
                part if inputs.as_table(part) is not None else {"score": part} for part in arguments[:-1]
            ]
            arguments = [*baselines, named_arrays]
        keywords = {**keywords, "fold_score": list(map(str, named_arrays))}
    tables = _resolve_named_tables(arguments, is_comparison=is_comparison)
    if not tables or any(table is None for _, table in tables):
        if arrays is None:
            return None
        raise InputError(f"With arrays, pass the scores as {format_option('fold_score')}, and no other data.")
    options = InputOptions.from_keywords(keywords)
    parts = load_fold_scores(tables, options)
    if parts is None:
        return None
    if is_comparison and len(parts) == 1 and len(options.fold_score) > 1 and not options.model:
        parts = [_split_wide_table(parts[0])]
    if len(parts) > 1:
        parts = [_qualify_names(part, name) for part, (name, _) in zip(parts, tables, strict=True)]
    test_size = parse_rate(options.test_size, format_option("test_size")) if options.test_size else None
    return FoldScoreData(parts, [procedure for part in parts for procedure in part.procedures], test_size)


def _resolve_named_tables(arguments: Sequence[Any], *, is_comparison: bool) -> inputs.NamedTables:
    first = arguments[0] if len(arguments) == 1 else None
    if is_comparison and isinstance(first, Mapping) and not has_scikit_learn_scores(first):
        tables = [(str(name), inputs.as_table(data)) for name, data in first.items()]
        if all(table is not None for _, table in tables):
            return tables
    return list(zip(inputs.derive_model_names(arguments), map(inputs.as_table, arguments), strict=True))


def _split_wide_table(part: FoldScoreInput) -> FoldScoreInput:
    """Name the score after the words that all columns share, such as svm_log_loss and tree_log_loss."""
    (table,) = part.procedures
    first, *rest = map(split_words, table.scores)
    shared_words = [word for word in first if all(word in words for words in rest)]
    name = "_".join(shared_words) if set(shared_words) & (_RATE_WORDS | _LOSS_WORDS) else "score"
    procedures = [
        replace(table, name=column, scores={name: values}) for column, values in table.scores.items()
    ]
    return replace(part, procedures=procedures)


def _qualify_names(part: FoldScoreInput, input_name: str) -> FoldScoreInput:
    procedures = [
        procedure
        if procedure.name == input_name
        else replace(procedure, name=f"{input_name}: {procedure.name}")
        for procedure in part.procedures
    ]
    return replace(part, procedures=procedures)
