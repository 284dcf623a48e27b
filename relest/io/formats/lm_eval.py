"""lm-evaluation-harness: one samples file per task, with one record per document and filter."""

import re
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from relest.conditions import Condition
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import (
    ParsedLog,
    create_log_format,
    fill_missing_keys,
    get_requested_keys,
    load_summary,
    make_incomplete_run_error,
    select_short_values,
)
from relest.io.formats.files import LocalFile
from relest.io.formats.item_identity import hash_content, resolve_choice
from relest.io.formats.json_records import Record, open_json_stream, read_first_record
from relest.io.formats.lm_eval_groups import resolve_groups
from relest.io.formats.log_summary import (
    are_unit_scores,
    describe_subset,
    find_selected_scorer,
    is_score,
    verify_mean,
)
from relest.options import InputOptions

_TIMESTAMP = r"(?P<timestamp>\d{4}-\d\d-\d\dT[\d.-]*\d)"
_SAMPLES_FILENAME = re.compile(rf"samples_(?P<task>.+)_{_TIMESTAMP}\.jsonl(\.\w+)?")
_RESULTS_FILENAME = re.compile(rf".+_{_TIMESTAMP}\.json")  # results_*, or a custom name
_SIGNATURE_KEYS = {"doc_id", "doc", "filtered_resps"}
_HASH_KEYS = {"doc_hash", "prompt_hash", "target_hash"}
_NON_METRIC_KEYS = {*_SIGNATURE_KEYS, *_HASH_KEYS, "target", "arguments", "resps", "filter", "metrics"}


def _match_results_file(file: LocalFile, context: ReaderContext) -> re.Match[str] | None:
    """Other programs also write timestamped results, so a custom name needs a samples file beside it."""
    path = Path(file.name)
    match = _RESULTS_FILENAME.fullmatch(path.name)
    if not match or not file.matches_text_prefix(r'\s*\{\s*"results":\s*\{', context.options):
        return None
    has_samples = any(path.parent.glob(f"samples_*_{match['timestamp']}.jsonl*"))
    return match if has_samples or path.name.startswith("results_") else None


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return (
        _match_results_file(file, context) is not None
        or read_first_record(file, context).keys() >= _SIGNATURE_KEYS
    )


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog | None:
    options, filename = context.options, Path(file.name).name
    if match := _match_results_file(file, context):
        _validate_samples_files(file, match["timestamp"], context)
        return None
    match = _SAMPLES_FILENAME.fullmatch(filename)
    task, timestamp = (match["task"], match["timestamp"]) if match else (filename, None)
    summary = _load_summary(file, timestamp, context) if timestamp else {}
    model = str(summary.get("model_name") or "model")
    results = summary.get("results", {}).get(task, {})
    filters = list(dict.fromkeys(key.partition(",")[2] for key in results if "," in key))
    records, metrics = _read_samples(file, options, filters)

    sizes = summary.get("n-samples", {}).get(task, {})
    document_count = min(Counter(record["filter"] for record in records).values())
    if document_count < sizes.get("effective", 0):
        raise make_incomplete_run_error(
            file, f"it has {document_count:,} of {sizes['effective']:,} documents"
        )
    notes = describe_subset(task, document_count, sizes.get("original"))

    higher_is_better = summary.get("higher_is_better", {}).get(task, {})
    outcomes = [
        name
        for name in metrics
        if higher_is_better.get(name) is not False
        and are_unit_scores(_parse_score(record[name]) for record in records)
    ]
    if not outcomes and not (options.outcome or options.pred or options.where):
        raise InputError(
            f"{file.name} has no metric in [0, 1] where higher is better, only {format_list(metrics)}. "
            f"Select other tasks with {format_option('where', 'task=NAME')}."
        )
    default = outcomes[0] if outcomes else next(iter(metrics), "score")
    selected = find_selected_scorer(outcomes, default, options) if outcomes else None
    for record in records:
        verdicts = record.get(selected or "")
        record["verdict_count"] = len(verdicts) if isinstance(verdicts, list) and verdicts else 1
        record |= {name: _parse_score(record[name]) for name in metrics}
        record.update(task=task, model=model, run=timestamp)
    group_column = None
    if selected:
        notes += _verify_summary(file, options, records, selected, summary, task)
        group, group_notes = resolve_groups(file, context, summary, task, selected)
        notes += group_notes
        group_column = next(iter(group), None)
        for record in records:
            record |= group
    # A filter may yet exclude this task, so a requested metric that it lacks is not an error here.
    # The placeholder is an invalid outcome, which is reported only if its row is counted.
    placeholder = f"(task {task} has {', '.join(outcomes) or 'no score from 0 to 1'})"
    for name in set(options.outcome or (() if options.pred else [default])) - set(outcomes):
        if (options.threshold is None or not options.outcome) and ("." not in name or name in metrics):
            for record in records:
                record[name] = placeholder

    metadata = LogMetadata(
        default,
        task,
        (model,),
        id_column="doc_id",
        variant_columns=("filter", "run"),
        has_task_name=match is not None,
        other_outcomes=tuple(outcomes[1:]),
        group_column=group_column,
        weight_column="verdict_count" if any(record["verdict_count"] > 1 for record in records) else None,
        answer_column="answer_key",
    )
    description = "lm-evaluation-harness samples" + (f" of {quote_text(model)}" if summary else "")
    return ParsedLog(records, metadata, description, notes=notes, has_positional_ids=True)


