"""The look that all plots share. Nothing here touches pyplot, the backend or `rcParams`."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitcore.escaping import printable

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B", "#333333")
GREY = "#8A8A8A"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that holds a user's words, so that `$` and `_` stay as they are."""

_LONGEST_NAME = 36


class Canvas(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, width: float = 7.5, height: float = 4.5) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def dress(axes: Axes, title: str, x_label: str, y_label: str) -> Axes:
    """Label the axes, with a light grid and no frame."""
    axes.set_title(printable(title), loc="left", fontsize=11, fontweight="bold", **LITERAL)
    axes.set_xlabel(printable(x_label), **LITERAL)
    axes.set_ylabel(printable(y_label), **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=GREY, alpha=0.18, linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def add_legend(axes: Axes, **placing: Any) -> None:
    """List everything that has a label, literally."""
    legend = axes.legend(fontsize=9, edgecolor="none", **placing)
    for text in legend.get_texts():
        text.update(LITERAL)


def shortened(name: str) -> str:
    """A printable name that leaves room for the plot. It keeps the end, where levels differ."""
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
