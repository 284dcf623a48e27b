"""The page of `gate`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from relest.api.gate import Change, GateResult, RuleResult
from relest.api.metric_specs import is_percent_metric
from relest.api.result import Estimate, Procedure
from relest.exceptions import format_count, format_option
from relest.report.blocks import Block, CsvRows, DisplayLimits, ForestPlot, Paragraph, Table
from relest.report.number_format import NumberFormat, format_percent
from relest.report.pages.procedure import build_variance_blocks, describe_required_sizes
from relest.report.pages.sections import build_header, describe_judge

CSV_FIELDS = ("rule", "value", "lower", "upper", "verdict", "items_needed", "clusters_needed")
_VERDICT_ORDER = ("fail", "undecided", "pass")


def build_blocks(result: GateResult, limits: DisplayLimits) -> list[Block]:
    """Lay out the baseline comparison, the rules, the regressions and the verdict."""
    blocks: list[Block] = [*build_header(result, clusters=result.clusters, judge=result.judge)]
    error_rules = [rule for rule in result.rules if rule.metric == "error" and not rule.against_baseline]
    if error_rules:
        blocks += describe_judge(result.judge, error_rules[0].value, _choose_number_format(error_rules[0]))
    else:
        blocks += describe_judge(result.judge, None, NumberFormat(0.001))
    if result.baseline:
        blocks.append(_build_baseline_table(result.baseline, result.level))
    blocks += [_build_rule_table(result, limits), *build_variance_blocks(result)]
    if result.baseline and result.baseline.broken:
        blocks.append(_build_regression_table(result.baseline, _get_unit_name(result)))
    return [*blocks, Paragraph(_describe_verdict(result), result.verdict)]


def _to_estimate(rule: RuleResult) -> Estimate:
    return Estimate(rule.value, rule.lower, rule.upper)


def _choose_number_format(rule: RuleResult) -> NumberFormat:
    is_percent = is_percent_metric(rule.metric)
    return NumberFormat.from_interval(
        _to_estimate(rule), is_percent=is_percent, is_signed=rule.against_baseline, reference=rule.limit
    )


def _get_unit_name(result: GateResult) -> str:
    return "clusters" if result.clusters else "items"


def _build_baseline_table(change: Change, level: float) -> Table:
    estimates = (change.before, change.after)
    numbers = NumberFormat.from_column(estimates, is_percent=is_percent_metric(change.metric))
    has_accuracy = change.metric == "error"  # evaluation tools report the accuracy
    headers = [
        "",
        change.metric,
        f"{format_percent(level)} interval",
        *(["accuracy"] if has_accuracy else []),
    ]
    rows = []
    for name, estimate in zip(("baseline", "new model"), estimates, strict=True):
        row = [name, numbers.format_value(estimate.value), numbers.format_interval(estimate)]
        if has_accuracy:
            row.append(numbers.format_value(None if estimate.value is None else 1 - estimate.value))
        rows.append(row)
    return Table(headers, rows)


def _build_regression_table(change: Change, unit_name: str) -> Table:
    caption = f"In total, {unit_name} that regressed: {change.worse:,}; improved: {change.better:,}."
    if change.broken[0].before is None:
        ids = [(unit.id,) for unit in change.broken]
        return Table(("id",), ids, title="First items that regressed", caption=caption)
    rows = [(unit.id, f"{unit.before:.0%}", f"{unit.after:.0%}") for unit in change.broken]
    return Table(("id", "baseline", "new model"), rows, title="Largest regressions in score", caption=caption)


def _build_rule_table(result: GateResult, limits: DisplayLimits) -> Table:
    rules = limits.truncate_rows(sorted(result.rules, key=lambda rule: _VERDICT_ORDER.index(rule.verdict)))
    has_undecided = result.items is not None and any(rule.verdict == "undecided" for rule in rules)
    headers = ["Rule", "Value", "Lower", "Upper", "Verdict"]
    if has_undecided:
        headers.append(f"{_get_unit_name(result).capitalize()} needed")
    rows = []
    for rule, numbers in zip(rules, _align_number_formats(rules), strict=True):
        bounds = ("", "") if rule.lower is None else map(numbers.format_value, (rule.lower, rule.upper))
        row = [rule.rule, numbers.format_value(rule.value), *bounds, rule.verdict]
        if has_undecided:
            size = rule.clusters_needed or rule.items_needed
            row.append(f"{size:,}" if size else "too many" if rule.verdict == "undecided" else "")
        rows.append(row)

    validity = "exact" if all(rule.exact for rule in rules) else "approximate"
    if result.sequential:
        validity = "anytime-valid"
    methods = "; ".join(dict.fromkeys(rule.method for rule in rules))
    caption = (
        f"Each bound is one-sided at {format_percent(result.level)}, and {validity}. Method: {methods}. "
    )
    if any(rule.against_baseline for rule in rules):
        caption += "A baseline rule is on the new model minus the old, in points. "
    caption += limits.describe_truncation(len(result.rules), "rules")
    styles, forest = [rule.verdict for rule in rules], build_rule_plot(rules)
    return Table(headers, rows, "<>>><", caption=caption.strip(), row_styles=styles, forest=forest)


def build_rule_plot(rules: Sequence[RuleResult]) -> ForestPlot:
    """Plot each rule's bounds against its limit."""
    return ForestPlot(
        title="",
        estimates=[_to_estimate(rule) for rule in rules],
        is_percent=[is_percent_metric(rule.metric) for rule in rules],
        reference_name="limit",
        row_references=[rule.limit for rule in rules],
    )


