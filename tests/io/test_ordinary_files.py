"""Files of the kinds that people publish."""

import gzip
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relest
from relest.io.formats import registry
from relest.io.formats.base import Format
from relest.io.formats.json_records import open_json_records, write_json_records
from relest.io.formats.registry import FORMATS
from tests.helpers import get_counts

ROWS = ["cat,cat", "dog,cat", "dog,dog", "cat,cat", "dog,dog"]


# fmt: off
HEADERS = [
    "y_test,y_pred", "y,yhat", "labels,preds", "Actual Class,Predicted Class", "true_class,predicted_class",
    "gold_label,pred_label", "True Labels,Predicted Labels", "Test Values,Predicted Values",
    "true_label,predict", "label_index,prediction", "trueLabel,predLabel", "species,Prediction (species)",
    "species,species_pred", "species,predicted_species", "true_label,resnet_pred", "YTRUE,YPRED",
    "groundtruth,predictions", "correct_answer,predicted_answer", "gt,pred",
    "Actual Category,Predicted Category",
]
LAYOUTS = [
    ("correct,wrong / 87,13", (13, 100)),
    ("correct,incorrect / 87,13", (13, 100)),
    ("passed,failed / 0,13", (13, 13)),
    ("batch,correct,total / mon,87,100 / tue,45,50", (18, 150)),
    ("batch,correct,total / mon,87,100 / tue,45,50 / Total,132,150", (18, 150)),
    ("n_correct,n_wrong,n_total / 80,13,100", (20, 100)),
    ("correct,wrong,skipped / 80,13,7", (20, 100)),
    ("correct,wrong / 1,0 / 0,1 / 1,0", (1, 3)),
    ("TP,FP,FN,TN / 90,30,10,870", (40, 1000)),
    ("true_negative,false_positive,false_negative,true_positive / 50,3,2,45", (5, 100)),
    (",a,b / a,5,1 / b,2,7", (3, 15)),
    (",pass,fail / pass,5,1 / fail,2,7", (3, 15)),
    (",pred_a,pred_b / true_a,5,1 / true_b,2,7", (3, 15)),
    (",a,b,sum / a,5,1,6 / b,2,7,9 / sum,7,8", (3, 15)),
    ("label,p_cat,p_dog,p_fox / cat,0.7,0.2,0.1 / dog,0.5,0.4,0.1 / fox,0.1,0.1,0.8", (1, 3)),
    ("y_true,prob_0,prob_1 / 0,0.9,0.1 / 1,0.6,0.4", (1, 2)),
    ("id,label,cat,dog,age / 1,cat,0.7,0.3,5 / 2,cat,0.2,0.8,7 / 3,cat,,,9", (2, 3)),
    ("target,0_logit,1_logit / 0,2.5,-1 / 1,3,0.5 / 1,-2,4", (1, 3)),
    ("y_true,y_pred / \"['a', 'b']\",\"['a','b']\" / ['a'],['a'] / \"['b', 'c']\",['b']", (1, 3)),
    ("y_true,y_pred / [1 0 1],[1 0 1] / [0 1 0],[1 0 0]", (1, 2)),
    ("y_true,y_pred / ['O' 'O' 'PER'],['O' 'O' 'LOC'] / ['O'],['O']", (1, 2)),
    ("y_true,y_pred / [PAD],[PAD] / (A),(B) / (B),(B)", (1, 3)),
    ("inst#,actual,predicted,error,prediction / 1,1:y,1:y,,0.9 / 2,2:n,1:y,+,0.6 / 3,1:?,2:n,,0.7", (1, 2)),
    ("question,agent_correct / q1,True / q2,False", (1, 2)),
    ("id,is_wrong / 1,0 / 2,1 / 3,0", (1, 3)),
    ("true_id,true_name,pred_id,pred_name / 0,cat,0,cat / 1,dog,0,cat / 1,dog,1,dog", (1, 3)),
    ("id,expected,actual / 1,a,a / 2,b,a", (1, 2)),
    ("target,predicted / 0,LABEL_0 / 1,LABEL_0", (1, 2)),
    ("expected_tier,predicted_tier,predicted_score / a,a,85 / b,b,40 / b,a,70", (1, 3)),
    ("question,correct / q1,1 / q2,0 / , / ,", (1, 2)),
    ("pred_a,pred_b,pred_c, / 5,1,0,true_a / 2,7,0,true_b / 0,0,1,true_c", (3, 16)),
    ("correct,incorrect,not_attempted / 400,10,590", (600, 1000)),
    ("diagnosis,correct,total / ALL,10,27 / AML,110,112 / CML,50,50", (19, 189)),
    ("id,correct,error / 1,1,200 / 2,0,429", (1, 2)),
    ("id,y_true,y_pred,format_correct / 1,a,a,1 / 2,b,a,1", (1, 2)),
    ("label,p_ok,p_fraud / ok,0.5,0.5 / ok,0.9,0.1", (1, 2)),
    (",a,b,Row Total / a,5,1,6 / b,2,7,9", (3, 15)),
    (",a,b,class.error / a,5,1,0.17 / b,2,7,0.22", (3, 15)),
    ("task_id,passed / t1,1 / t2,1 / sum,0 / mean,0", (2, 4)),
    ("file,y_true,y_pred / 1.png,a,a / 2.png,b,a / Total:,2,2", (1, 2)),
    ("obs_id,label,pred / 1,a,a / 2,b,a", (1, 2)),
    ("label,pred,pred_prob,pred_time / 1,1,0.9,1 / 0,1,0.6,0", (1, 2)),
    ("gold_answer,prediction,correct / 4,The answer is 4,1 / 7,I think 9,0", (1, 2)),
]
AMBIGUOUS_TABLES = [
    ("47,5,4 / 3,50,6 / 1,2,40", "confusion matrix", (21, 158)),
    ("cat,dog / 5,1 / 2,7", "confusion matrix", (3, 15)),
    (",a,b,c / a,5,1,0 / b,2,x,1 / c,0,0,4", "cell C3", None),
    ("cat,cat / dog,cat / dog,dog / cat,cat", "--no-header", (1, 4)),
    ("Reference,Test / pos,pos / neg,neg / pos,neg / neg,neg", "--pred Test", (1, 4)),
    ("true_label,label,score / a,a,0.9 / b,b,0.8 / b,a,0.6", "--pred label", (1, 3)),
    ("label,score / 1,0.9 / 0,0.2 / 1,0.3", "--threshold", (1, 3)),
    ("label,prob / ham,0.1 / spam,0.9 / spam,0.8 / ham,0.6", "--threshold", (1, 4)),
    ("task,success,flag / a,true,0 / b,false,0 / c,true,1", "--outcome success", (1, 3)),
    ("task,cost,m1,m2,m3 / a,5,pass,pass,fail / b,7,fail,fail,fail", "--outcome m1", (1, 2)),
    (",t,u,v,w / a,9,0,8,0 / b,7,3,3,5 / c,9,0,1,6 / d,8,4,2,4 / e,7,2,1,2", "no pred", None),
    ("answer,pred_long,qa_pass / a,a,1 / b,b,1 / c,the c,1", "disagree", (0, 3)),
    ("clip,video_label,boosted / a,0,0.1 / b,1,0.8 / c,1,0.4", "--threshold", (1, 3)),
    ("TP,FP,FN,TN / 90,n/a,10,870", "not a count", None),
    ("correct,wrong,odd / 400,10,590", "further items", None),
    ("label,label_cat,label_dog,output / cat,1,0,dog / dog,0,1,cat / dog,0,1,dog", "no pred", None),
    ("step,correct,wrong / 0,0,0 / 1,30,2 / 2,60,4 / 3,90,6 / 4,120,8", "running total", None),
    ("id,subject,correct / 0,law,1 / 1,law,1 / 0,art,0 / 1,art,0", "subject", (2, 4)),
    ("id,error_flag / 1,1 / 2,1 / 3,0", "--outcome", (2, 3)),
    ("id,Pass/Fail / 1,1 / 2,1 / 3,0", "--outcome", (1, 3)),
    ("id,error / 1,0 / 2,1 / 3,0", "--outcome error", (1, 3)),
    ("label,pred_a,pred_b / a,a,a / b,b,a / a,a,a / b,b,b", "could each be", (0, 4)),
    ("label,pred / neg,0 / pos,1 / pos,1 / neg,1 / neg,0", "--map-pred", (1, 5)),
    ("label,label_text,pred / 0,a,a / 1,b,b / 1,b,a", "", (1, 3)),
    ("classifier,correct,total / svm,87,100 / knn,80,100", "same items", (13, 100)),
    ("class,TP,FP,FN,TN / a,5,2,1,7 / b,7,1,2,5", "same items", (3, 15)),
    ("model,correct,total / a,87,100 / b,40,50", "model", (13, 100)),
    ("task_id,correct,total / 1,7,10 / 2,3,5", "trials", (5, 15)),
    ("correct,total / 1,1 / 2,2 / 2,3 / 3,4", "running total", None),
    ("correct,wrong / 5,1 / 7,2 / 12,3", "sum of the others", None),
    ("correct,total / 1,250 / 0,317", "rename it", None),
    ("correct,total / 120,100", "more than the total", None),
    ("y_true,y_pred / a,\"['a', 'b']\" / b,\"['a', 'b']\"", "lists of several", None),
    ("y_true,prob_0,prob_1 / 1,0.9,0.1 / 2,0.6,0.4", "no pred column", None),
]
DOCUMENTS = [
    ({"actual": [0, 1, 1, 2], "predicted": [0, 0, 2, 2]}, (2, 4)),
    ({"labels": ["a", "b"], "y_true": list("aab"), "y_pred": list("abb")}, (1, 3)),
    ({"run": "x", "report": {"details": [{"correct": True}, {"correct": False}]}}, (1, 2)),
    ({"correct": 1, "total": 2, "results": [{"correct": True}, {"correct": False}]}, (1, 2)),
    ({"labels": ["a", "b"], "matrix": [[5, 1], [2, 7]]}, (3, 15)),
    ({"accuracy": 0.8, "confusion_matrix": [[5, 1], [2, 7]]}, (3, 15)),
    ({"q1": {"correct": True}, "q2": None, "q3": {"correct": True}}, (1, 3)),
    ({"accuracy": 0.87, "correct": 87, "total": 100}, (13, 100)),
    ({"y_true": {"0": "a", "1": "b"}, "y_pred": {"0": "a", "1": "a"}}, (1, 2)),
    ({"q1": {"label": "a", "pred": "a"}, "q2": {"label": "b", "pred": "a"}}, (1, 2)),
    ([{"model": "m", "results": [{"correct": 1}, {"correct": 0}]}], (1, 2)),
    ([{"id": 1, "grade": {"correct": 1}}, {"id": 2, "grade": {"correct": 0}}], (1, 2)),
    ([{"y_true": [1, 0, 1], "y_pred": [1, 0, 0]}, {"y_true": [0, 1, 0], "y_pred": [0, 1, 0]}], (1, 2)),
    ([{"truth": ["a", "b"], "pred": ["a", "c"]}, {"truth": ["a", "b"], "pred": ["a", "b"]}], (1, 2)),
]
AXES = [
    "Actual \\ Predicted,a,b / a,9,1 / b,3,7",
    "Predicted/Actual,a,b / a,9,3 / b,1,7",
    ",,Predicted, / ,,a,b / Actual,a,9,1 / ,b,3,7",
    ",Reference, / Prediction,a,b / a,9,3 / b,1,7",
    "Predicted,a,b / Actual,, / a,9,1 / b,3,7",
    ",a (actual),b (actual) / a (predicted),9,3 / b (predicted),1,7",
    ",Disease absent,Disease present / Test -,9,3 / Test +,1,7",
]
# fmt: on


