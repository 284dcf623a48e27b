"""JUnit XML, as pytest, Jest, Maven and most other test runners write it: one record per test case."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from relest.exceptions import InputError, quote_text
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import (
    ParsedLog,
    create_log_format,
    fill_missing_keys,
    get_drop_error,
    select_short_values,
)
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record
from relest.io.formats.log_summary import verify_count

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_SIGNATURE = r"\s*(<\?[^>]*>\s*|<!--((?!-->).)*-->\s*)*<(!DOCTYPE\s+)?testsuites?[\s>/]"
_REPEAT_SUFFIX = re.compile(r"([\[-])(\d{1,9})-(\d{1,9})]$")
_OUTCOMES = {"failure": False, "error": False, "skipped": None, "passed": True}  # in order of precedence
# Some runners state the status only in an attribute. "run" and "completed" say nothing about the outcome.
_STATUS_BY_ATTRIBUTE = {
    **dict.fromkeys(["fail", "failed", "failure"], "failure"),
    "error": "error",
    **dict.fromkeys(["skipped", "notrun", "disabled", "suppressed", "pending", "ignored"], "skipped"),
}


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return file.matches_text_prefix(_SIGNATURE, context.options)


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog | None:
    from defusedxml import DefusedXmlException, ElementTree  # other formats must not pay for the import

    records, suites, listed_counts = [], [""], Counter[str]()
    try:
        with file.path.open("rb") as stream:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "end" and element.tag in ("testsuite", "testcase"):
                    _reject_suite_error(element, file)
                if element.tag == "testsuite":
                    suites = [*suites, element.get("name", "")] if event == "start" else suites[:-1]
                elif event == "end" and element.tag == "testcase":
                    statuses = _list_statuses(element)
                    listed_counts.update(statuses)
                    records.append(_build_record(element, statuses, suites[-1]))
                    element.clear()
        root = element  # the last element to end
        declared = {name: _sum_attribute(root, name) for name in ("tests", "failures", "errors", "skipped")}
    except InputError:  # a ValueError that needs no translation
        raise
    except DefusedXmlException:
        raise InputError(f"{file.name} declares XML entities, which relest does not expand.") from None
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"{file.name} is not valid JUnit XML: {error}.") from None
    # A case may have several failure elements, so only a shortfall shows that cases were omitted.
    unsuccessful_count = declared["failures"] + declared["errors"] + declared["skipped"]
    if listed_counts.total() < unsuccessful_count:
        verify_count(file, "failures, errors and skips", listed_counts.total(), unsuccessful_count)
    if not records and context.file_count > 1:
        return None
    notes = []
    if len(records) < declared["tests"]:
        notes.append(
            f"{file.name} declares {declared['tests']:,} tests and lists {len(records):,}. The others "
            "passed and are not counted; pytest declares subtests without listing them."
        )
    _merge_repeat_ids(records)
    fill_missing_keys(records)
    has_trials = len({record["id"] for record in records}) < len(records)
    gate_error = get_drop_error(context.options, "skipped tests", "skipped=false")
    metadata = LogMetadata("passed", has_trials=has_trials, pools_trials=True, gate_error=gate_error)
    return ParsedLog(records, metadata, "a JUnit XML report", is_text=False, notes=notes)


def _reject_suite_error(element: "Element", file: LocalFile) -> None:
    """An error of a whole suite, or of pytest's collection of a module, stands for an unknown test count."""
    for error in element.iterfind("error"):
        if element.tag == "testsuite" or error.get("message") == "collection failure":
            raise InputError(
                f"{file.name} is an unfinished run: the tests of {quote_text(element.get('name', ''))} could "
                "not be loaded. Fix that error, and rerun the tests."
            )


def _merge_repeat_ids(records: list[Record]) -> None:
    """Give one id to the N repeats of a test, which pytest-repeat names [1-N] to [N-N]."""
    repeats: dict[tuple[str, int], dict[int, Record]] = {}
    for record in records:
        if match := _REPEAT_SUFFIX.search(record["id"]):
            test_id = record["id"][: match.start()] + ("" if match[1] == "[" else "]")
            repeats.setdefault((test_id, int(match[3])), {})[int(match[2])] = record
    for (test_id, repeat_count), records_by_step in repeats.items():
        if len(records_by_step) == repeat_count == max(records_by_step):
            for record in records_by_step.values():
                record["id"] = test_id


def _list_statuses(case: "Element") -> list[str]:
    """Return a status for each child that reports one, or else for an attribute that does."""
    attributes = (case.get(name, "").lower() for name in ("status", "result"))
    statuses = [_STATUS_BY_ATTRIBUTE[value] for value in attributes if value in _STATUS_BY_ATTRIBUTE]
    return [child.tag for child in case if child.tag in _OUTCOMES] or statuses[:1]


def _build_record(case: "Element", statuses: list[str], suite: str) -> Record:
    status = next((status for status in _OUTCOMES if status in statuses), "passed")
    classname, name = case.get("classname", suite), case.attrib["name"]
    properties = {child.get("name"): child.get("value") for child in case.iterfind("properties/property")}
    return {
        "id": f"{classname}::{name}",
        "passed": _OUTCOMES[status],
        "status": status,
        "skipped": status == "skipped",
        "suite": suite,
        "classname": classname,
        "function": re.sub(r"(?s)\[.*", "", name),  # without pytest's parameters
        "properties": select_short_values(properties),
    }


def _sum_attribute(element: "Element", name: str) -> int:
    """Return the count that `element` declares, or else the sum over its suites."""
    if value := element.get(name):
        return int(value)
    return sum(_sum_attribute(suite, name) for suite in element.iterfind("testsuite"))


JUNIT_FORMAT = create_log_format("JUnit", _is_log, _parse_log)
