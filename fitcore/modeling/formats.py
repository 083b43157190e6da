"""A linear program as the lines of an LP or a free MPS file.

Readers disagree on much of both formats, so these keep to what HiGHS, CBC, SCIP and GLPK share:
section names in full, both bounds of every column, and numbers that read back exactly. The program
must have a row, and no constant, free row or crossed bounds.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise

from fitcore.form.program import Program

_LINE_WIDTH = 100
"""Where a sum is broken. One more term keeps a line within the 255 that old readers take."""
_LP_RELATIONS = {"E": "=", "L": "<=", "G": ">="}


def lp_lines(program: Program, columns: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    """The CPLEX LP format, with these names."""

    def terms(entries: Iterable[tuple[int, float]]) -> list[str]:
        signed = [f"{'-' if a < 0.0 else '+'} {_number(abs(a))} {columns[j]}" for j, a in entries]
        return signed or [f"0 {columns[0]}"]

    yield "Minimize"
    # With the costs of 0 too, which declares every column and keeps their order.
    yield from _wrapped(["obj:", *terms(enumerate(program.cost.tolist()))])
    yield "Subject To"
    for name, (entries, _, _), (kind, side) in zip(
        rows, program.rows(), _sides(program), strict=True
    ):
        yield from _wrapped([f"{name}:", *terms(entries), f"{_LP_RELATIONS[kind]} {side}"])
    yield "Bounds"
    for name, (_, lower, upper, _) in zip(columns, program.columns(), strict=True):
        if upper is None:
            yield f" {name} free" if lower is None else f" {name} >= {_number(lower)}"
        elif lower == upper:
            yield f" {name} = {_number(upper)}"
        else:
            yield f" {'-inf' if lower is None else _number(lower)} <= {name} <= {_number(upper)}"
    if program.has_integers:
        yield "Generals"
        yield from _wrapped(compress(columns, program.integer))
    yield "End"


def mps_lines(program: Program, columns: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
    """The free MPS format, with these names."""
    sides, matrix = _sides(program), program.matrix
    yield "NAME          fitcore FREE"  # without that word, CBC guesses at the format of each line
    yield "ROWS"
    yield _card("N", "obj")
    yield from (_card(kind, name) for name, (kind, _) in zip(rows, sides, strict=True))
    yield "COLUMNS"
    for name, (cost, _, _, whole), (start, stop) in zip(
        columns, program.columns(), pairwise(matrix.indptr.tolist()), strict=True
    ):
        if whole:
            yield _marker("INTORG")
        yield _card("", name, "obj", _number(cost))
        entries = matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist()
        yield from (_card("", name, rows[i], _number(a)) for i, a in zip(*entries, strict=True))
        if whole:
            yield _marker("INTEND")
    yield "RHS"
    yield from (_card("", "RHS", name, side) for name, (_, side) in zip(rows, sides, strict=True))
    yield "BOUNDS"
    for name, (_, lower, upper, _) in zip(columns, program.columns(), strict=True):
        for kind, bound in _mps_bounds(lower, upper):
            yield _card(kind, "BOUND", name, "" if bound is None else _number(bound))
    yield "ENDATA"


def _mps_bounds(lower: float | None, upper: float | None) -> list[tuple[str, float | None]]:
    """Both sides, since some readers take an integer column with no upper bound for a binary."""
    if lower == upper:
        return [("FR" if lower is None else "FX", lower)]
    return [("MI" if lower is None else "LO", lower), ("PL" if upper is None else "UP", upper)]


def _sides(program: Program) -> list[tuple[str, str]]:
    """Each row's kind, as MPS spells it, and its right-hand side."""
    return [
        ("L", _number(upper))
        if lower == -float("inf")
        else ("E" if lower == upper else "G", _number(lower))
        for lower, upper in zip(program.row_lower.tolist(), program.row_upper.tolist(), strict=True)
    ]


def _card(kind: str, first: str, second: str = "", value: str = "") -> str:
    """Short names keep to the columns of fixed MPS, for the readers that guess by them."""
    return f" {kind:<2} {first:<8}  {second:<8}  {value}".rstrip()


def _marker(word: str) -> str:
    return _card("", "MARKER", "'MARKER'", f"{'':<15}'{word}'")


def _number(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def _wrapped(words: Iterable[str]) -> Iterator[str]:
    line = ""
    for word in words:
        if len(line) > _LINE_WIDTH:
            yield line
            line = ""
        line += f" {word}"
    yield line
