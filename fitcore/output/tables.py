"""Rows of cells as aligned text or as Markdown."""

from collections.abc import Sequence
from itertools import zip_longest

from fitcore.escaping import escaped, printable

Cells = Sequence[Sequence[str]]
"""A header, then the rows. The first column holds names and the others numbers."""


def aligned(cells: Cells) -> str:
    rows = [[printable(cell) for cell in row] for row in cells]
    first, *widths = (max(map(len, column)) for column in zip_longest(*rows, fillvalue=""))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)]).rstrip()
        for name, *numbers in rows
    )


def markdown(cells: Cells) -> str:
    header, *rows = ([escaped(cell) for cell in row] for row in cells)
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
