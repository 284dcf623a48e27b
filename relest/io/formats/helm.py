"""HELM's per_instance_stats.json: the statistics of each instance, perturbation and training trial."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from relest.exceptions import InputError, format_list, format_option
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import ParsedLog, create_log_format, fill_missing_keys, load_summary
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record, open_json_stream, read_first_record
from relest.io.formats.log_summary import average_groups, find_selected_scorer, is_score, verify_mean

# The file names no main metric. HELM's schemas use these, of which the earlier are the more task-specific.
_MAIN_METRICS = (
    "chain_of_thought_correctness",
    "ifeval_strict_accuracy",
    "math_equiv_chain_of_thought",
    "math_equiv",
    "final_number_exact_match",
    "f1_score",
    "exact_match",
    "quasi_exact_match",
)
_UNPERTURBED = "original"


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return read_first_record(file, context).keys() >= {"instance_id", "train_trial_index", "stats"}


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    options = context.options
    task = re.sub(r"[,:_]?model(_deployment)?=[^,]*", "", Path(file.name).absolute().parent.name)
    with open_json_stream(file, options) as stream:
        records, metrics = _build_records(stream.iter_records(), task)
    outcomes = [name for name in _MAIN_METRICS if name in metrics]
    if not outcomes and not options.outcome:
        raise InputError(
            f"{file.name} names no main metric. Select one of {format_list(metrics, 40)} with "
            f"{format_option('outcome')}."
        )
    default = outcomes[0] if outcomes else ""
    if scorer := find_selected_scorer(metrics, default, options):
        _verify_summary(file, context, records, scorer)
    metadata = LogMetadata(
        default,
        task,
        has_trials=len({record["train_trial_index"] for record in records}) > 1,
        variant_columns=("split", "perturbation"),
        other_outcomes=tuple(outcomes[1:]),
    )
    return ParsedLog(records, metadata, "HELM's per-instance statistics")


def _build_records(entries: Iterable[Record], task: str) -> tuple[list[Record], list[str]]:
    """Return the records and the metric names. HELM writes an entry for each class of metrics."""
    records: dict[tuple[str, int, str], Record] = {}
    metrics: dict[str, None] = {}
    for entry in entries:
        perturbation = ",".join(map(str, (entry.get("perturbation") or {}).values())) or _UNPERTURBED
        key = entry["instance_id"], entry["train_trial_index"], perturbation
        record = records.setdefault(
            key, dict(zip(("id", "train_trial_index", "perturbation"), key, strict=True), task=task)
        )
        for stat in entry["stats"]:
            name = stat["name"]
            metrics[name["name"]] = None
            record |= {name["name"]: stat.get("mean"), "split": name.get("split") or "test"}
            record["sub_split"] = name.get("sub_split")
    # The first record's split and perturbation are suggested first.
    ordered = sorted(
        records.values(),
        key=lambda record: (
            record.setdefault("split", "test") != "test",
            record["perturbation"] != _UNPERTURBED,
        ),
    )
    fill_missing_keys(ordered)
    return ordered, list(metrics)


def _verify_summary(file: LocalFile, context: ReaderContext, records: list[Record], scorer: str) -> None:
    """Compare with stats.json, whose statistic is the mean over trials of the mean over instances."""
    for stat in load_summary(Path(file.name).with_name("stats.json"), context):
        name = stat.get("name", {})
        if name.get("name") != scorer or name.get("perturbation"):
            continue
        means = average_groups(
            (record["train_trial_index"], record[scorer])
            for record in records
            if (record["split"], record["sub_split"]) == (name.get("split"), name.get("sub_split"))
            and record["perturbation"] == _UNPERTURBED
            and is_score(record[scorer])
        )
        if means:
            verify_mean(file, context.options, scorer, fmean(means.values()), stat.get("mean"))


HELM_FORMAT = create_log_format("HELM", _is_log, _parse_log)
