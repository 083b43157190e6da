"""A comparison as HTML that needs no script, font or network."""

from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

from fitcore.comparing.charts import difference_chart, time_chart
from fitcore.comparing.tables import WORD_COLUMNS, Table, tables
from fitcore.escaping import html_text as escape

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison

_MOST_VALUES = 60
_TONES = {
    "optimal": "good",
    "within_gap": "good",
    "wrong": "bad",
    "crashed": "bad",
    "unpolished": "plain",
}


def page(comparison: "Comparison") -> str:
    """A whole document."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{escape(comparison.title)}</title>
<style>body {{ margin: 0; background: light-dark(#fff, #14171c); }}</style>
</head>
<body>
{fragment(comparison)}
</body>
</html>
"""


def fragment(comparison: "Comparison") -> str:
    """An element whose styles touch nothing outside it, as a notebook needs."""
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    charts = {"time": time_chart, "values": difference_chart}
    sections = [
        f"<section><h2>{escape(table.title)}</h2><p class='caption'>{escape(table.caption)}</p>"
        f"{_table(table)}{charts[key](comparison) if key in charts else ''}</section>"
        for key, table in tables(comparison, _MOST_VALUES).items()
    ]
    return "\n".join(
        [
            f"<div class='fitcore-report'><style>\n{style}</style>",
            "<p class='kicker'>Backends compared by fitcore</p>",
            f"<h1>{escape(comparison.title)}</h1>",
            _verdict(comparison),
            *sections,
            "</div>",
        ]
    )


def _verdict(comparison: "Comparison") -> str:
    verdict = comparison.verdict
    tone = "good" if verdict.kind in ("same", "equally_optimal") else "mixed"
    lines = [f"<strong>{escape(verdict.headline)}</strong>", *map(escape, verdict.notes)]
    if verdict.config_line:
        lines.append(f"{escape(verdict.advice)} <code>{escape(verdict.config_line)}</code>")
    paragraphs = "".join(f"<p>{line}</p>" for line in lines)
    return f"<div class='verdict {tone if comparison.agree else 'bad'}'>{paragraphs}</div>"


def _table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        parts = []
        for name, cell in zip(table.header, cells, strict=True):
            text = escape(cell)
            if name == "status" and tag == "td":
                text = f"<span class='status {_TONES.get(cell, 'mixed')}'>{text}</span>"
            parts.append(f"<{tag}{' class=word' * (name in WORD_COLUMNS)}>{text}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>"

    body = "\n".join(row(cells, "td") for cells in table.rows)
    head = row(table.header, "th")
    return f"<div class='scroll'><table><thead>{head}</thead><tbody>\n{body}</tbody></table></div>"
