"""One table gives one result, whatever its size, format or interface: that of a count in plain Python."""

import json
import random
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relest
from tests.io.frame_converters import CONVERTERS, DISTRIBUTED_CONVERTERS, FRAME_TYPES

CLASSES = [("cat", "dog", "fox"), (0, 1), (1, 2, 30), (True, False)]


def generate_case(seed):
    """Rows of two models with missing values and possibly duplicate ids, and input options."""
    rng = random.Random(seed)
    classes, has_labels, has_duplicates = rng.choice(CLASSES), rng.random() < 0.7, rng.random() < 0.3
    make_id = rng.choice([int, "q{}".format, lambda number: 10**18 + number])
    old, new = [], []
    for number in [*range(40), *([3, 3, 9] if has_duplicates else [])]:
        truth = None if rng.random() < 0.1 else rng.choice(classes)
        shared = {
            "id": make_id(number),
            "split": rng.choice(["test", "test", "dev"]),
            "site": rng.choice("xyz"),
        }
        shared |= {"ward": number // 4, "w": rng.choice([0, 0.5, 1, 2, 2])}
        for rows in (old, new):
            prediction = truth if truth is not None and rng.random() < 0.7 else rng.choice(classes)
            is_missing = truth is not None and rng.random() < 0.15
            labels = (
                {"y_true": truth, "y_pred": prediction} if has_labels else {"correct": prediction == truth}
            )
            rows.append(shared | labels | ({list(labels)[-1]: None} if is_missing else {}))
    choices = {"where": "split=test", "missing": "drop", "weight": "w", "by": "site", "cluster": "ward"}
    return old, new, {name: value for name, value in choices.items() if rng.random() < 0.4}


def is_wrong(row):
    return not row["correct"] if "correct" in row else row["y_pred"] != row["y_true"]


def count_with_python(models, options):
    """The expected result, or "repeats" if the ids are not unique."""
    excluded, kept, ids = Counter(), [], []
    for rows in zip(*models, strict=True):
        row = rows[0]
        if "where" in options and row["split"] != "test":
            excluded["filter"] += len(rows)
            continue
        ids.append(row["id"])
        if "weight" in options and not row["w"]:
            excluded["weight of 0"] += len(rows)
        elif row.get("y_true", "") is None:
            excluded["no truth"] += len(rows)
        elif "missing" in options and any(list(model_row.values())[-1] is None for model_row in rows):
            excluded["no prediction"] += len(rows)
        else:
            kept.append(rows[-1])
    if len(set(ids)) < len(ids) and "cluster" not in options:
        return "repeats"
    weights = [row["w"] if "weight" in options else 1 for row in kept]
    return {
        "items": len(kept),
        "wrong": sum(map(is_wrong, kept)),
        "error": round(
            sum(w for w, row in zip(weights, kept, strict=True) if is_wrong(row)) / sum(weights), 9
        ),
        "slices": Counter(row["site"] for row in kept) if "by" in options else {},
        "rows": {"read": sum(map(len, models)), "counted": len(kept) * len(models), "left_out": excluded},
    }


def count_with_relest(call, *inputs, **options):
    try:
        result = call(*inputs, **options).to_dict()
    except relest.InputError as error:
        assert "repeats" in error.cause
        return "repeats"
    last = result["models"][-1] if "models" in result else result | {"error": result["metrics"]["error"]}
    return {
        "items": last["items"],
        "wrong": last["wrong"],
        "error": round(last["error"]["value"], 9),
        "slices": {entry["value"]: entry["items"] for entry in result["slices"]},
        "rows": result["rows"],
    }


def build_frame(rows):
    return pd.DataFrame(rows).convert_dtypes()


def write_mixed_shards(rows, path):
    path.mkdir()
    build_frame(rows[:15]).to_csv(path / "a.csv", index=False)
    build_frame(rows[15:30]).to_parquet(path / "b.parquet")
    (path / "c.jsonl").write_text("\n".join(map(json.dumps, rows[30:])))


WRITERS = {
    "a.csv": lambda rows, path: build_frame(rows).to_csv(path, index=False),
    "a.tsv.gz": lambda rows, path: build_frame(rows).to_csv(path, sep="\t"),
    "semicolons.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep=";", decimal=",", index=False),
    "a.jsonl": lambda rows, path: path.write_text("\n".join(map(json.dumps, rows))),
    "a.json": lambda rows, path: path.write_text(json.dumps(rows, indent=1)),
    "nested.json": lambda rows, path: path.write_text(json.dumps({"run": {"rows": rows}})),
    "columns.json": lambda rows, path: path.write_text(
        json.dumps({key: [row[key] for row in rows] for key in rows[0]})
    ),
    "a.parquet": lambda rows, path: build_frame(rows).to_parquet(path),
    "a.xlsx": lambda rows, path: build_frame(rows).astype({"id": str}).to_excel(path, index=False),
    "directory": write_mixed_shards,
}


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("is_large", [False, True])
def test_every_file_format_matches_the_reference_count(tmp_path, request, seed, is_large):
    if is_large:
        request.getfixturevalue("force_large_input_mode")
    old, new, options = generate_case(seed + 100 * is_large)
    for index, (name, write_file) in enumerate(WRITERS.items()):
        write_file(new, tmp_path / name)
        assert count_with_relest(relest.metrics, tmp_path / name, **options) == count_with_python(
            [new], options
        ), name
        if index % 3 == seed % 3:
            write_file(old, tmp_path / f"old {name}")
            paired = count_with_relest(
                relest.compare, tmp_path / f"old {name}", tmp_path / "a.csv", **options
            )
            assert paired == count_with_python([old, new], options), name


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", FRAME_TYPES)
def test_every_frame_type_matches_the_reference_count(name, seed):
    old, new, options = generate_case(seed)
    convert, is_lazy = CONVERTERS[name], name in ("lazy polars", "duckdb", *DISTRIBUTED_CONVERTERS)
    assert count_with_relest(relest.metrics, convert(build_frame(new)), **options) == count_with_python(
        [new], options
    )
    if not (is_lazy and "cluster" in options and len(new) > 40):  # lazy frames cannot pair trials
        paired = count_with_relest(
            relest.compare, convert(build_frame(old)), convert(build_frame(new)), **options
        )
        assert paired == count_with_python([old, new], options)


@pytest.mark.parametrize("seed", range(14))
def test_arrays_and_cli_match_the_reference_count(shell, seed):
    _, rows, options = generate_case(seed)
    options.pop("where", None)
    expected, columns = (
        count_with_python([rows], options),
        {key: [row[key] for row in rows] for key in rows[0]},
    )
    arrays_by_position = (
        [columns["correct"]] if "correct" in columns else [columns["y_true"], columns["y_pred"]]
    )
    arrays = {name: columns.get(value, value) for name, value in options.items()}
    assert count_with_relest(relest.metrics, *arrays_by_position, id=columns["id"], **arrays) == expected
    build_frame(rows).to_csv("a.csv", index=False)
    result = shell.run(
        "metrics a.csv --json " + " ".join(f"--{name} {value}" for name, value in options.items())
    )
    assert (
        "repeats" in result.stderr
        if expected == "repeats"
        else json.loads(result.stdout)["rows"] == expected["rows"]
    )


@given(
    seed=st.integers(0, 10**6),
    classes=st.integers(2, 3),
    metric=st.sampled_from(["error", "recall[0]", "specificity[0]"]),
    blanked=st.sampled_from(["no baseline", "new", "old"]),
)
def test_missing_prediction_never_moves_a_bound_towards_passing(seed, classes, metric, blanked):
    """A rule passes when its bound clears its limit, so the bound must never move towards passing."""
    rng = random.Random(seed)
    truth = [item % classes for item in range(30)]
    models = {
        name: [label if rng.random() < 0.7 else rng.randrange(classes) for label in truth]
        for name in ("old", "new")
    }

    def compute_worst_bound():
        rule = {"require": f"{metric} {'<=' if metric == 'error' else '>='} 0.5"}
        rule_options = rule if blanked == "no baseline" else {"baseline": models["old"], "metric": metric}
        result = relest.gate(truth, models["new"], **rule_options)
        assert result.rows.read == result.rows.counted + sum(result.rows.left_out.values()) == 30
        return result.rules[0].upper if metric == "error" else -result.rules[0].lower

    bounds = [compute_worst_bound()]
    for item in rng.sample(range(30), 3):
        models["old" if blanked == "old" else "new"][item] = None
        bounds.append(compute_worst_bound())
    assert bounds == pytest.approx(sorted(bounds), abs=1e-9)
