"""promptfoo's results, as JSON or JSON Lines: one record per test, provider, prompt and repeat."""

import math
from collections.abc import Iterable
from typing import Any

from relest.exceptions import format_count, format_option
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import (
    MAX_TEXT_LENGTH,
    ParsedLog,
    create_log_format,
    fill_missing_keys,
    get_requested_keys,
    make_incomplete_run_error,
    select_short_values,
)
from relest.io.formats.files import LocalFile
from relest.io.formats.item_identity import hash_content
from relest.io.formats.json_records import JsonStream, Record, open_json_stream, read_first_record
from relest.io.formats.log_summary import verify_count

_DOCUMENT_SIGNATURE = r'\s*\{\s*("evalId":[^,]*,\s*)?"results":\s*\{\s*"version":\s*\d'
_SIGNATURE_KEYS = {"promptIdx", "testIdx", "success", "provider"}
_COMPARISON_ASSERTIONS = {"select-best", "max-score"}  # older versions omit their verdicts from the totals
_FAILURE_REASON_ERROR = 2  # the call failed, as opposed to an assertion


def _is_document(file: LocalFile, context: ReaderContext) -> bool:
    return file.matches_text_prefix(_DOCUMENT_SIGNATURE, context.options) and not context.options.records


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return _is_document(file, context) or read_first_record(file, context).keys() >= _SIGNATURE_KEYS


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    requested_keys = get_requested_keys(context.options)
    with open_json_stream(file, context.options) as stream:
        if _is_document(file, context):
            records, header = _read_document(stream, requested_keys)
        else:
            records, header = _build_records(stream.iter_records(), requested_keys), {}
    _merge_repeat_ids(records)
    notes = _verify_summary(file, records, header) if records else []
    model_names = _build_model_names(records)
    for record in records:
        record["model"] = model_names[record["promptIdx"]]
    has_trials = len({(record["model"], record["id"]) for record in records}) < len(records)
    metadata = LogMetadata(
        "success", models=tuple(model_names.values()), has_trials=has_trials, pools_trials=True
    )
    description = f"promptfoo's results for {format_count(len(model_names), 'model')}"
    return ParsedLog(records, metadata, description, notes=notes, has_positional_ids=True)


def _read_document(stream: JsonStream, requested_keys: set[str]) -> tuple[list[Record], Record]:
    """Return the records, and the other members of the document and of its `results`."""
    records: list[Record] = []
    header: Record = {}
    for key in stream.iter_keys():
        for nested_key in stream.iter_keys() if key == "results" else [key]:
            if nested_key == "results":
                records = _build_records(stream.iter_array(), requested_keys)
            else:
                header[nested_key] = stream.read_value()
    return records, header


def _verify_summary(file: LocalFile, records: list[Record], header: Record) -> list[str]:
    """Compare the records with the run's configuration and with its totals. Return notes."""
    hint = f"If the tests were filtered intentionally, pass {format_option('records', 'results.results')}."
    config, stats = header.get("config") or {}, header.get("stats") or {}
    tests = [test for test in _as_list(config.get("tests")) if isinstance(test, dict)]
    # A list of strings makes one test for each element, unless that is disabled and the rows have the list.
    traits = {trait for record in records for trait in record.pop("traits")}
    expands_lists = "list variable" not in traits
    default_test = config.get("defaultTest") if isinstance(config.get("defaultTest"), dict) else {}

    def count_expansions(test: Record) -> int:
        variables = _get_variables(default_test) | _get_variables(test)
        return math.prod(len(value) for value in variables.values() if expands_lists and _is_text_list(value))

    repeat_count = (header.get("runtimeOptions") or {}).get("repeat")
    if repeat_count:
        noun, count = "test runs", len({record["testIdx"] for record in records})
        repeats = ((test.get("options") or {}).get("repeat") or repeat_count for test in tests)
        expected_count = sum(count_expansions(test) * n for test, n in zip(tests, repeats, strict=True))
    else:
        noun, count = "tests", len({record["id"] for record in records})
        expected_count = sum(map(count_expansions, {hash_content(test): test for test in tests}.values()))
    if count < expected_count:
        raise make_incomplete_run_error(file, f"it has {count:,} of {expected_count:,} {noun}", hint)
    result_count = sum(stats.get(name) or 0 for name in ("successes", "failures", "errors"))
    if len(records) < result_count:
        raise make_incomplete_run_error(file, f"it has {len(records):,} of {result_count:,} results", hint)
    success_count = sum(record["success"] is True for record in records)
    if traits & _COMPARISON_ASSERTIONS and stats.get("successes") not in (None, success_count):
        return ["promptfoo's totals differ, because they precede its select-best and max-score assertions."]
    verify_count(file, "successes", success_count, stats.get("successes"), hint)
    return []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _get_variables(test: Any) -> Record:
    """A configured test may name a file instead of its variables. promptfoo's own start with __."""
    variables = test.get("vars") if isinstance(test.get("vars"), dict) else {}
    return {key: value for key, value in variables.items() if not key.startswith("__")}


