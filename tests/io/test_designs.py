"""`Counts` carries scores, labels and tasks together with clusters, weights and a judge, in every backend."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import relest
from relest.io import grouping
from relest.io.pipeline import load_data
from relest.io.types import InputPaths, LoadSpec
from relest.options import InputOptions
from tests.io.frame_converters import CONVERTERS, DISTRIBUTED_CONVERTERS

BACKENDS = [
    "pandas",
    "lazy polars",
    *(pytest.param(name, marks=pytest.mark.engines) for name in DISTRIBUTED_CONVERTERS),
]
DESIGN = {"cluster": "site", "weight": "w"}


def load_models(*tables, **keywords):
    named_tables = [(str(index), table) for index, table in enumerate(tables)]
    (data,) = load_data(named_tables, InputOptions.from_keywords(keywords), LoadSpec(accepts_scores=True))
    return data.models


def generate_table(row_count, cluster_count):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=row_count)
    scores = expit(rng.normal(size=row_count) + truth)
    columns = {"id": range(row_count), "y_true": truth, "y_pred": (scores > 0.6).astype(int), "p": scores}
    return pd.DataFrame(columns).assign(
        site=rng.integers(cluster_count, size=row_count),
        w=rng.lognormal(size=row_count),
        subject_area=rng.choice(["law", "maths"], row_count),
    )


def assert_preserves_design(counts, frame, tolerance):
    auc = roc_auc_score(counts.labels.truth, counts.scores.low, sample_weight=counts.weights.total)
    assert auc == approx(roc_auc_score(frame.y_true, frame.p, sample_weight=frame.w), abs=tolerance)
    cluster_weights = np.bincount(counts.cluster.codes, counts.weights.total)
    assert sorted(cluster_weights) == approx(sorted(frame.groupby("site").w.sum()))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("cluster_count", "is_binned"), [(500, False), (2, True)])
def test_scores_are_binned_only_in_large_clusters(backend, cluster_count, is_binned, monkeypatch):
    monkeypatch.setattr(grouping, "EXACT_SCORES_MAX_ROWS", 100)
    frame = generate_table(20_000, cluster_count)
    (counts,) = load_models(CONVERTERS[backend](frame), score="p", **DESIGN)
    assert (len(counts.n) < 15_000) == (counts.scores.low < counts.scores.high).any() == is_binned
    assert_preserves_design(counts, frame, 1e-4 if is_binned else 1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_judge_keeps_labels_clusters_and_weights(backend):
    frame = pd.DataFrame(
        [
            ("cat", "cat", 1, "a", 1.0),
            ("cat", "dog", 0, "a", 2.0),
            (None, "fox", 1, "b", 3.0),
            (None, None, 1, "b", 4.0),
        ],
        columns=["y_true", "y_pred", "verdict", "site", "w"],
    )
    (counts,) = load_models(CONVERTERS[backend](frame), judge="verdict", **DESIGN)
    counts = counts.take(counts.weights.total.argsort())
    assert counts.labels.classes == ["cat", "dog", "fox"]
    assert (counts.labels.truth.tolist(), counts.labels.pred.tolist()) == ([0, 0, 3, 3], [0, 1, 2, 3])
    assert counts.judge.is_labeled.tolist() == [True, True, False, True]
    assert counts.wrong.tolist() == [False, True, False, True]
    assert counts.cluster.codes.tolist() == [0, 0, 1, 1]


def test_judge_keeps_scores_without_predictions():
    table = {"y_true": [1, 0, None], "p": [0.9, 0.1, 0.5], "verdict": [1, 0, 1]}
    (counts,) = load_models(table, judge="verdict", score="p")
    counts = counts.take(counts.scores.low.argsort())
    assert (counts.judge.verdict.tolist(), counts.judge.is_labeled.tolist()) == ([0, 1, 1], [1, 0, 1])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("options", [{}, {"cluster": "site"}])
def test_tasks_come_from_any_paired_table(backend, options):
    frame = generate_table(200, 50)
    tables = map(CONVERTERS[backend], (frame.drop(columns="subject_area"), frame))
    for counts in load_models(*tables, average_over="subject_area", **options):
        actual = dict(
            zip(counts.stratum.names, counts.stratum.sum_by_name(counts.n * counts.wrong), strict=True)
        )
        assert actual == (frame.y_true != frame.y_pred).groupby(frame.subject_area).sum().to_dict()


def test_tasks_are_read_from_counts(write_file, tmp_path):
    table = {"correct": [1, 0, 0, 1], "label": list("aabb")}
    relest.count(table, by="label").save(tmp_path / "counts.csv")
    for path in (tmp_path / "counts.csv", write_file("label,n_correct,n_wrong / a,2,0 / b,0,2")):
        (counts,) = load_models(InputPaths([path]), average_over="label")
        assert (counts.stratum.names, counts.stratum.sum_by_name(counts.n).tolist()) == (["a", "b"], [2, 2])


@pytest.mark.parametrize(("column", "cause"), [("area", "is empty for 1 item"), ("topic", "task column")])
def test_missing_tasks_are_rejected(column, cause):
    with pytest.raises(relest.InputError, match=cause):
        load_models({"correct": [1, 0], "area": ["law", None]}, average_over=column)


@pytest.mark.parametrize("classes", ["Dog,ant, cat", ["ant", "cat", "dog"], np.array(["dog", "cat", "ant"])])
def test_declared_classes_are_added(classes):
    result = relest.metrics(["cat", "dog", "dog"], ["cat", "fox", None], classes=classes)
    assert {row.label: row.support for row in result.classes} == {"ant": 0, "cat": 1, "dog": 2, "fox": 0}
    assert (result.wrong, result.metrics["balanced_accuracy"].value) == (2, 0.5)


@pytest.mark.parametrize(
    ("function", "arrays", "classes", "cause"),
    [
        (relest.metrics, (["cat", "dog"], ["cat", "cat"]), "cat,fox", "lacks 'dog'"),
        (relest.metrics, (["cat", "dog"], ["cat", "cat"]), "cat,dog,", "non-empty"),
        (relest.metrics, ([True, False],), "cat,dog", "one true class"),
        (relest.count, (["cat", "dog"], ["cat", "cat"]), "cat,dog", "does not store"),
    ],
)
def test_invalid_class_lists_are_rejected(function, arrays, classes, cause):
    with pytest.raises(relest.InputError, match=cause):
        function(*arrays, classes=classes)
