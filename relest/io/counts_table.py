"""The columns of tables whose rows are counts of items.

A counts table, which `relest count` writes, has fixed column names. Other tables count correct and wrong
items, or the cells of a 2×2 confusion matrix, in columns that are inferred.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain

from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.column_profile import (
    TRIAL_WORDS,
    TableSample,
    contains_counts,
    contains_scores,
    has_any_word,
    is_named_after,
    is_percent_name,
    is_possible_count_name,
    is_row_index_name,
    match_pred_name,
    normalize_name,
    tokenize_name,
)
from relest.io.roles import (
    CLUSTER,
    ColumnExpression,
    ColumnKey,
    IdentifierExpression,
    ProductExpression,
    Projection,
    Role,
    ScoreExpression,
    WeightCheckExpression,
)
from relest.io.values import unescape_formula
from relest.options import InputOptions

TRUTH_COLUMN, PRED_COLUMN, OUTCOME_COLUMN = "y_true", "y_pred", "correct"
ITEM_COUNT_COLUMN, CLUSTER_COLUMN = "n_items", "cluster"
WEIGHT_SUM_COLUMN, MAX_WEIGHT_COLUMN = "sum_weight", "max_weight"
SQUARED_WEIGHT_SUM_COLUMN, CUBED_WEIGHT_SUM_COLUMN = "sum_weight_squared", "sum_weight_cubed"
CREDIT_COLUMN = "relest:credit"  # replaces OUTCOME_COLUMN if there is partial credit
MIN_SCORE_COLUMN, MAX_SCORE_COLUMN = "relest:score_low", "relest:score_high"
SLICE_PREFIX = "by:"

_WEIGHT_COLUMNS = (WEIGHT_SUM_COLUMN, SQUARED_WEIGHT_SUM_COLUMN, CUBED_WEIGHT_SUM_COLUMN, MAX_WEIGHT_COLUMN)
_ID_COLUMNS = ("id", "doc_id", "item_id", "question_id", "sample_id", "task_id")
_LABEL_COLUMNS = """
    y_true true truth true_label actual obs gold ground_truth label expected reference target answer class
    y_pred pred predicted prediction predictions pred_label predicted_label .pred_class y_hat
    correct is_correct exact_match acc passed"""
# These names are part of the file format. Every other column of a counts table is a slice.
_RESERVED_NAMES = {
    normalize_name(name)
    for name in (*_ID_COLUMNS, *_LABEL_COLUMNS.split(), *_WEIGHT_COLUMNS, ITEM_COUNT_COLUMN, CLUSTER_COLUMN)
}

CORRECT_COUNT, WRONG_COUNT, TOTAL_COUNT, MISSING_COUNT = "correct", "wrong", "total", "unanswered"
CONFUSION_COUNTS = ("tp", "fp", "fn", "tn")

_NAMES_BY_KIND = {
    CORRECT_COUNT: "correct right pass passed success successes",
    WRONG_COUNT: "wrong incorrect fail failed failure failures error misclassified",
    TOTAL_COUNT: "total samples items questions examples instances cases tasks trial attempts",
    MISSING_COUNT: "unanswered skipped missing abstained refused notattempted errored timeout timeouts "
    "invalid",
    "tp": "tp truepositive truepositives truepos",
    "fp": "fp falsepositive falsepositives falsepos",
    "fn": "fn falsenegative falsenegatives falseneg",
    "tn": "tn truenegative truenegatives trueneg",
}
_KIND_BY_NAME = {name: kind for kind, names in _NAMES_BY_KIND.items() for name in names.split()}
_STOP_WORDS = {"n", "num", "number", "no", "of", "count", "answer", "prediction"}


def get_slice_column_name(slice_name: str) -> str:
    """Return the column name of a slice in a counts table, prefixed if the name is reserved."""
    needs_prefix = _is_reserved(slice_name) or slice_name.startswith(SLICE_PREFIX)
    return SLICE_PREFIX + slice_name if needs_prefix else slice_name


def _is_reserved(name: str) -> bool:
    return normalize_name(name) in _RESERVED_NAMES or name.startswith("relest:") or is_row_index_name(name)


def has_item_id_column(sample: TableSample) -> bool:
    """Return whether the table has an item id, which a counts table never has."""
    return any(map(sample.find_top_level_column, _ID_COLUMNS))


def with_stored_labels(sample: TableSample, options: InputOptions) -> InputOptions:
    """Return `options` with the label or outcome columns of a counts table, if they have the fixed names."""
    names = sample.names
    if TRUTH_COLUMN in names and MIN_SCORE_COLUMN in names:
        has_predictions = PRED_COLUMN in names and options.threshold is None
        return replace(options, truth=TRUTH_COLUMN, pred=(PRED_COLUMN,) if has_predictions else ())
    if TRUTH_COLUMN in names and PRED_COLUMN in names:
        return replace(options, truth=TRUTH_COLUMN, pred=(PRED_COLUMN,))
    if CREDIT_COLUMN in names:
        return replace(options, outcome=(CREDIT_COLUMN,))
    if OUTCOME_COLUMN in names and not any(_is_reserved(name) and match_pred_name(name) for name in names):
        return replace(options, outcome=(OUTCOME_COLUMN,))
    return options


def project_slices(sample: TableSample, used_columns: Set[str]) -> Projection:
    """Project each column of a counts table that is neither reserved nor in `used_columns` as a slice."""
    return {
        ColumnKey(Role.SLICE, unescape_formula(name).removeprefix(SLICE_PREFIX)): ColumnExpression(name)
        for name in sample.names
        if name not in used_columns and not _is_reserved(name)
    }


def project_max_score(sample: TableSample) -> Projection:
    """Project the upper bounds of the score bins. The lower bounds are read as an ordinary score column."""
    return {ColumnKey(Role.MAX_SCORE, "0"): ScoreExpression(sample.require_column(MAX_SCORE_COLUMN, "score"))}


def project_cluster(sample: TableSample) -> Projection:
    """Project the cluster column of a counts table, if it has one."""
    column = sample.find_top_level_column(CLUSTER_COLUMN)
    return {} if column is None else {CLUSTER: IdentifierExpression(column)}


def project_weight_sums(sample: TableSample, weight_option: str | None) -> Projection:
    """Project the weight statistics of a counts table, if it has any."""
    total, squared, cubed, maximum = map(sample.find_top_level_column, _WEIGHT_COLUMNS)
    if not (total or squared or maximum):
        return {}
    if not (total and squared):
        raise InputError(f"A weighted counts table must have the columns {format_list(_WEIGHT_COLUMNS[:2])}.")
    if weight_option and sample.find_column(weight_option) != total:
        raise InputError(
            f"{format_option('weight', weight_option)} does not apply: this counts table already contains "
            f"its weights, in column {quote_text(total)}."
        )
    # A missing max(w) is approximated by Σw²/Σw, and a missing Σw³ by its upper bound max(w)·Σw².
    max_powers = ((maximum, 1),) if maximum else ((squared, 1), (total, -1))
    cubed_powers = ((cubed, 1),) if cubed else (*max_powers, (squared, 1))
    return {
        ColumnKey(Role.WEIGHT): ProductExpression(total, ((total, 1),)),
        ColumnKey(Role.WEIGHT_SQUARED): ProductExpression(squared, ((squared, 1),)),
        ColumnKey(Role.WEIGHT_CUBED): ProductExpression(total, cubed_powers),
        ColumnKey(Role.MAX_WEIGHT): ProductExpression(total, max_powers),
        ColumnKey(Role.WEIGHT_CHECK): WeightCheckExpression(total),
    }


# Inferred count columns


def get_count_kind(name: str) -> str | None:
    """Return the kind of count that a column name denotes, such as CORRECT_COUNT or "tp", or None."""
    if is_percent_name(name):
        return None
    if tokenize_name(name) == ("n",):
        return TOTAL_COUNT
    words = [word for word in tokenize_name(name) if word not in _STOP_WORDS]
    if len(words) > 1 and words[0] == "total":
        words = words[1:]
    if words == ["trial"] and not name.lower().endswith("s"):
        return None  # "trials" is a count, but "trial" is an index
    return _KIND_BY_NAME.get("".join(words))


def group_count_columns(names: Iterable[str]) -> dict[str, list[str]]:
    """Group column names by kind of count. The result is empty unless the kinds determine an error rate."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if kind := get_count_kind(name):
            groups.setdefault(kind, []).append(name)
    if groups.keys() >= set(CONFUSION_COUNTS):
        return {kind: groups[kind] for kind in CONFUSION_COUNTS}
    kinds = [kind for kind in (CORRECT_COUNT, WRONG_COUNT, TOTAL_COUNT) if kind in groups]
    if len(kinds) < 2:
        return {}
    return {kind: groups[kind] for kind in (*kinds, MISSING_COUNT) if kind in groups}


