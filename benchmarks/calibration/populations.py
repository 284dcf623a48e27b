"""A finite population of items for a `Setting`, with the outputs of two models and the sampling strata.

Samples are drawn with replacement, so the value of a metric on the population is its true value.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit, logit, ndtri

_ITEM_COUNT = 40_000
_TRIALS_PER_QUESTION = 100
_MIN_EXPECTED_UNITS = 4  # a rarer stratum is absent from over 2% of samples, unless its size is fixed

# Each maps the noise, and a mean that is 0 for a negative, to a score.
_SCORE_SHAPES = {
    "normal": lambda noise, mean, is_outlier: noise + mean,
    "wide positives": lambda noise, mean, is_outlier: np.where(mean > 0, 3, 1) * noise + 2.2 * mean,
    "wide negatives": lambda noise, mean, is_outlier: np.where(mean > 0, 1, 3) * noise + 2.2 * mean,
    "five ratings": lambda noise, mean, is_outlier: np.clip(np.round(noise + mean), -1, 3),
    "hidden positives": lambda noise, mean, is_outlier: noise + np.where(is_outlier & (mean > 0), -9, mean),
}


@dataclass(frozen=True)
class Stratum:
    """A sample has `sample_size` of `units`, drawn with `probabilities`, or else uniformly."""

    units: np.ndarray
    sample_size: int
    probabilities: np.ndarray | None = None


@dataclass(frozen=True)
class Population:
    """Item arrays, ordered by unit. Model outputs have shape (2, items)."""

    class_count: int
    truth: np.ndarray
    preds: np.ndarray  # `class_count` is a missing prediction
    scores: np.ndarray  # for the last class
    credits: np.ndarray  # in quarters
    verdicts: np.ndarray
    item_weights: np.ndarray  # define the estimand, and vary only within weighted clusters
    unit_sizes: np.ndarray
    strata: list  # the questions of a fixed suite, the tasks, or the strata of a weighted sample


@lru_cache(2)
def build_population(setting):
    """Return the population of `setting`. A group is a cluster, a question, or else one item."""
    rng, is_suite = np.random.default_rng(setting.seed), setting.has_feature("fixed suite")
    is_grouped = is_suite or setting.has_feature("clusters")
    sizes = _sample_group_sizes(setting, rng)
    group = np.repeat(np.arange(len(sizes)), sizes)
    shares_class = is_suite or (is_grouped and setting.has_one_class_clusters)
    truth, miss_rates = _sample_classes(setting, group if shares_class else np.arange(len(group)), rng)

    tasks = np.arange(len(sizes)) % setting.task_count
    effects, is_failed = np.zeros(len(sizes)), np.zeros((2, len(group)), bool)
    if setting.has_feature("tasks"):
        effects += setting.effect_sd * rng.normal(size=setting.task_count)[tasks]
    if is_grouped:
        effects += setting.effect_sd * rng.normal(size=len(sizes))
        effects += setting.size_effect * np.log(sizes / sizes.mean())
        is_failed[list(setting.failing_models)] = (rng.random(len(sizes)) < setting.failure_rate)[group]
    is_wrong = rng.random(len(group)) < expit(logit(miss_rates[truth]) + effects[group])
    is_changed = rng.random(len(group)) < np.where(is_wrong, setting.fix_rate, setting.regression_rate)
    wrong = np.array([is_wrong, is_wrong ^ is_changed]) | is_failed
    preds = np.where(wrong, _sample_wrong_labels(setting, truth, rng), truth)

    if is_suite:
        strata = [
            Stratum(trials, setting.cluster_size) for trials in np.arange(len(group)).reshape(len(sizes), -1)
        ]
    elif setting.has_feature("tasks"):
        strata = _build_task_strata(setting, tasks, rng)
    elif setting.has_feature("weights"):
        first_items = np.cumsum(sizes) - sizes
        strata = _build_weighted_strata(setting, truth[first_items], preds[0, first_items], rng)
    else:
        strata = [Stratum(np.arange(len(sizes)), setting.unit_count)]
    weight_sd = 0.3 if is_grouped and setting.has_feature("weights") else 0
    return Population(
        len(miss_rates),
        truth,
        preds,
        _sample_scores(setting, truth == len(miss_rates) - 1, group, is_failed, rng),
        np.where(wrong, rng.integers(4, size=len(group)) / 4 * ~is_failed, 1),
        _sample_verdicts(setting, wrong, rng),
        rng.lognormal(0, weight_sd, len(group)),
        np.ones(len(group), int) if is_suite else sizes,
        strata,
    )


def _sample_group_sizes(setting, rng):
    if setting.has_feature("fixed suite"):
        return np.full(setting.unit_count, _TRIALS_PER_QUESTION)
    if not setting.has_feature("clusters"):
        return np.ones(_ITEM_COUNT, int)
    factors = rng.lognormal(
        -(setting.size_sd**2) / 2, setting.size_sd, int(_ITEM_COUNT / setting.cluster_size)
    )
    return np.maximum(np.round(setting.cluster_size * factors), 1).astype(int)


def _sample_classes(setting, group, rng):
    """Return the true class of each item, equal within each `group`, and the miss rate of each class."""
    class_count = setting.class_count
    proportions = np.arange(1.0, class_count + 1) ** -setting.zipf_exponent
    miss_rates = np.minimum(setting.error * rng.lognormal(0, 0.5, class_count), 0.9)
    if setting.class_shape == "rare minority":
        labeled_count = setting.label_count if setting.has_feature("judge") else setting.item_count
        proportions[1:], miss_rates[1:] = setting.minority_items / labeled_count, 1 - setting.minority_recall
        proportions[0] = 1 - proportions[1:].sum()
    elif setting.class_shape == "steep tail":
        miss_rates = np.linspace(0.02, 0.8, class_count)
    labels = rng.choice(class_count, group[-1] + 1, p=proportions / proportions.sum())
    labels[:2] = 0, class_count - 1  # even a small suite has two classes
    present_classes, labels = np.unique(labels, return_inverse=True)
    return labels[group], miss_rates[present_classes]


def _sample_wrong_labels(setting, truth, rng):
    """Errors favour the frequent classes."""
    class_count = truth.max() + 1
    labels = truth[rng.integers(len(truth), size=len(truth))]
    other_labels = (truth + rng.integers(1, class_count, len(truth))) % class_count
    labels = np.where(labels == truth, other_labels, labels)
    return np.where(rng.random(len(truth)) < setting.missing_fraction, class_count, labels)


def _sample_scores(setting, is_positive, group, is_failed, rng):
    """The second model's shift is 15% larger. A failed cluster has its classes' scores reversed."""
    shared = setting.effect_sd**2 / (setting.effect_sd**2 + np.pi**2 / 3)  # the errors' latent correlation
    noise = np.sqrt(shared) * rng.normal(size=(2, group[-1] + 1))[:, group]
    noise += np.sqrt(1 - shared) * rng.normal(size=(2, len(group)))
    noise[1] = setting.score_correlation * noise[0] + np.sqrt(1 - setting.score_correlation**2) * noise[1]
    means = setting.score_shift * np.array([[1], [1.15]]) * (is_positive ^ is_failed)
    return expit(_SCORE_SHAPES[setting.score_shape](noise, means, rng.random(len(group)) < 0.03) / 3)


def _sample_verdicts(setting, wrong, rng):
    """A verdict below 0.5 flags an error. The judge misses 30% more of the second model's errors."""
    flag_rates = np.where(
        wrong, setting.judge_sensitivity * np.array([[1], [0.7]]), 1 - setting.judge_specificity
    )
    latent = rng.normal(size=wrong.shape) - ndtri(flag_rates)
    return (np.floor(10 * expit(latent)) + 0.5) / 10 if setting.judge_gives_scores else 1.0 * (latent > 0)


