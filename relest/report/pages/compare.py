"""The page of `compare`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from relest.api.compare import Comparison, Model, Pair, SlicePair
from relest.api.metric_specs import is_percent_metric
from relest.api.result import Estimate
from relest.exceptions import format_option
from relest.report.blocks import (
    Block,
    CsvRows,
    DisplayLimits,
    ForestPlot,
    Paragraph,
    Table,
    transpose_columns,
)
from relest.report.number_format import NumberFormat, format_p_value, format_percent, format_probability
from relest.report.pages.procedure import (
    build_variance_blocks,
    describe_procedure_sample,
    describe_required_sizes,
    describe_scope,
)
from relest.report.pages.sections import describe_columns, describe_sample_size, format_label, unpack_estimate

_CSV_PAIR_FIELDS = (
    "only_a_wrong", "only_b_wrong", "p_value", "p_adjusted", "prob_b_better", "better", "paired_items"
)  # fmt: skip


def build_blocks(result: Comparison, limits: DisplayLimits) -> list[Block]:
    """Lay out the models, their differences overall and by slice, and the conclusion."""
    procedure = result.procedure
    sample = procedure and describe_procedure_sample(procedure)
    if result.paired and not sample:
        sample = describe_sample_size(result.models[0].items, result.clusters, result.trials)
    sample = f"the same {sample}" if result.paired else "different test sets"
    is_pair = len(result.models) == 2
    blocks: list[Block] = [
        Paragraph(f"{len(result.models)} {'procedures' if procedure else 'models'} on {sample}", "bold"),
        *describe_columns(result),
    ]
    for part in _split_metrics(result):
        blocks += _build_two_model_tables(part) if is_pair else _build_leaderboard(part, limits)
        blocks += [*build_variance_blocks(part), *_build_slice_tables(part, limits)]
    conclusion = _summarize_pair(result) if is_pair else _summarize_ranking(result)
    if result.best is None:
        conclusion = replace(
            conclusion, text=f"{conclusion.text} {describe_required_sizes(procedure)}".strip()
        )
    return [*blocks, describe_scope(procedure), conclusion]


def _split_metrics(result: Comparison) -> list[Comparison]:
    others = (replace(result, variance_components=None, **vars(part)) for part in result.other_metrics or ())
    return [result, *others]


def _build_score_columns(result: Comparison, models: Sequence[Model]) -> dict[str, list[str]]:
    scores = [model.score for model in models]
    numbers = NumberFormat.from_column(scores, is_percent=is_percent_metric(result.metric))
    judges = [model.judge for model in models if model.judge]
    columns = {}
    if judges:
        columns["Labelled"] = [f"{judge.checked:,}" for judge in judges]
        if all(judge.error is not None for judge in judges):
            columns["Judge's error"] = [numbers.format_value(judge.error) for judge in judges]
    elif len(models) == 2 and models[0].wrong is not None and not result.partial_credit:
        columns["Wrong"] = [f"{model.wrong:,}/{model.items:,}" for model in models]
    columns[result.metric] = [numbers.format_value(score.value) for score in scores]
    columns[f"{format_percent(result.level)} interval"] = [numbers.format_interval(score) for score in scores]
    return columns


def _build_score_plot(result: Comparison, models: Sequence[Model]) -> ForestPlot:
    return ForestPlot(result.metric, [model.score for model in models], [is_percent_metric(result.metric)])


def _choose_difference_format(result: Comparison, pairs: Sequence[Pair]) -> NumberFormat:
    differences = [pair.difference for pair in pairs]
    return NumberFormat.from_column(differences, is_percent=is_percent_metric(result.metric), is_signed=True)


def _build_two_model_tables(result: Comparison) -> list[Block]:
    pair, metric, item_count = result.pairs[0], result.metric, result.models[0].items
    numbers = NumberFormat.from_interval(
        pair.difference, is_percent=is_percent_metric(metric), is_signed=True
    )
    rows = [
        (f"Difference in {metric}", numbers.format_value(pair.difference.value)),
        (f"{format_percent(result.level)} interval", numbers.format_interval(pair.difference)),
        ("p-value", format_p_value(pair.p_value)),
    ]
    if pair.paired_items not in (None, item_count):
        rows.append((f"Items in the denominator of {metric}", f"{pair.paired_items:,}"))
    caption = f"Method: {result.method}."
    if pair.only_a_wrong is not None:
        rows.append(("Only A wrong (B fixed)", f"{pair.only_a_wrong:,}"))
        rows.append(("Only B wrong (B regressed)", f"{pair.only_b_wrong:,}"))
        if metric not in ("error", "accuracy") and pair.paired_items == item_count:
            caption += f" The fixed and regressed counts include errors that do not affect {metric}."
    if pair.prob_b_better is not None:
        rows.append(("Probability that B is better", format_probability(pair.prob_b_better)))
    columns = {"": ["A", "B"], "Model": [model.name for model in result.models]}
    columns |= _build_score_columns(result, result.models)
    forest = _build_score_plot(result, result.models)
    return [
        Table(list(columns), transpose_columns(columns.values()), "<<", forest=forest),
        Table(("B against A", ""), rows, caption=caption),
    ]


def _build_leaderboard(result: Comparison, limits: DisplayLimits) -> list[Block]:
    models = sorted(result.models, key=lambda model: model.rank)
    row_numbers = {model.name: number for number, model in enumerate(models, start=1)}
    columns = {
        "#": [str(row_numbers[model.name]) for model in models],
        "Model": [model.name for model in models],
    }
    columns |= _build_score_columns(result, models)
    alignment = "><".ljust(len(columns), ">") + "<"
    caption = f"Method: {result.method}, with Holm's correction for all pairs."
    if _has_significant_pair(result):
        columns["Not different from"] = [
            re.sub(r"\d+", r"#\g<0>", _format_ranges([row_numbers[name] for name in model.tied_with]))
            for model in models
        ]
        caption = f"The last column lists the models with no significant difference. {caption}"
    rows, forest = transpose_columns(columns.values()), _build_score_plot(result, models)
    blocks: list[Block] = [Table(list(columns), rows, alignment, caption=caption, forest=forest)]
    leader = result.leader
    if leader and leader.score.value is not None:
        numbers = NumberFormat.from_interval(leader.score, is_percent=is_percent_metric(result.metric))
        text = f"the {result.metric} of {leader.name} is {numbers.format_interval(leader.score)}"
        blocks.append(Paragraph(f"Adjusted for the selection bias of the top rank, {text}."))
    if (limits.is_wide and _has_significant_pair(result)) or limits.max_rows is None:
        pairs = sorted(result.pairs, key=lambda pair: sorted((row_numbers[pair.a], row_numbers[pair.b])))
        blocks.append(_build_pair_table(result, pairs, limits))
    else:
        blocks.append(_build_leader_table(result, models, limits))
    return blocks


def _build_leader_table(result: Comparison, ranked_models: Sequence[Model], limits: DisplayLimits) -> Table:
    """Tabulate the first of `ranked_models` minus each of the others."""
    leader, pair_by_name = ranked_models[0].name, {}
    for pair in result.pairs:
        if pair.b == leader:
            pair_by_name[pair.a] = pair
        elif pair.a == leader:
            value, lower, upper = (None if x is None else 0.0 - x for x in unpack_estimate(pair.difference))
            pair_by_name[pair.b] = replace(pair, a=pair.b, b=leader, difference=Estimate(value, upper, lower))
    pairs = limits.truncate_rows([pair_by_name[model.name] for model in ranked_models[1:]])
    numbers = _choose_difference_format(result, pairs)
    return Table(
        ("Model", "Difference", "Unadjusted interval", "Adjusted p"),
        [(pair.a, *_format_difference(pair, numbers)) for pair in pairs],
        title=f"Difference in {result.metric}: {leader} minus each other model",
        caption=limits.describe_truncation(len(pair_by_name), "models"),
    )


def _format_difference(pair: Pair, numbers: NumberFormat) -> tuple[str, str, str]:
    difference = pair.difference
    return (
        numbers.format_value(difference.value),
        numbers.format_interval(difference),
        format_p_value(pair.p_adjusted),
    )


def _has_significant_pair(result: Comparison) -> bool:
    return any(pair.better is not None for pair in result.pairs)


def _format_ranges(integers: Sequence[int]) -> str:
    """Format 1, 2, 3, 5 as "1-3, 5"."""
    ranges: list[list[int]] = []
    for integer in sorted(integers):
        if ranges and ranges[-1][1] == integer - 1:
            ranges[-1][1] = integer
        else:
            ranges.append([integer, integer])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def _build_pair_table(result: Comparison, sorted_pairs: Sequence[Pair], limits: DisplayLimits) -> Table:
    pairs = limits.truncate_rows(sorted_pairs)
    numbers = _choose_difference_format(result, pairs)
    rows = [(pair.a, pair.b, *_format_difference(pair, numbers)) for pair in pairs]
    headers = ("A", "B", "B − A", "Unadjusted interval", "Adjusted p")
    return Table(headers, rows, "<<", "Pairs", limits.describe_truncation(len(sorted_pairs), "pairs"))


def _build_slice_tables(result: Comparison, limits: DisplayLimits) -> list[Table]:
    is_pair, is_percent = len(result.models) == 2, is_percent_metric(result.metric)
    headers = (
        ("Items", "B − A", f"{format_percent(result.level)} interval") if is_pair else ("A", "B", "B − A")
    )

    def format_row(pair: SlicePair, numbers: NumberFormat) -> tuple[str, ...]:
        difference = numbers.format_value(pair.difference.value)
        cells = (pair.a, pair.b, difference)
        if is_pair:
            item_count = pair.items if pair.paired_items is None else pair.paired_items
            cells = (f"{item_count:,}", difference, numbers.format_interval(pair.difference))
        better = {pair.a: "A", pair.b: "B"}.get(pair.better or "", "")
        return format_label(pair.value), *cells, format_p_value(pair.p_adjusted), better

    tables = []
    for column, group in groupby(result.slices, key=lambda pair: pair.by):
        all_pairs = sorted(group, key=lambda pair: (pair.p_value is None, pair.p_value or 0))
        pairs = limits.truncate_rows(all_pairs)
        numbers = _choose_difference_format(result, pairs)
        table = Table(
            (column, *headers, "Adjusted p", "Better"),
            [format_row(pair, numbers) for pair in pairs],
            "<" if is_pair else "<<<",
            title=f"Difference in {result.metric} by {column}, smallest p-value first",
            caption=limits.describe_truncation(len(all_pairs), "slices"),
            forest=ForestPlot("B − A", [pair.difference for pair in pairs], [is_percent], 0, "no difference"),
        )
        tables.append(table)
    return tables


def _summarize_pair(result: Comparison) -> Paragraph:
    pair, scope = result.pairs[0], f"on {result.metric}, at {format_percent(result.level)} confidence"
    if result.best == pair.b:
        return Paragraph(f"{pair.b} is better than {pair.a} {scope}.", "pass")
    if result.best is not None:  # B is the new model, so this is a regression
        return Paragraph(f"{pair.b} is worse than {pair.a} {scope}.", "fail")
    text = f"No significant difference between {pair.a} and {pair.b} {scope}. They may still differ."
    fixed_pair = result.as_fixed_suite
    if fixed_pair:
        finding = f"finds {fixed_pair.better} better" if fixed_pair.better else "finds no difference either"
        text += (
            f" For these clusters only, {format_option('fixed_suite', True)} {finding} (p-value "
            f"{format_p_value(fixed_pair.p_value)})."
        )
    return Paragraph(text, "undecided")


def _summarize_ranking(result: Comparison) -> Paragraph:
    confidence, model_count = f"at {format_percent(result.level)} confidence", len(result.models)
    if result.best is not None:
        text = f"{result.best} is better than every other model on {result.metric}, {confidence}."
        return Paragraph(text, "bold")
    leader = result.leader.name
    p_values = (pair.p_value for pair in result.pairs if leader in (pair.a, pair.b))
    tie_count = sum(p_value is None or p_value >= 1 - result.level for p_value in p_values)
    if tie_count == model_count - 1 and not _has_significant_pair(result):
        text = (
            f"All {model_count} models tie on {result.metric}: no pair differs significantly, {confidence}."
        )
    else:
        text = (
            f"No clear winner {confidence}: {leader} ranks first, but does not differ significantly from "
            f"{tie_count} of the others."
        )
    return Paragraph(text, "undecided")


def iter_csv_rows(result: Comparison) -> CsvRows:
    """Yield one row for each pair of models, overall and then in each slice."""
    key_names = ("by", "value", "a", "b", "metric", "score_a", "score_b")
    yield *key_names, "difference", "lower", "upper", *_CSV_PAIR_FIELDS
    for part in _split_metrics(result):
        yield from _iter_pair_rows(part)


def _iter_pair_rows(result: Comparison) -> CsvRows:
    scores, get_fields = (
        {model.name: model.score.value for model in result.models},
        attrgetter(*_CSV_PAIR_FIELDS),
    )
    for pair in (*result.pairs, *result.slices):
        if isinstance(pair, SlicePair):
            keys: tuple[object, ...] = (pair.by, pair.value, pair.a, pair.b, result.metric, None, None)
        else:
            keys = (None, None, pair.a, pair.b, result.metric, scores[pair.a], scores[pair.b])
        yield *keys, *unpack_estimate(pair.difference), *get_fields(pair)
