"""Every suggestion runs, for the command that was rejected."""

import gzip
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest

import relest
from relest.api.verification import call_with_verified_suggestions
from relest.io.call_scope import get_current_trial

LABEL_ROWS = [
    f"{index % 2},{int(index % 2 != (index < 3))},{int(index % 2 != (index > 34))}" for index in range(40)
]
OUTCOME_ROWS = [f"{int(index > 3)},{int(index % 7 > 0)},{int(index % 9 > 0)}" for index in range(40)]


def get_error(function, *arguments, **keywords):
    with pytest.raises(relest.InputError) as error_info:
        function(*arguments, **keywords)
    return error_info.value


def test_failing_candidates_are_dropped_and_assertions_come_last():
    def run_command(**keywords):
        if not keywords:
            raise relest.InputError("First.", {"id": "none"}, {"cluster": "a"}, {"cluster": "b"})
        if keywords.get("cluster") == "a":
            raise relest.InputError("Second.")

    error = get_error(call_with_verified_suggestions, run_command, (), {})
    assert error.fixes == ({"cluster": "b"}, {"id": "none"})
    assert str(error).endswith("id='none'  # only if every row is a distinct, independent item")


def test_suggestion_includes_the_fix_of_the_next_error(write_file):
    rows = [f"{('well', 'ill')[index % 2]},{0.2 + 0.6 * (index % 2 != (index < 3))}" for index in range(40)]
    error = get_error(relest.estimate, write_file(" / ".join(["y_true,prob", *rows])))
    assert error.fixes == ({"truth": "y_true", "pred": "prob", "threshold": 0.5, "positive": "ill"},)
    assert "must name the class that a high score predicts" in error.cause


def test_message_explains_why_no_suggestion_runs(write_file):
    error = get_error(relest.estimate, write_file("größe,farbe\nx,y\n".encode("cp1252")))
    assert error.fixes == ()
    assert "With encoding='cp1252': " in error.cause


@pytest.mark.parametrize(
    ("lines", "model_count"),
    [
        (["actual,pred_tree,pred_svm", *LABEL_ROWS], 2),
        (["label,pred,new_pred", *LABEL_ROWS], 2),
        (["tree,svm,net", *OUTCOME_ROWS], 3),
        (["a_correct,b_correct,c_correct", *OUTCOME_ROWS], 3),
        (
            [
                "id,system,correct",
                *(f"{index // 2},{'ab'[index % 2]},{int(index > 4)}" for index in range(40)),
            ],
            2,
        ),
    ],
)
def test_compare_suggests_commands_that_compare(shell, lines, model_count):
    shell.write_lines("a.csv", *lines)
    suggestions = shell.get_suggestions("compare a.csv")
    assert len(shell.run_json(suggestions[0])["models"]) == model_count
    assert all(shell.run(suggestion).exit_code == 0 for suggestion in suggestions)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_stdin_gets_verified_suggestions(cli, compress):
    content = compress("\n".join(["actual,pred_tree,pred_svm", *LABEL_ROWS]).encode())
    command = cli("compare -", stdin=content).stderr.splitlines()[-1]
    assert shlex.split(command).count("--pred") == 2
    assert cli(command.removeprefix("  relest "), stdin=content).exit_code == 0


def test_command_line_states_what_an_option_asserts(shell):
    shell.write_lines("a.csv", "id,correct", *[f"{index % 20},{int(index > 2)}" for index in range(40)])
    assert shell.run("estimate a.csv").stderr.splitlines()[-2:] == [
        "Only if every row is a distinct, independent item:",
        "  relest estimate a.csv --id none",
    ]


def test_trial_writes_no_output_file(shell, tmp_path):
    shell.write_lines("a.csv", "actual,pred_tree,pred_svm", *LABEL_ROWS)
    assert shell.get_suggestions("compare a.csv --flips flips.csv -o report.md")
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.fixture
def small_trials(monkeypatch):
    monkeypatch.setattr("relest.io.formats.files.MAX_TRIAL_BYTES", 1000)
    for backend in ("duckdb", "narwhals"):
        monkeypatch.setattr(f"relest.io.backends.{backend}.MAX_TRIAL_ROWS", 300)


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "lazy"])
def test_trial_reads_a_bounded_sample(tmp_path, small_trials, kind):
    frame = pl.DataFrame({"correct": np.arange(5000) % 2})
    frame.write_csv(tmp_path / "csv")
    frame.write_parquet(tmp_path / "parquet")
    data = {"pandas": pd.DataFrame(frame.to_dict()), "lazy": frame.lazy()}.get(kind, tmp_path / kind)
    item_counts = []

    def run_command(**keywords):
        item_counts.append(relest.estimate(data).items)
        if not get_current_trial():
            raise relest.InputError("Rejected.", {"missing": "wrong"})

    get_error(call_with_verified_suggestions, run_command, (), {})
    assert item_counts[0] == 5000
    assert item_counts[1] <= 300


def test_truncated_sample_does_not_refute_a_suggestion(write_file, small_trials):
    """The first rows of the two files share no id."""
    rows = [f"{index},{int(index % 7 > 0)}" for index in range(2000)]
    paths = [write_file(" / ".join(["id,success", *order])) for order in (rows, rows[::-1])]
    assert get_error(relest.compare, *paths).fixes == ({"outcome": "success"},)
