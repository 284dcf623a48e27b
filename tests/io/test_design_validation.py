"""The sampling design is inferred from column values, so the columns here have meaningless names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import relest
from benchmarks.calibration import sampling_designs


def make_items(count, class_count=2, error_rate=0.2, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.integers(0, class_count, count)
    pred = (truth + (generator.random(count) < error_rate)) % class_count
    return pd.DataFrame({"y_true": truth, "y_pred": pred})


def make_repeats(item_count, repeat_count, **settings):
    """Column k identifies the item, and column r the replicate."""
    items = make_items(item_count, **settings).assign(k=[f"x{index}" for index in range(item_count)])
    return pd.concat([items.assign(r=repeat) for repeat in range(repeat_count)], ignore_index=True)


def to_outcomes(frame):
    return frame.assign(correct=frame.y_true == frame.y_pred).drop(columns=["y_true", "y_pred"])


def get_fixes(*data, call=relest.estimate, match=None, **options):
    with pytest.raises(relest.InputError, match=match) as error_info:
        call(*data, **options)
    return error_info.value.fixes


class TestRepeatedItems:
    @pytest.mark.parametrize("columns", [["r"], []])
    @pytest.mark.parametrize("convert", [lambda frame: frame, to_outcomes])
    @pytest.mark.parametrize("error_rate", [0, 0.03, 0.3])
    def test_item_column_is_suggested_beside_a_unique_row_id(self, columns, convert, error_rate):
        frame = convert(make_repeats(60, 10, error_rate=error_rate)).drop(columns=columns)
        frame = frame.sample(frac=1, random_state=0).assign(id=range(600))
        fixes = get_fixes(frame, match="'k' identifies items")
        assert (fixes[0], fixes[-1]) == ({"cluster": "k"}, {"id": "none"})
        assert relest.estimate(frame, **fixes[0]).to_dict()["clusters"] == 60

    @pytest.mark.parametrize(
        "command", ["metrics a.csv --by r", "count a.csv --by k", "estimate a.csv --cluster r"]
    )
    def test_no_other_option_disables_the_check(self, shell, command):
        make_repeats(60, 10).to_csv("a.csv", index=False)
        assert "--cluster k" in shell.get_suggestions(command)[0]

    def test_items_that_repeat_across_shards_are_rejected(self, shell):
        for repeat, shard in make_repeats(30, 3).groupby("r"):
            shard.drop(columns="r").sample(frac=1, random_state=repeat).to_csv(f"{repeat}.csv", index=False)
        assert "one in each file" in shell.run("estimate 0.csv 1.csv 2.csv").stderr

    def test_truth_file_shows_that_items_repeat(self):
        frame = make_repeats(60, 3).assign(id=range(180), k=lambda frame: frame.k.str[1:])
        fixes = get_fixes(frame[["id", "k", "y_pred"]], truth_file=frame[["id", "y_true"]])
        assert fixes[0] == {"cluster": "k"}

    def test_models_are_not_clustered(self):
        frame = make_repeats(60, 2).assign(r=lambda frame: frame.r.map({0: "forest", 1: "boosting"}))
        assert get_fixes(frame)[0] == {"where": ["r=boosting"]}

    def test_folds_of_the_same_ids_are_training_runs(self):
        frame = make_repeats(60, 10).rename(columns={"k": "id", "r": "fold"})
        assert get_fixes(frame)[0] == {"seed": "fold"}

    def test_a_few_duplicate_texts_are_accepted(self):
        frame = make_items(500).assign(k=[f"Text {index}" for index in range(500)])
        assert relest.estimate(pd.concat([frame, frame[:15]])).items == 515


@pytest.mark.parametrize("source", ["csv", "jsonl", "parquet", "lazy"])
class TestTablesLargerThanTheSample:
    @staticmethod
    def save(frame, source, directory):
        table, path = pl.from_pandas(frame), directory / f"a.{source}"
        if source == "lazy":
            return table.lazy()
        {"csv": table.write_csv, "jsonl": table.write_ndjson, "parquet": table.write_parquet}[source](path)
        return path

    @pytest.mark.parametrize(("column", "expected"), [("r", {"cluster": "k"}), ("k", {"where": ["r=0"]})])
    def test_repeats_beyond_the_head_are_rejected(self, source, tmp_path, column, expected):
        data = self.save(make_repeats(40_000, 2).drop(columns=column), source, tmp_path)
        assert get_fixes(data)[0] == expected

    def test_few_items_with_many_repeats_are_rejected(self, source, tmp_path):
        frame = make_repeats(60, 1).drop(columns="r").sample(70_000, replace=True, random_state=0)
        assert get_fixes(self.save(frame, source, tmp_path))[0] == {"cluster": "k"}

    def test_held_out_rows_beyond_the_head_are_found(self, source, tmp_path):
        frame = make_items(70_000).assign(s=["train"] * 66_000 + ["test"] * 4000)
        assert get_fixes(self.save(frame, source, tmp_path), match="training rows")

    def test_independent_rows_are_accepted(self, source, tmp_path):
        frame = make_items(70_000).assign(
            k=[f"x{index}" for index in range(70_000)], r=np.arange(70_000) // 35_000
        )
        assert relest.estimate(self.save(frame, source, tmp_path)).items == 70_000


class TestReplicates:
    @pytest.mark.parametrize("convert", [lambda frame: frame, to_outcomes])
    def test_blocks_with_one_sequence_are_rejected(self, convert):
        frame = convert(make_repeats(100, 3).drop(columns="k"))
        assert get_fixes(frame, match="same items")[0] == {"where": ["r=0"]}

    def test_truncated_replicate_is_rejected(self):
        assert get_fixes(make_repeats(100, 2).drop(columns="k")[:160])[0] == {"where": ["r=0"]}

    def test_folds_of_rows_that_are_sorted_by_difficulty_are_accepted(self):
        is_correct = np.random.default_rng(0).random(2000) > np.linspace(0, 0.8, 2000)
        assert relest.estimate({"correct": is_correct, "r": np.arange(2000) % 10}).items == 2000

    def test_stratified_folds_of_sorted_classes_are_accepted(self):
        truth = np.tile(np.repeat([0, 1, 2], 20), 5)
        is_wrong = np.random.default_rng(0).random(300) < 0.6 * (truth == 1)
        assert (
            relest.estimate({"y_true": truth, "y_pred": truth + is_wrong, "r": np.arange(300) // 60}).items
            == 300
        )


class TestClusters:
    @staticmethod
    def make_groups(group_count, size, names):
        generator = np.random.default_rng(0)
        groups = np.repeat(np.arange(group_count), size)
        is_correct = generator.random(len(groups)) > generator.beta(0.5, 1.5, group_count)[groups]
        return pd.DataFrame({"g": np.array(names)[groups], "correct": is_correct})

    def test_correlated_groups_are_rejected(self):
        assert get_fixes(self.make_groups(40, 12, range(40)), match="design effect")[0] == {"cluster": "g"}

    def test_subjects_of_a_benchmark_are_accepted(self):
        names = [
            f"{level} {field}"
            for level in ("basic", "college", "applied")
            for field in sampling_designs.WORDS
        ]
        assert relest.estimate(self.make_groups(36, 30, names)).items == 1080

    def test_numbered_subjects_that_number_their_items_are_accepted(self):
        frame = self.make_groups(57, 20, [f"s{index}" for index in range(57)]).rename(
            columns={"g": "subject"}
        )
        assert relest.estimate(frame.assign(q=np.arange(1140) % 20)).items == 1140

    def test_class_name_beside_its_index_is_accepted(self):
        frame = self.make_groups(200, 20, [f"n{index:08}" for index in range(200)])
        truth = np.arange(4000) // 20
        labels = {"y_true": truth, "y_pred": (truth + ~frame.correct.to_numpy()) % 200, "g": frame.g}
        assert relest.estimate(labels).items == 4000

    def test_token_limit_is_not_a_cluster(self):
        generator = np.random.default_rng(0)
        lengths = np.minimum(generator.integers(100, 530, 1000), 512)
        assert (
            relest.estimate({"g": lengths, "correct": (generator.random(1000) < 0.9) & (lengths < 512)}).items
            == 1000
        )


class TestTrainingRows:
    @pytest.mark.parametrize(
        ("name", "training", "held_out"),
        [("s", "Train", "Test"), ("s", "training set", "dev"), ("is_train", 1, 0)],
    )
    def test_held_out_rows_are_suggested(self, name, training, held_out):
        frame = make_items(100).assign(**{name: [training] * 80 + [held_out] * 20})
        fixes = get_fixes(frame, call=relest.metrics, by=name, match="training rows")
        assert [relest.estimate(frame, **fix).items for fix in fixes] == [20, 100]

    def test_train_as_a_vehicle_is_accepted(self):
        assert relest.estimate(make_items(99).assign(s=["train", "bus", "car"] * 33)).items == 99

    def test_training_file_is_rejected(self, shell):
        for seed, name in enumerate(["pred_train.csv", "pred_test.csv"]):
            make_items(50, seed=seed).to_csv(name, index=False)
        assert "Pass only 'pred_test.csv'" in shell.run("estimate pred_train.csv pred_test.csv").stderr
        assert shell.get_counts("pred_train.csv")[1] == 50


class TestPairing:
    def test_row_index_that_contradicts_the_items_is_rejected(self, shell):
        for name, offset in (("old.csv", 0), ("new.csv", 20)):
            shell.write_lines(
                name, "index,k,correct", *(f"{i},q{(i + offset) % 40},{int(i > 5)}" for i in range(40))
            )
        assert shell.get_suggestions("gate new.csv --baseline old.csv")[0].endswith("--id k")

    def test_outputs_and_row_numbers_may_differ(self, shell):
        for name, order in (("a.csv", range(40)), ("b.csv", range(39, -1, -1))):
            shell.write_lines(
                name, "row,id,response,correct", *(f"{n},q{i},{name} {i},1" for n, i in enumerate(order))
            )
        assert shell.run("compare a.csv b.csv").exit_code == 0

    def test_baseline_must_be_another_file(self, shell):
        for name in ("a.csv", "copy.csv"):
            shell.write_lines(name, "id,correct", *(f"{i},1" for i in range(400)))
        assert "also the file under test" in shell.run("gate a.csv --baseline ./a.csv --margin 2%").stderr
        assert shell.run("gate a.csv --baseline copy.csv --margin 2%").exit_code == 0


@pytest.mark.parametrize("kind", sampling_designs.KINDS)
def test_generated_experiments_are_read_correctly(kind):
    verdicts = [sampling_designs.check_experiment(kind, seed) for seed in range(8)]
    assert [verdict for verdict in verdicts if not (verdict.is_right and verdict.do_suggestions_run)] == []
    assert all(verdict.needs_option == (kind != "independent") for verdict in verdicts)


def test_few_tasks_with_uniquely_named_trials_are_clustered():
    tasks = np.repeat(["parse-dates", "merge-files", "fix-imports", "sort-table"], 5)
    frame = pd.DataFrame({"task": tasks, "trial": [f"t{index}" for index in range(20)], "passed": 1})
    assert get_fixes(frame)[0] == {"cluster": "task"}
    assert relest.gate(frame, cluster="task", max_error="15%").verdict == "undecided"
    assert relest.estimate(frame.drop(columns="trial")).items == 20


def test_name_of_the_predicted_class_is_not_suggested_as_the_truth():
    frame = pd.DataFrame({"prediction": [0, 1, 1] * 10, "label": ["keep", "remove", "remove"] * 10})
    assert not get_fixes(frame, match="No label is shared")


@pytest.mark.parametrize("trial_counts", [[40] * 8, list(range(6, 15)) * 3])
def test_repeated_sentences_are_items_without_any_error(trial_counts):
    texts = [f"Name the capital of the country number {index}" for index in range(len(trial_counts))]
    frame = pd.DataFrame({"k": np.repeat(texts, trial_counts), "correct": 1})
    assert get_fixes(frame)[0] == {"cluster": "k"}
    questions = [f"Is {index} a prime?" for index in range(len(frame))]
    assert relest.estimate(frame.assign(question=questions)).items == len(frame)


def test_repeated_measurement_identifies_items(tmp_path):
    items = make_items(60, error_rate=0.03).assign(k=np.random.default_rng(1).random(60).round(5))
    pd.concat([items] * 10).sample(frac=1, random_state=0).to_csv(tmp_path / "data.csv", index=False)
    assert get_fixes(tmp_path / "data.csv")[0] == {"cluster": "k"}


@pytest.mark.parametrize("kind", ["date", "integer or unknown"])
def test_ordered_feature_with_a_step_in_the_error_is_not_a_cluster(kind):
    generator = np.random.default_rng(0)
    days = generator.integers(0, 60, 3000)
    is_correct = generator.random(3000) > np.where(days > 45, 0.4, 0.1)
    dates = (np.datetime64("2026-01-01") + days).astype(str)
    values = dates if kind == "date" else np.where(days == 0, "unknown", days.astype(str))
    assert relest.estimate(pd.DataFrame({"k": values, "correct": is_correct})).items == 3000


@pytest.mark.parametrize("names", [("Training set", "Hold-out set"), ("train", "oot")])
def test_training_rows_are_rejected_whatever_the_other_split_is_called(names):
    parts = [make_items(800, error_rate=0.01).assign(k=names[0]), make_items(200, seed=1).assign(k=names[1])]
    assert get_fixes(pd.concat(parts, ignore_index=True))[0] == {"where": [f"k={names[1]}"]}


def test_training_directory_in_paths_is_rejected_if_its_error_is_lower():
    paths = [f"data/{'train' if index < 800 else 'test'}/{index}.jpg" for index in range(1000)]
    frame = pd.concat([make_items(800, error_rate=0.01), make_items(200, seed=1)], ignore_index=True)
    assert not get_fixes(frame.assign(k=paths), match="paths of training rows")
    assert relest.estimate(make_items(1000).assign(k=paths)).items == 1000


def test_class_name_beside_its_index_in_a_truth_file_is_not_an_item_key():
    truth = np.random.default_rng(0).permutation(600) % 12
    truth_table = pd.DataFrame({"id": range(600), "label": truth, "k": [f"class {code}" for code in truth]})
    predictions = pd.DataFrame(
        {"id": range(600), "pred": np.where(np.arange(600) < 30, (truth + 1) % 12, truth)}
    )
    assert relest.estimate(predictions, truth_file=truth_table).wrong == 30


@pytest.mark.parametrize("column", ["id", "k"])
def test_prefix_of_a_composite_key_identifies_repeated_items(column):
    repeats = make_repeats(60, 10)
    keys = {column: repeats.k + "_s" + repeats.r.astype(str)}
    assert get_fixes(repeats[["y_true", "y_pred"]].assign(**keys), match="prefixes") == ({"id": "none"},)
    assert relest.estimate(make_items(600).assign(**keys)).items == 600


def test_rows_with_disjoint_texts_are_not_paired_by_row_number():
    old, new = (
        pd.DataFrame({"id": range(50), "k": [f"{word} text {index}" for index in range(50)], "correct": 1})
        for word in ("first", "second")
    )
    with pytest.raises(relest.InputError, match="share no"):
        relest.compare(old, new)
    assert relest.compare(*(frame.rename(columns={"k": "response"}) for frame in (old, new))).pairs