def _build_records(rows: Iterable[Record], requested_keys: set[str]) -> list[Record]:
    records = [_build_record(row, requested_keys) for row in rows]
    fill_missing_keys(records)
    return sorted(records, key=lambda record: record["testIdx"])


def _build_record(row: Record, requested_keys: set[str]) -> Record:
    test = row.get("testCase") or {}
    variables = _get_variables(test)
    scores = {**_average_named_scores(row), "score": row.get("score"), "success": row["success"]}
    return {
        **(dict.fromkeys(scores) if row.get("failureReason") == _FAILURE_REASON_ERROR else scores),
        "provider": select_short_values(row["provider"]),
        "prompt": {"label": str((row.get("prompt") or {}).get("label", ""))[:MAX_TEXT_LENGTH]},
        "vars": select_short_values(variables),
        "metadata": select_short_values(row.get("metadata") or test.get("metadata")),
        "description": test.get("description"),
        **{key: row[key] for key in requested_keys & (row.keys() - scores.keys())},
        "id": row.get("repeatGroupId") or row["testIdx"],  # row["id"] differs for every row
        "expected": hash_content(variables),  # paired runs must agree on this column
        "testIdx": row["testIdx"],
        "promptIdx": row["promptIdx"],
        "content": hash_content(variables or [test.get("assert"), test.get("description")]),
        # The rest of a test's metadata, such as a conversation's id, may differ between its repeats.
        "test": hash_content(test | {"vars": variables, "metadata": None}),
        "traits": {
            *("list variable" for value in variables.values() if _is_text_list(value)),
            *(assertion.get("type") for assertion in _as_list(test.get("assert"))),
        },
    }


def _average_named_scores(row: Record) -> Record:
    """Versions without namedScoreWeights store the sum of the assertions that share a metric name."""
    scores, grading = dict(row.get("namedScores") or {}), row.get("gradingResult") or {}
    for name in () if grading.get("namedScoreWeights") else scores:
        terms = [
            result.get("score") or 0
            for result in grading.get("componentResults") or ()
            if (result.get("assertion") or {}).get("metric") == name
        ]
        if terms and math.isclose(sum(terms), scores[name] or 0):
            scores[name] = sum(terms) / len(terms)
    return scores


def _merge_repeat_ids(records: list[Record]) -> None:
    """Give identical tests one id, in place. Older versions number each repeat as a separate test."""
    first_indices: dict[str, int] = {}
    for record in records:
        test_hash = record.pop("test")
        if record["id"] == record["testIdx"]:
            record["id"] = first_indices.setdefault(test_hash, record["testIdx"])


def _build_model_names(records: list[Record]) -> dict[int, str]:
    """Map each promptIdx, which identifies a provider with a prompt, to a unique name."""
    records_by_index = {record["promptIdx"]: record for record in records}
    has_several_prompts = len({record["prompt"].get("label") for record in records_by_index.values()}) > 1
    names = {}
    for index, record in records_by_index.items():
        provider = record["provider"].get("label") or record["provider"].get("id")
        prompt = " ".join(str(record["prompt"].get("label")).split())[:40]
        names[index] = f"{provider} / {prompt}" if has_several_prompts else str(provider)
    if len(set(names.values())) < len(names):
        return {index: f"{name} #{index + 1}" for index, name in names.items()}
    return names


PROMPTFOO_FORMAT = create_log_format("promptfoo", _is_log, _parse_log)
