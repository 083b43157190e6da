"""A model's predictions for a Dask collection, as another one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fitcore.data.partitioned.sources import aligned, by_rows
from fitcore.errors import InputError
from fitcore.fitting.model import Model, probabilities


def lazily(method: Callable[..., Any], model: Model, X: Any, offset: object) -> Any:
    """`method(model, part)` for each partition of X.

    An array gives an array. A frame gives a series with its index, or a frame if each row has
    several values.
    """
    if hasattr(X, "partition_reader"):
        raise InputError("Predict a folder of files with `fitcore predict`, or as a Dask frame.")
    nothing, names = _without_rows(method, model)
    predict = partial(_predict, method, model, nothing)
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


def _without_rows(method: Callable[..., Any], model: Model) -> tuple[Any, Any]:
    """The result for no rows, which tells Dask its type and shape, and names for its columns."""
    scores = np.empty((0, *model.coef.shape[:-1]))
    if method is Model.predict_proba:
        return probabilities(scores), model.classes
    return model.response(scores) if method is Model.predict else scores, model.options.quantile


def _predict(
    method: Callable[..., Any], model: Model, nothing: Any, part: Any, offset: Any = None
) -> Any:
    return method(model, part, offset=offset) if len(part) else nothing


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
