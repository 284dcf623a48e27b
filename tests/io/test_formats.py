import bz2
import csv
import gzip
import io
import json
import lzma
import sys
import tempfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relest
from relest.io.limits import MAX_LINE_BYTES
from tests.helpers import SAMPLES, get_counts, get_statistics

zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
CANONICAL_CSV = "id,truth,pred\n1,a,a\n2,b,a\n3,b,b\n"
COMPRESSORS = [gzip.compress, zstd.compress, bz2.compress, lzma.compress]


@pytest.fixture(scope="module")
def large_rows():
    """Rows that fill several of DuckDB's read buffers."""
    return [f"{row},a,{'ab'[row % 5 == 0]},{'x' * 60}\n" for row in range(150_000)]


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        *(CANONICAL_CSV.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(
            CANONICAL_CSV.replace("\n", line_end)
            for line_end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n \n", "\n,,\n", "\n,\n", ",\n")
        ),
        CANONICAL_CSV.replace("\n", "\r\n", 2),
        CANONICAL_CSV.rstrip(),
        "\ufeff" + CANONICAL_CSV,
        "\n\n" + CANONICAL_CSV,
        "Results; run 7, final\nCorrect\n\n" + CANONICAL_CSV,
        "sep=;\r\n" + CANONICAL_CSV.replace(",", ";"),
        '"two\nlines",truth,pred\r\nx,a,a\r\ny,b,a\r\nz,b,b\r\n',
        ",truth,pred\n0,a,a\n1,b,a\n2,b,b\n",
        '"truth","pred"\n"1","a","a"\n"2","b","a"\n"3","b","b"\n',
        "id,truth,pred\n1,a,a\n\ufeffid,truth,pred\n2,b,a\nid,truth,pred\n3,b,b\n",
        "id,correct\n1,1\n,\n2,0\n\n3,1\n",
        'correct\n1\n""\n1\n',
    ],
)
@pytest.mark.parametrize("is_large", [False, True])
def test_csv_variants_give_the_same_counts(write_file, request, text, is_large):
    if is_large:
        request.getfixturevalue("force_large_input_mode")
    assert get_counts(relest.estimate(write_file(text.encode()))) == (1, 3)


LABEL_STRATEGY = st.text(st.sampled_from("ab ,;|\t\"\n'é猫\\#"), min_size=1, max_size=4).map(
    lambda text: f"x{text}x"
)


@given(
    rows=st.lists(st.tuples(LABEL_STRATEGY, LABEL_STRATEGY, st.booleans()), min_size=1, max_size=20),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    preamble=st.sampled_from(["", "\ufeff", "A title\n", "\n"]),
    column_order=st.permutations(range(3)),
    split_index=st.integers(0, 20),
    compress=st.sampled_from([bytes, *COMPRESSORS]),
)
def test_random_tables_round_trip_in_random_dialects(
    write_file, rows, delimiter, line_end, quoting, preamble, column_order, split_index, compress
):
    def write_shard(shard_rows, line_end):
        stream = io.StringIO()
        table = [
            ("y_true", "y_pred", "remark"),
            *(
                (truth, truth if is_correct else other_label, other_label)
                for truth, other_label, is_correct in shard_rows
            ),
        ]
        for row in table:  # csv quotes a line break only if it is in the terminator
            line = io.StringIO()
            csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(
                [row[index] for index in column_order]
            )
            stream.write(line.getvalue().removesuffix("\r\n") + line_end)
        return write_file(compress((preamble + stream.getvalue()).encode()))

    result = relest.metrics(
        [write_shard(rows[split_index:], line_end), write_shard(rows[:split_index][::-1], "\n")],
        labels="exact",
    )
    truth, pred = [row[0] for row in rows], [row[0] if row[2] else row[1] for row in rows]
    assert get_counts(result) == (
        sum(label != prediction for label, prediction in zip(truth, pred, strict=True)),
        len(rows),
    )
    assert get_statistics(result) == get_statistics(relest.metrics(truth, pred, labels="exact"))


