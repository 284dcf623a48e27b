"""The slice search: its tests against SciPy, and its conditions against the rows that `where` selects."""

import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import relest
from relest.api.slice_conditions import list_conditions
from relest.counts import Factor
from relest.io.slice_values import sort_slice_values
from relest.stats import slice_search


def make_frame(row_count=3000, seed=0):
    """The error is 40% for old patients in the north, and 8% for all others."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": range(row_count),
            "age": rng.integers(18, 90, row_count),
            "income": rng.lognormal(10, 1, row_count).round(2),
            "site": rng.choice(["north", "south", "east"], row_count),
            "visits": rng.integers(0, 6, row_count),
        }
    )
    is_planted = (frame.age > frame.age.quantile(0.75)) & (frame.site == "north")
    return frame.assign(correct=1 * (rng.random(row_count) > np.where(is_planted, 0.4, 0.08)))


def assert_reproduced(result, data, **options):
    assert result.slices
    for row in result.slices:
        selected = relest.estimate(data, where=list(row.where), **options)
        assert (selected.items, selected.wrong) == (row.items, row.wrong)
        assert selected.error == pytest.approx(row.error.value)


def get_columns(row):
    return {condition.column for condition in row.conditions}


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, lambda frame: pl.from_pandas(frame).lazy()])
def test_planted_slice_is_found_once_with_adjusted_statistics(convert):
    frame = make_frame()
    result = relest.slices(convert(frame))
    (row,) = result.slices
    assert get_columns(row) == {"age", "site"}
    assert_reproduced(result, convert(frame))
    table = [[row.wrong, row.items - row.wrong], [result.wrong - row.wrong, 0]]
    table[1][1] = result.items - np.sum(table)
    p_value = stats.fisher_exact(table, alternative="greater").pvalue
    assert row.p_adjusted == pytest.approx(p_value * result.candidate_count, rel=1e-4, abs=1e-9)
    interval = stats.binomtest(row.wrong, row.items).proportion_ci(1 - 0.05 / result.candidate_count)
    assert (row.error.lower, row.error.upper) == pytest.approx(interval)


def test_noise_gives_no_slice_and_the_detectable_error():
    frame = make_frame()
    result = relest.slices(frame.assign(correct=np.random.default_rng(1).permutation(frame.correct)))
    assert not result.slices
    assert result.detectable.items == 150
    k = np.arange(151)
    rest_wrong = round(result.wrong * 0.95)
    is_significant = stats.hypergeom.sf(k - 1, 3000, k + rest_wrong, 150) * result.candidate_count < 0.05
    assert stats.binom.pmf(k, 150, result.detectable.error) @ is_significant == pytest.approx(0.8, abs=0.01)
    assert "80% power" in " ".join(str(result).split())


def test_copies_of_a_column_cost_no_power():
    """Bonferroni's correction counts every copy, but the permutation p-value is that of one column."""
    correct = [int(index >= k) for k in (7, 2, 1, 1) for index in range(30)]
    result = relest.slices(correct, by=dict.fromkeys("uvwxyz", np.repeat(list("abcd"), 30)))
    assert result.candidate_count * stats.hypergeom.sf(6, 120, 11, 30) > 0.05
    (row,) = result.slices
    assert row.p_adjusted == pytest.approx(4 * stats.hypergeom.sf(6, 120, 11, 30), abs=0.008)


def test_disjoint_slices_are_both_found():
    frame = make_frame()
    frame.loc[(frame.visits == 2) & (frame.id % 3 == 0), "correct"] = 0
    result = relest.slices(frame)
    assert sorted(map(get_columns, result.slices), key=len) == [{"visits"}, {"age", "site"}]


