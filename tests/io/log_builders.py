"""Synthetic evaluation logs, in the layouts that each tool's source defines."""

import json
from pathlib import Path

TIMESTAMP = "2026-03-04T05-06-07.891011"


def write_json(name, *documents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(document) + "\n" for document in documents), encoding="utf-8")


def build_sample(sample_id, value, **fields):
    scores = value if isinstance(value, dict) else {"judge": value}
    return {
        "id": sample_id,
        "epoch": 1,
        "input": f"problem {sample_id}",
        "target": "",
        "scores": {name: {"value": score} for name, score in scores.items() if score is not None},
        **fields,
    }


def build_metric(name, value, **params):
    return {name: {"name": name, "value": value, "params": params}}


def write_inspect(name, samples, metrics=None, reducer=None, dataset_size=None):
    score = {"name": "judge", "scorer": "judge", "reducer": reducer, "metrics": metrics or {}}
    run = {"task": "exam", "model": "mock", "dataset": {"samples": dataset_size}}
    results = {"total_samples": len(samples), "scores": [score]}
    write_json(name, {"version": 2, "status": "success", "eval": run, "results": results, "samples": samples})


def write_lm_eval(directory, tasks, stem="results", **summary):
    """`tasks` maps each task to the fields of its rows."""
    for task, rows in tasks.items():
        defaults = (
            {"doc_id": index, "doc": {"text": f"{task} {index}"}, "filtered_resps": []}
            for index in range(len(rows))
        )
        write_json(f"{directory}/samples_{task}_{TIMESTAMP}.jsonl", *map(dict.__or__, defaults, rows))
    write_json(f"{directory}/{stem}_{TIMESTAMP}.json", {"results": {}, **summary})


def build_promptfoo_row(index, test, success=True, **fields):
    row = {"promptIdx": 0, "testIdx": index, "success": success, "provider": {"id": "echo"}}
    return {**row, "testCase": test, **fields}


def write_promptfoo(name, rows, tests=(), stats=None, **fields):
    results = {"version": 3, "results": rows, "stats": stats}
    write_json(name, {"evalId": "e", "results": results, "config": {"tests": tests}, **fields})


def write_deepeval(name, cases, passed_count=None):
    """`cases` holds (name, input, success, metrics)."""
    rows = [dict(zip(("name", "input", "success", "metricsData"), case, strict=True)) for case in cases]
    passed_count = sum(row["success"] for row in rows) if passed_count is None else passed_count
    write_json(name, {"testCases": rows, "testPassed": passed_count, "testFailed": len(rows) - passed_count})
