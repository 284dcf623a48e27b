"""False discoveries and power of the slice search, and the coverage of gaps between groups."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from relest.api.gaps import build_spread
from relest.api.metric_specs import MetricSpec
from relest.api.slice_conditions import list_conditions
from relest.counts import Clusters, Counts, Factor, Weights, merge_cells
from relest.io.slice_values import SEARCH_QUANTILES, name_bins
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.slice_search import search_slices
from relest.stats.slice_tests import HigherErrorTest, RegressionTest

MAX_FALSE_DISCOVERY_RATE, MIN_POWER, MIN_GAP_COVERAGE = 0.065, 0.8, 0.935
ROW_COUNT = 2000
SEARCH_DESIGNS = ("independent", "weights", "unequal clusters", "baseline", "baseline, unequal clusters")
# The conditions of a slice with 6% of the rows, on the columns of `_draw_columns`.
PLANTED_SLICES = {
    "two values": lambda codes: (codes["region"] == 0) & (codes["device"] == 0),
    "a value and a quartile": lambda codes: (codes["region"] == 0) & (codes["age"] > 4),
}
GAP_DESIGNS = ("independent", "weights", "clusters within groups", "clusters across groups")

_LEVELS = {
    "sex": [0.5] * 2,
    "device": [0.25, 0.35, 0.4],
    "region": [0.24, 0.26, 0.25, 0.25],
    "site": [0.125] * 8,
}


def _draw_columns(rng, clusters=None):
    """Four categorical and two numeric columns. With `clusters`, three are constant within a cluster."""
    columns = {}
    for index, name in enumerate([*_LEVELS, "age", "income"]):
        probabilities = _LEVELS.get(name) or np.diff([0, *SEARCH_QUANTILES, 1])
        names = list("abcdefgh"[: len(probabilities)]) if name in _LEVELS else name_bins(SEARCH_QUANTILES)
        codes = rng.choice(len(names), ROW_COUNT, p=probabilities)
        columns[name] = Factor(names, codes if clusters is None or index % 2 else codes[clusters])
    return columns


def _draw_clusters(rng, row_count, cluster_count):
    sizes = rng.lognormal(0, 1, cluster_count)
    return np.unique(rng.choice(cluster_count, row_count, p=sizes / sizes.sum()), return_inverse=True)[1]


def _draw_errors(rng, rates, clusters, correlation):
    """Each row has the rate `rates`, and shares its cluster's uniform draw with probability √correlation."""
    draws = rng.random(len(rates))
    if clusters is not None:
        is_shared = rng.random(len(rates)) < np.sqrt(correlation)
        draws = np.where(is_shared, rng.random(clusters.max() + 1)[clusters], draws)
    return draws < rates


def _build_counts(wrong, columns, clusters=None, weights=None):
    n = np.ones(len(wrong), np.int64)
    return Counts(
        n,
        wrong,
        slices=columns,
        cluster=None if clusters is None else Clusters(clusters, np.ones(clusters.max() + 1, np.int64)),
        weights=None if weights is None else Weights.from_uniform(n, weights),
    )


def _search_models(models):
    counts = models[-1]
    columns = [entry.column for item in counts.slices.items() for entry in list_conditions(*item, counts.n)]
    return search_slices(columns, RegressionTest(*models) if models[1:] else HigherErrorTest(counts), 0.05)


def simulate_false_discoveries(design, replication_count, seed=0):
    """Return the proportion of noise data sets with a finding. Each draws its own rate and design."""
    rng, discovery_count = np.random.default_rng(seed), 0
    for _ in range(replication_count):
        rates = np.full(ROW_COUNT, np.exp(rng.uniform(np.log(0.02), np.log(0.7))))
        clusters = _draw_clusters(rng, ROW_COUNT, rng.integers(30, 600)) if "clusters" in design else None
        weights = rng.lognormal(0, rng.uniform(0.3, 1.5), ROW_COUNT) if design == "weights" else None
        columns, correlation = _draw_columns(rng, clusters), rng.uniform(0.05, 0.9)
        errors = [_draw_errors(rng, rates, clusters, correlation) for _ in range(1 + ("baseline" in design))]
        models = [_build_counts(wrong, columns, clusters, weights) for wrong in errors]
        discovery_count += bool(_search_models(models).findings)
    return discovery_count / replication_count


