import json
import shutil
from pathlib import Path

import pytest

from relest.report.renderers import RENDERERS
from tests.helpers import SAMPLES

CONFIG = """
[tool.relest.gates.loose]
files = ["new.csv"]
baseline = "old.csv"
margin = "5%"
require = ["accuracy >= 0.9"]
[tool.relest.gates.strict]
files = "old.csv"
max-error = 0.01
[tool.relest.gates.small]
correct = 10
wrong = 0
max-error = "5%"
"""


@pytest.fixture(autouse=True)
def config_path(tmp_path, monkeypatch):
    shutil.copy(SAMPLES / "digits_old.csv", tmp_path / "old.csv")
    shutil.copy(SAMPLES / "digits_new.csv", tmp_path / "new.csv")
    (tmp_path / "pyproject.toml").write_text(CONFIG)
    (tmp_path / "child").mkdir()
    monkeypatch.chdir(tmp_path / "child")
    return tmp_path / "pyproject.toml"


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [("", 1), ("--name loose", 0), ("--name loose --name small", 3), ("--name lose", 2)],
)
def test_exit_code_is_most_severe(cli, arguments, exit_code):
    assert cli(f"gate {arguments}").exit_code == exit_code


def test_unknown_key_names_nearest_option(cli, config_path):
    config_path.write_text(CONFIG.replace("max-error", "max_eror"))
    result = cli("gate --name loose")
    assert result.exit_code == 2
    assert "Did you mean 'max-error'" in result.stderr


def test_rejected_gate_does_not_hide_other_gates(cli, config_path):
    config_path.write_text(CONFIG.replace('files = "old.csv"', 'files = "absent.csv"'))
    result = cli("gate --json -o report.xml")
    assert result.exit_code == 2
    assert [gate["verdict"] for gate in json.loads(result.stdout)["gates"]] == ["pass", "error", "undecided"]
    assert 'errors="1"' in Path("report.xml").read_text()


@pytest.mark.parametrize("arguments", ["absent.csv --max-error 5%", "--max-eror 5%", "--name absent"])
def test_rejection_replaces_passing_reports(cli, arguments):
    paths = [Path(f"report{renderer.extensions[0]}") for renderer in RENDERERS.values()]
    outputs = " ".join(f"-o {path}" for path in paths)
    assert cli(f"gate --name loose {outputs}").exit_code == 0
    assert cli(f"gate {arguments} {outputs}").exit_code == 2
    for path in paths:
        text = path.read_text()
        assert any(marker in text for marker in ("ERROR", "<error", '"verdict": "error"', ",error,"))
        assert "PASS" not in text


@pytest.mark.parametrize("arguments", ["", "../old.csv --max-error 5%", "--baseline ../old.csv --unknown"])
def test_error_report_does_not_overwrite_input(cli, arguments):
    assert cli(f"gate {arguments} -o ../old.csv").exit_code == 2
    assert Path("../old.csv").read_bytes() == (SAMPLES / "digits_old.csv").read_bytes()
