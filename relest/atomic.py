"""Atomic output files, and validation of their paths."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from relest.exceptions import InputError


def is_closed_pipe(error: BaseException) -> bool:
    """Return whether `error` is a write to a closed pipe, which Windows reports as EINVAL."""
    is_windows_pipe_error = os.name == "nt" and isinstance(error, OSError) and error.errno == errno.EINVAL
    return isinstance(error, BrokenPipeError) or is_windows_pipe_error


def _get_file_identity(input_path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Return (device, inode), which all links to a file share. The path - is the source of stdin."""
    try:
        status = os.fstat(0) if input_path == "-" else Path(input_path).stat()
    except (OSError, ValueError):
        return None
    is_file_or_directory = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_file_or_directory else None


def validate_output_path(
    target: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Reject, before any input is read, a `target` that cannot be written or would alter `inputs`."""
    path, inputs = Path(os.path.realpath(target)), list(inputs)
    identities = set(map(_get_file_identity, inputs)) - {None}
    if _get_file_identity(path) in identities or any(
        os.path.realpath(input_path) == str(path) for input_path in inputs
    ):
        raise InputError(f"Writing to {target} would overwrite an input. Choose another name.")
    if any(_get_file_identity(parent) in identities for parent in path.parents):
        raise InputError(f"{target} is inside an input directory, where it would be read as data.")
    if path.is_dir():
        raise InputError(f"Cannot write to {target}: it is a directory.")
    if not Path(target).exists() and not path.parent.is_dir():
        raise InputError(f"Cannot write to {target}: its directory does not exist.")


@contextmanager
def write_atomically(target: str | os.PathLike[str]) -> Iterator[IO[str]]:
    """Yield a text stream whose content replaces `target` only if the block succeeds."""
    is_stream = Path(target).exists() and not Path(target).is_file()  # a device or a pipe cannot be replaced
    path = Path(target if is_stream else os.path.realpath(target))
    # Not mkstemp or mkdtemp, whose owner-only permissions the file would keep.
    temporary_path = path if is_stream else path.with_name(f".relest-{os.urandom(8).hex()}")
    try:
        with temporary_path.open(
            "w" if is_stream else "x", encoding="utf-8", errors="replace", newline=""
        ) as stream:
            if not is_stream and path.exists():
                shutil.copymode(path, temporary_path)
            yield stream
        if not is_stream:
            temporary_path.replace(path)
    except OSError as error:
        if not (is_stream and is_closed_pipe(error)):  # `| head` must not change a gate's exit code
            raise InputError(f"Cannot write to {target}: {error.strerror}.") from None
    finally:
        if not is_stream:
            temporary_path.unlink(missing_ok=True)
