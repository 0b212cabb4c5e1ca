"""A DataFrame as a sheet."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popdesign.study.tables.sheets import Block, Sheet, cell_text


def frame_sheet(frame: Any, rows: int) -> Sheet:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    return Sheet([str(name) for name in frame.columns], ".", _frame_blocks(frame, rows))


def _frame_blocks(frame: Any, rows: int) -> Iterator[Block]:
    for start in range(0, len(frame) if frame.shape[1] else 0, rows):
        part = frame.iloc[start : start + rows]
        count, width = part.shape
        by_column = pa.concat_arrays([_column_text(column) for _, column in part.items()])
        by_row = by_column.take(np.arange(count * width).reshape(width, count).T.ravel())
        cells = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * width, by_row)
        yield Block(cells, np.arange(count) + start + 1)


def _column_text(column: Any) -> pa.Array:
    if column.dtype.kind in "iufb":
        numbers = pa.array(column.astype("Int8") if column.dtype.kind == "b" else column)
        whole = numbers.combine_chunks() if isinstance(numbers, pa.ChunkedArray) else numbers
        return pc.cast(whole, pa.string()).fill_null("")
    return pa.array(map(cell_text, column.astype(object).where(column.notna(), None)), pa.string())
