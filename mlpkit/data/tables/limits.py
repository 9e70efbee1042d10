"""How large a table may be. docs/tables.md states the same figures."""

from mlpkit.errors import InputError

MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000
MAX_LEVELS = 64  # of a category that get an input
MAX_LINE = 2**22  # characters
MAX_UNPACKED = 2**30  # bytes of a workbook, or of one Parquet row group: each is unpacked whole
MAX_SHEET_CELLS = 50_000_000
MAX_CELLS = 2**31  # held in memory for training, before or after encoding
MIN_ROWS = 10


def check_limit(what: str, count: int, limit: int, fix: str) -> None:
    if count > limit:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {limit:,}. {fix}")


def check_width(name: str, count: int) -> None:
    check_limit(f"columns in {name}", count, MAX_COLUMNS, "A table has one example a row.")
