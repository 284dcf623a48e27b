from functools import partial

import numpy as np
import pytest

import relest
from relest.io.label_column import LabelColumn
from relest.io.labels import MISSING_LABEL, encode_label_columns
from relest.io.values import ValueFormat
from relest.options import InputOptions
from tests.helpers import assert_rejected, get_counts

ACCEPTED_CASES = [
    ("NA,NA / EU,NA / None,None / EU,EU", {"labels": "exact"}, (1, 4), ""),
    ("None,None / EU,None / EU,NULL / EU,EU", {}, (2, 4), "1 item with no prediction"),
    ("None,None / 1,None / 1,1", {}, (1, 2), "no truth"),
    ('A," A" / B,"B " / C,D', {}, (1, 3), ""),
    ("é,e\u0301 / b,b", {}, (0, 2), ""),
    ("1,1.0 / 0,0.0 / 2,1.0 / 2,2.0", {}, (1, 4), ""),
    ("9007199254740993,9007199254740992 / 1,1 / 9007199254740992,9007199254740992", {}, (1, 3), ""),
    ("True,1 / False,0 / True,0", {}, (1, 3), ""),
    ("Cat,cat / Dog,cat", {}, (1, 2), "Merged"),
    ("007,7 / 250.00,250 / 250.00,7", {}, (1, 3), "Merged"),
    ("A,A. / B,B. / B,A.", {}, (1, 3), "Merged"),
    ("C,c / c,c / C,C", {"labels": "exact"}, (1, 3), ""),
    ("C,c / c,c / C,C", {"labels": "loose"}, (0, 3), "Merged"),
    ("250,250.0 / 250,250", {"labels": "exact"}, (1, 2), ""),
    ("cat,0 / dog,1 / cat,0", {"map_pred": "0=cat,1=dog"}, (0, 3), ""),
    ("0.0,A / 1.0,B / 1.0,A", {"map_truth": {0: "A", 1: "B"}}, (1, 3), ""),
    ("a,b / b,a / a,a", {"map_pred": "a=b,b=a"}, (1, 3), ""),
    ("cat,0 / dog,1 / cat,0", {"labels": "exact"}, (3, 3), ""),
    ("1,0.93 / 0,0.2 / 1,0.5 / 0,0.5", {"threshold": 0.5}, (1, 4), ""),
    ("1,0.93 / -1,0.2 / -1,nan", {"threshold": 0.5}, (1, 3), "no prediction"),
    ("ill,0.93 / well,0.2 / well,0.8", {"threshold": 0.5, "positive": "ill"}, (1, 3), ""),
    ("18,18 / 4,3.5 / 70,70 / 9,9", {}, (1, 4), ""),
    ("A, / A,A / B,B / B,A", {}, (2, 4), "Counted 1 item with no prediction as wrong"),
    ("A, / A,A / B,B / B,A", {"missing": "drop"}, (1, 3), "Left out 1 item with no prediction"),
    (",A / A,A / B,A", {}, (1, 2), "Left out 1 item with no truth"),
    ("1,NA / 0,0 / NA,1", {}, (1, 2), "no truth"),
    ("true,null / false,false / NaN,true", {}, (1, 2), "no truth"),
    ("a,a / ?,a / b,?", {"na": "?"}, (1, 2), "no truth"),
    ("a,a / a,a / a,z / b,b", {}, (1, 4), "only in predictions: 'z'"),
    ("ok,ok / ok,ok / ok,ok", {}, (0, 3), ""),
    ("a,a / b,a / Total,", {}, (1, 2), "totals"),
    ("total,total / tax,total / total,", {}, (2, 3), ""),
]
REJECTED_CASES = [
    ("C,c / c,c / C,C", {}, "labels='loose'", (0, 3)),
    ("a,a / a,a. / b,b", {}, "labels='loose'", (0, 3)),
    ("cat,0 / dog,1 / cat,0", {}, "map_truth= or map_pred=", (0, 3)),
    ("-1,0 / -1,0 / -1,0 / 1,1", {}, "map_truth=", None),
    (" / ".join(["-1,0"] * 20 + ["1,1"] * 80), {}, "two encodings", (0, 100)),
    ("0,1 / 1,2 / 2,3", {}, "two encodings", None),
    ("1,0.93 / 0,0.2 / 1,1.0", {}, "threshold=", (0, 3)),
    ("0.93,1 / 0.2,0 / 1.0,1", {}, "may be swapped", None),
    ("ill,0.9 / well,0.1", {"threshold": 0.5}, "positive=", (0, 2)),
    ("0,0.9 / 1,0.1 / 2,0.4", {"threshold": 0.5}, "two classes", None),
    ("0,high / 1,0.1", {"threshold": 0.5}, "needs numbers", None),
    (" / ".join(f"{row % 3},{row}" for row in range(100)), {}, "an id", None),
    ("A, / A,A", {"missing": "error"}, "no prediction", None),
    (",A / ,B", {}, "no items", None),
]


