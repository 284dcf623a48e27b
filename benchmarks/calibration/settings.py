"""Simulation settings, and the ranges from which they are drawn at random."""

from dataclasses import dataclass

import numpy as np

DESIGNS = (
    "independent",
    "clusters",
    "weights",
    "clusters, weights",
    "fixed suite",
    "judge",
    "judge, clusters",
    "judge, weights",
    "tasks",
    "tasks, clusters",
)
CLASS_SHAPES = ("binary", "multiclass", "rare minority", "steep tail")
SCORE_SHAPES = ("normal", "wide positives", "wide negatives", "five ratings", "hidden positives")
WEIGHTINGS = ("lognormal", "by difficulty", "by class", "by prediction")
AUDIT_LABEL_COUNT = 30


@dataclass(frozen=True)
class Setting:
    """A population and a sampling design. Fields that `design` does not use are ignored."""

    design: str = "independent"
    unit_count: int = 200  # items, clusters or questions
    seed: int = 0

    class_shape: str = "binary"
    class_count: int = 2
    zipf_exponent: float = 0.0  # of the class proportions
    minority_items: float = 2.0  # expected in a sample, for each class of a rare minority
    minority_recall: float = 0.5
    error: float = 0.1  # before the random effects
    missing_fraction: float = 0.0  # of the errors, which are missing predictions
    max_cost: float = 10.0  # of predicting the most frequent class for the least frequent

    fix_rate: float = 0.2  # of the first model's errors, by the second
    regression_rate: float = 0.01  # of the first model's correct items

    score_shape: str = "normal"
    score_shift: float = 1.5  # of the positives, in standard deviations
    score_correlation: float = 0.8  # of the two models' noise

    cluster_size: float = 5.0  # the mean; for a fixed suite, the trials of each question
    size_sd: float = 0.0  # of the log size
    size_effect: float = 0.0  # the slope of the logit error in the log size
    effect_sd: float = 1.0  # of the logit error of a cluster, question or task
    has_one_class_clusters: bool = False
    failure_rate: float = 0.0  # the proportion of clusters that are entirely wrong
    failing_models: tuple = (0, 1)

    weighting: str = "lognormal"
    weight_ratio: float = 10.0  # of two strata, or of the 90th and 10th percentiles
    is_stratified: bool = False  # the two strata have fixed sample sizes
    allows_absent_stratum: bool = False  # otherwise a stratum that is often absent gets a fixed size

    label_count: float = 100.0  # expected, among the items of a judge
    judge_sensitivity: float = 0.9  # for errors
    judge_specificity: float = 0.9
    judge_gives_scores: bool = False
    flagged_ratio: float = 1.0  # the labeling rate of flagged items, relative to the others

    task_count: int = 10
    task_size_sd: float = 1.5  # of the log size

    extra_analysis: str | None = None  # "unpaired" or "prevalence", beside one model and paired
    minority_prevalence: float = 0.2  # of the last class in deployment; the others are equal

    def has_feature(self, name):
        """Return whether `name`, such as "clusters", is part of the design."""
        return name in self.design.split(", ")

    @property
    def item_count(self):
        """The expected size of a sample."""
        is_grouped = self.has_feature("clusters") or self.has_feature("fixed suite")
        return self.unit_count * (self.cluster_size if is_grouped else 1)


def draw_settings(seed, count):
    """Return `count` settings that cycle through the designs, with all other fields drawn at random."""
    return [
        _draw_setting(DESIGNS[index % len(DESIGNS)], np.random.default_rng([seed, index]))
        for index in range(count)
    ]


def _draw_setting(design, rng):
    def draw_uniform(low, high):
        return float(f"{rng.uniform(low, high):.3g}")

    def draw_log_uniform(low, high):
        return float(f"{low * (high / low) ** rng.random():.3g}")

    def draw_choice(*choices):
        return choices[rng.integers(len(choices))]

    class_shape = draw_choice(*CLASS_SHAPES)
    class_count, zipf_exponent = {
        "binary": (2, draw_uniform(0, 4)),
        "multiclass": (draw_log_uniform(3, 20), draw_uniform(0, 1)),
        "rare minority": (draw_choice(2, 3), 0.0),
        "steep tail": (draw_log_uniform(10, 100), draw_uniform(1, 2)),
    }[class_shape]
    is_audit = rng.random() < 1 / 3
    label_count = AUDIT_LABEL_COUNT if is_audit else draw_log_uniform(30, 500)
    cluster_size = round(draw_log_uniform(2, 12))
    if "judge" in design:
        item_count = min(label_count * draw_log_uniform(3, 20), 2000)
        unit_count = item_count / cluster_size if "clusters" in design else item_count
    elif "clusters" in design or design == "fixed suite":
        unit_count = draw_log_uniform(10, 300)
    else:
        unit_count = AUDIT_LABEL_COUNT if is_audit and design == "weights" else draw_log_uniform(30, 2000)
    return Setting(
        design,
        round(unit_count),
        seed=int(rng.integers(2**31)),
        class_shape=class_shape,
        class_count=round(class_count),
        zipf_exponent=zipf_exponent,
        minority_items=draw_uniform(0.5, 3),
        minority_recall=draw_uniform(0.05, 0.95),
        error=draw_log_uniform(0.005, 0.4),
        missing_fraction=0.0 if "judge" in design else draw_choice(0.0, 0.0, 0.3),
        max_cost=draw_log_uniform(2, 100),
        fix_rate=draw_log_uniform(0.02, 0.5),
        regression_rate=draw_log_uniform(0.0001, 0.1),
        score_shape=draw_choice(*SCORE_SHAPES),
        score_shift=draw_uniform(0.4, 4.4),
        score_correlation=draw_uniform(0.5, 0.99),
        cluster_size=cluster_size,
        size_sd=draw_choice(0.0, draw_uniform(0.3, 1), draw_uniform(0.3, 1)),
        size_effect=draw_choice(0.0, draw_uniform(0, 1)),
        effect_sd=draw_uniform(0, 2.5),
        has_one_class_clusters=class_shape == "steep tail" or draw_choice(False, False, True),
        failure_rate=draw_choice(0.0, draw_log_uniform(0.005, 0.05)),
        failing_models=draw_choice((0,), (1,), (0, 1)),
        weighting=draw_choice(*WEIGHTINGS),
        weight_ratio=draw_log_uniform(3, 30),
        is_stratified=draw_choice(False, True),
        label_count=label_count,
        judge_sensitivity=draw_uniform(0.3, 0.99),
        judge_specificity=draw_uniform(0.7, 0.99),
        judge_gives_scores=draw_choice(False, False, True),
        flagged_ratio=draw_choice(1.0, draw_log_uniform(2, 20)),
        task_count=round(draw_log_uniform(2, 30)),
        task_size_sd=draw_uniform(1, 2),
        extra_analysis=draw_choice(None, "unpaired", None if "judge" in design else "prevalence"),
    )
