"""A log's result agrees with what its tool declares, and its items pair by content."""

import json
import zipfile
from pathlib import Path

import pytest
from pytest import approx

from tests.io.log_builders import (
    TIMESTAMP,
    build_metric,
    build_promptfoo_row,
    build_sample,
    write_deepeval,
    write_inspect,
    write_json,
    write_lm_eval,
    write_promptfoo,
)


def get_error(shell, arguments):
    return shell.run_json(f"estimate {arguments}")["error"]


def get_changes(shell, arguments=""):
    change = shell.run_json(f"gate new.json --baseline old.json {arguments}")["baseline"]
    return change["worse"], change["better"]


class TestInspect:
    def test_mean_that_differs_from_the_summary_is_rejected(self, shell):
        write_inspect("log.json", [build_sample(i, "C") for i in range(9)], build_metric("accuracy", 0.8))
        for options in ("", "--outcome judge"):
            shell.assert_rejected(f"estimate log.json {options}", "disagrees with its own summary")

    def test_custom_metric_needs_an_explicit_outcome(self, shell):
        write_inspect("log.json", [build_sample(i, "C") for i in range(9)], build_metric("kappa", 0.8))
        shell.assert_rejected("estimate log.json", "kappa", expected_counts=(0, 9))

    @pytest.mark.parametrize("prefix", ["", "long text " * 50])
    @pytest.mark.parametrize("epoch_count", [1, 2])
    def test_declared_cluster_is_applied(self, shell, prefix, epoch_count):
        samples = [
            build_sample(i, "IC"[i >= 5], epoch=epoch + 1, metadata={"story": f"{prefix}{i // 5}"})
            for i in range(40)
            for epoch in range(epoch_count)
        ]
        metrics = build_metric("accuracy", 0.875) | build_metric("stderr", 0.1, cluster="story")
        write_inspect("log.json", samples, metrics)
        result = shell.run_json("estimate log.json")
        assert (result["clusters"], result["error"]) == (8, 0.125)
        shell.assert_rejected("metrics log.json --metric pass@2", "declares clusters")

    @pytest.mark.parametrize(
        ("reducer", "accuracy"),
        [
            ("mean", 1 / 2),
            ("max", 3 / 4),
            ("min", 1 / 4),
            ("median", 1 / 2),
            ("mode", 1 / 2),
            ("majority", 1 / 2),
            ("at_least_3", 1 / 4),
            ("pass_at_2", (0 + 2 / 3 + 1 + 1) / 4),
            ("pass_k_2", (0 + 0 + 1 / 3 + 1) / 4),
        ],
    )
    def test_declared_reducer_is_applied(self, shell, reducer, accuracy):
        samples = [build_sample(i, "IC"[epoch <= i], epoch=epoch) for i in range(4) for epoch in (1, 2, 3)]
        write_inspect("log.json", samples, build_metric("accuracy", accuracy), reducer)
        assert get_error(shell, "log.json") == approx(1 - accuracy)
        assert get_error(shell, "log.json --cluster id") == approx(1 / 2)

    def test_unscored_epoch_does_not_help_a_reducer(self, shell):
        samples = [build_sample(1, "C"), build_sample(1, None, epoch=2)]
        write_inspect("log.json", samples, build_metric("accuracy", 1), "min")
        assert shell.get_counts("log.json") == (1, 1)
        assert shell.get_counts("log.json --missing drop") == (0, 1)

    def test_reduced_scores_are_not_taken_for_single_trials(self, shell):
        samples = [build_sample(i, "IC"[epoch == 1], epoch=epoch) for i in range(4) for epoch in (1, 2)]
        write_inspect("best.json", samples, reducer="max")
        write_inspect("worst.json", samples, reducer="min")
        for arguments in ("--baseline worst.json", "--require 'pass@1 >= 0.4'"):
            shell.assert_rejected(f"gate best.json {arguments}", "'max' of 2", expected_counts=(4, 8))

    def test_custom_reducer_is_rejected(self, shell):
        samples = [build_sample(i, "C", epoch=epoch) for i in range(4) for epoch in (1, 2)]
        write_inspect("log.json", samples, reducer="best_effort")
        shell.assert_rejected("estimate log.json", "best_effort", expected_counts=(0, 8))

    def test_limited_run_states_the_dataset_size(self, shell):
        write_inspect("log.json", [build_sample(i, "C") for i in range(9)], dataset_size=512)
        assert "9 of the 512" in " ".join(shell.run_json("estimate log.json")["notes"])

    def test_manifests_are_skipped(self, shell):
        write_inspect("logs/run.json", [build_sample(1, "C")])
        write_json("logs/listing.json", {"run.json": {"version": 2, "status": "success"}})
        write_json("logs/eval-set.json", {"eval_set_id": "a", "tasks": []})
        assert shell.get_counts("logs") == (0, 1)

    def test_gate_is_rejected_if_an_unselected_scorer_breaks_the_rule(self, shell):
        write_inspect("log.json", [build_sample(i, {"judge": "C", "strict": "CI"[i % 2]}) for i in range(90)])
        shell.assert_rejected("gate log.json --max-error 5%", "'strict'", expected_counts=(45, 90))
        assert shell.run("gate log.json --max-error 5% --outcome judge").exit_code == 0
        assert shell.run("gate log.json --max-error 70%").exit_code == 0


