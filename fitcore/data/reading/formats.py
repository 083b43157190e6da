"""Files that state their own columns and types. A library reads all but PROBEN1."""

import base64
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Column, Labels, Numbers
from fitcore.data.conversion.tables import as_table
from fitcore.data.conversion.vectors import declared
from fitcore.data.features.products import SPARSE_FEATURES, SPARSE_SHARE
from fitcore.data.reading.layout import ReadOptions, locate
from fitcore.data.table import Table, TableFile, default_names
from fitcore.errors import FitcoreError, InputError, UnsupportedError

_PROBEN1_SIZES = ("bool_in", "real_in", "bool_out", "real_out")
_PROBEN1_COUNTS = ("training_examples", "validation_examples", "test_examples")
_PROBEN1_KEYS = (*_PROBEN1_SIZES, *_PROBEN1_COUNTS)
PROBEN1 = rb"\s*(%b)\s*=" % "|".join(_PROBEN1_KEYS).encode()
_WRITTEN_BY_POLARS = b"_PL_"
"""In a stored schema. Polars lists a category's levels as it met them, which nobody chose."""
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_DASK_INDEX = "__null_dask_index__"
"""It stays a column, since older models have it as a feature."""
_Retyping: TypeAlias = Mapping[str, Callable[[Column], Column]]


