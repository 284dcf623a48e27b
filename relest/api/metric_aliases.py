"""The names by which a call requested its metrics. Pages show them; JSON and CSV keys stay canonical."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import ParamSpec

from relest.api.result import ResultType
from relest.options import as_list
from relest.stats.metrics.registry import METRICS

P = ParamSpec("P")


def record_metric_aliases(function: Callable[P, ResultType]) -> Callable[P, ResultType]:
    """Set the result's `metric_aliases` from the `metric` and `require` keywords."""

    @wraps(function)
    def call_and_record(*args: P.args, **kwargs: P.kwargs) -> ResultType:
        result = function(*args, **kwargs)
        texts = [*as_list(kwargs.get("metric")), *as_list(kwargs.get("require"))]
        names = [re.split(r"[\[<>=\s]", str(text).strip().lower().replace("-", "_"))[0] for text in texts]
        aliases = {
            metric.name: name
            for metric in METRICS.values()
            for name in names
            if metric.per_class and name in metric.aliases and metric.name not in names
        }
        return replace(result, metric_aliases=aliases) if aliases else result

    return call_and_record
