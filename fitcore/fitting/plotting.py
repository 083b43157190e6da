"""What `Model.plot` and `Path.plot` draw. matplotlib is imported only once there is a drawing."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fitcore.data import Dataset
from fitcore.errors import InputError, did_you_mean, warn
from fitcore.files import FilePath, atomic_write
from fitcore.fitting.fitted import FittedModel
from fitcore.fitting.training import Training
from fitcore.form.arrays import is_dense
from fitcore.form.partitions import NeedsMemory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fitcore.fitting.summary import Summary

MODEL_KINDS = ("fit", "pairs", "quantiles")
PATH_KINDS = ("coefficients", "error", "cv")
_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_MOST_PANELS = 24


def plot_model(
    model: FittedModel,
    kind: str | None,
    file: FilePath | None,
    data: object,
    summary: "Summary | None",
) -> "Figure":
    check_request(kind, MODEL_KINDS, file)
    has_pairs = model.encoding.pairs and model.coef.size > 0
    kind = model_kind(kind, has_pairs=has_pairs, has_levels=model.coef.ndim == 2)
    if kind == "quantiles":
        return saved(_quantiles(model, summary), file)
    return saved(_pairs(model) if kind == "pairs" else _fit(model, data), file)


def model_kind(kind: str | None, *, has_pairs: bool, has_levels: bool) -> str:
    """The kind that was asked for, if it suits such a model, or else the default."""
    if kind == "quantiles" and not has_levels:
        raise InputError("The 'quantiles' plot needs a fit to a list of quantiles.")
    if kind == "pairs" and (has_levels or not has_pairs):
        raise InputError("The 'pairs' plot needs a fit with pairs=True (--pairs), at one quantile.")
    return kind or ("quantiles" if has_levels else "pairs" if has_pairs else "fit")


def image_format(file: FilePath) -> str:
    """The format that a file's name asks for."""
    suffix = os.path.splitext(file)[1][1:].lower()
    if suffix not in _FORMATS:
        raise InputError(f"A plot is written as .png, .svg, .pdf or .jpg, so not to {file}.")
    return suffix


def check_request(kind: object, kinds: Sequence[str], file: FilePath | None) -> None:
    if kind is not None and kind not in kinds:
        hint = (
            " To write a file, give file=." if "." in str(kind) else did_you_mean(str(kind), kinds)
        )
        raise InputError(f"There is no plot {kind!r}.{hint} Choose from: {', '.join(kinds)}.")
    if file is not None:
        image_format(file)


def saved(figure: "Figure", file: FilePath | None) -> "Figure":
    if file is not None:
        with atomic_write(file) as stream:
            figure.savefig(stream, format=image_format(file), dpi=150)
    return figure


def encoded(model: FittedModel, data: object) -> Dataset:
    X, y = data if isinstance(data, tuple) and len(data) == 2 else (data, None)
    return model.encode(X, y, with_target=True)


def measure_name(model: FittedModel, *, counts_labels: bool) -> str:
    if counts_labels:
        return "share of wrong labels"
    loss = model.options.loss
    return (
        "largest error"
        if model.options.family.takes_largest
        else f"mean {loss.replace('_', ' ')} loss"
    )


def _fit(model: FittedModel, data: object) -> "Figure":
    if data is not None:
        dataset = encoded(model, data)
    elif model.request is not None:
        dataset = model.request.dataset
    else:
        raise InputError("A saved model holds no rows to plot. Give a table or (X, y) as data=.")
    rows = Training.of(dataset, model.classes)
    if rows.partitions is not None:
        raise NeedsMemory.to_serve("A plot of the fit")
    from fitcore.output import plots

    quantiles = np.array([level.quantile or 0.5 for level in model.levels])
    middle = np.abs(quantiles - 0.5).argmin()
    scores = np.atleast_2d(model.linear_scores(rows.dataset).T)
    if model.classes is not None:
        return plots.class_scores(scores[middle], rows.target, model.classes)
    fitted, matrix, feature = model.response(scores), rows.dataset.matrix, None
    if matrix.shape[1] == 1 and is_dense(matrix) and not (model.needs_offset or model.effects):
        feature = model.feature_names[0], matrix[:, 0]
    curves = {f"quantile {quantiles[k]}": fitted[k] for k in quantiles.argsort()}
    target = model.encoding.target_name or "y", rows.target
    name = f"fitted quantile {quantiles[middle]}" if model.options.quantile else "fitted value"
    return plots.fit_and_residuals(target, (name, fitted[middle]), feature, curves)


def _pairs(model: FittedModel) -> "Figure":
    from fitcore.output.plots import pair_heat_map

    return pair_heat_map(model.coef, model.encoding.base_names)


def _quantiles(model: FittedModel, summary: "Summary | None") -> "Figure":
    from fitcore.fitting.summary import summarise
    from fitcore.output.plots import quantile_panels

    summary = summary or summarise(model, True)
    numbers, names = summary.numbers, summary.terms[:_MOST_PANELS]
    title, bands = "Coefficients by quantile", None
    if summary.inference is not None and "lower" in numbers:
        bands = np.stack((numbers["lower"], numbers["upper"]), axis=-1)
        title += f", with {100 * summary.level:g}% confidence bands ({summary.inference.method})"
    elif reason := summary.refusal or (summary.inference and summary.inference.caveat):
        warn(f"The plot has no confidence bands. {reason}")
    if len(names) < len(summary.terms):
        title += f": the first {len(names)} of {len(summary.terms):,}"
    return quantile_panels(np.array(summary.quantiles), numbers["estimate"], bands, names, title)
