"""Coefficients: of pairs of features, and across quantiles."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from fitcore.form.arrays import Array
from fitcore.output.plots.canvas import BLUE, GREY, LITERAL, Canvas, dress, shortened

_MOST_CELLS_WITH_NUMBERS, _MOST_TICKS = 12, 40
_ROW_OF_LETTERS = 460.0
"""How many digits of a 1-point font fit across the heat map."""


def pair_heat_map(coef: Array, names: Sequence[str]) -> Figure:
    """The size of each product's coefficient, which come in the order of `numpy.triu_indices`."""
    count = len(names)
    rows, columns = np.triu_indices(count)
    sizes, largest = np.full((count, count), np.nan), np.abs(coef).max() or 1.0
    sizes[rows, columns] = np.abs(coef)
    figure = Canvas(7.5, 6.2)
    title = f"Pairwise coefficients: {np.count_nonzero(coef):,} of {coef.size:,} are not zero"
    axes = dress(figure.add_subplot(), title, "", "")
    edges = np.arange(count + 1) - 0.5
    is_coarse = count <= _MOST_TICKS
    cells = axes.pcolormesh(
        edges, edges, sizes, cmap="Blues", vmin=0.0, vmax=largest, rasterized=not is_coarse
    )
    cells.set(edgecolor="white" if is_coarse else "none", linewidth=1.0)
    figure.colorbar(cells, label="|coefficient|", shrink=0.8).outline.set_visible(False)
    ticks = range(0, count, ceil(count / _MOST_TICKS))
    labels = [shortened(names[tick]) for tick in ticks]
    is_crowded = len(labels) * max(map(len, labels)) > 50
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
        axes = dress(figure.add_subplot(down, across, index + 1), "", "quantile" * is_lowest, "")
        axes.set_title(shortened(name), loc="left", fontsize=10, **LITERAL)
        axes.plot(levels[order], estimates[order, index], color=BLUE, marker="o", markersize=3.5)
        if bands is not None:
            low, high = bands[order, index].T
            axes.fill_between(levels[order], low, high, color=BLUE, alpha=0.15, linewidth=0)
        if np.prod(axes.get_ylim()) < 0.0:
            axes.axhline(0.0, color=GREY, linewidth=0.8)
    figure.suptitle(caption, x=0.01, ha="left", fontsize=11, fontweight="bold", **LITERAL)
    return figure
