"""Files of Prechelt's PROBEN1 collection: seven `key=value` lines, then inputs and outputs."""

import re
from functools import partial

import numpy as np

from fitcore.data import cells
from fitcore.data.columns import Numbers
from fitcore.data.reading.layout import ReadOptions, locate
from fitcore.data.table import Table, TableFile, default_names
from fitcore.errors import InputError

_SIZES = ("bool_in", "real_in", "bool_out", "real_out")
_COUNTS = ("training_examples", "validation_examples", "test_examples")
_KEYS = (*_SIZES, *_COUNTS)
SIGNATURE = rb"\s*(%b)\s*=" % "|".join(_KEYS).encode()


def read_proben1(content: bytes, options: ReadOptions) -> TableFile:
    """Inputs x1, x2, … and outputs y1, y2, …, of which the first is the target."""
    name, text = options.name, content.decode(errors="replace")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    settings = {}
    for number, line in list(lines.items())[: len(_KEYS)]:
        if not (setting := re.fullmatch(r"\s*(\w+)\s*=\s*(\d{1,12})\s*", line)):
            break
        settings[setting[1]] = int(setting[2])
        del lines[number]
    if absent := [key for key in _KEYS if key not in settings]:
        raise InputError(f"The PROBEN1 header of {name} needs a line {absent[0]}=<whole number>.")

    counts = [settings[key] for key in _COUNTS]
    if sum(counts) != len(lines) or not lines:
        raise InputError(
            f"{name} has {len(lines):,} rows, but its header announces {sum(counts):,} "
            f"({counts[0]} training, {counts[1]} validation and {counts[2]} test examples)."
        )
    bool_in, real_in, bool_out, real_out = (settings[key] for key in _SIZES)
    values = _values(lines, bool_in + real_in + bool_out + real_out, name)
    inputs = default_names(bool_in + real_in)
    names = [*inputs, *(f"y{number}" for number in range(1, bool_out + real_out + 1))]
    columns = {label: Numbers([column]) for label, column in zip(names, values.T, strict=True)}
    table = Table(len(lines), columns, locate=partial(locate, options, list(lines)))
    target = "y1" if bool_out + real_out else None
    copies = {key: table[key].values().tolist() for key in options.verbatim}
    return TableFile(table, target, 1 if bool_out else None, inputs, counts[0], copies)


def _values(lines: dict[int, str], width: int, name: str) -> np.ndarray:
    rows, notation = [], cells.Notation()
    for number, line in lines.items():
        words = line.split()
        if len(words) != width:
            raise InputError(
                f"Line {number} of {name} has {len(words)} values; its header announces {width}."
            )
        rows.append(row := [notation.number(word) for word in words])
        if None in row:
            raise InputError(f"Line {number} of {name} has {words[row.index(None)]!r}: no number.")
    return np.array(rows, np.float64, order="F")
