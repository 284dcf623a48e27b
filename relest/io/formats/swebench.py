"""SWE-bench's reports: of a run, with a list of instance ids for each status, or of single instances."""

from relest.exceptions import InputError
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import ParsedLog, create_log_format, get_drop_error
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record, open_json_stream, read_first_record
from relest.io.formats.log_summary import parse_item_count, verify_count

# In order of precedence. An instance that was never graded has a missing outcome.
_OUTCOMES = {"error": None, "incomplete": None, "empty_patch": False, "unresolved": False, "resolved": True}
_LEADERBOARD_KEYS = {"resolved", "no_generation", "no_logs"}


def _is_instance_report(report: Record) -> bool:
    return bool(report) and all(
        isinstance(value, dict) and value.keys() >= {"resolved", "patch_exists"} for value in report.values()
    )


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    report = read_first_record(file, context)
    is_run_report = report.keys() >= {"total_instances", "resolved_ids"}
    return is_run_report or report.keys() >= _LEADERBOARD_KEYS or _is_instance_report(report)


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    with open_json_stream(file, context.options) as stream:
        reports = list(stream.iter_records())
    if all(map(_is_instance_report, reports)):
        records = [
            _build_record(instance_id, ("unresolved", "resolved")[instance["resolved"]])
            for report in reports
            for instance_id, instance in report.items()
        ]
        omission = "SWE-bench writes no instance report after an error or an empty patch"
        metadata = LogMetadata("resolved", gate_error=f"{omission}. Gate on the report of the whole run.")
        return ParsedLog(records, metadata, "SWE-bench instance reports", notes=[f"{omission}."])
    if len(reports) > 1:
        raise InputError(
            f"{file.name} contains {len(reports):,} SWE-bench run reports. Pass one in each file."
        )
    report = reports[0]
    if "total_instances" not in report:
        raise InputError(
            f"{file.name} is a SWE-bench leaderboard file, which omits the number of instances. Pass the "
            "run's report, or the resolved count and the dataset size as numbers."
        )
    statuses: dict[str, str] = {}
    for status in _OUTCOMES:
        for instance_id in report.get(f"{status}_ids", ()):
            statuses.setdefault(instance_id, status)
    resolved_count = sum(status == "resolved" for status in statuses.values())
    verify_count(file, "resolved instances", resolved_count, report.get("resolved_instances"))
    item_count = parse_item_count(file, report, "total_instances")
    # Early versions do not list the instances without a prediction.
    for index in range(len(statuses), item_count):
        statuses[f"(unlisted {index + 1})"] = "incomplete"
    verify_count(file, "instances", len(statuses), item_count)
    records = [_build_record(*entry) for entry in sorted(statuses.items())]
    submitted_count = sum(record["submitted"] for record in records)
    notes = [f"{submitted_count:,} of the dataset's {len(records):,} instances were submitted."]
    gate_error = get_drop_error(context.options, "errors and unsubmitted instances", "submitted=true")
    metadata = LogMetadata("resolved", gate_error=gate_error)
    is_complete = submitted_count == len(records)
    return ParsedLog(records, metadata, "a SWE-bench run report", notes=[] if is_complete else notes)


def _build_record(instance_id: str, status: str) -> Record:
    return {
        "id": instance_id,
        "resolved": _OUTCOMES[status],
        "status": status,
        "submitted": status != "incomplete",
        "repository": instance_id.rpartition("-")[0],
    }


SWEBENCH_FORMAT = create_log_format("SWE-bench", _is_log, _parse_log)
