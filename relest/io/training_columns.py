"""Recognizes the columns that describe training runs: seeds, folds, and the scores of whole folds."""

import re
from collections.abc import Iterable, Sequence

from relest.exceptions import InputError

SEARCH_SCORE_COLUMN = re.compile(r"split(\d+)_test_(.+)")  # of scikit-learn's cv_results_
SEED_PER_FILE, SEED_PER_COLUMN = "file", "column"  # values of `seed` in place of a column

_FOLD_WORDS = {"fold", "folds", "kfold", "cvfold", "foldid", "resample", "cv"}
_SEED_WORDS = {"seed", "seeds", "randomstate"}
_RUN_WORDS = {"run", "init", "restart", "replicate", "replica", "rng"}
_MODIFIER_WORDS = {
    *("id", "index", "idx", "no", "nr", "num", "number", "name", "k", "cv", "split", "outer", "test", "val"),
    *("validation", "random", "rng", "train", "training", "init", "model", "run", "torch", "manual"),
}


class FoldScoreTableError(InputError):
    """The input has one score for each fold, but the command was reading items."""


def split_words(name: str) -> list[str]:
    """Split a name in snake case, camel case or any punctuation into lowercase words."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _has_head_word(name: str, head_words: set[str]) -> bool:
    """Match cv_fold and FoldIndex, but not fold_change or seed_weight."""
    words = split_words(name.rpartition(".")[2])
    if "".join(words) in head_words:
        return True
    return not head_words.isdisjoint(words) and set(words) <= head_words | _MODIFIER_WORDS


def is_fold_name(name: str) -> bool:
    """Return whether `name` denotes a cross-validation fold. A bare "cv" may be a résumé, or a variation."""
    return split_words(name) != ["cv"] and _has_head_word(name, _FOLD_WORDS) and not is_seed_name(name)


def is_seed_name(name: str) -> bool:
    """Return whether `name` denotes a training seed."""
    return _has_head_word(name, _SEED_WORDS)


def is_run_name(name: str) -> bool:
    """Return whether `name` may denote a training run."""
    return _has_head_word(name, _RUN_WORDS)


def find_cross_validate_columns(names: Sequence[str]) -> list[str]:
    """Return the test scores in the output of scikit-learn's cross_validate, or none for another table."""
    is_cross_validate = "fit_time" in names and "score_time" in names
    return [name for name in names if name.startswith("test_")] if is_cross_validate else []


def has_scikit_learn_scores(column_names: Iterable[object]) -> bool:
    """Return whether the columns are those of cv_results_, or of the output of cross_validate."""
    names = [name for name in column_names if isinstance(name, str)]
    return any(name.startswith("split0_test_") for name in names) or bool(find_cross_validate_columns(names))