@pytest.mark.parametrize("header", HEADERS)
def test_label_columns_are_inferred_from_names(shell, header):
    shell.write_lines("a.csv", header, *ROWS)
    assert shell.get_counts("a.csv") == (1, 5)


@pytest.mark.parametrize(("text", "expected_counts"), LAYOUTS)
def test_table_layouts_need_no_options(shell, text, expected_counts):
    shell.write_lines("a.csv", *text.split(" / "))
    assert shell.get_counts("a.csv") == expected_counts


@pytest.mark.parametrize(("text", "word", "expected_counts"), AMBIGUOUS_TABLES)
def test_first_suggestion_gives_expected_counts(shell, text, word, expected_counts):
    shell.write_lines("a.csv", *text.split(" / "))
    if shell.run("estimate a.csv").exit_code == 0:
        assert (word, shell.get_counts("a.csv")) == ("", expected_counts)
    else:
        shell.assert_rejected("estimate a.csv", word, expected_counts)


def test_weakly_correlated_truth_is_suggested_only_as_sole_candidate(shell):
    rows = ["0,0", "0,1", "1,0", "1,1", "0,1"]
    shell.write_lines("a.csv", "sick,Predicted", *rows)
    shell.assert_rejected("estimate a.csv", "no truth column", expected_counts=(3, 5))
    shell.write_lines(
        "b.csv", "smokes,Predicted,age", *(f"{row},{40 + index}" for index, row in enumerate(rows))
    )
    shell.assert_rejected("estimate b.csv", "no truth column")


