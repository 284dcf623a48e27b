"""Rendering of a page as text, with rich."""

import io
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from relest.report.blocks import CurvePlots, DensityPlot, Page, Paragraph, Table, escape_control_characters

_RICH_STYLES = {
    "normal": "",
    "bold": "bold",
    "heading": "bold underline",
    "muted": "dim",
    "pass": "bold green",
    "fail": "bold red",
    "undecided": "bold yellow",
}
_ASCII_REPLACEMENTS = str.maketrans(
    {"−": "-", "–": "-", "‖": "||", "²": "^2", "Π": "prod ", "Σ": "sum", "×": "x", "\u0302": "-hat", "─": "-"}
)
_ASCII_BOX = box.Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)
_UNICODE_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", "  ..:::##"  # 0 to 8 eighths of a line
_INTENSITY_COLORS = (17, 18, 19, 20, 21)  # ANSI 256-colour blues, darkest first
_INTERVAL = re.compile(r"\d%? to [-+<>]?\d|\[[^][ ]+, [^][ ]+]|\d = \d")
_PLOT_HEIGHT = 3  # lines
_MAX_RICH_TABLE_ROWS = 300  # rich lays out about 2,000 rows a second
_MAX_CELL_LENGTH = 200
_MIN_CONSOLE_WIDTH, _DEFAULT_CONSOLE_WIDTH = 20, 80


def render_plain_text(page: Page) -> str:
    """Render `page` for 80 columns, without colour and independently of the environment."""
    console = Console(
        file=io.StringIO(),
        width=_DEFAULT_CONSOLE_WIDTH,
        color_system=None,
        force_jupyter=False,
        legacy_windows=False,
    )
    return _capture_page(page, console)


def print_page(page: Page) -> None:
    """Print `page` for the width, encoding and colour support of stdout."""
    console = Console(highlight=False)
    if console.width < _MIN_CONSOLE_WIDTH:  # COLUMNS=0 would print nothing
        console.width = _DEFAULT_CONSOLE_WIDTH
    if sys.stdout.isatty():
        console.print(TerminalPage(page), crop=False)
    else:  # on a closed pipe, rich would exit with code 1
        sys.stdout.write(_capture_page(page, console))


def _capture_page(page: Page, console: Console) -> str:
    with console.capture() as capture:
        console.print(TerminalPage(page), crop=False)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


@dataclass(frozen=True)
class TerminalPage:
    """A page as a rich renderable."""

    page: Page

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        renderer = _BlockRenderer(options.encoding, options.max_width)
        blocks = [block for block in self.page.blocks if not isinstance(block, CurvePlots)]
        for index, block in enumerate(blocks):
            is_continuation = isinstance(block, Paragraph) and block.style != "heading"
            if index and not (is_continuation and isinstance(blocks[index - 1], Paragraph)):
                yield ""
            if isinstance(block, Paragraph):
                yield renderer.render_paragraph(block.text, _RICH_STYLES[block.style])
            elif isinstance(block, Table):
                yield from renderer.render_table(block)
            else:
                yield from renderer.render_density(block)
        if self.page.notes:
            yield ""
        for note in self.page.notes:
            yield renderer.render_paragraph(f"Note: {note}")


