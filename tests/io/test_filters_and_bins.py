"""Comparisons in `where`, quantile bins and the export of wrong rows, against counts in pandas."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pytest

import relest
from relest.conditions import Condition
from relest.io import grouping
from relest.io.slice_values import has_natural_order, sort_slice_values


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    return pd.DataFrame(
        {
            "id": range(600),
            "y_true": truth,
            "y_pred": np.where(rng.random(600) < 0.2, 1 - truth, truth),
            "age": rng.integers(18, 90, 600),
            "income": np.where(rng.random(600) < 0.05, np.nan, rng.lognormal(10, 1, 600).round(2)),
            "dose": (rng.integers(1, 10, 600) / 10).astype(np.float32),
            "site": rng.choice(["north", "south", ">50K"], 600),
            "visit": rng.choice(pd.date_range("2024-01-01 09:30", periods=60).astype(str), 600),
        }
    )


@pytest.fixture(params=["csv", "decimal comma", "parquet", "pandas", "lazy"])
def data(request, frame, tmp_path):
    if request.param == "parquet":
        frame.to_parquet(tmp_path / "rows.parquet")
        return tmp_path / "rows.parquet"
    if request.param in ("pandas", "lazy"):
        return frame if request.param == "pandas" else pl.from_pandas(frame).lazy()
    settings = {"sep": ";", "decimal": ","} if request.param == "decimal comma" else {}
    frame.to_csv(tmp_path / "rows.csv", index=False, **settings)
    return tmp_path / "rows.csv"


def test_comparisons_select_the_same_rows_as_pandas(frame, data):
    for where, query in [
        (["age>65"], "age > 65"),
        (["age >= 30", "age<40", "site!=south"], "30 <= age < 40 and site != 'south'"),
        (["income<=2.5e4", "site=>50K"], "income <= 25000 and site == '>50K'"),
        (["dose>=0.7"], "dose > 0.65"),
        (["dose<=0.3", "dose!=0.1"], "0.15 < dose < 0.35"),
        (["visit<=2024-01-31"], "visit < '2024-02'"),
    ]:
        expected, result = frame.query(query), relest.estimate(data, where=where)
        assert (result.items, result.wrong) == (len(expected), (expected.y_true != expected.y_pred).sum())


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site>3", "requires numbers"),
        ("age>old", "must compare with a number"),
        ("age>200", "No row"),
        ("site!=sout", "No row"),
        ("age", "takes COL=VALUE"),
    ],
)
def test_invalid_comparison_is_rejected(frame, where, message):
    with pytest.raises(relest.InputError, match=message):
        relest.estimate(frame, where=where)


@pytest.mark.parametrize("column", ["age", "color=red", "a>b", "<b>", 'say "x"', " padded", "ok!"])
@pytest.mark.parametrize("operator", ["=", "!=", "<", ">="])
def test_condition_survives_a_round_trip_through_text(column, operator):
    condition = Condition(column, operator, "5")
    assert Condition.from_text(str(condition)) == condition


def test_default_bins_are_the_quartiles(frame, data):
    result = relest.metrics(data, by=["income", "age"])
    for column in ("income", "age"):
        expected = frame[column].groupby(pd.qcut(frame[column], 4), observed=True).size().tolist()
        bins = {row.value: row.items for row in result.slices if row.by == column and row.value}
        assert [bins[name] for name in sort_slice_values(bins)] == pytest.approx(expected, abs=1)
        for name, item_count in bins.items():
            lower, upper = map(float, name[1:-1].split(","))
            assert item_count == frame[column].between(lower, upper, "right").sum()


def test_lazy_frame_bins_numbers_in_a_text_column(frame):
    frame["age"] = frame.age.astype(str).where(frame.id % 50 > 0, "unknown")
    lazy, keywords = pl.from_pandas(frame).lazy(), {"by": "age", "where": "dose>0.2"}
    slices = relest.metrics(lazy, **keywords).slices
    assert slices == relest.metrics(frame, **keywords).slices
    assert [row.value for row in slices][4:] == ["unknown"]


def test_bins_of_a_large_table_are_close_to_the_quantiles(frame, monkeypatch):
    monkeypatch.setattr(grouping, "EXACT_SCORES_MAX_ROWS", 10)
    frame["timestamp"] = 1.7e9 + frame.id * 7.5
    assert [row.items for row in relest.metrics(frame, by="timestamp", bins=3).slices] == [200] * 3


def test_identifiers_time_indices_and_counts_tables_keep_their_values(frame):
    frame = frame.assign(store_id=frame.age, week=frame.age)
    for keywords in ({"by": "store_id"}, {"by": "week"}, {"by": "age", "bins": "none"}):
        assert len(relest.metrics(frame, **keywords).slices) == frame.age.nunique()
    table = relest.count(frame, by="age")
    assert len(set(table.table["age"])) == frame.age.nunique()
    assert relest.metrics(table).slices == relest.metrics(frame, by="age").slices


def test_unpaired_models_share_their_bins(frame):
    result = relest.compare(frame[:300], frame[300:].assign(age=frame.age + 5), by="age", unpaired=True)
    assert len(result.slices) == 4


@pytest.mark.parametrize("keywords", [{"by": "site", "bins": 3}, {"by": "age", "bins": 1}, {"bins": 3}])
def test_invalid_bins_are_rejected(frame, keywords):
    with pytest.raises(relest.InputError, match="bins"):
        relest.metrics(frame, **keywords)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("age", ["(-inf, -3]", "(-3, 9]", "(9, 10.5]", "(10.5, inf)", ""]),
        ("signup_week", ["w2", "w10"]),
        ("when", ["Jan", "Feb", "Dec"]),
        ("cohort", ["2023-Q4", "2024-Q1"]),
    ],
)
def test_bins_and_times_have_a_natural_order(column, values):
    assert sort_slice_values(values[::-1]) == values
    assert has_natural_order(column, values)
    assert not has_natural_order("site", ["1001", "1002"])


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_errors_file_has_the_wrong_rows_in_order(frame, data, tmp_path):
    path = tmp_path / "errors.csv"
    if isinstance(data, pl.LazyFrame):
        with pytest.raises(relest.InputError, match="lazy frame"):
            relest.metrics(data, errors=path)
        return
    result = relest.metrics(data, errors=path, where="age>30", by="income")
    rows, expected = read_rows(path), frame.query("age > 30 and y_true != y_pred")
    assert list(rows[0]) == list(frame)
    assert len(rows) == result.wrong
    assert [(int(row["id"]), row["site"]) for row in rows] == list(
        zip(expected.id, expected.site, strict=True)
    )


def test_errors_file_escapes_formulas_and_includes_the_truth_file(tmp_path):
    predictions = {"id": [1, 2, 3], "pred": ["a", "b", "b"], "=note": ["", "=1+1\rx", "@a"], "x": [1, -2, 3]}
    truth = {"id": [3, 2, 1], "label": ["b", "a", "a"]}
    relest.estimate(predictions, truth_file=truth, errors=tmp_path / "errors.csv")
    (row,) = read_rows(tmp_path / "errors.csv")
    assert (row["id"], row["'=note"], row["x"], row["label"]) == ("2", "'=1+1\rx", "-2", "a")


def test_errors_file_is_written_only_by_a_successful_call(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(relest.InputError, match="overwrite an input"):
        relest.metrics(tmp_path / "rows.csv", errors=tmp_path / "rows.csv")
    with pytest.raises(relest.InputError, match="class"):
        relest.metrics(frame, errors=tmp_path / "errors.csv", metric="recall[7]")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
