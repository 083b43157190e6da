"""The page's two charts, as inline SVG that takes its colours from the style sheet."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fitcore.comparing.entry import Entry, Timing
from fitcore.comparing.tables import shown_values
from fitcore.comparing.verdict import SAME_VALUE
from fitcore.escaping import html_text
from fitcore.output.text import duration, small

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 920, 170, 890, 10, 30
_LONGEST_LABEL, _MOST_VALUES, _COLOURS = 22, 20, 8
_LEAST_DIFFERENCE = 1e-16


class _Axis(NamedTuple):
    """A logarithmic scale between two powers of ten."""

    low: int
    high: int
    right: float = _RIGHT

    def place(self, value: float) -> float:
        power = min(math.log10(max(value, 10.0**self.low)), self.high)
        return round(_LEFT + (self.right - _LEFT) * (power - self.low) / (self.high - self.low), 1)


def time_chart(comparison: "Comparison") -> str:
    """Each backend's calls on a logarithmic scale, and beside that where its time goes."""
    entries = [entry for entry in comparison.results if entry.timings]
    seconds = [sum(t) for entry in entries for run in entry.runs.values() for t in run.timings]
    seconds += [entry.first_seconds for entry in entries if entry.first_seconds]
    low, high = math.floor(math.log10(min(seconds))), math.floor(math.log10(max(seconds))) + 1
    axis = _Axis(low, high, 660)
    ticks = {
        10.0**power: f"{10.0**power:g} s" if power >= 0 else f"{10.0 ** (power + 3):g} ms"
        for power in range(low, high + 1)
    }
    marks = [
        mark
        for row, entry in enumerate(entries)
        for mark in (*_calls(entry, axis, _middle(row)), *_shares(entry, _middle(row)))
    ]
    marks.append(_text(810, _middle(len(entries)), "share of the median call", "tick"))
    legend = {"median, and range": "dot c0", "first call": "ring"}
    if any(entry.bare and entry.timings for entry in entries):
        legend["without the reductions"] = "dot c1"
    legend |= {part: f"box {part}" for part in Timing._fields}
    labels = [entry.backend for entry in entries]
    return _figure("Time for one call", labels, axis, ticks, marks, legend)


def _calls(entry: Entry, axis: _Axis, y: float) -> list[str]:
    marks = [_dot(axis.place(entry.first_seconds or 0.0), y, "ring", duration(entry.first_seconds))]
    for run, colour in ((entry.bare, "c1"), (entry, "c0")):
        if run and run.spread and run.seconds:
            left, right = map(axis.place, run.spread)
            marks.append(f"<path class='whisker {colour}' d='M{left} {y}H{right}'/>")
            marks.append(_dot(axis.place(run.seconds), y, colour, duration(run.seconds)))
    return marks


def _shares(entry: Entry, y: float) -> list[str]:
    split, left, marks = entry.split, 710.0, []
    assert split is not None
    for part, seconds in split._asdict().items():
        width = 200.0 * seconds / sum(split)
        marks.append(
            f"<rect class='{part}' x='{left:.1f}' y='{y - 7}' width='{width:.1f}' height='14'>"
            f"<title>{part}: {duration(seconds)}</title></rect>"
        )
        left += width
    return marks


def difference_chart(comparison: "Comparison") -> str:
    """How far each backend's values lie from the reference's, polished and not."""
    reference = comparison.verdict.reference
    entries = [e for e in comparison.results if e.differences is not None or e.unpolished]
    if reference is None or len(entries) < 2:
        return ""
    shown = shown_values(comparison, _MOST_VALUES).tolist()
    axis = _Axis(round(math.log10(_LEAST_DIFFERENCE)), 2)
    ticks = {10.0**power: f"1e{power}" for power in range(axis.low + 2, 0, 2)}
    ticks |= {_LEAST_DIFFERENCE: "≤ 1e-16", 1.0: "1", 100.0: "≥ 100"}
    edge = axis.place(SAME_VALUE)
    marks = [
        f"<rect class='band' x='{edge}' y='{_TOP}' width='{_RIGHT - edge}' "
        f"height='{_ROW * len(shown)}'/>"
    ]
    legend, step = {}, min(4.0, 18 / len(entries))
    for index, entry in enumerate(entries):
        colour, shift = f"c{index % _COLOURS}", step * (index - (len(entries) - 1) / 2)
        legend[entry.backend] = f"dot {colour}"
        for run, style in ((entry.unpolished, f"ring {colour}"), (entry, colour)):
            if run is None or run.differences is None or run is comparison[reference]:
                continue
            for row, size in enumerate(run.differences[shown].tolist()):
                tip = f"{entry.backend}: {small(size)}"
                marks.append(_dot(axis.place(size), _middle(row) + shift, style, tip, 4))
    legend |= {"before polishing": "ring", "counts as different": "box band"}
    labels = [comparison.names[position] for position in shown]
    return _figure(
        f"Difference from {reference}, free of units", labels, axis, ticks, marks, legend
    )


def _figure(
    title: str,
    labels: Sequence[str],
    axis: _Axis,
    ticks: dict[float, str],
    marks: Sequence[str],
    legend: dict[str, str],
) -> str:
    bottom, frame = _TOP + _ROW * len(labels), []
    for value, text in ticks.items():
        x = axis.place(value)
        frame.append(f"<path class='grid' d='M{x} {_TOP}V{bottom}'/>")
        frame.append(_text(x, _middle(len(labels)), text, "tick"))
    for row, label in enumerate(labels):
        short = label if len(label) <= _LONGEST_LABEL else f"{label[:10]}…{label[-11:]}"
        frame.append(f"<path class='grid' d='M{_LEFT} {_middle(row)}H{axis.right}'/>")
        frame.append(_text(_LEFT - 14, _middle(row), short, "label"))
    keys = "".join(
        f"<span><i class='{s}'></i>{html_text(name)}</span>" for name, s in legend.items()
    )
    return (
        f"<figure><figcaption><h3>{html_text(title)}</h3>"
        f"<div class='legend'>{keys}</div></figcaption>"
        f"<div class='scroll'><svg viewBox='0 0 {_WIDTH} {bottom + _ROW}' role='img' "
        f"aria-label='{html_text(title)}'>{''.join([*frame, *marks])}</svg></div></figure>"
    )


def _middle(row: int) -> float:
    return _TOP + _ROW * (row + 0.5)


def _text(x: float, y: float, text: str, style: str) -> str:
    return f"<text class='{style}' x='{x}' y='{y}'>{html_text(text)}</text>"


def _dot(x: float, y: float, style: str, tip: str, radius: float = 5.5) -> str:
    return (
        f"<circle class='{style}' cx='{x}' cy='{y:.1f}' r='{radius}'>"
        f"<title>{html_text(tip)}</title></circle>"
    )
