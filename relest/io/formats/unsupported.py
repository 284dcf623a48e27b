"""Formats that relest does not read, detected so that the error names the format and not a CSV fault."""

import re

from relest.exceptions import InputError
from relest.io.formats.base import Format, ReaderContext, Shard
from relest.io.formats.files import LocalFile

_SIGNATURES = {
    "an Arrow or Feather file": rb"ARROW1|FEA1|\xff\xff\xff\xff",
    "a NumPy file": rb"\x93NUMPY|PK\x03\x04.{26}[^/]{1,100}?\.npy",
    "a PyTorch file": rb"PK\x03\x04.{26}.{1,100}?data\.pkl",
    "a zip archive, to extract first": rb"(?i)PK\x03\x04.{26}[ -~]{1,200}?\.(csv|tsv|txt|json|parquet|xlsx)",
    "a tar archive, to extract first": rb".{257}ustar[ \x00]",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "an SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb".{8}DUCK.\x00",
    "an ORC or Avro file": rb"ORC[\x00-\x1f]|Obj\x01",
    "a file of R, SPSS, Stata or MATLAB": rb"RD[AX][23]\n|X\n\x00\x00|\$FL[23]|<stata_dta>|MATLAB \d",
    "a PDF": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "HTML or XML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
    "an ARFF file": rb"(?i)(%[^\n]*\n|\s)*@relation\s",
    "a Git LFS pointer, whose file was not fetched": rb"version https://git-lfs",
}


def _detect_format(file: LocalFile) -> str | None:
    matches = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, file.head_bytes, re.DOTALL))
    return next(matches, None)


def _is_unsupported(file: LocalFile, context: ReaderContext) -> bool:
    return _detect_format(file) is not None


def _reject_file(file: LocalFile, context: ReaderContext) -> list[Shard]:
    raise InputError(f"{file.name} is {_detect_format(file)}. relest reads CSV, JSON, Parquet and workbooks.")


UNSUPPORTED_FORMAT = Format("unsupported", _is_unsupported, _reject_file)
