"""Conversion of the tables `[tool.relest.gates.NAME]` in pyproject.toml to command-line arguments."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from relest.cli.options import PATH_TYPE
from relest.exceptions import InputError, make_unknown_name_error, quote_text
from relest.options import as_list


def find_config() -> Path:
    """Return the relative path of the nearest pyproject.toml, in the working directory or a parent."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "pyproject.toml").is_file():
            return Path(os.path.relpath(directory / "pyproject.toml"))
    raise InputError(
        "No input and no rule. Pass a FILE with --max-error, --require or --baseline, or define "
        "[tool.relest.gates.NAME] in pyproject.toml."
    )


def load_gate_arguments(path: Path, options: Sequence[click.Option]) -> dict[str, list[str]]:
    """Return the arguments of each gate. The valid keys are `files` and the flags of `options`."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    for key in ("tool", "relest", "gates"):
        if key == "gates" and (unknown_keys := table.keys() - {key}):
            raise make_unknown_name_error("[tool.relest] key", min(unknown_keys), [key])
        table = table.get(key, {})
        if not table or not isinstance(table, dict):
            raise InputError(f"No input and no rule, and {path} has no table [tool.relest.gates.NAME].")
    options_by_key = {flag.removeprefix("--"): option for option in options for flag in option.opts}
    return {name: _convert_gate(name, gate, options_by_key, path.parent) for name, gate in table.items()}


def _convert_gate(name: str, gate: Any, options: Mapping[str, click.Option], directory: Path) -> list[str]:
    if not isinstance(gate, dict):
        raise InputError(f"The key {quote_text(name)} must be inside a table [tool.relest.gates.NAME].")
    arguments = []
    for key, value in gate.items():
        location = f"[tool.relest.gates.{name}] key"
        if key == "files":
            continue
        if key not in options:
            raise make_unknown_name_error(location, key, ["files", *options])
        option = options[key]
        if option.is_flag:
            if not isinstance(value, bool):
                raise InputError(f"The {location} {key} must be true or false, got {quote_text(value)}.")
            arguments += [f"--{key}"] * value
            continue
        texts = [_format_value(item) for item in as_list(value)]
        if not texts or isinstance(value, dict):
            raise InputError(f"The {location} {key} must be a string, a number or a non-empty array.")
        for text in texts:
            # `cost` takes either a path or assignments.
            is_path = option.type is PATH_TYPE and ("=" not in text or (directory / text).exists())
            arguments.append(f"--{key}={directory / text if is_path else text}")
    return [*arguments, "--", *(str(directory / str(file)) for file in as_list(gate.get("files")))]


def _format_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
