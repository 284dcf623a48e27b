"""Results about a training procedure: pools its seeds, and reports where the variance comes from."""

import math
from dataclasses import replace

import numpy as np

from relest.api import design, restrictions
from relest.api.result import Procedure, ResultType, VarianceComponents
from relest.counts import Counts, pool_runs
from relest.io.types import EvaluationData
from relest.stats.inference import IntervalEstimate
from relest.stats.metrics.base import Evaluation
from relest.stats.survey import SurveyVariance
from relest.stats.training import SeedEstimate


def pool_seeds(data: EvaluationData) -> EvaluationData:
    """Replace the fitted models by their procedures, if each is one seed."""
    if not data.procedure_names:
        return data
    runs: dict[str, list[Counts]] = {}
    for name, counts in zip(data.procedure_names, data.models, strict=True):
        runs.setdefault(name, []).append(counts)
    design.validate_design(data.models[0], restrictions.SEEDS)
    return replace(
        data, model_names=list(runs), models=list(map(pool_runs, runs.values())), procedure_names=()
    )


def summarize_procedure(data: EvaluationData) -> Procedure | None:
    """Return the `procedure` field of a result, which is None for fitted models."""
    fold_count = max(counts.fold_count for counts in data.models) or None
    if not data.models[0].runs:
        return Procedure(folds=fold_count) if fold_count else None
    seed_counts = tuple(len(counts.runs) for counts in data.models)
    return Procedure(seeds=seed_counts, items=data.models[0].runs[0].item_count, folds=fold_count)


def attach_seed_variance(
    result: ResultType,
    metric: str,
    estimate: IntervalEstimate,
    index: int = 0,
    *,
    test: tuple[float, float] | None = None,
) -> ResultType:
    """Add the variance components of the element `index` of `estimate`, if it has seeds.

    `test` is the limit and the tail probability of an undecided test, for which the required sizes are added.
    """
    if (
        not isinstance(estimate, SeedEstimate)
        or not result.procedure
        or math.isnan(estimate.value.flat[index])
    ):
        return result
    variance, procedure = estimate.variance, replace(result.procedure, variance_of=metric)
    if test:
        seed_count, unit_count = (sizes.flat[index] for sizes in estimate.find_required_sizes(*test))
        item_count = unit_count / variance.unit_count.flat[index] * (procedure.items or 0)
        procedure = replace(
            procedure,
            is_undecided=True,
            seeds_needed=None if math.isnan(seed_count) else int(seed_count),
            items_needed=None if math.isnan(item_count) else math.ceil(item_count),
        )
    components = VarianceComponents(float(variance.items.flat[index]), float(variance.seeds.flat[index]))
    return replace(result, procedure=procedure, variance_components=components)


def estimate_survey_variance(
    overall: Evaluation, error: IntervalEstimate, level: float
) -> tuple[float, float | None]:
    """Return the effective sample size and the standard error of the `error` rate, with training variance."""
    fitted = overall.runs or [overall]
    losses = np.mean([model.counts.loss for model in fitted], axis=0)
    survey = SurveyVariance.from_losses(fitted[0].design, losses)
    design_effect = overall.design.training_design_effect
    effective_items, variance = survey.effective_items[0] / design_effect, survey.variance[0] * design_effect
    if isinstance(error, SeedEstimate):
        seed_items = error.variance.compute_effective_items(error.value, (1 - level) / 2)[0]
        effective_items, variance = np.fmin(effective_items, seed_items), error.variance.total[0]
    return float(effective_items), float(np.sqrt(variance)) if survey.units[0] > 1 else None
