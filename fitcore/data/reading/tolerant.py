"""The way through any delimited text: Arrow splits it into cells, which are then interpreted."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fitcore.data.arrow import from_text, is_blank
from fitcore.data.columns import Column
from fitcore.data.reading.layout import Layout
from fitcore.data.reading.text import as_utf8
from fitcore.errors import InputError

BLOCK_BYTES = 1 << 22


def parse_any(layout: Layout) -> list[Column]:
    """The columns, without blank rows. A row of the wrong length is an error."""
    try:
        arrays = _split(layout).columns
    except pa.ArrowInvalid as error:
        for line, _, row in layout.records():
            if len(row) != len(layout.names):
                raise InputError(
                    f"The table has {len(layout.names)} columns, but {layout.place(line)} has "
                    f"{len(row)}: {layout.delimiter.join(row)[:60]!r}. Correct or remove that row, "
                    "or set delimiter or skip_rows."
                ) from None
        raise InputError(f"Cannot read {layout.name}: {error}") from None
    columns = [from_text(array, layout.notation) for array in arrays]
    blank = is_blank(arrays[0])
    for array in arrays[1:]:
        if blank.any():
            blank &= is_blank(array)
    if len(arrays) == 1:  # a blank line is how a lone column writes an empty cell
        blank = np.logical_and.accumulate(blank[::-1])[::-1]
    return [column.take(np.flatnonzero(~blank)) for column in columns] if blank.any() else columns


def _split(layout: Layout) -> Any:
    def skip_if_blank(row: Any) -> str:
        return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

    keys = [str(position) for position in range(len(layout.names))]
    return csv.read_csv(
        pa.BufferReader(as_utf8(layout.text, layout.name)),
        csv.ReadOptions(
            column_names=keys,
            skip_rows=layout.skip,
            block_size=max(BLOCK_BYTES, 1000 * len(keys)),
            use_threads=False,  # no callback into Python from Arrow's threads
        ),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(keys) > 1,
            invalid_row_handler=skip_if_blank,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
