"""Groups of variables of which only so many may be used, and fits on some of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fitcore.certify.certificate import Checked
from fitcore.errors import SolveError
from fitcore.form.arrays import (
    ROUNDING,
    Array,
    Indices,
    Mask,
    Matrix,
    largest,
    squared_norms,
    stack_rows,
    to_dense,
)
from fitcore.form.form import Form, Point
from fitcore.solve.discrete.subproblems import optimum_if_feasible
from fitcore.solve.routing import Solver
from fitcore.strategies.subsolver import NoOptimum

_MOST_COLUMNS_TO_CORRELATE = 400
_ROWS_SAMPLED = 2000
_FAINT_RIDGE = 1e-12
_CORRELATION_RIDGE = 1e-6
_NEGLIGIBLE_EFFECT = 16.0 * ROUNDING


@dataclass(frozen=True)
class Features:
    """At most `limit` groups of a form's variables may be other than zero."""

    form: Form
    group_of: Indices
    """The group of each variable, counted from 0; −1 if it is always in the fit."""
    limit: int

    @cached_property
    def count(self) -> int:
        return int(self.group_of.max(initial=-1)) + 1

    def columns(self, groups: Mask) -> Mask:
        """The variables of a fit on these groups."""
        return np.append(groups, True)[self.group_of]

    def totals(self, values: Array | Mask) -> Array:
        """The sum over each group of a value for each variable."""
        return np.asarray(np.bincount(self.group_of + 1, values, self.count + 1)[1:], float)

    def used_by(self, x: Array) -> Mask:
        return self.totals(x != 0.0) > 0.0

    def needed_by(self, x: Array) -> Mask:
        """`used_by`, less the groups to which a perfect fit gives only rounding errors."""
        if self.form.constraints:
            return self.used_by(x)
        effects = self.totals(np.abs(x) * self.spreads)
        return self.required | (effects > _NEGLIGIBLE_EFFECT * largest(effects))

    @cached_property
    def required(self) -> Mask:
        """The groups whose bounds do not let them be zero."""
        return self.used_by(self.form.clip(np.zeros(self.form.n_variables)))

    def past_required(self) -> "Features":
        """The choice that is left once the required groups are in."""
        numbers = np.append(np.where(self.required, -1, np.cumsum(~self.required) - 1), -1)
        return Features(self.form, numbers[self.group_of], self.limit - int(self.required.sum()))

    def settled(self, groups: Mask) -> Form:
        """The form with every other group held at zero by its bounds."""
        return self.form.held_at_zero(np.flatnonzero(~self.columns(groups)))

    def fit(self, solver: Solver, groups: Mask, start: Array | None) -> Checked | None:
        """The optimum on these groups, or None if they cannot meet the rules."""
        if (self.required & ~groups).any():
            return None
        columns = self.columns(groups).nonzero()[0]
        near = None if start is None else start[columns]
        checked = optimum_if_feasible(solver, self.form.restricted_to(columns), near)
        if checked is None:
            return None
        x = np.zeros(self.form.n_variables)
        x[columns] = checked.point.x
        return replace(checked, point=Point(x, checked.point.duals))

    def fit_or_infimum(self, solver: Solver, groups: Mask, start: Array | None) -> Checked | None:
        """`fit` or, if that runs away, a point whose loss is next to the infimum.

        Such a subset is an error only if it turns out to be the best.
        """
        form = self.form
        try:
            return self.fit(solver, groups, start)
        except (NoOptimum, SolveError):
            if not form.smooth_blocks:
                raise
        ridge = _FAINT_RIDGE * self.spreads**2 / form.n_rows
        ridged = form.with_penalty(replace(form.penalty, l2=form.penalty.l2 + ridge))
        return replace(self, form=ridged).fit(solver, groups, None)

    def importance(self, x: Array, groups: Mask) -> Array:
        """About how much a fit on these groups would lose without each of them."""
        columns = (self.columns(groups) & (self.group_of >= 0)).nonzero()[0]
        losses = (x * self.spreads) ** 2
        if self._correlations is not None:
            losses[columns] /= np.linalg.inv(
                self._correlations[np.ix_(columns, columns)]
            ).diagonal()
        return np.where(self.required, np.inf, self.totals(losses))

    @cached_property
    def spreads(self) -> Array:
        """The size of each column, apart from what those that are always in the fit explain."""
        sizes = np.sqrt(squared_norms(self._rows, 0))
        return np.where(sizes > 0.0, sizes, 1.0)

    @cached_property
    def _rows(self) -> Matrix:
        form = self.form
        samples = [block.sample(_ROWS_SAMPLED).design.to_matrix() for block in form.data]
        rows = stack_rows(samples or [np.zeros((1, form.n_variables))])
        if form.n_variables > _MOST_COLUMNS_TO_CORRELATE:
            return rows
        rows = to_dense(rows)
        fixed = rows[:, self.group_of < 0]
        return np.asarray(rows - fixed @ np.linalg.lstsq(fixed, rows, rcond=None)[0])

    @cached_property
    def _correlations(self) -> Array | None:
        if self.form.n_variables > _MOST_COLUMNS_TO_CORRELATE:
            return None
        rows = self._rows / self.spreads
        return np.asarray(rows.T @ rows + _CORRELATION_RIDGE * np.eye(rows.shape[1]))
