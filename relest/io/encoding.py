"""The `encode_labels` stage: converts raw values to each model's `Counts`, and resolves missing values.

A missing value never helps a model to pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from relest.counts import Bools, Counts, Ints, JudgeVerdicts, Labels
from relest.exceptions import InputError, format_option, quote_text
from relest.io.aggregated_data import AggregatedData, ExclusionReason
from relest.io.class_list import add_declared_classes
from relest.io.design_encoding import (
    add_scores,
    encode_slices,
    encode_stratum,
    encode_weights,
    find_missing_scores,
)
from relest.io.label_column import LabelColumn
from relest.io.label_validation import (
    reject_conflicting_truth,
    reject_copied_truth,
    reject_merged_spellings,
    validate_label_overlap,
    validate_outcome_polarity,
    validate_pairing,
    validate_redundant_columns,
)
from relest.io.labels import MISSING_LABEL, encode_label_columns
from relest.io.outcomes import parse_judge_column, parse_outcome_column
from relest.io.roles import ABOVE_THRESHOLD, BELOW_THRESHOLD, ColumnKey, Role
from relest.io.suggestions import find_score_columns
from relest.io.types import LoadSpec
from relest.io.values import parse_number
from relest.options import InputOptions

_MISSING_SUGGESTIONS = ({"missing": "wrong"}, {"missing": "drop"})


@dataclass(frozen=True, eq=False)
class EncodedData:
    """Each model's counts. All arrays align with the cells of `data`."""

    data: AggregatedData
    models: Sequence[Counts]
    missing_masks: Sequence[Bools]  # for each model, the cells with no prediction
    has_truth: Bools

    def exclude_cells(self, cells: Bools, reason: ExclusionReason) -> "EncodedData":
        """Return a copy without the masked cells."""
        if not cells.any():
            return self
        return EncodedData(
            self.data.exclude_cells(cells, reason),
            [model.take(~cells) for model in self.models],
            [mask[~cells] for mask in self.missing_masks],
            self.has_truth[~cells],
        )

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, data=self.data.with_notes(*notes))

    def drop_labels(self) -> Self:
        """Return a copy that keeps only whether each prediction is wrong."""
        return replace(self, models=[replace(model, labels=None) for model in self.models])


def encode_labels(data: AggregatedData, options: InputOptions, spec: LoadSpec) -> EncodedData:
    """Return each model's counts, with slices, strata, weights and scores, but without clusters."""
    reject_merged_spellings(data, options)
    reject_conflicting_truth(data)
    encoded = _encode_predictions(data, options)
    _reject_blank_rows(data, options)
    if options.judge:
        encoded = _add_judge_verdicts(encoded, options)
    encoded = _resolve_empty_rows(encoded, options)
    encoded = encoded.exclude_cells(~encoded.has_truth, ExclusionReason.NO_TRUTH)
    encoded = _resolve_missing_scores(encoded, options)
    encoded = _resolve_missing_predictions(encoded, options, spec)
    data = encoded.data
    data.require_items()
    models = _drop_unused_classes(encoded.models)
    for key, counts in zip(data.model_names, models, strict=True):
        labeled = counts.take(counts.labels.has_truth) if counts.judge and counts.labels else counts
        if len(labeled.n):
            data = data.with_notes(*validate_label_overlap(data, options, spec, key, labeled))
        reject_copied_truth(data, options, key, counts)
        data = data.with_notes(*validate_outcome_polarity(data, options, spec, key, counts))
    if options.classes:
        models = add_declared_classes(models, options.classes)
    slices, stratum = encode_slices(data, options), encode_stratum(data, options)
    weights = encode_weights(data)
    models = [
        replace(counts, slices=slices, stratum=stratum, weights=weights)
        for counts in add_scores(data, models, options, spec)
    ]
    return replace(encoded, data=data, models=models)


