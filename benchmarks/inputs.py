"""Deterministic input files for the speed benchmark, generated on first use."""

import gzip
import json
import shutil
from pathlib import Path

import duckdb


def _build_predictions_query(row_count, class_count, *, model=0, shuffled=False):
    """SQL for an id, two labels and a score. With 1,000 classes, 10M rows fill 630,000 cells."""
    error_percent = 10 if class_count == 1000 else 20 + model
    return f"""
        SELECT i AS id, 'class_' || hash(i) % {class_count} AS y_true,
            'class_' || CASE WHEN hash(i * 7 + {model + 1}) % 100 < {error_percent}
                THEN hash(i * 11 + {model + 2}) % {class_count} ELSE hash(i) % {class_count} END AS y_pred,
            round(hash(i * 13) % 10000 / 10000, 4) AS score
        FROM range({row_count}) t(i) {"ORDER BY hash(i * 17)" if shuffled else ""}"""


def _build_extended_query(column, row_count):
    return f"SELECT *, {column} FROM ({_build_predictions_query(row_count, 10)})"


def _build_wide_leaderboard_query(row_count):
    models = (f"(hash(i * 101 + {m}) % 1000 > {100 + 3 * m})::INT AS m{m}" for m in range(50))
    return f"SELECT {', '.join(models)} FROM range({row_count}) t(i)"


def _build_long_leaderboard_query(row_count):
    correct = "(hash(i * 101 + m) % 1000 > 100 + 3 * m)::INT"
    return (
        f"SELECT i AS id, 'm' || m AS model, {correct} AS correct "
        f"FROM range(50) s(m), range({row_count}) t(i) ORDER BY m, i"
    )


def _build_scores_query(row_count):
    """SQL for two models' probabilities, all distinct, with AUCs near 0.8."""

    def build_probability(seed, shift):
        noise = f"ln((hash(i * {seed}) + 1) / (2**64 + 1 - hash(i * {seed})::DOUBLE + 1e4))"
        return f"1 / (1 + exp(1 - {shift} * y_true - {noise}))"

    truths = f"SELECT i, (hash(i) % 5 = 0)::INT AS y_true FROM range({row_count}) t(i)"
    scores = f"{build_probability(3, 2)} AS score, {build_probability(5, 2.1)} AS other"
    return f"SELECT i AS id, y_true, {scores} FROM ({truths})"


def _build_trials_query(question_count, trial_count):
    is_correct = f"hash(i * 3) % 100 < hash(i // {trial_count}) % 100 + 30"
    row_count = question_count * trial_count
    return f"SELECT i // {trial_count} AS id, ({is_correct})::INT AS correct FROM range({row_count}) t(i)"


def _build_judge_query(row_count):
    is_correct, verdict = "hash(i) % 10 > 0", "(hash(i) % 10 > 0) <> (hash(i * 3) % 20 = 0)"
    checked = f"CASE WHEN hash(i * 5) % 100 = 0 THEN ({is_correct})::INT END"
    return f"SELECT i AS id, ({verdict})::INT AS judge, {checked} AS correct FROM range({row_count}) t(i)"


def _build_features_query(row_count, column_count):
    """SQL for an outcome and features, of which half are numbers. One pair of conditions has more errors."""
    features = (
        f"hash(i, {k}) % 100000 / 100 AS x{k}" if k % 2 else f"'value_' || hash(i, {k}) % {3 + k % 7} AS x{k}"
        for k in range(column_count)
    )
    correct = "(hash(id * 7 + 1) % 100 >= if(x0 = 'value_0' AND x1 > 750, 25, 10))::INT AS correct"
    return f"SELECT *, {correct} FROM (SELECT i AS id, {', '.join(features)} FROM range({row_count}) t(i))"


