"""Print constraints that pin each dependency at its lower bound."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
        print(requirement.replace(">=", "==", 1))
