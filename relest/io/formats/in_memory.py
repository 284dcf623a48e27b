"""Lists, arrays and eager dataframes. DuckDB scans only the columns in use, in place where it can."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from relest.exceptions import InputError, quote_text
from relest.io.backends.connection import Database
from relest.io.column_profile import TableSample
from relest.io.formats.base import ScanRequest, Shard
from relest.io.formats.typed_layout import TypedColumn, TypedLayout, flatten_column

# Maps column indices to a table that DuckDB can scan, in which column i is named c{i}.
ColumnSelector = Callable[[Sequence[int]], Any]


class MemoryLayout(TypedLayout):
    def __init__(self, names: Sequence[str], select_columns: ColumnSelector, database: Database) -> None:
        self._names, self._database = names, database
        self._register_columns = cache(lambda indices: database.register_table(select_columns(indices)))
        self._get_fields = cache(self._describe_column)
        self.columns = TableSample(
            names, lambda column: self.read_sample(column, "", database), self._find_struct_field
        )

    def get_column(self, column: str) -> TypedColumn:
        return self._get_fields(self._get_index(column))[column]

    def build_scan_sql(self, sources: Sequence[str], request: ScanRequest) -> str:
        return self._register_columns(tuple(sorted(set(map(self._get_index, request.columns)))))

    def _get_index(self, column: str) -> int:
        return self._names.index(column if column in self._names else column.partition(".")[0])

    def _describe_column(self, index: int) -> dict[str, TypedColumn]:
        (duckdb_type,) = self._database.describe_query(f"FROM {self._register_columns((index,))}").types
        return dict(flatten_column(self._names[index], f"c{index}", duckdb_type))

    def _find_struct_field(self, path: str) -> str | None:
        is_field = path.partition(".")[0] in self._names and path in self._get_fields(self._get_index(path))
        return path if is_field else None


def open_arrays(arrays: Mapping[Any, Any], database: Database) -> Shard:
    """Open a mapping from column names to array-likes of equal length."""
    for name, values in arrays.items():
        is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0
        if isinstance(values, str | Mapping | set) or not is_sized:
            raise InputError(f"{quote_text(name)} must be a list or an array, not {type(values).__name__}.")
    columns = list(arrays.values())
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in arrays.items())
        raise InputError(f"The arrays differ in length: {lengths}.")
    get_vector = cache(lambda index: _to_contiguous(_to_vector(columns[index])))

    def select_columns(indices: Sequence[int]) -> dict[str, np.ndarray]:
        return {f"c{index}": get_vector(index) for index in indices}

    row_count = len(columns[0]) if columns else 0
    return _create_shard("the arrays", list(arrays), select_columns, row_count, database)


def open_pandas(frame: Any, database: Database) -> Shard:
    """Open a pandas DataFrame. Named index levels become columns."""
    import pandas  # type: ignore[import-untyped]

    level_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if len(set(level_names)) < len(level_names):
        raise InputError("The dataframe's index has two levels with the same name. Rename one.")
    frame = frame.reset_index(level_names) if level_names else frame

    def convert_series(series: Any) -> Any:
        value_dtype = getattr(series.dtype, "categories", series).dtype
        if series.dtype == object:
            return pandas.Series(_to_contiguous(_convert_nested_arrays(series.to_numpy())), dtype=object)
        if str(value_dtype).lower().startswith(("period", "interval", "sparse", "complex")):
            return series.astype(object)  # DuckDB cannot scan these dtypes
        if isinstance(series.dtype, np.dtype):
            return pandas.Series(_to_contiguous(series.to_numpy()), copy=False)
        return series

    def select_columns(indices: Sequence[int]) -> Any:
        columns = {f"c{i}": convert_series(frame.iloc[:, i]).reset_index(drop=True) for i in indices}
        return pandas.DataFrame(columns, copy=False)

    return _create_shard("the dataframe", frame.columns, select_columns, len(frame), database)


class _ArrowStream:
    """Exposes only a frame's Arrow stream, so that DuckDB does not import pyarrow to scan it."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self._frame.__arrow_c_stream__(requested_schema)


def open_arrow_frame(native: Any, database: Database) -> Shard:
    """Open a Polars DataFrame, an Arrow Table, or any other eager frame that narwhals supports."""
    import narwhals as nw

    try:
        frame = nw.from_native(native, eager_only=True)
    except TypeError:
        raise InputError(
            f"Cannot read a {type(native).__name__}. Pass paths, arrays or a dataframe."
        ) from None

    def select_columns(indices: Sequence[int]) -> _ArrowStream:
        columns = []
        for index in indices:
            series = frame[:, index]
            if series.dtype in (nw.Unknown, nw.Object):  # only nulls, or Python objects
                texts = [None if value is None else str(value) for value in series.to_list()]
                series = nw.new_series("", texts, nw.String, backend=frame.implementation)
            columns.append(series.alias(f"c{index}"))
        return _ArrowStream(frame.select(columns).to_native())

    return _create_shard("the dataframe", frame.columns, select_columns, len(frame), database)


def _create_shard(
    name: str, column_names: Sequence[Any], select_columns: ColumnSelector, row_count: int, database: Database
) -> Shard:
    if not row_count:
        raise InputError("The input has no items.")
    layout = MemoryLayout(list(map(str, column_names)), select_columns, database)
    return Shard(name, "", layout, row_count, row_count)


def _to_vector(values: Any) -> np.ndarray:
    """Convert an array-like to a 1-D array that DuckDB can scan. A row of several values becomes a list."""
    if hasattr(getattr(values, "type", None), "index_type"):  # NumPy would fill an Arrow dictionary's nulls
        values = values.cast(values.type.value_type)
    try:
        array: np.ndarray = np.asanyarray(values)
    except ValueError:  # ragged lists
        return _convert_nested_arrays(np.fromiter(values, object))
    if array.ndim == 2 and array.shape[1] == 1:
        array = np.asarray(values, object if array.dtype.kind == "U" else None)[:, 0]
    elif array.ndim > 1:
        return np.fromiter(array.tolist(), object)
    elif not isinstance(values, np.ndarray):
        # NumPy converts a NaN among strings to text, and rounds large integers if one value is missing.
        is_rounded = array.dtype.kind == "f" and (np.abs(array) >= 2**53).any()
        if array.dtype.kind == "U" or is_rounded:
            return np.fromiter(values.to_pylist() if hasattr(values, "to_pylist") else values, object)
    if array.dtype.kind == "S":
        return np.strings.decode(array, errors="backslashreplace").astype(object)
    if array.dtype.kind == "O":
        return _convert_nested_arrays(array)
    return array if array.dtype.kind in "biufU" and array.dtype.isnative else array.astype(object)


def _to_contiguous(array: np.ndarray) -> np.ndarray:
    """DuckDB would make this copy itself, but with a call that raises a warning in NumPy 2.6."""
    return array if array.flags.c_contiguous else array.copy()


def _convert_nested_arrays(objects: np.ndarray) -> np.ndarray:
    """Replace array elements by lists: objects are read through str(), which abbreviates a long array."""
    if np.ndarray not in set(map(type, objects)):
        return objects
    return np.fromiter((item.tolist() if isinstance(item, np.ndarray) else item for item in objects), object)
