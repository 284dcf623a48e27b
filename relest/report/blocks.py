"""The format-independent document model. All text is unescaped: each renderer escapes it for its format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar

from relest.exceptions import format_option, is_command_line

if TYPE_CHECKING:  # `--help` imports this module, and must not load NumPy
    from relest.api.result import Estimate
    from relest.counts import Floats

T = TypeVar("T")
Style = Literal["normal", "bold", "heading", "muted", "pass", "fail", "undecided"]

_CONTROL_CHARACTERS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Escape the characters with which a label could move the cursor, split a row or invalidate XML."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Style = "normal"


@dataclass(frozen=True)
class ForestPlot:
    """One interval for each row of a table."""

    title: str
    estimates: Sequence[Estimate]
    is_percent: Sequence[bool]  # one value for each axis
    reference: float | None = None
    reference_name: str = ""
    row_references: Sequence[float] = ()  # if set, each row has its own axis


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignment: str = "<"  # < or > for each leading column; the remaining columns are right-aligned
    title: str = ""
    caption: str = ""
    row_styles: Sequence[Style] = ()
    intensities: Sequence[Sequence[float]] = ()  # background in [0, 1] of each cell after a row's first
    forest: ForestPlot | None = None
    is_heat_map: bool = False  # cells show only their intensity

    @property
    def width(self) -> int:
        """The width in characters, without wrapping."""
        return sum(max(map(len, column)) + 1 for column in zip(self.headers, *self.rows, strict=True))

    def is_left_aligned(self, column_index: int) -> bool:
        """Whether the column holds text rather than numbers."""
        return self.alignment[column_index : column_index + 1] == "<"


def transpose_columns(columns: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    """Convert the columns of a table to its rows."""
    return list(zip(*columns, strict=True))


@dataclass(frozen=True)
class DensityPlot:
    """A posterior density as a histogram, with its credible interval and point estimates."""

    edges: Floats  # shape (bins + 1,)
    heights: Floats  # shape (bins,), with maximum 1
    interval: tuple[float, float]
    markers: Sequence[tuple[str, str, float]]  # legend letter, loss name, estimate
    edge_labels: tuple[str, str]  # of the first and last edge


@dataclass(frozen=True)
class Curve:
    """A polyline whose coordinates are proportions."""

    title: str
    x_label: str
    y_label: str
    points: Sequence[tuple[float, float]]
    marker: tuple[float, float, str] | None  # x, y, label
    has_diagonal: bool = False


@dataclass(frozen=True)
class CurvePlots:
    """Curves side by side. Text formats omit them."""

    curves: Sequence[Curve]


Block = Paragraph | Table | DensityPlot | CurvePlots
CsvRows = Iterator[Iterable[object]]  # the header first


@dataclass(frozen=True)
class Page:
    title: str
    blocks: Sequence[Block]
    notes: Sequence[str]

    @property
    def conclusion(self) -> Paragraph | None:
        """The final paragraph, which documents show first."""
        return self.blocks[-1] if isinstance(self.blocks[-1], Paragraph) else None

    @property
    def body(self) -> Sequence[Block]:
        """The blocks before the conclusion."""
        return self.blocks[:-1] if self.conclusion else self.blocks


@dataclass(frozen=True)
class DisplayLimits:
    """The space that a format has for tables."""

    max_rows: int | None  # None is unlimited
    is_wide: bool = False  # not limited to 80 columns

    @property
    def includes_details(self) -> bool:
        """Whether to add the tables that the default terminal output omits."""
        return self.is_wide or self.max_rows is None

    def truncate_rows(self, rows: Sequence[T]) -> Sequence[T]:
        """Return the first `max_rows` rows."""
        return rows[: self.max_rows]

    def is_truncated(self, row_count: int) -> bool:
        """Whether a table of `row_count` rows exceeds `max_rows`."""
        return self.max_rows is not None and row_count > self.max_rows

    def describe_truncation(self, row_count: int, plural_noun: str) -> str:
        """Return a caption that says how to see all rows, or "" if none is omitted."""
        if not self.is_truncated(row_count):
            return ""
        prefix = f"Showing {self.max_rows:,} of {row_count:,} {plural_noun}"
        if not is_command_line.get():
            return f"{prefix}; to_dict() has all."
        options = f"{format_option('all')}, {format_option('format', 'csv')} or {format_option('json')}"
        return f"{prefix}; {options} shows all."
