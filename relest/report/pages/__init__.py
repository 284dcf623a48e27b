"""The content of each command's result: `build_blocks` for documents, and `iter_csv_rows` for CSV."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from relest.report.blocks import Block, CsvRows, DisplayLimits, Page, Paragraph, Table

if TYPE_CHECKING:
    from relest.api.result import Result

_MAX_ROWS, _MAX_WIDE_ROWS = 10, 1000


class _PageModule(Protocol):
    """Each module annotates `result` with the result type of its own command."""

    def build_blocks(self, result: Result, limits: DisplayLimits) -> list[Block]: ...

    def iter_csv_rows(self, result: Result) -> CsvRows: ...


def _import_page_module(result: Result) -> _PageModule:
    # On demand, so that printing one result imports no other command.
    return import_module(f"{__name__}.{result.page_name or result.command}")


def build_page(result: Result, *, every_row: bool = False, is_wide: bool = False) -> Page:
    """Lay out `result`. `every_row` disables truncation, and `is_wide` lifts the 80-column limit."""
    max_rows = _MAX_WIDE_ROWS if is_wide else _MAX_ROWS
    limits = DisplayLimits(None if every_row else max_rows, is_wide)
    title = f"relest {result.command}" + (f": {result.subject}" if result.subject else "")
    blocks = _import_page_module(result).build_blocks(result, limits)
    return Page(title, rename_metrics(blocks, result.metric_aliases), result.notes)


def rename_metrics(blocks: list[Block], aliases: Mapping[str, str]) -> list[Block]:
    """Show each NAME[CLASS] by its alias, such as sensitivity[sick] for recall[sick]."""
    if not aliases:
        return blocks
    pattern = re.compile(rf"\b({'|'.join(aliases)})(?=\[| [<>]=)")

    def rename_text(text: str) -> str:
        return pattern.sub(lambda match: aliases[match[0]], text)

    def rename_block(block: Block) -> Block:
        if isinstance(block, Paragraph):
            return replace(block, text=rename_text(block.text))
        if not isinstance(block, Table):
            return block
        headers, *rows = (list(map(rename_text, row)) for row in (block.headers, *block.rows))
        forest = block.forest and replace(block.forest, title=rename_text(block.forest.title))
        title, caption = rename_text(block.title), rename_text(block.caption)
        return replace(block, headers=headers, rows=rows, title=title, caption=caption, forest=forest)

    return list(map(rename_block, blocks))


def iter_csv_rows(result: Result) -> CsvRows:
    """Yield the header and rows of `result` as one tidy table, unrounded."""
    return _import_page_module(result).iter_csv_rows(result)