def infer_count_columns(sample: TableSample) -> Projection:
    """Project the count columns, each named "KIND COLUMN". The result is empty if the rows are items."""
    groups = group_count_columns(sample.names)
    is_confusion_matrix = "tp" in groups
    if not is_confusion_matrix:
        groups = group_count_columns(
            name
            for name in chain(*groups.values())
            if any(text[0].isdigit() for text in sample.get_non_empty_values(name))
        )
        if not groups or _has_item_rows(sample, groups):
            return {}
    for kind, names in groups.items():
        if len(names) > 1 and kind not in (WRONG_COUNT, MISSING_COUNT):
            raise InputError(
                f"Columns {quote_text(names[0])} and {quote_text(names[1])} both count {kind} items."
            )
    if TOTAL_COUNT not in groups and not is_confusion_matrix:
        _reject_unknown_counts(sample, list(chain(*groups.values())))
    return {
        ColumnKey(Role.COUNT, f"{kind} {name}"): ColumnExpression(name)
        for kind, names in groups.items()
        for name in names
    }


def _has_item_rows(sample: TableSample, groups: Mapping[str, Sequence[str]]) -> bool:
    """Return whether the column of correct (or else wrong) counts is in fact a per-item outcome."""
    outcome = (groups.get(CORRECT_COUNT) or groups[WRONG_COUNT])[0]
    if contains_counts(sample, outcome):
        return False
    if not set(sample.get_non_empty_values(outcome)) <= {"0", "1"}:
        return True  # partial credit
    other_columns = [name for name in chain(*groups.values()) if name != outcome]
    total_columns = [name for name in other_columns if has_any_word(name, {"total"})]
    count_column = next((name for name in other_columns if contains_counts(sample, name)), None)
    if count_column is None:
        return not total_columns
    # A binary column next to larger counts is either a small count, or an outcome with an unrelated count.
    if has_any_word(outcome, {"n", "num"}):
        return False
    if tokenize_name(count_column) == ("n",):
        return True  # a possible frequency, which is inferred separately
    if len(sample.get_values(outcome)) == 1:
        return False
    counts_wrong = get_count_kind(count_column) == WRONG_COUNT and not has_any_word(count_column, {"error"})
    if count_column in total_columns or counts_wrong:
        raise InputError(
            f"Column {quote_text(outcome)} may be a per-item outcome, or a count like "
            f"{quote_text(count_column)}. If it is a count, rename it n_{get_count_kind(outcome)}. If it is "
            f"an outcome, pass {format_option('outcome', outcome)}."
        )
    return True


def _reject_unknown_counts(sample: TableSample, count_columns: Sequence[str]) -> None:
    """Without a total, another integer column may count missing predictions. Leading columns are keys."""
    first_index = min(map(sample.names.index, count_columns))
    for name in sample.names[first_index:]:
        if name in count_columns or "." in name or is_named_after(name, TRIAL_WORDS):
            continue
        is_count = is_possible_count_name(name) and contains_counts(sample, name)
        if is_count and not contains_scores(sample, name):
            raise InputError(
                f"Column {quote_text(name)} may count further items that are neither correct nor wrong. If "
                f"so, rename it {MISSING_COUNT}. Otherwise, add a column of totals or remove it."
            )
