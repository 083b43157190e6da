"""The page's two charts, as inline SVG.

Their marks are mid-tones on no background, and the page colours their text, so they suit both a
light and a dark theme.
"""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fitcore.comparing.entry import Entry, Timing
from fitcore.comparing.verdict import SAME_VALUE
from fitcore.output.plots import GREY, Canvas, shortened

_STYLE: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "font.size": 9.5,
    "grid.alpha": 0.25,
    "grid.color": GREY,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fitcore",  # the same comparison gives the same page
    "text.parse_math": False,
}
_WIDTH_INCHES, _ROW_INCHES, _MARGIN_INCHES = 9.6, 0.32, 1.0
_LEGEND_COLUMNS = 6
_PART_COLOURS = ("#A9B2C0", "#5B6F94", "#5DBB9B")
_LEAST_DIFFERENCE, _GREATEST_DIFFERENCE = 1e-16, 100.0


def time_chart(results: Sequence[Entry]) -> str:
    """Each backend's calls on a logarithmic scale, and beside that where its time goes."""
    entries = [entry for entry in results if entry.timings]
    if not entries:
        return ""
    with _chart("Time for one call", [entry.backend for entry in entries], (3, 1)) as figure:
        calls, shares = figure.axes
        _draw_repeats(calls, entries, color="C0", label="median, and range", zorder=3)
        first = np.array([entry.first_seconds for entry in entries], float)
        calls.plot(first, range(first.size), "o", color=GREY, mfc="none", label="first call")
        _draw_repeats(calls, [e.bare for e in entries], color="C1", label="without the reductions")
        repeats = [sum(t) for e in entries for run in e.runs.values() for t in run.timings]
        powers = np.floor(np.log10([*repeats, *first]))
        ticks = 10.0 ** np.arange(np.nanmin(powers), np.nanmax(powers) + 2)
        calls.set_xlim(ticks[0], ticks[-1])
        calls.set_xticks(ticks, [f"{t:g} s" if t >= 1 else f"{1e3 * t:g} ms" for t in ticks])

        parts = np.array([entry.split for entry in entries]).T
        parts /= parts.sum(axis=0)
        starts = parts.cumsum(axis=0) - parts
        for name, part, start, colour in zip(
            Timing._fields, parts, starts, _PART_COLOURS, strict=True
        ):
            shares.barh(range(part.size), part, 0.5, start, color=colour, label=name)
        shares.set_xticks([0.5], ["share of the median call"])
        shares.grid(False)
        return _svg(figure)


def _draw_repeats(axes: Axes, runs: Sequence[Entry | None], **look: Any) -> None:
    timed = [(row, run.seconds, *run.spread) for row, run in enumerate(runs) if run and run.spread]
    if timed:
        rows, median, shortest, longest = np.array(timed).T
        axes.hlines(rows, shortest, longest, color=look["color"], linewidth=2.5, alpha=0.5)
        axes.plot(median, rows, "o", clip_on=False, **look)


def difference_chart(
    results: Sequence[Entry], reference: str | None, names: Mapping[int, str]
) -> str:
    """How far the values at some positions lie from the reference's, polished and not."""
    entries = [entry for entry in results if entry.differences is not None or entry.unpolished]
    if reference is None or len(entries) < 2:
        return ""
    title = f"Difference from {shortened(reference)}, free of units"
    with _chart(title, list(names.values()), (1,)) as figure:
        (axes,) = figure.axes
        step = min(0.15, 0.6 / len(entries))
        for index, entry in enumerate(entries):
            rows = np.arange(len(names)) + step * (index - (len(entries) - 1) / 2)
            polished = None if entry.backend == reference else entry
            for run, fill in ((entry.unpolished, "none"), (polished, None)):
                if run is not None and run.differences is not None:
                    sizes = run.differences[[*names]].clip(_LEAST_DIFFERENCE, _GREATEST_DIFFERENCE)
                    axes.plot(sizes, rows, "o", color=f"C{index}", mfc=fill, clip_on=False)
            # matplotlib leaves out a label that starts with an underscore.
            axes.plot([], [], "o", color=f"C{index}", label=" " + shortened(entry.backend))
        axes.plot([], [], "o", color=GREY, mfc="none", label="before polishing")
        band = SAME_VALUE, _GREATEST_DIFFERENCE
        axes.axvspan(*band, color="goldenrod", alpha=0.15, lw=0, label="counts as different")
        ticks = {10.0**power: f"1e{power}" for power in range(-14, 0, 2)}
        ticks |= {_LEAST_DIFFERENCE: "≤ 1e-16", 1.0: "1", _GREATEST_DIFFERENCE: "≥ 100"}
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(_LEAST_DIFFERENCE, _GREATEST_DIFFERENCE)
        return _svg(figure)


@contextmanager
def _chart(title: str, labels: Sequence[str], widths: Sequence[int]) -> Iterator[Figure]:
    """Panels that share a row for each label, the first on a logarithmic scale."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser sets the text
        figure = Canvas(_WIDTH_INCHES, _MARGIN_INCHES + _ROW_INCHES * len(labels))
        figure.suptitle(title, x=0.0, ha="left", fontsize=10.5, fontweight="bold")
        figure.subplots(1, len(widths), sharey=True, width_ratios=widths)
        for axes in figure.axes:
            axes.set_frame_on(False)
            axes.tick_params(length=0, pad=8)
        first = figure.axes[0]
        first.set(xscale="log", ylim=(len(labels) - 0.5, -0.5))
        first.set_yticks(range(len(labels)), [shortened(label) for label in labels])
        first.xaxis.set_minor_locator(NullLocator())
        yield figure


def _svg(figure: Figure) -> str:
    figure.legend(loc="outside lower center", ncols=_LEGEND_COLUMNS, handletextpad=0.4)
    file, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", transparent=True, metadata=no_metadata)
    # The prolog has no place in HTML, and the style sheet would apply to a whole notebook.
    return re.sub(r"\A.*?(?=<svg)|<style.*?</style>", "", file.getvalue(), flags=re.DOTALL)
