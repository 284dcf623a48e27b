import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relest
from relest.io.values import escape_formula, unescape_formula
from tests.helpers import ROOT, SAMPLES, get_counts, get_statistics

EDGE_CASE_LABELS = [
    "=1+1",
    "'=x",
    "-1",
    "+1",
    "@a",
    "'",
    "NA",
    "007",
    "7",
    "1.0",
    "C",
    "c",
    "a,b;c",
    'q"q',
    "two\nlines",
    "y_true",
]


@pytest.mark.parametrize(
    "options", [{}, {"by": "size"}, {"cluster": "size"}, {"weight": "score", "by": ["size", "y_true"]}]
)
def test_counts_table_round_trips_without_options(tmp_path, options):
    table = relest.count(SAMPLES / "tumours.csv", **options)
    table.save(tmp_path / "counts.csv")
    table.save(tmp_path / "counts.json")
    assert get_statistics(relest.metrics(tmp_path / "counts.json")) == get_statistics(relest.metrics(table))
    expected = get_statistics(relest.metrics(SAMPLES / "tumours.csv", **options))
    assert (
        get_statistics(relest.metrics(tmp_path / "counts.csv"))
        == expected
        == get_statistics(relest.metrics(table))
    )


@given(
    st.lists(
        st.tuples(*[st.sampled_from(EDGE_CASE_LABELS)] * 2, st.sampled_from([*EDGE_CASE_LABELS, ""])),
        min_size=1,
        max_size=30,
    )
)
def test_labels_round_trip_with_formulas_escaped(tmp_path, rows):
    site, truth, pred = zip(*rows, strict=True)
    options = {"by": {"=site": site}, "labels": "exact"}
    relest.count(truth, pred, **options).save(tmp_path / "counts.csv")
    assert get_statistics(relest.metrics(tmp_path / "counts.csv")) == get_statistics(
        relest.metrics(truth, pred, **options)
    )
    with (tmp_path / "counts.csv").open(newline="") as stream:
        cells = {cell for row in csv.reader(stream) for cell in row}
    assert {cell for cell in cells if cell[:1] in tuple("=+-@")} <= {"-1", "+1"}


@given(st.text("'=+-@ \ta1.", max_size=5))
def test_formula_escaping_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize("name", ["y", "gt", "model", "total", "resnet_pred", "example_id"])
def test_reserved_column_names_round_trip_as_slices(tmp_path, name):
    relest.count([1, 1, 0], by={name: list("aba")}).save(tmp_path / "counts.csv")
    assert {row.by for row in relest.metrics(tmp_path / "counts.csv").slices} == {name}


def test_merged_tables_preserve_clusters_and_weights(tmp_path):
    rng = np.random.default_rng(0)
    is_correct, cluster, weight = rng.random(90) < 0.7, rng.integers(9, size=90), np.repeat([1.0, 4.0], 45)
    for name, rows in {"a.csv": slice(45), "b.csv": slice(45, None)}.items():
        relest.count(is_correct[rows], cluster=cluster[rows], weight=weight[rows]).save(tmp_path / name)
    merged = relest.estimate([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert get_statistics(merged) == get_statistics(
        relest.estimate(is_correct, cluster=cluster, weight=weight)
    )


def test_counts_table_merges_with_aggregated_and_raw_shards(write_file):
    shards = [
        write_file("y_true,y_pred,n_items / a,a,5 / b,a,2"),
        write_file("pred,truth,count / a,a,10 / b,b,3"),
        write_file("y_true,y_pred / b,b"),
    ]
    assert get_counts(relest.estimate(shards)) == (2, 21)


@pytest.mark.parametrize("name", ["counts_1.csv", "counts_1.json"])
def test_stored_format_1_table_loads_completely(name):
    result = relest.metrics(ROOT / "tests/stored" / name)
    assert (get_counts(result), result.clusters, [row.label for row in result.classes]) == (
        (3, 12),
        3,
        ["-1", "=x"],
    )
    assert result.metrics["error"].value == pytest.approx(5 / 20)
    assert {(row.by, row.value) for row in result.slices} == {("site", "eu"), ("site", "us"), ("label", "v1")}


def test_stored_format_2_tables_load_completely():
    credit = relest.metrics(ROOT / "tests/stored/counts_2_credit.csv")
    assert credit.metrics["error"].value == pytest.approx((2 * 0.5 + 2) / 8)
    outcomes, weights = [1, 1, 0.5, 0], [1, 3, 2, 2]
    assert credit.metrics == relest.metrics(outcomes, weight=weights, partial_credit=True).metrics
    assert {row.value for row in credit.slices} == {"eu", "us"}
    scores = relest.metrics(ROOT / "tests/stored/counts_2_scores.csv")
    assert (get_counts(scores), scores.metrics["auc"].value) == ((1, 5), pytest.approx(5.5 / 6))
