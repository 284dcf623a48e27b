"""Pairing models by item, across files and within a long table."""

from functools import partial

import pytest

import relest
from tests.helpers import assert_rejected, get_counts


@pytest.fixture(autouse=True, params=["small", "large"])
def input_size(request):
    if request.param == "large":
        request.getfixturevalue("force_large_input_mode")


BASELINE = "id,truth,pred / 1,a,a / 2,b,a / 3,a,b / 4,b,b"


def get_discordant_counts(result):
    return result.pairs[0].only_a_wrong, result.pairs[0].only_b_wrong, result.models[0].items


@pytest.mark.parametrize(
    ("first", "second", "options", "expected"),
    [
        (BASELINE, "doc_id;label;pred /  4;B;A / 3;A;A / 2;B;B / 1;A;A", {}, (2, 1, 4)),
        ("id,answer,correct / 1,x,0", "id,answer,correct / 1,y,1", {}, (1, 0, 1)),
        (BASELINE, "id,correct / 4.0,0 / 3.0,1 / 2.0,1 / 1.0,1", {}, (2, 1, 4)),
        (BASELINE, "id,truth,pred / 2,b,b / 1,a,a / 9,a,a", {"common": True}, (1, 0, 2)),
        (BASELINE, "truth,pred / a,a / b,b / a,a / b,a", {}, (2, 1, 4)),
        ("truth,pred / a,a / a,b / b,b", "truth,pred / a,a / a,a / b,b", {"id": "row"}, (1, 0, 3)),
        (
            BASELINE,
            "id,truth,pred,run / 1,a,a,1 / 2,b,b,1 / 3,a,a,2 / 4,b,b,2",
            {"where": "run=1"},
            (1, 0, 2),
        ),
        ("task_id,acc / 1,0 / 2,1 / 1,0", "task_id,acc / 1,1 / 1,0 / 2,1", {"cluster": "task_id"}, (1, 0, 3)),
    ],
)
def test_items_are_paired(write_file, first, second, options, expected):
    assert get_discordant_counts(relest.compare(write_file(first), write_file(second), **options)) == expected


@pytest.mark.parametrize(
    ("first", "second", "options", "cause", "expected_counts"),
    [
        (BASELINE, "id,truth,pred / 2,b,b / 1,a,a / 9,a,a", {}, "'3', '4', '9'.*common=True", (0, 2)),
        (BASELINE, "id,truth,pred / x1,a,a", {"common": True}, "No id is shared", None),
        (BASELINE, BASELINE.replace("3,a", "3,b"), {}, "truth differs.*'3'", None),
        (
            "doc_id,target,acc / 0,x,1 / 1,y,1",
            "doc_id,target,acc / 0,x,1 / 1,z,1",
            {},
            "truth differs.*'1'",
            None,
        ),
        (BASELINE, BASELINE + " / 4,b,b", {}, "repeats", (2, 4)),
        (BASELINE, "truth,pred / a,a / b,b / b,a / a,a", {}, "rows '3', '4'", None),
        (BASELINE, "truth,pred / a,a / b,b", {}, "by position", (0, 2)),
        (
            "truth,pred / a,a / a,b / b,b",
            "truth,pred / a,a / a,a / b,b",
            {},
            "sorted by class.*id='row'",
            (0, 3),
        ),
        ("acc / 1 / 0", "acc / 0 / 1", {}, "id='row'", (1, 2)),
        (BASELINE, "truth,pred,n_items / a,a,4", {}, "unpaired=", (0, 4)),
        (BASELINE, BASELINE, {"cluster": "site"}, "Unknown cluster", None),
        ("id,c,acc / 1,x,1 / 2,y,1", "id,c,acc / 1,x,1 / 2,x,1", {"cluster": "c"}, "cluster differs", None),
    ],
)
def test_unverifiable_pairing_is_rejected(write_file, first, second, options, cause, expected_counts):
    assert_rejected(
        partial(relest.compare, write_file(first), write_file(second)), cause, expected_counts, **options
    )


def test_wide_and_long_files_agree(write_file):
    wide = relest.compare(write_file("truth,x,y / a,a,a / b,a,b / a,b,a / b,b,a"), pred=["x", "y"])
    rows = "1,a,a,x / 2,b,a,x / 3,a,b,x / 4,b,b,x / 4,b,a,y / 3,a,a,y / 2,b,b,y / 1,a,a,y"
    long = write_file(f"id,truth,pred,system / {rows}")
    assert relest.compare(long, model="system").pairs == wide.pairs
    assert [get_counts(model) for model in relest.compare(long, model="system", unpaired=True).models] == [
        (2, 4),
        (1, 4),
    ]


@pytest.mark.parametrize("prefix", ["", "q"])
def test_many_files_are_joined_in_batches(write_file, prefix):
    def write_model(wrong):
        return write_file(
            "id,acc\n" + "".join(f"{prefix}{item},{int(item >= wrong)}\n" for item in range(20))
        )

    assert [model.wrong for model in relest.compare(*map(write_model, range(17))).models] == list(range(17))


def test_truth_file_is_joined_on_the_id(write_file):
    truth = write_file("id,label,split / 1,a,test / 2,b,test / 3,a,test / 4,b,dev")
    preds = write_file("id,label / 2,a / 1,a / 4,b / 77,a")
    result = relest.estimate(preds, truth_file=truth)
    assert (get_counts(result), len(result.notes)) == ((2, 4), 2)
    assert get_counts(relest.estimate(preds, truth_file=truth, missing="drop")) == (1, 3)
    assert get_counts(relest.estimate(preds, truth_file=truth, where="split=dev")) == (0, 1)
    assert len(relest.metrics(preds, truth_file=truth, by="split").slices) == 2
    assert get_discordant_counts(
        relest.compare(preds, write_file("id,pred / 1,a / 2,b / 3,a / 4,b"), truth_file=truth)
    ) == (2, 0, 4)


def test_filtered_rows_are_not_missing_predictions(write_file):
    truth, preds = write_file("id,label / 1,a / 2,b / 3,a"), write_file("id,pred,split / 1,a,test / 2,a,dev")
    assert get_counts(relest.estimate(preds, truth_file=truth, where="split=test")) == (1, 2)


def test_trials_of_an_item_share_its_truth(write_file):
    truth, preds = write_file("id,label / 1,a / 2,b"), write_file("id,pred / 1,a / 1,b / 2,b / 2,b")
    result = relest.estimate(preds, truth_file=truth, cluster="id")
    assert (get_counts(result), result.clusters) == ((1, 4), 2)
    with pytest.raises(relest.InputError, match="repeats"):
        relest.estimate(truth, truth_file=write_file("id,label / 1,a / 1,b"))


def test_long_table_gets_no_suggestion_to_ignore_ids(write_file):
    with pytest.raises(relest.InputError, match="repeats") as error_info:
        relest.compare(write_file("id,model,correct / 1,a,1 / 1,a,1 / 2,a,0 / 1,b,1 / 2,b,1"), model="model")
    assert {"id": "none"} not in error_info.value.fixes


@pytest.mark.parametrize("arguments", ["old.csv new.csv", "both.csv --model system"])
def test_rows_of_counts_are_compared_unpaired(shell, arguments):
    shell.write_lines("old.csv", "correct,wrong", "80,20")
    shell.write_lines("new.csv", "correct,wrong", "95,5")
    shell.write_lines("both.csv", "system,correct,wrong", "old,80,20", "new,95,5")
    models = shell.run_json(f"compare {arguments} --unpaired")["models"]
    assert {model["name"]: model["wrong"] for model in models} == {"old": 20, "new": 5}