def _build_task_strata(setting, tasks, rng):
    proportions = rng.lognormal(0, setting.task_size_sd, setting.task_count)
    sample_sizes = np.maximum(np.round(setting.unit_count * proportions / proportions.sum()), 1)
    return [Stratum(np.flatnonzero(tasks == task), int(size)) for task, size in enumerate(sample_sizes)]


def _build_weighted_strata(setting, truth, pred, rng):
    """`truth` and `pred` are those of each unit's first item. Errors have larger weights on average."""
    difficulty = rng.normal(size=len(truth)) + 0.5 * (truth != pred)
    exponents = {
        "lognormal": difficulty / (2 * ndtri(0.9)),
        "by difficulty": difficulty > 0.5,
        "by class": truth == 0,
        "by prediction": pred == 0,
    }[setting.weighting]
    rates = setting.weight_ratio ** -exponents.astype(float)
    probabilities = rates / rates.sum()
    if setting.weighting != "lognormal":
        unit_lists = [units for units in map(np.flatnonzero, (exponents, ~exponents)) if len(units)]
        sizes = [setting.unit_count * probabilities[units].sum() for units in unit_lists]
        if setting.is_stratified or (min(sizes) < _MIN_EXPECTED_UNITS and not setting.allows_absent_stratum):
            return [
                Stratum(units, max(round(size), 1)) for units, size in zip(unit_lists, sizes, strict=True)
            ]
    return [Stratum(np.arange(len(truth)), setting.unit_count, probabilities)]
