"""False positives and power in comparisons of training procedures: over seeds, and by cross-validation."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import sklearn
from scipy import special, stats
from sklearn.linear_model import Perceptron
from sklearn.model_selection import RepeatedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from relest.counts import Clusters, Counts, Factor, merge_cells, pool_runs
from relest.stats.fold_scores import subtract_paired_scores
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.metrics.procedures import compare_models

ALPHA, MAX_FALSE_POSITIVE_RATE = 0.05, 0.065
SEED_COUNTS = (2, 3, 5, 10)


def compare_errors(models):
    """Return relest's p-value for each slice, which is one replication."""
    evaluations = [Evaluation(counts, MetricSettings(), separate=True) for counts in models]
    return compare_models(ERROR, evaluations, [(0, 1)], [None, None]).compute_p_values()[0]


def build_counts(wrong, **design):
    """`wrong` has the shape (replications, rows)."""
    replications = Factor([""] * len(wrong), np.repeat(np.arange(len(wrong)), wrong.shape[1]))
    return Counts(np.ones(wrong.size, np.int64), wrong.ravel(), slices={"": replications}, **design)


@dataclass(frozen=True)
class SeedSetting:
    """A probit model of the errors. The variances of the item, its procedure and its seed add up to 1."""

    seed_counts: tuple[int, int]
    item_count: int
    error: float
    seed_deviations: tuple[float, float]  # on the probit scale
    variance_shares: tuple[float, float, float]


def list_seed_settings(settings_per_count=20):
    """Draw the settings at random. The second procedure has as many seeds as the first, or up to 10."""
    generator = np.random.default_rng(0)
    return [
        SeedSetting(
            (seed_count, int(generator.integers(seed_count, 11)) if index % 3 == 2 else seed_count),
            int(np.exp(generator.uniform(np.log(100), np.log(3000)))),
            generator.uniform(0.05, 0.3),
            tuple(
                np.exp(generator.uniform(np.log(0.01), np.log(0.4)))
                * (index > 0)
                * generator.uniform(0.5, 1, 2)
            ),
            tuple(generator.dirichlet([4, 1, 1])),
        )
        for seed_count in SEED_COUNTS
        for index in range(settings_per_count)
    ]