def _read_samples(
    file: LocalFile, options: InputOptions, filters: list[str]
) -> tuple[list[Record], list[str]]:
    """Return the records and the metric names. `filters` holds the names in the summary, in its order."""
    requested_keys = get_requested_keys(options)
    records: list[Record] = []
    metrics: dict[str, None] = {}
    occurrences = Counter[object]()
    with open_json_stream(file, options) as stream:
        for row in stream.iter_records():
            document, target = row["doc"], row.get("target")
            choices = document.get("choices") if isinstance(document, dict) else None
            record = {
                "doc_id": row["doc_id"],
                "target": target,
                "answer_key": resolve_choice(target, choices),
                "doc": select_short_values(document),
                "content": _hash_document(document, target),
            }
            record |= {key: row[key] for key in (requested_keys & row.keys()) - {"filter"}}
            for name in row.get("metrics") or [key for key in row if key not in _NON_METRIC_KEYS]:
                record[name], metrics[name] = row[name], None
            if "filter" not in row:  # older versions write the documents once for each filter, in order
                occurrences[row["doc_id"]] += 1
            record["filter"] = row.get("filter", occurrences[row["doc_id"]])
            records.append(record)
    filter_count = max(occurrences.values(), default=0)
    if len(filters) != filter_count or filter_count == 1:
        filters = ["none"] if filter_count == 1 else [str(index + 1) for index in range(filter_count)]
    for record in records:
        if isinstance(record["filter"], int):
            record["filter"] = filters[record["filter"] - 1]
    fill_missing_keys(records)
    return records, list(metrics)


def _hash_document(document: Any, target: Any) -> str:
    """Hash a document's values, without their order or the target, which shuffling its choices changes."""
    values, pending = [], [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:
            values.append(str(value))
    if str(target) in values:
        values.remove(str(target))
    return hash_content(sorted(values))


def _parse_score(value: Any) -> Any:
    """Convert a list of booleans, one per instruction of a prompt, to the proportion that is true."""
    is_boolean_list = isinstance(value, list) and value and all(isinstance(item, bool) for item in value)
    return sum(value) / len(value) if is_boolean_list else value


def _verify_summary(
    file: LocalFile, options: InputOptions, records: list[Record], metric: str, summary: Record, task: str
) -> list[str]:
    """Compare the mean of `metric` under each filter with the results file."""
    conditions = options.where.get("task", ())
    selected_tasks = [condition.value for condition in conditions if condition.operator == "="]
    if task not in (selected_tasks or [task]) or Condition("task", "!=", task) in conditions:
        return []
    prefix, results = f"{metric},", summary.get("results", {}).get(task, {})
    declared = {key.removeprefix(prefix): value for key, value in results.items() if key.startswith(prefix)}
    entries = summary.get("configs", {}).get(task, {}).get("metric_list") or ()
    is_mean = all(
        entry.get("aggregation", "mean") == "mean" for entry in entries if entry["metric"] == metric
    )
    notes = []
    for name, value in declared.items():
        scored = [
            row for row in records if is_score(row[metric]) and (row["filter"] == name or len(declared) == 1)
        ]
        if scored:
            mean = fmean([row[metric] for row in scored], [row["verdict_count"] for row in scored])
            notes += verify_mean(
                file, options, metric, mean, value, custom_metric=None if is_mean else metric
            )
    return notes


def _load_summary(file: LocalFile, timestamp: str, context: ReaderContext) -> Record:
    """Load the run's results file from the directory of `file`; {} if it is not there."""
    directory = Path(file.name).parent
    if (directory, timestamp) not in context.cache:
        paths = sorted(directory.glob(f"*_{timestamp}.json"))
        summaries = (load_summary(path, context) for path in paths)
        context.cache[directory, timestamp] = next((entry for entry in summaries if "results" in entry), {})
    summary: Record = context.cache[directory, timestamp]
    return summary


def _validate_samples_files(results_file: LocalFile, timestamp: str, context: ReaderContext) -> None:
    """Require a samples file for each task of the run."""
    matches = (_SAMPLES_FILENAME.fullmatch(path.name) for path in Path(results_file.name).parent.iterdir())
    saved_tasks = {match["task"] for match in matches if match and match["timestamp"] == timestamp}
    if not saved_tasks:
        raise InputError(f"{results_file.name} has only averages. Run lm-eval with its log_samples option.")
    tasks = _load_summary(results_file, timestamp, context).get("n-samples", {}).keys()
    missing_tasks = sorted(tasks - saved_tasks)
    if missing_tasks:
        reason = f"its directory has no samples of {format_list(missing_tasks)}"
        raise make_incomplete_run_error(results_file, reason)


LM_EVAL_FORMAT = create_log_format("lm-evaluation-harness", _is_log, _parse_log)
