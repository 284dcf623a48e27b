import json
from unittest.mock import Mock

import pytest

import relest
from relest.cli.main import main
from tests.helpers import SAMPLES, replace_notes_with_count

OLD, NEW = SAMPLES / "digits_old.csv", SAMPLES / "digits_new.csv"


@pytest.mark.parametrize(
    ("counts", "exit_code"),
    [("59 --wrong 0", 0), ("87 --wrong 13", 1), ("58 --wrong 0", 3), ("-1 --wrong 0", 2)],
)
def test_gate_exit_code_matches_verdict(cli, counts, exit_code):
    assert cli(f"gate --max-error 5% --correct {counts}").exit_code == exit_code


def test_internal_error_and_interrupt_have_distinct_exit_codes(cli, monkeypatch):
    for error, exit_code in ((ZeroDivisionError, 70), (KeyboardInterrupt, 130)):
        monkeypatch.setattr("relest.plan", Mock(side_effect=error))
        assert cli("plan --max-error 5%").exit_code == exit_code


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        ("estimate --counts a=1,b=2 --counts c=3", lambda: relest.estimate(counts={"a": 1, "b": 2, "c": 3})),
        (f"compare-losses {OLD} --loss linex:3", lambda: relest.compare_losses(OLD, loss="linex:3")),
        (f"metrics {OLD} --by ink --confidence 90%", lambda: relest.metrics(OLD, by="ink", confidence=0.9)),
        (f"compare {OLD} {NEW}", lambda: relest.compare(OLD, NEW)),
        (f"gate {NEW} --baseline {OLD} --margin 0", lambda: relest.gate(NEW, baseline=OLD)),
        ("plan --max-error 5% --allow 0", lambda: relest.plan(max_error=0.05)),
        (f"count {OLD} --by ink", lambda: relest.count(OLD, by="ink")),
    ],
)
def test_command_json_equals_library_result(cli, arguments, call):
    stdout = cli(f"{arguments} --json").stdout
    assert replace_notes_with_count(json.loads(stdout)) == replace_notes_with_count(call().to_dict())
    assert json.loads(stdout)["command"] == arguments.split()[0]


def test_json_has_documented_keys(cli):
    def run_json(arguments):
        return json.loads(cli(f"{arguments} --json").stdout)

    losses = run_json(f"compare-losses {OLD}")
    assert losses.keys() >= {
        "items",
        "wrong",
        "estimates",
        "credible",
        "confidence",
        "regions",
        "risk",
        "notes",
    }
    assert losses["regions"][0].keys() >= {"name", "count", "estimates", "credible"}
    assert not run_json("estimate --counts 1,2").keys() & {"wrong", "estimates", "credible", "confidence"}
    metrics = run_json(f"metrics {OLD} --by ink")
    assert metrics["classes"][0].keys() == {
        "label",
        "support",
        "precision",
        "recall",
        "f1",
        "specificity",
        "npv",
    }
    assert metrics["slices"][0].keys() >= {"by", "value", "items", "wrong", "error"}
    assert metrics["confusion"][0].keys() == {"truth", "pred", "items"}
    pair = run_json(f"compare {OLD} {NEW}")["pairs"][0]
    assert pair.keys() >= {
        "a",
        "b",
        "only_a_wrong",
        "only_b_wrong",
        "difference",
        "p_value",
        "p_adjusted",
        "prob_b_better",
    }
    rule = run_json(f"gate {OLD} --max-error 9%")["rules"][0]
    assert rule.keys() >= {"rule", "value", "lower", "upper", "verdict", "items_needed"}
    assert run_json("plan --max-error 5%").items() >= {"items": 59, "allowed_wrong": 0, "power": None}.items()


def test_count_output_can_be_piped_to_estimate(cli):
    counts = cli("count", stdin=OLD.read_bytes())
    assert counts.stdout.startswith("y_true,y_pred,n_items\n")
    assert "Columns:" in counts.stderr
    assert cli("estimate -", stdin=counts.stdout).stdout.startswith("33 wrong of 899")


def test_output_format_is_inferred_from_extension(cli, tmp_path):
    names = ["a.json", "a.md", "a.xml", "a.html", "a.csv", "a.txt"]
    process = cli(
        "gate --correct 5 --wrong 0 --max-error 5%", *(f"--output={tmp_path / name}" for name in names)
    )
    assert [(tmp_path / name).read_text()[:3] for name in names] == [
        "{\n ",
        "## ",
        "<?x",
        "<!D",
        "rul",
        "0 w",
    ]
    assert (process.exit_code, process.stdout) == (3, (tmp_path / "a.txt").read_text())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("estimate nil.csv", "No such file"),
        ("estimate {input} --pred nil", "Unknown pred"),
        ("estimate {input} --pred a --pred b", "Only `compare`"),
        ("estimate {input} --correct 1 --wrong 1", "not both"),
        ("estimate {input} --output {input}", "overwrite an input"),
        ("estimate {input} --output {directory}/nil/a.json", "does not exist"),
        ("estimate {input} --output {directory}/a.pdf", "Cannot infer the output format"),
        ("estimate {input} --output {directory}/a.xml", "requires `relest gate`"),
        ("estimate {input} --json --format csv", "contradict"),
        ("gate {input} --max-error 1% --max-error 90%", "only once"),
        ("compare {input}", "one model"),
        ("compare - -", "only once"),
    ],
)
def test_usage_error_writes_no_output(cli, write_file, tmp_path, arguments, cause):
    path, existing_output = write_file("correct / 1"), write_file("old", "existing.json")
    process = cli(arguments.format(input=path, directory=tmp_path), "--output", existing_output)
    assert (process.exit_code, process.stdout) == (2, "")
    assert cause in process.stderr
    assert len(list(tmp_path.iterdir())) == 2
    if arguments.startswith("gate"):
        assert json.loads(existing_output.read_text())["verdict"] == "error"
    else:
        assert existing_output.read_text() == "old"


@pytest.mark.parametrize("name", main.commands)
def test_command_help_has_examples(cli, name):
    assert f"Examples:\n    relest {name} " in cli(f"{name} --help").stdout


def test_long_table_is_truncated_unless_all_is_passed(cli):
    counts = ",".join(f"r{index}={index}" for index in range(400))
    truncated, complete = (cli(f"estimate --counts {counts} {flag}").stdout for flag in ("", "--all"))
    assert ("--all" in truncated, "r399" in truncated, "r389" in truncated) == (True, True, False)
    assert all(f"r{index} " in complete for index in range(400))
