"""Draws test sets from a population, as `Counts` with one slice for each replication."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.calibration.populations import Population
from relest.counts import Clusters, Counts, Factor, JudgeVerdicts, Labels, Scores, Weights, merge_cells


@dataclass(frozen=True)
class Sample:
    """Items of a population. `design` has the fields of `Counts` that all models and outputs share."""

    population: Population
    items: np.ndarray
    design: Counts
    is_labeled: np.ndarray | None = None  # with a judge

    def build_counts(self, output, model_indices):
        """Return the counts of each model's "labels", "scores" or "credit"."""
        return merge_cells([self._build_model_counts(output, index) for index in model_indices])

    def _build_model_counts(self, output, model_index):
        population, items = self.population, self.items
        truth, pred = population.truth[items], population.preds[model_index, items]
        counts, is_labeled = self.design, True
        if self.is_labeled is not None:
            is_labeled, truth = self.is_labeled, np.where(self.is_labeled, truth, population.class_count)
            counts = replace(counts, judge=JudgeVerdicts(population.verdicts[model_index, items], is_labeled))
        classes = list(map(str, range(population.class_count)))
        if output == "scores":
            values, is_positive = population.scores[model_index, items], truth == population.class_count - 1
            labels = Labels(classes, truth, np.full(len(items), population.class_count))
            return replace(counts, labels=labels, scores=Scores(values, values, True, is_positive))
        counts = replace(counts, wrong=(truth != pred) & is_labeled)
        if output == "credit":
            return replace(counts, credit=np.where(is_labeled, population.credits[model_index, items], 1))
        return replace(counts, labels=Labels(classes, truth, pred))


def draw_sample(setting, population, replication_count, rng, model_indices=(0, 1)):
    """Return `replication_count` test sets. Labeling depends on the verdicts for `model_indices`."""
    units, unit_weights, unit_strata = [], [], []
    for index, stratum in enumerate(population.strata):
        shape, probabilities = (replication_count, stratum.sample_size), stratum.probabilities
        chosen = rng.choice(len(stratum.units), shape, p=probabilities)
        inverse_rates = (
            np.full(shape, len(stratum.units)) if probabilities is None else 1 / probabilities[chosen]
        )
        units.append(stratum.units[chosen])
        unit_weights.append(inverse_rates / stratum.sample_size)
        unit_strata.append(np.full(shape, index))
    units, unit_weights, unit_strata = (
        np.hstack(parts).ravel() for parts in (units, unit_weights, unit_strata)
    )
    sizes = population.unit_sizes[units]
    unit = np.repeat(np.arange(len(units)), sizes)
    items = np.arange(len(unit)) + (np.cumsum(population.unit_sizes)[units] - np.cumsum(sizes))[unit]
    replication = unit // (len(units) // replication_count)
    design = _build_design(setting, population, unit, unit_strata[unit], replication)
    if setting.has_feature("weights"):
        design = replace(
            design, weights=Weights.from_uniform(1, unit_weights[unit] * population.item_weights[items])
        )
    if not setting.has_feature("judge"):
        return Sample(population, items, design)
    is_flagged = population.verdicts[list(model_indices)].min(axis=0)[items] < 0.5
    rates = np.where(is_flagged, setting.flagged_ratio, 1)
    rates = rates * setting.label_count * replication_count / rates.sum()
    return Sample(population, items, design, rng.random(len(items)) < rates)


def take_census(setting, population):
    """Return the whole population as one test set, whose point values are the true values."""
    unit_strata = np.zeros(len(population.unit_sizes), int)
    for index, stratum in enumerate(population.strata):
        unit_strata[stratum.units] = index
    unit = np.repeat(np.arange(len(unit_strata)), population.unit_sizes)
    design = _build_design(setting, population, unit, unit_strata[unit], np.zeros(len(unit), int))
    if setting.has_feature("weights"):
        design = replace(design, weights=Weights.from_uniform(1, population.item_weights))
    return Sample(population, np.arange(len(unit)), design)


def _build_design(setting, population, unit, stratum, replication):
    slices = {"replication": Factor([""] * (replication[-1] + 1), replication)}
    design = Counts(np.ones(len(unit), int), np.ones(len(unit), bool), slices=slices)
    if setting.has_feature("clusters"):
        design = replace(design, cluster=_build_clusters(unit))
    if setting.has_feature("fixed suite"):
        design = replace(design, suite_items=_build_clusters(replication * len(population.strata) + stratum))
    if setting.has_feature("tasks"):
        design = replace(design, stratum=Factor(list(map(str, range(len(population.strata)))), stratum))
    return design


def _build_clusters(codes):
    return Clusters(codes, np.ones(codes.max() + 1, int))


def split_by_observed_classes(models):
    """Yield the replications as they are read if no class is declared, grouped by their number of classes.

    Each loses the classes that occur neither in its truth nor in a prediction.
    """
    classes, truth = models[0].labels.classes, models[0].labels.truth
    replication = models[0].slices["replication"].codes
    is_observed = np.zeros((replication.max() + 1, len(classes) + 1), bool)
    for codes in (truth, *(model.labels.pred for model in models)):
        is_observed[replication, codes] = True
    is_observed[:, -1] = True  # the code of a missing label
    new_codes = np.cumsum(is_observed, axis=1) - 1
    for class_count in np.unique(new_codes[:, -1]):
        subsets = []
        for model in models:
            labels = Labels(
                classes[:class_count],
                new_codes[replication, truth],
                new_codes[replication, model.labels.pred],
            )
            subset = replace(model, labels=labels).take(new_codes[replication, -1] == class_count)
            subsets.append(
                replace(subset, slices={"replication": subset.slices["replication"].drop_unused_names()})
            )
        yield subsets