def simulate_power(name, replication_count, seed=0):
    """Plant a slice at 25% error against 10%.

    Returns the proportions of data sets with any finding, and with a finding whose Jaccard index with the
    planted slice is at least 1/2; and the mean number of findings where there are any.
    """
    rng, finding_counts, match_count = np.random.default_rng(seed), [], 0
    for _ in range(replication_count):
        columns = _draw_columns(rng)
        is_planted = PLANTED_SLICES[name]({column: factor.codes for column, factor in columns.items()})
        wrong = rng.random(ROW_COUNT) < np.where(is_planted, 0.25, 0.1)
        masks = [finding.cells for finding in _search_models([_build_counts(wrong, columns)]).findings]
        finding_counts.append(len(masks))
        match_count += any(2 * (mask & is_planted).sum() >= (mask | is_planted).sum() for mask in masks)
    found_count = np.count_nonzero(finding_counts)
    return found_count / replication_count, match_count / replication_count, sum(finding_counts) / found_count


@dataclass(frozen=True)
class GapSetting:
    design: str
    sizes: tuple
    rates: tuple
    seed: int


def draw_gap_settings(seed, count):
    """Draw `count` settings for each design. Half have equal rates, and half a group of 20."""
    rng, settings = np.random.default_rng(seed), []
    for design in GAP_DESIGNS:
        for index in range(count):
            group_count = rng.integers(2, 7)
            sizes = np.exp(rng.uniform(np.log(50), np.log(2000), group_count)).astype(int)
            sizes[0] = 20 if index // 2 % 2 else sizes[0]
            rates = np.exp(rng.uniform(np.log(0.02), np.log(0.6), group_count if index % 2 else 1))
            rates = np.broadcast_to(rates, group_count)
            settings.append(GapSetting(design, tuple(sizes), tuple(rates), int(rng.integers(2**31))))
    return settings


def simulate_gaps(setting, replication_count):
    """Return the coverage of the gap and of the ratio, and the false-pass rate of a gate at the true gap."""
    rng, rates = np.random.default_rng(setting.seed), np.array(setting.rates)
    group = np.repeat(np.arange(len(rates)), setting.sizes)
    columns = {"group": Factor(list(map(str, range(len(rates)))), group)}
    gap, ratio, outcomes = np.ptp(rates), rates.min() / rates.max(), []
    for _ in range(replication_count):
        clusters = _draw_clusters(rng, len(group), len(group) // 5) if "clusters" in setting.design else None
        if "within" in setting.design:
            clusters = np.unique(clusters // len(rates) * len(rates) + group, return_inverse=True)[1]
        weights = rng.lognormal(0, 1, len(group)) if setting.design == "weights" else None
        counts = _build_counts(_draw_errors(rng, rates[group], clusters, 0.3), columns, clusters, weights)
        spread = build_spread(MetricSpec(ERROR), Evaluation(merge_cells([counts])[0], MetricSettings()))
        gaps = spread.estimate_gap()
        intervals = gaps.compute_interval(0.95), spread.estimate_ratio().compute_interval(0.95)
        misses = [
            lower[0] > value or upper[0] < value
            for (lower, upper), value in zip(intervals, (gap, ratio), strict=True)
        ]
        outcomes.append([not misses[0], not misses[1], gaps.compute_bounds(0.05)[1][0] < gap])
    return np.mean(outcomes, axis=0)


def report_slices(pool, print_table, check_target):
    """Print the tables of docs/slices.md."""
    rates = list(pool.map(partial(simulate_false_discoveries, replication_count=500), SEARCH_DESIGNS))
    print_table(("Design", "False discoveries"), zip(SEARCH_DESIGNS, rates, strict=True))
    check_target(max(rates) <= MAX_FALSE_DISCOVERY_RATE, "false discoveries of the slice search")
    powers = pool.map(partial(simulate_power, replication_count=500), PLANTED_SLICES)
    rows = [(name, *power) for name, power in zip(PLANTED_SLICES, powers, strict=True)]
    print_table(("Planted slice", "Any finding", "A matching finding", "Findings"), rows)
    check_target(min(row[1] for row in rows) >= MIN_POWER, "power of the slice search")
    results = list(pool.map(partial(simulate_gaps, replication_count=400), draw_gap_settings(0, 8)))
    results = np.reshape(results, (len(GAP_DESIGNS), -1, 3))
    rows = [
        (design, *values[:, :2].min(axis=0), values[:, 2].max())
        for design, values in zip(GAP_DESIGNS, results, strict=True)
    ]
    print_table(("Design", "Lowest coverage: gap", "Ratio", "Highest false pass"), rows)
    check_target(results[..., :2].min() >= MIN_GAP_COVERAGE, "coverage of gaps and ratios")
