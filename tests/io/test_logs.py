"""The logs of evaluation tools, checked against the results that each tool printed."""

import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from pytest import approx

from relest.io.formats import registry
from relest.io.formats.base import LogMetadata
from relest.io.formats.evaluation_log import ParsedLog, create_log_format
from tests.helpers import ROOT

FILTERS = "--where filter=strict --where filter=none"


@pytest.fixture(autouse=True)
def copy_logs(shell):
    shutil.copytree(ROOT / "tests/logs", ".", dirs_exist_ok=True)


def load_log(name):
    return json.loads(gzip.decompress(Path(name).read_bytes()))


@pytest.mark.parametrize(
    ("arguments", "expected_counts"),
    [
        ("old.eval", (20, 60)),  # the failed call counts as wrong
        ("three_epochs.json.gz", (14, 90)),
        ("promptfoo_old.json.gz", (5, 30)),
        ("promptfoo_old.json.gz --missing drop", (4, 29)),
        ("promptfoo_new.jsonl.gz", (4, 30)),
        ("deepeval.json.gz", (7, 30)),
        ("deepeval.json.gz --outcome 'exact match'", (7, 30)),
        (f"lm_eval_old {FILTERS}", (39, 56)),
        ("lm_eval_old --where task=quiz_words --outcome acc_norm", (2, 6)),
        ("lm_eval_old --where filter=upper --truth target --pred filtered_resps.0 --labels exact", (24, 30)),
    ],
)
def test_counts_match_the_tool(shell, arguments, expected_counts):
    assert shell.get_counts(arguments) == expected_counts


@pytest.mark.parametrize(
    ("arguments", "accuracy"),
    [
        ("old.eval --missing drop", 0.6833),
        ("old.eval --missing drop --outcome graded", 0.7083),
        ("new.eval --outcome graded", 0.8667),
        ("dict_scores.eval", 0.34375),
        ("dict_scores.eval --outcome b", 0.5),
    ],
)
def test_inspect_averages_epochs_within_each_item(shell, arguments, accuracy):
    assert shell.run_json(f"estimate {arguments}")["error"] == approx(1 - accuracy, abs=1e-4)


def test_epochs_are_clustered_and_the_scorer_is_reported(shell):
    result = shell.run_json("estimate new.eval")
    assert (result["clusters"], result["columns"]["outcome"]) == (30, "match")


def test_each_provider_and_prompt_is_a_separate_model(shell):
    shell.assert_rejected("estimate promptfoo_grid.json.gz", "compare", expected_counts=(10, 90))
    models = shell.run_json("compare promptfoo_grid.json.gz")["models"]
    assert sorted(model["wrong"] for model in models) == [10, 14, 20, 23]
    assert {model["name"] for model in models} == {
        f"{provider} / {prompt}" for provider in ("old", "new") for prompt in ("plain", "cot")
    }


@pytest.mark.parametrize("has_repeat_ids", [True, False])
@pytest.mark.parametrize("sort_keys", [True, False])
def test_repeats_are_not_independent_items(shell, has_repeat_ids, sort_keys):
    document = load_log("promptfoo_grid.json.gz")
    for row in document["results"]["results"] if not has_repeat_ids else ():  # as older versions save it
        del row["repeatGroupId"], row["repeatIndex"]
    shell.write_lines("grid.json", json.dumps(document, sort_keys=sort_keys))
    records = "--records results.results" if sort_keys else ""
    result = shell.run_json(
        f"estimate grid.json {records} --where provider.label=old --where prompt.label=plain"
    )
    assert (result["items"], result["clusters"]) == (90, 30)


@pytest.mark.parametrize(
    ("pair", "wrong"),
    [
        ("promptfoo_old.json.gz promptfoo_new.jsonl.gz", [5, 4]),
        (f"lm_eval_old lm_eval_new {FILTERS}", [39, 35]),
    ],
)
def test_runs_are_paired_by_item(shell, pair, wrong):
    models = shell.run_json(f"compare {pair}")["models"]
    assert [model["wrong"] for model in models] == wrong


def test_zip_and_json_inspect_logs_are_paired(shell):
    assert shell.run_json("compare old.eval three_epochs.json.gz --common")["models"][0]["items"] == 60


def test_runs_with_different_inputs_are_not_paired(shell):
    document = load_log("deepeval.json.gz")
    document["testCases"][3]["input"] = "Another question?"
    shell.write_lines("other.json", json.dumps({"testRunData": document}))
    shell.assert_rejected("compare deepeval.json.gz other.json", "test_case_3", expected_counts=(6, 29))


@pytest.mark.parametrize("extra_arguments", ["", "--cluster doc_id", "--id none"])
def test_filters_are_not_pooled(shell, extra_arguments):
    shell.assert_rejected(f"estimate lm_eval_old {extra_arguments}", "filter", expected_counts=(39, 56))


def test_two_runs_in_one_directory_are_not_pooled(shell):
    shutil.copytree("lm_eval_new", "lm_eval_old", dirs_exist_ok=True)
    shell.assert_rejected(f"estimate lm_eval_old {FILTERS} --id none", "models", expected_counts=(39, 56))


def test_tasks_and_metadata_are_slices(shell):
    assert sorted(
        row["wrong"] for row in shell.run_json(f"metrics lm_eval_old {FILTERS} --by task")["slices"]
    ) == [
        3,
        7,
        9,
        20,
    ]
    for log in ("new.eval", "promptfoo_old.json.gz"):
        assert "geo" in {row["value"] for row in shell.run_json(f"metrics {log} --by topic")["slices"]}


