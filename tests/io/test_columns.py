from functools import partial

import pytest

import relest
from tests.helpers import assert_rejected, get_counts


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("True Label,.pred_class / a,a / b,a", {}, (1, 2)),
        ("label,y_true,Y-Hat / x,a,a / x,b,a", {}, (1, 2)),
        ("Label,label,pred / x,a,a / x,b,a", {}, (1, 2)),
        ("my truth,GUESS / a,a / b,a", {"truth": "my_truth", "pred": "guess"}, (1, 2)),
        ("a,a / b,a", {"no_header": True, "truth": 1, "pred": 2}, (1, 2)),
        ("target,success,is_correct / x,1,1 / y,1,0", {}, (1, 2)),
        ("truth,pred,correct / a,a,1 / b,a,0", {}, (1, 2)),
        ("truth,pred,correct / a,a,1 / b,a,1", {"outcome": "correct"}, (0, 2)),
        ("truth,pred,count / a,a,7 / b,a,3 / b,b,0", {}, (3, 10)),
        ("truth,pred,n / a,a,7 / b,a,3 / Total,,10", {}, (3, 10)),
        ("site,truth,pred,n_items / x,C,C,7 / x,c,C,3", {}, (3, 10)),
        ("site,truth,pred,n / x,a,a,7 / x,b,a,3", {"frequency": "n"}, (3, 10)),
        ("site,truth,pred,n / x,a,a,7 / x,b,a,3", {"frequency": "none"}, (1, 2)),
        ("truth,pred,item / a,a,1 / b,a,2", {}, (1, 2)),
        ("truth,pred,patient_id / a,a,17 / b,a,32", {}, (1, 2)),
        ("truth,pred,age / a,a,17 / a,a,50 / b,a,32", {}, (1, 3)),
        ("doc_id,acc / 0,1 / 1,1 / 0,0 / 1,1", {"id": "none"}, (1, 4)),
        ("doc_id,acc / 0,1 / 1,1 / 0,0 / 1,1", {"cluster": "doc_id"}, (1, 4)),
        ("doc_id,run,acc / 0,1.0,1 / 1,1.0,1 / 0,2.0,0 / 1,2.0,1", {"where": "run=2"}, (1, 2)),
        ("k,acc / a,1 / b,0 / c,0", {"where": {"k": ["a", "b"]}}, (1, 2)),
        ("k,acc / it's,1 / b,0", {"where": "k=it's"}, (0, 1)),
        ("w,acc / 2,1 / 0,0 / 1,0", {"weight": "w"}, (1, 2)),
    ],
)
def test_column_roles_are_inferred(write_file, text, options, expected):
    assert get_counts(relest.estimate(write_file(text), **options)) == expected


@pytest.mark.parametrize(
    ("text", "options", "cause", "expected_counts"),
    [
        ("label,score / 1,1 / 0,1", {}, "no pred column among 'label', 'score'", (1, 2)),
        ("x,success / 1,1", {}, "outcome=", (0, 1)),
        ("label,target,pred / a,a,a / a,b,b", {}, "'label', 'target' could each", (1, 2)),
        ("truth,pred,pred / a,a,b", {}, "Several columns", None),
        ("truth,pred / a,a", {"pred": "prde"}, "Did you mean 'pred'", None),
        ("truth,pred / a,a", {"pred": "truth", "truth": "truth"}, "both", None),
        ("truth,pred,correct / a,a,1 / b,a,1", {}, "disagree on 1 item", (0, 2)),
        ("site,truth,pred,n / x,a,a,7", {}, "frequency='none'", (0, 7)),
        ("truth,pred,count_star() / a,a,1 / b,a,2", {}, "frequency=", (2, 3)),
        ("truth,pred,anzahl / a,a,70 / b,a,3", {}, "frequency=", (3, 73)),
        ("correct,n / 1,100", {}, "frequency=", (0, 100)),
        ("truth,pred,n / a,a,1.5", {}, "not a count", None),
        ("truth,pred,n / a,a,-1", {}, "not a count", None),
        ("truth;pred;n / a;a;1.000", {}, "thousands", None),
        ("doc_id,acc / 0,1 / 1,1 / 0,0 / 1,1", {}, "cluster=.*where=.*id='none'", (1, 4)),
        ("k,acc / a,1", {"where": "k=b"}, "No row", None),
        ("w,acc / 2,1 / -1,0", {"weight": "w"}, "'-1'", None),
        ("w,acc / 2,1 / ,0", {"weight": "w"}, "needs a weight", None),
        ("w,acc / 2,1 / inf,0", {"weight": "w"}, "needs a weight", None),
        ("c,acc / 2,1 / ,0", {"cluster": "c"}, "no value in the cluster", None),
        ("id,result / a,correct / b,wrong", {}, "outcome=", (1, 2)),
        ("1,correct / 2,wrong", {}, "no_header=", (1, 2)),
        ("q1,correct / q2,wrong", {}, "no_header=", (1, 2)),
    ],
)
def test_ambiguous_columns_are_rejected(write_file, text, options, cause, expected_counts):
    assert_rejected(partial(relest.estimate, write_file(text)), cause, expected_counts, **options)


def test_label_map_without_matches_adds_note(write_file):
    assert "matched no value" in relest.estimate(write_file("truth,pred / a,a"), map_pred="x=y").notes[0]


def test_result_reports_used_columns_and_excluded_rows(write_file):
    result = relest.estimate(write_file("ID,obs,y_hat,k / 1,a,a,x / 2,b,a,x / 3,b,b,y"), where="k=x")
    assert result.columns == {"truth": "obs", "pred": "y_hat", "id": "ID"}
    assert result.notes == ("Left out 1 row by the filter.",)


def test_shards_may_have_different_headers_but_not_overlapping_ids(write_file):
    shards = [write_file("id,truth,pred / 0,a,a / 1,b,a"), write_file("y_pred;doc_id;y_true / b;0;b")]
    with pytest.raises(relest.InputError, match="id_per_file="):
        relest.estimate(shards)
    assert get_counts(relest.estimate(shards, id_per_file=True)) == (1, 3)
    with pytest.raises(relest.InputError, match="twice"):
        relest.estimate([shards[0]] * 2, id="none")


@pytest.mark.parametrize("get_duplicate_id", [lambda row: 7, lambda row: row % 20, lambda row: row])
@pytest.mark.parametrize("prefix", ["", "site_000_pat_079_img_"])
def test_id_sampling_detects_one_percent_duplicate_rows(
    write_file, force_large_input_mode, get_duplicate_id, prefix
):
    ids = [*range(60_000), *map(get_duplicate_id, range(600))]
    with pytest.raises(relest.InputError, match="repeats"):
        relest.estimate(write_file("id,acc\n" + "".join(f"{prefix}{item_id},1\n" for item_id in ids)))
