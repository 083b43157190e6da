"""`prepare` for a partitioned table: one pass, and then each partition is an ordinary dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fitcore.data import cells
from fitcore.data.features.encoding import Dataset, Encoding
from fitcore.data.features.factors import Learner
from fitcore.data.partitioned.census import PLACE, PLACE_BITS, Census, Scan, as_text, stacked
from fitcore.data.partitioned.folder import Folder
from fitcore.data.partitioned.sources import outline, reader_of
from fitcore.data.planning import plan_terms
from fitcore.data.preparation import NOTHING, PartitionedDataset, prepare
from fitcore.data.roles import TARGET
from fitcore.data.table import Dropped, Names, Table, TableFile
from fitcore.errors import InputError
from fitcore.form.arrays import Indices, evenly_scattered
from fitcore.form.partitions import NeedsMemory, Partitions, Span, absent

_SAMPLE_CELLS, _MOST_SAMPLE_ROWS = 4_000_000, 200_000
_WIDEST_COUNTED = 200
"""A table wider than this gets as many sample rows as one of this width."""
_ROWS_TO_FIND_THE_ENCODING = 20_000
# Encoded a part at a time, a partition's features stay in cache and take little memory.
_ROWS_PER_PART = 1 << 15


def prepare_partitions(
    X: object,
    y: object,
    *,
    features: Names = None,
    drop: Names = None,
    missing: str = "error",
    pairs: bool = False,
    intercept: bool = True,
    columns: Mapping[str, object] = NOTHING,
    train_rows: int | None = None,
) -> PartitionedDataset:
    """As `prepare`, where X is a Dask frame or array or the result of `read_folder`."""
    if train_rows is not None:
        raise NeedsMemory.to_serve("train_rows")
    given = {role: value for role, value in {TARGET: y, **columns}.items() if value is not None}
    named = {role: cells.clean(value) for role, value in given.items() if isinstance(value, str)}
    vectors = {role: value for role, value in given.items() if role not in named}
    known = outline(X)
    known.complete(missing)  # which checks the keyword
    offered = X.features if isinstance(X, Folder) else None
    is_plain = not named and features is None and drop is None and missing != "indicator"
    if known.matrix is not None and is_plain:
        scan = Scan(None, {}, {}, missing)
    else:
        known = replace(known.by_column(), vectors=vectors)  # type: ignore[arg-type]
        terms, roles, _, absorbed = plan_terms(known, named, features, drop, offered, intercept)
        if absorbed:
            raise NeedsMemory.to_serve("A formula with |")
        requests = [request for term in terms for request in term]
        sources = [*(request.source for request in requests), *roles.values()]
        used = known.select(name for source in sources for name in source.inputs)
        categories = {r.source.name: r.source for r in requests if r.is_category}
        scan = Scan(list(used.columns), roles, categories, missing)

    reader = reader_of(X, scan.columns, vectors)
    quota = -(-_sample_size(len(scan.columns or ()) or known.width) // len(reader.names))
    tasks = {i: partial(scan.census, i, name, quota) for i, name in enumerate(reader.names)}
    (census,) = reader.run(tasks, scan.merge) or [Census([])]
    witnesses, sample = _excerpts(census, reader.names)
    mixed = [name for name in witnesses.columns if len(census.kinds[name]) > 1]
    witnesses, sample = as_text(witnesses, mixed), sample.as_spelt(mixed)

    # The unused columns are there for `drop`, `features` and the dot of a formula to refer to.
    unused = dict.fromkeys(known.columns, witnesses.vectors[PLACE])
    beside = {role: named.get(role) or witnesses.vectors[role] for role in given}
    excerpt = prepare(
        TableFile(replace(witnesses, columns=unused | dict(witnesses.columns)), features=offered),
        beside.pop(TARGET),
        features=features,
        drop=drop,
        missing=missing,
        pairs=pairs,
        intercept=intercept,
        columns=beside,
    )
    encoding = excerpt.encoding
    _refuse_learnt_features(encoding)
    sample = sample.take(evenly_scattered(_sample_size(encoding.width), sample.rows))
    sample.vectors = {role: sample.vectors[role] for role in vectors}

    n_rows, edges = sum(census.counts), np.cumsum([0, *census.counts]).tolist()
    spans = [Span(i, name, *edges[i : i + 2]) for i, name in enumerate(reader.names)]
    parts = Partitions(
        reader,
        [span for span in spans if span.stop > span.start],
        partial(_load, replace(scan, is_complete=not census.n_dropped, mixed=mixed), encoding),
        encoding.encode(sample, encoding.roles),
    )
    dropped = Dropped(census.n_dropped, census.gaps, absent(census.n_complete))
    return PartitionedDataset(
        absent(n_rows, encoding.width),
        absent(n_rows),
        dict.fromkeys(excerpt.columns, absent(n_rows)),
        encoding,
        dropped if dropped.count else None,
        parts=parts,
        total_weight=census.weight,
        excerpt=excerpt,
        locate_excerpt=witnesses.locate,
    )


def _sample_size(width: int) -> int:
    return min(_SAMPLE_CELLS // max(min(width, _WIDEST_COUNTED), 1), _MOST_SAMPLE_ROWS)


def _excerpts(census: Census, names: Sequence[str]) -> tuple[Table, Table]:
    """Rows that show every level, and a sample in which every row had the same chance."""
    if census.witnesses is None or census.sample is None:
        lacking = ", ".join(census.gaps)
        raise InputError(f"No row is complete: see {lacking}." if lacking else "X has no rows.")
    if not census.weight:
        raise InputError("Every weight is 0, so there is nothing to fit.")
    sample = census.sample.take(_in_proportion(census.sample, census.counts))
    some = sample.take(evenly_scattered(_ROWS_TO_FIND_THE_ENCODING, sample.rows))
    both = stacked([census.witnesses, some])
    witnesses = both.take(np.unique(both.vectors[PLACE].values(), return_index=True)[1])
    for table in (witnesses, sample):
        table.locate = partial(_locate, names, table.vectors[PLACE].values())
    return witnesses, sample


def _in_proportion(sample: Table, counts: Sequence[int]) -> Indices:
    """Each partition gave the same number of rows. Thin those of the shorter ones."""
    taken = np.bincount(sample.vectors[PLACE].values() >> PLACE_BITS, minlength=len(counts))
    rate = taken.max() / max(counts)
    wanted = np.diff(np.ceil(rate * np.cumsum([0, *counts]))).astype(int)
    starts = np.cumsum(taken) - taken
    parts = zip(starts, wanted, taken.tolist(), strict=True)
    return np.concatenate([start + evenly_scattered(n, among) for start, n, among in parts if n])


def _locate(names: Sequence[str], places: Indices, row: int) -> str:
    number, position = divmod(int(places[row]), 1 << PLACE_BITS)
    return f"row {position + 1} of {names[number]}"


def _refuse_learnt_features(encoding: Encoding) -> None:
    for product in encoding.products:
        if any(isinstance(factor, Learner) for factor in product.factors):
            raise NeedsMemory(
                f"{product.term} takes its knots, centre or scale from every row, so it is not "
                "available for a Dask collection or a folder of files. Write the columns out, "
                "as in x + x^2 or I((x - 40) / 10), or use standardize for penalties."
            )


def _load(scan: Scan, encoding: Encoding, span: Span, given: Any) -> Iterator[Dataset]:
    table = scan.rows_to_fit(given, span.name)
    if table.rows != span.stop - span.start:
        raise InputError(
            f"There were {span.stop - span.start:,} rows to fit, and now there are {table.rows:,}. "
            "The table must be the same each time that it is read."
        )
    table = table.take(slice(None))  # which joins each column's chunks, once
    for start in range(0, table.rows, _ROWS_PER_PART):
        yield encoding.encode(table.take(slice(start, start + _ROWS_PER_PART)), encoding.roles)
