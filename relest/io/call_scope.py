"""The state that one library call shares with the trial runs that verify its suggestions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

# A trial run reads at most this much of each input.
MAX_TRIAL_BYTES = 4 * 2**20  # of all files but Parquet
MAX_TRIAL_FILES = 50
MAX_TRIAL_ROWS = 200_000


@dataclass
class Trial:
    """One run of the call with a suggestion applied."""

    is_truncated: bool = False  # it has read only the first rows of some input


@dataclass
class CallScope:
    """Keeps staged pipes and archives until the call returns, because a pipe can be read only once."""

    resources: ExitStack
    staged_paths: dict[str, Path] = field(default_factory=dict)  # by the path that the user passed
    trial: Trial | None = None
    _directory: Path | None = None
    _path_count: int = 0

    def create_temp_path(self) -> Path:
        """Return an unused path in a temporary directory that is removed when the call returns."""
        if self._directory is None:
            import tempfile  # counts passed as numbers need no files

            self._directory = Path(
                self.resources.enter_context(tempfile.TemporaryDirectory(prefix="relest-"))
            )
        self._path_count += 1
        return self._directory / f"s{self._path_count}"


current_scope: ContextVar[CallScope | None] = ContextVar("current_scope", default=None)


@contextmanager
def open_call_scope() -> Iterator[CallScope]:
    """Set `current_scope` for the enclosed block."""
    with ExitStack() as resources:
        scope = CallScope(resources)
        resources.callback(current_scope.reset, current_scope.set(scope))
        yield scope


def get_current_trial() -> Trial | None:
    """Return the trial in progress, or None in the run that the user requested."""
    scope = current_scope.get()
    return scope.trial if scope else None
