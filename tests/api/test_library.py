"""The public interface of the library: signatures, docstrings, types and messages."""

import dataclasses
import doctest
import inspect
import re
import subprocess
import sys
import typing

import pandas as pd
import pytest

import relest
from relest.api.design import translate_stats_errors
from relest.cli.main import main
from relest.stats.exceptions import ErrorCode, RequirementError
from tests.helpers import ROOT
from tests.manual import PAGES

FUNCTIONS = {name: getattr(relest, name.replace("-", "_")) for name in main.commands}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_cli_option_is_a_documented_parameter(name):
    function = FUNCTIONS[name]
    options = {parameter.name for parameter in main.commands[name].params}
    assert options - inspect.signature(function).parameters.keys() <= {
        "files",
        "json",
        "output",
        "format_",
        "every_row",
        "help_all",
        "name",  # selects among the gates in pyproject.toml
    }
    assert "Parameters\n---" in inspect.getdoc(function)
    examples = doctest.DocTestParser().get_doctest(
        function.__doc__, {function.__name__: function}, name, None, 0
    )
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed


def test_scikit_learn_keyword_aliases_are_accepted():
    frame = pd.DataFrame({"a": list("xxy"), "b": list("xyy"), "w": [1, 2, 5]})
    by_values = relest.estimate(y_true=frame.a, y_pred=frame.b, sample_weight=frame.w)
    assert by_values.error == relest.estimate(frame, y_true="a", y_pred="b", sample_weight="w").error == 0.25
    assert relest.compare(y_true=frame.a, pred={"one": frame.b, "two": frame.a}).models[0].wrong == 1
    with pytest.raises(relest.InputError, match="is an alias"):
        relest.estimate(frame, y_true="a", truth="b")


def test_every_result_field_type_is_exported():
    def iter_dataclasses(hint):
        if dataclasses.is_dataclass(hint):
            yield hint
        for inner in typing.get_args(hint):
            yield from iter_dataclasses(inner)

    for exported in filter(dataclasses.is_dataclass, (getattr(relest, name) for name in relest.__all__)):
        for field in dataclasses.fields(exported):
            assert all(field_type.__name__ in relest.__all__ for field_type in iter_dataclasses(field.type))


def test_library_messages_contain_no_hard_coded_flags():
    sources = [path for path in (ROOT / "relest").rglob("*.py") if "cli" not in path.parts]
    code = (re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text("utf-8")) for path in sources)
    assert [flag for text in code for flag in re.findall(r"(?<![-\w])--[a-z][\w-]+", text)] == []


def test_mypy_accepts_manual_examples_and_rejects_invalid_calls(tmp_path):
    for page in PAGES:
        text = page.read_text("utf-8")
        session = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
        code = [example.source for example in doctest.DocTestParser().get_examples(session)]
        (tmp_path / f"{page.stem}_.py").write_text(
            "".join(code + re.findall(r"```python\n(.*?)```", text, re.DOTALL)), "utf-8"
        )
    (tmp_path / "bad.py").write_text("import relest\nrelest.metrics(3.5)\nrelest.gate([1], max_eror=1)\n")
    mypy_options = [
        "--config-file=",
        "--ignore-missing-imports",
        "--check-untyped-defs",
        f"--cache-dir={ROOT}/.mypy_cache/manual",
    ]
    process = subprocess.run(
        [sys.executable, "-m", "mypy", *mypy_options, *tmp_path.iterdir()],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert re.findall(r"(\w+\.py:\d+): error", process.stdout) == ["bad.py:2", "bad.py:3"], process.stdout


@pytest.mark.parametrize("code", ErrorCode)
def test_each_stats_requirement_is_translated_to_an_option(code):
    with pytest.raises(relest.InputError, match=r"^Unmet requirement\. .*\w+="), translate_stats_errors():
        raise RequirementError("Unmet requirement.", code)
