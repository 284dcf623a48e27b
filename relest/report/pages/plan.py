"""The page of `plan`."""

from relest.api.plan import Plan
from relest.exceptions import format_count
from relest.report.blocks import Block, CsvRows, DisplayLimits, Paragraph, Table
from relest.report.number_format import format_percent, format_probability


def build_blocks(result: Plan, limits: DisplayLimits) -> list[Block]:
    """Lay out the sample size, the power table and the conclusion."""
    size = format_count(result.items, "item")
    if result.prevalence is not None:
        cases, prevalence = format_count(result.cases or 0, "case"), format_percent(result.prevalence)
        size += f", which likely include {cases} or more at a prevalence of {prevalence}"
    blocks: list[Block] = [Paragraph(size, "bold")]
    if result.chances:
        headers = ("True miss rate" if result.prevalence else "True error", "Probability of passing")
        rows = [(format_percent(point.error), format_probability(point.power)) for point in result.chances]
        blocks.append(Table(headers, rows, alignment=""))
    return [*blocks, Paragraph(_describe_plan(result), "bold")]


def _describe_plan(result: Plan) -> str:
    items, confidence = format_count(result.items, "item"), f"{format_percent(result.level)} confidence"
    expected, power = format_percent(result.expected or 0), format_probability(result.power or 0)
    rate_name, population, denominator = "error", "them", f"{result.items:,}"
    if result.prevalence is not None:
        rate_name, population, denominator = "miss rate", "the cases", format_count(result.cases or 0, "case")
    if result.half_width is not None:
        return (
            f"With {items} and a true {rate_name} of {expected}, the half-width at {confidence} is at most "
            f"{format_percent(result.half_width)}."
        )
    if result.margin is not None:
        models = (
            f"better by {format_percent(result.detect)}" if result.detect else "as accurate as its baseline"
        )
        return (
            f"With {items}, a model that is {models} passes a margin of {format_percent(result.margin)} at "
            f"{confidence} with a power of {power}, if exactly one of them is wrong on "
            f"{format_percent(result.disagree or 0)} of {'the cases' if result.prevalence else 'the items'}."
        )
    if result.max_error is None:
        difference, discordance = format_percent(result.detect or 0), format_percent(result.disagree or 0)
        return (
            f"With {items}, the power to detect a difference of {difference} at {confidence} is {power}, "
            f"if exactly one model is wrong on {discordance} of {population}."
        )
    goal = f"{rate_name} <= {format_percent(result.max_error)} at {confidence}"
    if result.allowed_wrong is None:
        return f"No result on {denominator if result.prevalence else items} can show {goal}."
    text = f"At most {result.allowed_wrong:,} wrong of {denominator} shows {goal}."
    if result.power is not None:
        text += f" At a true {rate_name} of {expected}, the power is {power}."
    return text


def iter_csv_rows(result: Plan) -> CsvRows:
    """Yield the plan as one row."""
    yield "items", "allowed_wrong", "power", "cases"
    yield result.items, result.allowed_wrong, result.power, result.cases
