"""The reports of SWE-bench, EvalPlus, BFCL and HELM, and JUnit XML."""

import shutil
import subprocess
import sys

import pytest
from pytest import approx

from tests.io.log_builders import write_json


def write_swebench(name, total, **ids):
    lists = {f"{status}_ids": [f"org__repo-{index}" for index in ids[status]] for status in ids}
    write_json(name, {"total_instances": total, "resolved_instances": len(ids["resolved"]), **lists})


class TestSweBench:
    def test_every_instance_of_the_dataset_counts(self, shell):
        ids = {"resolved": [0, 1], "unresolved": [2], "error": [3], "empty_patch": [4]}
        write_swebench("new.json", 8, **ids, incomplete=[5, 6, 7], submitted=range(5), completed=range(4))
        write_swebench("old.json", 8, **ids)  # as version 2.0 writes it
        for name in ("new.json", "old.json"):
            assert shell.get_counts(name) == (6, 8)
            assert shell.get_counts(f"{name} --where submitted=true") == (3, 5)

    def test_errors_do_not_help_a_gate(self, shell):
        write_swebench("errors.json", 90, resolved=range(60), error=range(60, 90))
        write_swebench("failures.json", 90, resolved=range(60), unresolved=range(60, 90))
        assert shell.run("gate errors.json --max-error 10%").exit_code == 1
        shell.assert_rejected("gate errors.json --max-error 10% --missing drop", "submitted=true")
        shutil.copy("failures.json", "baseline.json")
        assert shell.run("gate failures.json --baseline baseline.json --margin 10%").exit_code == 0
        assert shell.run("gate failures.json --baseline errors.json --margin 10%").exit_code == 3

    def test_lists_must_match_the_totals(self, shell):
        write_swebench("report.json", 2, resolved=range(3))
        shell.assert_rejected("estimate report.json", "disagrees with its own summary")

    def test_instance_reports_cannot_be_gated(self, shell):
        for index in range(3):
            write_json(f"{index}.json", {f"a-{index}": {"patch_exists": True, "resolved": index > 0}})
        assert shell.get_counts("0.json 1.json 2.json") == (1, 3)
        shell.assert_rejected("gate 1.json 2.json --max-error 90%", "whole run")

    def test_leaderboard_file_is_rejected(self, shell):
        write_json("results.json", {"no_generation": ["a"], "no_logs": ["b"], "resolved": ["c"]})
        shell.assert_rejected("estimate results.json", "number of instances")


class TestEvalPlus:
    @pytest.mark.parametrize("is_old_version", [True, False])
    def test_tasks_have_equal_weight_and_plus_requires_base(self, shell, is_old_version):
        tasks = {"T/0": [("pass", "pass"), ("pass", "timeout")], "T/1": [("fail", "pass")]}

        def build_task(task, samples):
            if not is_old_version:
                return [{"task_id": task, "base_status": base, "plus_status": plus} for base, plus in samples]
            base, plus = ([[s.replace("pass", "success"), []] for s in x] for x in zip(*samples, strict=True))
            return {"nfiles": len(samples), "base": base, "plus": plus}

        results = {task: build_task(task, samples) for task, samples in tasks.items()}
        write_json("results.json", {"date": "2026-01-01 00:00", "hash": "ab", "eval": results})
        assert shell.run_json("estimate results.json")["error"] == approx(0.75)
        assert shell.run_json("estimate results.json --outcome base_status")["error"] == approx(0.5)

    def test_unknown_status_is_rejected(self, shell):
        write_json("results.json", {"eval": {"T/0": [{"base_status": "Pass"}]}})
        shell.assert_rejected("estimate results.json", "'Pass'")

    def test_run_without_plus_tests(self, shell):
        write_json("results.json", {"eval": {"T/0": [{"base_status": "pass", "plus_status": None}]}})
        assert shell.get_counts("results.json") == (0, 1)


def test_records_grouped_by_id_are_one_table(shell):
    write_json("a.json", {f"q{index}": [{"correct": index % 4 > 0}] for index in range(20)} | {"last": []})
    assert shell.get_counts("a.json") == (6, 21)


def test_id_lists_and_constant_indices_are_not_suggested(shell):
    ids = [f"case-{index}" for index in range(20)]
    write_json("lists.json", {"sent": ids, "finished": ids, "solved": ids[:3]})
    write_json("index.json", [{"case": case, "replica": 0} for case in ids])
    assert shell.get_suggestions("estimate lists.json") == shell.get_suggestions("estimate index.json") == []


def write_bfcl(name, total, failures, listed_count=None):
    correct = total - len(failures)
    rows = [{"id": f"simple_{index}", "valid": False} for index in failures[:listed_count]]
    write_json(name, {"accuracy": correct / total, "correct_count": correct, "total_count": total}, *rows)


