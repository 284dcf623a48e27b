"""A row that fails the speculative scan costs one retried query, and does not change the result."""

import pytest

import relest
from relest.io.backends.connection import Database, ScanError
from relest.io.formats import csv
from tests.helpers import get_counts

HEADER = "id,y_true,y_pred,comment"
ROWS = [f"{index},{'ab'[index % 2]},{'ab'[index % 4 == 1]},text" for index in range(1000)]
EXPECTED_COUNTS = (250, 1000)


@pytest.fixture
def events(monkeypatch):
    """Record each failed query and each rewritten file."""
    recorded, materialize_query, rewrite_file = [], Database.materialize_query, csv._rewrite_file

    def record_failure(database, query):
        try:
            return materialize_query(database, query)
        except ScanError:
            recorded.append("failure")
            raise

    def record_rewrite(file, *arguments):
        recorded.append(f"rewrite {file.path.name}")
        return rewrite_file(file, *arguments)

    monkeypatch.setattr(Database, "materialize_query", record_failure)
    monkeypatch.setattr(csv, "_rewrite_file", record_rewrite)
    return recorded


def write_rows(write_file, inserted_line, index, name="a.csv"):
    return write_file("\n".join([HEADER, *ROWS[:index], inserted_line, *ROWS[index:], ""]), name)


@pytest.mark.parametrize(
    ("line", "index", "expected_events"),
    [
        (",,,", 1000, []),
        (",,,", 700, ["failure"]),
        (HEADER, 700, ["failure"]),
        ("Total,,,", 1000, ["failure"]),
        ("   ", 700, ["failure", "rewrite a.csv"]),
    ],
)
def test_only_malformed_csv_is_rewritten(write_file, events, line, index, expected_events):
    assert get_counts(relest.estimate(write_rows(write_file, line, index))) == EXPECTED_COUNTS
    assert events == expected_events


def test_join_rewrites_only_the_malformed_file(write_file, events):
    result = relest.compare(write_rows(write_file, "", 700), write_rows(write_file, "   ", 700, "b.csv"))
    assert list(map(get_counts, result.models)) == [EXPECTED_COUNTS] * 2
    assert events == ["failure", "rewrite b.csv"]


def test_fallback_keeps_partition_columns(write_file, tmp_path):
    for site in ("north", "south"):
        (tmp_path / f"site={site}").mkdir()
        write_rows(write_file, "   ", 700, f"site={site}/a.csv")
    assert get_counts(relest.estimate(tmp_path, where="site=south")) == EXPECTED_COUNTS


def test_json_is_retried_with_text_ids(write_file, events):
    lines = [f'{{"id": {index}, "correct": true}}' for index in range(1500)]
    path = write_file("\n".join([*lines, '{"id": "last", "correct": false}']), "a.jsonl")
    assert get_counts(relest.estimate(path)) == (1, 1501)
    assert events == ["failure"]
