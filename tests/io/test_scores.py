"""Exact and binned scores, in counts tables and in frames."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

import relest
from relest.io import grouping
from tests.helpers import get_statistics
from tests.io.frame_converters import CONVERTERS, FRAME_TYPES

SHAPES = {
    "probabilities": expit,
    "overconfident": lambda logit: expit(15 * logit),
    "logits": lambda logit: 4 * logit,
    "a narrow range": lambda logit: 1000 + logit * 1e-7,
    "a narrow range and outliers": lambda logit: np.where(np.abs(logit) > 3, logit, 0.5 + logit * 1e-8),
    "a default score": lambda logit: np.where(np.abs(logit) < 0.5, 0.5, expit(logit * 1e-3)),
}


def generate_table(shape="probabilities", size=20_000, seed=0):
    rng = np.random.default_rng(seed)
    truth = (rng.random(size) < 0.2).astype(int)
    return pd.DataFrame({"y_true": truth, "p": SHAPES[shape](rng.normal(size=size) + 1.5 * truth - 1)})


@pytest.fixture
def binned_scores(monkeypatch):
    monkeypatch.setattr(grouping, "EXACT_SCORES_MAX_ROWS", 100)
    monkeypatch.setattr(grouping, "_INITIAL_BITS", 9)


def assert_matches_sklearn(actual, frame):
    for name, function in {"auc": roc_auc_score, "average_precision": average_precision_score}.items():
        assert actual.metrics[name].value == approx(function(frame.y_true, frame.p), abs=2e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_binning_preserves_estimates_and_never_narrows_intervals(shape, request):
    frame = generate_table(shape)
    exact = relest.metrics(frame, score="p")
    request.getfixturevalue("binned_scores")
    actual = relest.metrics(frame, score="p")
    assert_matches_sklearn(actual, frame)
    for metric, exact_metric in zip(actual.metrics.values(), exact.metrics.values(), strict=True):
        assert (
            -1e-7 < exact_metric.lower - metric.lower < 1e-3
            and -1e-7 < metric.upper - exact_metric.upper < 1e-3
        )


@pytest.mark.parametrize("name", FRAME_TYPES)
@pytest.mark.parametrize("shape", ["logits", "a narrow range and outliers"])
def test_every_backend_produces_the_same_bins(name, shape, binned_scores):
    frame = generate_table(shape, 5000)
    frame.loc[:3, "p"] = [0, 1, np.inf, -np.inf]
    expected = relest.count(frame, score="p").table
    assert relest.count(CONVERTERS[name](frame), score="p").table == expected
    assert expected["relest:score_low"] != expected["relest:score_high"]


@pytest.mark.parametrize("is_binned", [False, True])
def test_counts_tables_keep_scores_and_merge(tmp_path, is_binned, request):
    if is_binned:
        request.getfixturevalue("binned_scores")
    frame, paths = generate_table(), [tmp_path / "a.csv", tmp_path / "b.json"]
    for path, part in zip(paths, (frame[:7000], frame[7000:]), strict=True):
        relest.count(part, score="p").save(path)
    merged = relest.metrics(paths)
    assert_matches_sklearn(merged, frame)
    actual = relest.threshold(paths, require="recall >= 90%")
    assert (frame.p[frame.y_true == 1] >= actual.threshold).mean() == actual.metrics["recall"].value
    assert (
        relest.estimate(paths, threshold=actual.threshold).wrong
        == ((frame.p >= actual.threshold) != frame.y_true).sum()
    )
    if not is_binned:
        assert get_statistics(merged) == get_statistics(relest.metrics(frame, score="p"))
    with pytest.raises(relest.InputError, match="only scores"):
        relest.estimate(paths)


def test_threshold_inside_a_bin_is_rejected(write_file):
    path = write_file("y_true,relest:score_low,relest:score_high,n_items / 1,0.4,0.6,5 / 0,0.1,0.1,5")
    with pytest.raises(relest.InputError, match="pools the scores"):
        relest.estimate(path, threshold=0.5)


def test_scores_are_paired_and_joined_with_a_truth_file(shell):
    frame = generate_table(size=200).assign(id=range(200), q=lambda rows: rows.p + rows.y_true / 10)
    frame[["id", "y_true"]].to_csv("truth.csv", index=False)
    frame[["id", "p"]][::-1].to_csv("a.csv", index=False, sep=";", decimal=",")
    frame[["id", "q"]].to_parquet("b.parquet")
    frame[["id", "y_true", "p"]].to_json("c.jsonl", orient="records", lines=True, double_precision=15)
    frame[["id", "y_true", "q"]].to_csv("d.csv", index=False)
    expected = [roc_auc_score(frame.y_true, frame[name]) for name in "pq"]
    for name, column, auc in zip(("a.csv", "b.parquet"), "pq", expected, strict=True):
        assert shell.run_json(f"metrics {name} --truth-file truth.csv --score {column}")["metrics"]["auc"][
            "value"
        ] == approx(auc)
    pd.concat([frame.assign(model="a"), frame.assign(model="b", p=frame.q)]).to_csv("long.csv", index=False)
    for arguments in (
        "c.jsonl d.csv --score p --score q",
        "long.csv --model model --score p",
        "c.jsonl d.csv --score p --score q --unpaired",
    ):
        assert [
            model["score"]["value"] for model in shell.run_json(f"compare {arguments}")["models"]
        ] == approx(expected)