def test_every_format_gives_the_same_result(tmp_path):
    frame = pd.read_csv(SAMPLES / "digits_old.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx")
    frame.to_json(tmp_path / "a.json", orient="records", indent=2)
    frame.to_json(tmp_path / "a.jsonl.gz", orient="records", lines=True)
    frame.astype({"y_pred": float}).to_csv(tmp_path / "p[1] *'.tsv", sep="\t")
    (tmp_path / "p1 x'.tsv").write_text(CANONICAL_CSV)
    expected = get_statistics(relest.metrics(SAMPLES / "digits_old.csv", by="ink"))
    for name in ("a.parquet", "a.xlsx", "a.json", "a.jsonl.gz", "p[1] *'.tsv"):
        assert get_statistics(relest.metrics(tmp_path / name, by="ink")) == expected, name
    frame[:400].to_parquet(tmp_path / "b.parquet")
    frame[400:].to_json(tmp_path / "b.json", orient="records")
    assert get_statistics(relest.metrics([tmp_path / "b.parquet", tmp_path / "b.json"], by="ink")) == expected


def test_non_utf8_text_requires_the_encoding_option(write_file):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        path = write_file(CANONICAL_CSV.replace("b", "é").encode(encoding))
        with pytest.raises(relest.InputError, match="encoding="):
            relest.estimate(path)
        assert get_counts(relest.estimate(path, encoding=encoding)) == (1, 3)


def test_dotted_paths_select_nested_json_keys(write_file):
    records = [
        {
            "doc_id": n,
            "doc": {"a.b": gold},
            "target": "why",
            "resps": [["x"]],
            "exact_match": float(gold == "x"),
        }
        for n, gold in enumerate("xyx")
    ]
    path = write_file("\n".join(map(json.dumps, records)), "samples.jsonl")
    assert (
        get_counts(relest.estimate(path))
        == get_counts(relest.estimate(path, truth="doc.a.b", pred="resps.0.0"))
        == (1, 3)
    )
    assert get_counts(relest.estimate(path, truth="doc.a.b", pred="resps")) == (1, 3)
    with pytest.raises(relest.InputError, match=r"'doc\.a\.b'"):
        relest.estimate(path, truth="doc", pred="resps")


def test_sheet_is_inferred_unless_ambiguous(tmp_path):
    rows = [["truth", "pred"], [1, "1"], [2.0, 1], [True, True]]
    assert get_counts(relest.estimate(write_workbook(tmp_path / "a.xlsx", notes=[["hello"]], data=rows))) == (
        1,
        3,
    )
    path = write_workbook(tmp_path / "b.xlsx", dev=rows, test=rows[:2])
    with pytest.raises(relest.InputError, match="sheet="):
        relest.estimate(path)
    assert get_counts(relest.estimate(path, sheet="test")) == (0, 1)


@pytest.mark.parametrize("line", [2, 70_000, 150_001])
@pytest.mark.parametrize(
    ("row", "cause"), [("x,a\n", "fewer"), ("x,a,a,y,z\n", "more"), ('x,a,"a,y\n', "quote")]
)
def test_malformed_row_error_reports_its_line_number(write_file, large_rows, line, row, cause):
    text = "".join(["id,truth,pred,text\n", *large_rows[: line - 2], row, *large_rows[line - 1 :]])
    with pytest.raises(relest.InputError, match=f"line {line} .*{cause}"):
        relest.estimate(write_file(text.encode()))


@pytest.mark.parametrize("line_end", ["\n", "\n \n"])
def test_unclosed_quote_is_rejected(write_file, line_end):
    with pytest.raises(relest.InputError, match="quote"):
        relest.estimate(write_file(f'truth,pred\na,a{line_end}b,"b\na,a\n'))


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"truth": list("aab"), "item": list("xyz"), "pred": list("abb")})
    frame.set_index(["truth", "item"]).to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert get_counts(relest.estimate(tmp_path / "a.xlsx")) == (1, 3)


