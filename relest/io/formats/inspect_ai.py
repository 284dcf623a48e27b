"""Inspect's logs: .json, and .eval, a zip archive of which the header and summaries usually suffice."""

import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from relest.exceptions import InputError, format_count, format_option, quote_text
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import (
    MAX_TEXT_LENGTH,
    ParsedLog,
    create_log_format,
    fill_missing_keys,
    make_incomplete_run_error,
    make_malformed_log_error,
    select_short_values,
)
from relest.io.formats.files import LocalFile
from relest.io.formats.inspect_summary import (
    ScorerSummary,
    find_reducer,
    find_score_column,
    list_metadata_keys,
    parse_scorer_summary,
)
from relest.io.formats.item_identity import hash_content, resolve_choice
from relest.io.formats.json_records import JsonStream, Record, open_json_stream
from relest.io.formats.log_summary import (
    are_unit_scores,
    average_groups,
    describe_subset,
    find_selected_scorer,
    is_score,
    verify_count,
    verify_mean,
)
from relest.io.values import INSPECT_GRADES, is_missing_token, is_number_text, parse_outcome
from relest.options import InputOptions

_JSON_SIGNATURE = r'\s*\{\s*"version":\s*\d+,\s*"status":\s*"\w+",\s*"eval":'
_ZIP_SIGNATURE = rb"(?s)PK\x03\x04.{26}(_journal/|samples/.{1,200}?_epoch_|header\.json|summaries\.json)"
_MANIFEST_SIGNATURE = r'\s*\{\s*("eval_set_id":|"[^"]*\.(json|eval)":\s*\{\s*"version":)'
_NON_SCORE_KEYS = {"id", "epoch", "target", "metadata", "answer_key", "content"}
_MAX_SUMMARY_TEXT_LENGTH = 5120  # at which an .eval log's summaries truncate each text of the input


def _is_manifest(file: LocalFile, context: ReaderContext) -> bool:
    """Inspect writes an index of the logs into the directory of an eval set or a bundle."""
    return file.matches_text_prefix(_MANIFEST_SIGNATURE, context.options)


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    is_zip_log = re.match(_ZIP_SIGNATURE, file.head_bytes) is not None
    is_json_log = file.matches_text_prefix(_JSON_SIGNATURE, context.options)
    return is_zip_log or is_json_log or _is_manifest(file, context)


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog | None:
    if _is_manifest(file, context):
        return None
    options, is_zip = context.options, file.head_bytes.startswith(b"PK")
    header, records = _read_zip(file, options) if is_zip else _read_json(file, options)
    run, results = header["eval"], header.get("results") or {}
    task, model = str(run["task"]), str(run["model"])
    description = f"an Inspect log of {quote_text(model)}"
    if not records:
        return ParsedLog(records, LogMetadata(""), description)
    expected_count = results.get("total_samples") or header.get("total_samples") or len(records)
    if len(records) < expected_count:
        raise make_incomplete_run_error(file, f"it has {len(records):,} of {expected_count:,} samples")
    verify_count(file, "samples", len(records), expected_count)
    scorers = list({key: None for record in records for key in record if key not in _NON_SCORE_KEYS})
    if not scorers:
        raise InputError(f"No sample of {file.name} has a score.")
    fill_missing_keys(records)
    trials_by_id: dict[object, list[Record]] = {}
    for record in records:
        record.update(task=task, model=model)
        trials_by_id.setdefault(record["id"], []).append(record)
    items = list(trials_by_id.values())

    headline: Record = results.get("headline") or next(iter(results.get("scores") or ()), {})
    outcome_column = find_score_column(headline, scorers) or scorers[0]
    selected = find_selected_scorer(scorers, outcome_column, options)
    summary = parse_scorer_summary(header, selected, scorers) if selected else ScorerSummary()
    notes = describe_subset(task, len(items), run.get("dataset", {}).get("samples"))
    if selected and not options.map_outcome:
        notes += _verify_summary(file, options, items, selected, summary)
    reduction = ""
    if len(items) < len(records) and summary.reducer != "mean":
        if options.cluster:
            description += f", with its epochs averaged, not reduced by {quote_text(summary.reducer)}"
        else:
            notes += _describe_unscored_epochs(records, selected, options)
            records = _reduce_epochs(file, options, items, scorers, summary.reducer)
            reduction = f"{quote_text(summary.reducer)} of {max(map(len, items)):,} epochs"
            description += f", reduced by {reduction}"
    other_outcomes = [name for name in scorers if are_unit_scores(record[name] for record in records)]
    metadata = LogMetadata(
        outcome_column,
        task,
        (model,),
        has_trials=len(items) < len(records),
        has_task_name=True,
        other_outcomes=tuple(name for name in other_outcomes if name != outcome_column),
        reduction=reduction,
        cluster_column=summary.cluster_key and f"metadata.{summary.cluster_key}",
        group_column=summary.group_key and f"metadata.{summary.group_key}",
        answer_column="answer_key",
    )
    has_positional_ids = all(isinstance(item_id, int) for item_id in trials_by_id)
    return ParsedLog(records, metadata, description, not is_zip, notes, has_positional_ids)


