"""Writes a linear problem as an MPS or LP file."""

import re
from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from fitcore.errors import InputError
from fitcore.model.lowering.lowered import Lowered
from fitcore.reductions.programs import primal_program

# What a reader of LP files would take for a number or for the start of a section.
_RESERVED = re.compile(
    r"\d|e\d|inf|nan|(e|st|subject|such|bounds?|free|end|sos|semis?|gen(erals?)?|int(egers?)?"
    r"|bin(ary|aries)?|(min|max)(imum|imi[sz]e)?|obj|rhs|name|rows|columns|ranges|marker)$",
    re.IGNORECASE,
)
_LONGEST_NAME = 200
_SMALLEST_ENTRY = 1e-12  # the least that HiGHS can be told to keep


def write_model(lowered: Lowered, path: str | PathLike[str]) -> None:
    """Write the form. Its variables and named constraints keep their names, made safe."""
    import highspy

    path = Path(path)
    if path.suffix not in (".mps", ".lp"):
        raise InputError(f"Cannot tell the format of {path}: its name must end in .mps or .lp.")
    if not lowered.form.is_linear:
        raise InputError(
            "Only linear problems can be written: this one has a curved loss, "
            "such as square, huber, logistic or exp."
        )
    program = primal_program(lowered.form)
    model = highspy.HighsLp()
    model.num_row_, model.num_col_ = n_rows, n_columns = program.matrix.shape
    model.col_cost_, model.offset_ = program.cost, program.constant
    model.col_lower_, model.col_upper_ = program.lower, program.upper
    model.row_lower_, model.row_upper_ = program.row_lower, program.row_upper
    model.a_matrix_.start_ = program.matrix.indptr
    model.a_matrix_.index_ = program.matrix.indices
    model.a_matrix_.value_ = program.matrix.data
    if program.integer.any():
        model.integrality_ = [highspy.HighsVarType(int(whole)) for whole in program.integer]
    columns = [lowered.variable(column) for column in range(lowered.form.n_variables)]
    model.col_names_ = _safe_names(columns, n_columns, "aux")
    model.row_names_ = _safe_names(_row_names(lowered), n_rows, "row")

    writer = highspy.Highs()
    writer.silent()
    # By default HiGHS drops small entries, refuses large ones and takes large numbers for infinite.
    writer.setOptionValue("small_matrix_value", _SMALLEST_ENTRY)
    for option in ("large_matrix_value", "infinite_bound", "infinite_cost"):
        writer.setOptionValue(option, highspy.kHighsInf)
    if ((entries := abs(program.matrix.data)) <= _SMALLEST_ENTRY)[entries > 0.0].any():
        raise InputError(f"Cannot write a coefficient below {_SMALLEST_ENTRY}. Rescale the data.")
    try:
        path.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if highspy.HighsStatus.kError in (writer.passModel(model), writer.writeModel(str(path))):
        raise InputError(f"Cannot write {path}.")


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
