"""An `Inference` as the plain values of a model file, and back."""

from math import inf
from typing import Annotated, Any

import msgspec
import numpy as np

from fitcore.errors import InputError
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.inference.covariance import Covariance
from fitcore.fitting.inference.inference import MOST_SAVED, Inference
from fitcore.fitting.inference.scope import Scope
from fitcore.form.arrays import Array

_Rows = list[list[float]]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Factors(msgspec.Struct):
    """The fields of a `Covariance`, and those of a `Scope` if the fit supports tests."""

    outer: _Rows
    middle: _Rows
    inverse: _Rows | None = None
    unseen: _Rows | None = None
    null: _Rows | None = None
    freedom: list[list[float | None]] | None = None


class SavedErrors(msgspec.Struct):
    """Null stands for an error that there is not, and for infinite degrees of freedom."""

    method: str
    description: str
    errors: list[float | None]
    degrees_of_freedom: list[float | None]
    caveat: str | None
    notes: tuple[str, ...]
    failed: _Count
    unidentified: tuple[str, ...]
    clusters: tuple[_Count, ...]
    replicates: _Count | None
    seed: int | None
    observations: _Count
    covariance: _Factors | None


def record_of(inference: Inference) -> dict[str, Any]:
    state = inference.__getstate__()
    factors = None
    if "_factors" in state and inference.estimates.size <= MOST_SAVED:
        factors = state["_factors"]._asdict() | (
            scope._asdict() if (scope := state["_scope"]) else {}
        )
    return {name: state.get(name) for name in SavedErrors.__struct_fields__} | {
        "errors": inference.errors.ravel(),
        "degrees_of_freedom": np.ravel(inference.degrees_of_freedom),
        "observations": inference._n_rows,
        "covariance": factors,
    }


def inference_of(saved: SavedErrors, model: FittedModel) -> Inference:
    shape, width = model.parameters.shape, model.parameters.shape[-1]
    errors = _array(saved.errors, shape)
    is_shared = len(saved.degrees_of_freedom) == 1
    freedom = _array(saved.degrees_of_freedom, () if is_shared else shape)
    freedom = np.where(np.isnan(freedom) & (is_shared or ~np.isnan(errors)), inf, freedom)
    if (errors < 0.0).any() or (freedom <= 0.0).any():
        raise _damaged()
    factors, scope = saved.covariance, None
    if factors is not None and saved.caveat is None:
        square = (
            _array(rows, (width, -1)) for rows in (factors.inverse, factors.unseen, factors.null)
        )
        each = np.nan_to_num(_array(factors.freedom, (-1, width)), nan=inf)
        if each.size != errors.size:
            raise _damaged()
        scope = Scope._make([*square, each])
    inference = Inference(
        saved.method,
        saved.description,
        model.parameters,
        errors,
        float(freedom) if is_shared else freedom,
        *(getattr(saved, name) for name in SavedErrors.__struct_fields__[4:-2]),
        _encoding=model.encoding,
        _n_rows=saved.observations,
        _scope=scope,
        _factorise=None,
    )
    if factors is not None:
        outer = _array(factors.outer, (errors.size, -1))
        vars(inference)["_factors"] = Covariance(outer, _array(factors.middle, outer.shape[1:] * 2))
    return inference


def _array(values: object, shape: tuple[int, ...]) -> Array:
    try:
        return np.array(values, float).reshape(shape)
    except ValueError:
        raise _damaged() from None


def _damaged() -> InputError:
    return InputError("'errors' has an impossible value, or does not match the coefficients.")
