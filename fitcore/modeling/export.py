"""Writes a linear problem as an MPS or LP file."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.files import FilePath, atomic_write
from fitcore.form.arrays import Mask
from fitcore.form.program import Program
from fitcore.modeling.formats import lp_lines, mps_lines
from fitcore.modeling.lowering.lowered import Lowered
from fitcore.reductions.programs import primal_program

_FORMATS = {".mps": mps_lines, ".lp": lp_lines}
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


def write_model(lowered: Lowered, path: FilePath) -> None:
    """Write the form. Its variables and named constraints keep their names, made safe."""
    if (lines_of := _FORMATS.get(Path(path).suffix)) is None:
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
