"""Whether the rules can all hold and, if not, an irreducible set of them that cannot."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fitcore.certify.certificate import Checked
from fitcore.certify.certifier import Certifier
from fitcore.errors import InfeasibleError, SolveError, WrongAnswerError
from fitcore.form.arrays import (
    Array,
    Indices,
    Mask,
    scale_columns,
    scale_rows,
    spread,
    squared_norms,
    stack_rows,
)
from fitcore.form.block import Block, Role
from fitcore.form.clock import OutOfTime
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO
from fitcore.form.root import root_of
from fitcore.solve.diagnosis.rule_index import DEFINITION, RuleIndex
from fitcore.solve.labels import FormLabels
from fitcore.solve.remedies import best_attempt, required_to_pass
from fitcore.solve.routing import Solver
from fitcore.solve.workspace import Workspace
from fitcore.strategies.subsolver import NoOptimum

_MOST_RULES_SHOWN = 12
_MOST_ROWS_SHOWN = 50
_NEARLY_MET = 1e-12
_NEGLIGIBLE_WEIGHT = 1e-11
_NEGLIGIBLE_GRADIENT = 1e-9
_ROUNDINGS_IN_A_PROOF = 4.0
_MOST_ROWS_TO_CHECK_FOR_RANK = 3000


@dataclass(frozen=True, slots=True)
class Choices:
    """A restriction that is not convex, such as whole values. No duals can speak for it."""

    feasible_point: Callable[[Form], Array | None]
    """A point that meets it and a form with no objective, or None if there is none."""
    wording: str
    rule: str | None = None
    """Its entry in a conflict, if the user can drop it as they would a rule."""


def feasible_point(solver: Solver, form: Form) -> Array | None:
    """A point that meets the constraints, whole values apart, or None if there is none."""
    index = RuleIndex(form, None)
    found = _ConflictSearch(solver, index, None).examine(np.ones(len(index.texts), bool))
    return None if isinstance(found, _InfeasibleSubset) else found


def require_feasible(
    solver: Solver, form: Form, labels: FormLabels, choices: Choices | None = None
) -> Array:
    """A point that meets the constraints. Raises `InfeasibleError` if they cannot all hold."""
    index = RuleIndex(form, labels)
    for restriction in dict.fromkeys((None, choices)):
        search = _ConflictSearch(solver, index, restriction)
        found = search.examine(np.ones(len(index.texts), bool))
        if isinstance(found, _InfeasibleSubset):
            raise _error(*search.conflict(found), restriction)
    assert not isinstance(found, _InfeasibleSubset)
    return found


@dataclass(slots=True)
class _InfeasibleSubset:
    rules: Mask
    rows: Indices
    """Among the rows that the index holds."""
    is_irreducible: bool


@dataclass(slots=True)
class _ConflictSearch:
    solver: Solver
    index: RuleIndex
    choices: Choices | None

    def examine(self, active: Mask) -> Array | _InfeasibleSubset:
        """A point that meets every row of the active rules, or those that conflict."""
        while True:
            found = self._examine_rows(active[self.index.row_rules].nonzero()[0], active)
            if isinstance(found, _InfeasibleSubset) or not self.index.add_violated_rows(
                found, active
            ):
                return found

    def conflict(self, infeasible: _InfeasibleSubset) -> tuple[list[str], bool]:
        """The wording of each rule in a conflict, and whether it is known to be irreducible."""
        index = self.index
        rules, is_complete = infeasible.rules.nonzero()[0][1:].tolist(), True
        latest = index.row_rules[infeasible.rows], index.data_rows[infeasible.rows]

        def conflicts(rules: list[int]) -> bool:
            nonlocal latest
            found = self.examine(self._mask(rules))
            if isinstance(found, _InfeasibleSubset):
                latest = index.row_rules[found.rows], index.data_rows[found.rows]
            return isinstance(found, _InfeasibleSubset)

        if not infeasible.is_irreducible:
            rules, is_complete = deletion_filter(rules, conflicts)
        rows = self._needed_rows(self._mask(rules), *latest)
        return [
            _wording(index.texts[rule], index.places(rule, rows)) for rule in rules
        ], is_complete

    def _needed_rows(self, active: Mask, rules: Indices, data_rows: Indices) -> Indices:
        """Of the blamed rows of data, as few as still contradict the rest of the active rules."""
        index, size = self.index, active.size
        over_data = index.data_rows >= 0
        is_suspect = np.isin(index.data_rows * size + index.row_rules, data_rows * size + rules)
        rest = (active[index.row_rules] & ~over_data).nonzero()[0]

        def conflicts(rows: list[int]) -> bool:
            return isinstance(
                self._examine_rows(np.array([*rest, *rows], np.intp), active), _InfeasibleSubset
            )

        suspects = (is_suspect & over_data & active[index.row_rules]).nonzero()[0]
        return np.array(deletion_filter(suspects.tolist(), conflicts)[0], np.intp)

    def _mask(self, rules: list[int]) -> Mask:
        active = np.zeros(len(self.index.texts), bool)
        active[[DEFINITION, *rules]] = True
        return active

    def _examine_rows(self, rows: Indices, active: Mask) -> Array | _InfeasibleSubset:
        index, form = self.index, self.index.form_of(rows, active)
        if self.choices is not None:
            x = self.choices.feasible_point(form)
            return _InfeasibleSubset(active, rows, is_irreducible=False) if x is None else x
        found = _least_violation(self.solver, form)
        if not isinstance(found, _FarkasProof):
            return found
        rows = rows[found.rows]
        owners = np.append(index.row_rules[rows], index.rules_of_bounds(form, found.bounds, active))
        rules = self._mask(owners.tolist())
        n_used = rows.size + int(found.bounds.sum())
        is_all_used = DEFINITION not in owners and index.n_elements(rules) == n_used
        return _InfeasibleSubset(rules, rows, found.is_minimal and is_all_used)


def _wording(text: str, data_rows: Indices) -> str:
    numbers = (np.unique(data_rows) + 1).tolist()
    if not numbers:
        return text
    shown = ", ".join(map(str, numbers[:_MOST_ROWS_SHOWN]))
    return f"{text} (row{'s' * (len(numbers) > 1)} {shown}{_more(len(numbers), _MOST_ROWS_SHOWN)})"


def _more(count: int, shown: int) -> str:
    return f" and {count - shown:,} more" if count > shown else ""


def _error(rules: list[str], is_irreducible: bool, choices: Choices | None) -> InfeasibleError:
    subject = "This rule cannot hold" if len(rules) == 1 else "These rules cannot all hold"
    listing = "; ".join(rules[:_MOST_RULES_SHOWN]) + _more(len(rules), _MOST_RULES_SHOWN)
    message = f"{subject}{f' {choices.wording}' if choices else ''}: {listing}."
    if not is_irreducible:
        message += " The search for a shorter list was cut short."
    elif len(rules) > 1:
        message += " Loosen or drop one of them."
    return InfeasibleError(message, [*rules, choices.rule] if choices and choices.rule else rules)


@dataclass(slots=True)
class _FarkasProof:
    """Rows and bounds that cannot all hold."""

    rows: Mask
    bounds: Mask
    """Shape (2, variables): lower bounds, then upper."""
    is_minimal: bool = False
    """Whether it is known that, without any one of them, the rest can hold with equality."""


def _least_violation(solver: Solver, form: Form) -> Array | _FarkasProof:
    """A point that meets a form of bounds and at most one block, or the proof that none does.

    Minimise t subject to a·x − b ≤ t for each row, scaled to unit length, and the bounds. If t > 0,
    the duals weight a few rows and bounds so that they sum to 0 ≤ −t, which is Farkas's proof.
    """
    x, bounds = form.clip(np.zeros(form.n_variables)), np.zeros((2, form.n_variables), bool)
    if (is_crossed := form.lower > form.upper).any():
        bounds[:, is_crossed.argmax()] = True
        return _FarkasProof(np.zeros(form.n_rows, bool), bounds)
    if not form.blocks:
        return x

    (block,) = form.blocks
    columns = squared_norms(block.design.matrix, 0).nonzero()[0]
    sides = [np.isinf(spread(s, block.n_rows)) for s in (block.loss.upper, block.loss.lower)]
    rows = np.concatenate([side.nonzero()[0] for side in sides])
    signs = np.where(np.arange(rows.size) < sides[0].sum(), 1.0, -1.0)
    relaxed = _relaxed(form.with_blocks([block.take(rows)]).restricted_to(columns), signs)
    work = Workspace(solver, relaxed, None, Certifier(relaxed, keep_all=True), _is_met)
    try:
        checked = best_attempt(work)
    except NoOptimum:
        raise WrongAnswerError(
            f"{solver.name} found no optimum of a problem that has one."
        ) from None
    (scaled,), found, (weights,) = relaxed.blocks, checked.point.x, checked.point.duals
    x[columns], violation = found[:-1], found[-1]
    if violation <= 0.0 or _holds(form, x):
        return x
    required_to_pass(work, checked)
    assert weights is not None
    weights = np.where(weights > _NEGLIGIBLE_WEIGHT, weights, 0.0)
    gradient, terms = checked.gradient[:-1], scaled.design.magnitudes().rmatvec(weights)[:-1]
    gradient = np.where(np.abs(gradient) > _NEGLIGIBLE_GRADIENT * terms, gradient, 0.0)
    is_homogeneous = not (weights * scaled.offset).any() and not (gradient * found[:-1]).any()
    if is_homogeneous or violation <= _ROUNDINGS_IN_A_PROOF * weights @ scaled.rounding(found):
        return x

    bounds[:, columns] = gradient > 0.0, gradient < 0.0
    bounds &= np.isfinite((form.lower, form.upper))
    support = np.unique(rows[weights > 0.0])
    is_minimal = False
    if support.size <= _MOST_ROWS_TO_CHECK_FOR_RANK:
        unbounded = (~(bounds[0] | bounds[1])[columns]).nonzero()[0]
        matrix = scaled.design.matrix[weights.nonzero()[0]][:, unbounded]
        is_minimal = root_of(matrix.T).pivots.size == support.size - 1
    return _FarkasProof(np.isin(np.arange(block.n_rows), support), bounds, is_minimal)


def _is_met(relaxed: Checked) -> bool:
    """A point that meets the rules needs no proof that none does better."""
    return bool(relaxed.point.x[-1] <= 0.0 and relaxed.certificate.violation <= _NEARLY_MET)


def _holds(form: Form, x: Array) -> bool:
    return not Certifier(form, keep_all=True).check_x(x).certificate.violation


def _relaxed(form: Form, signs: Array) -> Form:
    """Minimise a new last variable t ≥ 0 that is at least each sign·(a·x − b) / |a|."""
    (block,) = form.blocks
    matrix = block.design.matrix
    balanced = scale_columns(matrix, squared_norms(matrix, 0) ** -0.5)
    lengths = np.sqrt(squared_norms(balanced, 1))
    factors = signs / np.where(lengths > 0.0, lengths, 1.0)
    parts = sparse.csr_array(scale_rows(matrix, factors)), sparse.csr_array(-np.abs(signs)[:, None])
    design = Design(stack_rows([sparse.hstack(parts, format="csr")]))
    rows = Block(design, block.offset * factors, AT_MOST_ZERO, Role.DATA)
    slack = replace(Form.over(1), lower=np.zeros(1), linear=np.ones(1))
    return replace(form.beside([slack], [rows]), integer=np.zeros(form.n_variables + 1, bool))


def deletion_filter(
    members: list[int], suffices: Callable[[list[int]], bool]
) -> tuple[list[int], bool]:
    """A subset that still suffices, and whether the search ended, leaving nothing to spare.

    Earlier members go first, several at a time while that works.
    """
    needed: list[int] = []
    count = max(len(members) // 2, 1)
    with suppress(OutOfTime, NoOptimum, SolveError):
        while members:
            if suffices(needed + members[count:]):
                members = members[count:]
                count = max(min(2 * count, len(members) // 2), 1)
            elif count == 1:
                needed, members = [*needed, members[0]], members[1:]
            else:
                count //= 2
    return needed + members, not members
