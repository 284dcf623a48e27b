"""The common part of evaluation log formats.

A log format is one module with a detector, a parser that returns a `ParsedLog`, and a call of
`create_log_format`, whose result is listed in `registry.FORMATS`. See deepeval.py for a short example.
A record's optional key "content" is a hash of its item, by which the items of several inputs are matched.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relest.exceptions import InputError, format_count, format_option
from relest.io.formats.base import Format, LogMetadata, ReaderContext, Shard
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record, open_json_records, write_json_records
from relest.options import InputOptions

MAX_TEXT_LENGTH = 200  # of a value that is kept only for slicing or pairing


@dataclass(frozen=True)
class ParsedLog:
    records: Sequence[Record]  # one per trial of an item; the first ones define the columns
    metadata: LogMetadata
    description: str  # a noun phrase for messages, such as "a deepeval test run"
    is_text: bool = True  # the file was decoded with `options.encoding`
    notes: Sequence[str] = ()
    has_positional_ids: bool = False  # an item's id may change when another is inserted


def create_log_format(
    tool_name: str,
    matches: Callable[[LocalFile, ReaderContext], bool],
    parse_log: Callable[[LocalFile, ReaderContext], ParsedLog | None],
) -> Format:
    """Create the format that reads the records from `parse_log` as JSON records.

    `parse_log` returns None for a file of the tool that has no items, such as a run summary. It need not
    validate the log's structure: a missing key or a wrong type is reported as a malformed log.
    """

    def open_shards(file: LocalFile, context: ReaderContext) -> list[Shard]:
        try:
            log = parse_log(file, context)
        except (KeyError, IndexError, TypeError, AttributeError, ArithmeticError, RecursionError):
            raise make_malformed_log_error(file, tool_name) from None
        if log is None:
            return []
        if not log.records:
            raise InputError(f"{file.name} is {log.description}, but contains no samples.")
        notes = (f"Read {log.description}.", *log.notes, *_align_ids(log, file, context))
        (shard,) = open_json_records(*write_json_records(log.records, file, context))
        shard = replace(shard, log=log.metadata, estimated_row_count=len(log.records), notes=notes)
        return [shard.with_applied_options("encoding") if log.is_text else shard]

    return Format(tool_name, matches, open_shards)


def _align_ids(log: ParsedLog, file: LocalFile, context: ReaderContext) -> list[str]:
    """Give each record, in place, the id that its content has in an earlier input. Return notes."""
    id_column = log.metadata.id_column
    contents = {record[id_column]: record.pop("content") for record in log.records if "content" in record}
    if context.options.id:  # the user states which column identifies the items
        return []
    task = log.metadata.task if log.metadata.has_task_name else ""
    new_ids = context.item_registry.align_ids(task, contents, are_positional=log.has_positional_ids)
    if not new_ids:
        return []
    for record in log.records:
        record[id_column] = str(new_ids.get(record[id_column], record[id_column]))
    return [
        f"Items are matched by content, which changes {format_count(len(new_ids), 'id')} of {file.name}. "
        f"{format_option('id', id_column)} matches them by id."
    ]


def load_summary(path: Path, context: ReaderContext) -> Any:
    """Load a JSON file that a tool writes beside its log; {} if it is not there."""
    if path not in context.cache:
        try:
            context.cache[path] = json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError:
            raise InputError(f"{path} is not valid JSON, so the run cannot be verified against it.") from None
    return context.cache[path]


def select_short_values(metadata: Any) -> Record:
    """Keep the numbers and short strings of a mapping. A log may store a whole document per sample."""
    if not isinstance(metadata, Mapping):
        return {}
    return {
        key: value
        for key, value in metadata.items()
        if isinstance(value, int | float) or (isinstance(value, str) and len(value) <= MAX_TEXT_LENGTH)
    }


def get_requested_keys(options: InputOptions) -> set[str]:
    """Return the top-level keys of the columns that `options` name, which a parser must keep in full."""
    names = [*filter(None, (options.truth, options.id, options.cluster, options.weight, options.model))]
    names += filter(None, [options.average_over])
    names += [*options.pred, *options.outcome, *options.where, *options.judge, *options.score]
    names += [name.strip() for crossed_names in options.by for name in crossed_names.split(",")]
    return {name.replace("[", ".").partition(".")[0] for name in names}


def fill_missing_keys(records: Sequence[Record]) -> None:
    """Give all `records` the same keys, in place, with None where a failed call has no score."""
    defaults = {key: None for record in records for key in record}
    for record in records:
        if len(record) < len(defaults):
            record.update(defaults | record)


def get_drop_error(options: InputOptions, noun: str, condition: str) -> str:
    """Return the `gate_error` for dropping ungraded items, which `noun` names and `condition` filters out."""
    if options.missing != "drop":
        return ""
    return (
        f"{format_option('missing', 'drop')} would let {noun} help a gate to pass. To gate on a subset that "
        f"was chosen in advance, pass {format_option('where', condition)} instead."
    )


def make_incomplete_run_error(file: LocalFile, reason: str, hint: str = "") -> InputError:
    """Return the error for a run that did not finish. `hint` is a further sentence."""
    return InputError(
        f"{file.name} is an unfinished run: {reason}. The missing items may be the hardest, so finish or "
        f"repeat the run. {hint}".rstrip()
    )


def make_malformed_log_error(file: LocalFile, tool_name: str) -> InputError:
    """Return the error for a log that was detected but cannot be parsed."""
    return InputError(
        f"{file.name} starts like a log of {tool_name}, but is corrupt or of an unknown version."
    )