@pytest.mark.parametrize(("key", "expected_counts"), [('"match": false', (4, 4)), ('"success": true', None)])
def test_outcome_is_suggested_if_consistent_with_disjoint_labels(shell, key, expected_counts):
    shell.write_lines("a.jsonl", *(f'{{"expected": "a{i}", "predicted": "x", {key}}}' for i in range(4)))
    shell.assert_rejected("estimate a.jsonl", "No label is shared", expected_counts=expected_counts)


def test_pass_column_is_suggested_first_and_counter_is_not_a_frequency(shell):
    rows = [{"n": n, "case": f"c{n}", "observed": f"c{n % 3}", "pass": n != 3} for n in (1, 2, 3, 24)]
    shell.write_lines("a.jsonl", *map(json.dumps, rows))
    shell.assert_rejected("estimate a.jsonl", "no pred column", expected_counts=(1, 4))


def test_no_header_is_not_suggested_for_json_records(shell):
    shell.write_lines("a.jsonl", *(json.dumps({"right": value, "kind": "kind"}) for value in (True, False)))
    assert "no-header" not in shell.run("estimate a.jsonl").stderr


def test_classification_report_is_rejected(shell):
    shell.write_lines(
        "a.csv", ",precision,recall,f1-score,support", "a,0.9,0.75,0.82,60", "b,0.5,0.8,0.62,20"
    )
    shell.assert_rejected("estimate a.csv", "contain metrics")


