"""Applies the `classes` option, which declares the true classes that a test set may lack."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relest.counts import Counts, Labels
from relest.exceptions import InputError, format_list, format_option
from relest.io.values import clean_text, find_matching_indices, sort_naturally


def add_declared_classes(models: Sequence[Counts], declared: Sequence[str]) -> Sequence[Counts]:
    """Add the `declared` classes that no item has, after checking that every true class is declared."""
    model_labels, option = [model.labels for model in models if model.labels], format_option("classes")
    if not model_labels:
        raise InputError(f"{option} needs one true class for each item.", {"classes": None})
    classes, truth = model_labels[0].classes, model_labels[0].truth
    observed, names = set(classes), set()
    for name in declared:
        indices = [] if name in observed else find_matching_indices(name, classes)
        names |= {classes[index] for index in indices} or {clean_text(name)}
    true_classes = (classes[index] for index in np.unique(truth[model_labels[0].has_truth]).tolist())
    undeclared = [name for name in true_classes if name not in names]
    if undeclared:
        raise InputError(f"{option} must list every true class, but lacks {format_list(undeclared)}.")
    all_classes = sort_naturally(names | observed)
    code_by_name = {name: code for code, name in enumerate(all_classes)}
    new_codes = np.array([*map(code_by_name.__getitem__, classes), len(all_classes)])
    return [
        replace(model, labels=Labels(all_classes, new_codes[truth], new_codes[labels.pred]))
        for model, labels in zip(models, model_labels, strict=True)
    ]
