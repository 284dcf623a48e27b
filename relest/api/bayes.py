"""The Bayesian analysis behind `estimate`: its options, the regions of a test set, and the posterior fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from relest.api.arguments import Rate, parse_confidence, parse_floats
from relest.api.design import CONFIDENCE_METHODS
from relest.counts import MAX_ITEM_COUNT, Counts, Factor, Floats
from relest.exceptions import InputError, format_option, make_unknown_name_error, quote_text
from relest.options import as_list
from relest.stats.losses import (
    Loss,
    adapt_to_corrected_posterior,
    apply_weight_formula,
    make_custom_loss,
    parse_loss,
)
from relest.stats.numerics import Bounds, ScaledBeta
from relest.stats.posterior import CREDIBLE_INTERVALS, PRIORS, CorrectedPosterior, Posterior
from relest.stats.units import SamplingUnits

LossArgument = str | Callable[[Any, Any], Any]
Losses = LossArgument | Sequence[LossArgument] | Mapping[str, LossArgument] | None

SIMULTANEOUS_METHOD = "goodman"
LABEL_REGIONS = ("errors", "cells")  # the values of `regions` that are not column names
MAX_REGIONS = 1_100_000


def parse_losses(argument: Losses, default_names: Sequence[str], *, takes_vectors: bool) -> list[Loss]:
    """Return the default losses, then those of `argument`, with non-Bayesian estimators last.

    With `takes_vectors`, a custom function receives p and q for all regions, not just the error rate.
    """
    losses = {name: parse_loss(name) for name in default_names}
    entries = (
        argument.items() if isinstance(argument, Mapping) else [("", item) for item in as_list(argument)]
    )
    for name, definition in entries:
        if callable(definition):
            name = name or getattr(definition, "__name__", "<lambda>").replace("<lambda>", "custom")
            unique_name = f"{name} {len(losses) + 1}" if name in losses else name
            loss = make_custom_loss(unique_name, definition, takes_vectors=takes_vectors)
        else:
            loss = parse_loss(str(definition))
        losses[loss.name] = loss
    return sorted(losses.values(), key=lambda loss: loss.risk is None)


@dataclass(frozen=True)
class BayesSettings:
    """The parsed options of `estimate` and `compare_losses`."""

    losses: Sequence[Loss]
    named_prior: Callable[[int], float]  # region count -> pseudo-count of each region
    prior_values: Sequence[float] | None  # replace `named_prior` where the region count matches
    weight_exponents: Sequence[float] | None  # the γ of `loss_weight`; 0 where the region count differs
    level: float
    credible_method: str
    confidence_method: str | None
    is_simultaneous: bool
    explain: bool

    @classmethod
    def from_arguments(
        cls,
        losses: Sequence[Loss],
        loss_weight: str | Sequence[float] | None,
        prior: str | Sequence[float],
        confidence: Rate,
        interval: str | Sequence[str] | None,
        explain: bool,
    ) -> Self:
        """Parse and validate the parameters of the same names."""
        prior_name, prior_values = _parse_prior(prior)
        methods = [str(name).lower() for name in as_list(interval)]
        known_methods = (*CREDIBLE_INTERVALS, *CONFIDENCE_METHODS, SIMULTANEOUS_METHOD)
        for method in methods:
            if method not in known_methods:
                raise make_unknown_name_error("interval method", method, known_methods)
        if loss_weight is not None and not any(loss.supports_weight for loss in losses):
            raise InputError(
                f"{format_option('loss_weight')} applies to the quadratic and normalized losses only."
            )
        if isinstance(loss_weight, str) and "p" in loss_weight:
            losses = [
                apply_weight_formula(loss, loss_weight) if loss.supports_weight else loss for loss in losses
            ]
            loss_weight = None
        return cls(
            losses,
            PRIORS[prior_name],
            prior_values,
            None if loss_weight is None else _parse_loss_weight(loss_weight),
            parse_confidence(confidence),
            _select_method(methods, "credible", list(CREDIBLE_INTERVALS)) or "equal-tailed",
            _select_method(methods, "confidence", CONFIDENCE_METHODS),
            SIMULTANEOUS_METHOD in methods,
            explain,
        )

    @property
    def has_weight_formula(self) -> bool:
        """Whether `loss_weight` is a formula, which `losses` then include."""
        return any(loss.unweighted for loss in self.losses)

    def validate_lengths(self, *region_counts: int) -> None:
        """Require the length of a numeric `prior` and of `loss_weight` to be one of `region_counts`."""
        meaning = "WRONG,CORRECT" if region_counts == (2,) else "one for each region"
        for name, values in (("prior", self.prior_values), ("loss_weight", self.weight_exponents)):
            if values is not None and len(values) not in region_counts:
                raise InputError(
                    f"{format_option(name)} needs {region_counts[-1]:,} numbers, {meaning}; "
                    f"got {len(values):,}."
                )

    def build_prior(self, region_count: int) -> Floats:
        """Return the pseudo-count of each region."""
        return _expand_values(self.prior_values, region_count, self.named_prior(region_count))

    def drop_error_rate_options(self, region_count: int) -> Self:
        """Drop what refers to wrong and correct: two-region losses, and vectors of length 2."""
        losses = (loss.unweighted or loss for loss in self.losses)
        settings = replace(self, losses=[loss for loss in losses if not loss.two_regions_only])
        return settings if region_count > 2 else replace(settings, prior_values=None, weight_exponents=None)


def _parse_prior(argument: str | Sequence[float]) -> tuple[str, list[float] | None]:
    if isinstance(argument, str) and argument.strip().lower() in PRIORS:
        return argument.strip().lower(), None
    if isinstance(argument, str) and argument.strip().isalpha():
        raise make_unknown_name_error("prior", argument, PRIORS, ", or pass a number for each region")
    parameter = format_option("prior")
    values = parse_floats(argument, parameter)
    if not all(1e-9 <= value <= MAX_ITEM_COUNT for value in values):
        raise InputError(f"{parameter} must have numbers from 1e-9 to 1e15, got {quote_text(argument)}.")
    return "uniform", values


def _parse_loss_weight(argument: str | Sequence[float]) -> list[float]:
    parameter = format_option("loss_weight")
    exponents = parse_floats(argument, parameter)
    if any(abs(exponent) > 1e6 for exponent in exponents):
        raise InputError(f"{parameter} must have numbers from -1e6 to 1e6, got {quote_text(argument)}.")
    return exponents


def _select_method(methods: Sequence[str], kind: str, choices: Sequence[str]) -> str | None:
    selected = [method for method in choices if method in methods]
    if len(selected) > 1:
        raise InputError(
            f"{format_option('interval')} accepts at most one {kind} method, got {' and '.join(selected)}."
        )
    return selected[0] if selected else None


def _expand_values(values: Sequence[float] | None, region_count: int, default: float) -> Floats:
    return np.array(values) if values and len(values) == region_count else np.full(region_count, default)


@dataclass(frozen=True, eq=False)
class PosteriorFit:
    """A posterior and its estimates. For the error rate, region 0 is wrong and region 1 is correct."""

    posterior: Posterior
    losses: Sequence[Loss]
    weight_exponents: Floats
    estimates: Mapping[str, Floats]  # loss name -> the estimate of each region
    credible_bounds: Bounds

    @property
    def has_boundary_mode(self) -> bool:
        """Whether a loss that selects the posterior mode estimates a probability of 0."""
        return bool((self.posterior.alpha <= 1).any() and {"simple", "normalized"} & self.estimates.keys())


def fit_posterior(counts: Floats, settings: BayesSettings) -> PosteriorFit:
    """Fit the Dirichlet posterior to the (effective) item count of each region."""
    posterior = Posterior(counts, settings.build_prior(len(counts)))
    return _estimate_under_losses(posterior, settings)


def fit_corrected_posterior(
    distribution: ScaledBeta, error_rate: float, settings: BayesSettings
) -> PosteriorFit:
    """Fit the judge-corrected `distribution`. The credible interval is widened to contain `error_rate`."""
    posterior = CorrectedPosterior.from_distribution(distribution, error_rate)
    losses = list(map(adapt_to_corrected_posterior, settings.losses))
    fit = _estimate_under_losses(posterior, replace(settings, losses=losses))
    lower, upper = (distribution.from_unit_interval(bound[:1]) for bound in fit.credible_bounds)
    return replace(fit, credible_bounds=(np.fmin(lower, error_rate), np.fmax(upper, error_rate)))


def _estimate_under_losses(posterior: Posterior, settings: BayesSettings) -> PosteriorFit:
    exponents = _expand_values(settings.weight_exponents, len(posterior.alpha), 0.0)
    estimates = {loss.name: loss.estimate(posterior, exponents) for loss in settings.losses}
    bounds = CREDIBLE_INTERVALS[settings.credible_method](posterior, settings.level)
    return PosteriorFit(posterior, settings.losses, exponents, estimates, bounds)


@dataclass(frozen=True, eq=False)
class RegionSample:
    """A multinomial sample. `effective_counts` are reduced for clusters and weights."""

    kind: str  # "counts", "errors", "cells" or a column name
    names: Sequence[str]
    counts: Floats
    effective_counts: Floats


def count_regions(counts: Counts, kind: str) -> RegionSample:
    """Count the errors by true class ("errors"), the confusion "cells", or the values of a slice column."""
    labels = counts.labels
    if kind in counts.slices:
        regions = counts.slices[kind]
    elif labels is None:
        raise InputError(
            f"{format_option('regions', kind)} needs true and predicted labels, not only outcomes."
        )
    elif kind == "errors":
        regions = Factor(labels.classes, labels.truth).drop_unused_names().take(counts.wrong)
        counts = counts.take(counts.wrong)
    else:
        class_count = len(labels.classes)
        preds = [*labels.classes, "(no prediction)"] if (labels.pred == class_count).any() else labels.classes
        if class_count * len(preds) > MAX_REGIONS:
            raise InputError(
                f"{format_option('regions', kind)} is limited to {MAX_REGIONS:,} cells, got {class_count:,} "
                f"classes. Use {format_option('regions', 'errors')}."
            )
        names = [f"{truth} -> {pred}" for truth in labels.classes for pred in preds]
        regions = Factor(names, labels.truth * len(preds) + labels.pred)
    item_counts = regions.sum_by_name(counts.n)
    if counts.is_iid or not len(counts.n):
        return RegionSample(kind, regions.names, item_counts, item_counts)
    # Kish's effective sample size assumes that each cluster lies in one region, which is conservative.
    units = SamplingUnits.from_counts(counts, np.zeros(len(counts.n), np.int64), 1)
    weights = regions.sum_by_name(counts.cell_weights)
    effective_counts = weights * units.sum_by_group(units.size) / units.sum_by_group(units.size**2)
    return RegionSample(kind, regions.names, item_counts, effective_counts)
