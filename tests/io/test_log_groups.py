"""A log whose headline is the unweighted mean over groups or tasks."""

import pytest
from pytest import approx

from tests.io.log_builders import build_metric, build_sample, write_inspect, write_lm_eval


def write_grouped_inspect(name, mode, value):
    samples = [build_sample(i, "CI"[i >= 30], metadata={"field": "ab"[i >= 30]}) for i in range(40)]
    params = {
        "metric": {"type": "metric", "name": "accuracy", "params": {}},
        "group_key": "field",
        "all": mode,
    }
    entries = [build_metric(label, score, **params) for label, score in (("a", 1), ("b", 0), ("all", value))]
    write_inspect(name, samples, entries[0] | entries[1] | entries[2])


@pytest.mark.parametrize(("mode", "accuracy"), [("groups", 0.5), ("samples", 0.75)])
def test_inspect_grouped_metric(shell, mode, accuracy):
    write_grouped_inspect("log.json", mode, accuracy)
    assert shell.run_json("estimate log.json")["error"] == approx(1 - accuracy)
    assert shell.run_json("metrics log.json")["metrics"]["accuracy"]["value"] == approx(accuracy)
    assert shell.run_json("gate log.json --max-error 40%")["rules"][0]["value"] == approx(1 - accuracy)


def test_counts_table_must_keep_the_groups_apart(shell):
    write_grouped_inspect("log.json", "groups", 0.5)
    shell.assert_rejected("count log.json", "unweighted mean")
    assert shell.run("count log.json --by field").exit_code == 0


def write_grouped_run(accuracy):
    rows = {"a": [1] * 20, "b": [0] * 10, "c": [0, 1] * 2}
    results = {task: {"acc,none": sum(scores) / len(scores)} for task, scores in rows.items()}
    write_lm_eval(
        "run",
        {task: [{"acc": score} for score in scores] for task, scores in rows.items()},
        results=results | {"suite": {"acc,none": accuracy}},
        group_subtasks={"suite": ["pair", "c"], "pair": ["a", "b"]},
        **{"n-samples": {task: {"effective": len(scores)} for task, scores in rows.items()}},
    )


@pytest.mark.parametrize(
    "accuracy", [22 / 34, (1 + 0 + 1 / 2) / 3, (20 / 30 + 1 / 2) / 2], ids=["items", "tasks", "subgroups"]
)
def test_lm_eval_group_weighting_is_recovered(shell, accuracy):
    write_grouped_run(accuracy)
    assert shell.run_json("estimate run")["error"] == approx(1 - accuracy)


def test_unknown_lm_eval_group_weighting_is_rejected(shell):
    write_grouped_run(0.9)
    shell.assert_rejected("estimate run", "no mean over", expected_counts=(12, 34))