def test_unlabeled_square_is_a_matrix_by_its_file_name(shell):
    for name in ("confusion_matrix.json", "other.json"):
        shell.write_lines(name, "[[5, 1], [2, 7]]")
    assert shell.get_counts("confusion_matrix.json") == (3, 15)
    shell.assert_rejected("metrics confusion_matrix.json", "which axis", expected_counts=(3, 15))
    shell.assert_rejected("estimate other.json", "square of counts", expected_counts=(3, 15))


def test_columns_with_matching_values_are_suggested(shell):
    features = [f"f{i}" for i in range(60)]
    rows = (",".join([f"{i}.5"] * 60 + [row]) for i, row in enumerate(ROWS))
    shell.write_lines("a.csv", ",".join([*features, "Especie", "Prediccion"]), *rows)
    shell.assert_rejected("estimate a.csv", "among 'Especie', 'Prediccion'", expected_counts=(1, 5))


@pytest.mark.skipif(sys.platform == "win32", reason="uses bash")
@pytest.mark.parametrize("header", ["$(touch hit),it's", "a\x1b[2J'b,-x"])
def test_suggestion_is_shell_quoted(shell, header):
    shell.write_lines("a b.csv", header, *ROWS)
    suggestion = shell.get_suggestions("estimate 'a b.csv'")[0]
    process = subprocess.run(
        ["bash", "-c", f"'{sys.executable}' -m relest {suggestion} --json"], capture_output=True
    )
    assert (json.loads(process.stdout)["wrong"], suggestion.isprintable(), Path("hit").exists()) == (
        1,
        True,
        False,
    )


def test_library_suggestions_are_keywords(shell):
    shell.write_lines("a.csv", "Especie,Prediccion", *ROWS)
    with pytest.raises(relest.InputError) as error_info:
        relest.estimate("a.csv")
    assert str(error_info.value).endswith("\n  truth='Especie', pred='Prediccion'")
    assert "--" not in str(error_info.value)


