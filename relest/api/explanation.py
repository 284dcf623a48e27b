"""The derivation that `explain` prints: the prior, the posterior, and each estimate's arithmetic."""

from collections.abc import Iterator, Sequence

from relest.api.bayes import BayesSettings, PosteriorFit
from relest.counts import Floats
from relest.stats.losses import Loss
from relest.stats.posterior import CorrectedPosterior

_MAX_REGIONS = 10


def explain_fit(fit: PosteriorFit, settings: BayesSettings, region_names: Sequence[str] = ()) -> list[str]:
    """Derive the estimates of the regions, or without `region_names` those of the error rate."""
    posterior = fit.posterior
    if isinstance(posterior, CorrectedPosterior):
        return [
            "Each verdict of the judge has its own Beta posterior, from its labelled items.",
            f"Posterior: their weighted sum, approximated by Beta({_format_values(posterior.alpha)}) on "
            f"[{float(posterior.beta.low):.4g}, {float(posterior.beta.high):.4g}].",
            *(
                f"{loss.name}: {loss.estimator_name} = {fit.estimates[loss.name][0]:.4g}"
                for loss in fit.losses
            ),
        ]
    family = "Dirichlet" if region_names else "Beta"
    subject = f"v = {len(region_names):,} regions" if region_names else "wrong, correct"
    count_name = "Effective counts" if (posterior.counts % 1).any() else "Counts"
    lines = [
        f"{count_name} ({subject}): m = ({_format_values(posterior.counts)})",
        f"Prior: {family}({_format_values(posterior.prior)})",
        f"Posterior: {family}({_format_values(posterior.alpha)}), with parameters a = m + prior",
    ]
    if fit.weight_exponents.any():
        lines.append(f"The loss weight adds ({_format_values(fit.weight_exponents)}) to a in its losses.")
    for loss in fit.losses:
        formula, expressions = _derive_estimate(loss, fit)
        steps = [
            f"{expression} = {value:.4g}" if expression else f"{value:.4g}"
            for expression, value in zip(expressions, fit.estimates[loss.name], strict=False)
        ]
        if region_names:
            named_steps = (f"{name}: {step}" for name, step in zip(region_names, steps, strict=False))
            omission = "; ..." if len(region_names) > _MAX_REGIONS else ""
            lines += [f"{loss.name}: {formula}", f"  {'; '.join(named_steps)}{omission}"]
        else:
            lines.append(f"{loss.name}: {formula} = {steps[0]}")
    return [*lines, *_explain_interval(fit, settings, region_names or ["the error rate"])]


def _format_values(values: Floats) -> str:
    texts = [_format_number(value) for value in values[:_MAX_REGIONS]]
    return ", ".join(texts) + (", ..." if len(values) > _MAX_REGIONS else "")


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"


def _derive_estimate(loss: Loss, fit: PosteriorFit) -> tuple[str, list[str]]:
    """Return the estimator's formula, and its expression for each of the first regions."""

    def format_fractions(numerators: Floats) -> list[str]:
        denominator = _format_number(numerators.sum())
        return [f"{_format_number(numerator)}/{denominator}" for numerator in numerators[:_MAX_REGIONS]]

    counts, no_expressions = fit.posterior.counts, [""] * _MAX_REGIONS
    alpha = fit.posterior.alpha + fit.weight_exponents * loss.supports_weight
    if loss.estimator_name == "mean":
        return "mean, a / sum(a)", format_fractions(alpha)
    if loss.estimator_name == "mode" and (alpha > 1).any():
        formula = "(a − 1) / sum(a − 1)" if (alpha >= 1).all() else "max(a − 1, 0), normalized"
        return f"mode, {formula}", format_fractions((alpha - 1).clip(0))
    if loss.risk is None:
        numerators = counts + counts.sum() ** 0.5 / len(counts)
        return f"(m + sqrt(n)/{len(counts)}) / (n + sqrt(n))", format_fractions(numerators)
    if loss.estimator_name == "median" and len(counts) > 2:
        return "marginal quantiles, at the level where they sum to 1", no_expressions
    if loss.estimator_name == "numerical":
        return f"numerical minimizer of E[{loss.formula}]", no_expressions
    return f"posterior {loss.estimator_name}", no_expressions


def _explain_interval(fit: PosteriorFit, settings: BayesSettings, names: Sequence[str]) -> Iterator[str]:
    if settings.credible_method != "equal-tailed":
        yield f"Credible interval: the shortest one with posterior probability {settings.level:.10g}."
        return
    tail, counts = (1 - settings.level) / 2, fit.posterior.counts
    yield f"Credible interval: the {tail:.6g} and {1 - tail:.10g} quantiles of the posterior."
    for bound, limit, count in (("lower", 0, 0), ("upper", 1, counts.sum())):
        extended = [name for name, value in zip(names, counts, strict=False) if value == count]
        if extended:
            subject = ", ".join(extended) if len(extended) <= _MAX_REGIONS else f"{len(extended):,} regions"
            yield f"For {subject}, the {bound} bound is extended to {limit}, the observed proportion."
