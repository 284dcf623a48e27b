"""The command line, run in this process, in an empty directory."""

import json
import shlex
from pathlib import Path

from click.testing import CliRunner

from relest.cli.main import main
from tests.helpers import MAX_SUGGESTION_STEPS


class Shell:
    def write_lines(self, name, *lines):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def run(self, arguments):
        return CliRunner().invoke(main, shlex.split(arguments), prog_name="relest")

    def run_json(self, arguments):
        process = self.run(f"{arguments} --json")
        assert process.exit_code in (0, 1, 3), process.stderr
        return json.loads(process.stdout)

    def get_counts(self, arguments):
        return _get_counts(self.run_json(f"estimate {arguments}"))

    def get_suggestions(self, arguments):
        """Return the arguments of each command that the error message suggests."""
        lines = self.run(arguments).stderr.splitlines()
        return [line.removeprefix("  relest ") for line in lines if line.startswith("  relest ")]

    def assert_rejected(self, arguments, keyword="", expected_counts=None):
        """Assert exit code 2 with `keyword` in the message.

        Following first suggestions must lead to `expected_counts` (wrong, items), or to no result if None.
        """
        process = self.run(arguments)
        assert process.exit_code == 2, process.output
        assert keyword in process.stderr
        for _ in range(MAX_SUGGESTION_STEPS):
            if not (suggestions := self.get_suggestions(arguments)):
                break
            arguments = suggestions[0]
            if self.run(arguments).exit_code != 2:
                assert _get_counts(self.run_json(arguments)) == expected_counts, arguments
                return
        assert expected_counts is None, "no suggestion led to a result"


def _get_counts(result):
    """Return (wrong, items); for a comparison, those of the last model."""
    result = result["models"][-1] if "models" in result else result
    return result["wrong"], result["items"]
