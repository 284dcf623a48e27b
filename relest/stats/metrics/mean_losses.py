"""Metrics that are the mean of a loss: the error, the accuracy, the expected cost, pass@k and pass^k."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from relest.counts import Bools, Counts, Floats, Weights, sum_by
from relest.exceptions import format_count
from relest.stats.exceptions import ErrorCode, StatsError
from relest.stats.inference import IntervalEstimate
from relest.stats.linearization import Linearization, linearize_mean
from relest.stats.metrics.base import COSTS, LABELS, Evaluation, Metric, Requirement
from relest.stats.proportions import estimate_proportion
from relest.stats.survey import KORN_GRAUBARD, SurveyVariance


@dataclass(frozen=True, kw_only=True)
class MeanLoss(Metric):
    """The weighted mean Σw·loss/Σw of a loss in [0, 1], or 1 minus that if `higher_is_better`."""

    loss: Callable[[Evaluation], Floats | Bools]  # shape (cells,). A boolean loss gets the exact methods
    higher_is_better: bool = False

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        loss = self.loss(model)
        is_continuous = loss.dtype != bool and bool(((loss > 0) & (loss < 1)).any())
        linearization = linearize_mean(model.design, loss, is_continuous=is_continuous)
        return linearization.to_complement() if self.higher_is_better else linearization

    def get_binary_losses(self, model: Evaluation, class_index: int | None) -> tuple[Bools, Bools] | None:
        loss = self.loss(model)
        return (loss.astype(bool, copy=False), np.ones(len(loss), bool)) if loss.dtype == bool else None

    def compute_estimate(self, model: Evaluation) -> IntervalEstimate:
        design, loss, n = model.design, self.loss(model), model.counts.n
        if loss.dtype == bool and design.is_iid:
            method = model.settings.proportion_method
            mean = estimate_proportion(design.sum_by_group(n * loss), design.sum_by_group(n), method)
        elif loss.dtype == bool and model.settings.interval == KORN_GRAUBARD and not design.is_stratified:
            mean = SurveyVariance.from_losses(design, loss).estimate_korn_graubard()
        else:
            return super().compute_estimate(model)
        return mean.transform(lambda rate: 1 - rate) if self.higher_is_better else mean


class ExpectedCost(Metric):
    """The weighted mean of the items' costs. Every declared cost is possible, whether or not it occurred."""

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        costs, labels = model.settings.costs, model.counts.labels
        assert costs and labels
        return linearize_mean(
            model.design,
            costs.get_cell_costs(labels),
            np.append(costs.max_by_class, costs.max_absent_class_cost),
            kind=labels.truth,
            typical_values=np.append(costs.typical_by_class, costs.max_absent_class_cost),
            item_weights=model.table.outcome_weights[1],
        )


ERROR = MeanLoss(name="error", loss=lambda model: model.counts.loss)
ACCURACY = MeanLoss(name="accuracy", loss=ERROR.loss, higher_is_better=True)
COST = ExpectedCost(
    name="cost", max_value=np.inf, higher_is_better=False, is_percentage=False, requirements=(COSTS, LABELS)
)

_REPEATED_TRIALS = Requirement(
    ErrorCode.REPEATED_TRIALS,
    "several trials of each question",
    lambda model: model.counts.cluster is not None,
)


@dataclass(frozen=True, kw_only=True)
class PassK(MeanLoss):
    """The probability that any of k trials of a question passes (pass@k), or that all do (pass^k).

    For c passes in n independent trials, 1 − C(n − c, k)/C(n, k) and C(c, k)/C(n, k) are unbiased, which
    (c/n)^k is not. The metric is their mean over the questions.

    Reference: Chen et al. (2021), Evaluating large language models trained on code, arXiv:2107.03374.
    """

    k: int
    requires_all: bool
    loss: Callable[[Evaluation], Floats | Bools] = lambda model: model.counts.loss
    higher_is_better: bool = True
    in_overview: bool = False

    def select_evaluation(self, model: Evaluation) -> Evaluation:
        """Return one item for each question, with the question's estimate as its credit."""
        counts, units = model.counts, model.design.by_task.sampled_units
        if counts.cluster is None:
            return model.replace_counts(replace(counts, credit=None))
        multiplicity = units.multiplicity
        trials = sum_by(units.row, counts.n, len(multiplicity)) / multiplicity
        passes = sum_by(units.row, counts.n * ~counts.wrong, len(multiplicity)) / multiplicity
        if (trials < self.k).any():
            raise StatsError(
                f"{self.name} needs {self.k:,} trials or more of every question, but there are fewer of "
                f"{format_count(int(multiplicity[trials < self.k].sum()), 'question')}."
            )
        if self.requires_all:
            credit = _compute_all_drawn_probability(passes, trials, self.k)
        else:
            credit = 1 - _compute_all_drawn_probability(trials - passes, trials, self.k)
        cell = np.empty(len(trials), np.int64)  # any cell of each question
        cell[units.row] = units.cell
        slices = {name: column.take(cell) for name, column in counts.slices.items()}
        questions = Counts(
            multiplicity.astype(np.int64),
            credit < 1,
            slices=slices,
            weights=counts.weights and Weights.from_uniform(multiplicity, units.size),
            credit=credit,
            stratum=counts.stratum and counts.stratum.take(cell),
        )
        return model.replace_counts(questions)


def _compute_all_drawn_probability(c: Floats, n: Floats, k: int) -> Floats:
    """Return C(c, k)/C(n, k): the probability that k of n trials, drawn without replacement, are among c."""
    gammaln, valid_c = scipy.special.gammaln, np.maximum(c, k)
    log_ratio = (gammaln(valid_c + 1) - gammaln(n + 1)) - (gammaln(valid_c - k + 1) - gammaln(n - k + 1))
    return np.asarray(np.where(c < k, 0, np.exp(log_ratio)))


def parse_pass_k(name: str) -> PassK | None:
    """Return the metric for a name such as "pass@5" or "pass^2", and None for any other name."""
    prefix, digits = name[:5], name[5:]
    if prefix not in ("pass@", "pass^") or not (digits.isdecimal() and len(digits) < 10 and int(digits) > 0):
        return None
    k = int(digits)
    requirements = (_REPEATED_TRIALS,) if k > 1 else ()
    return PassK(name=f"{prefix}{k}", k=k, requires_all=prefix == "pass^", requirements=requirements)
