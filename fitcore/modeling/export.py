"""Writes a linear problem as an LP or a free MPS file.

Readers disagree on much of both formats, so this keeps to what HiGHS, CBC, SCIP and GLPK share:
section names in full, both bounds of every column, numbers that read back exactly, at least one
row, and no constant, free row or crossed bounds.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.files import FilePath, atomic_write
from fitcore.form.arrays import Mask
from fitcore.form.program import Program
from fitcore.modeling.lowering.lowered import Lowered
from fitcore.reductions.programs import primal_program

# What some reader would take for a number, or for a keyword of either format.
_RESERVED = re.compile(
    r"\d|e\d|inf|nan|(e|st|subject|such|bounds?|free|end|sos|semis?|gen(erals?)?|int(egers?)?"
    r"|bin(ary|aries)?|(min|max)(imum|imi[sz]e)?|lazy|user|obj(sen[sc]e?|name)?|rhs|name|rows"
    r"|columns|ranges|marker|endata|[qc]section|qc?matrix|quadobj|indicators|s[12])$",
    re.IGNORECASE,
)
_LONGEST_NAME = 80
"""CBC takes 100 characters, and a repeated name gets a number."""
_SMALLEST_ENTRY = 1e-12  # the least that HiGHS can be told to keep
_LINE_WIDTH = 100
"""Where a sum is broken. One more term keeps a line within the 255 that old readers take."""
_LP_RELATIONS = {"E": "=", "L": "<=", "G": ">="}


def write_model(lowered: Lowered, path: FilePath) -> None:
    """Write the form. Its variables and named constraints keep their names, made safe."""
    if (lines_of := {".mps": _mps_lines, ".lp": _lp_lines}.get(Path(path).suffix)) is None:
        raise InputError(f"Cannot tell the format of {path}: its name must end in .mps or .lp.")
    if not lowered.form.is_linear:
        raise InputError(
            "Only linear problems can be written: this one has a curved loss, "
            "such as square, huber, logistic or exp."
        )
    program = primal_program(lowered.form)
    program.matrix.sum_duplicates()
    program.matrix.eliminate_zeros()
    if (abs(program.matrix.data) <= _SMALLEST_ENTRY).any():
        raise InputError(f"Cannot write a coefficient below {_SMALLEST_ENTRY}. Rescale the data.")
    columns = [lowered.variable(column) for column in range(lowered.form.n_variables)]
    columns += [None] * (program.cost.size - len(columns))
    binds = np.isfinite(program.row_lower) | np.isfinite(program.row_upper)
    program = _with_plain_rows(program, binds)
    if program.constant or not program.matrix.nnz:
        # As a fixed column: GLPK refuses a constant in an LP file, and negates one in an MPS file.
        program = program.with_columns(np.array([program.constant]), 1.0, 1.0)
        columns.append("constant")
    if not program.matrix.nnz:  # GLPK needs a row, and CBC crashes without an entry
        program = program.with_rows(np.eye(1, len(columns), len(columns) - 1), 1.0, 1.0)
    rows = _safe_names(compress(_row_names(lowered), binds), program.row_lower.size, "row")
    with atomic_write(path) as file:
        lines = lines_of(program, _safe_names(columns, len(columns), "aux"), rows)
        file.writelines(f"{line}\n".encode() for line in lines)


def _with_plain_rows(program: Program, binds: Mask) -> Program:
    """The rows that bind, and one for each upper bound below its lower, which GLPK refuses."""
    crossed = program.lower > program.upper
    plain = replace(
        program,
        upper=np.where(crossed, np.inf, program.upper),
        matrix=program.matrix[binds],
        row_lower=program.row_lower[binds],
        row_upper=program.row_upper[binds],
    )
    selector = sparse.eye_array(crossed.size, format="csr")[crossed]
    return plain.with_rows(selector, -np.inf, program.upper[crossed])


def _row_names(lowered: Lowered) -> Iterable[str | None]:
    for placement in lowered.placements:
        for piece in placement.pieces:
            name, size = (
                piece.owner.name if piece.owner is not None else None,
                piece.expression.size,
            )
            yield from (name and (f"{name}_{row}" if size > 1 else name) for row in range(size))


def _safe_names(names: Iterable[str | None], count: int, filler: str) -> list[str]:
    """`count` distinct names that every reader accepts."""
    safe = [re.sub(r"\W+", "_", name or "", flags=re.ASCII).strip("_") for name in names]
    safe += [""] * (count - len(safe))
    safe = [f"_{name}" if _RESERVED.match(name) else name for name in safe]
    safe = [name[:_LONGEST_NAME] or f"{filler}{index}" for index, name in enumerate(safe)]
    uses = Counter(safe)
    return [name if uses[name] == 1 else f"{name}.{index}" for index, name in enumerate(safe)]


def _lp_lines(program: Program, columns: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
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


def _mps_lines(program: Program, columns: Sequence[str], rows: Sequence[str]) -> Iterator[str]:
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
