"""The `open_sources` stage: opens each input as shards, or as a lazy frame."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relest.exceptions import InputError, format_option
from relest.io.formats.base import ReaderContext, Shard
from relest.io.formats.files import find_duplicate_files, stage_files
from relest.io.formats.in_memory import open_arrays, open_arrow_frame, open_pandas
from relest.io.formats.item_identity import ItemRegistry
from relest.io.formats.registry import open_file
from relest.io.prediction_columns import RequiredRoles
from relest.io.types import InputPaths
from relest.io.workspace import Workspace
from relest.options import InputOptions

Inputs = Sequence[tuple[str, Any]]  # a model name, and `InputPaths`, a mapping of arrays or a dataframe


@dataclass(frozen=True)
class DataSource:
    """One input. It has `shards`, a `lazy_frame` or a `matrix_array`."""

    model_name: str
    required_roles: RequiredRoles
    shards: Sequence[Shard] = ()
    lazy_frame: Any = None
    matrix_array: Any = None  # an in-memory confusion matrix
    is_directory: bool = False
    file_names: Sequence[str] = ()
    title: str | None = None  # of files: the first one's name, and the model that a log names

    @property
    def name(self) -> str:
        """For error messages."""
        if len(self.shards) > 1:
            return f"the {len(self.shards):,} files"
        return self.shards[0].name if self.shards else "the dataframe"


@dataclass(frozen=True)
class Sources:
    """The inputs that hold predictions, and the truth file."""

    predictions: Sequence[DataSource]
    truth: DataSource | None

    @property
    def members(self) -> list[DataSource]:
        return [*self.predictions, self.truth] if self.truth else [*self.predictions]

    @property
    def shards(self) -> list[Shard]:
        return [shard for source in self.members for shard in source.shards]

    def split_inputs(self) -> list["Sources"]:
        """Return each input on its own with the truth file, for an unpaired comparison."""
        return [replace(self, predictions=[source]) for source in self.predictions]


def list_input_paths(inputs: Inputs, options: InputOptions) -> list[str]:
    """Return the paths of all inputs, with the truth file's."""
    all_data = [*(data for _, data in inputs), options.truth_file]
    return [os.fspath(path) for data in all_data if isinstance(data, InputPaths) for path in data.paths]


def open_sources(inputs: Inputs, options: InputOptions, workspace: Workspace) -> Sources:
    """Stage pipes and archives, detect each file's format, and sample its first rows."""
    paths = list_input_paths(inputs, options)
    if paths.count("-") > 1:
        raise InputError("stdin can be read only once. Save one of the inputs to a file.")
    has_truth_file = options.truth_file is not None
    required_roles: RequiredRoles = "predictions" if has_truth_file else "everything"
    registry = ItemRegistry()

    def open_source(name: str, roles: RequiredRoles, data: Any) -> DataSource:
        if isinstance(data, InputPaths):
            return _open_files(DataSource(name, roles), data, options, workspace, registry)
        return _open_in_memory(DataSource(name, roles), data, options, workspace)

    return Sources(
        [open_source(name, required_roles, data) for name, data in inputs],
        open_source("the truth file", "truth", options.truth_file) if has_truth_file else None,
    )


def _open_in_memory(source: DataSource, data: Any, options: InputOptions, workspace: Workspace) -> DataSource:
    if options.matrix or options.matrix_rows:
        return replace(source, matrix_array=data)
    if isinstance(data, Mapping):
        return replace(source, shards=[open_arrays(data, workspace.database)])
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return replace(source, shards=[open_pandas(data, workspace.database)])
    from relest.io.backends.narwhals import wrap_lazy_frame  # narwhals is slow to import

    lazy_frame = wrap_lazy_frame(data)
    if lazy_frame is not None:
        return replace(source, lazy_frame=lazy_frame)
    return replace(source, shards=[open_arrow_frame(data, workspace.database)])


def _open_files(
    source: DataSource, data: InputPaths, options: InputOptions, workspace: Workspace, registry: ItemRegistry
) -> DataSource:
    files = stage_files(data.paths, workspace)
    context = ReaderContext(
        options, source.required_roles, workspace, len(files), open_file, item_registry=registry
    )
    shards, non_empty_files = [], []
    for file in files:
        file_shards = open_file(file, context)
        shards += file_shards
        if any(shard.estimated_row_count for shard in file_shards):
            non_empty_files.append(file)
    registry.finish_input()
    duplicates = find_duplicate_files(non_empty_files) if options.id != "none" else None
    if duplicates:
        raise InputError(
            f"{duplicates[1].name} has the same bytes as {duplicates[0].name}, so its items would count "
            f"twice. Remove one, or pass {format_option('id', 'none')} if they are distinct items."
        )
    if not shards:
        raise InputError(f"{os.fspath(data.paths[0])} holds no items. Pass the directory that contains it.")
    return replace(
        source,
        shards=shards,
        is_directory=any(map(os.path.isdir, data.paths)),
        file_names=["-" if file.name == "stdin" else file.name for file in files],
        title=_format_title(data, shards),
    )


def _format_title(data: InputPaths, shards: Sequence[Shard]) -> str:
    title = "stdin" if data.paths[0] == "-" else Path(data.paths[0]).name or "."
    if len(data.paths) > 1:
        title += f" and {len(data.paths) - 1:,} more"
    models = {model for shard in shards if shard.log for model in shard.log.models if model}
    return f"{title} ({min(models)})" if len(models) == 1 else title