class TestLmEval:
    def test_results_file_may_have_a_custom_name(self, shell):
        rows = [{"toxicity": 1, "acc": i % 2} for i in range(4)]
        write_lm_eval("run", {"chat": rows}, "weekly", higher_is_better={"chat": {"toxicity": False}})
        assert shell.get_counts("run") == shell.get_counts(f"run/samples_chat_{TIMESTAMP}.jsonl") == (2, 4)

    def test_mean_that_differs_from_the_summary_is_rejected(self, shell):
        write_lm_eval("run", {"quiz": [{"acc": 1}] * 4}, results={"quiz": {"acc,none": 0.75}})
        shell.assert_rejected("estimate run", "disagrees with its own summary")

    def test_instruction_verdicts_are_pooled(self, shell):
        rows = [{"inst": [True]}] * 6 + [{"inst": [False, False, True]}] * 2
        write_lm_eval("run", {"follow": rows}, results={"follow": {"inst,none": 8 / 12}})
        assert get_error(shell, "run") == approx(4 / 12)

    @pytest.mark.parametrize("results", [{}, {"sums": {"em,strict": 0.2, "em,flexible": 0.8}}])
    def test_unlabelled_filters_are_not_pooled(self, shell, results):
        rows = [{"doc_id": i, "doc": {}, "em": i < count} for count in (2, 8) for i in range(10)]
        write_lm_eval("run", {"sums": rows}, results=results)
        shell.assert_rejected("estimate run", "flexible" if results else "filter", expected_counts=(8, 10))

    def test_task_without_a_usable_metric_can_be_excluded(self, shell):
        write_lm_eval("run", {"quiz": [{"acc": 0}, {"acc": 1}], "books": [{"perplexity": -2.0}]})
        assert shell.get_counts("run --where task=quiz") == (1, 2)
        shell.assert_rejected("estimate run", "no metric")
        shell.assert_rejected("estimate run --where task=books", "no score")

    def test_metric_may_first_appear_after_the_sampled_records(self, shell):
        write_lm_eval("run", {"quiz": [{"acc": 1}] * 1100 + [{"acc": 1, "late": 1}] * 5})
        assert shell.get_counts("run --outcome late --missing drop") == (0, 5)

    def test_limited_run_states_the_dataset_size(self, shell):
        sizes = {"n-samples": {"quiz": {"original": 512, "effective": 4}}}
        write_lm_eval("run", {"quiz": [{"acc": 1}] * 4}, **sizes)
        assert "4 of the 512" in " ".join(shell.run_json("estimate run")["notes"])


