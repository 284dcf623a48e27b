"""`estimate` and `compare_losses`: the error rate, or the probabilities of v regions, under each loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Unpack

import numpy as np

from relest.api import arguments, bayes, design, inputs, restrictions, training
from relest.api.arguments import Column, CountKeywords, Data, Rate, RegionCounts, expand_options
from relest.api.bayes import BayesSettings, Losses, PosteriorFit, RegionSample
from relest.api.design import Judge
from relest.api.explanation import explain_fit
from relest.api.fold_score_dispatch import accept_fold_scores
from relest.api.result import Estimate, IfRequested, Interval, Result, append_notes
from relest.counts import Floats
from relest.exceptions import InputError, format_list, format_option
from relest.io.types import LoadSpec
from relest.stats.design import select_slice_column
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.numerics import Bounds, ScaledBeta, divide
from relest.stats.proportions import compute_goodman_intervals
from relest.stats.survey import fit_judge_posterior

DEFAULT_LOSSES = ("simple", "quadratic", "normalized", "absolute")


@dataclass(frozen=True)
class LossInfo:
    formula: str
    picks: str  # the point estimator that minimizes the loss
    bayesian: bool


@dataclass(frozen=True)
class Region:
    name: str
    count: int
    estimates: Mapping[str, float]
    credible: Interval
    simultaneous: Interval | None  # Goodman's confidence interval, if requested


@dataclass(frozen=True, kw_only=True, repr=False)
class EstimateResult(Result):
    """With `counts`, only `regions` is estimated, and the fields about the error rate are None."""

    command = "estimate"
    items: int | IfRequested  # None for fold scores
    wrong: int | IfRequested = None
    error: float | IfRequested = None  # observed; with a judge, corrected
    estimates: Mapping[str, float] | IfRequested = None
    credible: Interval | IfRequested = None
    confidence: Interval | IfRequested = None
    level: float
    credible_method: str
    confidence_method: str | None = None
    prior: Sequence[float] | IfRequested = None
    posterior: Sequence[float] | IfRequested = None  # the parameters of the error rate's Beta distribution
    posterior_range: Interval | None = None  # with a judge, the support that the Beta is scaled to
    judge: Judge | IfRequested = None
    clusters: int | None = None
    effective_items: float | None = None
    standard_error: float | None = None
    metrics: Mapping[str, Estimate] | IfRequested = None  # of fold scores that are no error rate
    positive: str | None = None
    diagnostic: Mapping[str, Estimate] | IfRequested = None
    diagnostic_counts: Mapping[str, tuple[int, int]] | IfRequested = None  # numerator and denominator
    methods: Mapping[str, str] | IfRequested = None  # the citable name of each confidence interval
    losses: Mapping[str, LossInfo]
    regions_of: str | None = None
    regions_prior_weight: float | None = None
    regions: Sequence[Region] | IfRequested = None
    explanation: Sequence[str] | IfRequested = None
    implicit_losses: Sequence[str] = field(default=(), compare=False)  # shown only in detailed output

    def compute_density(self, bin_count: int) -> tuple[Floats, Floats]:
        """Return bin edges that span the posterior, and each bin's mass relative to the largest."""
        assert self.posterior and self.credible
        support = self.posterior_range or Interval(0, 1)
        beta = ScaledBeta(*map(np.asarray, (*self.posterior, support.lower, support.upper)))
        low = min(float(beta.ppf(0.001)), self.credible.lower)
        high = max(float(beta.ppf(0.999)), self.credible.upper)
        edges = np.linspace(0 if low < (high - low) / 20 else low, high, bin_count + 1)
        masses = np.diff(beta.cdf(edges))
        return edges, masses / masses.max(initial=1e-300)


@dataclass(frozen=True, kw_only=True, repr=False)
class LossComparison(EstimateResult):
    command = "compare-losses"
    page_name = "estimate"
    risk: Mapping[str, Mapping[str, float]]  # scoring loss -> the estimate's loss -> posterior expected loss
    relative_density: Mapping[str, float]
    spread: float  # the range of the Bayesian estimates
    spread_share: float  # `spread` as a proportion of the credible interval's width
    spread_of: str | None = None  # with `counts`, the region where that proportion is largest


