"""A dictionary-encoded column of labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from relest.counts import Bools, Ints


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """Cell i has the label `labels[codes[i]]`. The empty label is missing."""

    name: str
    labels: Sequence[str]
    codes: Ints

    @property
    def distinct_labels(self) -> set[str]:
        """The labels that are not missing."""
        return set(self.labels) - {""}

    def rename_labels(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy in which each label that is a key of `mapping` is replaced by its value."""
        return replace(self, labels=[mapping.get(label, label) for label in self.labels])

    def find_cells(self, labels: Iterable[str]) -> Bools:
        """Return the mask of the cells whose label is one of `labels`."""
        label_set = set(labels)
        return np.array([label in label_set for label in self.labels], bool)[self.codes]
