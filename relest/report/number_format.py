"""Number formatting, with the precision that each interval supports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from relest.api.result import Estimate, Interval

_MIN_FIXED_POINT_RESOLUTION = 1e-7  # below this, values near 0 use scientific notation
_MAX_DECIMALS = 14


@dataclass(frozen=True)
class NumberFormat:
    """Rounds to `resolution`, but never rounds another value onto 0, 1 or `reference`."""

    resolution: float
    is_percent: bool = True
    is_signed: bool = False
    reference: float | None = None  # such as a gate's limit
    fixed_decimals: int | None = None  # aligns a column; a value near 0 then prints as "<0.1%"

    @classmethod
    def from_interval(
        cls,
        interval: Estimate | Interval,
        *,
        is_percent: bool = True,
        is_signed: bool = False,
        significant_digits: int = 2,
        reference: float | None = None,
    ) -> Self:
        """Use the resolution that gives the interval's half-width `significant_digits`."""
        half_width = ((interval.upper or 0) - (interval.lower or 0)) / 2
        if not 0 < half_width < math.inf:
            half_width = 0.1
        resolution = 10 ** (math.floor(math.log10(half_width)) - significant_digits + 1)
        if not is_percent and (interval.upper or 0) <= 1:  # a coefficient such as the AUC
            resolution = min(resolution, 0.001)
        elif (
            not is_percent and interval.lower and 0 < interval.lower < math.inf
        ):  # a ratio's interval is skewed
            resolution = min(resolution, 10 ** (math.floor(math.log10(max(interval.lower, 0.01))) - 1))
        return cls(resolution, is_percent, is_signed, reference)

    @classmethod
    def from_column(
        cls,
        intervals: Sequence[Estimate | Interval],
        *,
        is_percent: bool = True,
        is_signed: bool = False,
        significant_digits: int = 2,
    ) -> Self:
        """Use the rows' median resolution, up to 100 times finer if the narrowest interval needs that."""
        row_formats = (
            cls.from_interval(interval, is_percent=is_percent, significant_digits=significant_digits)
            for interval in intervals
            if interval.lower is not None
        )
        resolutions = sorted(row_format.resolution for row_format in row_formats) or [0.01]
        median = resolutions[len(resolutions) // 2]
        column_format = cls(min(max(10 * resolutions[0], median / 100), median), is_percent, is_signed)
        if column_format.resolution < _MIN_FIXED_POINT_RESOLUTION:
            return column_format
        return replace(column_format, fixed_decimals=column_format.count_decimals(None))

    @property
    def _scale(self) -> int:
        return 100 if self.is_percent else 1

    def count_decimals(self, value: float | None) -> int:
        """Return the decimals of `resolution`, plus any that distinguish `value` from a boundary."""
        decimals = max(-round(math.log10(self.resolution * self._scale)), 1 if self.is_percent else 0)
        if value is not None:
            while decimals < _MAX_DECIMALS and self._find_colliding_boundary(value, decimals) is not None:
                decimals += 1
        return decimals

    def _find_colliding_boundary(self, value: float, decimals: int) -> float | None:
        """Return 0, 1 or `reference` if it differs from `value` but rounds to the same number."""
        rounded = round(value * self._scale, decimals)
        for boundary in (0, 1, self.reference):
            if boundary is None or abs(boundary - value) <= 1e-14:
                continue
            if round(boundary * self._scale, decimals) == rounded:
                return boundary
        return None

    def format_value(self, value: float | None) -> str:
        """Format a number. None is "undefined"."""
        if value is None or math.isinf(value):
            return "undefined" if value is None else "infinite"
        sign = "+" if self.is_signed and value else ""
        if (0 < abs(value) < 1e-6 and self.resolution < _MIN_FIXED_POINT_RESOLUTION) or abs(value) >= 1e12:
            precision = max(math.floor(math.log10(abs(value))) - round(math.log10(self.resolution)), 1)
            return f"{value:{sign}.{min(precision, 9)}e}"
        decimals, inequality = self.fixed_decimals, ""
        if decimals is None:
            decimals = 0 if value == 0 or (value == 1 and self.is_percent) else self.count_decimals(value)
        elif not self.is_signed:
            boundary = self._find_colliding_boundary(value, decimals)
            if boundary is not None:
                inequality = "<" if value > boundary else ">"
                value = boundary + math.copysign(10**-decimals / self._scale, value - boundary)
        return f"{inequality}{value * self._scale:{sign},.{decimals}f}{'%' if self.is_percent else ''}"

    def format_interval(self, interval: Estimate | Interval) -> str:
        """Format as "LOWER to UPPER", or "" if the interval is undefined."""
        if interval.lower is None:
            return ""
        return f"{self.format_value(interval.lower)} to {self.format_value(interval.upper)}"

    def format_compact(self, estimate: Estimate) -> str:
        """Format as "VALUE [LOWER, UPPER]", without percent signs."""
        value, lower, upper = (
            self.format_value(number).removesuffix("%")
            for number in (estimate.value, estimate.lower, estimate.upper)
        )
        return value if estimate.lower is None else f"{value} [{lower}, {upper}]"


def format_percent(rate: float) -> str:
    """Format a parameter, such as the confidence level, without rounding it."""
    return f"{rate * 100:.10g}%"


def format_probability(probability: float) -> str:
    """Format a probability without rounding it to 0 or 100%."""
    if probability > 0.999:
        return "over 99.9%"
    return "under 0.1%" if probability < 0.001 else f"{probability:.1%}"


def format_p_value(p_value: float | None) -> str:
    """Format a p-value. None is an empty cell."""
    if p_value is None:
        return ""
    if p_value < 1e-4:
        return "<0.0001"
    return f"{p_value:.3g}" if p_value >= 0.01 else f"{p_value:.4f}"
