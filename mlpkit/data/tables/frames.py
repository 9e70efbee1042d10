"""Tables whose columns have types: Parquet files, DataFrames and arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpkit.data.tables.limits import MAX_UNPACKED, check_limit, check_width
from mlpkit.data.tables.names import distinct_names
from mlpkit.data.tables.source import Chunk, Source, as_text, chunk_rows
from mlpkit.errors import InputError


def open_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    damaged = InputError(f"{path.name} is a damaged or unfinished Parquet file. Write it again.")
    try:
        with ParquetFile(path) as file:
            fields, metadata = list(file.schema_arrow), file.metadata
    except (pa.ArrowException, OSError):
        raise damaged from None
    check_width(path.name, len(fields))
    largest = max((metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)), default=0)
    check_limit(f"bytes in a row group of {path.name}", largest, MAX_UNPACKED, "Write smaller row groups.")
    kept = [index for index, field in enumerate(fields) if not field.name.startswith("__index_level_")]

    def chunks() -> Iterator[Chunk]:
        number = 1
        try:
            with ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
                for batch in file.iter_batches(chunk_rows(len(fields)), use_threads=False):
                    yield Chunk(
                        number + np.arange(len(batch)), [_plain(batch.column(index)) for index in kept]
                    )
                    number += len(batch)
        except (pa.ArrowException, OSError):
            raise damaged from None

    declared = {n: "category" for n, index in enumerate(kept) if pa.types.is_dictionary(fields[index].type)}
    return Source(
        path.name, distinct_names([fields[i].name for i in kept]), True, chunks, "Parquet", None, declared
    )


def open_frame(data: object) -> Source:
    """A DataFrame, a dict of columns, one record or a list of them, or unnamed rows such as an array."""
    if isinstance(data, pd.Series):
        data = data.to_dict()
    if isinstance(data, dict) and data and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    try:
        named = isinstance(data, pd.DataFrame | dict) or (
            isinstance(data, list) and data and type(data[0]) is dict
        )
        if not named and np.ndim(data) != 2:  # type: ignore[arg-type]
            raise ValueError("it needs rows and columns; write one row as [row]")
        frame = pd.DataFrame(data if named or isinstance(data, list) else np.asarray(data), copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not a table: {error}.") from None
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        frame = frame.reset_index(allow_duplicates=True)
    height, width = frame.shape
    check_width("the data", width)
    has_header = list(frame.columns) != list(range(width))

    def chunks() -> Iterator[Chunk]:
        for start in range(0, height, chunk_rows(width)):
            part = frame.iloc[start : start + chunk_rows(width)] if height > chunk_rows(width) else frame
            yield Chunk(
                start + 1 + np.arange(len(part)), [_from_series(series) for _, series in part.items()]
            )

    names = distinct_names([str(name) if has_header else "" for name in frame.columns])
    declared = {
        n: "category" for n, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.CategoricalDtype)
    }
    return Source("the data", names, has_header, chunks, "in memory", None, declared)


def _from_series(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    try:
        # Arrow takes far longer to look a Series over than to convert a few values.
        values = pa.array(series.to_numpy() if series.dtype == float else series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = zip(series, series.isna(), strict=True)
        return pa.array([None if missing else as_text(cell) for cell, missing in cells], pa.string())
    return _plain(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)


def _plain(values: pa.Array) -> pa.Array:
    """Numbers, booleans and dates stay typed, a duration becomes hours, and all else becomes text."""
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        return _plain(values.dictionary_decode())
    if types.is_floating(kind) or types.is_decimal(kind):
        return values if types.is_float64(kind) else values.cast(pa.float64())
    if types.is_duration(kind):
        return pa.array(values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "h"), from_pandas=True)
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_timestamp(kind) or types.is_date(kind):
        return values
    try:
        return pa.concat_arrays([values.cast(pa.string())])  # A slice would keep its whole column's text.
    except pa.ArrowException:
        return pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], pa.string())
