"""Values that have a second reading: subtotals, placeholders, lists, polarity, and printed matrices."""

import json

import numpy as np
import pytest

import relest
from tests.helpers import get_counts

GROUP_ROWS = {"A": ["math,47,50", "code,28,30"], "B": ["lang,20,20", "logic,18,20"]}
BINARY_ROWS = [f"{index},{index % 2},{(index + (index < 20)) % 2}" for index in range(100)]


def get_final_counts(shell, arguments):
    """Return the counts of `estimate`, or of its first suggestion."""
    command = [*shell.get_suggestions(f"estimate {arguments}"), f"estimate {arguments}"][0]
    return shell.get_counts(command.removeprefix("estimate "))


class TestSubtotals:
    @pytest.mark.parametrize("label", ["Total", "subtotal:", "", "Gesamt"])
    @pytest.mark.parametrize("is_above", [False, True])
    @pytest.mark.parametrize("footer", [[], ["Total,,113,120"]])
    def test_subtotals_are_excluded(self, shell, label, is_above, footer):
        rows = []
        for (group, terms), sums in zip(GROUP_ROWS.items(), ("75,80", "38,40"), strict=True):
            group_rows = [f"{group},{row}" for row in (*terms, f"{label},{sums}")]
            rows += group_rows[::-1] if is_above else group_rows
        shell.write_lines("a.csv", "suite,topic,passed,n", *rows, *footer)
        assert shell.get_counts("a.csv") == (7, 120)
        assert shell.get_counts("a.csv --where suite=A") == (5, 80)

    def test_filter_may_keep_only_the_subtotals(self, shell):
        rows = ["A,x,47,50", "A,y,28,30", "A,Total,75,80", "B,x,9,10", "B,Total,9,10"]
        shell.write_lines("a.csv", "suite,topic,correct,total", *rows)
        assert shell.get_counts("a.csv") == shell.get_counts("a.csv --where topic=Total") == (6, 90)

    def test_one_unlabeled_sum_is_a_coincidence(self, shell):
        shell.write_lines("a.csv", "topic,correct,total", "a,9,10", "b,8,10", "c,17,20", "d,30,35")
        assert shell.get_counts("a.csv") == (11, 75)

    def test_margins_of_a_frequency_table_are_excluded(self, shell):
        rows = ["a,a,7", "a,b,1", "a,All,8", "b,a,2", "b,b,5", "b,All,7", "All,a,9", "All,b,6", "All,All,15"]
        shell.write_lines("a.csv", "truth,pred,count", *rows)
        assert shell.get_counts("a.csv") == (3, 15)


@pytest.mark.parametrize("header", ["Error %,N", "% correct,total", "Wrong (%),items"])
def test_percentages_are_not_counts(shell, header):
    shell.write_lines("a.csv", f"category,{header}", "a,3,2000", "b,10,3000")
    shell.assert_rejected("estimate a.csv")


class TestPlaceholders:
    @pytest.mark.parametrize("placeholder", ["#REF!", "#VALUE!", "-", "--", "-100", "-999.0", "99", "TBD"])
    def test_placeholder_does_not_match_itself(self, shell, placeholder):
        rows = [f"{index},{placeholder},{placeholder}" for index in range(100, 300)]
        shell.write_lines("a.csv", "id,gold,prediction", *BINARY_ROWS, *rows)
        shell.assert_rejected("estimate a.csv", "placeholder", (20, 100))

    def test_ignore_index_is_not_an_error(self, shell):
        shell.write_lines("a.csv", "id,label,pred", *BINARY_ROWS, "100,-100,0", "101,-100,1")
        shell.assert_rejected("estimate a.csv", "-100", (20, 100))

    @pytest.mark.parametrize(
        "classes",
        [("-1", "0", "1"), ("+", "-", "0"), ("NN", ".", ","), ("12", "-100", "450"), ("0", "1", "2+")],
    )
    def test_unusual_classes_need_no_option(self, classes):
        assert get_counts(relest.estimate(classes * 5, classes * 5)) == (0, 15)

    def test_empty_expected_answer_is_ambiguous(self, shell):
        rows = [f"{index},{'' if index < 10 else f'answer {index}'},answer {index}" for index in range(50)]
        shell.write_lines("a.csv", "id,reference,prediction", *rows)
        shell.assert_rejected("estimate a.csv", "is empty for 10 items", (10, 50))
        assert shell.get_counts("a.csv --na ''") == (0, 40)

    def test_unlabeled_items_among_classes_need_no_option(self, shell):
        shell.write_lines(
            "a.csv", "id,label,pred", *BINARY_ROWS, *(f"{index},,1" for index in range(100, 150))
        )
        assert shell.get_counts("a.csv") == (20, 100)


