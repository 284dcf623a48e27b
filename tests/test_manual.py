"""The manual's examples run, and their output is current."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, SAMPLES
from tests.manual import PAGES, regenerate_page

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")  # not a symlink: examples write files there
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


@parametrize_pages
def test_printed_output_is_current(page):
    assert page.read_text("utf-8") == regenerate_page(page), "run `make docs`"


@parametrize_pages
def test_relative_links_resolve(page):
    targets = re.findall(r"]\(([\w./]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@parametrize_pages
def test_examples_run(page, working_directory):
    session = doctest.DocTestParser().get_doctest(
        "\n".join(find_code_blocks(page, "pycon")), {}, page.name, None, 0
    )
    assert doctest.DocTestRunner().run(session).failed == 0
    for script in find_code_blocks(page, "bash"):
        assert subprocess.run(["bash", "-euc", script], stdout=subprocess.DEVNULL).returncode == 0, script
    for code in find_code_blocks(page, "python"):
        (working_directory / "test_example.py").write_text(code)
        assert subprocess.run(["pytest", "-q", "test_example.py"], stdout=subprocess.DEVNULL).returncode == 0


def test_ci_recipes_pass_and_write_reports(working_directory, monkeypatch):
    for name in ("old", "new"):
        (working_directory / f"{name}.csv").symlink_to(SAMPLES / f"digits_{name}.csv")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(working_directory / "summary"))
    (working_directory / "pyproject.toml").write_text("".join(find_code_blocks(ROOT / "docs/ci.md", "toml")))
    commands = re.findall(r"relest gate .*", "".join(find_code_blocks(ROOT / "docs/ci.md", "yaml")))
    assert [subprocess.run(["bash", "-c", command]).returncode for command in commands] == [0, 0]
    assert "**PASS" in (working_directory / "summary").read_text()
    assert 'failures="0"' in (working_directory / "gate.xml").read_text()