def test_csv_text_in_a_quoted_field_is_not_parsed_as_rows(write_file):
    quoted_field = '"' + "1,a,b\n" * 40 + '"'
    assert get_counts(
        relest.estimate(write_file(("remark,truth,pred\n" + f"{quoted_field},a,a\n" * 50_000).encode()))
    ) == (
        0,
        50_000,
    )


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_truncated_or_corrupt_archive_is_rejected(write_file, large_rows, compress):
    compressed = compress("".join(["id,truth,pred,text\n", *large_rows[:9000]]).encode())
    assert get_counts(relest.estimate(write_file(compressed))) == (1800, 9000)
    for corrupt in (
        compressed[:20],
        compressed[: len(compressed) // 2],
        compressed[:-1],
        compressed[:30] + bytes(40) + compressed[70:],
    ):
        with pytest.raises(relest.InputError):
            relest.estimate(write_file(corrupt))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n \n", "no rows"),
        (b"truth,pred\n", "no items"),
        (b"a,a\nb,a\nb,b\nc,c\ntruth,pred\nx,x\n", "above its header"),
        (b'{"acc": 1}\n{"acc": 0}\n{"acc":', "line 3"),
        (b'{"acc": 1}\n' * 200_000 + b'{"acc":\n{"acc": 1}\n', "line 200001"),
        (b'[{"acc": 1}, {"acc": 0},', "truncated"),
        (b'# log\n{"acc": 1}\n', "first line"),
        (b'{"truth": ["a"], "pred": ["a", "b"]}', "differ in length"),
        (b'{"acc": 1, "x": ' + b"[" * 150 + b"]" * 150 + b"}", "100 levels"),
        (b'{"acc": 1, "x": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", "100 levels"),
        (b"PAR1\x15\x04" + bytes(50), "Parquet"),
        (b"PK\x03\x04" + bytes(50), "corrupt"),
        (b"x" * (MAX_LINE_BYTES + 10), "16 MiB"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_malformed_file_error_states_the_cause(write_file, content, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.estimate(write_file(content))


def test_long_rows_are_read_up_to_the_limit(write_file, large_rows):
    def write_with_long_row(size):
        return write_file(
            "".join(["id,truth,pred,text\n", *large_rows[:2000], f"x,a,a,{'y' * size}\nz,a,a,y\n"]).encode()
        )

    assert relest.estimate(write_with_long_row(10 * 2**20)).items == 2002
    for size in (17 * 2**20, 70 * 2**20):
        with pytest.raises(relest.InputError, match="16 MiB"):
            relest.estimate(write_with_long_row(size))


def test_label_cardinality_limit_rejects_ids_but_accepts_free_text(write_file):
    path = write_file(
        (
            "id,truth,pred\n" + "".join(f"{row},t{row % 10**5},t{row % 10**5}\n" for row in range(620_000))
        ).encode()
    )
    assert get_counts(relest.estimate(path, labels="exact")) == (0, 620_000)
    with pytest.raises(relest.InputError, match="'id' has over 500,000"):
        relest.estimate(path, pred="id")


def test_sheet_over_the_cell_limit_is_rejected_before_loading(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1000000"] = "correct", 1
    workbook.save(tmp_path / "sparse.xlsx")
    with pytest.raises(relest.InputError, match="limit"):
        relest.estimate(tmp_path / "sparse.xlsx")


def test_url_empty_directory_and_missing_file_are_rejected(tmp_path):
    for name, cause in {
        "https://example.invalid/a.csv": "local files",
        str(tmp_path): "no data files",
        "nil.csv": "No such",
    }.items():
        with pytest.raises(relest.InputError, match=cause):
            relest.estimate(name)


def test_temporary_files_are_removed(write_file, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    relest.estimate(write_file(gzip.compress(CANONICAL_CSV.encode())))
    with pytest.raises(relest.InputError):
        relest.estimate(write_file(gzip.compress((CANONICAL_CSV + "4\n").encode())))
    assert list((tmp_path / "tmp").iterdir()) == []