@dataclass(frozen=True)
class _BlockRenderer:
    encoding: str
    max_width: int

    @property
    def _supports_unicode(self) -> bool:
        return self.encoding.startswith("utf")

    def _escape_text(self, text: str) -> str:
        text = escape_control_characters(text)
        if self._supports_unicode or text.isascii():
            return text
        encoded = text.translate(_ASCII_REPLACEMENTS).encode(self.encoding, "backslashreplace")
        return encoded.decode(self.encoding)

    def render_text(self, text: str, style: str = "") -> Text:
        """Wrap `text` in `Text`, because rich parses a bare string as markup."""
        return Text(self._escape_text(text), style)

    def render_paragraph(self, text: str, style: str = "") -> Text:
        """Wrap `text` into lines, but never inside an interval."""
        # Escaped text has no NUL, so that can stand for a non-breaking space.
        text = _INTERVAL.sub(lambda match: match[0].replace(" ", "\0"), self._escape_text(text))
        indent = " " * (len(text) - len(text.lstrip(" ")))
        lines = textwrap.wrap(
            text, self.max_width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        return Text("\n".join(lines).replace("\0", " "), style)

    def render_table(self, table: Table) -> Iterator[RenderableType]:
        """Yield the title, rows and caption."""
        if table.title:
            yield self.render_paragraph(table.title, "bold")
        is_long = len(table.rows) > _MAX_RICH_TABLE_ROWS
        yield from [self._render_padded_rows(table)] if is_long else self._iter_column_groups(table)
        if table.caption:
            yield self.render_paragraph(table.caption, "dim")

    def _iter_column_groups(self, table: Table) -> Iterator[RenderableType]:
        """Yield `table`, split into groups of columns if its numbers would wrap. Each repeats the labels."""
        label_count, column_count = max(table.alignment.find("<"), 0) + 1, len(table.headers)
        label_count += not table.headers[0] and table.is_left_aligned(1)

        def select_columns(indices: list[int]) -> Table:
            headers, *rows = ([row[index] for index in indices] for row in (table.headers, *table.rows))
            alignment = "".join("<" if table.is_left_aligned(index) else ">" for index in indices)
            return replace(table, headers=headers, rows=rows, alignment=alignment)

        min_widths = self._measure_columns(table)[-1]
        indices = list(range(min(label_count + 1, column_count)))
        for index in range(len(indices), column_count):
            width = sum(min_widths[column] + 2 for column in indices) + min_widths[index]
            if width > self.max_width and not table.intensities:
                yield from (self._build_rich_table(select_columns(indices)), "")
                indices = indices[:label_count]
            indices.append(index)
        yield self._build_rich_table(select_columns(indices))

    def _render_cell(self, text: str) -> Text:
        is_too_long = len(text) > _MAX_CELL_LENGTH
        return self.render_text(text[: _MAX_CELL_LENGTH - 3] + "..." if is_too_long else text)

    def _build_rich_table(self, table: Table) -> rich.table.Table:
        border = box.SIMPLE_HEAD if self._supports_unicode else _ASCII_BOX
        rich_table = rich.table.Table(
            box=border, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), safe_box=True
        )
        headers = [self._render_cell(text) for text in table.headers]
        rows = [[self._render_cell(text) for text in row] for row in table.rows]
        for index, width in enumerate(self._fit_column_widths(table)):
            is_left = table.is_left_aligned(index)
            rich_table.add_column(
                headers[index], justify="left" if is_left else "right", overflow="fold", width=width
            )
        for index, row in enumerate(rows):
            if table.intensities:
                for cell, intensity in zip(row[1:], table.intensities[index], strict=True):
                    color = _INTENSITY_COLORS[min(int(intensity**0.5 * 5), 4)]
                    cell.stylize(f"white on color({color})" if intensity else "dim")
            rich_table.add_row(*row, style=_RICH_STYLES[table.row_styles[index]] if table.row_styles else "")
        return rich_table

    def _measure_columns(self, table: Table) -> tuple[list[int], list[int], list[int]]:
        """Return the column widths without wrapping, with wrapped headers, and with wrapped text too."""
        headers, *rows = ([self._render_cell(text) for text in row] for row in (table.headers, *table.rows))
        word_widths = [max(map(cell_len, header.plain.split()), default=1) for header in headers]
        cell_widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
        widths = [max(header.cell_len, width, 1) for header, width in zip(headers, cell_widths, strict=True)]
        wrapped_header_widths = list(map(max, word_widths, cell_widths))
        wrapped_text_widths = [
            min(width, 10) if table.is_left_aligned(index) else width
            for index, width in enumerate(wrapped_header_widths)
        ]
        return widths, wrapped_header_widths, wrapped_text_widths

    def _fit_column_widths(self, table: Table) -> list[int]:
        """Shrink the table to `max_width`, by wrapping headers first, then text cells, and numbers last."""
        widths, wrapped_header_widths, wrapped_text_widths = self._measure_columns(table)
        for min_widths in (wrapped_header_widths, wrapped_text_widths, [3] * len(widths)):
            while sum(widths) + 2 * (len(widths) - 1) > self.max_width:
                shrinkable = [index for index, width in enumerate(widths) if width > min_widths[index]]
                if not shrinkable:
                    break
                widths[max(shrinkable, key=widths.__getitem__)] -= 1
        return widths

    def _render_padded_rows(self, table: Table) -> Segments:
        """Align the columns with `str.format`, without wrapping or styles."""
        rows = [[self._escape_text(text) for text in row] for row in (table.headers, *table.rows)]
        widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
        template = "  ".join(
            f"{{:{'<' if table.is_left_aligned(index) else '>'}{width}}}"
            for index, width in enumerate(widths)
        )
        return Segments(Segment(template.format(*row).rstrip() + "\n") for row in rows)

    def render_density(self, plot: DensityPlot) -> Iterator[RenderableType]:
        """Yield the histogram with one character for each bin, then its axis, markers and labels."""
        width, minimum, span = len(plot.heights), plot.edges[0], plot.edges[-1] - plot.edges[0]
        bars = _UNICODE_BARS if self._supports_unicode else _ASCII_BARS

        def find_bin(value: float) -> int:
            return min(int((value - minimum) / span * width), width - 1) if span > 0 else 0

        def render_line(text: str, style: str = "") -> Text:
            return Text(self._escape_text(text.rstrip()), style, no_wrap=True, overflow="crop")

        for row in reversed(range(_PLOT_HEIGHT)):
            eighths = (round((height * _PLOT_HEIGHT - row) * 8) for height in plot.heights)
            yield render_line("".join(bars[min(max(count, 0), 8)] for count in eighths), "cyan")
        axis = ["─"] * width
        axis[find_bin(plot.interval[0])], axis[find_bin(plot.interval[1])] = "[", "]"
        yield render_line("".join(axis))
        letters_by_bin = [""] * width
        for letter, _, value in plot.markers:
            letters_by_bin[find_bin(value)] += letter
        for row in range(max(map(len, letters_by_bin))):
            yield render_line("".join(letters[row : row + 1] or " " for letters in letters_by_bin), "bold")
        left_label, right_label = plot.edge_labels
        legend = "posterior [credible interval]".center(width - len(left_label) - len(right_label))
        yield render_line(left_label + legend + right_label, "dim")
