"""One score for each fold: scikit-learn's output, and tables with `fold_score`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_validate

import relest

OLD = np.array([0.80, 0.84, 0.78, 0.83, 0.81, 0.86, 0.79, 0.82, 0.85, 0.80])
NEW = OLD + np.array([0.04, 0.02, 0.05, 0.03, 0.06, 0.01, 0.04, 0.05, 0.02, 0.03])


def build_cross_validate(**scores):
    times = np.linspace(0.1, 0.2, len(next(iter(scores.values()))))
    return {"fit_time": times, "score_time": times, **scores}


def compute_corrected_margin(scores, fold_count, test_size):
    variance = scores.var(ddof=1) * (1 / fold_count + test_size / (1 - test_size))
    return stats.t.isf(0.025, fold_count - 1) * np.sqrt(variance)


@pytest.fixture(scope="module")
def dataset():
    return make_classification(120, 5, random_state=0)


@pytest.fixture(scope="module")
def search_results(dataset):
    return GridSearchCV(LogisticRegression(), {"C": [1e-5, 0.1, 1]}).fit(*dataset).cv_results_


def test_difference_equals_nadeau_bengio():
    result = relest.compare(fold_score={"old": OLD, "new": NEW})
    difference, margin = result.pairs[0].difference, compute_corrected_margin(NEW - OLD, 10, 0.1)
    assert (difference.lower, difference.upper) == pytest.approx((0.035 - margin, 0.035 + margin))
    t = 0.035 / margin * stats.t.isf(0.025, 9)
    assert result.pairs[0].p_value == pytest.approx(2 * stats.t.sf(t, 9))
    assert result.best == "new"
    assert "training procedure" in str(result)


@pytest.mark.parametrize(("test_size", "fold_count"), [(None, 5), ("10%", 10)])
def test_repeats_do_not_add_degrees_of_freedom(test_size, fold_count):
    old, new = np.tile(OLD, 10), np.tile(NEW, 10)
    upper = relest.compare(fold_score={"a": old, "b": new}, test_size=test_size).pairs[0].difference.upper
    assert upper == pytest.approx(0.035 + compute_corrected_margin(new - old, fold_count, 1 / fold_count))


def test_long_wide_and_separate_tables_agree(tmp_path):
    long = pd.DataFrame(
        {"model": np.repeat(["old", "new"], 10), "fold": [*range(10)] * 2, "acc": [*OLD, *NEW]}
    )
    long.sample(frac=1, random_state=0).to_csv(tmp_path / "long.csv", index=False)
    tables = {"old": build_cross_validate(test_score=OLD), "new": build_cross_validate(test_score=NEW)}
    results = [
        relest.compare(tmp_path / "long.csv", model="model", fold_score="acc"),
        relest.compare(pd.DataFrame({"old": OLD, "new": NEW}), fold_score=["old", "new"]),
        relest.compare(tables),
    ]
    assert [result.best for result in results] == ["new"] * 3
    assert [result.pairs[0].p_value for result in results] == pytest.approx([results[0].pairs[0].p_value] * 3)
    with pytest.raises(relest.InputError, match="different models"):
        relest.estimate(long, fold_score="acc")


def test_fold_accuracies_are_not_items(tmp_path):
    scores = 0.978 + np.arange(10) % 5 / 1000
    pd.DataFrame(build_cross_validate(test_score=scores)).to_csv(tmp_path / "cv.csv")
    result = relest.estimate(tmp_path / "cv.csv")
    assert (result.error, result.estimates["quadratic"]) == pytest.approx((0.02, 0.02), abs=1e-4)
    assert "10 fold scores" in str(result)
    with pytest.raises(relest.InputError, match="whole fold"):
        relest.estimate(tmp_path / "cv.csv", outcome="test_score", partial_credit=True)
    with pytest.raises(relest.InputError, match="not test items"):
        relest.count(tmp_path / "cv.csv")
    with pytest.raises(relest.InputError) as error:
        relest.estimate({"fold": range(10), "accuracy": scores}, outcome="accuracy", partial_credit=True)
    assert error.value.fixes[0]["fold_score"] == "accuracy"


@pytest.mark.parametrize(
    ("column", "sign", "best"), [("neg_log_loss", -1, "A"), ("log_loss", 1, "A"), ("r2", 1, "B")]
)
def test_score_keeps_its_name_and_direction(column, sign, best):
    old, new = (build_cross_validate(**{f"test_{column}": sign * 3 * scores}) for scores in (OLD, NEW))
    result = relest.compare(old, new)
    assert (result.metric, result.best) == (column, best)
    estimate = relest.estimate(old)
    assert estimate.error is None
    assert estimate.metrics[column].value == pytest.approx(sign * 3 * OLD.mean())
    assert column in str(estimate)
    assert relest.gate(new, baseline=old).verdict == ("pass" if best == "B" else "fail")
    assert relest.gate(pd.DataFrame(old), require=f"{column} >= -3").verdict == "pass"


def test_search_results_read_as_dict_frame_and_csv(search_results, tmp_path):
    pd.DataFrame(search_results).to_csv(tmp_path / "search.csv")
    for data in (search_results, pd.DataFrame(search_results), tmp_path / "search.csv"):
        result = relest.compare(data)
        means = [model.score.value for model in result.models]
        assert means == pytest.approx(search_results["mean_test_score"])
        assert result.models[1].name == "C=0.1"
        assert "minus each other model" in " ".join(str(result).split())


def test_best_candidate_is_adjusted_for_selection(search_results):
    scores = [
        search_results[f"split{index}_test_score"][search_results["rank_test_score"].argmin()]
        for index in range(5)
    ]
    unadjusted = relest.metrics(fold_score=scores, confidence=1 - 0.05 / 3).metrics["score"]
    result = relest.metrics(search_results)
    assert result.metrics["score"].lower == pytest.approx(unadjusted.lower)
    assert result.procedure.candidates == 3


def test_test_size_comes_from_returned_indices(dataset):
    splits = ShuffleSplit(4, test_size=0.4, random_state=0)
    scores = cross_validate(
        LogisticRegression(), *dataset, cv=splits, return_indices=True, return_estimator=True
    )
    assert relest.metrics(scores).procedure.test_size == pytest.approx(0.4)


def test_short_score_array_is_named_as_fold_scores():
    with pytest.raises(relest.InputError, match="fold_score="):
        relest.estimate(OLD)


def test_only_rows_crossed_with_the_folds_are_suggested_as_fold_scores():
    rows = np.arange(20)
    runs = {"fold": rows % 10, "learner": np.repeat(["a", "b"], 10), "auc": [*OLD, *NEW]}
    items = {"patient": rows, "fold": rows % 5, "relapse": rows % 2, "risk": 0.2 + rows % 2 * 0.6}
    for table, is_expected in ((runs, True), (items, False)):
        with pytest.raises(relest.InputError) as error:
            relest.metrics(table)
        assert ("one score for each fold" in error.value.cause) == is_expected


def test_equal_scores_do_not_pass_a_gate():
    result = relest.gate(fold_score=np.ones(5), max_error="5%")
    assert result.verdict == "undecided"
    assert "more items" in " ".join(str(result).split())
    assert relest.gate(fold_score=OLD, baseline=OLD, margin="0.1%").verdict == "undecided"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fold_score": [0.9]}, "two or more"),
        ({"fold_score": [0.9, np.nan, 0.8]}, "finite"),
        ({"fold_score": ["a", "b"]}, "numeric"),
        ({"fold_score": OLD, "sequential": True}, "does not apply"),
        ({"fold_score": OLD, "test_size": 2}, "test_size"),
        ({"correct": 9, "wrong": 1, "test_size": 0.2}, "test_size"),
    ],
)
def test_invalid_fold_scores_are_rejected(keywords, message):
    with pytest.raises(relest.InputError, match=message):
        relest.gate(max_error="5%", **keywords)
