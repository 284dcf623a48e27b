"""Losses without a closed form: user formulas and functions, their posterior risk, and its minimizer."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from relest.counts import Floats
from relest.exceptions import quote_text
from relest.stats.exceptions import StatsError
from relest.stats.numerics import Beta
from relest.stats.posterior import compute_dirichlet_marginals

ScalarLoss = Callable[[Floats, float], Floats]  # p of shape (n,) and a scalar q, to shape (n,)
VectorLoss = Callable[[Floats, Floats], Floats]  # p of shape (n, v) and q of shape (v,), to shape (n,)

MAX_REGIONS = 1000
MAX_FORMULA_LENGTH = 500
_SOBOL_POINT_COUNT = 2**13
_MIN_LOG_WEIGHT = -700.0

_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: lambda x, y: np.less(x, y) * 1.0,
    ast.LtE: lambda x, y: np.less_equal(x, y) * 1.0,
    ast.Gt: lambda x, y: np.greater(x, y) * 1.0,
    ast.GtE: lambda x, y: np.greater_equal(x, y) * 1.0,
}
# Lambdas, because a ufunc would take a surplus argument as its `out` array.
_FUNCTIONS = {
    "abs": lambda x: np.abs(x),
    "sqrt": lambda x: np.sqrt(x),
    "exp": lambda x: np.exp(x),
    "log": lambda x: np.log(x),
    "min": lambda x, y: np.minimum(x, y),
    "max": lambda x, y: np.maximum(x, y),
    "where": lambda condition, x, y: np.where(condition, x, y),
}
_NODE_TYPES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Name, ast.Constant, ast.Load, *_OPERATORS)


def compute_quadrature_nodes(beta: Beta, panel_edge: float = 0.0) -> tuple[Floats, Floats]:
    """Return nodes p and log weights, both of shape (n,), such that E[g(p)] ≈ Σ exp(log weight) g(p).

    The rule is composite 4-point Gauss–Legendre in the variable of `Beta.compute_logit_nodes`, for scalar
    parameters. It assumes that g is smooth except at `panel_edge`: most losses have a kink at p = q.
    """
    max_step = max(9.0, float(np.arcsinh(1000 / min(float(beta.a), float(beta.b)))))
    edges = np.union1d(np.arange(-max_step, max_step, 0.025), np.arange(-2.5, 2.5, 0.005))
    if 0 < panel_edge < 1:
        edges = np.union1d(edges, np.clip(beta.to_logit_step(panel_edge), edges[0], edges[-1]))
    points, weights = scipy.special.roots_legendre(4)
    half_widths = np.diff(edges)[:, None] / 2
    p, log_weights = beta.compute_logit_nodes((edges[:-1, None] + half_widths * (1 + points)).ravel())
    log_weights = log_weights + np.log(half_widths * weights).ravel()
    return p, log_weights - np.logaddexp.reduce(log_weights)


def integrate_scalar_risk(loss: ScalarLoss, beta: Beta, q: float) -> float:
    """Return E[loss(p, q)] for p ~ `beta`; infinity if the integral diverges or the loss is undefined."""
    p, log_weights = compute_quadrature_nodes(beta, q)
    has_weight = log_weights > _MIN_LOG_WEIGHT
    p = np.clip(p[has_weight], 1e-300, 1 - 2**-53)
    with np.errstate(all="ignore"):
        terms = np.exp(log_weights[has_weight]) * loss(p, q)
        risk, magnitudes = float(terms.sum()), np.abs(terms)
        # A convergent integrand is negligible at the ends of the grid, and where p rounds to 1.
        mass_at_ends = magnitudes[:8].sum() + magnitudes[-8:].sum()
        mass_at_one = magnitudes[p > 1 - 1e-15].sum() if beta.variance > 1e-18 and beta.b >= 0.5 else 0
        diverges = mass_at_ends > 1e-6 * magnitudes.sum() or mass_at_one > 0.01 * magnitudes.sum()
    return risk if np.isfinite(risk) and not diverges else np.inf


def minimize_scalar_risk(loss: ScalarLoss, beta: Beta) -> float:
    """Return argmin E[loss(p, q)] over q in [0, 1], for p ~ `beta`.

    The risk may have local minima, so a grid search precedes Brent's bounded method.
    """
    grid = np.union1d(beta.compute_logit_nodes(np.linspace(-5, 5, 61))[0], np.linspace(0, 1, 21))
    risks = np.array([integrate_scalar_risk(loss, beta, q) for q in grid])
    best = int(risks.argmin())
    if np.isinf(risks[best]):
        raise StatsError("The loss has no finite posterior mean for any q. It must be defined on (0, 1).")
    if np.ptp(risks) <= 1e-12 * abs(risks[best]):
        raise StatsError("The loss has the same posterior mean for every q, so it defines no estimate.")
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    with np.errstate(invalid="ignore"):
        result = scipy.optimize.minimize_scalar(
            lambda fraction: integrate_scalar_risk(loss, beta, low + fraction * (high - low)),
            bounds=(0, 1),
            options={"xatol": 1e-8},
        )
    return float(low + result.x * (high - low) if result.fun < risks[best] else grid[best])


def sample_dirichlet(alpha: Floats) -> Floats:
    """Return seeded Sobol points of Dirichlet(α), of shape (n, v), by normalizing Gamma(α_k) quantiles."""
    if len(alpha) > MAX_REGIONS:
        raise StatsError(f"A custom loss supports at most {MAX_REGIONS:,} regions, got {len(alpha):,}.")
    uniform = scipy.stats.qmc.Sobol(len(alpha), rng=0).random(_SOBOL_POINT_COUNT)
    gammas: Floats = scipy.special.gammaincinv(alpha, uniform)
    return np.asarray(gammas / gammas.sum(axis=1, keepdims=True))


def minimize_vector_risk(loss: VectorLoss, alpha: Floats) -> Floats:
    """Return argmin E[loss(p, q)] over the simplex for p ~ Dirichlet(α). Both q and α have shape (v,).

    The risk is a quasi-Monte Carlo mean. SLSQP finds the local minimum that it reaches from the mean of p.
    """
    p, marginals = sample_dirichlet(alpha), compute_dirichlet_marginals(alpha)
    deviations = np.sqrt(marginals.variance)

    def to_simplex(z_scores: Floats) -> Floats:
        q = np.maximum(marginals.mean + deviations * z_scores, 1e-300)
        return np.asarray(q / q.sum())

    def compute_risk(z_scores: Floats) -> float:
        with np.errstate(all="ignore"):
            return float(loss(p, to_simplex(z_scores)).mean())

    # Scale q by the posterior standard deviations, and the risk by its change over half of one.
    start = np.zeros(len(alpha))
    start_risk = compute_risk(start)
    risk_scale = max(abs(compute_risk(step) - start_risk) for step in np.eye(len(alpha)) / 2)
    if not (np.isfinite(start_risk) and 0 < risk_scale < np.inf):
        raise StatsError("The loss must have a finite posterior mean that depends on the estimate q.")
    result = scipy.optimize.minimize(
        lambda z_scores: (compute_risk(z_scores) - start_risk) / risk_scale,
        start,
        method="SLSQP",
        jac="3-point",
        bounds=[(-distance, None) for distance in marginals.mean / deviations],
        constraints={"type": "eq", "fun": lambda z_scores: z_scores @ deviations / deviations.max()},
        options={"ftol": 1e-9, "maxiter": 300, "finite_diff_rel_step": 0.01},
    )
    return to_simplex(result.x)


def vectorize_loss(loss: Callable[[Any, Any], Any]) -> Callable[[Floats, Any], Floats]:
    """Vectorize `loss` over the rows of p. One call on all rows is used if it matches calls on a few."""

    def apply_by_row(p: Floats, q: Any) -> Floats:
        return np.array([np.sum(loss(row, q)) for row in p], float)

    def apply_loss(p: Floats, q: Any) -> Floats:
        try:
            values = np.asarray(loss(p, q), float)
        except (TypeError, ValueError, IndexError):
            return apply_by_row(p, q)
        if values.shape not in (p.shape, p.shape[:1]):
            return apply_by_row(p, q)
        totals: Floats = values.reshape(len(p), -1).sum(axis=1)
        probe = slice(len(p) // 4, None, len(p) // 4)
        return totals if np.allclose(totals[probe], apply_by_row(p[probe], q), atol=0) else apply_by_row(p, q)

    return apply_loss


def compile_formula(text: str, variables: str = "pq") -> ScalarLoss:
    """Compile arithmetic in `variables`: the true rate p, the estimate q. It cannot run other code."""
    from simpleeval import InvalidExpression, SimpleEval  # deferred for start-up time

    tree = _parse_formula(text, variables)

    def evaluate_formula(p: Floats, q: float) -> Floats:
        try:
            value = SimpleEval(_OPERATORS, _FUNCTIONS, {"p": p, "q": q}).eval(text, tree)
            return np.broadcast_to(np.asarray(value, float), p.shape)
        except (InvalidExpression, TypeError, ValueError, RecursionError):
            raise _make_formula_error(text, variables) from None

    return evaluate_formula


def _parse_formula(text: str, variables: str) -> ast.expr:
    if len(text) > MAX_FORMULA_LENGTH:
        raise StatsError(f"A loss formula may have at most {MAX_FORMULA_LENGTH} characters, got {len(text)}.")
    if "^" in text:
        raise StatsError(f"The loss {quote_text(text)} uses ^. Write a power as **.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _make_formula_error(text, variables) from None
    names = set()
    for node in ast.walk(tree):
        if not isinstance(node, _NODE_TYPES) or (isinstance(node, ast.Compare) and len(node.ops) > 1):
            raise _make_formula_error(text, variables)
        if isinstance(node, ast.Name):
            names.add(node.id)
        if isinstance(node, ast.Constant):
            if not isinstance(node.value, int | float) or node.value > 1e308:
                raise _make_formula_error(text, variables)
            node.value = float(node.value)  # NumPy's integer powers overflow silently
    if names - set(_FUNCTIONS) != set(variables):
        raise _make_formula_error(text, variables)
    return tree


def _make_formula_error(text: str, variables: str) -> StatsError:
    expected = (
        "both p (the true rate) and q (the estimate)" if "q" in variables else "p (the true rate) alone"
    )
    return StatsError(
        f"The loss {quote_text(text)} is not arithmetic in {expected}. "
        f"Use numbers, + - * / **, < and >, and the functions {', '.join(_FUNCTIONS)}."
    )
