"""Every dataframe and array type gives the same results as the CLI."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import relest
from tests.helpers import SAMPLES, get_counts, get_statistics, replace_notes_with_count
from tests.io.frame_converters import CONVERTERS, FRAME_TYPES

TUMOURS, OLD, NEW = (SAMPLES / f"{name}.csv" for name in ("tumours", "digits_old", "digits_new"))


@pytest.fixture(params=FRAME_TYPES)
def convert(request):
    return CONVERTERS[request.param]


def flatten_values(value):
    if isinstance(value, dict | list):
        return [
            leaf
            for child in (value.values() if isinstance(value, dict) else value)
            for leaf in flatten_values(child)
        ]
    return [value]


@pytest.mark.parametrize(
    "options",
    [
        {"by": "size"},
        {"cluster": "size", "weight": "score"},
        {"pred": "score", "threshold": 0.3, "positive": "malignant", "where": "size=medium"},
    ],
)
def test_frame_metrics_match_the_cli(convert, cli, options):
    expected = json.loads(cli("metrics --json", TUMOURS, *(f"--{k}={v}" for k, v in options.items())).stdout)
    actual = relest.metrics(convert(pd.read_csv(TUMOURS)), **options).to_dict()
    assert flatten_values(replace_notes_with_count(actual)) == pytest.approx(
        flatten_values(replace_notes_with_count(expected))
    )


def test_frames_are_paired_by_their_backend(convert):
    old, new, expected = pd.read_csv(OLD), pd.read_csv(NEW), relest.compare({"A": OLD, "B": NEW})
    assert get_statistics(relest.compare(convert(old), convert(new[::-1]))) == get_statistics(expected)
    long = pd.concat([old.assign(system="A"), new.assign(system="B")], ignore_index=True)
    assert get_statistics(relest.compare(convert(long), model="system")) == get_statistics(expected)
    assert relest.gate(convert(new.assign(old=old.y_pred)), pred="y_pred", baseline="old").passed
    with pytest.raises(relest.InputError, match=f"do not match.*'{old.id[0]}'"):
        relest.compare(convert(old), convert(new[1:]))


def test_label_rules_and_validation_apply_to_every_frame_type(convert):
    frame = pd.DataFrame(
        {"id": [1, 2, 3, 4], "y_true": [1.0, 0.0, np.nan, 1.0], "y_pred": ["1", " 0", "1", None]}
    )
    assert get_counts(relest.estimate(convert(frame))) == (1, 3)
    with pytest.raises(relest.InputError, match="repeats"):
        relest.estimate(convert(frame.assign(id=[1, 2, 2, 3])))
    with pytest.raises(relest.InputError, match="needs a weight"):
        relest.estimate(convert(frame.assign(w=[1, np.nan, 1, 1])), weight="w")


@pytest.mark.parametrize(
    "build_array",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda values: pd.Series(values).convert_dtypes(),
    ],
)
@pytest.mark.parametrize("labels", [("a", "b"), (0, 1), (False, True), (0.5, 1.5)])
def test_every_array_type_accepts_every_label_type(build_array, labels):
    a, b = labels
    assert get_counts(relest.estimate(build_array([a, b, b, a]), build_array([a, a, b, a]))) == (1, 4)
    assert get_counts(relest.estimate(build_array([a, b, None, a]), build_array([a, None, b, a]))) == (1, 3)


def test_arrays_handle_nan_shape_and_length():
    assert get_counts(relest.estimate(["a", float("nan"), "b"], ["a", "a", "a"])) == (1, 2)
    assert get_counts(
        relest.estimate(np.array([[1], [0]]), np.array([0.7, 0.1], np.float32), threshold=0.7)
    ) == (
        0,
        2,
    )
    assert get_counts(relest.estimate(pd.Series([1, 0], index=[1, 0]), pd.Series([1, 0]))) == (0, 2)
    assert get_counts(relest.estimate(["pass", "fail"])) == (1, 2)
    for arguments, cause in [
        (([1, 0], [1]), "length"),
        (([], []), "no items"),
        (([1, 0], np.eye(2, 3)), "3 columns"),
    ]:
        with pytest.raises(relest.InputError, match=cause):
            relest.estimate(*arguments)


@pytest.mark.parametrize("missing_token", ["NA", " NA ", "NULL", "#N/A", "-99", "0"])
def test_missing_token_as_cluster_is_rejected(convert, write_file, missing_token):
    frame = pd.DataFrame({"correct": [1, 0, 1, 1], "site": ["1", "north", missing_token, missing_token]})
    options = {"cluster": "site"} | ({"na": missing_token} if missing_token in ("-99", "0") else {})
    for data in (convert(frame), write_file(frame.to_csv(index=False))):
        with pytest.raises(relest.InputError, match="no value in the cluster column"):
            relest.estimate(data, **options)
        assert relest.estimate(data, cluster="site", labels="exact").clusters == 3


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Decimal(5, 2)])
def test_lazy_frame_formats_numbers_like_a_file(tmp_path, dtype):
    frame = pl.DataFrame({"dose": ["0.7", "2", None] * 4, "correct": [1, 0] * 6}).cast({"dose": dtype})
    frame.write_parquet(tmp_path / "rows.parquet")
    results = [relest.metrics(data, by="dose") for data in (frame.lazy(), tmp_path / "rows.parquet")]
    assert results[0].slices == results[1].slices
    assert relest.estimate(frame.lazy(), where={"dose": "0.7"}).items == 4
