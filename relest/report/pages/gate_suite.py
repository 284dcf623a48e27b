"""The page of several gates, or of a rejected one."""

from collections import Counter
from dataclasses import replace

from relest.api.gate_suite import GateRun, GateSuiteResult
from relest.report.blocks import Block, CsvRows, DisplayLimits, Paragraph, Style, Table
from relest.report.pages import gate, rename_metrics


def build_blocks(result: GateSuiteResult, limits: DisplayLimits) -> list[Block]:
    """Lay out each gate, then the summary and the most severe verdict."""
    if len(result.gates) == 1 and result.gates[0].result is None:
        return [Paragraph(f"ERROR: {result.gates[0].error}", "fail")]
    blocks: list[Block] = []
    for run in result.gates:
        blocks.append(Paragraph(f"Gate {run.name}", "heading"))
        if run.result is None:
            blocks.append(Paragraph(f"ERROR: {run.error}", "fail"))
        else:
            blocks += rename_metrics(gate.build_blocks(run.result, limits), run.result.metric_aliases)
            blocks += [Paragraph(f"Note: {note}") for note in run.result.notes]
    rows = [(run.name, _describe_verdict(run)) for run in result.gates]
    styles = [_get_style(run) for run in result.gates]
    summary = Table(("Gate", "Verdict"), rows, "<<", "Summary", row_styles=styles)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row[1] for row in rows).items())
    worst_run = next(run for run in result.gates if run.verdict == result.verdict)
    conclusion = Paragraph(f"{result.verdict.upper()}. Gates: {counts}.", _get_style(worst_run))
    return [*blocks, _add_rule_plot(summary, result, limits), conclusion]


def _add_rule_plot(summary: Table, result: GateSuiteResult, limits: DisplayLimits) -> Table:
    """Plot the deciding rule of each gate beside its verdict."""
    rules = [
        next((rule for rule in run.result.rules if rule.verdict == run.verdict), None)
        for run in result.gates
        if run.result is not None
    ]
    deciding_rules = [rule for rule in rules if rule is not None]
    if not limits.is_wide or len(deciding_rules) < len(result.gates):
        return summary
    rows = [
        (f"{name}: {rule.rule}", verdict)
        for (name, verdict), rule in zip(summary.rows, deciding_rules, strict=True)
    ]
    return replace(summary, rows=rows, forest=gate.build_rule_plot(deciding_rules))


def _describe_verdict(run: GateRun) -> str:
    return "undecided (allowed)" if run.verdict == "undecided" and run.result else run.verdict


def _get_style(run: GateRun) -> Style:
    return "fail" if run.result is None else run.result.verdict


def iter_csv_rows(result: GateSuiteResult) -> CsvRows:
    """Yield one row for each rule, and one for each rejected gate."""
    yield "gate", *gate.CSV_FIELDS
    for run in result.gates:
        if run.result is None:
            yield run.name, *("error" if name == "verdict" else None for name in gate.CSV_FIELDS)
        else:
            yield from ((run.name, *row) for row in list(gate.iter_csv_rows(run.result))[1:])
