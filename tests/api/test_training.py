"""Seeds and folds on item rows, and comparisons on several metrics."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import relest

ITEM_COUNT = 600
TRUTH = np.random.default_rng(0).integers(3, size=ITEM_COUNT)


def draw_losses(seed, error_rates):
    """Return the errors of each seed, with the shape (seeds, items)."""
    return np.random.default_rng(seed).random((len(error_rates), ITEM_COUNT)) < np.c_[error_rates]


LOSSES = {"a": draw_losses(1, [0.1, 0.2, 0.3, 0.15, 0.25]), "b": draw_losses(2, [0.05, 0.25, 0.1])}


def build_runs(name):
    frames = [
        pd.DataFrame({"id": range(ITEM_COUNT), "seed": seed, "y_true": TRUTH, "y_pred": (TRUTH + losses) % 3})
        for seed, losses in enumerate(LOSSES[name])
    ]
    return pd.concat(frames, ignore_index=True)


LONG = pd.concat([build_runs(name).assign(model=name) for name in LOSSES], ignore_index=True)


def test_difference_equals_crossed_random_effects_formula():
    a, b = LOSSES.values()
    item_variance = (b.mean(axis=0) - a.mean(axis=0)).var(ddof=1) / ITEM_COUNT
    seed_variances = np.array([losses.mean(axis=1).var(ddof=1) / len(losses) for losses in (a, b)])
    residual = sum(
        ((x - x.mean(axis=0) - x.mean(axis=1)[:, None] + x.mean()) ** 2).sum()
        / ((len(x) - 1) * (ITEM_COUNT - 1) * x.size)
        for x in (a, b)
    )
    variance = item_variance + seed_variances.sum() - residual
    degrees = 2 * seed_variances.sum() ** 2 / (seed_variances**2).sum()
    result = relest.compare(LONG, model="model", seed="seed")
    components, difference = result.variance_components, result.pairs[0].difference
    assert (components.items, components.seeds) == pytest.approx(
        (item_variance, variance - item_variance), rel=0.01
    )
    assert difference.value == pytest.approx(b.mean() - a.mean())
    quantiles = stats.t.isf(0.025, [ITEM_COUNT - 1, degrees])
    margin = np.sqrt(quantiles**2 @ [max(item_variance - residual, 0), seed_variances.sum()])
    assert difference.upper - difference.value == pytest.approx(margin, rel=0.01)
    at_p_value = relest.compare(LONG, model="model", seed="seed", confidence=1 - result.pairs[0].p_value)
    assert at_p_value.pairs[0].difference.upper == pytest.approx(0, abs=1e-9)
    assert result.best is None
    assert result.procedure.seeds_needed > 5
    assert result.procedure.items_needed is None
    assert "More items alone would not" in " ".join(str(result).split())


def test_layouts_agree(tmp_path):
    wide, paths = {"y_true": TRUTH}, []
    for (name, seed), rows in LONG.groupby(["model", "seed"]):
        (tmp_path / name).mkdir(exist_ok=True)
        paths.append(tmp_path / name / f"{name}_seed{seed}.csv")
        rows[["id", "y_true", "y_pred"]].to_csv(paths[-1], index=False)
        wide[f"{name}_{seed}"] = rows["y_pred"].to_numpy()
    results = [
        relest.compare(LONG, model="model", seed="seed"),
        relest.compare(pl.DataFrame(LONG.to_dict("list")).lazy(), model="model", seed="seed"),
        relest.compare({name: build_runs(name) for name in LOSSES}, seed="seed"),
        relest.compare(tmp_path / "a", tmp_path / "b", seed="file"),
        relest.compare(*paths, seed="file"),
        relest.compare(pd.DataFrame(wide), pred=list(wide)[1:], seed="column"),
    ]
    for result in results:
        assert [model.name for model in result.models] == ["a", "b"]
        assert result.pairs[0].p_value == pytest.approx(results[0].pairs[0].p_value)
    runs = build_runs("a")
    estimates = [
        relest.estimate(runs, seed="seed"),
        relest.estimate(paths[:5], seed="file"),
        relest.estimate(pd.DataFrame(wide), pred=list(wide)[1:6], seed="column"),
        relest.estimate(runs["y_true"], runs["y_pred"], seed=runs["seed"]),
    ]
    for estimate in estimates:
        assert estimate.confidence.upper == pytest.approx(results[0].models[0].error.upper)
        assert estimate.credible.upper == pytest.approx(estimate.confidence.upper, abs=0.02)
        assert "Variance components" in str(estimate)


def test_every_metric_is_the_mean_over_seeds():
    runs = build_runs("a").assign(site=lambda frame: frame["id"] % 2, score=lambda frame: frame["y_pred"] / 2)
    keywords = {"by": "site", "positive": 2, "score": "score", "pred": "y_pred"}
    result = relest.metrics(runs, seed="seed", **keywords)
    fitted = [relest.metrics(runs, where={"seed": seed}, **keywords) for seed in range(5)]
    for name, estimate in result.metrics.items():
        assert estimate.value == pytest.approx(np.mean([run.metrics[name].value for run in fitted]))
    assert result.classes[0].f1.value == pytest.approx(np.mean([run.classes[0].f1.value for run in fitted]))
    assert sum(cell["items"] for cell in result.confusion) == result.items == 5 * ITEM_COUNT
    assert "training procedure" in str(result)


def test_gate_includes_seed_variance():
    old, new = build_runs("a"), build_runs("b")
    assert relest.gate(old, cluster="id", max_error="23%").verdict == "pass"
    assert relest.gate(old, seed="seed", max_error="23%").verdict == "undecided"
    result = relest.gate(new, baseline=old, seed="seed", margin="20%")
    assert result.verdict == "pass"
    assert "Variance components" in str(result)
    old.loc[(old["seed"] == 4) & (old["id"] < 300), "y_pred"] = None
    imputed = old.assign(y_pred=old["y_pred"].fillna(old["y_true"]))
    uppers = [relest.gate(new, baseline=frame, seed="seed").rules[0].upper for frame in (old, imputed)]
    assert uppers[0] >= uppers[1] - 1e-12


def test_identical_seeds_add_no_items():
    run = build_runs("a").query("seed == 0")
    repeated = relest.estimate(pd.concat([run.assign(seed=seed) for seed in range(5)]), seed="seed")
    assert repeated.variance_components.seeds == 0
    assert repeated.confidence.upper == pytest.approx(relest.estimate(run).confidence.upper, abs=0.003)


def test_seed_is_suggested_first_and_needs_two_values():
    with pytest.raises(relest.InputError) as error:
        relest.compare(LONG, model="model")
    assert error.value.fixes[0] == {"seed": "seed"}
    with pytest.raises(relest.InputError, match="two or more seeds"):
        relest.estimate(build_runs("a").query("seed == 0"), seed="seed")


@pytest.mark.parametrize(("columns", "item_id", "index"), [(["image"], "image", 0), ([], "row", 1)])
def test_seed_suggestion_includes_the_pairing(columns, item_id, index):
    runs = build_runs("a").rename(columns={"id": "image", "seed": "training_run"})
    with pytest.raises(relest.InputError) as error:
        relest.estimate(runs[[*columns, "training_run", "y_true", "y_pred"]])
    assert error.value.fixes[index] == {"seed": "training_run", "id": item_id}


def test_wrong_rows_need_one_fitted_model(tmp_path):
    with pytest.raises(relest.InputError, match="one fitted model"):
        relest.estimate(build_runs("a"), seed="seed", errors=tmp_path / "errors.csv")


OUT_OF_FOLD = pd.DataFrame(
    {"id": range(1000), "fold": np.arange(1000) % 5, "a": np.arange(1000) >= 80, "b": np.arange(1000) >= 60}
)


def test_folds_double_the_variance_without_an_option():
    fitted = relest.compare(OUT_OF_FOLD, outcome=["a", "b"], fold="none")
    result = relest.compare(OUT_OF_FOLD, outcome=["a", "b"])
    z_scores = stats.norm.isf([fitted.pairs[0].p_value / 2, result.pairs[0].p_value / 2])
    assert z_scores[0] / z_scores[1] == pytest.approx(np.sqrt(2))
    assert (fitted.procedure, result.procedure.folds) == (None, 5)
    assert relest.estimate(OUT_OF_FOLD, outcome="a").effective_items == pytest.approx(500, rel=0.01)
    assert relest.estimate(OUT_OF_FOLD, outcome="a", where={"fold": 1}).procedure is None


def test_repeats_of_cross_validation_add_no_items():
    repeated = pd.concat([OUT_OF_FOLD.assign(fold=(np.arange(1000) // step) % 5) for step in (1, 2, 3)])
    with pytest.raises(relest.InputError) as error:
        relest.estimate(repeated, outcome="a")
    assert error.value.fixes[0] == {"fold": "fold"}
    result = relest.estimate(repeated, outcome="a", fold="fold")
    assert result.effective_items == pytest.approx(500, rel=0.01)


def test_fold_does_not_excuse_replicates_without_ids():
    with pytest.raises(relest.InputError, match="same items"):
        relest.estimate(build_runs("a").drop(columns="id").rename(columns={"seed": "fold"}), fold="fold")


def test_seeds_with_their_own_splits_are_suggested_as_folds():
    with pytest.raises(relest.InputError) as error:
        relest.estimate(build_runs("a").sample(frac=0.3, random_state=0), seed="seed")
    assert error.value.fixes[0] == {"seed": None, "fold": "seed"}


def test_seed_per_file_needs_files():
    with pytest.raises(relest.InputError, match="needs files"):
        relest.estimate(build_runs("a"), seed="file")


def test_fold_is_rejected_as_cluster():
    with pytest.raises(relest.InputError) as error:
        relest.compare(OUT_OF_FOLD, outcome=["a", "b"], cluster="fold")
    assert error.value.fixes[0] == {"cluster": None, "fold": "fold"}


def test_first_of_several_metrics_decides_best():
    models = {name: (TRUTH + losses[0]) % 3 for name, losses in LOSSES.items()}
    result = relest.compare(TRUTH, models, metric=["error", "macro_f1"])
    second = relest.compare(TRUTH, models, metric="macro_f1")
    assert (result.metric, result.pairs) == ("error", relest.compare(TRUTH, models).pairs)
    assert result.to_dict()["other_metrics"][0]["pairs"] == second.to_dict()["pairs"]
    assert "Difference in macro_f1" in str(result)


def test_column_that_tests_every_item_is_not_a_fold():
    is_correct = np.random.default_rng(0).random(1000) > 0.1
    runs = pd.DataFrame({"id": np.arange(1000) % 200, "k": np.arange(1000) // 200, "correct": is_correct})
    with pytest.raises(relest.InputError, match="not folds") as error_info:
        relest.gate(runs, fold="k", max_error="20%")
    assert error_info.value.fixes[0]["seed"] == "k"


def test_mean_over_folds_keeps_the_design_effect():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"fold": np.arange(1000) % 5, "correct": generator.random(1000) > 0.1})
    uppers = [
        relest.metrics(rows, average_over="fold", fold=fold).metrics["error"].upper for fold in (None, "none")
    ]
    assert uppers[0] > uppers[1] + 0.005