def test_class_metrics_require_matrix_orientation(shell):
    shell.write_lines("a.csv", ",a,b", "a,500,1", "b,200,700")
    for command in ("gate a.csv --require 'recall[a]>=0.9'", "metrics a.csv", "count a.csv"):
        shell.assert_rejected(command, "--matrix", expected_counts=(201, 1401))
    assert shell.run("gate a.csv --max-error 20%").exit_code == 0


@pytest.mark.parametrize("text", AXES)
def test_labeled_matrix_axes_need_no_option(write_file, text):
    assert [cell["items"] for cell in relest.metrics(write_file(text)).confusion] == [9, 1, 3, 7]


def test_two_by_two_options_match_a_file(shell):
    shell.write_lines("a.csv", "TP,FP,FN,TN", "90,30,10,870")
    for arguments in ("--tp 90 --fp 30 --fn 10 --tn 870", "a.csv"):
        assert shell.run_json(f"metrics {arguments}")["diagnostic"]["ppv"]["value"] == 0.75
        assert shell.run(f"gate {arguments} --require 'sensitivity >= 80%'").exit_code == 0
    assert shell.get_counts("--correct 87 --incorrect 13") == (13, 100)


@pytest.mark.parametrize(("document", "expected_counts"), DOCUMENTS)
@pytest.mark.parametrize("indent", [None, 1])
def test_json_documents(shell, document, expected_counts, indent):
    shell.write_lines("a.json", json.dumps(document, indent=indent))
    assert shell.get_counts("a.json") == expected_counts


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_every_orientation_of_pandas(shell, orient):
    pd.DataFrame({"y_true": list("aab"), "y_pred": list("abb")}).to_json("a.json", orient=orient)
    assert shell.get_counts("a.json") == (1, 3)


def test_document_with_several_or_partial_tables_is_rejected(shell):
    right, wrong = {"correct": 1}, {"correct": 0}
    shell.write_lines("a.json", json.dumps({"dev": [right], "test": [right, wrong]}))
    shell.assert_rejected("estimate a.json", "--records", expected_counts=(1, 2))
    shell.write_lines("b.json", json.dumps({"summary": {"total": 100}, "errors": [wrong, wrong]}))
    shell.assert_rejected("estimate b.json", "declares 100 items")
    shell.write_lines("c.json", json.dumps({"correct": 98, "total": 100, "errors": [wrong, wrong]}))
    shell.assert_rejected("estimate c.json", "declares 100 items", expected_counts=(2, 100))
    shell.write_lines("d.json", json.dumps([[5, 1], [2, 7]]))
    shell.assert_rejected("estimate d.json", "confusion matrix", expected_counts=(3, 15))


@pytest.mark.parametrize(
    ("text", "word", "expected_counts"),
    [
        ('{"results": [{"correct": 1}], "errors": [{"id": 2, "error": "timeout"}]}', "further items", None),
        ('{"passed": [{"correct": 1}], "failed": [{"correct": 0}]}', "splits its items", None),
        ('{"q1": {"correct": false}, "q1": {"correct": true}}', "duplicate key", None),
        ('{"q1": {"correct": true}, "q2": "timeout", "q3": {"correct": true}}', "", None),
        ('{"q1": true, "q2": false, "q3": true}', "--outcome", (1, 3)),
        ('{"shots": [{"label": 1, "pred": 1}], "rows": [{"ok": true}, {"ok": false}]}', "--records", (1, 2)),
        (
            '{"train": {"y": [1, 0, 1], "pred": [1, 0, 1]}, "test": {"y": [1, 0, 1], "pred": [1, 1, 1]}}',
            "--records",
            (1, 3),
        ),
    ],
)
def test_a_document_loses_no_items(shell, text, word, expected_counts):
    shell.write_lines("a.json", text)
    shell.assert_rejected("estimate a.json", word, expected_counts)