class TestPolarity:
    @pytest.mark.parametrize(("name", "codes"), [("hallucinated", "01"), ("is_toxic", ("False", "True"))])
    def test_gate_does_not_assume_that_true_is_correct(self, shell, name, codes):
        shell.write_lines("a.csv", f"id,{name}", *(f"{index},{codes[index > 0]}" for index in range(200)))
        suggestions = shell.get_suggestions(f"gate a.csv --outcome {name} --max-error 5%")
        assert [shell.run(suggestion).exit_code for suggestion in suggestions] == [1, 0]
        assert "as correct" in shell.run_json(f"estimate a.csv --outcome {name}")["notes"][0]

    @pytest.mark.parametrize(("name", "codes"), [("success", "01"), ("gpt", ("fail", "pass"))])
    def test_name_or_values_may_state_the_polarity(self, shell, name, codes):
        shell.write_lines("a.csv", f"id,{name}", *(f"{index},{codes[index > 0]}" for index in range(200)))
        assert shell.run(f"gate a.csv --outcome {name} --max-error 5%").exit_code == 0

    def test_threshold_needs_positive_for_classes_1_and_2(self, shell):
        shell.write_lines("a.csv", "y_true,prob", *["1,0.2", "2,0.8"] * 20)
        shell.assert_rejected("estimate a.csv --pred prob --threshold 0.5", "--positive", (0, 40))


class TestLists:
    def test_order_that_changes_the_count_needs_an_option(self, shell):
        shell.write_lines("a.csv", "y_true,y_pred", '"[3, 4]","[4, 3]"', '"[5, 5]",[5]', '"[5, 6]","[5, 6]"')
        shell.assert_rejected("estimate a.csv", "--lists sets", (2, 3))
        assert shell.get_counts("a.csv --lists sets") == (0, 3)

    def test_option_without_lists_is_rejected(self):
        with pytest.raises(relest.InputError, match="no effect"):
            relest.estimate(["a", "b"], ["a", "a"], lists="sets")

    @pytest.mark.parametrize("multilabel_pairs", [[], [(["x", "y"], ["x", "y"])], [("x", ["x", "y"])]])
    def test_scalar_equals_its_one_element_list(self, shell, multilabel_pairs):
        pairs = [("x", ["x"]), ("y", ["y"]), (["z"], "z"), ("z", "z"), ("x", ["y"]), *multilabel_pairs]
        shell.write_lines("a.jsonl", *(json.dumps({"gold": truth, "pred": pred}) for truth, pred in pairs))
        wrong_count = 1 + sum(truth != pred for truth, pred in multilabel_pairs)
        assert shell.get_counts("a.jsonl") == (wrong_count, len(pairs))


class TestTruthFile:
    @pytest.mark.parametrize("name", ["y_true", "target"])
    def test_conflicting_truth_column_is_rejected(self, shell, name):
        shell.write_lines("truth.csv", "id,label", *(f"{index},{index // 2 % 2}" for index in range(100)))
        shell.write_lines("a.csv", f"id,{name},y_pred", *BINARY_ROWS)
        shell.assert_rejected("estimate a.csv --truth-file truth.csv", "contradicts the truth file")
        assert shell.get_counts("a.csv --truth-file truth.csv --truth label") == (50, 100)

    def test_consistent_truth_column_needs_no_option(self, shell):
        shell.write_lines("truth.csv", "id,label", *(f"{index},{index % 2}.0" for index in range(100)))
        shell.write_lines("a.csv", "id,y_true,y_pred", *BINARY_ROWS)
        assert shell.get_counts("a.csv --truth-file truth.csv") == (20, 100)

    @pytest.mark.parametrize(
        ("truth_prefix", "score_prefix"), [("", ""), ("is_", "p_"), ("class_", "class_")]
    )
    def test_one_hot_truth(self, shell, truth_prefix, score_prefix):
        for name, prefix, rows in (
            ("truth.csv", truth_prefix, ["a,1,0,0", "b,0,1,0", "c,0,0,1"]),
            ("a.csv", score_prefix, ["c,0.5,0.2,0.4", "a,0.9,0.2,0.1", "b,0.2,0.6,0.1"]),
        ):
            shell.write_lines(name, f"scan,{prefix}mel,{prefix}nv,{prefix}bcc", *rows)
        assert get_final_counts(shell, "a.csv --truth-file truth.csv") == (1, 3)