@expand_options
@design.translate_stats_errors()
@accept_fold_scores
def estimate(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    correct: int | None = None,
    wrong: int | None = None,
    total: int | None = None,
    counts: RegionCounts | None = None,
    regions: str | None = None,
    loss: Losses = None,
    loss_weight: str | Sequence[float] | None = None,
    prior: str | Sequence[float] = "uniform",
    judge: Column | None = None,
    average_over: Column | None = None,
    fixed_suite: bool = False,
    confidence: Rate = 0.95,
    interval: str | Sequence[str] | None = None,
    explain: bool = False,
    **options: Unpack[CountKeywords],
) -> EstimateResult:
    """Estimate the error rate under each loss, with a credible interval and a confidence interval.

    Parameters
    ----------
    data, y_pred
        A path, a list of shards or a dataframe; the true and the predicted labels; or an array of outcomes.
    correct, wrong, total
        Any two of these counts, in place of data.
    counts
        The multinomial case, in place of data: the item count of each of v regions, as a list or a dict.
    regions
        Also estimate the distribution of the "errors" over the true classes, of the items over the "cells"
        of the confusion matrix, or of the items over the values of a column.
    loss
        Replaces the four default losses: names such as "asymmetric:10", formulas in p and q, or functions.
    loss_weight
        Exponents γ that weight the quadratic and normalized losses by Π p^γ; or, for two outcomes, any
        weight c(p) as a formula in p.
    prior
        "uniform", "jeffreys" or "perks"; or pseudo-counts: wrong and correct, or one for each region.
    judge
        An automatic judge's verdict on every item. The outcome is then missing for unlabelled items.
    average_over
        The task of each item. Every metric is then the unweighted mean over these fixed tasks.
    fixed_suite
        Treat the questions as fixed, and only their trials as random.
    confidence
        The level of both intervals.
    interval
        Other methods: "hpd" for the credible interval; "wilson", "jackknife" and others for the
        confidence interval; "goodman" for simultaneous intervals of all regions.
    explain
        Add the prior, the posterior and the arithmetic of each estimate.

    Examples
    --------
    >>> result = estimate(correct=87, wrong=13)
    >>> round(result.estimates["quadratic"], 4), round(result.confidence.upper, 4)
    (0.1373, 0.212)
    """
    losses = bayes.parse_losses(loss, () if loss else DEFAULT_LOSSES, takes_vectors=counts is not None)
    settings = BayesSettings.from_arguments(losses, loss_weight, prior, confidence, interval, explain)
    keywords = {**options, "correct": correct, "wrong": wrong, "total": total}
    keywords |= {"judge": judge, "average_over": average_over}
    result, _ = _run_estimate(_DataRequest(data, y_pred, keywords, counts, regions, fixed_suite), settings)
    return result


@expand_options
@design.translate_stats_errors()
def compare_losses(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    correct: int | None = None,
    wrong: int | None = None,
    total: int | None = None,
    counts: RegionCounts | None = None,
    regions: str | None = None,
    loss: Losses = None,
    loss_weight: str | Sequence[float] | None = None,
    prior: str | Sequence[float] = "uniform",
    judge: Column | None = None,
    average_over: Column | None = None,
    fixed_suite: bool = False,
    confidence: Rate = 0.95,
    interval: str | Sequence[str] | None = None,
    explain: bool = False,
    **options: Unpack[CountKeywords],
) -> LossComparison:
    """Run `estimate`, and add the posterior risk of each estimate under each loss.

    Parameters
    ----------
    loss
        Losses to add to the default ones. Every other parameter is that of `estimate`.

    Examples
    --------
    >>> result = compare_losses(counts={"ok": 40, "miss": 7, "timeout": 3})
    >>> [round(region.estimates["quadratic"], 3) for region in result.regions]
    [0.774, 0.151, 0.075]
    """
    default_names = (*DEFAULT_LOSSES, "minimax") if judge is None else DEFAULT_LOSSES
    losses = bayes.parse_losses(loss, default_names, takes_vectors=counts is not None)
    settings = BayesSettings.from_arguments(losses, loss_weight, prior, confidence, interval, explain)
    keywords = {**options, "correct": correct, "wrong": wrong, "total": total}
    keywords |= {"judge": judge, "average_over": average_over}
    request = _DataRequest(data, y_pred, keywords, counts, regions, fixed_suite, default_regions="errors")
    requested_names = {item.name for item in bayes.parse_losses(loss, (), takes_vectors=counts is not None)}
    implicit_losses = [name for name in default_names if name not in (*DEFAULT_LOSSES, *requested_names)]
    return replace(_compare_estimates(*_run_estimate(request, settings)), implicit_losses=implicit_losses)


