"""The interface of a file format: it receives a `ReaderContext`, and returns shards that SQL can scan."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from relest.exceptions import InputError
from relest.io.column_profile import TableSample
from relest.io.formats.files import LocalFile
from relest.io.formats.item_identity import ItemRegistry
from relest.io.prediction_columns import RequiredRoles
from relest.io.workspace import Workspace
from relest.options import InputOptions

SPECULATION_FAILURE = "the speculative scan met an ambiguous row"

Grid = Iterator[tuple[list[str], int]]  # non-empty rows, each with its line number


@dataclass(frozen=True)
class ScanRequest:
    """What the backend needs from a scan.

    A speculative scan may assume that all rows resemble the sampled ones. If one does not, it must fail, with
    a conversion error or with SPECULATION_FAILURE, and the backend retries the query without speculation.
    """

    columns: Sequence[str]
    keep_blank_rows: bool = False
    numeric_column: str | None = None  # a column of digits to parse as DOUBLE; in speculative scans only
    is_speculative: bool = False


class Layout(ABC):
    """Generates the SQL that scans a table. Shards with equal layouts are scanned in one call."""

    columns: TableSample
    quotes_all_text = False  # so a quoted "NA" is text
    has_unlisted_columns = False  # later rows may have columns that `columns` lacks

    @abstractmethod
    def build_scan_sql(self, sources: Sequence[str], request: ScanRequest) -> str:
        """Return the SQL that follows FROM. `sources` holds each shard's `source_sql`."""

    @abstractmethod
    def build_value_sql(self, column: str) -> str:
        """Return SQL for a column as text or in its native type. A missing value is NULL or empty."""

    def build_raw_sql(self, column: str) -> str:
        """Return SQL for the `numeric_column` of the scan."""
        return self.build_value_sql(column)

    def build_number_sql(self, column: str) -> str:
        """Return SQL for a column as DOUBLE. A non-numeric value is NULL."""
        return f"try_cast({self.build_value_sql(column)} AS DOUBLE)"

    def build_score_sql(self, column: str) -> str:
        """Like `build_number_sql`, but a FLOAT may keep its type, because converting each row is slow."""
        return self.build_number_sql(column)

    def build_is_blank_sql(self, request: ScanRequest) -> str:
        """Return SQL that tests whether every column of a row is empty."""
        return "false"

    def infer_id_type(self, column: str) -> Literal["integer", "digits", "text"]:
        """Return "digits" for a text column whose sampled values are all small integers."""
        return "text"

    @property
    def header_line_count(self) -> int | None:
        """The lines above the rows in the scanned file, or None unless its rows are LF-terminated lines."""
        return None

    def has_multiline_rows(self, lines: Sequence[bytes]) -> bool:
        """Return whether any of these lines of the scanned file is only part of a row."""
        return False

    def translate_error(self, message: str, shard: "Shard") -> InputError:
        """Convert DuckDB's error message for the user."""
        return shard.make_error(f"cannot be read: {message.splitlines()[0]}")


@dataclass(frozen=True)
class LogMetadata:
    """What an evaluation tool's log states about its rows, which may have the columns task and model."""

    outcome_column: str  # the primary score of the tool's summary
    task: str = ""
    models: tuple[str, ...] = ()
    has_trials: bool = False
    id_column: str = "id"
    variant_columns: tuple[str, ...] = ()  # whose values are other runs or gradings of the same task
    has_task_name: bool = False  # the tool names the task; otherwise it is named after the file
    pools_trials: bool = False  # the tool weights every trial equally, instead of every item
    other_outcomes: tuple[str, ...] = ()  # further scores in [0, 1], which `outcome_column` does not imply
    reduction: str = ""  # how each row combines the trials of its item, such as "'max' of 3 epochs"
    cluster_column: str | None = None
    group_column: str | None = None  # the tool's summary is the unweighted mean over its values
    weight_column: str | None = None
    answer_column: str | None = None  # on which paired items must agree, in place of the target
    gate_error: str = ""  # why the rows cannot support a gate, such as failures that leave no trace


@dataclass(frozen=True)
class Shard:
    """One file, or one in-memory table, ready to be scanned."""

    name: str
    source_sql: str
    layout: Layout
    estimated_row_count: int
    max_row_count: int
    path: str = ""  # as it appears in DuckDB's errors
    skipped_line_count: int = 0
    notes: tuple[str, ...] = ()
    partition: Mapping[str, str] = field(default_factory=dict)  # columns from key=value directory names
    log: LogMetadata | None = None
    read_grid: Callable[[], Grid] | None = None
    applied_options: frozenset[str] = frozenset()  # the file options that took effect in reading it
    # Returns the same rows behind a slower, more tolerant scan. The backend calls it if a query fails.
    open_fallback: Callable[[], "Shard"] | None = None

    def with_applied_options(self, *names: str) -> Self:
        """Return a copy whose `applied_options` include `names`."""
        return replace(self, applied_options=self.applied_options.union(names))

    def is_named_in(self, error_message: str) -> bool:
        """Return whether DuckDB's message refers to this shard's file."""
        return bool(self.path) and self.path in error_message

    def make_error(self, message: str) -> InputError:
        """Return an error whose message starts with the shard's name."""
        return InputError(f"{self.name}: {message}")


def translate_scan_error(message: str, shards: Sequence[Shard]) -> InputError:
    """Convert DuckDB's message with the layout of the shard that it names, or else of the first shard."""
    named_shards = [shard for shard in shards if shard.is_named_in(message)]
    shard = max(named_shards, key=lambda shard: len(shard.path), default=shards[0])
    return shard.layout.translate_error(message, shard)


@dataclass(frozen=True)
class ReaderContext:
    """What a format needs to open the files of one input."""

    options: InputOptions
    required_roles: RequiredRoles
    workspace: Workspace
    file_count: int
    open_file: Callable[[LocalFile, "ReaderContext"], list[Shard]]  # for a copy in another format
    is_copy: bool = False  # the file holds records that were extracted from another
    cache: dict[Any, Any] = field(default_factory=dict)  # shared by the files of the input
    item_registry: ItemRegistry = field(default_factory=ItemRegistry)  # shared by all inputs


@dataclass(frozen=True)
class Format:
    """An entry of `registry.FORMATS`."""

    name: str
    matches: Callable[[LocalFile, ReaderContext], bool]
    open_shards: Callable[[LocalFile, ReaderContext], list[Shard]]
