"""Curves against the L1 penalty."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fitcore.form.arrays import Array, Indices
from fitcore.output.plots.canvas import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    ORANGE,
    Canvas,
    add_legend,
    dress,
    shortened,
)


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
        add_legend(axes, loc="upper left", bbox_to_anchor=(1.0, 1.0))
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
    add_legend(axes)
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
    add_legend(axes)
    return figure


def _against_penalty(l1: Array, title: str, y_label: str) -> tuple[Figure, Axes, Indices]:
    """Empty axes, and the order in which the penalties rise."""
    figure = Canvas()
    axes = dress(figure.add_subplot(), title, "L1 penalty", y_label)
    if l1.all():
        axes.set_xscale("log")
    elif l1.any():
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(l1[l1 > 0.0].min())))
    axes.margins(x=0.02)
    return figure, axes, np.argsort(l1)


def _marker(l1: Array) -> str:
    """Dots, where the points are so few that the lines between them would mislead."""
    return "." if l1.size < 25 else ""