def _align_number_formats(rules: Sequence[RuleResult]) -> list[NumberFormat]:
    """Give the rules of each scale the same decimals: enough to distinguish every bound from its limit."""
    formats = [_choose_number_format(rule) for rule in rules]
    decimals_by_scale = {True: 0, False: 0}
    for rule, numbers in zip(rules, formats, strict=True):
        decimals = map(numbers.count_decimals, (rule.value, rule.lower, rule.upper))
        decimals_by_scale[numbers.is_percent] = max(decimals_by_scale[numbers.is_percent], *decimals)
    return [replace(numbers, fixed_decimals=decimals_by_scale[numbers.is_percent]) for numbers in formats]


def explain_rule(rule: RuleResult, procedure: Procedure | None = None) -> str:
    """Describe one rule's value and bounds, and the sample size that would decide it."""
    if rule.lower is None:
        return "The metric is undefined on these items."
    value, lower, upper = map(_choose_number_format(rule).format_value, (rule.value, rule.lower, rule.upper))
    text = f"The value is {value}, with one-sided bounds {lower} and {upper}."
    return (
        f"{text} {describe_required_sizes(procedure) or _describe_required_size([rule])}"
        if rule.verdict == "undecided"
        else text
    )


def _describe_required_size(undecided_rules: Sequence[RuleResult]) -> str:
    if any(rule.value is None for rule in undecided_rules):
        return "A metric is undefined on these items."
    if not all(rule.items_needed for rule in undecided_rules):
        return "At the observed rates, no sample size would decide it."
    hardest_rule = max(undecided_rules, key=lambda rule: rule.items_needed or 0)
    size = f"{hardest_rule.items_needed:,} items"
    if hardest_rule.clusters_needed:
        size = f"{hardest_rule.clusters_needed:,} clusters like these ({size})"
    subject = "it" if len(undecided_rules) == 1 else "the hardest rule"
    return f"At the observed rates, about {size} give 80% power to decide {subject}."


def _describe_bound(rule: RuleResult) -> str:
    """Describe the bound on the rule's side, as a sentence with a leading space; "" if it is undefined."""
    bound = rule.upper if rule.at_most else rule.lower
    if bound is None:
        return ""
    numbers, has_passed = _choose_number_format(rule), rule.verdict == "pass"
    if not rule.against_baseline:
        if has_passed:
            return f" It is at {'most' if rule.at_most else 'least'} {numbers.format_value(bound)}."
        return f" It may be as {'high' if rule.at_most else 'low'} as {numbers.format_value(bound)}."
    unsigned = replace(numbers, is_signed=False, reference=abs(rule.limit))
    magnitude = unsigned.format_value(abs(bound)).replace("%", " points")
    if (bound > 0) != rule.at_most:
        return f" The new model is at least {magnitude} better."
    return f" The new model {'is at most' if has_passed else 'may be up to'} {magnitude} worse."


def _describe_verdict(result: GateResult) -> str:
    rules = [rule for rule in result.rules if rule.verdict == result.verdict]
    is_single = len(rules) == 1
    subject = rules[0].rule if is_single else format_count(len(rules), "rule")
    bound = _describe_bound(rules[0]) if is_single else ""
    if result.verdict == "pass":
        claim = f"{subject} is" if bound else f"all {subject} are"
        return f"PASS: {claim} shown to hold.{bound}"
    if result.verdict == "fail":
        return f"FAIL: the data show that {subject} {'does' if is_single else 'do'} not hold."
    suggestions = " ".join(_iter_suggestions(result, rules))
    return f"UNDECIDED: the data neither prove nor refute {subject}.{bound} {suggestions}"


def _iter_suggestions(result: GateResult, undecided_rules: Sequence[RuleResult]) -> Iterator[str]:
    yield describe_required_sizes(result.procedure) or _describe_required_size(undecided_rules)
    if all(rule.items_needed for rule in undecided_rules) and not result.sequential:
        yield "Use a new sample: adding items until it passes inflates the false pass rate."
    if any(rule.against_baseline and not rule.limit for rule in undecided_rules):
        yield f"With no {format_option('margin')}, the new model must be shown to be better."
    if result.as_fixed_suite:
        fixed_suite = format_option("fixed_suite", True)
        yield f"For these clusters only, {fixed_suite} gives the verdict: {result.as_fixed_suite}."
    if result.allow_undecided:
        yield f"No rule failed, so {format_option('allow_undecided', True)} accepts it."
    elif result.baseline:
        yield f"To block only what is shown to be worse, add {format_option('allow_undecided', True)}."


def iter_csv_rows(result: GateResult) -> CsvRows:
    """Yield one row for each rule."""
    yield CSV_FIELDS
    yield from map(attrgetter(*CSV_FIELDS), result.rules)
