"""A dataset and options as a form, whose first variables are the intercept and the coefficients."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from fitcore.errors import InputError
from fitcore.fitting.options import Options
from fitcore.fitting.scales import column_deviations
from fitcore.fitting.training import Training
from fitcore.form.arrays import Array, Mask, spread, total
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form
from fitcore.form.losses import AT_MOST_ZERO, Smooth
from fitcore.form.partitions import NeedsMemory
from fitcore.form.penalty import Penalty
from fitcore.solve.labels import FormLabels, Origin
from fitcore.solve.result import Result
from fitcore.strategies.absorbing import absorbing_block

if TYPE_CHECKING:
    from fitcore.modeling.rules import RuleReport, Rules


_STILL = 1e-6
"""A level that moves by a smaller share of the intercept's move stays where it is."""


class Formulation(FormLabels):
    """The form of a fit at one level of its loss, and the `FormLabels` that word its errors.

    Its blocks are those of the rules, then those of the loss.
    """

    def __init__(self, training: Training, options: Options) -> None:
        self.training, self.options = training, options
        self.rules = self._compile_rules() if options.constraints else None
        width = training.design.width
        form = Form.over(width) if self.rules is None else self.rules.form
        if options.family.takes_largest:
            form = _with_largest(form, training)
        else:
            loss_rows = training.loss_rows(options.family)
            form = form.with_blocks(
                (*form.blocks, *(_widened(b, form.n_variables) for b in loss_rows))
            )
        if (effects := training.design.effects) and not absorbing_block(form):
            # A solver that sees every level would drift along the ones that repeat others.
            form = form.held_at_zero(training.design.effect_columns.start + effects.redundant)
        self.form = self._penalised(form)

    @property
    def start(self) -> Array | None:
        """A first point under a log link, whose scale the solvers cannot guess."""
        design, training = self.training.design, self.training.parts.sample
        if self.options.family.link != "log" or not (design.intercept or design.effects):
            return None
        x, highest = np.zeros(self.form.n_variables), np.max(training.offset)
        shares = spread(training.shares, training.target.size)
        group = design.effects.codes[0] if design.effects else np.zeros(shares.size, np.intp)
        exposures = np.bincount(group, shares * np.exp(training.offset - highest))
        counts = np.bincount(group, shares * training.target)
        counts = np.where(counts > 0.0, counts, np.bincount(group, shares))
        is_used, first = exposures > 0.0, design.effect_columns.start if design.effects else 0
        x[first + is_used.nonzero()[0]] = np.log(counts[is_used] / exposures[is_used]) - highest
        return x

    @property
    def null_fit(self) -> Array | None:
        """The fit of the intercept alone, if the family has a formula for it."""
        rows = self.training
        intercept = self.options.family.null_intercept(rows.target, rows.shares, rows.offset)
        if intercept is None or not rows.design.intercept:
            return None
        return np.pad([intercept], (0, self.form.n_variables - 1))

    @property
    def quantile(self) -> float:
        """The level that it estimates, which it must have."""
        assert self.options.family.level is not None
        return self.options.family.level

    def rule_reports(self, result: Result) -> tuple["RuleReport", ...]:
        if self.rules is None:
            return ()
        return tuple(self.rules.report(result.x, result.row_duals, result.bound_duals()))

    def variable(self, column: int) -> str | None:
        if column >= self.training.design.width:
            return None
        names, encoding = self._names, self.training.dataset.encoding
        return names[column] if column < len(names) else encoding.effect_names[column - len(names)]

    def reworded(self, moves: dict[str, float]) -> dict[str, float]:
        """A baseline level moves with the intercept, which the levels that stay then undo."""
        encoding, common = self.training.dataset.encoding, moves.get("intercept")
        if common is None or not encoding.intercept:
            return moves
        for term, category in encoding.categories:
            names = [encoding.feature_names[index] for index in term.indices]
            steps = {name: common + moves.get(name, 0.0) for name in names}
            moved = {name: step for name, step in steps.items() if abs(step / common) > _STILL}
            if category.drop_first and (moves.keys() & set(names)) - moved.keys():
                rest = {k: step for k, step in moves.items() if k not in (*names, "intercept")}
                return {f"{category.source.name}[{category.levels[0]}]": common, **moved, **rest}
        return moves

    def unruled_variables(self, solved: Form) -> Mask:
        """Those that no rule touches, nor any bound or penalty of the form that was solved."""
        is_free = solved.free_variables
        for block in self.form.blocks[: 0 if self.rules is None else len(self.rules.form.blocks)]:
            is_free &= ~block.design.used_variables()
        return is_free

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return self.training.dataset.encoding.parameter_names

    def bound(self, column: int, upper: bool) -> Origin | None:
        if self.rules is None or column >= self.rules.form.n_variables:
            return None
        return self.rules.labels.bound(column, upper)

    def row(self, block_index: int, row: int) -> Origin | None:
        if self.rules is None or block_index >= len(self.rules.form.blocks):
            return None
        origin = self.rules.labels.row(block_index, row)
        # Only `residual` and `prediction` run over the training rows. A function brings its own.
        if origin and origin.row is not None and self.rules.uses_rows:
            return origin._replace(places=self.training.places)
        return origin

    def _compile_rules(self) -> "Rules":
        from fitcore.modeling.rules import compile_rules

        training = self.training.parts.sample
        rules = compile_rules(
            self.options.constraints,
            feature_names=training.dataset.encoding.feature_names,
            intercept=training.design.intercept,
            design=training.design,
            offset=training.target - training.offset,
            prediction_offset=training.offset,
        )
        if rules.uses_rows and training is not self.training:
            raise NeedsMemory.to_serve("A rule on residual or prediction")
        return rules

    def _penalised(self, form: Form) -> Form:
        design, options = self.training.design, self.options
        given = {"l1": options.l1, "l2": options.l2}
        if all(isinstance(value, float) and not value for value in given.values()):
            return form
        coefficients = slice(int(design.intercept), design.effect_columns.start)
        n_features = design.matrix.shape[1]
        for name, value in given.items():
            if isinstance(value, np.ndarray) and value.size != n_features:
                raise InputError(
                    f"{name} has {value.size:,} values, but there are {n_features:,} features. "
                    "Give one number, or one for each."
                )
        units = self.column_deviations() if options.standardize else 1.0
        l1, l2 = np.zeros((2, form.n_variables))
        l1[coefficients], l2[coefficients] = options.l1 * units, options.l2 * units**2
        return form.with_penalty(Penalty(l1, l2))

    def column_deviations(self) -> Array:
        """Each feature's weighted standard deviation, or 1 if it is constant."""
        return column_deviations(self.training.parts.map(lambda r: (r.design.matrix, r.shares)))


