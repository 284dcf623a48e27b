"""The resources of one load: a temporary directory, a DuckDB session and a progress reporter."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from pathlib import Path

from relest.io.backends.connection import Database, ProgressReporter

progress_reporter: ContextVar[ProgressReporter | None] = ContextVar("progress_reporter", default=None)


def report_progress(step: str, get_progress: Callable[[], float | None]) -> AbstractContextManager[object]:
    """Show the progress of the enclosed step, if a `progress_reporter` is set."""
    reporter = progress_reporter.get()
    return reporter(step, get_progress) if reporter else nullcontext()


class Workspace(ExitStack):
    """Creates each resource on first use, and releases all of them on exit."""

    def __init__(self) -> None:
        super().__init__()
        self._file_numbers = count()

    @cached_property
    def _directory(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="relest-")))

    def create_temp_path(self) -> Path:
        """Return an unused path in the temporary directory."""
        return self._directory / f"t{next(self._file_numbers)}"

    @cached_property
    def database(self) -> Database:
        database = Database(self.create_temp_path, progress_reporter.get())
        self.callback(database.close)
        return database
