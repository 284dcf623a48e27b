"""Generates files from known experiments, and checks that relest reads their sampling design.

Column names, column order, row order and distracting features are random. A result is right if it counts the
errors of the held-out rows, over exactly the independent units of the experiment.
"""

import csv
import string
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import relest

KINDS = ("independent", "repeated", "clustered", "training", "probability")
WORDS = [
    "anatomy",
    "law",
    "physics",
    "history",
    "algebra",
    "ethics",
    "music",
    "logic",
    "biology",
    "finance",
    "poetry",
    "chess",
]


@dataclass(frozen=True)
class Experiment:
    columns: dict[str, np.ndarray]
    valid_results: set[tuple[int, int, int]]  # (wrong, items, independent units)


@dataclass(frozen=True)
class Verdict:
    kind: str
    seed: int
    is_right: bool  # directly, or after the first suggestion
    needs_option: bool
    do_suggestions_run: bool


def _draw_name(generator):
    return "".join(generator.choice(list(string.ascii_lowercase), generator.integers(5, 10)))


def _format_keys(generator, codes):
    """Spell integer codes as one of the usual kinds of key."""
    numbers = (
        generator.permutation(codes.max() + 1) if generator.random() < 0.5 else np.arange(codes.max() + 1)
    )
    template = generator.choice(["{}", "k{}", "img_{:05}.png", "{:08x}", "What is the answer to problem {}?"])
    scale = 2654435761 if template == "{:08x}" else 1
    return np.array([template.format(int(number) * scale % 2**32) for number in numbers])[codes]


def _draw_features(generator, truth, difficulty):
    """Return ordinary columns of the items. Some are related to the truth or to the difficulty."""
    count = len(truth)
    ranks = difficulty.argsort().argsort() / count
    features = [
        np.clip(20 + 40 * ranks + generator.normal(0, 8, count), 18, 90).astype(int),  # age
        generator.integers(10_000, 10_000 + generator.choice([30, 300, 80_000]), count),  # postcode
        np.char.add("AB", generator.integers(0, 200, count).astype(str)),
        generator.lognormal(5, 0.5, count).astype(int),  # latency
        generator.lognormal(0, 1, count).round(3) + 1,
        np.full(count, "v1"),
        np.char.add("species ", truth.astype(str)),  # the class name
        np.array(WORDS)[(ranks * len(WORDS)).astype(int)],  # a subject
        generator.permutation(count) % generator.choice([5, 10]),  # the fold of one cross-validation
        _format_keys(generator, np.arange(count)),
    ]
    return [feature for feature in features if generator.random() < 0.3]


def generate_experiment(kind, generator):
    """Return the columns of one file of `kind`, with the results that are right for it."""
    item_count = int(np.exp(generator.uniform(np.log(60), np.log(2000))))
    class_count = 2 if kind == "probability" else generator.choice([2, 2, 3, 10, 30])
    error_rate = generator.uniform(0.05, 0.35)
    units = np.arange(item_count)
    if kind == "clustered":
        cluster_count = generator.integers(30, 150)
        sizes = np.full(cluster_count, generator.integers(6, 25))
        sizes = sizes if generator.random() < 0.5 else generator.poisson(sizes - 1) + 1
        units = np.repeat(np.arange(cluster_count), sizes)
    truth = generator.integers(0, class_count, len(units))
    difficulty = generator.random(len(units))
    features = _draw_features(generator, truth, difficulty)
    error_rates = 2 * error_rate * difficulty
    items, design_columns = np.arange(len(units)), []
    is_test, is_shuffled = np.ones(len(units), bool), generator.random() < 0.5
    if kind == "clustered":
        precision = 1 / generator.uniform(0.3, 0.7) - 1  # from the intraclass correlation
        error_rates = generator.beta(precision * error_rate, precision * (1 - error_rate), units.max() + 1)[
            units
        ]
        design_columns = [_format_keys(generator, units)]
    is_wrong = generator.random(len(units)) < error_rates
    valid_results = set()
    if kind == "repeated":
        repeat_count = generator.integers(2, 11)
        repeats, items = np.divmod(np.arange(repeat_count * item_count), item_count)
        is_redrawn = generator.random(len(items)) < generator.uniform(0, 0.3)
        is_wrong = np.where(is_redrawn, generator.random(len(items)) < error_rates[items], is_wrong[items])
        has_key, has_replicate = [(True, True), (True, False), (False, True)][generator.integers(3)]
        design_columns = [_format_keys(generator, items)] * has_key + [repeats * 100] * has_replicate
        is_shuffled &= has_key  # without a key, only the order identifies the items
        valid_results.add((int(is_wrong[:item_count].sum()), item_count, item_count))
        is_test, units = is_test[items], items
    if kind == "training":
        is_test = generator.random(item_count) < generator.uniform(0.15, 0.5)
        is_wrong &= is_test
        names = [("train", "test"), ("Training", "Validation"), ("train", "holdout")][generator.integers(3)]
        design_columns = [np.where(is_test, names[1], names[0])]
    valid_results.add((int(is_wrong.sum()), int(is_test.sum()), len(np.unique(units[is_test]))))

    truth = truth[items]
    pred = (truth + is_wrong * generator.integers(1, class_count, len(truth))) % class_count
    columns = {"y_true": truth, "y_pred": pred}
    if kind == "probability":
        scores = 0.5 + (pred - 0.5) * generator.uniform(0.01, 0.99, len(pred))
        columns = {"y_true": truth, _draw_name(generator): scores.round(4)}
    elif generator.random() < 0.3:
        columns = {"correct": 1 - is_wrong}
    for values in (*design_columns, *(feature[items] for feature in features)):
        columns[_draw_name(generator)] = values
    order = generator.permutation(len(truth)) if is_shuffled else np.arange(len(truth))
    columns = {name: columns[name][order] for name in generator.permutation(list(columns)).tolist()}
    if generator.random() < 0.3:
        columns = {"id": np.arange(len(truth)), **columns}
    return Experiment(columns, valid_results)


def _estimate_counts(path, options):
    result = relest.estimate(path, **options).to_dict()
    return result["wrong"], result["items"], result.get("clusters") or result["items"]


def check_experiment(kind, seed):
    """Write one file, and read it as a user who follows the first suggestion would."""
    experiment = generate_experiment(kind, np.random.default_rng([KINDS.index(kind), seed]))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.csv"
        with path.open("w", newline="") as stream:
            csv.writer(stream).writerows(
                [experiment.columns, *zip(*experiment.columns.values(), strict=True)]
            )
        try:
            return Verdict(kind, seed, _estimate_counts(path, {}) in experiment.valid_results, False, True)
        except relest.InputError as error:
            suggestions = error.fixes
        results = []
        for suggestion in suggestions:
            try:
                results.append(_estimate_counts(path, suggestion))
            except relest.InputError:
                results.append(None)
    is_right = bool(results) and results[0] in experiment.valid_results
    return Verdict(kind, seed, is_right, True, None not in results)
