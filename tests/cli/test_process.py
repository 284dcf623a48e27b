"""Behaviour that requires a subprocess: pipes, signals, encodings, resource limits and imports."""

import os
import select
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import relest
from tests.helpers import SAMPLES

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses bash, signals and a pseudo-terminal")


def run_bash(script, **environment):
    command = f'set -o pipefail; relest() {{ "{sys.executable}" -m relest "$@"; }}; {script}'
    return subprocess.run(
        ["bash", "-c", command], cwd=SAMPLES, env=os.environ | environment, capture_output=True
    )


def test_version_and_completion():
    assert relest.__version__ in run_bash("relest --version").stdout.decode()
    completion = run_bash(
        "relest", _RELEST_COMPLETE="bash_complete", COMP_WORDS="relest gate --max", COMP_CWORD="2"
    )
    assert b"--max-error" in completion.stdout


def test_process_substitution_and_pipes():
    process = run_bash("cat digits_old.csv | relest compare - <(gzip -c digits_new.csv)")
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"12/899" in process.stdout


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_non_unicode_stdout_gets_ascii_replacements(encoding):
    process = run_bash(
        "relest compare-losses --counts 猫=3,é=4; relest compare-losses tumours.csv",
        PYTHONIOENCODING=encoding,
    )
    assert (process.returncode, process.stderr) == (0, b"")
    text = process.stdout.decode(encoding)
    assert text.count("\\u") == text.count("\\u732b") > 0  # only the user's text needs escapes
    assert max(map(len, text.splitlines())) <= 80


def test_closed_pipe_preserves_exit_code():
    process = run_bash("relest gate digits_new.csv --by id --max-error 5% --all | head -1")
    assert (process.returncode, process.stderr) == (3, b"")


@pytest.mark.parametrize(
    "output", ["--format csv 2>&1 | true", "--json -o /dev/stdout | true", "| true", ">&-"]
)
def test_failed_gate_exits_nonzero_when_output_is_closed(output):
    assert run_bash(f"relest gate digits_old.csv --max-error 1% {output}").returncode in (1, 2)


def test_output_cannot_overwrite_input_through_stdin_or_hard_link(tmp_path):
    (tmp_path / "a.csv").write_text("id,correct\n1,1\n2,0\n")
    os.link(tmp_path / "a.csv", tmp_path / "A2.csv")
    for arguments in ("count - -o a.csv < a.csv", "count -o a.csv < a.csv", "count a.csv -o A2.csv"):
        assert b"overwrite an input" in run_bash(f"cd '{tmp_path}'; relest {arguments}").stderr
    assert (tmp_path / "a.csv").read_text().startswith("id,correct")


def test_unpaired_models_are_read_from_stdin():
    process = run_bash("printf 'system,correct\\na,1\\nb,0\\n' | relest compare - --model system --unpaired")
    assert (process.returncode, process.stderr) == (0, b"")


def test_output_is_independent_of_time_zone_and_zero_columns(tmp_path):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"day": pd.to_datetime(["2020-01-01 23:00Z"]), "correct": [1]}).to_parquet(path)
    assert (
        b"2020-01-01 23:00:00+00"
        in run_bash(f"relest metrics '{path}' --by day", TZ="Asia/Tokyo", COLUMNS="0").stdout
    )


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
def test_insufficient_address_space_is_rejected():
    process = run_bash("ulimit -v 300000; relest estimate digits_old.csv")
    assert (process.returncode, b"ulimit" in process.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
def test_compare_runs_in_1_gib_of_address_space():
    process = run_bash("ulimit -v 1048576; relest compare digits_old.csv digits_new.csv")
    assert (process.returncode, process.stderr) == (0, b"")


def list_imported_modules(arguments):
    stderr = run_bash(f"relest {arguments}", PYTHONPROFILEIMPORTTIME="1").stderr.decode()
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines()}


def test_estimate_from_counts_imports_only_required_libraries():
    modules = list_imported_modules("estimate --correct=8 --wrong=1")
    assert "numpy" in modules
    assert not modules & {"duckdb", "scipy.stats", "scipy.optimize", "jinja2", "narwhals", "pandas"}


def test_help_imports_neither_numpy_nor_rich():
    modules = list_imported_modules("gate --help")
    assert "click" in modules
    assert not modules & {"numpy", "rich"}


@pytest.mark.parametrize(("signal_name", "exit_code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_slow_read_shows_progress_and_signal_deletes_temporary_files(tmp_path, signal_name, exit_code):
    controller_fd, terminal_fd = os.openpty()
    environment = os.environ | {"TMPDIR": str(tmp_path), "TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "relest", "estimate"],
        stdin=subprocess.PIPE,
        stderr=terminal_fd,
        env=environment,
        preexec_fn=lambda: signal.signal(getattr(signal, signal_name), signal.SIG_DFL),
    ) as process:
        output, deadline = b"", time.monotonic() + 60
        while b"Reading stdin" not in output and time.monotonic() < deadline:
            output += os.read(controller_fd, 4096) if select.select([controller_fd], [], [], 1)[0] else b""
        temporary_files = list(tmp_path.iterdir())
        process.send_signal(getattr(signal, signal_name))
        assert process.wait(60) == exit_code
    assert (b"Reading stdin" in output, len(temporary_files), list(tmp_path.iterdir())) == (True, 1, [])


def test_closed_stderr_preserves_exit_code():
    assert run_bash("relest gate --correct 100 --wrong 0 --max-error 20% 2>&-").returncode == 0


@pytest.mark.parametrize("format_name", ["json", "table"])
def test_partial_write_to_unbuffered_stdout_is_an_error(tmp_path, format_name):
    script = f"ulimit -f 1; relest estimate --correct 87 --wrong 13 --format {format_name} > {tmp_path}/out"
    process = run_bash(script, PYTHONUNBUFFERED="1", PYTHONDONTWRITEBYTECODE="1")
    assert process.returncode == 2 and b"Cannot write to stdout" in process.stderr
