"""Rows of cells as aligned text or as Markdown. Names come from users, and must stay text."""

import re
from collections.abc import Sequence
from itertools import zip_longest

Cells = Sequence[Sequence[str]]
"""A header, then the rows. The first column holds names and the others numbers."""

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def escaped(text: str) -> str:
    """The text as Markdown that shows just that."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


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