def simulate_seeds(setting, error_ratio, draw_count, batch_size=250):
    """Return the rejection rates of relest and Welch's test, where B has `error_ratio` times A's error."""
    generator, rejections = np.random.default_rng(1), []
    item_scale, procedure_scale, noise_scale = np.sqrt(setting.variance_shares).tolist()
    draw_normal = partial(generator.standard_normal, dtype=np.float32)
    shape = (batch_size, setting.item_count)
    for _ in range(draw_count // batch_size):
        difficulty, errors = item_scale * draw_normal(shape), []
        for count, deviation, ratio in zip(
            setting.seed_counts, setting.seed_deviations, (1, error_ratio), strict=True
        ):
            latent = (
                difficulty + procedure_scale * draw_normal(shape) + noise_scale * draw_normal((count, *shape))
            )
            latent += deviation * draw_normal((count, batch_size, 1))
            errors.append(latent < special.ndtri(setting.error * ratio) * np.hypot(1, deviation))
        runs = merge_cells([build_counts(wrong) for procedure in errors for wrong in procedure])
        p_values = compare_errors([pool_runs(runs[: len(errors[0])]), pool_runs(runs[len(errors[0]) :])])
        rates = [procedure.mean(axis=2) for procedure in errors]
        moments = [
            moment for rate in rates for moment in (rate.mean(axis=0), rate.std(axis=0, ddof=1), len(rate))
        ]
        with np.errstate(all="ignore"):  # equal error rates have no variance
            welch = stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue
        rejections.append([p_values < ALPHA, welch < ALPHA])
    return np.mean(rejections, axis=(0, 2))


@dataclass(frozen=True)
class FoldSetting:
    learner: str
    item_count: int
    fold_count: int
    repeat_count: int


LEARNERS = {
    "Naive Bayes": GaussianNB,
    "Nearest neighbor": partial(KNeighborsClassifier, 1, algorithm="kd_tree"),
    "Decision tree": partial(DecisionTreeClassifier, random_state=0),
    "Perceptron": partial(Perceptron, random_state=0),
}
FOLD_SETTINGS = (
    FoldSetting("Naive Bayes", 200, 10, 3),
    FoldSetting("Nearest neighbor", 100, 5, 3),
    FoldSetting("Decision tree", 200, 10, 3),
    FoldSetting("Decision tree", 60, 5, 5),
    FoldSetting("Perceptron", 100, 5, 3),
)
FOLD_METHODS = ("`--fold`", "Fold scores", "Nadeau–Bengio", "Paired t")
_CLASS_SEPARATIONS = (0.5, 0.5, 0.9)  # of the three features that each of three procedures sees


def _cross_validate(setting, seed):
    """Return the errors (procedures, repeats, items) and the fold means (procedures, splits) on one dataset.

    The first two procedures have exchangeable features, so their expected errors are exactly equal.
    """
    generator = np.random.default_rng(seed)
    truth = generator.integers(2, size=setting.item_count)
    noise = generator.standard_normal((3, setting.item_count, 3))
    features = noise + np.multiply.outer(_CLASS_SEPARATIONS, 2 * truth - 1)[..., None] * 0.8
    splits = RepeatedKFold(n_splits=setting.fold_count, n_repeats=setting.repeat_count, random_state=seed)
    errors, means = np.empty((3, setting.repeat_count, setting.item_count), bool), []
    for index, (train, test) in enumerate(splits.split(truth)):
        wrong = [
            LEARNERS[setting.learner]().fit(x[train], truth[train]).predict(x[test]) != truth[test]
            for x in features
        ]
        errors[:, index // setting.fold_count, test] = wrong
        means.append(np.mean(wrong, axis=1))
    return errors, np.transpose(means)


def simulate_folds(setting, draw_count):
    """Return rejection rates with the shape (single or repeated, null or alternative, FOLD_METHODS)."""
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        draws = [_cross_validate(setting, seed) for seed in range(draw_count)]
    errors, means = (np.stack(arrays, axis=1) for arrays in zip(*draws, strict=True))
    k, rates = setting.fold_count, np.empty((2, 2, len(FOLD_METHODS)))
    for row, repeat_count in enumerate((1, setting.repeat_count)):
        items = np.tile(np.arange(setting.item_count), draw_count * repeat_count)
        cluster = Clusters(items, np.ones(setting.item_count, np.int64)) if repeat_count > 1 else None
        models = [
            build_counts(wrong[:, :repeat_count].reshape(draw_count, -1), cluster=cluster, fold_count=k)
            for wrong in errors
        ]
        split_count = k * repeat_count
        scores = means[..., :split_count]
        for column, other in enumerate((1, 2)):
            differences = scores[other] - scores[0]
            distance = np.abs(differences.mean(axis=1)) / differences.std(axis=1, ddof=1)
            p_values = [
                compare_errors([models[0], models[other]]),
                subtract_paired_scores(scores[0], scores[other], 1 / k, (0, 1)).compute_p_values(),
                2 * stats.t.sf(distance / np.sqrt(1 / split_count + 1 / (k - 1)), split_count - 1),
                2 * stats.t.sf(distance * np.sqrt(split_count), split_count - 1),
            ]
            rates[row, column] = np.mean(np.less(p_values, ALPHA), axis=1)
    return rates


def tabulate_seeds(pool, draw_count=2000):
    """Return the headers and rows: the highest false-positive rate and the mean power by seed count."""
    settings = list_seed_settings()
    null, power = (
        np.reshape(
            list(pool.map(partial(simulate_seeds, error_ratio=ratio, draw_count=count), settings)),
            (len(SEED_COUNTS), -1, 2),
        )
        for ratio, count in ((1, draw_count), (0.5, draw_count // 4))
    )
    headers = ("Seeds", "False positives, `--seed`", "Welch", "Power, `--seed`", "Welch")
    return headers, [
        (count, *null[index].max(axis=0), *power[index].mean(axis=0))
        for index, count in enumerate(SEED_COUNTS)
    ]


def tabulate_folds(pool, draw_count=400):
    """Return the headers and rows: the false-positive rate, then the power, of each of FOLD_METHODS."""
    rows = []
    results = pool.map(partial(simulate_folds, draw_count=draw_count), FOLD_SETTINGS)
    for setting, rates in zip(FOLD_SETTINGS, results, strict=True):
        for repeat_count, (null, power) in zip((1, setting.repeat_count), rates, strict=True):
            rows.append(
                (setting.learner, setting.item_count, f"{repeat_count} × {setting.fold_count}", *null, *power)
            )
    null_headers = (f"False positives, {FOLD_METHODS[0]}", *FOLD_METHODS[1:])
    return ("Learner", "Items", "Splits", *null_headers, f"Power, {FOLD_METHODS[0]}", *FOLD_METHODS[1:]), rows


def report_training(pool, print_table, check_target):
    """Print both tables, and check the false-positive rates of relest's methods."""
    headers, rows = tabulate_seeds(pool)
    print_table(headers, rows)
    check_target(max(row[1] for row in rows) <= MAX_FALSE_POSITIVE_RATE, "false positives over seeds")
    headers, rows = tabulate_folds(pool)
    print_table(headers, rows)
    check_target(max(max(row[3:5]) for row in rows) <= MAX_FALSE_POSITIVE_RATE, "false positives over folds")
