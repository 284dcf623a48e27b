"""The DuckDB session of one load, and SQL quoting."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relest.exceptions import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

# Displays a long step, given its name and a function that returns the completed proportion (None if unknown).
ProgressReporter = Callable[[str, Callable[[], float | None]], AbstractContextManager[object]]

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",  # no spilling until `reserve_resources` enables it
    "threads": 1,
    "async_threads": 0,  # they serve remote files, and each reserves 72 MB of address space
    # A join holds its right side in memory. DuckDB underestimates CSV files, and would swap the sides.
    "disabled_optimizers": "join_order,build_side_probe_side",
    "pandas_analyze_sample": 0,  # read object arrays as text
}
_SINGLE_THREAD_MAX_ROWS = 50_000  # scanning these takes less time than starting a second thread

# Starting DuckDB takes longer than counting a thousand labels, so small loads reuse an instance.
# An idle instance holds no threads, files or data.
_idle_instances: list["DuckDBPyConnection"] = []


class ScanError(Exception):
    """DuckDB could not scan a file. `Layout.translate_error` converts the message for the user."""


def quote_literal(text: str) -> str:
    """Return a SQL expression for `text`. Bound parameters would make DuckDB import pandas, which is slow."""
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def quote_literals(texts: Iterable[str]) -> str:
    """Return comma-separated SQL expressions for `texts`."""
    return ", ".join(map(quote_literal, texts))


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _get_resource_limits() -> tuple[int, str]:
    """Return DuckDB's thread count, and the memory limit above which it spills to disk."""
    if sys.platform != "linux":
        return min(os.cpu_count() or 1, 8), "50%"
    import resource

    core_count, address_space = len(os.sched_getaffinity(0)), resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space > 0:  # under `ulimit -v`, the unused reservations of libraries and threads count too
        return min(core_count, 2), f"{address_space // 4}B"
    return min(core_count, 8), "50%"


class Database:
    """A DuckDB session whose failures raise ScanError, InputError or KeyboardInterrupt."""

    def __init__(self, create_temp_path: Callable[[], Path], reporter: ProgressReporter | None) -> None:
        import duckdb  # slow to import, and the CLI imports this module at start-up

        self._create_temp_path, self._reporter = create_temp_path, reporter
        self._table_names = (f"t{number}" for number in count())
        self._is_reusable, self._has_resources = True, False
        try:
            self._instance = _idle_instances.pop()
        except IndexError:
            self._instance = duckdb.connect(config=_SETTINGS)
        self._session = self._instance.cursor()  # closing it drops its temporary tables
        self.execute(f"SET enable_progress_bar = {bool(reporter)}; SET enable_progress_bar_print = false")

    def close(self) -> None:
        """End the session, and keep the instance for reuse if it is in its initial state."""
        self._session.interrupt()
        self._session.close()
        if self._is_reusable:
            _idle_instances.append(self._instance)
        else:
            self._instance.close()

    def reserve_resources(self, row_count: int) -> None:
        """Enable threads, a memory limit and spilling if `row_count` is large."""
        if row_count > _SINGLE_THREAD_MAX_ROWS and not self._has_resources:
            self._is_reusable, self._has_resources = False, True
            thread_count, memory_limit = _get_resource_limits()
            self.execute(
                f"SET threads = {thread_count}; SET memory_limit = '{memory_limit}'; "
                f"SET temp_directory = {quote_literal(str(self._create_temp_path()))}"
            )

    def register_table(self, data: Any) -> str:
        """Expose a dataframe or a dict of arrays as a table, and return the table's name."""
        name = next(self._table_names)
        with self._translate_errors():
            self._session.register(name, data)
        return name

    def describe_query(self, query: str) -> "DuckDBPyRelation":
        """Return the unexecuted relation, for its column names and types."""
        with self._translate_errors():
            return self._session.sql(query)

    def execute(self, sql: str) -> "DuckDBPyConnection":
        """Run one or more statements."""
        with self._translate_errors():
            return self._session.execute(sql)

    def fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        """Return all result rows."""
        with self._translate_errors():
            return self.execute(query).fetchall()

    def stream_rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Yield the result rows, holding one batch in memory."""
        with self._translate_errors():
            result = self.execute(query)
            while batch := result.fetchmany(50_000):
                yield from batch

    def fetch_arrays(self, query: str) -> dict[str, Any]:
        """Return the result as a NumPy array for each column."""
        with self._translate_errors():
            return self.execute(query).fetchnumpy()

    def materialize_query(self, query: str) -> str:
        """Run a long query into a temporary table, with progress, and return the table's name."""
        name = next(self._table_names)
        with self._reporter("Counting", self._get_progress) if self._reporter else nullcontext():
            self.execute(f"CREATE TEMP TABLE {name} AS {query}")
        return name

    def _get_progress(self) -> float | None:
        percent = self._session.query_progress()
        return percent / 100 if percent > 0 else None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB's report of Ctrl-C, or of any signal's exception
                self._is_reusable = False
                raise KeyboardInterrupt from None
            raise
        except duckdb.OutOfMemoryException:
            self._is_reusable = False
            raise InputError(
                "Ran out of memory or temporary disk space while counting. Check that no label or slice "
                "column is an id or free text. TMPDIR sets the temporary directory."
            ) from None
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException):
            raise  # a bug in the generated SQL
        except (duckdb.Error, UnicodeDecodeError) as error:
            self._is_reusable = False
            raise ScanError(str(error)) from None
