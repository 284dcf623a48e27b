"""The base class of all results, and the value types that they share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import orjson

from relest.counts import Floats, RowCounts

if TYPE_CHECKING:
    from rich.console import RenderableType

    from relest.stats.inference import IntervalEstimate

SCHEMA_VERSION = 1

# Marks a field that is None unless the call requested it, so that type checkers demand no None check.
IfRequested = Any


@dataclass(frozen=True)
class Interval:
    lower: float
    upper: float


@dataclass(frozen=True)
class Estimate:
    """A value and its confidence interval. Each is None where it is undefined."""

    value: float | None
    lower: float | None
    upper: float | None


UNDEFINED_ESTIMATE = Estimate(None, None, None)


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """The training runs of a result that is about a procedure, and not about a fitted model."""

    seeds: Sequence[int] | None = None  # their number, for each procedure
    items: int | None = None  # that each seed predicted
    folds: int | None = None  # of out-of-fold rows
    fold_scores: int | None = None  # their number, if the input has no items
    test_size: float | None = None  # of each fold score
    candidates: int | None = None  # of a search, from which the best was selected
    variance_of: str | None = None  # the metric of `variance_components`
    is_undecided: bool = False  # so the next two fields apply; None there means that no size suffices
    seeds_needed: int | None = None  # on the same items, for 80% power
    items_needed: int | None = None  # with the same seeds


@dataclass(frozen=True)
class VarianceComponents:
    """The two terms of the squared standard error of a metric, or of a difference."""

    items: float
    seeds: float


def build_estimates(values: Floats, lower_bounds: Floats, upper_bounds: Floats) -> list[Estimate]:
    """Convert three arrays of one shape to a flat list of estimates. NaN becomes None."""

    def build_estimate(value: float, lower: float, upper: float) -> Estimate:
        if not math.isnan(value):
            return Estimate(value, lower, upper)
        return UNDEFINED_ESTIMATE if math.isnan(lower) else Estimate(None, lower, upper)

    # Adding 0.0 turns -0.0 into 0.0.
    columns = [(array.ravel() + 0.0).tolist() for array in (values, lower_bounds, upper_bounds)]
    return list(map(build_estimate, *columns))


def summarize_estimate(estimate: "IntervalEstimate", level: float) -> list[Estimate]:
    """Return each value of `estimate`, in row-major order, with its two-sided interval at `level`."""
    return build_estimates(estimate.value, *estimate.compute_interval(level))


def replace_nan_with_none(values: Floats) -> list[float | None]:
    """Flatten `values` to a list with None in place of NaN."""
    return [None if math.isnan(value) else value for value in values.ravel().tolist()]


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """Prints as tables. A field whose default is None is omitted from the JSON while it is None."""

    command: ClassVar[str]
    page_name: ClassVar[str] = ""  # the module in `report.pages`, if it is not named after the command
    columns: Mapping[str, str] | None = None
    rows: RowCounts | None = None
    trials: int | None = None  # per question, if all questions have the same number
    partial_credit: bool | None = None
    procedure: Procedure | None = None
    variance_components: VarianceComponents | None = None
    notes: Sequence[str] = ()
    files: Sequence[str] = field(default=(), compare=False)
    subject: str = field(default="", compare=False)  # the models, for a title
    metric_aliases: Mapping[str, str] = field(default_factory=dict, compare=False)  # name -> as requested

    def _get_json_fields(self) -> dict[str, object]:
        base_names = {base_field.name for base_field in fields(Result)}
        content: dict[str, object] = {"schema": SCHEMA_VERSION, "command": self.command}
        for result_field in sorted(fields(self), key=lambda candidate: candidate.name in base_names):
            value = getattr(self, result_field.name)
            if result_field.compare and not (result_field.default is None and value is None):
                content[result_field.name] = value
        return content

    def to_json(self) -> str:
        """Serialize as strict JSON: an undefined or infinite number is null."""
        options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(self._get_json_fields(), option=options).decode()

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        content: dict[str, Any] = orjson.loads(self.to_json())
        return content

    def to_pandas(self) -> Any:
        """Return the table that `--format csv` prints as a DataFrame. Requires pandas."""
        from relest.report.tabular import build_data_frame

        return build_data_frame(self)

    def to_flat_dict(self) -> dict[str, float]:
        """Return the defined numbers for an experiment tracker, keyed as `error` and `error_lower`."""
        from relest.report.tabular import flatten_result

        return flatten_result(self)

    def save(self, path: Any) -> None:
        """Write the format that the extension of `path` names, as `--output` does."""
        from relest.report.renderers import save_result

        save_result(self, path)

    def __repr__(self) -> str:
        from relest.report.renderers import render_result

        return render_result(self, "table").rstrip()

    def __rich__(self) -> "RenderableType":
        from relest.report.renderers import build_rich_renderable

        return build_rich_renderable(self)

    def _repr_html_(self) -> str:
        from relest.report.renderers import render_notebook_html

        return render_notebook_html(self)


ResultType = TypeVar("ResultType", bound=Result)


def append_notes(result: ResultType, *notes: str) -> ResultType:
    """Return a copy of `result` with `notes` appended."""
    return replace(result, notes=(*result.notes, *notes))
