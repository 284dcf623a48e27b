"""The documented limits on input size, and the errors that report them."""

from relest.exceptions import InputError, format_option, quote_text

MAX_LABELS = 500_000  # distinct values in a label or slice column
MAX_CELLS = 10_000_000  # distinct combinations of labels, scores, slices and cluster
MAX_LINE_BYTES = 16 * 2**20  # of a CSV row or a JSON record
MAX_DOCUMENT_BYTES = 100 * 2**20  # of a JSON document, which is parsed in memory
MAX_NESTING = 100  # levels in a JSON record
MAX_COLUMNS = 100_000
MAX_SHEET_CELLS = 15_000_000
MAX_FILES = 100_000  # in a directory
MAX_MODELS = 200


def make_cardinality_error(column: str) -> InputError:
    """Report a column that exceeds MAX_LABELS."""
    return InputError(
        f"Column {quote_text(column)} has over {MAX_LABELS:,} distinct values, which is the limit. It may be "
        f"an id, free text or a score. Name the label column, or pass {format_option('threshold')} for a "
        "score."
    )


def make_cell_limit_error() -> InputError:
    """Report an input that exceeds MAX_CELLS."""
    return InputError(
        f"The input has over {MAX_CELLS:,} distinct combinations of labels, scores, slices and clusters, "
        "which is the limit. Slice by fewer columns, round the scores, or use an outcome column instead of "
        "labels."
    )


def make_model_limit_error() -> InputError:
    """Report a comparison that exceeds MAX_MODELS."""
    return InputError(f"The input has over {MAX_MODELS} models, which is the limit.")


def make_line_limit_error(file_name: str) -> InputError:
    """Report a row that exceeds MAX_LINE_BYTES."""
    return InputError(
        f"{file_name} has a row of over {MAX_LINE_BYTES // 2**20} MiB, which is the limit. Check for an "
        "unterminated quote."
    )
