"""`estimate`, `metrics`, `compare` and `gate` on one score for each cross-validation fold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from relest.api import bayes
from relest.api.arguments import Rate, parse_confidence, parse_float, parse_rate
from relest.api.compare import Comparison, Leader, MetricComparison, Model, Pair, combine_comparisons
from relest.api.estimate import DEFAULT_LOSSES, EstimateResult, fit_outcome_counts
from relest.api.fold_score_inputs import FoldScoreData, Score, load_procedures
from relest.api.gate import Change, GateResult, RuleResult, get_verdict
from relest.api.metric_specs import split_rule
from relest.api.metrics import MetricsResult
from relest.api.ranking import Ranker, find_ties
from relest.api.result import UNDEFINED_ESTIMATE, Estimate, Interval, Result, summarize_estimate
from relest.exceptions import InputError, format_list, format_option
from relest.io.limits import MAX_MODELS
from relest.options import COMMAND_OPTIONS, INPUT_OPTIONS, as_list
from relest.stats.comparison import adjust_holm
from relest.stats.fold_scores import METHOD
from relest.stats.inference import Hypotheses, decide_hypotheses

_DEFAULT_LEVEL = 0.95


def run_command(command: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Result | None:
    """Return the result of the public function `command`, or None if its input holds test items."""
    analyze, parameter_names = _COMMANDS[command]
    specified = {name: value for name, value in keywords.items() if value is not None and value is not False}
    arguments = [*arguments] or [specified.pop("data", None)]
    if command != "compare" and any(argument is not None for argument in arguments[1:]):
        if "fold_score" in specified:
            raise InputError(f"y_pred cannot be combined with {format_option('fold_score')}.")
        return None
    if "baseline" in specified:
        arguments = [specified.pop("baseline"), arguments[0]]
    elif command != "compare":
        arguments = arguments[:1]
    options = {name: value for name, value in specified.items() if name in INPUT_OPTIONS | COMMAND_OPTIONS}
    data = load_procedures(arguments, options, is_comparison=command == "compare")
    if data is None:
        return None
    parameters = {name: value for name, value in specified.items() if name not in options}
    for name in parameters.keys() - {"confidence", *parameter_names}:
        raise InputError(f"{format_option(name)} does not apply to cross-validation scores.", {name: None})
    return analyze(data, parse_confidence(parameters.pop("confidence", _DEFAULT_LEVEL)), **parameters)


def _estimate_mean(data: FoldScoreData, score: Score, index: int, level: float, count: int = 1) -> Estimate:
    """`count` is the number of procedures from which this one was selected, beyond its own search."""
    count *= data.candidate_counts[index] if data.candidate_counts else 1
    return summarize_estimate(data.compute_mean(score, index).estimate(count), level)[0]


def _estimate_error(data: FoldScoreData, level: float, **parameters: Any) -> EstimateResult:
    data = data.select_best_candidates(None)
    if not data.has_error_rate():
        for name in parameters:
            raise InputError(
                f"{format_option(name)} needs an accuracy or an error, got {format_list(data.score_names)}.",
                {name: None},
            )
        scores = list(map(data.find_score, data.score_names))
        result = EstimateResult(
            items=None,
            level=level,
            credible_method="",
            confidence_method=METHOD,
            losses={},
            metrics={score.name: _estimate_mean(data, score, 0, level) for score in scores},
            methods={score.name: METHOD for score in scores},
        )
        return data.attach_provenance(result, scores)
    loss = parameters.get("loss")
    losses = bayes.parse_losses(loss, () if loss else DEFAULT_LOSSES, takes_vectors=False)
    settings = bayes.BayesSettings.from_arguments(
        losses, parameters.get("loss_weight"), parameters.get("prior", "uniform"), level, None, explain=False
    )
    settings.validate_lengths(2)
    score = data.find_score("error")
    mean, error = data.compute_mean(score, 0), _estimate_mean(data, score, 0, level)
    assert error.lower is not None
    assert error.upper is not None
    # The selection bias is not in the posterior, so its interval is widened to the adjusted level.
    tail_probability = (1 - level) / 2 / data.candidate_counts[0]
    settings = replace(settings, level=1 - 2 * tail_probability)
    effective_items = float(mean.compute_effective_items(tail_probability)[0])
    result, fit = fit_outcome_counts(np.append(mean.value, 1 - mean.value) * effective_items, None, settings)
    result = replace(
        result,
        level=level,
        error=error.value,
        estimates={name: float(values[0]) for name, values in fit.estimates.items()},
        credible=Interval(*(float(bounds[0]) for bounds in fit.credible_bounds)),
        confidence=Interval(error.lower, error.upper),
        confidence_method=METHOD,
        methods={"error": METHOD},
        prior=tuple(settings.build_prior(2).tolist()),
        posterior=tuple(fit.posterior.alpha.tolist()),
        standard_error=math.sqrt(mean.variance[0]),
    )
    return data.attach_provenance(result, [score])


def _estimate_metrics(data: FoldScoreData, level: float, metric: Any = None) -> MetricsResult:
    names = as_list(metric)
    data = data.select_best_candidates(next(iter(names), None))
    scores = {score.name: score for score in map(data.find_score, [*names, *data.score_names])}
    result = MetricsResult(
        items=None,
        wrong=None,
        level=level,
        metrics={name: _estimate_mean(data, score, 0, level) for name, score in scores.items()},
        methods=dict.fromkeys(scores, METHOD),
    )
    return data.attach_provenance(result, list(scores.values()))


def _compare_procedures(
    data: FoldScoreData, level: float, metric: Any = None, *, unpaired: bool = False
) -> Comparison:
    names = as_list(metric) or [None]
    data = replace(data, is_paired=not unpaired)
    if len(data.inputs) > 1:
        data = data.select_best_candidates(names[0])
    model_names = [procedure.name for procedure in data.procedures]
    if len(set(model_names)) < max(len(model_names), 2):
        raise InputError(
            f"A comparison needs two or more distinct procedures, got {format_list(model_names)}. Pass a "
            f"table for each, several columns as {format_option('fold_score')}, or "
            f"{format_option('model', 'COL')}."
        )
    total_count = len(model_names)
    if total_count > MAX_MODELS:
        score = data.find_score(names[0])
        order = np.argsort(np.mean(score.values, axis=1) * (1 - 2 * score.higher_is_better), kind="stable")
        note = f"Showing the best {MAX_MODELS} of {total_count:,} candidates. The corrections cover all."
        procedures = [data.procedures[index] for index in order[:MAX_MODELS].tolist()]
        data = replace(data, procedures=procedures, candidate_counts=(), notes=[*data.notes, note])
    scores = list(map(data.find_score, names))
    results = [_compare_score(data, score, level, total_count) for score in scores]
    notes = ["Pairwise verdicts use Holm-adjusted p-values. The intervals are unadjusted."] * (
        total_count > 2
    )
    notes += ["The procedures must have been scored on the same splits."] * (
        len(data.inputs) > 1 and not unpaired
    )
    result = Comparison(**vars(results[0]), level=level, paired=not unpaired, notes=notes)
    return data.attach_provenance(combine_comparisons(result, results[1:]), scores)


def _compare_score(data: FoldScoreData, score: Score, level: float, total_count: int) -> MetricComparison:
    """`total_count` includes the procedures that were too many to list."""
    names, ranker = [procedure.name for procedure in data.procedures], Ranker(score.higher_is_better, level)
    index_pairs = list(combinations(range(len(names)), 2))
    differences, counts = (
        data.compute_differences(score, index_pairs),
        data.candidate_counts or [1] * len(names),
    )
    multiplicity = np.array([counts[a] * counts[b] for a, b in index_pairs])
    p_values = np.minimum(differences.compute_p_values() * multiplicity, 1)
    unlisted_count = math.comb(total_count, 2) - len(index_pairs)
    adjusted = np.minimum(adjust_holm(p_values) + p_values * unlisted_count, 1)
    estimates = {
        count: summarize_estimate(differences.estimate(count), level) for count in {*multiplicity.tolist()}
    }
    pairs = []
    for index, (a, b) in enumerate(index_pairs):
        difference, p_adjusted = estimates[multiplicity[index]][index], float(adjusted[index])
        better = ranker.select_better(names[a], names[b], difference, p_adjusted)
        p_value = float(p_values[index])
        pairs.append(
            Pair(names[a], names[b], None, None, difference, p_value, p_adjusted, None, better, None)
        )
    error_score = data.find_score("error") if data.has_error_rate() else None

    def estimate_scores(index: int, count: int) -> tuple[Estimate, Estimate]:
        error = _estimate_mean(data, error_score, index, level, count) if error_score else UNDEFINED_ESTIMATE
        return error, _estimate_mean(data, score, index, level, count)

    errors, means = zip(*(estimate_scores(index, 1) for index in range(len(names))), strict=True)
    ranks = ranker.compute_ranks(means)
    ties = find_ties(names, ((pair.a, pair.b) for pair in pairs if pair.better is None))
    leader_index = ranks.index(1)
    leader = Leader(names[leader_index], *estimate_scores(leader_index, total_count))
    return MetricComparison(
        metric=score.name,
        method=METHOD,
        best=ranker.find_best(
            leader.name, ((pair.a, pair.b, pair.difference, pair.p_value) for pair in pairs)
        ),
        leader=leader if len(names) > 2 else None,
        models=tuple(
            Model(name, None, None, error, mean, rank, tied_with, None)
            for name, error, mean, rank, tied_with in zip(names, errors, means, ranks, ties, strict=True)
        ),
        pairs=tuple(pairs),
        slices=(),
    )


def _parse_limit(argument: Rate, score: Score, parameter: str) -> float:
    if score.is_rate:
        return parse_rate(argument, parameter, allow_zero=True, allow_one=True)
    return parse_float(argument, parameter, allow_percent=True)


def _decide_gate(
    data: FoldScoreData,
    level: float,
    *,
    max_error: Rate | None = None,
    require: Any = None,
    margin: Rate | None = None,
    metric: str | None = None,
    allow_undecided: bool = False,
) -> GateResult:
    has_baseline = len(data.inputs) > 1
    rules = [("error", True, str(max_error).strip())] * (max_error is not None)
    rules += map(split_rule, as_list(require))
    if not has_baseline and (margin is not None or metric or not rules):
        raise InputError(
            f"A gate needs {format_option('max_error')}, {format_option('require')} or "
            f"{format_option('baseline')}; {format_option('margin')} and "
            f"{format_option('metric')} need the last."
        )
    data = data.select_best_candidates(metric if has_baseline else rules[0][0])
    scores, texts, families, change = [], [], [], None
    for name, at_most, limit_text in rules:
        score = data.find_score(name)
        estimate = data.compute_mean(score, -1).estimate(data.candidate_counts[-1])
        limit = _parse_limit(limit_text, score, f"The limit of {score.name}")
        families.append(Hypotheses(estimate, limit, at_most, np.ones(1, bool)))
        scores.append(score)
        texts.append(limit_text)
    if has_baseline:
        score = data.find_score(metric)
        limit, at_most = _parse_limit(margin or 0, score, format_option("margin")), not score.higher_is_better
        if limit < 0:
            raise InputError(f"{format_option('margin')} must be at least 0, got {limit:g}.")
        estimate = data.compute_differences(score, [(0, 1)]).estimate(math.prod(data.candidate_counts))
        families.append(Hypotheses(estimate, limit if at_most else 0.0 - limit, at_most, np.ones(1, bool)))
        scores.append(score)
        texts.append(f"baseline {'+' if at_most else '-'} {str(margin).strip()}" if limit else "baseline")
        before, after = (_estimate_mean(data, score, index, level) for index in (0, 1))
        change = Change(score.name, before, after, None, None, ())
    rows = tuple(
        RuleResult(
            rule=f"{scores[index].name} {'<=' if families[index].at_most else '>='} {texts[index]}",
            value=float(families[index].estimate.value[0]),
            lower=float(verdicts.bounds[0][0]),
            upper=float(verdicts.bounds[1][0]),
            verdict=get_verdict(passed=verdicts.passed[0], failed=verdicts.failed[0]),
            items_needed=None,
            metric=scores[index].name,
            limit=families[index].limit,
            at_most=families[index].at_most,
            against_baseline=index == len(rules),
            exact=False,
            clusters_needed=None,
            method=METHOD,
        )
        for index, verdicts in enumerate(decide_hypotheses(families, 1 - level, 1))
    )
    verdict = get_verdict(
        passed=all(row.verdict == "pass" for row in rows), failed=any(row.verdict == "fail" for row in rows)
    )
    result = GateResult(
        verdict=verdict,
        items=None,
        wrong=None,
        level=level,
        sequential=False,
        rules=rows,
        baseline=change,
        allow_undecided=allow_undecided or None,
    )
    return data.attach_provenance(result, scores)


# Each command's function, and the parameters that it accepts beside `confidence`.
_COMMANDS: dict[str, tuple[Callable[..., Result], tuple[str, ...]]] = {
    "estimate": (_estimate_error, ("loss", "loss_weight", "prior")),
    "metrics": (_estimate_metrics, ("metric",)),
    "compare": (_compare_procedures, ("metric", "unpaired")),
    "gate": (_decide_gate, ("max_error", "require", "margin", "metric", "allow_undecided")),
}