class TestPromptfoo:
    @pytest.mark.parametrize("fields", [{}, {"runtimeOptions": {"repeat": 3}}])
    def test_repeats_do_not_mask_an_unfinished_run(self, shell, fields):
        tests = [{"vars": {"q": i}} for i in range(5)]
        write_promptfoo(
            "out.json", [build_promptfoo_row(i, tests[i // 3]) for i in range(9)], tests, **fields
        )
        shell.assert_rejected("estimate out.json", "unfinished")

    def test_variable_expansion_does_not_mask_an_unfinished_run(self, shell):
        tests = [{"vars": {"q": i, "language": ["de", "fr", "it"]}} for i in range(2)]
        rows = [build_promptfoo_row(i, {"vars": {"q": i // 3, "language": str(i % 3)}}) for i in range(6)]
        write_promptfoo("out.json", rows[:4], tests)
        shell.assert_rejected("estimate out.json", "4 of 6")
        for complete_rows in (rows, list(map(build_promptfoo_row, range(2), tests))):
            write_promptfoo("out.json", complete_rows, tests)
            assert shell.get_counts("out.json") == (0, len(complete_rows))

    def test_tests_that_differ_in_any_field_are_distinct(self, shell):
        write_promptfoo("out.json", [build_promptfoo_row(i, {"providerOutput": str(i)}) for i in range(5)])
        assert shell.run_json("estimate out.json").get("clusters") is None

    def test_totals_may_precede_comparison_assertions(self, shell):
        row = build_promptfoo_row(0, {"assert": [{"type": "select-best"}]}, success=False)
        write_promptfoo("out.json", [row], stats={"successes": 1})
        assert shell.get_counts("out.json") == (1, 1)

    def test_successes_must_match_the_totals(self, shell):
        rows = [build_promptfoo_row(i, {"vars": {"q": i}}) for i in range(5)]
        write_promptfoo("out.json", rows, stats={"successes": 3, "failures": 2})
        shell.assert_rejected("estimate out.json", "disagrees with its own summary")

    @pytest.mark.parametrize(("score", "grading"), [(1, {}), (0.5, {"namedScoreWeights": {"tone": 2}})])
    def test_named_score_is_the_mean_of_its_assertions(self, shell, score, grading):
        components = [{"score": value, "assertion": {"metric": "tone"}} for value in (1, 0)]
        grading = {"componentResults": components, **grading}
        row = build_promptfoo_row(0, {}, namedScores={"tone": score}, gradingResult=grading)
        write_promptfoo("out.json", [row])
        assert get_error(shell, "out.json --outcome tone") == 0.5


class TestDeepeval:
    def test_cases_that_share_a_name_are_distinct_items(self, shell):
        write_deepeval("run.json", [("test_a", "x", True, [])] + [("test_b", i, False, []) for i in "pqr"])
        result = shell.run_json("estimate run.json")
        assert (result["error"], result.get("clusters")) == (0.75, None)

    def test_repeats_are_clustered_and_pooled(self, shell):
        write_deepeval("run.json", [(f"test_case_{i}", text, i > 2, []) for i, text in enumerate("aaab")])
        result = shell.run_json("estimate run.json")
        assert (result["error"], result["clusters"]) == (0.75, 2)

    def test_failure_is_not_missing_if_another_metric_has_an_error(self, shell):
        error, failure = {"name": "A", "success": False, "error": "timeout"}, {"name": "B", "success": False}
        cases = [("a", "a", False, [error, failure]), ("b", "b", False, [error]), ("c", "c", True, [])]
        write_deepeval("run.json", cases)
        assert shell.get_counts("run.json --missing drop") == (1, 2)

    def test_passes_must_match_the_totals(self, shell):
        write_deepeval("run.json", [("a", "a", True, [])], passed_count=0)
        shell.assert_rejected("estimate run.json", "disagrees with its own summary")


def write_questions(tool, name, questions):
    """Number `questions` by position. One that starts with "hard" fails."""
    items = [(index, text, not text.startswith("hard")) for index, text in enumerate(questions)]
    if tool == "inspect":
        write_inspect(name, [build_sample(i, int(passed), input=text) for i, text, passed in items])
    elif tool == "promptfoo":
        write_promptfoo(name, [build_promptfoo_row(i, {"vars": {"q": q}}, passed) for i, q, passed in items])
    elif tool == "deepeval":
        write_deepeval(name, [(f"test_case_{i}", text, passed, []) for i, text, passed in items])
    else:
        rows = ({"doc_id": i, "doc": {"q": q}, "filtered_resps": [], "acc": passed} for i, q, passed in items)
        write_json(name, *rows)


@pytest.mark.parametrize("tool", ["inspect", "promptfoo", "deepeval", "lm_eval"])
class TestContentIdentity:
    questions = tuple(f"{('easy', 'hard')[index % 2]} {index}" for index in range(12))

    def test_inserted_item_does_not_shift_the_pairs(self, shell, tool):
        write_questions(tool, "old.json", self.questions)
        write_questions(tool, "new.json", ["inserted", *self.questions])
        assert shell.run("gate new.json --baseline old.json").exit_code == 2
        assert get_changes(shell, "--common") == (0, 0)

    def test_reordered_items_are_paired(self, shell, tool):
        write_questions(tool, "old.json", self.questions)
        write_questions(tool, "new.json", self.questions[::-1])
        assert get_changes(shell) == (0, 0)

    def test_different_items_are_not_paired(self, shell, tool):
        write_questions(tool, "old.json", self.questions)
        write_questions(tool, "new.json", [f"other {text}" for text in self.questions])
        for options in ("", "--common"):
            assert shell.run(f"gate new.json --baseline old.json {options}").exit_code == 2


def test_explicit_id_pairs_reworded_items(shell):
    write_questions("inspect", "old.json", ["hard a", "b"])
    write_questions("inspect", "new.json", ["please: a", "please: b"])
    assert get_changes(shell, "--id id") == (0, 1)


def build_choice_samples(choices, target):
    return [build_sample(index, "C", choices=choices, target=target) for index in range(5)]


def test_shuffled_choices_are_paired_but_a_changed_answer_is_not(shell):
    write_inspect("old.json", build_choice_samples(["x", "y"], "A"))
    write_inspect("new.json", build_choice_samples(["y", "x"], "B"))
    assert get_changes(shell) == (0, 0)
    write_inspect("new.json", build_choice_samples(["y", "x"], "A"))
    assert shell.run("gate new.json --baseline old.json").exit_code == 2


def test_shuffled_lm_eval_choices_are_paired(shell):
    for name, choices in (("old.json", ["x", "y"]), ("new.json", ["y", "x"])):
        gold = choices.index("x")
        row = {"doc_id": 0, "doc": {"choices": choices, "gold": gold}, "target": str(gold), "acc": 1}
        write_json(name, row | {"filtered_resps": []})
    assert get_changes(shell) == (0, 0)


def test_summaries_without_choices_pair_with_a_json_log(shell):
    write_inspect("new.json", build_choice_samples(["y", "x"], "B"))
    header = json.loads(Path("new.json").read_text())
    del header["samples"]
    samples = build_choice_samples(["x", "y"], "A")
    with zipfile.ZipFile("old.json", "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
            del sample["choices"]
        archive.writestr("summaries.json", json.dumps(samples))
    assert get_changes(shell) == (0, 0)
