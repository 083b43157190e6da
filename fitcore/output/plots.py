"""Drawings of plain arrays. Nothing here touches pyplot, the backend or `rcParams`.

Importing this module imports matplotlib, so callers wait until there is something to draw.
"""

import io
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fitcore.escaping import printable
from fitcore.form.arrays import Array, Indices

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B", "#333333")
GREY = "#8A8A8A"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's words, so that `$` and `_` stay as they are."""

_LONGEST_NAME = 36
_MOST_VECTOR_POINTS = 5000
_HISTOGRAM_BINS = 40
_FEWEST_POINTS_WITHOUT_DOTS = 25
_MOST_LETTERS_SIDE_BY_SIDE = 50
_MOST_CELLS_WITH_NUMBERS, _MOST_TICKS = 12, 40
_ROW_OF_LETTERS = 460.0
"""How many digits of a 1-point font fit across the heat map."""


class Canvas(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, width: float = 7.5, height: float = 4.5) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> Axes:
    """Label the axes, with a light grid and no frame."""
    axes.set_title(printable(title), loc="left", fontsize=11, fontweight="bold", **LITERAL)
    axes.set_xlabel(printable(x_label), **LITERAL)
    axes.set_ylabel(printable(y_label), **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=GREY, alpha=0.18, linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def _add_legend(axes: Axes, **placing: Any) -> None:
    """List everything that has a label, literally."""
    legend = axes.legend(fontsize=9, edgecolor="none", **placing)
    for text in legend.get_texts():
        text.update(LITERAL)


def shortened(name: str) -> str:
    """A printable name that leaves room for the plot. It keeps the end, where levels differ."""
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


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
        _label_axes(left, "Observed against fitted", fit_name, name)
        _scatter(left, values, observed, BLUE)
        ends = [values.min(), values.max()]
        left.plot(ends, ends, color=ORANGE)
    else:
        _label_axes(left, "Fit", shortened(feature[0]), name)
        _scatter(left, feature[1], observed, BLUE if len(curves) == 1 else GREY)
        x, rows = np.unique(feature[1], return_index=True)
        shades = colormaps["viridis"](np.linspace(0.0, 0.85, len(curves)))
        for (label, curve), shade in zip(curves.items(), shades, strict=True):
            left.plot(x, curve[rows], color=ORANGE if len(curves) == 1 else shade, label=label)
        if len(curves) > 1:
            _add_legend(left, loc="upper left", ncols=1 + len(curves) // 10, reverse=True)
    _label_axes(right, "Residuals", fit_name, "observed − fitted")
    _scatter(right, values, observed - values, BLUE)
    right.axhline(0.0, color=ORANGE)
    return figure


def class_scores(scores: Array, signs: Array, labels: tuple[object, object]) -> Figure:
    """How far each class's rows lie from the boundary, which is a score of 0."""
    figure = Canvas()
    axes = _label_axes(figure.add_subplot(), "Scores by true class", "score", "rows")
    width = (np.ptp(np.append(scores, 0.0)) or 1.0) / _HISTOGRAM_BINS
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
    _add_legend(axes, loc="upper right")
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


def pair_heat_map(coef: Array, names: Sequence[str]) -> Figure:
    """The size of each product's coefficient, which come in the order of `numpy.triu_indices`."""
    count = len(names)
    rows, columns = np.triu_indices(count)
    sizes, largest = np.full((count, count), np.nan), np.abs(coef).max() or 1.0
    sizes[rows, columns] = np.abs(coef)
    figure = Canvas(7.5, 6.2)
    title = f"Pairwise coefficients: {np.count_nonzero(coef):,} of {coef.size:,} are not zero"
    axes = _label_axes(figure.add_subplot(), title, "", "")
    edges = np.arange(count + 1) - 0.5
    is_coarse = count <= _MOST_TICKS
    cells = axes.pcolormesh(
        edges, edges, sizes, cmap="Blues", vmin=0.0, vmax=largest, rasterized=not is_coarse
    )
    cells.set(edgecolor="white" if is_coarse else "none", linewidth=1.0)
    figure.colorbar(cells, label="|coefficient|", shrink=0.8).outline.set_visible(False)
    ticks = range(0, count, ceil(count / _MOST_TICKS))
    labels = [shortened(names[tick]) for tick in ticks]
    is_crowded = len(labels) * max(map(len, labels)) > _MOST_LETTERS_SIDE_BY_SIDE
    axes.set_xticks(ticks, labels, rotation=90 * is_crowded, fontsize=9, **LITERAL)
    axes.set_yticks(ticks, labels, fontsize=9, **LITERAL)
    axes.set(aspect="equal", ylim=(count - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelleft=False, labelright=True)
    axes.grid(False)
    numbered = np.flatnonzero(coef).tolist() if count <= _MOST_CELLS_WITH_NUMBERS else []
    texts = {index: f"{coef[index]:.2g}".replace("-", "−") for index in numbered}
    size = min(9.0, _ROW_OF_LETTERS / (count * max(map(len, texts.values()), default=1)))
    for index, text in texts.items():
        ink = "white" if abs(coef[index]) > 0.55 * largest else "black"
        axes.text(columns[index], rows[index], text, color=ink, size=size, ha="center", va="center")
    return figure


def quantile_panels(
    levels: Array, estimates: Array, bands: Array | None, names: Sequence[str], caption: str
) -> Figure:
    """A panel for each column of `estimates`. `bands` has the shape (levels, names, 2)."""
    across = min(len(names), 2 if len(names) == 4 else 3 if len(names) <= 9 else 4)
    down = ceil(len(names) / across)
    figure = Canvas(max(3.3 * across, 6.0), 2.4 * down + 0.8)
    order = np.argsort(levels)
    for index, name in enumerate(names):
        is_lowest = index + across >= len(names)
        axes = _label_axes(
            figure.add_subplot(down, across, index + 1), "", "quantile" * is_lowest, ""
        )
        axes.set_title(shortened(name), loc="left", fontsize=10, **LITERAL)
        axes.plot(levels[order], estimates[order, index], color=BLUE, marker="o", markersize=3.5)
        if bands is not None:
            low, high = bands[order, index].T
            axes.fill_between(levels[order], low, high, color=BLUE, alpha=0.15, linewidth=0)
        if np.prod(axes.get_ylim()) < 0.0:
            axes.axhline(0.0, color=GREY, linewidth=0.8)
    figure.suptitle(caption, x=0.01, ha="left", fontsize=11, fontweight="bold", **LITERAL)
    return figure


def coefficient_path(l1: Array, coef: Array, names: Sequence[str]) -> Figure:
    """A line for each column of `coef`. The largest few are named, and the rest are grey."""
    figure, axes, order = _against_penalty(l1, "Coefficient path", "coefficient")
    l1, coef = l1[order], coef[order]
    sizes = np.abs(coef).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, others = ranked[: len(COLOURS)], ranked[len(COLOURS) :]
    axes.axhline(0.0, color=GREY, linewidth=0.8)
    # In the order of the lines' left ends, which makes the legend easy to follow.
    for column, colour in zip(sorted(named, key=lambda j: -coef[0, j]), COLOURS, strict=False):
        # matplotlib leaves out a label that starts with an underscore.
        label = " " + shortened(names[column])
        axes.plot(l1, coef[:, column], color=colour, label=label, marker=_marker(l1), zorder=3)
    if others.size:
        lines = [np.column_stack((l1, coef[:, column])) for column in others]
        label = f" {others.size:,} more"
        axes.add_collection(LineCollection(lines, color=GREY, lw=0.7, alpha=0.5, label=label))
        axes.autoscale_view()
    if named.size:
        _add_legend(axes, loc="upper left", bbox_to_anchor=(1.0, 1.0))
    return figure


def error_curves(l1: Array, train: Array, test: Array | None, measure: str) -> Figure:
    """The error on the training rows and, if there are any, on the test rows."""
    title = "Training error" if test is None else "Training and test error"
    figure, axes, order = _against_penalty(l1, title, measure)
    axes.plot(l1[order], train[order], color=BLUE, label="training", marker=_marker(l1))
    if test is not None:
        axes.plot(l1[order], test[order], color=ORANGE, label="test", marker=_marker(l1))
        best = test.argmin()
        label = f"least test error, {test[best]:.3g}, at {l1[best]:.3g}"
        axes.plot(l1[best], test[best], "o", color=ORANGE, mfc="white", mew=1.8, label=label)
    _add_legend(axes)
    return figure


def validation_curve(
    l1: Array, mean: Array, deviation: Array, choices: Mapping[str, int], measure: str
) -> Figure:
    """The mean over the folds with a band of one standard error, and the penalties chosen."""
    figure, axes, order = _against_penalty(l1, "Cross-validation", measure)
    low, high = (mean - deviation)[order], (mean + deviation)[order]
    axes.plot(l1[order], mean[order], color=BLUE, label="mean over the folds", marker=_marker(l1))
    axes.fill_between(
        l1[order], low, high, color=BLUE, alpha=0.15, lw=0, label="± 1 standard error"
    )
    styles = ((ORANGE, "--"), (GREEN, ":"))
    for (name, index), (colour, dashes) in zip(choices.items(), styles, strict=True):
        axes.axvline(l1[index], color=colour, linestyle=dashes, label=f"{name}: {l1[index]:.3g}")
        axes.plot(l1[index], mean[index], "o", color=colour, mfc="white", mew=1.8)
    _add_legend(axes)
    return figure


def _against_penalty(l1: Array, title: str, y_label: str) -> tuple[Figure, Axes, Indices]:
    """Empty axes, and the order in which the penalties rise."""
    figure = Canvas()
    axes = _label_axes(figure.add_subplot(), title, "L1 penalty", y_label)
    if l1.all():
        axes.set_xscale("log")
    elif l1.any():
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(l1[l1 > 0.0].min())))
    axes.margins(x=0.02)
    return figure, axes, np.argsort(l1)


def _marker(l1: Array) -> str:
    """Dots, where the points are so few that the lines between them would mislead."""
    return "." if l1.size < _FEWEST_POINTS_WITHOUT_DOTS else ""
