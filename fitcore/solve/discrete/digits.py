"""Rules on integers whose coefficients have more digits than a solver heeds, in long addition.

Before: a·x ≤ b, where a = B·q + r and b = B·h + rest, with q and h whole.
After:  q·x − carry ≤ h and r·x + B·carry ≤ rest, with a new integer variable. The second row is
        split again until its numbers are small too.

The same x satisfy both. But a solver cannot tell 1,000,000,001 from 1,000,000,000 in the first, and
may then accept a point that breaks the rule, or discard one that keeps it.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from fitcore.form.arrays import ROUNDING, Array, Indices, evenly_scattered, largest, spread
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import Piecewise
from fitcore.solve.discrete.incumbent import LARGEST_EXACT
from fitcore.solve.discrete.presolve import activity_range

WIDEST = 1e6
"""The ratio of a number to a difference that a solver's tolerances still respect."""
_BASE = 512.0
_CROWDED = 1e-4
"""The share of the largest number within which most of them lie, if they are crowded."""
_NEAR_A_MULTIPLE = 1e-5
_MOST_MULTIPLES = 1000
_SHARE_OF_MULTIPLES = 0.75
_SIZES_SAMPLED = 64


def common_step(values: Array) -> float:
    """The greatest common divisor of whole numbers; 0 if some are not whole."""
    if (values != np.round(values)).any() or largest(np.abs(values)) >= LARGEST_EXACT:
        return 0.0
    return float(np.gcd.reduce(values.astype(np.int64)))


def granularity(values: Array) -> float:
    """About the least difference between sums of these numbers that is not rounding."""
    sizes = np.unique(np.append(np.abs(values), 0.0))
    gaps = np.diff(sizes)
    return common_step(values) or float(gaps.min(where=gaps > ROUNDING * sizes[1:], initial=np.inf))


def is_wide(values: Array) -> bool:
    """Whether sums of these numbers can differ by less than a solver notices."""
    return largest(np.abs(values)) > WIDEST * granularity(values)


def turns_on_last_digits(values: Array) -> bool:
    """Whether these numbers are wide, and alike enough that near ties between sums are the rule.

    Any long list of measurements is wide. But its sums seldom tie, so a solver is seldom misled.
    """
    if not is_wide(values):
        return False
    sizes = np.unique(np.abs(values[values != 0.0]))
    sizes /= sizes[-1]
    if np.quantile(np.diff(sizes, prepend=0.0), 0.5, method="lower") * sizes.size < _CROWDED:
        return True
    # Their leading digits may instead be multiples of one coarse step.
    counts = np.arange(1.0, _MOST_MULTIPLES + 1.0)[:, None]
    multiples = counts * sizes[evenly_scattered(min(_SIZES_SAMPLED, sizes.size), sizes.size)]
    is_near = np.abs(multiples - np.round(multiples)) < _NEAR_A_MULTIPLE * counts
    return bool(is_near.mean(axis=1).max() >= _SHARE_OF_MULTIPLES)


def has_wide_rows(rules: Block) -> bool:
    matrix = sparse.csr_array(rules.design.to_matrix())
    return any(map(is_wide, np.split(matrix.data, matrix.indptr[1:-1])))


def in_digits(form: Form, rules: Block, *, all_in_digits: bool) -> Form:
    """`form` with `rules`, which name only integers. The carries follow its own variables.

    Carries slow a search greatly. Unless `all_in_digits`, an inequality has them only if it must.
    """
    matrix, count = sparse.csr_array(rules.design.to_matrix()), rules.n_rows
    offsets, lowers, uppers = (
        spread(values, count) for values in (rules.offset, rules.loss.lower, rules.loss.upper)
    )
    rows = _RowsWithCarries(form.lower.tolist(), form.upper.tolist())
    for row in range(count):
        entries = slice(*matrix.indptr[row : row + 2])
        sign = 1.0 if uppers[row] > 0.0 else -1.0
        columns, values = matrix.indices[entries], sign * matrix.data[entries]
        is_equality = lowers[row] < 0.0 < uppers[row]
        needs_digits = is_wide if all_in_digits or is_equality else turns_on_last_digits
        add = rows.add_in_digits if needs_digits(values) else rows.add
        add(columns, values, sign * offsets[row], is_equality)
    return rows.appended_to(form)


@dataclass(slots=True)
class _RowsWithCarries:
    """Rows values·x[columns] ≤ limit, or equal to it, and the bounds of all the variables."""

    lower: list[float]
    upper: list[float]
    rows: list[tuple[Indices, Array, float, bool]] = field(default_factory=list)

    def add(self, columns: Indices, values: Array, limit: float, is_equality: bool) -> None:
        self.rows.append((columns, values, limit, is_equality))

    def add_in_digits(
        self, columns: Indices, values: Array, limit: float, is_equality: bool
    ) -> None:
        # The unit of the last digit is the common divisor, or else a rounding error.
        step = common_step(values)
        unit = step or 2.0 ** np.floor(np.log2(ROUNDING * largest(np.abs(values))))
        values, limit = values / unit, limit / unit
        slack = 2.0 * ROUNDING * abs(limit)
        slack = min(slack, 0.5 / step) if step else slack + 1.0
        while (size := largest(np.abs(values))) > _BASE:
            place = 2.0 ** np.ceil(np.log2(size / _BASE))
            digits, digit = np.round(values / place), np.round(limit / place)
            values, limit = values - place * digits, limit - place * digit
            columns = np.append(columns, self._new_carry(columns, values, limit, slack, place))
            self.add(columns, np.append(digits, -1.0), digit, is_equality)
            values = np.append(values, place)
        for sign in (1.0, -1.0)[: 1 + is_equality]:
            most = sign * limit + slack
            self.add(columns, sign * values, np.floor(most) if step else most, False)

    def _new_carry(
        self, columns: Indices, rest: Array, limit: float, slack: float, place: float
    ) -> int:
        """Below its range a carry gains nothing, and above it the rest cannot make up for it."""
        bounds = (np.array([side[j] for j in columns]) for side in (self.lower, self.upper))
        (least,), (most,) = activity_range(rest[None], *bounds)
        self.lower.append(np.floor((limit - slack - most) / place))
        self.upper.append(np.ceil((limit + slack - least) / place))
        return len(self.lower) - 1

    def appended_to(self, form: Form) -> Form:
        width = len(self.lower)
        columns, values, limits, are_equal = zip(*self.rows, strict=True)
        starts = np.cumsum([0, *map(len, columns)])
        matrix = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), starts), (len(limits), width)
        )
        loss = Piecewise(np.where(are_equal, -np.inf, 0.0), np.inf)
        blocks, n_carries = form.blocks, width - form.n_variables
        if n_carries:
            own = sparse.eye_array(form.n_variables, width, format="csr")
            blocks = tuple(block.through(own) for block in blocks)
        rows = Block(Design(matrix), np.array(limits), loss, Role.RULE)
        carries = replace(Form.over(n_carries), integer=np.ones(n_carries, bool))
        wider = form.beside([carries], (*blocks, rows))
        return replace(wider, lower=np.array(self.lower), upper=np.array(self.upper))
