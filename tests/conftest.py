import shlex
from itertools import count

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from relest.cli.main import main
from tests.shell import Shell

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file. In text, " / " ends a row."""
    numbers = count()

    def write_file(content, name=None):
        path = tmp_path / (name or f"file{next(numbers)}.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.replace(" / ", "\n").encode())
        return path

    return write_file


@pytest.fixture
def force_large_input_mode(monkeypatch):
    """Enable the code paths for inputs of over a million rows."""
    monkeypatch.setattr("relest.io.backends.duckdb.FULL_ID_CHECK_MAX_ROWS", 0)
    monkeypatch.setattr("relest.io.backends.duckdb._MAX_PYTHON_FACTORIZED_VALUES", 0)
    monkeypatch.setattr("relest.io.backends.connection._SINGLE_THREAD_MAX_ROWS", 0)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def cli():
    def run_command(arguments, *paths, stdin=None):
        return CliRunner().invoke(
            main, [*shlex.split(arguments), *map(str, paths)], input=stdin, prog_name="relest"
        )

    return run_command