@dataclass(frozen=True)
class _DataRequest:
    """The arguments that select the data, as opposed to the `BayesSettings`."""

    data: Data | None
    y_pred: Column | None
    keywords: inputs.Keywords
    counts: RegionCounts | None
    regions: str | None
    fixed_suite: bool
    default_regions: str | None = None  # used if `regions` is None and the items have labels


def _run_estimate(request: _DataRequest, settings: BayesSettings) -> tuple[EstimateResult, PosteriorFit]:
    """Return the result and its main fit: that of the error rate, or with `counts` that of the regions."""
    if request.counts is None:
        return _estimate_test_set(request, settings)
    if request.regions or request.fixed_suite or inputs.has_count_keywords(request.keywords):
        raise InputError(
            f"{format_option('counts')} cannot be combined with {format_option('correct')}, "
            f"{format_option('wrong')}, {format_option('regions')} or {format_option('fixed_suite', True)}."
        )
    inputs.reject_data_arguments(request.data, request.y_pred, request.keywords)
    return _estimate_multinomial(arguments.parse_region_counts(request.counts), settings)


def _estimate_multinomial(
    counts: Mapping[str, int], settings: BayesSettings
) -> tuple[EstimateResult, PosteriorFit]:
    settings.validate_lengths(len(counts))
    if settings.has_weight_formula and len(counts) > 2:
        raise InputError(
            f"A formula for {format_option('loss_weight')} needs two regions, got {len(counts):,}. Pass one "
            "exponent for each region."
        )
    binary_losses = [loss.name for loss in settings.losses if loss.two_regions_only]
    if binary_losses and len(counts) > 2:
        raise InputError(
            f"The loss {format_list(binary_losses)} needs two regions, but {format_option('counts')} has "
            f"{len(counts):,}."
        )
    if settings.confidence_method:
        option = format_option("interval", settings.confidence_method)
        raise InputError(f"{option} applies to an error rate. For regions, use {bayes.SIMULTANEOUS_METHOD}.")
    values = np.array(list(counts.values()), float)
    fit = bayes.fit_posterior(values, settings)
    result = _create_result(sum(counts.values()), fit, settings)
    return _add_regions(result, RegionSample("counts", list(counts), values, values), fit, settings), fit


def _estimate_test_set(request: _DataRequest, settings: BayesSettings) -> tuple[EstimateResult, PosteriorFit]:
    keywords, regions, positive = request.keywords, request.regions, request.keywords.get("positive")
    if regions and any(keywords[name] is not None for name in arguments.OUTCOME_KEYWORDS):
        restrictions.validate_features([restrictions.REGIONS, restrictions.COUNTS])
    region_column = None if regions in bayes.LABEL_REGIONS else regions
    needs_classes = positive is not None or bool(regions or request.default_regions)
    load_spec = LoadSpec(
        accepts_strata=True,
        accepts_procedures=True,
        needs_classes=needs_classes,
        keeps_stored_slices=False,
        bins_slices=False,
    )
    test_set = inputs.load_test_set(
        request.data, request.y_pred, {**keywords, "by": region_column}, load_spec
    )
    if positive is not None or regions in bayes.LABEL_REGIONS:
        inputs.require_classes(test_set)
    test_set = training.pool_seeds(test_set)
    if request.fixed_suite:
        test_set = design.convert_to_fixed_suite(test_set)
    (counts,) = select_slice_column(test_set.models, region_column)
    method = design.resolve_confidence_method(settings.confidence_method, counts)
    overall = Evaluation(select_slice_column([counts], None)[0], MetricSettings(method))
    ERROR.check_requirements(overall)
    design.validate_design(counts, restrictions.REGIONS if regions else None)

    region_kind = regions or (
        request.default_regions
        if counts.labels and not (overall.design.is_stratified or counts.runs)
        else None
    )
    sample = bayes.count_regions(counts, region_kind) if region_kind else None
    if sample and counts.fold_count:
        sample = replace(
            sample, effective_counts=sample.effective_counts / overall.design.training_design_effect
        )
    if regions and sample and len(sample.names) > 2:
        settings.validate_lengths(2, len(sample.names))
    else:
        settings.validate_lengths(2)
    result, fit = _estimate_error_rate(overall, settings)
    result = replace(result, notes=(*test_set.notes, *design.describe_design(counts), *result.notes))
    if sample:
        result = _estimate_regions(result, sample, replace(settings, losses=fit.losses))
    elif settings.is_simultaneous:
        raise InputError(
            f"{format_option('interval', bayes.SIMULTANEOUS_METHOD)} applies to regions. Pass "
            f"{format_option('regions')} or {format_option('counts')}."
        )
    positive = test_set.positive_label or positive
    if positive is not None:
        result = _add_diagnostics(result, overall, positive)
    result = inputs.attach_provenance(result, test_set)
    return training.attach_seed_variance(result, "error", ERROR.evaluate(overall)), fit


