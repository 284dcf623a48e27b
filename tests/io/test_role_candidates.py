"""Roles are decided from values: each test has column names that no rule lists."""

import numpy as np
import pytest

import relest
from tests.helpers import get_counts

ROW_COUNT = 200


def make_columns(seed=0):
    """Return a binary truth, a probability that predicts it, its labels at 0.5, and distracting features."""
    generator = np.random.default_rng(seed)
    truth = generator.integers(2, size=ROW_COUNT)
    probability = (1 / (1 + np.exp(-generator.normal(3 * truth - 1.5, 1.2)))).round(4)
    features = {
        "block": np.arange(ROW_COUNT) % 5,
        "version": np.ones(ROW_COUNT, int),
        "rural": generator.integers(2, size=ROW_COUNT),
        "smoker": truth ^ (generator.random(ROW_COUNT) < 0.3),
        "humidity": generator.random(ROW_COUNT).round(3),
    }
    return truth, probability, (probability >= 0.5).astype(int), features


def get_suggestions(table, command=relest.estimate, **options):
    with pytest.raises(relest.InputError) as error_info:
        command(table, **options)
    return list(error_info.value.fixes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("truth_name", "score_name"), [("y_true", "xgb"), ("churn", "risk"), ("outcome", "p")]
)
def test_probability_outranks_binary_feature(seed, truth_name, score_name):
    truth, probability, _, features = make_columns(seed)
    suggestions = get_suggestions({**features, truth_name: truth, score_name: probability})
    assert suggestions[0] == {"truth": truth_name, "pred": score_name, "threshold": 0.5}
    assert not {"block", "version", "rural"} & {suggestion.get("truth") for suggestion in suggestions}


@pytest.mark.parametrize("derived_name", ["label", "flagged"])
def test_thresholded_probability_is_never_the_truth(derived_name):
    truth, probability, pred, features = make_columns()
    suggestions = get_suggestions({**features, derived_name: pred, "risk": probability, "biopsy": truth})
    assert suggestions[0] == {"truth": "biopsy", "pred": derived_name}
    assert derived_name not in [suggestion.get("truth") for suggestion in suggestions]


def test_unnamed_binary_labels_are_found_among_features():
    truth, _, pred, features = make_columns()
    assert get_suggestions({"befund": truth, **features, "netz": pred})[0] == {
        "truth": "befund",
        "pred": "netz",
    }


def test_unrelated_columns_have_no_suggestion():
    _, probability, _, features = make_columns()
    del features["smoker"]
    assert get_suggestions({**features, "risk": probability}) == []


@pytest.mark.parametrize("is_constant", [False, True])
def test_generic_name_does_not_make_copy_or_constant_the_truth(is_constant):
    truth, _, pred, _ = make_columns()
    table = {"label": np.ones_like(pred) if is_constant else pred, "pred": pred, "biopsy": truth}
    assert get_suggestions(table) == [{"truth": "biopsy", "pred": "pred"}]


@pytest.mark.parametrize("name", ["new_pred", "prediction_v2", "BertPrediction"])
def test_second_prediction_column_is_ambiguous(name):
    truth, _, pred, _ = make_columns()
    suggestions = get_suggestions({"label": truth, "pred": truth, name: pred})
    assert [suggestion["pred"] for suggestion in suggestions] == [name, "pred"]


def test_second_truth_column_is_ambiguous():
    truth, _, pred, features = make_columns()
    suggestions = get_suggestions({"label": truth, "revised_label": features["smoker"], "pred": pred})
    assert {suggestion["truth"] for suggestion in suggestions} == {"label", "revised_label"}


def test_redundant_prediction_columns_need_no_option():
    truth, probability, pred, _ = make_columns()
    names = np.array(["benign", "malignant"])[pred]
    table = {"label": truth, "pred": pred, "final_pred": pred, "pred_name": names, "pred_xgb": probability}
    assert get_counts(relest.estimate(table)) == ((truth != pred).sum(), ROW_COUNT)


@pytest.mark.parametrize(
    ("check_name", "other_name"), [("format_correct", "score"), ("json_correct", "bewertung")]
)
def test_partial_outcome_name_does_not_override_another_outcome(check_name, other_name):
    table = {check_name: np.ones(ROW_COUNT, int), other_name: make_columns()[0]}
    assert {"outcome": other_name} in get_suggestions(table)


@pytest.mark.parametrize("name", ["sample_weight", "svy_wt", "Weights"])
def test_unused_sampling_weights_are_ambiguous(name):
    truth, _, pred, _ = make_columns()
    table = {name: np.where(truth, 50, 1), "y_true": truth, "y_pred": pred}
    assert get_suggestions(table) == [{"weight": name}, {"weight": "none"}]
    assert relest.estimate(table, weight="none").to_dict()["columns"] == {"truth": "y_true", "pred": "y_pred"}


@pytest.mark.parametrize("name", ["weight", "weight_kg"])
def test_body_weight_is_a_feature(name):
    truth, _, pred, _ = make_columns()
    table = {
        name: np.random.default_rng(0).normal(75, 15, ROW_COUNT).round(),
        "y_true": truth,
        "y_pred": pred,
    }
    assert relest.estimate(table).items == ROW_COUNT


@pytest.mark.parametrize("name", ["prob_0", "P(False)", "score_class0"])
@pytest.mark.parametrize("option", ["score", "pred"])
def test_score_named_for_negative_class_needs_positive(name, option):
    truth, probability, _, _ = make_columns()
    table, options = {"y_true": truth, name: 1 - probability}, {option: name, "threshold": 0.5}
    suggestion = get_suggestions(table, relest.metrics, **options)[0]
    assert relest.metrics(table, **options, **suggestion).wrong == (truth != (probability > 0.5)).sum()


def test_explicit_truth_is_not_replaced_by_a_feature():
    truth, _, pred, features = make_columns()
    table = {"ground_truth": np.arange(ROW_COUNT) % 7 + 2, "old_flag": truth, "pred_flag": pred, **features}
    assert get_suggestions(table) == []


def test_model_that_is_always_correct_is_a_candidate():
    truth, _, pred, features = make_columns()
    table = {"a": truth, "b": features["rural"], "c": features["version"], "d": 1 - pred}
    assert get_suggestions(table)[2] == {"outcome": "c"}


@pytest.mark.parametrize("names", [("prob_0", "prob_1"), ("p_benign", "p_malignant")])
@pytest.mark.parametrize("positive", [None, 0, 1])
def test_auc_note_names_the_score_of_the_positive_class(names, positive):
    truth, probability, pred, _ = make_columns()
    table = {"label": truth, "pred": pred, names[0]: 1 - probability, names[1]: probability}
    (note,) = [note for note in relest.metrics(table, positive=positive).notes if "AUC" in note]
    assert f"score={names[positive != 0]!r}" in note