def test_missing_metric_error_lists_the_metrics_of_the_task(shell):
    shell.assert_rejected(f"estimate lm_eval_old {FILTERS} --outcome acc", "quiz_gen has exact_match")


def test_lm_eval_accepts_custom_and_list_valued_metrics(shell):
    def build_row(doc_id, verdicts):
        scores = {"perplexity": -3.2, "inst_level": verdicts, "prompt_level": all(verdicts)}
        return json.dumps(
            {"doc_id": doc_id, "doc": {}, "filtered_resps": [], "metrics": list(scores), **scores}
        )

    shell.write_lines("a.jsonl", build_row(0, [True, False]), build_row(1, [True]))
    assert shell.run_json("estimate a.jsonl")["error"] == approx(1 / 3)
    assert shell.run_json("estimate a.jsonl --outcome prompt_level")["error"] == 0.5


def test_unfinished_run_is_rejected(shell):
    inspect, promptfoo, deepeval = map(
        load_log, ("three_epochs.json.gz", "promptfoo_old.json.gz", "deepeval.json.gz")
    )
    shell.write_lines("cancelled.json", json.dumps(inspect | {"status": "cancelled"}))
    shell.write_lines("drained.json", json.dumps(inspect | {"samples": inspect["samples"][:50]}))
    with zipfile.ZipFile("running.eval", "w") as archive:
        archive.writestr("_journal/start.json", "{}")
    del promptfoo["results"]["results"][20:], deepeval["testPassed"], deepeval["testFailed"]
    shell.write_lines("promptfoo.json", json.dumps(promptfoo))
    shell.write_lines("deepeval.json", json.dumps(deepeval))
    next(Path("lm_eval_old").glob("*geo*")).unlink()
    truncated = next(Path("lm_eval_new").glob("*geo*"))
    shell.write_lines(truncated, *truncated.read_text().splitlines()[:5])
    for log in (
        "cancelled.json",
        "drained.json",
        "running.eval",
        "promptfoo.json",
        "deepeval.json",
        "lm_eval_old",
        truncated,
    ):
        shell.assert_rejected(f"estimate {log} --missing drop", "unfinished")


@pytest.mark.parametrize(
    "name", ["old.eval", "three_epochs.json.gz", "promptfoo_old.json.gz", "deepeval.json.gz"]
)
def test_truncated_log_is_rejected(shell, name):
    content = Path(name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    Path("truncated").write_bytes(content[: len(content) // 2])
    assert shell.run("estimate truncated").exit_code == 2


def write_inspect_variant(name, modify_log):
    log = load_log("three_epochs.json.gz")
    modify_log(log)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(log))


def test_baseline_must_match_in_scorer_task_and_trial_count(shell):
    def add_easy_scorer(log):
        log["results"] = {"scores": [{"name": "easy", "scorer": "easy"}]}
        for sample in log["samples"]:
            sample["scores"]["easy"] = {"value": "C"}

    def drop_last_epoch(log):
        log.update(
            results={}, total_samples=60, samples=[sample for sample in log["samples"] if sample["epoch"] < 3]
        )

    write_inspect_variant("easy.json", add_easy_scorer)
    write_inspect_variant("other.json", lambda log: log["eval"].update(task="geography"))
    write_inspect_variant("short.json", drop_last_epoch)
    shell.assert_rejected(
        "gate easy.json --baseline three_epochs.json.gz", "different scorers", expected_counts=(14, 90)
    )
    shell.assert_rejected(
        "gate other.json --baseline three_epochs.json.gz", "different tasks", expected_counts=(14, 90)
    )
    shell.assert_rejected(
        "gate short.json --baseline three_epochs.json.gz",
        "number of trials",
        expected_counts=shell.get_counts("short.json"),
    )


def test_directory_may_contain_only_one_run_per_task(shell):
    write_inspect_variant("set/a.json", lambda log: None)
    write_inspect_variant("set/b.json", lambda log: log["eval"].update(task="geography"))
    for name in (".eval-set-id", "eval-set.json", "logs.json"):
        shell.write_lines(f"set/{name}", "{}")
    assert shell.get_counts("set") == (28, 180)
    write_inspect_variant("set/b.json", lambda log: log["eval"].update(created="later"))
    shell.assert_rejected("estimate set", "2 runs")
    assert shell.run_json("estimate set --cluster id")["trials"] == 6


def test_new_log_format_needs_only_a_parser_and_a_registry_entry(shell, monkeypatch):
    def parse_log(file, context):
        with file.open_text(context.options) as stream:
            rows = [line.split() for line in stream][1:]
        records = [{"id": row[0], "passed": row[1] == "ok"} for row in rows]
        return ParsedLog(records, LogMetadata("passed"), "a toy log")

    toy_format = create_log_format("toy", lambda file, context: file.head_bytes.startswith(b"TOY"), parse_log)
    monkeypatch.setattr(registry, "FORMATS", [toy_format, *registry.FORMATS])
    shell.write_lines("valid.log", "TOY", "a ok", "b fail", "c ok")
    shell.write_lines("malformed.log", "TOY", "a")
    shell.write_lines("empty.log", "TOY")
    assert shell.get_counts("valid.log --encoding utf-8") == (1, 3)
    shell.assert_rejected("estimate malformed.log", "log of toy")
    shell.assert_rejected("estimate empty.log", "no samples")