def _create_result(item_count: int | None, fit: PosteriorFit, settings: BayesSettings) -> EstimateResult:
    losses = {
        loss.name: LossInfo(f"c(p) {loss.formula}", f"weighted {loss.estimator_name}", bayesian=True)
        if loss.supports_weight and settings.weight_exponents
        else LossInfo(loss.formula, loss.estimator_name, bayesian=loss.risk is not None)
        for loss in fit.losses
    }
    return EstimateResult(
        items=item_count, level=settings.level, credible_method=settings.credible_method, losses=losses
    )


def _estimate_error_rate(overall: Evaluation, settings: BayesSettings) -> tuple[EstimateResult, PosteriorFit]:
    counts, prior, error = overall.counts, settings.build_prior(2), ERROR.evaluate(overall)
    error_rate = float(error.value[0])
    has_loss_weight = settings.weight_exponents or settings.has_weight_formula
    design.validate_design(counts, restrictions.LOSS_WEIGHT if has_loss_weight else None)
    if counts.judge:
        distribution = fit_judge_posterior(overall.design, counts.loss, prior)
        fit = bayes.fit_corrected_posterior(distribution, error_rate, settings)
        result = replace(
            _create_result(counts.item_count, fit, settings),
            posterior_range=Interval(float(distribution.low), float(distribution.high)),
            judge=design.summarize_judge(counts),
            clusters=counts.cluster.count if counts.cluster else None,
        )
    elif overall.design.is_iid and counts.credit is None and not (counts.runs or counts.fold_count):
        outcome_counts = np.array([counts.wrong_count, counts.item_count - counts.wrong_count], float)
        result, fit = fit_outcome_counts(outcome_counts, counts.item_count, settings)
    else:
        effective_items, standard_error = training.estimate_survey_variance(overall, error, settings.level)
        outcome_counts = np.array([error_rate, 1 - error_rate]) * effective_items
        result, fit = fit_outcome_counts(outcome_counts, counts.item_count, settings)
        result = replace(
            result,
            clusters=counts.cluster.count if counts.cluster else None,
            effective_items=effective_items,
            standard_error=standard_error,
        )
    result = replace(
        result,
        wrong=counts.wrong_count,
        error=None if math.isnan(error_rate) else error_rate,
        estimates={name: float(values[0]) for name, values in fit.estimates.items()},
        credible=_get_first_interval(fit.credible_bounds),
        confidence=_get_first_interval(error.compute_interval(settings.level)),
        confidence_method=overall.settings.interval,
        methods={"error": error.method},
        prior=tuple(prior.tolist()),
        posterior=tuple(fit.posterior.alpha.tolist()),
        explanation=explain_fit(fit, settings) if settings.explain else None,
    )
    multipliers = {"the error": error.find_lifting_multipliers((1 - settings.level) / 2)}
    return append_notes(result, *design.describe_minimum_margin(counts, multipliers)), fit


def fit_outcome_counts(
    outcome_counts: Floats, item_count: int | None, settings: BayesSettings
) -> tuple[EstimateResult, PosteriorFit]:
    """`outcome_counts` are the effective numbers of wrong and of correct items."""
    fit = bayes.fit_posterior(outcome_counts, settings)
    result = _create_result(item_count, fit, settings)
    if not fit.has_boundary_mode:
        return result, fit
    outcome, mode = ("errors", "0") if fit.posterior.alpha[0] <= 1 else ("correct items", "100%")
    note = (
        f"With {'no' if 0 in outcome_counts else 'so few'} {outcome}, the simple and normalized losses "
        f"estimate {mode}, the posterior mode. Report it only together with the interval."
    )
    return append_notes(result, note), fit


def _get_first_interval(bounds: Bounds) -> Interval:
    return Interval(float(bounds[0][0]), float(bounds[1][0]))


