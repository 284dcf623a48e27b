"""Inputs that risk a wrong count or a false pass. After a rejection, the first suggestion must be correct."""

import json
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import relest
from tests.helpers import get_counts

GATE = "gate --max-error 5%"
LARGE_ROW_COUNT = 1_300_000  # rows; above the row count up to which every id is checked


@pytest.fixture(scope="module")
def structured_ids():
    """Ids on which DuckDB's hash collides heavily."""
    return [f"site_{s:03}_pat_{p:03}_img_{i:03}" for s in range(10) for p in range(100) for i in range(100)]


def save_sheet(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("a.xlsx")


class TestIds:
    def test_structured_ids_pair_one_to_one(self, shell, structured_ids):
        for name in ("a.csv", "b.csv"):
            shell.write_lines(name, "id,correct", *(f"{item_id},1" for item_id in structured_ids))
        assert shell.run_json("compare a.csv b.csv")["models"][0]["items"] == 100_000

    @pytest.mark.parametrize(
        "ids", [("site_000_pat_079_img_065", "site_005_pat_072_img_061"), (10**18, 10**18 + 1), ("007", "7")]
    )
    def test_different_ids_never_pair(self, shell, ids):
        shell.write_lines("a.csv", "id,correct", f"{ids[0]},1", "5,1")
        shell.write_lines("b.csv", "id,correct", f"{ids[1]},0", "5,1")
        shell.assert_rejected("compare a.csv b.csv", "--common", expected_counts=(0, 1))

    def test_duplicate_structured_ids_are_rejected(self, shell, structured_ids):
        ids = [item_id for item_id in structured_ids if int(item_id[-3:]) < 50]
        shell.write_lines("a.csv", "id,correct", *(f"{item_id},1" for item_id in ids + ids[1000:1020]))
        shell.assert_rejected("estimate a.csv", "--cluster", expected_counts=(0, 50_020))

    def test_large_file_accepts_19_digit_ids(self, shell):
        ids = [*range(20_000), *range(10**18, 10**18 + LARGE_ROW_COUNT)]
        shell.write_lines("a.csv", "id,correct", *(f"{item_id},1" for item_id in ids))
        assert shell.get_counts("a.csv") == (0, LARGE_ROW_COUNT + 20_000)

    def test_large_file_accepts_text_id_after_integer_ids(self, shell):
        shell.write_lines(
            "a.jsonl",
            *(f'{{"id":{i},"correct":1}}' for i in range(LARGE_ROW_COUNT)),
            '{"id":"x","correct":0}',
        )
        assert shell.get_counts("a.jsonl") == (1, LARGE_ROW_COUNT + 1)

    def test_large_file_with_one_frequent_id_is_rejected(self, shell):
        shell.write_lines(
            "a.csv", "id,correct", *(f"q{i},1" for i in range(LARGE_ROW_COUNT)), *["q7,1"] * 300_000
        )
        process = shell.run("estimate a.csv")
        assert (process.exit_code, "--cluster id" in process.stderr) == (2, True)

    def test_frequent_id_is_rejected_before_a_quadratic_join(self, shell):
        for name in ("a.csv", "b.csv"):
            shell.write_lines(name, "id,correct", *(f"q{i},1" for i in range(60_000)), *["q7,1"] * 100_000)
        assert "repeats" in shell.run("compare a.csv b.csv").stderr

    def test_id_in_several_clusters_is_rejected(self, shell):
        for name in ("a.csv", "b.csv"):
            shell.write_lines(name, "id,run_id,correct", *(f"{i % 2},{i},1" for i in range(200)))
        shell.assert_rejected(f"{GATE} a.csv --cluster run_id", "several clusters", expected_counts=(0, 200))
        shell.assert_rejected(
            f"{GATE} a.csv --baseline b.csv --cluster run_id", "several clusters", expected_counts=(0, 200)
        )

    @pytest.mark.parametrize(
        "copy", [os.link, lambda old, new: Path(new).write_bytes(Path(old).read_bytes())]
    )
    def test_duplicate_shard_is_rejected(self, shell, copy):
        shell.write_lines("a.csv", "y_true,y_pred", *["a,a", "b,b"] * 15)
        copy("a.csv", "a (1).csv")
        shell.assert_rejected(f"{GATE} a.csv 'a (1).csv'", "same bytes")
        assert shell.get_counts("a.csv 'a (1).csv' --id none") == (0, 60)

    def test_repeated_cross_validation_is_rejected(self, shell):
        rows = (f"{i},{r},{i % 5},1,1" for r in range(10) for i in range(20))
        shell.write_lines("a.csv", "idx,repeat,fold,y_true,y_pred", *rows)
        shell.assert_rejected(f"{GATE} a.csv", "--cluster", expected_counts=(0, 200))

    @pytest.mark.parametrize("name", ["model", "Model Name", "seed", "run_id", "Epoch"])
    @pytest.mark.parametrize("numbered", ["", "index"])
    def test_models_and_trials_are_not_pooled(self, shell, name, numbered):
        shell.write_lines(
            "a.csv", f"{numbered},{name},actual,predicted", "0,m,1,1", "1,m,0,0", "2,n,1,0", "3,n,0,0"
        )
        shell.assert_rejected("estimate a.csv", name, expected_counts=(0, 2))

    def test_model_column_is_accepted_with_unique_ids(self, shell):
        shell.write_lines("a.csv", "id,model,site,correct", "1,x,a,1", "2,y,a,0", "3,y,b,1")
        assert shell.get_counts("a.csv") == shell.get_counts("a.csv --cluster site") == (1, 3)

    @pytest.mark.parametrize("name", ["model", "filter", "decoding"])
    def test_suggestions_never_pool_models(self, shell, name):
        shell.write_lines(
            "a.csv", f"id,{name},correct", *(f"{i},{m},{int(m == 'x')}" for m in "xy" for i in range(9))
        )
        shell.assert_rejected("estimate a.csv", name, expected_counts=(0, 9))
        assert not any("--cluster" in suggestion for suggestion in shell.get_suggestions("estimate a.csv"))

    def test_many_clusters_spill_to_disk_under_memory_limit(self, shell, monkeypatch):
        monkeypatch.setattr("relest.io.backends.connection._get_resource_limits", lambda: (2, "200MB"))
        record = '{{"id":"{:032x}","y_true":{k},"y_pred":{k},"patient":"p{}"}}'
        for name in ("a.jsonl", "b.jsonl"):
            shell.write_lines(name, *(record.format(i * 2654435761, i // 2, k=i % 7) for i in range(500_000)))
        assert shell.run_json("compare a.jsonl b.jsonl --cluster patient")["models"][0]["items"] == 500_000


class TestMissingValues:
    @pytest.mark.parametrize(
        ("header", "blank", "correct_row"), [("correct", "", "1"), ("correct,ms", ",", "1,2.5")]
    )
    def test_blank_rows_among_outcomes_are_rejected(self, shell, header, blank, correct_row):
        shell.write_lines("a.csv", header, *[blank, correct_row] * 60)
        shell.assert_rejected("estimate a.csv", "60 blank rows", expected_counts=(60, 120))
        assert shell.get_counts("a.csv --missing drop") == (0, 60)

    @pytest.mark.parametrize("word", ["NULL", "null", "NaN", "\\N", "#N/A", "NA", "?"])
    def test_placeholder_in_both_label_columns_is_not_correct(self, shell, word):
        shell.write_lines(
            "a.csv", "y_true,y_pred", *["cat,cat"] * 15, *["dog,cat"] * 5, *[f"{word},{word}"] * 380
        )
        shell.assert_rejected("estimate a.csv", "missing value", expected_counts=(5, 20))

    def test_json_nan_is_a_missing_label(self, shell):
        answered = ['{"label":"a","pred":"a"}', '{"label":"b","pred":"a"}'] * 10
        shell.write_lines("a.jsonl", *answered, *['{"label":NaN,"pred":NaN}'] * 380)
        shell.assert_rejected("estimate a.jsonl", "neither truth nor", expected_counts=(390, 400))
        assert shell.get_counts("a.jsonl --missing drop") == (10, 20)

    def test_null_in_a_counts_table_is_rejected(self, shell):
        shell.write_lines("a.csv", "y_true,y_pred,n_items", "0,0,10", "1,1,5", "1,0,5", "NULL,NULL,400")
        shell.assert_rejected("estimate a.csv", "NULL", expected_counts=(5, 20))

    @pytest.mark.parametrize("answered", [100, 3000])
    def test_records_without_labels_are_rejected(self, shell, answered):
        shell.write_lines(
            "a.jsonl", *[json.dumps({"label": 1, "pred": 1})] * answered, *['{"error":"timeout"}'] * 50
        )
        shell.assert_rejected("estimate a.jsonl", "50 rows", expected_counts=(50, answered + 50))

    @pytest.mark.parametrize("size", [1300, LARGE_ROW_COUNT])
    def test_missing_outcomes_are_wrong_at_any_file_size(self, shell, size):
        shell.write_lines(
            "a.csv", "id,text,correct", *(f"a{i},x,1" for i in range(size)), *[",timeout,"] * (size // 13)
        )
        assert shell.get_counts("a.csv") == (size // 13, size + size // 13)

    def test_row_with_content_in_last_column_is_not_blank(self, shell):
        feature_names = ",".join(f"f{i}" for i in range(30))
        shell.write_lines(
            "a.csv", f"id,correct,{feature_names}", "1,1" + ",x" * 30, "," * 31 + "timeout", "," * 31
        )
        assert shell.get_counts("a.csv") == (1, 2)

    @pytest.mark.parametrize("other", ["", "unsure"])
    def test_missing_prediction_is_not_a_true_negative(self, shell, other):
        shell.write_lines("a.csv", "y_true,y_pred", *["sick,sick", "well,well", f"well,{other}"] * 100)
        assert shell.run_json("metrics a.csv --positive sick")["diagnostic"]["specificity"]["value"] == 0.5

    @pytest.mark.parametrize("word", ["None", "NULL", ""])
    def test_gate_does_not_pass_with_missing_baseline_predictions(self, shell, word):
        shell.write_lines(
            "old.csv", "id,y_true,y_pred", *(f"{i},{i % 2},{word if i < 90 else i % 2}" for i in range(300))
        )
        shell.write_lines(
            "new.csv", "id,y_true,y_pred", *(f"{i},{i % 2},{(i + (i < 40)) % 2}" for i in range(300))
        )
        for missing in ("", "--missing wrong"):
            assert shell.run(f"gate new.csv --baseline old.csv {missing}").exit_code in (1, 3)

    def test_one_missing_baseline_prediction_needs_no_option(self, shell):
        for name, missing_indices in {"old.csv": [299], "crashed.csv": range(100), "good.csv": []}.items():
            shell.write_lines(
                name, "id,correct", *(f"{i},{'' if i in missing_indices else 1}" for i in range(300))
            )
        assert shell.run("gate crashed.csv --baseline old.csv --margin 2%").exit_code == 1
        assert shell.run("gate good.csv --baseline old.csv --margin 2%").exit_code == 0

    def test_excel_error_cells_are_missing_outcomes(self, shell):
        save_sheet([[value] for value in ["correct", *[1] * 60, *["#N/A", "#DIV/0!"] * 20]])
        assert shell.get_counts("a.xlsx") == (40, 100)
        save_sheet([["id", "correct"], [1, 1], ["#N/A", "#N/A"], ["#N/A", "#N/A"]])
        assert shell.get_counts("a.xlsx") == (2, 3)

    def test_arrow_dictionary_nulls_are_missing_predictions(self):
        pred = pa.chunked_array([pa.array(["cat"] * 100 + ["dog"] * 10 + [None] * 90).dictionary_encode()])
        assert relest.estimate(pa.chunked_array([["cat"] * 100 + ["dog"] * 100]), pred).wrong == 90

    def test_unmatched_item_needs_its_weight_from_the_truth_file(self, shell):
        shell.write_lines("truth.csv", "id,label,v", "1,a,1", "2,b,1", "3,a,2")
        shell.write_lines("a.csv", "id,pred,w", "1,a,1", "2,a,3")
        shell.assert_rejected(
            "estimate a.csv --truth-file truth.csv --weight w", "Put the weights in the truth file"
        )
        assert (
            shell.run_json("estimate a.csv --truth-file truth.csv --weight w --missing drop")["error"] == 0.75
        )
        assert shell.run_json("estimate a.csv --truth-file truth.csv --weight v")["error"] == 0.75


class TestColumnsAndOptions:
    @pytest.mark.parametrize("header", ["id,passed,y_pred", "id,correct,prediction"])
    def test_truth_column_with_an_outcome_name_is_rejected(self, shell, header):
        shell.write_lines("a.csv", header, *(f"{i},{int(i > 1)},{i % 2}" for i in range(200)))
        shell.assert_rejected(f"{GATE} a.csv", "--truth", expected_counts=(100, 200))

    def test_feature_with_a_frequency_name_is_rejected(self, shell):
        shell.write_lines(
            "a.csv", "id,y_true,y_pred,n_items", *(f"{i},ok,ok,12" for i in range(9)), "9,fraud,ok,1"
        )
        shell.assert_rejected("estimate a.csv", "n_items", expected_counts=(1, 10))
        for name in ("n", "n_items"):
            shell.write_lines("b.csv", f"y_true,y_pred,{name}", *["0,0,12", "1,1,12", "0,0,12"] * 3, "1,0,1")
            shell.assert_rejected("estimate b.csv", "--frequency", expected_counts=(1, 10))

    @pytest.mark.parametrize("name", ["error", "is_wrong", "Failed", "has_error", "not_correct"])
    def test_one_means_wrong_in_an_error_indicator(self, shell, name):
        shell.write_lines("a.csv", f"id,{name}", *(f"{i},1" for i in range(200)))
        assert shell.get_counts(f"a.csv --outcome {name}") == (200, 200)

    @pytest.mark.parametrize("name", ["no_rag_correct", "pass_fail", "no_error", "right_or_wrong"])
    def test_one_means_correct_in_other_outcome_columns(self, shell, name):
        shell.write_lines("a.csv", f"id,{name}", "1,0")
        assert shell.get_counts(f"a.csv --outcome {name}") == (1, 1)

    @pytest.mark.parametrize("name", ["patient", "Patient ID", "MRN", "subject_id"])
    def test_scans_of_one_patient_are_not_independent(self, shell, name):
        shell.write_lines("a.csv", f"id,{name},correct", *(f"{i},p{i // 3},1" for i in range(60)))
        shell.assert_rejected("gate a.csv --max-error 5%", "one person", expected_counts=(0, 60))
        assert shell.run(shell.get_suggestions("gate a.csv --max-error 5%")[0]).exit_code == 3
        shell.write_lines("b.csv", f"{name},subject,correct", "p1,law,1", "p2,law,0", ",law,1", ",law,1")
        assert shell.get_counts("b.csv") == (1, 4)

    @pytest.mark.parametrize("unpaired", ["", "--unpaired"])
    def test_repeated_patients_in_a_long_table_are_rejected(self, shell, unpaired):
        for scans in (1, 3):
            rows = (f"{i},{model},p{i // scans},1" for model in "ab" for i in range(60))
            shell.write_lines(f"{scans}.csv", "id,model,patient,correct", *rows)
        assert shell.run_json(f"compare 1.csv --model model {unpaired}")["models"][0]["items"] == 60
        shell.assert_rejected(
            f"compare 3.csv --model model {unpaired}", "one person", expected_counts=(0, 60)
        )

    def test_slicing_by_patient_does_not_disable_the_cluster_check(self, shell):
        shell.write_lines("a.csv", "id,patient,correct", *(f"{i},p{i // 30},1" for i in range(90)))
        command = "gate a.csv --by patient --max-error 20%"
        shell.assert_rejected(command, "one person", expected_counts=(0, 90))
        assert shell.run(shell.get_suggestions(command)[0]).exit_code == 3

    def test_unique_text_column_is_suggested_as_the_id(self, shell):
        shell.write_lines("a.csv", "case,correct", *(f"c{i},{int(i > 2)}" for i in range(12)))
        shell.write_lines("b.csv", "case,correct", *(f"c{i},{int(i > 2)}" for i in reversed(range(12))))
        assert (
            shell.run_json(shell.get_suggestions("compare a.csv b.csv")[0])["pairs"][0]["only_a_wrong"] == 0
        )

    def test_copy_of_the_truth_is_not_a_prediction(self, shell):
        shell.write_lines("truth.csv", "id,label", "1,0", "2,1")
        shell.write_lines("a.csv", "id,label,output,prob", "1,0,1,0.9", "2,1,0,0.8")
        shell.write_lines("b.csv", "id,p_0,p_1", "1,0.4,0.6", "2,0.3,0.7")
        for name in ("a.csv", "truth.csv"):
            shell.assert_rejected(f"estimate {name} --truth-file truth.csv", "copy of")
        shell.assert_rejected(
            "estimate a.csv --truth-file truth.csv --threshold 0.5", "no scores", expected_counts=(1, 2)
        )
        assert shell.get_counts("b.csv --truth-file truth.csv") == (1, 2)

    def test_truncated_run_keeps_its_missing_items(self, shell):
        shell.write_lines("old.csv", "id,correct", *(f"{i},1" for i in range(1000)))
        shell.write_lines("new.csv", "id,correct", *(f"{i},1" for i in range(700)))
        shell.assert_rejected(
            "gate new.csv --baseline old.csv --margin 1%", "do not match", expected_counts=(300, 1000)
        )

    def test_threshold_is_not_ignored(self, shell):
        shell.write_lines("a.csv", "y_true,y_pred,y_prob", *["1,1,0.6", "1,1,0.95", "0,0,0.1"] * 10)
        shell.assert_rejected("estimate a.csv --threshold 0.9", "no scores", expected_counts=(10, 30))

    @pytest.mark.parametrize(
        "option",
        [
            "--sheet x",
            "--records x",
            "--id-per-file",
            "--map-pred a=b",
            "--labels loose",
            "--threshold 0.5",
            "--common",
        ],
    )
    def test_option_without_effect_is_rejected(self, shell, option):
        shell.write_lines("a.csv", "passed", "yes", "no")
        assert shell.run(f"{GATE} a.csv {option}").exit_code == 2

    @pytest.mark.parametrize("option", ["--encoding cp1252", "--delimiter ';'", "--no-header"])
    def test_parquet_rejects_text_file_options(self, shell, option):
        pq.write_table(pa.table({"correct": [1, 0]}), "a.parquet")
        shell.assert_rejected(f"estimate a.parquet {option}", "no effect", expected_counts=(1, 2))

    def test_one_invalid_outcome_does_not_disable_the_consistency_check(self, shell):
        shell.write_lines("a.csv", "y_true,y_pred,correct", *["1,1,0"] * 100, "1,1,error")
        shell.assert_rejected(f"{GATE} a.csv", "disagree on 100 items", (101, 101))

    def test_parquet_column_names_are_case_sensitive(self, shell):
        pq.write_table(pa.table({"Correct": [1] * 100, "correct": [0] * 100}), "a.parquet")
        assert shell.get_counts("a.parquet --outcome correct") == (100, 100)

    def test_unknown_struct_field_is_rejected(self, shell):
        pq.write_table(pa.table({"y_true": [1], "m": [{"my_x": 1}]}), "a.parquet")
        shell.assert_rejected("estimate a.parquet --pred m.x", "m.my_x")
        assert shell.get_counts("a.parquet --pred m.my_x") == (0, 1)

    def test_binary_parquet_labels_are_decoded(self, shell):
        pq.write_table(pa.table({"y_true": ["é".encode(), b"b"], "y_pred": ["é", "é"]}), "a.parquet")
        assert shell.get_counts("a.parquet") == (1, 2)

    def test_hidden_sheet_is_ignored(self, shell):
        book = openpyxl.Workbook()
        for row in (["y_true", "y_pred"], ["a", "a"], ["b", "b"]):
            book.active.append(row)
        visible_sheet = book.create_sheet("results")
        for row in (["Histology", "Scan"], ["a", "b"]):
            visible_sheet.append(row)
        book.worksheets[0].sheet_state, book.active = "hidden", 1
        book.save("a.xlsx")
        shell.assert_rejected("estimate a.xlsx", "Histology")
        assert (
            "'results'"
            in shell.run_json("estimate a.xlsx --truth Histology --pred Scan --labels exact")["notes"][0]
        )

    def test_diagnostic_table_axes_are_inferred(self, shell):
        rows = ("Test positive,90,30,120", "Test negative,10,870,880", "Total,100,900,1000")
        shell.write_lines("a.csv", ",Reference positive,Reference negative,Total", *rows)
        for matrix in ("--matrix", ""):
            result = shell.run_json(f"metrics a.csv {matrix} --positive positive")
            assert result["diagnostic"]["sensitivity"]["value"] == 0.9


class TestRows:
    def test_value_equal_to_its_header_is_counted(self, shell):
        shell.write_lines(
            "a.csv", ",correct", *(f"{i},{'wrong' if i < 3 else 'correct'}" for i in range(100))
        )
        assert shell.get_counts("a.csv") == (3, 100)

    def test_repeated_header_is_excluded(self, shell):
        shell.write_lines("a.csv", *["passed", *["1"] * 14] * 4)
        assert shell.get_counts("a.csv") == (0, 56)

    @pytest.mark.parametrize("header", ["id,correct", ",correct", "question,correct"])
    @pytest.mark.parametrize("footer", ["mean,1.0", "Total,58", "Average,0.97"])
    def test_summary_footer_is_excluded(self, shell, header, footer):
        shell.write_lines("a.csv", header, *(f"{i},1" for i in range(58)), footer)
        result = shell.run_json("estimate a.csv")
        assert (result["items"], result["rows"]["left_out"]) == (58, {"totals": 1})

    def test_summary_word_among_text_ids_is_an_item(self, shell):
        shell.write_lines("a.csv", "id,correct", "kind,1", "mean,0", "total,1")
        assert shell.get_counts("a.csv") == (1, 3)

    @pytest.mark.parametrize("end", ["\n", "\n \n"])
    def test_quotes_in_an_unquoted_tsv_are_literal(self, shell, end):
        rows = [
            "text\ty_true\ty_pred",
            *["fine\ta\ta"] * 70,
            '"starts so\ta\tb',
            *["poor\ta\tb"] * 30,
            '6 ft 2"\ta\ta',
        ]
        Path("a.tsv").write_text(end.join(rows))
        assert shell.get_counts("a.tsv") == (31, 102)
        shell.write_lines("b.tsv", "text\ty_true\ty_pred", '"Great" film\ta\ta', "ok\tb\ta")
        assert shell.get_counts("b.tsv") == (1, 2)

    def test_where_handles_spelling_variants(self, shell):
        shell.write_lines("a.csv", "test,split,correct", *["True,dev,1"] * 100)
        shell.write_lines("b.jsonl", *['{"test":true,"split":"Dev","correct":0}'] * 100)
        assert shell.get_counts("a.csv b.jsonl --where test=True") == (100, 200)
        shell.assert_rejected("estimate a.csv b.jsonl --where split=dev", "'Dev'", expected_counts=(100, 200))

    def test_slices_follow_the_spelling_rules(self, shell):
        shell.write_lines("a.csv", "site,correct", "north,1", "NORTH,0", "north ,1", "south,1")
        shell.assert_rejected("metrics a.csv --by site", "NORTH", expected_counts=(1, 4))
        assert [
            len(shell.run_json(f"metrics a.csv --by site --labels {mode}")["slices"])
            for mode in ("loose", "exact")
        ] == [2, 3]

    def test_every_row_is_accounted_for(self, shell):
        shell.write_lines("a.csv", "split,y_true,y_pred", "test,a,a", "test,b,a", "test,,a", "train,a,a")
        rows = shell.run_json("estimate a.csv --where split=test")["rows"]
        assert rows == {"read": 4, "counted": 2, "left_out": {"filter": 1, "no truth": 1}}

    def test_merging_does_not_drop_a_slice_rule(self, shell):
        shell.write_lines("a.csv", "site,correct,n_items", "north,1,2000", "south,1,70", "south,0,30")
        shell.write_lines("b.csv", "correct,n_items", "1,10")
        shell.assert_rejected(f"{GATE} a.csv b.csv", "'site'", expected_counts=(30, 2110))

    def test_model_limit_applies_to_unpaired_models(self, shell):
        shell.write_lines("a.csv", "model,correct", *(f"m{i},1" for i in range(201)))
        shell.assert_rejected("compare a.csv --model model --unpaired", "200 models")


class TestLibrary:
    def test_keyword_array_is_used(self):
        assert relest.gate([1] * 198 + [0] * 2, pred=[0, 1] * 100, max_error="5%").wrong == 100

    def test_labels_with_dots_are_not_file_names(self):
        truth = ["sci.med", "rec.autos"] * 10
        assert relest.compare(truth, truth, truth[::-1]).models[1].wrong == 20

    def test_frame_joins_a_truth_file(self, shell):
        shell.write_lines("truth.csv", "id,y_true", "1,a", "2,b")
        frame = pd.DataFrame({"id": [2, 1], "y_pred": ["a", "a"]})
        assert relest.metrics(frame, truth_file="truth.csv").wrong == 1
        assert relest.metrics(frame.set_index("id"), truth_file="truth.csv").wrong == 1

    def test_frames_with_repeated_trials_pair(self):
        frame = pd.DataFrame({"task_id": np.repeat(range(10), 3), "correct": [1, 0, 1] * 10})
        assert relest.compare({"a": frame, "b": frame}, cluster="task_id").models[0].items == 30

    def test_arrow_chunks_with_different_dictionaries_are_decoded(self):
        column = pa.chunked_array([pa.array(part).dictionary_encode() for part in (["a", "b"], ["c", "a"])])
        assert get_counts(relest.metrics(pa.table({"y_true": column, "y_pred": column}))) == (0, 4)

    def test_large_nullable_ids_stay_distinct(self):
        assert relest.estimate([1, 0, 1], id=pa.array([2**60, 2**60 + 1, None])).items == 3

    def test_frames_with_duplicate_list_and_interval_columns(self):
        duplicate_columns = pd.DataFrame([[1, 1, 0, 5, 5]], columns=["y_true", "y_pred", "y_pred", "x", "x"])
        with pytest.raises(relest.InputError, match="Several columns"):
            relest.estimate(duplicate_columns)
        assert get_counts(relest.estimate(duplicate_columns.iloc[:, [0, 1, 3, 4]])) == (0, 1)
        lists = pd.DataFrame({"y_true": [["a", "b"], ["a"]], "y_pred": [np.array(["b", "a"]), ["b"]]})
        assert get_counts(relest.estimate(lists, lists="sets")) == (1, 2)
        long = pd.DataFrame({"y_true": [np.zeros(1200, int)], "y_pred": [1 * (np.arange(1200) == 600)]})
        assert (
            get_counts(relest.estimate(long))
            == get_counts(relest.estimate(long.y_true, long.y_pred))
            == (1, 1)
        )
        bins = pd.DataFrame({"correct": [1, 0], "age": pd.cut([10, 70], [0, 50, 99])})
        assert [row.value for row in relest.metrics(bins, by="age").slices] == ["(0, 50]", "(50, 99]"]

    @pytest.mark.parametrize(
        "options", [{"clustr": None}, {"sheet": "one"}, {"truth": [0, 0]}, {"common": True}]
    )
    def test_no_option_is_ignored(self, options):
        with pytest.raises((relest.InputError, TypeError)):
            relest.metrics([1, 0], [1, 1], **options)


def test_numeric_and_text_cluster_names_stay_distinct(shell):
    names = ["0", "7", "007", "-1", "-7", str(2**31 - 1), str(2**31), str(2**63), "p7", "7.5"]
    rows = [
        f"{name},{int(trial > index % 3)}" for index, name in enumerate(names) for trial in range(index + 1)
    ]
    shell.write_lines("a.csv", "person,correct", *rows)
    result = shell.run_json("estimate a.csv --cluster person")
    shell.run("count a.csv --cluster person -o counts.csv")  # a counts table names each cluster
    assert result["clusters"] == len(names)
    assert result["confidence"] == pytest.approx(shell.run_json("estimate counts.csv")["confidence"])
