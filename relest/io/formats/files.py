"""Stage paths, directories, pipes and compressed files as uncompressed local files that can be reread."""

import filecmp
import glob
import importlib
import io
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from zlib_ng import zlib_ng

from relest.exceptions import InputError, Suggestion, format_option, quote_text
from relest.io.backends.connection import quote_literal
from relest.io.call_scope import MAX_TRIAL_BYTES, MAX_TRIAL_FILES, Trial, current_scope, get_current_trial
from relest.io.limits import MAX_FILES, MAX_LINE_BYTES, make_line_limit_error
from relest.io.workspace import Workspace, report_progress
from relest.options import InputOptions

CHUNK_SIZE = 2**20
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSOR_MODULES = {
    rb"\x1f\x8b": "zlib_ng.gzip_ng",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ZSTD_MODULE,
    rb"BZh[1-9]1AY": "bz2",
    rb"\xfd7zXZ": "lzma",
}
_NON_CSV_SIGNATURE = rb"[\xef\xbb\xbf\xff\xfe\s]*[\[{]|PAR1|PK\x03|\xd0\xcf"  # JSON, Parquet or a workbook
_IGNORED_NAME = re.compile(r"(?i)[._][^=]*|~\$.*|(readme|license)(\.\w+)?|thumbs\.db|desktop\.ini")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_UNSUPPORTED_DIRECTORY_MARKERS = {
    "_delta_log": "is a Delta table, whose files may contain deleted rows. Export it first",
    "_temporary": "has a _temporary directory, so the job that writes it has not finished",
}


