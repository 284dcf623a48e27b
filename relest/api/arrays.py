"""Conversion of in-memory arrays, including the output of predict_proba, to one table of named columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relest.exceptions import InputError, format_list, format_option
from relest.io.types import LoadSpec
from relest.io.values import BOOLEANS, find_class
from relest.options import InputOptions

Arrays = Mapping[str, Any]  # by model or column name


def build_array_table(
    truth: Any, predictions: Arrays, keywords: Mapping[str, Any], spec: LoadSpec
) -> tuple[Arrays, InputOptions]:
    """Return all arrays as the columns of one table, and options that name those columns.

    If `truth` is None, `predictions` holds each model's outcomes.
    """
    for name in ("truth", "pred", "outcome", "truth_file", "where", "model"):
        if keywords.get(name) is not None:
            raise InputError(
                f"{format_option(name)} cannot be combined with these arrays. Pass each array once."
            )
    table: dict[str, Any] = {}

    def add_column(name: str, values: Any) -> str:
        if name in table:
            raise InputError(f"Array names must be distinct, got {name!r} twice.")
        table[name] = values
        return name

    scores = _get_model_arrays(keywords, "score")
    if truth is not None and not is_score_matrix(truth):
        predictions, scores = _unpack_matrices(truth, predictions, scores, keywords.get("positive"), spec)
    column_keywords = {**keywords, "id": "none", "frequency": "none"}
    column_keywords["outcome" if truth is None else "pred"] = [
        add_column(name, values) for name, values in predictions.items()
    ]
    for role, arrays in (("score", scores), ("judge", _get_model_arrays(keywords, "judge"))):
        column_keywords[role] = [
            add_column(f"{name} {role}" if name in table else name, values) for name, values in arrays.items()
        ]
    if truth is not None:
        column_keywords["truth"] = add_column("y_true", truth)
    for role in ("id", "cluster", "weight", "frequency", "average_over"):
        if keywords.get(role) is not None:
            column_keywords[role] = add_column(role, keywords[role])
    for role in ("seed", "fold"):
        if not isinstance(keywords.get(role), str | None):
            column_keywords[role] = add_column(role, keywords[role])
    if "seed" in table and "id" not in table:  # each seed lists the same items in the same order
        column_keywords["id"] = "row"
    by = keywords.get("by")
    if by is not None:
        slices = by if isinstance(by, Mapping) else {getattr(by, "name", None) or "slice": by}
        column_keywords["by"] = [
            add_column(str(name), values) for name, values in slices.items() if not _is_empty_list(values)
        ]
    return table, InputOptions.from_keywords(column_keywords)


def is_score_matrix(values: Any) -> bool:
    """Return whether `values` has one column per class. Nested lists of non-floats are multi-label sets."""
    shape = getattr(values, "shape", None)
    if shape is not None:
        return len(shape) == 2 and shape[1] > 1
    row = values[0] if isinstance(values, list | tuple) and values else None
    return isinstance(row, list | tuple) and len(row) > 1 and all(isinstance(value, float) for value in row)


def infer_positive_label(classes: Sequence[str]) -> str | None:
    """Return the positive label of {0, 1}, {−1, 1} or {false, true}, and None for any other classes."""
    labels = {BOOLEANS.get(label.lower(), label.removesuffix(".0")): label for label in classes}
    is_binary = labels.keys() <= {"0", "1"} or labels.keys() <= {"-1", "1"}
    return labels.get("1", "1") if is_binary else None


def _get_model_arrays(keywords: Mapping[str, Any], role: str) -> Arrays:
    """The keyword `role` holds one array, or a mapping with an array for each model."""
    argument = keywords.get(role)
    if isinstance(argument, Mapping):
        return {str(name): values for name, values in argument.items()}
    return {} if argument is None or _is_empty_list(argument) else {role: argument}


def _is_empty_list(values: Any) -> bool:
    return isinstance(values, list | tuple) and not values


@dataclass(frozen=True, eq=False)
class _ScoreMatrix:
    """The output of predict_proba or decision_function."""

    scores: np.ndarray  # shape (items, classes)
    classes: np.ndarray  # of each column

    @classmethod
    def from_arrays(cls, values: Any, truth: Any) -> Self:
        """Columns are matched to the classes of `truth` by name if possible, and else in sorted order."""
        try:
            scores, classes = np.asarray(values, float), np.unique(np.asarray(truth))
        except (TypeError, ValueError):
            raise InputError(
                "A score matrix must be numeric, and y_true must have no missing values."
            ) from None
        column_names = list(map(str, getattr(values, "columns", ())))
        class_by_name = {str(label): label for label in classes.tolist()}
        if class_by_name.keys() <= set(column_names):
            dtype = object if len(column_names) > len(class_by_name) else None
            classes = np.array([class_by_name.get(name, name) for name in column_names], dtype)
        elif len(classes) != scores.shape[1]:
            raise InputError(
                f"The scores have {scores.shape[1]:,} columns, but y_true has {len(classes):,} classes. "
                "Pass a dataframe with the model's classes_ as its columns."
            )
        return cls(scores, classes)

    @property
    def labels(self) -> list[str]:
        return list(map(str, self.classes.tolist()))

    @property
    def max_scores(self) -> np.ndarray:
        return np.asarray(self.scores.max(axis=1))

    def predict_labels(self) -> np.ndarray:
        """Return each row's highest-scoring class, or None for a tie or a NaN."""
        labels = self.classes[self.scores.argmax(axis=1)]
        is_unique = (self.scores == self.max_scores[:, None]).sum(axis=1) == 1
        return np.asarray(labels if is_unique.all() else np.where(is_unique, labels.astype(object), None))

    def get_positive_scores(self, positive: object) -> np.ndarray:
        """Return the column of the class `positive`, which is inferred if None."""
        label = infer_positive_label(self.labels) if positive is None else str(positive)
        if label is None:
            raise InputError(
                f"A score matrix needs {format_option('positive')}, one of {format_list(self.labels)}."
            )
        return self.scores[:, find_class(label, self.labels)]


def _unpack_matrices(
    truth: Any, predictions: Arrays, scores: Arrays, positive: object, spec: LoadSpec
) -> tuple[Arrays, Arrays]:
    """Replace each score matrix by predicted labels, and by one score per item where `spec` accepts it."""

    def parse_matrices(arrays: Arrays) -> dict[str, _ScoreMatrix]:
        return {
            name: _ScoreMatrix.from_arrays(values, truth)
            for name, values in arrays.items()
            if is_score_matrix(values)
        }

    pred_matrices, score_matrices = parse_matrices(predictions), parse_matrices(scores)
    if spec.score_is_confidence:
        if not predictions and score_matrices:
            pred_matrices = {"y_pred": next(iter(score_matrices.values()))}
        matrices = score_matrices if scores else pred_matrices
        item_scores = {name: matrix.max_scores for name, matrix in matrices.items()}
    else:
        has_positive = positive is not None or all(
            len(matrix.classes) == 2 and infer_positive_label(matrix.labels) is not None
            for matrix in pred_matrices.values()
        )
        if spec.accepts_scores and not scores and has_positive and len(pred_matrices) == len(predictions):
            score_matrices = pred_matrices
        item_scores = {name: matrix.get_positive_scores(positive) for name, matrix in score_matrices.items()}
    labels = {name: matrix.predict_labels() for name, matrix in pred_matrices.items()}
    return {**predictions, **labels}, {**scores, **item_scores}