def _verify_summary(
    file: LocalFile, options: InputOptions, items: Sequence[list[Record]], scorer: str, summary: ScorerSummary
) -> list[str]:
    """Recompute the headline metric as Inspect does, which omits unscored epochs and samples."""
    reducer = find_reducer(summary.reducer if len(items[0]) > 1 else "mean")
    if reducer is None or any(isinstance(trial[scorer], str | list) for trials in items for trial in trials):
        return []  # a later stage rejects such a log, unless options say how to read it
    scores = []
    for trials in items:
        values = [trial[scorer] for trial in trials if is_score(trial[scorer])]
        if values and (score := reducer(values)) is not None:
            scores.append((trials[0]["metadata"].get(summary.group_key), score))
    if not scores:
        return []
    mean = fmean(average_groups(scores).values())
    return verify_mean(file, options, scorer, mean, summary.value, custom_metric=summary.custom_metric)


def _reduce_epochs(
    file: LocalFile, options: InputOptions, items: Sequence[list[Record]], scorers: Sequence[str], name: str
) -> list[Record]:
    """Return one record per sample. An unscored epoch counts as 0, unless `options.missing` drops it."""
    reducer = find_reducer(name)
    if reducer is None:
        raise InputError(
            f"{file.name} reduces its epochs by {quote_text(name)}, which relest cannot reproduce. To "
            f"average them instead, pass {format_option('cluster', 'id')}.",
            {"cluster": "id"},
        )

    def reduce_scores(values: list[Any]) -> Any:
        invalid_values = [value for value in values if isinstance(value, str | list)]
        if invalid_values or not any(map(is_score, values)):
            return next(iter(invalid_values), None)
        if options.missing == "drop":
            return reducer(list(filter(is_score, values)))
        return reducer([value if is_score(value) else 0.0 for value in values])

    return [
        trials[0] | {scorer: reduce_scores([trial[scorer] for trial in trials]) for scorer in scorers}
        for trials in items
    ]


def _describe_unscored_epochs(
    records: Sequence[Record], scorer: str | None, options: InputOptions
) -> list[str]:
    count = sum(not is_score(record[scorer]) for record in records) if scorer else 0
    treatment = "Left out" if options.missing == "drop" else "Counted as wrong"
    return (
        [f"{treatment} before the reduction: {format_count(count, 'epoch')} with no score."] if count else []
    )


def _read_zip(file: LocalFile, options: InputOptions) -> tuple[Record, list[Record]]:
    # The members are compressed with Zstandard, which zipfile supports from Python 3.14.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    try:
        with zipfile.ZipFile(file.path) as archive:
            if "header.json" not in archive.NameToInfo:
                raise make_incomplete_run_error(file, "it has no final header")
            header = json.loads(archive.read("header.json"))
            _validate_status(header, file)
            with io.TextIOWrapper(archive.open("summaries.json"), "utf-8") as stream:
                samples = JsonStream(stream, file.name).iter_array()
                return header, _build_records(_add_choices(samples, archive), header, options)
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, json.JSONDecodeError, UnicodeError):
        raise make_malformed_log_error(file, "Inspect") from None