@dataclass(frozen=True)
class LocalFile:
    """An uncompressed regular file: the user's input, or a temporary copy of it."""

    name: str  # the input as the user typed it, for messages
    path: Path
    partition: Mapping[str, str] = field(default_factory=dict)  # from directory names such as site=a

    @property
    def sql_path(self) -> str:
        return quote_literal(glob.escape(str(self.path)))

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def head_bytes(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(2048)

    def matches_text_prefix(self, pattern: str, options: InputOptions) -> bool:
        """Return whether the regular expression `pattern` matches the start of the decoded text."""
        head_text = self.head_bytes.decode(_get_codec(options), "replace")
        return re.match(pattern, head_text, re.DOTALL) is not None

    @contextmanager
    def open_text(self, options: InputOptions, newline: str | None = None) -> Iterator[IO[str]]:
        """Open the file in `options.encoding`. A decoding error in the block becomes an InputError."""
        try:
            with self.path.open(encoding=_get_codec(options), newline=newline) as stream:
                yield stream
        except UnicodeError:
            raise self.make_encoding_error(options) from None

    def make_encoding_error(self, options: InputOptions) -> InputError:
        """Return the error for undecodable text, suggesting an encoding if none was specified."""
        suggestion: Suggestion = {"encoding": "utf-16" if b"\0" in self.head_bytes else "cp1252"}
        return InputError(
            f"{self.name} is not {options.encoding or 'UTF-8'} text. Pass its encoding with "
            f"{format_option('encoding')}.",
            *([] if options.encoding else [suggestion]),
        )

    @contextmanager
    def create_copy(self, workspace: Workspace) -> Iterator[tuple["LocalFile", IO[str]]]:
        """Yield an empty temporary file with this file's `name`, and a UTF-8 stream that writes to it."""
        path = workspace.create_temp_path()
        with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            yield replace(self, path=path), stream


def _get_codec(options: InputOptions) -> str:
    return options.encoding if options.encoding and not options.is_utf8 else "utf-8-sig"


def stage_files(paths: Sequence[str | os.PathLike[str]], workspace: Workspace) -> list[LocalFile]:
    """Stage the files of one test set. A directory expands to its data files, and "-" is stdin."""
    files: dict[str, LocalFile] = {}
    for path in [os.fspath(path) for path in paths]:
        is_directory = path != "-" and os.path.isdir(path)  # noqa: PTH112 (Path would take "" for ".")
        for name, partition in _list_data_files(path) if is_directory else [(path, {})]:
            real_path = name if name == "-" or "\0" in name else os.path.realpath(name)
            if real_path in files:
                raise InputError(f"{quote_text(name)} is listed twice, which would count its items twice.")
            files[real_path] = replace(stage_file(name, workspace), partition=partition)
    trial = get_current_trial()
    return _truncate_files(list(files.values()), trial, workspace) if trial else list(files.values())


def _truncate_files(files: list[LocalFile], trial: Trial, workspace: Workspace) -> list[LocalFile]:
    """Return the first lines of the first `files`. The backend limits the rows of a Parquet file."""
    trial.is_truncated |= len(files) > MAX_TRIAL_FILES
    files = files[:MAX_TRIAL_FILES]
    if sum(file.size for file in files) <= MAX_TRIAL_BYTES:
        return files
    max_size = MAX_TRIAL_BYTES // len(files)
    for index, file in enumerate(files):
        if file.size > max_size and not file.head_bytes.startswith(b"PAR1"):
            files[index], trial.is_truncated = replace(file, path=workspace.create_temp_path()), True
            with file.path.open("rb") as stream:
                files[index].path.write_bytes(stream.read(max_size) + stream.readline(MAX_TRIAL_BYTES))
    return files


def stage_file(path: str, workspace: Workspace) -> LocalFile:
    """Return `path` as a LocalFile, copying it into `workspace` if it is a pipe or is compressed."""
    name = "stdin" if path == "-" else path.encode(errors="replace").decode()
    scope = current_scope.get()
    if scope and path in scope.staged_paths:
        return LocalFile(name, scope.staged_paths[path])
    try:
        file = LocalFile(name, _get_seekable_path(path, name, workspace))
        for signature, module_name in _DECOMPRESSOR_MODULES.items():
            if re.match(signature, file.head_bytes):
                file = LocalFile(name, _decompress_file(file, module_name, workspace))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        url_hint = " relest reads local files only." if "://" in name else ""
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.{url_hint}") from None
    if not file.head_bytes:
        raise InputError(f"{name} is empty.")
    if scope:
        scope.staged_paths[path] = file.path
    return file


def find_duplicate_files(files: Sequence[LocalFile]) -> tuple[LocalFile, LocalFile] | None:
    """Return the first two files with identical bytes and the same partition values, if any."""
    files_by_fingerprint: dict[object, list[LocalFile]] = {}
    for file in files:
        candidates = files_by_fingerprint.setdefault(
            (file.size, file.head_bytes, *file.partition.items()), []
        )
        for candidate in candidates:
            if filecmp.cmp(candidate.path, file.path, shallow=False):
                return candidate, file
        candidates.append(file)
    return None


def _list_data_files(directory: str) -> list[tuple[str, dict[str, str]]]:
    """Return the path and the partition values of each data file under `directory`."""
    files_by_stem: dict[Path, tuple[str, dict[str, str]]] = {}
    for path, partition in _walk_directory(Path(directory), {}, ()):
        stem = Path(re.sub(r"\.(gz|zst|bz2|xz)$", "", str(path))).with_suffix("")
        if stem in files_by_stem and not path.suffix[1:].isdecimal():  # part.0 and part.1 are shards
            raise InputError(
                f"{files_by_stem[stem][0]} and {path} appear to be one table in two formats. "
                "List the files to read."
            )
        files_by_stem[path if stem in files_by_stem else stem] = str(path), partition
        if len(files_by_stem) > MAX_FILES:
            raise InputError(f"{directory} exceeds the limit of {MAX_FILES:,} files.")
    if not files_by_stem:
        raise InputError(f"The directory {directory} contains no data files.")
    return list(files_by_stem.values())


def _walk_directory(
    directory: Path, partition: dict[str, str], ancestors: tuple[str, ...]
) -> Iterator[tuple[Path, dict[str, str]]]:
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        raise InputError(f"{directory} is a symbolic link to a directory that contains it.")
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from None
    if any(path.name == ".eval-set-id" for path in entries):  # skip the manifests of an Inspect eval set
        entries = [path for path in entries if path.name not in ("eval-set.json", "logs.json")]
    for path in entries:
        if path.name in _UNSUPPORTED_DIRECTORY_MARKERS:
            raise InputError(f"{directory} {_UNSUPPORTED_DIRECTORY_MARKERS[path.name]}.")
        if path.name.startswith(".") or _IGNORED_NAME.fullmatch(path.name):
            continue
        if path.is_dir():
            column, separator, value = map(unquote, path.name.partition("="))
            partition_value = {column: "" if value == _HIVE_NULL else value} if separator else {}
            yield from _walk_directory(path, partition | partition_value, (*ancestors, real_path))
        elif path.is_file():
            yield path, partition
        else:
            raise InputError(f"Cannot read {path}: it is not a regular file.")


def _get_seekable_path(path: str, name: str, workspace: Workspace) -> Path:
    """Resolve `path`, or spool it if it is stdin, a pipe, or a name that DuckDB would misparse."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to stdin. Pass a file, or pipe one in.")
        return _spool_stream(sys.stdin.buffer, name, workspace)
    real_path = os.path.realpath(path)
    if Path(real_path).is_file() and real_path.isprintable() and ("\\" not in real_path or os.sep == "\\"):
        return Path(real_path)
    with Path(path).open("rb") as stream:
        return _spool_stream(stream, name, workspace)


def _decompress_file(file: LocalFile, module_name: str, workspace: Workspace) -> Path:
    # DuckDB can decompress, but silently accepts a bad checksum and some truncations.
    module = importlib.import_module(module_name)
    error_types: list[Any] = [EOFError, zlib_ng.error]
    error_types += [getattr(module, name, EOFError) for name in ("BadGzipFile", "ZstdError", "LZMAError")]
    try:
        with file.path.open("rb") as compressed, module.open(compressed) as stream:
            return _spool_stream(stream, file.name, workspace, compressed)
    except tuple(error_types) as error:
        raise InputError(f"{file.name} is a truncated or corrupt archive: {error}.") from None


def _spool_stream(
    stream: IO[bytes], name: str, workspace: Workspace, compressed: io.BufferedReader | None = None
) -> Path:
    """Copy `stream` to a temporary file. The offset in its `compressed` source gives the progress."""
    path, progress, line_length = (current_scope.get() or workspace).create_temp_path(), None, 0
    compressed_size = os.fstat(compressed.fileno()).st_size if compressed else 0
    with path.open("wb") as output, report_progress(f"Reading {name}", lambda: progress):
        chunk = stream.read(CHUNK_SIZE)
        is_csv = not re.match(_NON_CSV_SIGNATURE, chunk)
        while chunk:
            line_length = 0 if b"\n" in chunk or b"\r" in chunk else line_length + len(chunk)
            if is_csv and line_length > MAX_LINE_BYTES:  # an unterminated line must not fill the disk
                raise make_line_limit_error(name)
            output.write(chunk)
            progress = compressed.tell() / compressed_size if compressed else None
            chunk = stream.read(CHUNK_SIZE)
    return path