def _encode_predictions(data: AggregatedData, options: InputOptions) -> EncodedData:
    """Determine in each cell whether each model is correct, wrong or missing, from labels or outcomes."""
    n, truth_keys, pred_keys = data.grouped.n, data.get_keys(Role.TRUTH), data.get_keys(Role.PRED)
    classes: Sequence[str] = []
    codes: dict[ColumnKey, Ints] = {}
    has_classes = False
    if pred_keys:
        result = encode_label_columns(
            [_build_label_column(data, key, data.get_texts(key)) for key in truth_keys],
            [_build_label_column(data, key, _apply_threshold(data, key, options)) for key in pred_keys],
            n,
            options,
            data.value_format,
        )
        data, classes = data.with_notes(*result.notes), result.classes
        codes = dict(zip(truth_keys + pred_keys, result.codes, strict=True))
        has_classes = not result.is_multilabel
    if options.lists and (has_classes or not pred_keys):
        raise InputError(
            f"{format_option('lists')} would have no effect: it applies to labels that are lists.",
            {"lists": None},
        )
    validate_pairing(data, codes)
    truth = np.max([codes[key] for key in truth_keys], axis=0) if truth_keys else None
    has_truth = np.ones(len(n), bool) if truth is None else truth != MISSING_LABEL
    truth = None if truth is None else np.where(has_truth, truth, len(classes))
    models, missing_masks = [], []
    for key in data.model_names:
        if truth is not None and key.role is Role.PRED:
            is_missing = codes[key] == MISSING_LABEL
            pred = np.where(is_missing, len(classes), codes[key])
            counts = Counts(n, is_missing | (pred != truth), Labels(classes, truth, pred))
            validate_redundant_columns(data, options, key, counts.wrong, has_truth & ~is_missing)
        else:
            texts = _apply_threshold(data, key, options)
            outcomes = parse_outcome_column(texts, data.source_columns[key], options, data.value_format)
            data, credit = data.with_notes(*outcomes.notes), outcomes.values[data.grouped.texts[key].codes]
            is_missing, is_partial = np.isnan(credit), ((credit > 0) & (credit < 1)).any()
            counts = Counts(n, credit != 1, credit=np.nan_to_num(credit) if is_partial else None)
            has_classes = False
        models.append(counts)
        missing_masks.append(is_missing)
    if any(counts.credit is not None for counts in models):  # all models must have the same kind of loss
        models = [replace(counts, credit=1.0 - counts.loss) for counts in models]
    encoded = EncodedData(data, models, missing_masks, has_truth)
    return encoded if has_classes else encoded.drop_labels()


def _build_label_column(data: AggregatedData, key: ColumnKey, texts: list[str]) -> LabelColumn:
    return LabelColumn(data.source_columns[key], texts, data.grouped.texts[key].codes)


def _apply_threshold(data: AggregatedData, key: ColumnKey, options: InputOptions) -> list[str]:
    """Return a column's distinct values. With a threshold, a score becomes "1" if it reaches it, else "0"."""
    texts, threshold, sample = data.get_texts(key), options.threshold, data.sample
    if threshold is None:
        return texts
    if {ABOVE_THRESHOLD, BELOW_THRESHOLD}.isdisjoint(texts):
        score_columns = find_score_columns(sample, sample.names) if sample else []
        if (score_columns and any(texts)) or ({"0", "1"} & set(texts) and not 0 < threshold <= 1):
            raise InputError(
                f"Column {quote_text(data.source_columns[key])} holds no scores, so "
                f"{format_option('threshold')} does not apply to it.",
                *({key.role.value.display_name: name} for name in score_columns[:2]),
                {"threshold": None},
            )
    binary = {
        ABOVE_THRESHOLD: "1",
        BELOW_THRESHOLD: "0",
        "1": str(int(threshold <= 1)),
        "0": str(int(threshold <= 0)),
    }
    return [binary.get(text, text) for text in texts]


def _reject_blank_rows(data: AggregatedData, options: InputOptions) -> None:
    for key in data.get_keys(Role.BLANK):
        is_blank = data.grouped.has_value(key)
        if options.missing is None and is_blank.any():
            raise InputError(
                f"Found {data.format_item_count(is_blank, 'blank row')}, and no id column. Specify whether "
                "they are items with no prediction (wrong), or not items (drop).",
                *_MISSING_SUGGESTIONS,
            )


def _add_judge_verdicts(encoded: EncodedData, options: InputOptions) -> EncodedData:
    """A blank outcome or truth means unlabeled; with a blank verdict too, a missing prediction."""
    data, models, missing_masks = encoded.data, [], []
    for key, counts, is_blank in zip(data.model_names, encoded.models, encoded.missing_masks, strict=True):
        judge_key = key._replace(role=Role.JUDGE)
        if judge_key not in data.grouped.texts or len(data.get_keys(Role.JUDGE)) > len(data.model_names):
            raise InputError(
                f"Pass {format_option('judge')} once for each model's column, in the same order."
            )
        column = parse_judge_column(
            data.get_texts(judge_key), data.source_columns[judge_key], options, data.value_format
        )
        data, verdict = data.with_notes(*column.notes), column.values[data.grouped.texts[judge_key].codes]
        if key.role is Role.PRED:
            is_labeled, is_missing = encoded.has_truth, is_blank & (not data.scores_only)
        else:
            is_labeled, is_missing = ~is_blank, is_blank & np.isnan(verdict)
            if is_missing.any() and options.missing is None:
                raise InputError(
                    f"Found {data.format_item_count(is_missing)} with neither a verdict nor a checked "
                    "outcome. If the model gave no prediction, they are wrong. If only the judge failed, "
                    "judge them again or drop them.",
                    *_MISSING_SUGGESTIONS,
                )
        # A missing prediction is known to be wrong, so it forms a stratum apart from the sampled items.
        judge = JudgeVerdicts(np.where(is_missing, np.nan, verdict), is_labeled | is_missing)
        models.append(replace(counts, wrong=(counts.wrong | is_missing) & judge.is_labeled, judge=judge))
        missing_masks.append(is_missing)
    return EncodedData(data, models, missing_masks, np.ones_like(encoded.has_truth))