@pytest.mark.parametrize(
    "values",
    [
        ["a=b", ">50K", "", "x, y", "NA"],
        [f"2024-03-{day:02}" for day in range(1, 29)] + [""],
        [*map(str, range(40)), "unknown", ""],
        ["-1.5", "0", "2", "1e3", "NA"],
    ],
)
@pytest.mark.parametrize("position", [0.0, 0.4, 0.8])
def test_conditions_reproduce_slices_of_unusual_values(values, position, tmp_path):
    index = np.random.default_rng(1).integers(len(values), size=1000)
    is_hard = (index >= position * len(values)) & (index < (position + 0.2) * len(values))
    frame = pd.DataFrame(
        {
            "correct": 1 * (np.random.default_rng(0).random(1000) > 0.1 + 0.4 * is_hard),
            "x=y": np.array(values)[index],
        }
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert_reproduced(relest.slices(tmp_path / "rows.csv", id="none"), tmp_path / "rows.csv", id="none")


def test_rare_values_share_one_level():
    values = ["a"] * 10 + ["b", "c"] + ["d"] * 12 + ["e"]
    (entry,) = list_conditions("x", Factor.from_texts(values, sort_slice_values), np.ones(25, int))
    assert entry.column.level_count == 3
    assert [entry.column.select_cells(index).sum() for index in range(2)] == [10, 12]


def test_filter_of_the_search_is_part_of_each_slice():
    frame = make_frame()
    assert_reproduced(relest.slices(frame, where=["site=north", "site=east", "visits>0"]), frame)


def test_ids_free_text_and_model_outputs_are_not_searched():
    frame, rng = make_frame(), np.random.default_rng(0)
    frame = frame.assign(text=[f"note {index}" for index in frame.id], credit_score=rng.normal(700, 50, 3000))
    result = relest.slices(frame.assign(confidence=rng.random(3000) / 2 + frame.correct / 2))
    assert result.searched_columns == ("age", "income", "site", "visits", "credit_score")
    assert relest.slices(frame, by="age,site").searched_columns == ("age", "site")
    with pytest.raises(relest.InputError, match="no column to search"):
        relest.slices(frame[["id", "correct", "text"]])


@pytest.mark.parametrize(
    "options", [{"cluster": "ward"}, {"weight": "w"}, {"cluster": "ward", "weight": "w"}]
)
def test_planted_slice_is_found_under_a_design(options):
    frame, rng = make_frame(6000), np.random.default_rng(0)
    frame = frame.assign(ward=rng.integers(1500, size=6000), w=rng.choice([1.0, 2.0], 6000))
    result = relest.slices(frame, **options)
    assert [get_columns(row) for row in result.slices] == [{"age", "site"}]
    assert_reproduced(result, frame, **options)


def test_copies_of_an_item_are_no_evidence():
    frame = make_frame(200).assign(correct=np.random.default_rng(1).integers(2, size=200))
    copies = frame.loc[frame.index.repeat(20)]
    assert not relest.slices(copies, cluster="id").slices


def test_baseline_finds_the_slice_that_regressed():
    old, rng = make_frame(), np.random.default_rng(1)
    is_regressed = (old.visits == 4) & (rng.random(3000) < 0.2)
    new = old.assign(correct=np.where(is_regressed, 0, old.correct ^ (rng.random(3000) < 0.01)))
    result = relest.slices(new, baseline=old.sample(frac=1, random_state=0))
    row = result.slices[0]
    assert row.where == ("visits=4",)
    change = (old.correct - new.correct)[old.visits == 4]
    p_value = stats.binomtest((change > 0).sum(), (change != 0).sum(), alternative="greater").pvalue
    assert row.p_adjusted == pytest.approx(p_value * result.candidate_count, rel=1e-6, abs=0)
    assert 0 < row.difference.lower < row.difference.value == pytest.approx(change.mean())
    assert not relest.slices(old, baseline=old.copy()).slices
    ward = rng.integers(2000, size=3000)
    clustered = relest.slices(new.assign(ward=ward), baseline=old.assign(ward=ward), cluster="ward")
    assert clustered.slices[0].where == ("visits=4",)


def test_overall_regression_is_not_split_into_slices():
    result = relest.slices(make_frame().assign(old=1), outcome="correct", baseline="old")
    assert result.difference.lower > 0
    assert [get_columns(row) for row in result.slices] == [{"age", "site"}]


def test_candidate_limit_is_reported(monkeypatch):
    monkeypatch.setattr(slice_search, "MAX_CANDIDATES", 300)
    result = relest.slices(make_frame())
    assert result.candidate_count <= 300
    assert "skipped" in result.notes[-1]


def test_printed_options_reproduce_the_slice(cli, tmp_path):
    path = tmp_path / "rows.csv"
    make_frame().to_csv(path, index=False)
    (row,) = relest.slices(path).slices
    (line,) = [line for line in cli("slices", path).stdout.splitlines() if line.startswith("1: ")]
    assert shlex.split(line)[2::2] == list(row.where)
    assert f'"items": {row.items}' in cli(f"estimate --json {line[3:]}", path).stdout
    for name in ("csv", "markdown", "html"):
        assert "site=north" in cli(f"slices --format {name}", path).stdout