QUERIES = {
    "features_100k.csv": _build_features_query(10**5, 10),
    "features_1m.csv": _build_features_query(10**6, 10),
    "features_100k_20.csv": _build_features_query(10**5, 20),
    "10m.csv": _build_predictions_query(10**7, 10),
    "100m.csv": _build_predictions_query(10**8, 10),
    "10m.parquet": _build_predictions_query(10**7, 10),
    "10m.jsonl": _build_predictions_query(10**7, 10),
    "10m_1000.csv": _build_predictions_query(10**7, 1000),
    "5k_100.csv": _build_predictions_query(5000, 100),
    "50k_1000.csv": _build_predictions_query(50_000, 1000),
    "1m_20000.csv": _build_predictions_query(10**6, 20_000),
    "5m_a.csv": _build_predictions_query(5 * 10**6, 10),
    "5m_b.csv": _build_predictions_query(5 * 10**6, 10, model=1, shuffled=True),
    "slices_1k.csv": _build_extended_query("id % 1000 AS site", 10**5),
    "slices_10k.csv": _build_extended_query("id % 10000 AS site", 10**6),
    "clusters_100k.csv": _build_extended_query("hash(id * 19) % 100000 AS person", 4 * 10**5),
    "clusters_1m.csv": _build_extended_query("hash(id * 19) % 1000000 AS person", 4 * 10**6),
    "models_long.csv": _build_long_leaderboard_query(10**5),
    "scores_10m.csv": f"SELECT id, y_true, score FROM ({_build_scores_query(10**7)})",
    "scores_1m.csv": _build_scores_query(10**6),
    "trials_2m.csv": _build_trials_query(200_000, 10),
    "judged_5m.csv": _build_judge_query(5 * 10**6),
    "models_10k.csv": _build_wide_leaderboard_query(10**4),
    "models_100k.csv": _build_wide_leaderboard_query(10**5),
}


def _write_shards(path, directory):
    path.mkdir()
    with ensure_input("10m.csv", directory).open() as source:
        header = source.readline()
        for shard in range(1000):
            (path / f"{shard:04}.csv").write_text(header + "".join(next(source) for _ in range(10_000)))


def _write_workbook(path, row_count):
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(("id", "y_true", "y_pred", "score"))
    for row in duckdb.sql(_build_predictions_query(row_count, 10)).fetchall():
        sheet.append(row)
    workbook.save(path)


def _write_json_document(path):
    records = duckdb.sql(_build_predictions_query(500_000, 10))
    rows = [dict(zip(records.columns, row, strict=True)) for row in records.fetchall()]
    path.write_text(json.dumps({"model": "m", "results": rows}))


def _write_inspect_log(path, sample_count):
    """Replicate a one-sample log, since Inspect's writer is too slow for `sample_count` samples."""
    from backports.zstd import zipfile
    from inspect_ai import log, model, scorer

    spec = log.EvalSpec(
        created="2027-01-01T00:00:00",
        task="quiz",
        dataset=log.EvalDataset(),
        model="mockllm/model",
        config=log.EvalConfig(),
    )
    question = "What is the answer? " * 15
    template = log.EvalSample(
        id=0,
        epoch=1,
        input=question,
        target="0",
        messages=[
            model.ChatMessageUser(content=question),
            model.ChatMessageAssistant(content="Step. " * 100),
        ],
        scores={"match": scorer.Score(value="C")},
    )
    log.write_eval_log(log.EvalLog(status="success", eval=spec, samples=[template]), str(path))
    with zipfile.ZipFile(path) as archive:
        header = archive.read("header.json")
        sample = json.loads(archive.read("samples/0_epoch_1.json"))
        (summary,) = json.loads(archive.read("summaries.json"))
    overrides = [
        {
            "id": index,
            "target": str(index),
            "scores": {"match": {"value": "C" if index % 5 else "I", "answer": str(index)}},
            "metadata": {"topic": f"t{index % 10}"},
        }
        for index in range(sample_count)
    ]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for override in overrides:
            archive.writestr(f"samples/{override['id']}_epoch_1.json", json.dumps(sample | override))
        archive.writestr("summaries.json", json.dumps([summary | override for override in overrides]))
        archive.writestr("header.json", header)


def ensure_input(name, directory):
    """Return the path of the input `name`, generating it in `directory` if it does not exist."""
    path = Path(directory, name)
    if path.exists():
        return path
    temporary_path = path.with_name(f"draft_{name}")
    if name in QUERIES:
        duckdb.sql(f"COPY ({QUERIES[name]}) TO '{temporary_path}'")
    elif name.endswith(".gz"):
        with (
            ensure_input(name.removesuffix(".gz"), directory).open("rb") as source,
            gzip.open(temporary_path, "wb", 6) as compressed,
        ):
            shutil.copyfileobj(source, compressed)
    elif name.endswith("k.xlsx"):
        _write_workbook(temporary_path, int(name.removesuffix("k.xlsx")) * 1000)
    elif name == "50k.eval":
        _write_inspect_log(temporary_path, 50_000)
    elif name == "500k.json":
        _write_json_document(temporary_path)
    else:
        _write_shards(temporary_path, directory)
    return temporary_path.rename(path)
