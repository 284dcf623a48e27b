"""Write the simulated evaluations. It needs the package inspect-ai, and calls no model."""

import csv
import random
import tempfile
import zipfile
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

OUTPUT_DIRECTORY = Path(__file__).parent
QUESTION_COUNT, EPOCH_COUNT = 120, 3
HEADER_FIELDS = {"version": True, "status": True, "results": True, "eval": {"task", "model", "config"}}


@solver
def simulate_model(name, skill):
    async def solve(state, generate):
        base_accuracy = random.Random(state.sample_id).betavariate(1.2, 0.5)
        is_correct = random.Random(f"{name} {state.sample_id} {state.epoch}").random() < base_accuracy ** (
            1 / skill
        )
        state.output = ModelOutput.from_content(name, state.target.text if is_correct else "no idea")
        return state

    return solve


def write_log(name, skill):
    samples = [
        Sample(
            f"What is {index} + {index}?",
            target=str(2 * index),
            id=f"q{index}",
            metadata={"topic": ("sums", "words")[index % 2]},
        )
        for index in range(QUESTION_COUNT)
    ]
    task = Task(samples, solver=simulate_model(name, skill), scorer=match(), epochs=EPOCH_COUNT, name="quiz")
    with tempfile.TemporaryDirectory() as log_directory:
        (log,) = eval(task, model=f"mockllm/{name}", display="none", log_dir=log_directory)
        # The transcripts are large, and relest does not read them.
        with (
            zipfile.ZipFile(OUTPUT_DIRECTORY / f"{name}.eval", "w", zipfile.ZIP_DEFLATED) as output,
            zipfile.ZipFile(log.location) as source,
        ):
            output.writestr("header.json", log.model_dump_json(include=HEADER_FIELDS, exclude_none=True))
            output.writestr("summaries.json", source.read("summaries.json"))


def write_judge_verdicts():
    """The judge misses 50% of the errors. 10% of accepted and 50% of flagged answers are labelled."""
    rng = random.Random(0)
    with (OUTPUT_DIRECTORY / "judged.csv").open("w", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(["id", "judge", "correct"])
        for index in range(2000):
            is_correct = rng.random() > 0.1
            is_accepted = rng.random() < (0.995 if is_correct else 0.5)
            is_labeled = rng.random() < (0.1 if is_accepted else 0.5)
            writer.writerow([index, int(is_accepted), int(is_correct) if is_labeled else ""])


if __name__ == "__main__":
    write_log("old", 1.0)
    write_log("new", 2.2)
    write_judge_verdicts()
