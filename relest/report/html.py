"""Rendering of a page as one self-contained HTML document, with plots in inline SVG."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jinja2

from relest.report.blocks import ForestPlot, Page, escape_control_characters
from relest.version import __version__

_PHONE_WIDTH = 44  # characters


def create_environment() -> jinja2.Environment:
    """Return the environment of the HTML and SVG templates, which escapes all text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    environment.globals.update(Axis=Axis, build_forest_axes=_build_forest_axes)
    return environment


def render_document(page: Page, invocation: str, input_paths: Sequence[str]) -> str:
    """Render `page`, with the `invocation` and the input checksums that reproduce it."""
    return (
        create_environment()
        .get_template("report.html.j2")
        .render(
            page=page,
            invocation=invocation,
            version=__version__,
            inputs=[_describe_input(path) for path in input_paths],
            phone_width=_PHONE_WIDTH,
        )
    )


def _describe_input(name: str) -> tuple[str, str, str]:
    """Return the display name, size and SHA-256 digest. A stream has no digest."""
    path = Path(name)
    if name == "-" or not path.is_file():
        return ("stdin" if name == "-" else name), "a stream", ""
    with path.open("rb") as stream:
        return name, f"{path.stat().st_size:,} bytes", hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Axis:
    """A linear axis."""

    minimum: float
    maximum: float
    is_percent: bool = True

    @classmethod
    def from_values(cls, values: Iterable[float | None], *, is_percent: bool) -> Self:
        """Span the finite `values`, extended to round numbers."""
        finite_values = [value for value in values if value is not None and math.isfinite(value)] or [0]
        minimum, maximum = min(finite_values), max(finite_values)
        step = _choose_tick_step((maximum - minimum) or abs(maximum) or 1, 3)
        minimum = math.floor(minimum / step + 1e-9) * step
        return cls(minimum, max(math.ceil(maximum / step - 1e-9) * step, minimum + step), is_percent)

    @property
    def _span(self) -> float:
        return (self.maximum - self.minimum) or 1

    def locate_value(self, value: float) -> float:
        """Return the position of `value` as a percentage of the axis length, clipped to [0, 100]."""
        return round(100 * min(max((value - self.minimum) / self._span, 0), 1), 2)

    def list_ticks(self, max_steps: int) -> list[tuple[float, str]]:
        """Return the position and label of each tick."""
        step = _choose_tick_step(self._span, max_steps)
        scale, unit = (100, "%") if self.is_percent else (1, "")
        decimals = max(-math.floor(math.log10(step * scale) + 1e-9), 0)
        indices = range(math.ceil(self.minimum / step - 1e-6), math.floor(self.maximum / step + 1e-6) + 1)
        values = (index * step for index in indices)
        return [(self.locate_value(value), f"{value * scale:,.{decimals}f}{unit}") for value in values]


def _choose_tick_step(span: float, max_steps: int) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that covers `span` in `max_steps`."""
    magnitude: float = 10 ** math.floor(math.log10(span / max_steps))
    steps = (magnitude * factor for factor in (1, 2, 5, 10))
    return next(step for step in steps if step * max_steps >= span * (1 - 1e-9))


def _build_forest_axes(forest: ForestPlot) -> list[Axis]:
    """Return the axis of each row."""
    row_values = [(estimate.lower, estimate.value, estimate.upper) for estimate in forest.estimates]
    if forest.row_references:
        rows = zip(row_values, forest.row_references, forest.is_percent, strict=True)
        return [
            Axis.from_values((*values, reference), is_percent=is_percent)
            for values, reference, is_percent in rows
        ]
    all_values = (forest.reference, *(value for values in row_values for value in values))
    return [Axis.from_values(all_values, is_percent=forest.is_percent[0])] * len(row_values)
