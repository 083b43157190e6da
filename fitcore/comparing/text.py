"""A comparison for a terminal, and as Markdown."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fitcore.comparing.tables import WORD_COLUMNS, Table, tables
from fitcore.escaping import escaped, printable

if TYPE_CHECKING:
    from fitcore.comparing.comparison import Comparison

_MOST_VALUES_ON_A_TERMINAL, _MOST_VALUES_IN_MARKDOWN = 20, 200


def terminal_text(comparison: "Comparison") -> str:
    """The tables, and last the verdict, where the eye lands."""
    parts = [printable(comparison.title)]
    for table in tables(comparison, _MOST_VALUES_ON_A_TERMINAL).values():
        rows = _aligned(table, [[printable(cell) for cell in row] for row in _all_rows(table)])
        parts.append("\n".join([table.title, *(f"  {'  '.join(row)}".rstrip() for row in rows)]))
    parts.append("\n".join(map(printable, comparison.verdict.lines)))
    return "\n\n".join(parts)


def markdown(comparison: "Comparison") -> str:
    """The verdict, and then the tables."""
    verdict = comparison.verdict
    parts = [f"# {escaped(comparison.title)}", f"**{escaped(verdict.headline)}**"]
    parts += map(escaped, verdict.notes)
    if verdict.fastest:
        parts += [escaped(verdict.advice), f"```toml\n{verdict.config_line}\n```"]
    for table in tables(comparison, _MOST_VALUES_IN_MARKDOWN).values():
        header, *rows = _aligned(table, [list(map(escaped, row)) for row in _all_rows(table)])
        rule = [
            "-" * (len(cell) - 1) + ("-" if name in WORD_COLUMNS else ":")
            for name, cell in zip(table.header, header, strict=True)
        ]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        parts += [f"## {table.title}", table.caption, "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def _all_rows(table: Table) -> list[Sequence[str]]:
    return [table.header, *table.rows]


def _aligned(table: Table, rows: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(2, *map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if name in WORD_COLUMNS else str.rjust for name in table.header]
    return [
        [pad(cell, width) for cell, pad, width in zip(row, pads, widths, strict=True)]
        for row in rows
    ]