@pytest.mark.parametrize(("rows", "options", "expected", "note"), ACCEPTED_CASES)
def test_label_variants_give_expected_counts_and_notes(write_file, rows, options, expected, note):
    result = relest.estimate(write_file(f"truth,pred / {rows}"), **options)
    assert get_counts(result) == expected
    assert note in " ".join(result.notes)


@pytest.mark.parametrize(("rows", "options", "cause", "expected_counts"), REJECTED_CASES)
def test_ambiguous_labels_are_rejected(write_file, rows, options, cause, expected_counts):
    assert_rejected(
        partial(relest.estimate, write_file(f"truth,pred / {rows}")), cause, expected_counts, **options
    )


def test_decimal_comma_is_parsed_in_semicolon_delimited_files(write_file):
    assert get_counts(relest.estimate(write_file("truth;pred / 1;1,0 / 0;0,0 / 2;1,0 / 2;2,0"))) == (1, 4)
    assert get_counts(relest.estimate(write_file("truth;pred / 1;0,9 / 0;0,7"), threshold=0.8)) == (0, 2)


def test_unquoted_na_is_missing_and_quoted_na_is_a_label_in_r_output(write_file):
    path = write_file('"","obs","pred" / "1","NA","NA" / "2",NA,"EU" / "3","EU",NA\n')
    assert get_counts(relest.estimate(path)) == (1, 2)
    with pytest.raises(relest.InputError, match="missing value or a class"):
        relest.estimate(write_file('"obs","pred" / NA,NA / EU,NA / EU,EU\n'))


def test_balanced_accuracy_excludes_class_that_occurs_only_in_predictions():
    result = relest.metrics(list("aaab"), list("aazb"))
    assert result.metrics["balanced_accuracy"].value == pytest.approx(5 / 6)


def test_missing_prediction_is_not_a_class():
    result = relest.metrics(["a", "a", "b"], ["a", None, "b"])
    assert result.metrics["macro_precision"].value == 1
    assert {"truth": "a", "pred": None, "items": 1} in list(result.confusion)


def test_outcome_values_are_parsed_and_invalid_values_are_rejected(write_file):
    words = "1 / 0 / TRUE / false / Yes / no / pass / fail / correct / wrong / 1.00 / NA"
    assert get_counts(relest.estimate(write_file(f"correct / {words}"))) == (6, 12)
    assert get_counts(relest.estimate(write_file("acc / 1 / 0.5 / 0"), threshold=0.5)) == (1, 3)
    with pytest.raises(relest.InputError, match="threshold="):
        relest.estimate(write_file("acc / 1 / 0.5 / 0"))
    with pytest.raises(relest.InputError, match="'maybe'"):
        relest.estimate(write_file("passed / yes / maybe"))


def test_encode_labels_does_not_mutate_its_arguments():
    truth = LabelColumn("truth", ["Cat", "Dog"], np.array([0, 1, 1]))
    pred = LabelColumn("pred", ["['cat']", "['1']", "NULL"], np.array([0, 1, 2]))
    options = InputOptions(map_pred={"1": "Dog"})
    encoded = encode_label_columns([truth], [pred], np.ones(3, int), options, ValueFormat())
    assert encoded.classes == ["Cat", "Dog"]
    assert [codes.tolist() for codes in encoded.codes] == [[0, 1, 1], [0, 1, MISSING_LABEL]]
    assert (truth.labels, pred.labels) == (["Cat", "Dog"], ["['cat']", "['1']", "NULL"])