def _estimate_regions(
    result: EstimateResult, sample: RegionSample, settings: BayesSettings
) -> EstimateResult:
    region_count, item_count = len(sample.names), sample.effective_counts.sum()
    if region_count < 2 or not sample.counts.any():
        return append_notes(
            result, "There is no table of regions: it needs two regions and at least one item."
        )
    settings = settings.drop_error_rate_options(region_count)
    if (
        sample.kind == "cells"
        and region_count > item_count
        and (settings.build_prior(region_count) == 1).all()
    ):
        raise InputError(
            f"A uniform prior on {region_count:,} cells would outweigh the {item_count:,.0f} items. Pass "
            f"{format_option('prior', 'perks')}, whose total weight is one item."
        )
    return _add_regions(result, sample, bayes.fit_posterior(sample.effective_counts, settings), settings)


def _add_regions(
    result: EstimateResult, sample: RegionSample, fit: PosteriorFit, settings: BayesSettings
) -> EstimateResult:
    counts, prior_weight = sample.effective_counts, float(fit.posterior.prior.sum())
    if fit.has_boundary_mode:
        result = append_notes(
            result,
            "The simple and normalized losses estimate 0 for an empty region, although it may still occur.",
        )
    if prior_weight > max(float(counts.sum()), 2):
        result = append_notes(
            result,
            f"The prior outweighs the data. For a weaker prior, pass {format_option('prior', 'perks')}.",
        )
    simultaneous = compute_goodman_intervals(counts, settings.level) if settings.is_simultaneous else None
    regions = _build_regions(sample, fit, simultaneous)
    if settings.explain:
        lines = explain_fit(fit, settings, sample.names)
        result = replace(result, explanation=[*(result.explanation or ()), *lines])
    return replace(result, regions=regions, regions_of=sample.kind, regions_prior_weight=prior_weight)


def _build_regions(
    sample: RegionSample, fit: PosteriorFit, simultaneous: Bounds | None
) -> tuple[Region, ...]:
    # Regions with equal counts have equal values. Sharing their objects keeps a million regions fast.
    cache: dict[tuple[float, ...], tuple[dict[str, float], Interval, Interval | None]] = {}
    columns = (*fit.credible_bounds, *fit.estimates.values(), *(simultaneous or ()))
    rows = zip(*(column.tolist() for column in columns), strict=True)
    regions = []
    for name, count, row in zip(sample.names, sample.counts.astype(np.int64).tolist(), rows, strict=True):
        if row not in cache:
            estimates = dict(zip(fit.estimates, row[2:], strict=False))
            cache[row] = estimates, Interval(*row[:2]), Interval(*row[-2:]) if simultaneous else None
        regions.append(Region(name, count, *cache[row]))
    return tuple(regions)


def _add_diagnostics(result: EstimateResult, overall: Evaluation, positive: object) -> EstimateResult:
    from relest.api.metric_specs import compute_diagnostics  # imports every metric, which slows start-up

    diagnostics = compute_diagnostics(overall, positive, result.level)
    return replace(
        append_notes(result, *diagnostics.notes),
        positive=diagnostics.positive_label,
        diagnostic=diagnostics.estimates,
        diagnostic_counts=diagnostics.counts,
        methods={**result.methods, **diagnostics.methods},
    )


def _compare_estimates(result: EstimateResult, fit: PosteriorFit) -> LossComparison:
    posterior, estimates = fit.posterior, fit.estimates
    risk = {
        loss.name: {name: loss.risk(posterior, fit.weight_exponents, q) for name, q in estimates.items()}
        for loss in fit.losses
        if loss.risk
    }
    infinite_names = [name for name, row in risk.items() if any(map(math.isinf, row.values()))]
    if infinite_names:
        result = append_notes(
            result,
            f"Under {format_list(infinite_names)}, some risks are infinite, as when a loss divides by a rate "
            "that may be 0.",
        )
    spreads = np.ptp([estimates[name] for name in risk], axis=0)
    lower, upper = fit.credible_bounds
    relative_spreads = divide(spreads[: len(lower)], upper - lower, 0)
    is_error_rate = result.wrong is not None
    index = 0 if is_error_rate else int(relative_spreads.argmax())
    return LossComparison(
        **vars(result),
        risk=risk,
        relative_density={name: posterior.compute_relative_density(q) for name, q in estimates.items()},
        spread=float(spreads[index]),
        spread_share=float(relative_spreads[index]),
        spread_of=None if is_error_rate else result.regions[index].name,
    )
