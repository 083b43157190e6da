"""A fit against its data."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitcore.form.arrays import Array
from fitcore.output.plots.canvas import BLUE, GREY, ORANGE, Canvas, add_legend, dress, shortened

_MOST_VECTOR_POINTS = 5000


def fit_and_residuals(
    target: tuple[str, Array],
    fitted: tuple[str, Array],
    feature: tuple[str, Array] | None,
    curves: Mapping[str, Array],
) -> Figure:
    """The target beside its residuals from `fitted`. The pairs are a name and its values.

    With a `feature`, the target and the `curves` are drawn against it; otherwise against `fitted`.
    """
    figure = Canvas(10.0, 4.3)
    left, right = figure.subplots(1, 2)
    name, observed, (fit_name, values) = shortened(target[0]), target[1], fitted
    if feature is None:
        dress(left, "Observed against fitted", fit_name, name)
        _scatter(left, values, observed, BLUE)
        ends = [values.min(), values.max()]
        left.plot(ends, ends, color=ORANGE)
    else:
        dress(left, "Fit", shortened(feature[0]), name)
        _scatter(left, feature[1], observed, BLUE if len(curves) == 1 else GREY)
        x, rows = np.unique(feature[1], return_index=True)
        shades = colormaps["viridis"](np.linspace(0.0, 0.85, len(curves)))
        for (label, curve), shade in zip(curves.items(), shades, strict=True):
            left.plot(x, curve[rows], color=ORANGE if len(curves) == 1 else shade, label=label)
        if len(curves) > 1:
            add_legend(left, loc="upper left", ncols=1 + len(curves) // 10, reverse=True)
    dress(right, "Residuals", fit_name, "observed − fitted")
    _scatter(right, values, observed - values, BLUE)
    right.axhline(0.0, color=ORANGE)
    return figure


def class_scores(scores: Array, signs: Array, labels: tuple[object, object]) -> Figure:
    """How far each class's rows lie from the boundary, which is a score of 0."""
    figure = Canvas()
    axes = dress(figure.add_subplot(), "Scores by true class", "score", "rows")
    width = (np.ptp(np.append(scores, 0.0)) or 1.0) / 40
    edges = width * np.arange(np.floor(scores.min() / width), np.floor(scores.max() / width) + 2)
    for side, label, colour in zip((False, True), labels, (BLUE, ORANGE), strict=True):
        own = scores[(signs > 0.0) == side]
        right = np.count_nonzero((own >= 0.0) == side)
        text = f"class {shortened(str(label))}: {right:,} of {own.size:,} right"
        axes.stairs(
            np.histogram(own, edges)[0], edges, fill=True, color=colour, alpha=0.6, label=text
        )
    axes.axvline(0.0, color=GREY, linestyle="--", label="boundary")
    axes.margins(y=0.25)
    add_legend(axes, loc="upper right")
    return figure


def _scatter(axes: Axes, x: Array, y: Array, colour: str) -> None:
    """Every row, in dots that grow smaller and fainter as they grow many."""
    axes.plot(
        x,
        y,
        "o",
        color=colour,
        markersize=np.clip(12.0 / x.size**0.17, 1.5, 6.0),
        alpha=np.clip(3.0 / x.size**0.3, 0.2, 0.8),
        markeredgewidth=0,
        rasterized=x.size > _MOST_VECTOR_POINTS,
    )