@contextmanager
def reading_as(kind: str, name: str) -> Iterator[None]:
    """Report a library's failure, of whatever class, as a fault in the file."""
    try:
        yield
    except (FitcoreError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # Rust's panics are not of the class Exception
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {name} as {kind}: {reason}") from None


def _extra(module: str, package: str, kind: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UnsupportedError(
            f"Reading {kind} files needs {package}. Install it with: pip install {package}"
        ) from None


def _file(
    source: Any,
    options: ReadOptions,
    categories: _Retyping | None = None,
    first_row: int = 0,
) -> TableFile:
    """The file of a frame or a dict, with the columns in `categories` made into such."""
    table = as_table(source)
    keys = dict(zip(table.columns, getattr(source, "columns", source), strict=True))
    not_missing = set(cells.MISSING_IN_MEMORY).difference(options.notation.missing)
    columns = dict(table.with_levels(dict.fromkeys(keys, not_missing)).columns)
    for name, key in keys.items():
        if categories and key in categories:
            columns[name] = categories[key](columns[name])
    for name in table.select(options.text_columns).columns:
        columns[name] = _category(replace(table, columns=columns).as_spelt([name])[name])
    rows = range(first_row + 1, first_row + table.rows + 1)
    table = replace(
        table, columns=columns, locate=partial(locate, replace(options, unit="row"), rows)
    )
    copies = {name: list(source[keys[name]]) for name in table.select(options.verbatim).columns}
    return TableFile(table, verbatim=copies)


def _category(column: Column, order: Sequence[object] = ()) -> Labels:
    return declared(column.labels(), order)


def _orders(frame: Any, schema: bytes, read_arrow: Callable[[], Any]) -> _Retyping:
    """How to give each category the order that the file declares, which Polars forgets."""
    import polars as pl
    from arro3.core import dictionary_dictionary

    keys = [key for key, kind in frame.schema.items() if kind == pl.Categorical]
    if not keys or not frame.height or _WRITTEN_BY_POLARS in schema:
        return {}
    batch = read_arrow().read_next_batch()
    levels = {key: dictionary_dictionary(batch[key]).to_pylist() for key in keys}
    return {key: partial(_category, order=order) for key, order in levels.items()}


def read_parquet(
    source: bytes | Path,
    options: ReadOptions,
    rows: range | None = None,
    columns: Sequence[str] | None = None,
) -> TableFile:
    """A Parquet file, or only some of its `rows` and `columns`."""
    import polars as pl
    from arro3.io import read_parquet as read_arrow

    def opened() -> Any:
        return io.BytesIO(source) if isinstance(source, bytes) else source

    with reading_as("Parquet", options.name):
        metadata = pl.read_parquet_metadata(opened())
        notes = json.loads(metadata.get("pandas", "{}"))
        schema = base64.b64decode(metadata.get("ARROW:schema", ""))
        scan = pl.scan_parquet(opened(), glob=False, hive_partitioning=False)
        keys = [key for key in scan.collect_schema() if not _UNNAMED_INDEX.fullmatch(key)]
        keys = [key for key in keys if not columns or cells.clean(key) in columns]
        scan = scan if rows is None else scan.slice(rows.start, len(rows))
        frame = scan.select(pl.selectors.by_name(keys)).collect()
        orders = _orders(frame, schema, lambda: read_arrow(opened(), batch_size=1))
        return _as_pandas_had_it(frame, notes, orders, options, rows.start if rows else 0)


def _as_pandas_had_it(
    frame: Any, notes: Mapping[str, Any], orders: _Retyping, options: ReadOptions, first_row: int
) -> TableFile:
    """The file with what only pandas' notes tell: its index, and its categories of numbers."""
    kinds = {note["field_name"]: note["pandas_type"] for note in notes.get("columns", ())}
    categories = {key: _category for key, kind in kinds.items() if kind == "categorical"}
    file = _file(frame, options, {**categories, **orders}, first_row)
    keys = (_DASK_INDEX, *notes.get("index_columns", ()))
    index = {cells.clean(key) for key in keys if key in frame.columns}
    features = tuple(name for name in file.names if name not in index)
    return replace(file, features=features) if index else file


def count_parquet_rows(path: Path, name: str) -> int:
    """The number of rows, from the file's footer."""
    import polars as pl

    with reading_as("Parquet", name):
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return int(scan.select(pl.len()).collect().item())


def read_stata(content: bytes, options: ReadOptions) -> TableFile:
    """A column is a category if all its values have labels."""
    read = _extra("pyreadstat", "pyreadstat", "Stata").read_dta
    with reading_as("a Stata file", options.name):
        data, notes = read(io.BytesIO(content), output_format="dict", encoding=options.encoding)
    labelled = notes.variable_value_labels
    return _file(data, options, {key: partial(_labelled, labelled[key]) for key in labelled})


def _labelled(names: Mapping[object, str], column: Column) -> Column:
    coded = _category(column)
    if not names.keys() >= set(coded.levels):
        return column
    words = [cells.clean(names[level]) for level in coded.levels]
    return coded.relabel(words) if len(set(words)) == len(words) else coded


def read_libsvm(content: bytes, options: ReadOptions) -> TableFile:
    """The target y and features x1, x2, …, which stay a sparse matrix if that saves much."""
    load = _extra("sklearn.datasets", "scikit-learn", "LIBSVM").load_svmlight_file
    base = "auto" if options.zero_based is None else options.zero_based
    with reading_as("LIBSVM", options.name):
        X, y = load(io.BytesIO(content), n_features=options.n_features, zero_based=base)
    names, is_sparse = default_names(X.shape[1]), X.nnz <= SPARSE_SHARE * np.prod(X.shape)
    if len(names) >= SPARSE_FEATURES and is_sparse:
        file = _file({"y": y}, options)
        table = replace(as_table(X), vectors=file.table.columns, locate=file.table.locate)
        return replace(file, table=table, target="y")
    file = _file({"y": y} | dict(zip(names, X.toarray("F").T, strict=True)), options)
    file.table.advice = " If the last features are 0 throughout this LIBSVM file, set n_features."
    return replace(file, target="y")


def read_proben1(content: bytes, options: ReadOptions) -> TableFile:
    """A file of Prechelt's collection: seven `key=value` lines, then inputs and outputs.

    The inputs are x1, x2, … and the outputs y1, y2, …, of which the first is the target.
    """
    name, text = options.name, content.decode(errors="replace")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    settings = {}
    for number, line in list(lines.items())[: len(_PROBEN1_KEYS)]:
        if not (setting := re.fullmatch(r"\s*(\w+)\s*=\s*(\d{1,12})\s*", line)):
            break
        settings[setting[1]] = int(setting[2])
        del lines[number]
    if absent := [key for key in _PROBEN1_KEYS if key not in settings]:
        raise InputError(f"The PROBEN1 header of {name} needs a line {absent[0]}=<whole number>.")

    counts = [settings[key] for key in _PROBEN1_COUNTS]
    if sum(counts) != len(lines) or not lines:
        raise InputError(
            f"{name} has {len(lines):,} rows, but its header announces {sum(counts):,} "
            f"({counts[0]} training, {counts[1]} validation and {counts[2]} test examples)."
        )
    bool_in, real_in, bool_out, real_out = (settings[key] for key in _PROBEN1_SIZES)
    values = _proben1_values(lines, bool_in + real_in + bool_out + real_out, name)
    inputs = default_names(bool_in + real_in)
    names = [*inputs, *(f"y{number}" for number in range(1, bool_out + real_out + 1))]
    columns = {label: Numbers([column]) for label, column in zip(names, values.T, strict=True)}
    table = Table(len(lines), columns, locate=partial(locate, options, list(lines)))
    target = "y1" if bool_out + real_out else None
    copies = {key: table[key].values().tolist() for key in options.verbatim}
    return TableFile(table, target, 1 if bool_out else None, inputs, counts[0], copies)


def _proben1_values(lines: dict[int, str], width: int, name: str) -> np.ndarray:
    rows, notation = [], cells.Notation()
    for number, line in lines.items():
        words = line.split()
        if len(words) != width:
            raise InputError(
                f"Line {number} of {name} has {len(words)} values; its header announces {width}."
            )
        rows.append(row := [notation.number(word) for word in words])
        if None in row:
            raise InputError(f"Line {number} of {name} has {words[row.index(None)]!r}: no number.")
    return np.array(rows, np.float64, order="F")
