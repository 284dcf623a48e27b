"""The registry of file formats, in order of precedence."""

from dataclasses import replace

from relest.io.formats.base import ReaderContext, Shard
from relest.io.formats.bfcl import BFCL_FORMAT
from relest.io.formats.csv import CSV_FORMAT
from relest.io.formats.deepeval import DEEPEVAL_FORMAT
from relest.io.formats.evalplus import EVALPLUS_FORMAT
from relest.io.formats.files import LocalFile
from relest.io.formats.helm import HELM_FORMAT
from relest.io.formats.inspect_ai import INSPECT_FORMAT
from relest.io.formats.json_document import COUNTS_JSON_FORMAT, JSON_DOCUMENT_FORMAT
from relest.io.formats.json_records import JSON_RECORDS_FORMAT
from relest.io.formats.junit import JUNIT_FORMAT
from relest.io.formats.lm_eval import LM_EVAL_FORMAT
from relest.io.formats.parquet import PARQUET_FORMAT
from relest.io.formats.printed_matrix import PRINTED_MATRIX_FORMAT
from relest.io.formats.promptfoo import PROMPTFOO_FORMAT
from relest.io.formats.swebench import SWEBENCH_FORMAT
from relest.io.formats.unsupported import UNSUPPORTED_FORMAT
from relest.io.formats.workbook import WORKBOOK_FORMAT

FORMATS = [
    PARQUET_FORMAT,
    INSPECT_FORMAT,
    JUNIT_FORMAT,
    UNSUPPORTED_FORMAT,
    WORKBOOK_FORMAT,
    PRINTED_MATRIX_FORMAT,
    COUNTS_JSON_FORMAT,
    PROMPTFOO_FORMAT,
    DEEPEVAL_FORMAT,
    LM_EVAL_FORMAT,
    EVALPLUS_FORMAT,
    SWEBENCH_FORMAT,
    BFCL_FORMAT,
    HELM_FORMAT,
    JSON_DOCUMENT_FORMAT,
    JSON_RECORDS_FORMAT,
    CSV_FORMAT,
]


def open_file(file: LocalFile, context: ReaderContext) -> list[Shard]:
    """Open `file` with the first format that matches it."""
    file_format = next(candidate for candidate in FORMATS if candidate.matches(file, context))
    return [replace(shard, partition=file.partition) for shard in file_format.open_shards(file, context)]
