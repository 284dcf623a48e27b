"""The one table of unsupported combinations. Any other metric and design work together in every command."""

from collections.abc import Iterable
from dataclasses import dataclass

from relest.counts import Counts
from relest.exceptions import InputError, format_option


@dataclass(frozen=True)
class Feature:
    """An operation or a part of the sampling design: the `option` with `value`, or else a `description`."""

    description: str = ""
    option: str = ""
    value: object = None

    def __str__(self) -> str:
        return self.description or format_option(self.option, self.value)


CLUSTERS, WEIGHTS = Feature("clusters"), Feature("weights")
PARTIAL_CREDIT = Feature("partial credit")
COUNTS = Feature("counts passed as numbers")
SCORES_ONLY = Feature("scores without predictions")
JUDGE, TASKS = Feature(option="judge"), Feature(option="average_over")
FIXED_SUITE = Feature(option="fixed_suite", value=True)
PREVALENCE, UNPAIRED = Feature(option="prevalence"), Feature(option="unpaired", value=True)
SEEDS, FOLDS = Feature(option="seed"), Feature("cross-validation folds")

BINOMIAL_INTERVAL = Feature("a binomial interval, such as wilson,")
KORN_GRAUBARD = Feature(option="interval", value="korn-graubard")
DELONG = Feature(option="interval", value="delong")
SEQUENTIAL = Feature(option="sequential", value=True)
APPROXIMATE_RULE = Feature("a rule without exact bounds")
PASS_K, PASS_K_TRIALS = Feature("pass@K or pass^K"), Feature("pass@K or pass^K for K > 1")
DIFFERENCE, LIKELIHOOD_RATIO = Feature("a comparison of models"), Feature("a likelihood ratio")
BASELINE, FLIPS = Feature(option="baseline"), Feature(option="flips")
REGIONS, LOSS_WEIGHT = Feature(option="regions"), Feature(option="loss_weight")
ABSTENTION = Feature("a threshold for abstention")


@dataclass(frozen=True)
class Restriction:
    feature: Feature
    conflicts: tuple[Feature, ...]
    reason: str


RESTRICTIONS = (
    Restriction(
        SEQUENTIAL,
        (CLUSTERS, WEIGHTS, PARTIAL_CREDIT, JUDGE, TASKS, FIXED_SUITE, APPROXIMATE_RULE),
        "its e-values hold for proportions of independent items only",
    ),
    Restriction(
        BINOMIAL_INTERVAL,
        (CLUSTERS, WEIGHTS, PARTIAL_CREDIT, JUDGE, TASKS, SEEDS),
        "it needs binary outcomes of independent items of equal weight",
    ),
    Restriction(KORN_GRAUBARD, (PARTIAL_CREDIT, JUDGE, TASKS), "it needs binary outcomes without strata"),
    Restriction(DELONG, (CLUSTERS, WEIGHTS, JUDGE, TASKS), "it needs independent items of equal weight"),
    Restriction(FIXED_SUITE, (WEIGHTS, JUDGE), "it needs equally many labelled trials of equal weight"),
    Restriction(
        SEEDS,
        (JUDGE, FIXED_SUITE, UNPAIRED, SEQUENTIAL, KORN_GRAUBARD, DELONG, FLIPS, REGIONS),
        "it needs the jackknife of every seed on the same labelled items",
    ),
    Restriction(FOLDS, (FIXED_SUITE, SEQUENTIAL), "the items are also the training set"),
    Restriction(JUDGE, (PREVALENCE,), "each reweights the items by strata of its own"),
    Restriction(PASS_K, (JUDGE, PREVALENCE), "it needs the outcome of every trial, without reweighting"),
    Restriction(PASS_K_TRIALS, (FIXED_SUITE,), "its unit is the question, not the trial"),
    Restriction(
        DIFFERENCE, (LIKELIHOOD_RATIO,), "the ratio may be infinite. Use sensitivity and specificity"
    ),
    Restriction(BASELINE, (COUNTS, PREVALENCE), "it needs paired items at their own class distribution"),
    Restriction(FLIPS, (UNPAIRED, JUDGE, SCORES_ONLY), "it needs paired items, each with a known outcome"),
    Restriction(REGIONS, (COUNTS, JUDGE, TASKS), "it needs a multinomial sample of labelled items"),
    Restriction(LOSS_WEIGHT, (JUDGE,), "it needs a Dirichlet posterior"),
    Restriction(
        ABSTENTION, (PARTIAL_CREDIT, SCORES_ONLY), "it needs a binary outcome and a confidence per item"
    ),
)


def list_design_features(counts: Counts) -> list[Feature]:
    """Return the features of the sampling design and the outcomes of `counts`."""
    flags = {
        CLUSTERS: counts.cluster,
        WEIGHTS: counts.weights,
        PARTIAL_CREDIT: counts.credit is not None,
        SCORES_ONLY: not counts.has_predictions,
        JUDGE: counts.judge,
        TASKS: counts.stratum,
        FIXED_SUITE: counts.suite_items,
        SEEDS: counts.runs,
        FOLDS: counts.fold_count,
    }
    return [feature for feature, is_present in flags.items() if is_present]


def validate_features(features: Iterable[Feature | None]) -> None:
    """Raise an InputError if `features` include a combination in `RESTRICTIONS`. None is no feature."""
    present = set(features)
    for restriction in RESTRICTIONS:
        conflict = next((feature for feature in restriction.conflicts if feature in present), None)
        if restriction.feature in present and conflict:
            subject = str(restriction.feature)
            subject = subject.capitalize() if subject.startswith("a ") else subject
            fixes = [{"flips": None}] if restriction.feature is FLIPS else []
            raise InputError(f"{subject} cannot be combined with {conflict}: {restriction.reason}.", *fixes)