def _add_choices(summaries: Iterable[Record], archive: Any) -> Iterable[Record]:
    """Older summaries omit the choices to which a target letter refers. Read them from the full samples."""
    has_choices = True  # until a full sample shows otherwise
    for summary in summaries:
        name = f"samples/{summary['id']}_epoch_{summary['epoch']}.json"
        is_letter = re.fullmatch("[A-Z]", str(summary.get("target")))
        if has_choices and is_letter and "choices" not in summary and name in archive.NameToInfo:
            summary["choices"] = json.loads(archive.read(name)).get("choices")
            has_choices = bool(summary["choices"])
        yield summary


def _read_json(file: LocalFile, options: InputOptions) -> tuple[Record, list[Record]]:
    header: Record = {}
    with open_json_stream(file, options) as stream:
        for key in stream.iter_keys():
            if key == "samples" and stream.peek_character() == "[":
                _validate_status(header, file)
                return header, _build_records(stream.iter_array(), header, options)
            header[key] = stream.read_value()
    _validate_status(header, file)
    return header, []


def _validate_status(header: Record, file: LocalFile) -> None:
    if header["status"] != "success":
        raise make_incomplete_run_error(file, f"its status is {quote_text(header['status'])}")
    if header.get("invalidated"):
        raise InputError(f"{file.name} has invalidated samples. Rerun them first.")


def _build_records(samples: Iterable[Record], header: Record, options: InputOptions) -> list[Record]:
    """Return one record per id and epoch. A rerun sample replaces the earlier one."""
    declared_keys = list_metadata_keys(header.get("results") or {})
    records = {}
    for sample in samples:
        target, metadata = sample.get("target"), sample.get("metadata") or {}
        choices = sample.get("choices") if re.fullmatch("[A-Z]", str(target)) else None
        if isinstance(target, list) and sample.get("choices"):  # several choices are correct
            answer = sorted(str(resolve_choice(letter, sample["choices"])) for letter in target)
        else:
            answer = resolve_choice(target, choices)
        record = {
            "id": sample["id"],
            "epoch": sample["epoch"],
            "target": _truncate_target(target),
            "answer_key": _truncate_target(answer),
            "content": hash_content([_list_texts(sample.get("input")), sorted(choices or ())]),
        }
        for scorer, score in (sample.get("scores") or {}).items():
            scores = {scorer: score["value"]}
            if isinstance(score["value"], dict):
                scores = {f"{scorer}.{key}": value for key, value in score["value"].items()}
            record |= {name: _parse_score(value, options) for name, value in scores.items()}
        record["metadata"] = select_short_values(metadata)
        for key in declared_keys & (metadata.keys() - record["metadata"].keys()):  # such as a whole passage
            text = " ".join(str(metadata[key]).split())
            record["metadata"][key] = f"{text[:MAX_TEXT_LENGTH]} {hash_content(text[:900])}"
        records[str(sample["id"]), sample["epoch"]] = record
    return sorted(records.values(), key=lambda record: record["epoch"])


def _parse_score(value: Any, options: InputOptions) -> Any:
    """Convert a grade, word or numeral to a number. Keep other values, and those that `options` map."""
    if not isinstance(value, str) or value in options.map_outcome:
        return value
    if value in options.na or is_missing_token(value):
        return None
    if is_number_text(value):
        return float(value)
    outcome = parse_outcome(value)
    return INSPECT_GRADES.get(value, value) if outcome is None else float(outcome)


def _list_texts(content: Any) -> list[str]:
    """Return the texts of an input as an .eval log's summaries keep them: truncated, and without media."""
    if isinstance(content, list):
        return [text for part in content for text in _list_texts(part)]
    if isinstance(content, dict):
        placeholder = f"({str(content.get('type')).capitalize()})"
        return _list_texts(content.get("content", content.get("text", placeholder)))
    return [str(content)[:_MAX_SUMMARY_TEXT_LENGTH]]


def _truncate_target(target: Any) -> str:
    """An .eval log's summaries truncate a long target, and must still pair with a .json log."""
    return " ".join(str(target[0] if isinstance(target, list) and target else target).split()[:8])


INSPECT_FORMAT = create_log_format("Inspect", _is_log, _parse_log)