def _resolve_empty_rows(encoded: EncodedData, options: InputOptions) -> EncodedData:
    """A row such as {"error": "timeout"} has neither truth nor prediction, and may be a failed call."""
    data = encoded.data
    missing_masks = list(find_missing_scores(data).values()) if data.scores_only else encoded.missing_masks
    is_empty = ~encoded.has_truth & np.all(missing_masks, axis=0)
    if (
        not is_empty.any()
        or data.schema.truth_table
        or not any(table.has_other_columns for table in data.schema.tables)
    ):
        return encoded
    if options.missing is None:
        raise InputError(
            f"Found {data.format_item_count(is_empty, 'row')} with other content but neither truth nor "
            "prediction. Specify whether they are items with no prediction (wrong), or not items (drop).",
            *_MISSING_SUGGESTIONS,
        )
    encoded = replace(encoded, has_truth=encoded.has_truth | is_empty)
    if options.missing == "wrong":
        return encoded.drop_labels().with_notes(
            "Some unanswered items have no truth, so there are no class metrics."
        )
    return encoded


def _resolve_missing_scores(encoded: EncodedData, options: InputOptions) -> EncodedData:
    """An item without a score has no valid rank, so it is an error unless the user drops it."""
    data, sample, masks = encoded.data, encoded.data.sample, find_missing_scores(encoded.data)
    if masks and options.missing == "drop":
        return encoded.exclude_cells(np.any(list(masks.values()), axis=0), ExclusionReason.NO_SCORE)
    for key, is_missing in masks.items():
        if not is_missing.any():
            continue
        column = data.source_columns[key]
        texts = sample.get_non_empty_values(column) if sample and sample.find_column(column) else []
        example = next((f", such as {quote_text(text)}" for text in texts if parse_number(text) is None), "")
        is_minority = 2 * data.grouped.n[is_missing].sum() < data.grouped.n.sum()
        raise InputError(
            f"Column {quote_text(column)} has no number for {data.format_item_count(is_missing)}{example}. "
            "Every item needs a score.",
            *([{"missing": "drop"}] if is_minority else []),
        )
    return encoded


def _resolve_missing_predictions(encoded: EncodedData, options: InputOptions, spec: LoadSpec) -> EncodedData:
    data = encoded.data
    if data.scores_only:
        return encoded
    if options.missing == "drop":
        return encoded.exclude_cells(np.any(encoded.missing_masks, axis=0), ExclusionReason.NO_PREDICTION)
    models, notes = list(encoded.models), []
    for index, (name, is_missing) in enumerate(
        zip(data.model_names.values(), encoded.missing_masks, strict=True)
    ):
        if not is_missing.any():
            continue
        description = f"{data.format_item_count(is_missing)} with no prediction"
        if len(models) > 1:
            description += f" from {quote_text(name)}"
        if options.missing == "error":
            raise InputError(f"Found {description}.")
        if spec.has_baseline and (index == 0 or (options.seed and name.startswith("baseline: "))):
            models[index] = replace(models[index], is_missing=is_missing)
            notes.append(
                f"Found {description}. A pass must hold if it had those right, and a failure if it had them "
                "wrong. Running those again would narrow the bounds."
            )
        else:
            notes.append(f"Counted {description} as wrong; see {format_option('missing')}.")
    return replace(encoded, models=models).with_notes(*notes)


def _drop_unused_classes(models: Sequence[Counts]) -> Sequence[Counts]:
    """Remove the classes that occurred only in excluded cells."""
    model_labels = [model.labels for model in models if model.labels]
    if not model_labels:
        return models
    classes, truth = model_labels[0].classes, model_labels[0].truth
    is_used = np.zeros(len(classes) + 1, bool)
    is_used[-1] = True  # the code of a missing label
    for codes in (truth, *(entry.pred for entry in model_labels)):
        is_used[codes] = True
    if is_used.all():
        return models
    new_codes = np.cumsum(is_used) - 1
    classes, truth = (
        [name for name, used in zip(classes, is_used[:-1], strict=True) if used],
        new_codes[truth],
    )
    return [
        replace(model, labels=Labels(classes, truth, new_codes[entry.pred]))
        for model, entry in zip(models, model_labels, strict=True)
    ]