def test_document_over_the_size_limit_is_rejected(shell, monkeypatch):
    monkeypatch.setattr("relest.io.formats.json_document.MAX_DOCUMENT_BYTES", 2**21)
    monkeypatch.setattr("relest.io.formats.json_document.MAX_LINE_BYTES", 2**10)
    shell.write_lines("a.json", json.dumps({"rows": [{"correct": 1}] * 200_000}))
    shell.assert_rejected("estimate a.json", "over 2 MiB")


def test_outcome_codes_are_parsed_or_mapped(shell):
    shell.write_lines("a.csv", "id,score,grade", "1,C,ok", "2,I,ko", "3,C,ok", "4,C,ok", "5,I,ok")
    assert shell.get_counts("a.csv --outcome score") == (2, 5)
    assert shell.get_counts("a.csv --outcome grade --map-outcome ok=correct,ko=wrong") == (1, 5)
    shell.assert_rejected("estimate a.csv --outcome grade --map-outcome ok=fine", "correct or wrong")


def test_partitioned_directory_provides_slice_columns(shell):
    table = pa.table({"site": ["a", "a", "b/c", "b/c", None], "correct": [1, 1, 1, 0, 0]})
    pq.write_to_dataset(table, "out", partition_cols=["site"])
    for name in ("_SUCCESS", ".part.crc", "README.md"):
        Path("out", name).touch()
    slices = shell.run_json("metrics out --by site")["slices"]
    assert {row["value"]: row["wrong"] for row in slices} == {"a": 0, "b/c": 1, "": 1}
    assert shell.get_counts("out --where site=a") == (0, 2)
    shell.assert_rejected("estimate out -o out/report.json", "input directory")


@pytest.mark.parametrize(
    ("name", "word"), [("plot.png", "an image"), ("a.jsonl", "two formats"), ("_delta_log/0.json", "Delta")]
)
def test_directory_with_other_formats_is_rejected(shell, name, word):
    shell.write_lines("out/a.csv", "correct", "1")
    shell.write_lines(f"out/{name}")
    Path("out", name).write_bytes(b"\x89PNG" if "png" in name else b'{"correct": 1}')
    shell.assert_rejected("estimate out", word)


def test_crossed_slices(shell):
    shell.write_lines("a.csv", "sex,age,correct", "f,old,1", "f,young,0", "m,old,1", "m,young,1")
    slices = shell.run_json("metrics a.csv --by sex,age")["slices"]
    assert (len(slices), slices[0]["by"], slices[0]["value"]) == (4, "sex,age", "f, young")


def test_opendocument_sheet_is_read(shell):
    def format_row(*cells):
        cell_elements = (
            f'<table:table-cell office:value-type="string"><text:p>{cell}</text:p></table:table-cell>'
            for cell in cells
        )
        return f"<table:table-row>{''.join(cell_elements)}</table:table-row>"

    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text")
    )
    rows = format_row("label", "pred") + format_row("a", "a") + format_row("b", "a")
    table = f'<table:table table:name="s">{rows}</table:table>'
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
        archive.writestr(
            "content.xml", f"<office:document-content {namespaces}>{body}</office:document-content>"
        )
    assert shell.get_counts("a.ods") == (1, 2)


def test_unsupported_formats_are_named_in_the_error(shell):
    frame = pd.DataFrame({"correct": [1, 0]})
    frame.to_feather("Feather")
    frame.to_csv("zip.csv.zip")
    frame.to_html("HTML")
    np.savez("NumPy", frame)
    Path("pickle").write_bytes(gzip.compress(pickle.dumps(frame)))
    for path in Path().iterdir():
        cause = shell.run(f"estimate {path}").stderr.partition(" is ")[2]
        assert path.name.partition(".")[0] in cause


def test_new_format_needs_one_registry_entry(shell, monkeypatch):
    def open_ticks(file, context):
        records = ({"correct": mark == "+"} for mark in file.path.read_text().split()[1])
        return open_json_records(*write_json_records(records, file, context))

    ticks = Format("ticks", lambda file, context: file.head_bytes.startswith(b"TICKS"), open_ticks)
    monkeypatch.setattr(registry, "FORMATS", [ticks, *FORMATS])
    shell.write_lines("a.ticks", "TICKS ++-+")
    assert get_counts(relest.estimate("a.ticks")) == (1, 4)
