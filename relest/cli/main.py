"""The commands. Each declares its options and calls one library function; `execution` does the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import relest
from relest.cli import options
from relest.cli.execution import CommandGroup, ExitCode
from relest.cli.gate_command import GateCommand, get_gate_exit_code
from relest.cli.options import PATH_TYPE, add_option

if TYPE_CHECKING:
    from relest.io.types import InputPaths


@click.group(
    cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(relest.__version__, prog_name="relest")
def main() -> None:
    """Estimate a classifier's error rate with intervals, and gate releases on it.

    \b
    Examples:
      relest estimate --correct 87 --wrong 13
      relest estimate --counts ok=40,miss=7,late=3     (multinomial)
      relest metrics predictions.csv --by site
      relest gate predictions.csv --max-error 5%
      relest gate new.eval --baseline old.eval --margin 2%

    Exit codes: 0 done or passed, 1 a gate failed, 2 bad input, 3 undecided (too few items), 70 a bug,
    130 interrupted.
    """


@main.command("estimate")
@options.estimation
@options.fold_scores
@options.inputs
@options.outputs
def estimate(**keywords: Any) -> relest.EstimateResult:
    """Estimate the error rate, with intervals.

    Gives the Bayesian estimate under each loss, and recommends one. Several FILEs are shards of one
    test set; - is stdin. With --counts, it estimates the proportions of any number of regions.

    \b
    Examples:
      relest estimate --correct 87 --wrong 13
      relest estimate --counts ok=40,miss=7,false_alarm=0,timeout=3
      relest estimate predictions.csv
      relest estimate predictions.csv --loss asymmetric:10
    """
    return relest.estimate(**keywords)


@main.command("compare-losses")
@options.estimation
@options.inputs
@options.outputs
def compare_losses(**keywords: Any) -> relest.LossComparison:
    """Compare the estimates of several loss functions.

    A loss function gives the cost of misestimating the error rate. This shows the estimate under each
    loss; --all adds its posterior expected loss under the others. --loss adds to the default losses.

    \b
    Examples:
      relest compare-losses --correct 87 --wrong 13
      relest compare-losses --counts ok=40,miss=7,false_alarm=0,timeout=3
      relest compare-losses predictions.csv --loss linex:20 --loss "abs(p-q)**1.5"
    """
    return relest.compare_losses(**keywords)


@main.command("metrics")
@options.by
@add_option(
    "--metric",
    "NAME",
    "Add a metric, such as pass@2 or recall[cat]; slices are tested on it.",
    is_repeatable=True,
)
@options.score
@options.judge
@options.average_over
@options.training_runs
@options.fold_scores
@options.fixed_suite
@options.cost
@options.prevalence
@add_option(
    "--interval",
    "METHOD",
    "For proportions: blaker, wilson, agresti-coull, anytime, korn-graubard. For the AUC: delong. "
    "For no minimum margin: jackknife.",
    is_advanced=True,
)
@options.confidence
@options.add_confusion_cells(is_advanced=False)
@options.inputs
@options.outputs
def metrics(**keywords: Any) -> relest.MetricsResult:
    """Report metrics overall, by class and by slice.

    Gives every metric with an interval. Several FILEs are shards of one test set; - is stdin. For a
    diagnostic test, --positive adds sensitivity, specificity, PPV, NPV and the likelihood ratios.

    \b
    Examples:
      relest metrics predictions.csv --by site --metric macro_f1
      relest metrics --tp 90 --fp 30 --fn 10 --tn 870
      relest metrics scans.csv --positive sick --prevalence 2% --cluster patient
      relest metrics scans.csv --positive sick --score prob -o report.html
    """
    return relest.metrics(**keywords)


@main.command("slices")
@add_option(
    "--by", "COL", "A column to search. Repeatable.  [default: the unused columns]", is_repeatable=True
)
@add_option("--baseline", "OLD", "Search for slices that regressed from these results.", type=PATH_TYPE)
@options.common
@options.confidence
@options.inputs
@options.outputs
def slices(**keywords: Any) -> relest.SlicesResult:
    """Search for slices with a significantly higher error.

    Tests the values and quantiles of each column, and of each pair of columns, with the family-wise error
    rate controlled. Prints the --where options that select each slice.

    \b
    Examples:
      relest slices predictions.csv
      relest slices predictions.csv --by age --by site --cluster patient
      relest slices new.csv --baseline old.csv
    """
    return relest.slices(**keywords)


@main.command("compare")
@add_option(
    "--metric",
    "NAME",
    "Such as macro_f1 or recall[cat]; the first decides the verdict.  [default: error]",
    is_repeatable=True,
)
@options.model
@options.common
@add_option("--unpaired", None, "The models ran on different test sets.")
@add_option("--flips", "FILE", "Write the items that were fixed or regressed, as CSV.", type=PATH_TYPE)
@options.by
@options.score
@options.judge
@options.average_over
@options.training_runs
@options.fold_scores
@options.fixed_suite
@add_option(
    "--interval",
    "METHOD",
    "For no minimum margin: jackknife. For the AUC: delong, as pROC.",
    is_advanced=True,
)
@options.cost
@options.confidence
@options.inputs
@options.outputs
def compare(data: InputPaths, **keywords: Any) -> relest.Comparison:
    """Test whether one model is better than another.

    Pass a FILE for each model, the old one first; or one FILE with --pred, --outcome or --score repeated,
    or with --model. Items are paired on their id.

    \b
    Examples:
      relest compare old.csv new.csv --flips flips.csv
      relest compare old.csv new.csv --metric macro_f1 --by site
      relest compare wide.csv --pred small --pred medium --pred large
      relest compare long.csv --model model --seed seed
      relest compare cv_results.csv
    """
    return relest.compare(*data.paths, **keywords)


@main.command("gate", cls=GateCommand, get_exit_code=get_gate_exit_code)
@add_option("--max-error", "RATE", "The error must be shown to be at most this.")
@add_option(
    "--require",
    "RULE",
    "Such as 'recall[cat] >= 0.9'; [*] is every class. With --by, also 'gap(error) <= 5%' and ratio(...).",
    is_repeatable=True,
)
@add_option("--baseline", "OLD", "The old model's results on the same items.", type=PATH_TYPE)
@add_option("--margin", "RATE", "The non-inferiority margin: the acceptable regression.  [default: 0]")
@add_option(
    "--metric", "NAME", "The metric to compare with the baseline.  [default: error]", is_advanced=True
)
@add_option("--name", "NAME", "Run only this gate of pyproject.toml.", is_repeatable=True)
@add_option("--allow-undecided", None, "Exit 0 unless a rule is shown to fail.")
@options.fixed_suite
@add_option("--sequential", None, "Use anytime-valid bounds, to test a growing test set repeatedly.")
@options.by
@options.score
@options.judge
@options.average_over
@options.training_runs
@options.fold_scores
@options.confidence
@add_option("--interval", "METHOD", "For no minimum margin: jackknife.", is_advanced=True)
@options.common
@options.cost
@options.prevalence
@options.outcome_counts
@options.add_confusion_cells(is_advanced=True)
@options.inputs
@options.outputs
def gate(**keywords: Any) -> relest.GateResult:
    """Test whether a model meets release rules.

    Exits 0 if the data prove every rule, 1 if they refute one, and 3 if there are too few to decide. FILE
    may be a log of Inspect, promptfoo, lm-evaluation-harness or deepeval. With no input and no rule, it runs
    the gates in [tool.relest.gates] of pyproject.toml.

    \b
    Examples:
      relest gate --correct 59 --wrong 0 --max-error 5%
      relest gate predictions.csv --require "recall[*] >= 0.9" -o junit.xml
      relest gate new.eval --baseline old.eval --margin 2% -o comment.md
    """
    return relest.gate(**keywords)


@main.command("threshold", get_exit_code=lambda result: ExitCode.SUCCESS if result else ExitCode.UNDECIDED)
@options.score
@add_option(
    "--require", "RULE", "On recall, specificity or precision, such as 'recall >= 95%'.", is_repeatable=True
)
@add_option("--max-error", "RATE", "Instead of a rule: the maximum error among the answered items.")
@options.confidence
@options.inputs
@options.outputs
def threshold(**keywords: Any) -> relest.ThresholdResult:
    """Select a score threshold that meets rules on new data.

    Gives the threshold and the metrics at it. With --max-error, the score is a confidence, and the model
    abstains below the threshold. Exits 3 if no threshold is shown to meet the rules.

    \b
    Examples:
      relest threshold scans.csv --score prob --positive sick --require "recall >= 95%"
      relest threshold alerts.csv --score prob --require "precision >= 90%" -o curves.html
      relest threshold answers.csv --score confidence --max-error 2%
    """
    return relest.threshold(**keywords)


@main.command("plan")
@add_option("--max-error", "RATE", "Goal: pass a gate with this limit.")
@add_option("--allow", "K", "The number of errors that should still pass.  [default: 0]")
@add_option("--expected", "RATE", "The true error that you expect.")
@add_option("--power", "RATE", "The target probability of meeting the goal.  [default: 80%]")
@add_option("--margin", "RATE", "Goal: pass a gate against a baseline with this margin.")
@add_option("--half-width", "RATE", "Goal: an interval with this half-width.")
@add_option("--detect", "RATE", "Goal: detect this difference in error between paired models.")
@add_option("--disagree", "RATE", "The proportion of items that exactly one model gets wrong.")
@add_option("--items", "N", "Compute the power at this sample size.")
@add_option(
    "--prevalence", "RATE", "Plan for the recall of a class with this prevalence; rates are among its cases."
)
@options.confidence
@options.outputs
def plan(**keywords: Any) -> relest.Plan:
    """Compute the required sample size, or the power.

    With clusters or weights, run the gate on a small test set: if undecided, it gives the sample size.

    \b
    Examples:
      relest plan --max-error 5%
      relest plan --max-error 5% --expected 2% --power 80%
      relest plan --max-error 5% --expected 2% --items 200
      relest plan --max-error 10% --expected 5% --prevalence 8%
      relest plan --margin 2% --disagree 5%
      relest plan --half-width 1% --expected 10%
      relest plan --detect 2% --disagree 10%
    """
    return relest.plan(**keywords)


@main.command("count", default_format="csv")
@options.by
@options.score
@options.inputs
@options.outputs
def count(**keywords: Any) -> relest.CountsTable:
    """Reduce predictions to a table of counts.

    Every command except a paired comparison reads that table, with no options. Several tables are merged.

    \b
    Examples:
      relest count shard-*.parquet --by site --output counts.csv
      relest metrics counts-eu.csv counts-us.csv
    """
    return relest.count(**keywords)