def _widened(block: Block, n_variables: int) -> Block:
    """The block over more variables, of which its own are the first."""
    mapping = block.design.mapping
    width = block.design.width if mapping is None else mapping.shape[1]
    if width == n_variables:
        return block
    return block.through(sparse.eye_array(width, n_variables, format="csr"))


def _with_largest(form: Form, training: Training) -> Form:
    """Add a last variable t, minimised, with −t ≤ r ≤ t."""
    size = form.n_variables + 1
    blocks = [_widened(block, size) for block in form.blocks]
    blocks += training.blocks(lambda rows: [_less_last_variable(rows, s, size) for s in (1, -1)])
    wider = Form.over(size, blocks)
    wider.lower[:-1], wider.upper[:-1] = form.lower, form.upper
    return replace(wider, linear=np.append(form.linear, 1.0))


def _less_last_variable(rows: Training, sign: float, size: int) -> Block:
    """sign·r − t ≤ 0. The variable t rides on the column of ones, so the table is not copied."""
    design = rows.design
    columns = np.arange(design.width)
    places = np.append(columns + (not design.intercept), 0), np.append(columns, size - 1)
    values = np.append(np.full(design.width, sign), -1.0)
    mapping = sparse.csr_array((values, places), (design.width + (not design.intercept), size))
    offset = sign * (rows.target - rows.offset)
    return Block(
        Design(design.matrix, True, 1.0, mapping, design.effects), offset, AT_MOST_ZERO, Role.DATA
    )


def mean_losses(rows: Training, options: Options, x: Array) -> Array:
    """The loss at one level, for each (intercept, coef) in a stack of them."""
    if options.family.takes_largest:
        (block,) = rows.loss_rows(options.family)
        largest = block.scan(lambda piece: np.abs(piece.residual(x)).max(axis=-1))
        return np.asarray(np.max(largest, axis=0))

    def loss(piece: Block) -> Array:
        return np.asarray(piece.loss.value(piece.residual(x)).sum(axis=-1))

    return np.asarray(
        sum(part for block in rows.loss_rows(options.family) for part in block.scan(loss))
    )


def least_loss(rows: Training, options: Options) -> float:
    """The mean loss if each row had its own best score, or −∞ if that is not known."""
    blocks = rows.loss_rows(options.family)
    if len(blocks) > 1 and any(isinstance(block.loss, Smooth) for block in blocks):
        return -np.inf  # the least of a sum of losses is not the sum of their least values
    return sum(total(block.loss.least(), block.n_rows) for block in blocks)


def objective_at(level: Formulation, x: Array) -> float:
    """Loss plus penalty at (intercept, coef), which needs no auxiliary variable and no rule."""
    form = level.form
    penalty = form.own_terms(np.pad(x, (0, form.n_variables - x.size)))
    return float(mean_losses(level.training, level.options, x) + penalty)
