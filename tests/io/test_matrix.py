import pandas as pd
import pytest

import relest
from tests.helpers import get_counts


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",b,a / a,1,9 / b,7,3", {}),
        (
            "Confusion / ,Predicted, / truth,a,b,Total / a,9,1,10 / b,3,7,10 / Total,12,8,20 / By us",
            {},
        ),
        (",a,b,Summe / a,9,1,10 / b,3,7,10 / Summe,12,8,20", {}),
        (",pred_a,pred_b / true_a,9.0,1.0 / true_b,3.0,7.0", {}),
        (",true a,true b / pred a,9,3 / pred b,1,7", {}),
        ("y_pred;a;b / a;9;3 / b;1;7", {}),
        (",a,b / a,9,3 / b,1,7", {"matrix_rows": "pred"}),
        ('"a","b" / "a",9,1 / "b",3,7', {}),
        ("a,b / 9,1 / 3,7", {}),
        ("a,b,,remark / 9,1,a,fine / 3,7,b,checked", {}),
        ("y_true,0,1 / 0,9,1 / 1,3,7", {}),
        ("9,1 / 3,7", {}),
    ],
)
def test_matrix_axes_are_aligned_by_label(write_file, text, options):
    result = relest.metrics(write_file(text), matrix=True, **options)
    assert [cell["items"] for cell in result.confusion] == [9, 1, 3, 7]
    assert "as the truth" in result.notes[0]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (",a,b / a,0.9,0.1 / b,0.2,0.8", {}, "rates"),
        (",a,b / a,1.0,0.0 / b,0.0,1.0", {}, "rates"),
        (",a,b / a,90%,10% / b,20%,80%", {}, "percentages"),
        (",a,b / a,9,1 / b,3", {}, "fewer cells"),
        (",a,b / a,9,1 / b", {}, "fewer cells"),
        (",a,b / a,9,1 / b,3,7 / Total,12,9", {}, "not the sum"),
        (",a,a / a,9,1 / b,3,7", {}, "twice"),
        (",x,y / a,9,1 / b,3,7", {}, "No label is shared"),
        (",a,b / a,0,0 / b,0,0", {}, "no items"),
        (",a,b / a,9,1 / b,3,7", {"cluster": "a"}, "cluster= does not apply"),
    ],
)
def test_invalid_matrix_error_states_the_cause(write_file, text, options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.estimate(write_file(text), matrix=True, **options)


def test_large_counts_do_not_overflow(write_file):
    path = write_file(",a,b / a,9000000000,1000000000 / b,1000000000,9000000000")
    result = relest.metrics(path, matrix=True)
    assert (result.metrics["kappa"].value, result.metrics["mcc"].value) == pytest.approx((0.8, 0.8))


def test_matrices_are_pooled_with_blank_cells_as_zero(write_file):
    pooled = relest.estimate(
        [write_file(',b,a / a,,"1,009" / b,7,3'), write_file(",c,a / c,1,1 / a,0,1")], matrix=True
    )
    assert (get_counts(pooled), pooled.notes[1]) == ((4, 1022), "Read 1 blank cell as 0.")


def test_dataframe_and_crosstab_are_read_as_matrices():
    assert get_counts(
        relest.estimate(pd.DataFrame({"x": ["a", "b"], "a": [5, 2], "b": [1, 7]}), matrix=True)
    ) == (
        3,
        15,
    )
    table = pd.crosstab(pd.Series(list("aabbb")), pd.Series(list("abbbc")), margins=True)
    assert get_counts(relest.estimate(table, matrix=True)) == (2, 5)
