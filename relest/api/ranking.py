"""Ranks and verdicts of a comparison, which are the same for test items and for fold scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from relest.api.result import Estimate


@dataclass(frozen=True)
class Ranker:
    higher_is_better: bool
    level: float

    def select_better(self, a: str, b: str, difference: Estimate, p_value: float | None) -> str | None:
        """Return the significantly better model. `difference` is B minus A."""
        if not difference.value or p_value is None or p_value >= 1 - self.level:
            return None
        return b if (difference.value > 0) == self.higher_is_better else a

    def compute_ranks(self, scores: Sequence[Estimate]) -> list[int]:
        """Equal scores share a rank, and an undefined score ranks last."""
        sign = 1 if self.higher_is_better else -1
        keys = [-math.inf if score.value is None else sign * score.value for score in scores]
        return [1 + sum(other_key > key for other_key in keys) for key in keys]

    def find_best(self, leader: str, tests: Iterable[tuple[str, str, Estimate, float | None]]) -> str | None:
        """Return `leader` if it wins each of its unadjusted `tests`, the arguments of `select_better`.

        An intersection-union test needs no multiplicity correction, and its being two-sided covers the
        selection of the leader.
        """
        wins_all = all(self.select_better(*test) == leader for test in tests if leader in test[:2])
        return leader if wins_all else None


def find_ties(names: Sequence[str], tied_pairs: Iterable[tuple[str, str]]) -> list[tuple[str, ...]]:
    """Return, for each model, those from which it does not differ significantly."""
    ties: dict[str, list[str]] = {name: [] for name in names}
    for a, b in tied_pairs:
        ties[a].append(b)
        ties[b].append(a)
    return list(map(tuple, ties.values()))