class TestMergedCountsTables:
    @pytest.mark.parametrize("labels", [("Cat", "Dog", "cat", "dog"), ("1", "0", "True", "False")])
    def test_two_spellings_are_ambiguous(self, shell, labels):
        for name, (first, second) in (("a.csv", labels[:2]), ("b.csv", labels[2:])):
            shell.write_lines(name, "y_true,y_pred,n_items", f"{first},{first},5", f"{second},{first},2")
        suggestion = shell.get_suggestions("metrics a.csv b.csv")[0]
        assert len(shell.run_json(suggestion)["classes"]) == 2

    def test_spellings_that_one_table_distinguishes_are_classes(self, shell):
        shell.write_lines("a.csv", "y_true,y_pred,n_items", "C,C,5", "c,C,2")
        shell.write_lines("b.csv", "y_true,y_pred,n_items", "c,c,3")
        assert shell.get_counts("a.csv b.csv") == (2, 10)


@pytest.mark.parametrize(
    "lines",
    [
        ["120 5", "7 68"],
        ["# counts", *(" ".join(f"{count:.18e}" for count in row) for row in [(120, 5), (7, 68)])],
        [",".join(f"{count:.18e}" for count in row) for row in [(120, 5), (7, 68)]],
        ["[[120   5]", " [  7  68]]"],
        ["Confusion Matrix:", "[[120   5]", " [  7  68]]", "", "Accuracy: 0.94"],
        ["array([[120,   5],", "       [  7,  68]])"],
        ["cm: tensor([[120.,   5.],", "        [  7.,  68.]])"],
        ["Predicted    0   1", "Actual", "0          120   5", "1            7  68"],
        ["          Reference", "Prediction  no yes", "       no  120   5", "       yes   7  68"],
        ["true,a,c", "a,120,2", "b,3,0", "c,4,68", "d,3,0"],
        ["true,a", "a,188", "b,12"],
    ],
)
def test_printed_and_rectangular_matrices(shell, lines):
    shell.write_lines("result.txt", *lines)
    assert get_final_counts(shell, "result.txt") == (12, 200)


def test_space_delimited_table_suggests_delimiter(shell):
    shell.write_lines("a.txt", "id y_true y_pred", *(row.replace(",", " ") for row in BINARY_ROWS))
    assert get_final_counts(shell, "a.txt") == (20, 100)


@pytest.mark.parametrize("nest", [lambda values: values, lambda values: {"y_pred": values}])
@pytest.mark.parametrize("key", ["predictions", "models"])
def test_nested_prediction_lists_are_compared_with_the_truth(shell, key, nest):
    truth = [0, 1, 2] * 10
    models = {"small": nest([1, 2, 0, *truth[3:]]), "large": nest([1, 2, *truth[2:]])}
    shell.write_lines("a.json", json.dumps({"labels": truth, key: models}))
    assert get_final_counts(shell, "a.json") in [(3, 30), (2, 30)]
    assert len(shell.run_json(shell.get_suggestions("compare a.json")[0])["models"]) == 2


@pytest.mark.parametrize("number_format", ["%.18e", "%f"])
def test_formatted_float_labels_are_integers(tmp_path, number_format):
    rows = [(0, 0, 0.1), (1, 1, 0.8), (0, 1, 0.7), (1, 1, 0.6)]
    np.savetxt(tmp_path / "a.csv", rows, number_format, ",", header="y_true,y_pred,p", comments="")
    result = relest.metrics(tmp_path / "a.csv", score="p")
    assert [entry.label for entry in result.classes] == ["0", "1"]
    assert result.metrics["auc"].value == pytest.approx(3 / 4)


def test_repeated_header_is_not_evidence_of_a_missing_header(shell):
    rows = [f"{index % 2},{0.2 + 0.6 * (index % 2 != (index < 3))}" for index in range(20)]
    shell.write_lines("a.csv", *["kelas,skor", *rows] * 2)
    assert get_final_counts(shell, "a.csv") == (6, 40)


@pytest.mark.parametrize(("format_label", "head_count"), [(int, 20), ("species {}".format, 200)])
def test_long_tail_of_classes_is_not_free_text(format_label, head_count):
    truth = list(map(format_label, [0, 1] * head_count + list(range(2, 30))))
    assert "balanced_accuracy" in relest.metrics(truth, truth[1:] + truth[:1]).metrics
