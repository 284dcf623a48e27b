"""Rendering of a page's main plot as a standalone SVG document."""

import textwrap

from rich.cells import cell_len

from relest.exceptions import InputError
from relest.report.blocks import CurvePlots, DensityPlot, Page, Table
from relest.report.html import create_environment

_MAX_LABEL_LENGTH = 48
_CHARACTER_WIDTH = 7.5  # pixels, at the plots' font size


def render_main_plot(page: Page) -> str:
    """Render the curves or the posterior density; otherwise the last forest plot, the most detailed one."""
    template = create_environment().get_template("figure.svg.j2")
    plots = [block for block in page.blocks if isinstance(block, CurvePlots | DensityPlot)]
    if plots:
        return template.render(page=page, block=plots[0])
    tables = [block for block in page.blocks if isinstance(block, Table) and block.forest]
    if tables:
        table = tables[-1]
        label_index = max(table.alignment.find("<"), 0)
        label_index += not table.headers[label_index] and table.is_left_aligned(label_index + 1)
        labels = [_truncate_label(row[label_index]) for row in table.rows]
        label_width = _CHARACTER_WIDTH * max(map(cell_len, labels), default=0) + 24
        return template.render(page=page, block=table, labels=labels, label_width=label_width)
    if page.conclusion and page.conclusion.style == "fail":  # a rejected gate
        return template.render(page=page, block=None, lines=textwrap.wrap(page.conclusion.text, 80))
    raise InputError("This result has no plot for the svg format. For its tables, use .tex, .md or .html.")


def _truncate_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 3]}..."