class TestBfcl:
    def test_categories_are_pooled(self, shell):
        write_bfcl("run/BFCL_v4_simple_score.json", 20, [3, 4])
        write_bfcl("run/BFCL_v4_parallel_score.json", 20, [])
        assert shell.get_counts("run") == (2, 40)

    def test_runs_are_paired_by_their_failures(self, shell):
        write_bfcl("old.json", 20, [3, 4, 5])
        write_bfcl("new.json", 20, [9, 5])
        change = shell.run_json("gate new.json --baseline old.json")["baseline"]
        assert (change["worse"], change["better"]) == (1, 2)

    def test_failures_must_match_the_totals(self, shell):
        write_bfcl("score.json", 20, [3, 4], listed_count=1)
        shell.assert_rejected("estimate score.json", "disagrees with its own summary")


class TestHelm:
    @pytest.fixture(autouse=True)
    def write_stats(self, shell):
        def build_entry(index, trial, metric, mean, split="test", **fields):
            stats = [{"name": {"name": metric, "split": split, **fields}, "count": 1, "mean": mean}]
            return {"instance_id": f"id{index}", "train_trial_index": trial, "stats": stats, **fields}

        entries = [build_entry(9, trial, "exact_match", 1.0, "valid") for trial in (0, 1)]
        for index in range(4):
            for trial in (0, 1):
                entries += [
                    build_entry(index, trial, "exact_match", 0.0, perturbation={"name": "typos"}),
                    build_entry(index, trial, "num_tokens", 50),
                    build_entry(index, trial, "exact_match", float(index > 0)),
                ]
        write_json("per_instance_stats.json", entries)

    def test_first_suggestions_select_the_unperturbed_test_split(self, shell):
        write_json("stats.json", [{"name": {"name": "exact_match", "split": "test"}, "mean": 0.75}])
        shell.assert_rejected("estimate per_instance_stats.json", "split", expected_counts=(2, 8))
        options = "--where split=test --where perturbation=original"
        assert shell.run_json(f"estimate per_instance_stats.json {options}")["clusters"] == 4

    def test_mean_must_match_the_summary(self, shell):
        write_json("stats.json", [{"name": {"name": "exact_match", "split": "test"}, "mean": 0.5}])
        shell.assert_rejected("estimate per_instance_stats.json", "disagrees with its own summary")


def write_junit(shell, attributes, *cases):
    lines = ['<?xml version="1.0"?>', f'<testsuites><testsuite name="s" {attributes}>', *cases]
    shell.write_lines("report.xml", *lines, "</testsuite></testsuites>")


class TestJunit:
    def test_skipped_cases_do_not_help_a_gate(self, shell):
        write_junit(
            shell,
            'tests="6" failures="1" errors="1" skipped="2"',
            '<testcase name="a"><system-out>failure</system-out></testcase><testcase name="b" status="run"/>',
            '<testcase name="c"><failure/></testcase><testcase name="d"><error/></testcase>',
            '<testcase name="e"><skipped/></testcase><testcase name="f" status="notrun"/>',
        )
        assert shell.get_counts("report.xml") == (4, 6)
        assert shell.get_counts("report.xml --where skipped=false") == (2, 4)
        shell.assert_rejected("gate report.xml --max-error 90% --missing drop", "skipped=false")

    def test_unlisted_passes_are_not_counted(self, shell):
        write_junit(shell, 'tests="9" failures="0"', '<testcase name="a"/>')
        result = shell.run_json("estimate report.xml")
        assert result["items"] == 1
        assert "declares 9 tests" in " ".join(result["notes"])

    def test_unlisted_failures_are_rejected(self, shell):
        write_junit(shell, 'tests="9" failures="1"', '<testcase name="a"/>')
        shell.assert_rejected("estimate report.xml", "disagrees with its own summary")

    def test_repeated_cases_are_clustered(self, shell):
        write_junit(shell, "", *(f'<testcase name="{name}"/>' for name in "aabbc"))
        assert shell.run_json("estimate report.xml")["clusters"] == 3

    def test_entities_and_truncation_are_rejected(self, shell):
        suite = '<testsuite><testcase name="&a;"/></testsuite>'
        shell.write_lines("entity.xml", '<!DOCTYPE testsuite [<!ENTITY a "b">]>', suite)
        shell.assert_rejected("estimate entity.xml", "entities")
        shell.write_lines("truncated.xml", '<testsuite><testcase name="a"/>')
        shell.assert_rejected("estimate truncated.xml", "not valid JUnit XML")


def test_registry_does_not_import_the_xml_parser():
    code = "import sys, relest.io.formats.registry; sys.exit('defusedxml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "content", ["<error/>", '<testcase name="module"><error message="collection failure"/></testcase>']
)
def test_junit_suite_that_failed_to_load_is_rejected(shell, content):
    shell.write_lines("report.xml", f'<testsuite name="s"><testcase name="a"/>{content}</testsuite>')
    shell.assert_rejected("gate report.xml --max-error 99%", "unfinished")


@pytest.mark.parametrize("parameter", ["", "x-"])
def test_junit_repeats_are_trials_of_one_test(shell, parameter):
    cases = (f'<testcase name="t{test}[{parameter}{step}-3]"/>' for test in range(20) for step in (1, 2, 3))
    shell.write_lines("report.xml", "<testsuite>", *cases, "</testsuite>")
    assert shell.run_json("estimate report.xml")["clusters"] == 20
