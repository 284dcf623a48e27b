"""`make bench`: time relest and its peers as interleaved processes. Arguments select jobs by title."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import jobs

WORK_DIRECTORY = Path(__file__).parent / ".work"
REPEATS = int(os.environ.get("REPEATS", 7))
# Python's defaults: cached bytecode and buffered output.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
}


def ensure_peer_python():
    """Return the interpreter of the peers' virtual environment, which the first call creates."""
    directory = WORK_DIRECTORY / "peers"
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        requirements = Path(__file__).with_name("peers.txt")
        subprocess.run([directory / "bin/pip", "install", "--quiet", "-r", requirements], check=True)
        (directory / "ready").touch()
    return directory / "bin/python"


def build_command(run):
    """Return the argv of `run`, with `*.csv` patterns expanded."""
    if run.code:
        return [ensure_peer_python() if run.is_peer else sys.executable, "-c", run.code]
    command = [Path(sys.executable).with_name("relest")]
    for argument in run.arguments.split():
        command += sorted(WORK_DIRECTORY.glob(argument)) if argument.endswith("*.csv") else [argument]
    return command


def measure_run(run):
    """Return (wall seconds, CPU seconds, peak megabytes) of one process."""
    command, producer = build_command(run), None
    if run.stdin:
        producer = subprocess.Popen(["cat", run.stdin], cwd=WORK_DIRECTORY, stdout=subprocess.PIPE)
    stdin = producer.stdout if producer else None
    start_time = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=WORK_DIRECTORY, env=ENVIRONMENT, stdin=stdin, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    wall_time = time.perf_counter() - start_time
    if producer:
        producer.communicate()
    if status:
        sys.exit(f"Run {run.name!r} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    peak_megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return wall_time, usage.ru_utime + usage.ru_stime, peak_megabytes


def measure_medians(runs):
    """Map each run to the medians of `measure_run`. Slow runs are measured once, with no warm-up."""
    samples = {run: [] for run in runs}
    for run in runs:
        if not run.is_slow:
            measure_run(run)  # warm the caches
    for repeat in range(REPEATS):
        for run in runs:
            if not run.is_slow or repeat == 0:
                samples[run].append(measure_run(run))
    return {run: [statistics.median(values) for values in zip(*samples[run], strict=True)] for run in runs}


def generate_inputs(names):
    """Use a subprocess, since a child's peak memory includes that of its parent."""
    code = "from benchmarks.inputs import ensure_input\n"
    code += f"for name in {names}: ensure_input(name, {str(WORK_DIRECTORY)!r})"
    python = ensure_peer_python() if any(name.endswith(".eval") for name in names) else sys.executable
    subprocess.run([python, "-c", code], check=True, stdout=subprocess.DEVNULL)


def report_job(job):
    """Print a table row per baseline of `job`."""
    generate_inputs(job.inputs)
    startup_runs = [jobs.FROM_COUNTS] if job.allows_startup else []
    medians = measure_medians([job.run, *(baseline for baseline, _ in job.baselines), *startup_runs])
    startup_time = medians[jobs.FROM_COUNTS][0] if job.allows_startup else 0
    summaries = {run: "{:.2f} s, {:.2f} s, {:,.0f} MB".format(*values) for run, values in medians.items()}
    for baseline, target_ratio in job.baselines:
        ratio = medians[job.run][0] / medians[baseline][0]
        max_ratio = target_ratio + startup_time / medians[baseline][0]
        target = f"{max_ratio:.3g}{'' if ratio <= max_ratio else ', missed'}"
        cells = (job.title, summaries[job.run], baseline.name, summaries[baseline], f"{ratio:.3g}", target)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for table in (jobs.PEER_JOBS, jobs.INTERNAL_JOBS):
        print("\n| Job | relest: wall, CPU, memory | Against | Its wall, CPU, memory | Ratio | Target |")
        print("|---|---|---|---|--:|--:|")
        for job in table:
            if not sys.argv[1:] or any(word in job.title for word in sys.argv[1:]):
                report_job(job)
