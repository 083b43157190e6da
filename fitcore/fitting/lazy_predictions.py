"""A model's predictions for a Dask collection, as another one."""

from collections.abc import Callable
from typing import Any

from fitcore.data.partitioned.sources import aligned, by_rows
from fitcore.errors import InputError


def lazily(on_rows: Callable[..., Any], nothing: Any, names: Any, X: Any, offset: object) -> Any:
    """`on_rows(part, offset)` for each partition of X. `nothing` is its result for no rows.

    An array gives an array. A frame gives a series with its index, or a frame if each row has
    several values, which `names` names.
    """
    if hasattr(X, "partition_reader"):
        raise InputError("Predict a folder of files with `fitcore predict`, or as a Dask frame.")

    def predict(part: Any, offset: Any = None) -> Any:
        return on_rows(part, offset) if len(part) else nothing

    if hasattr(X, "chunks"):
        return _for_array(predict, nothing, by_rows(X), offset)

    import pandas as pd

    def labelled(values: Any, index: Any) -> Any:
        if values.ndim == 1:
            return pd.Series(values, index, name="prediction")
        return pd.DataFrame(values, index, names)

    def predict_frame(part: Any, offset: Any = None) -> Any:
        return labelled(predict(part, offset), part.index)

    beside = [] if offset is None else [aligned(offset, X, "offset")]
    return X.map_partitions(predict_frame, *beside, meta=labelled(nothing, X._meta.index))


def _for_array(predict: Callable[..., Any], nothing: Any, X: Any, offset: object) -> Any:
    from dask.array.blockwise import blockwise

    beside = [] if offset is None else [aligned(offset, X, "offset"), "i"]
    return blockwise(  # type: ignore[no-untyped-call]
        predict,
        "ik"[: nothing.ndim],
        *(X, "ij", *beside),
        new_axes=dict(zip("k", nothing.shape[1:], strict=False)),
        concatenate=True,
        align_arrays=False,
        meta=nothing,
    )
