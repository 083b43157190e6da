"""The two things that can be compared, a fit and a problem: how each is solved and rechecked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from fitcore.certify.certificate import TOLERANCE
from fitcore.comparing.entry import Entry
from fitcore.errors import InputError
from fitcore.fitting.fit import fit_request
from fitcore.fitting.formulation import Formulation, objective_at
from fitcore.fitting.inference.ranges import optima
from fitcore.fitting.options import Request
from fitcore.fitting.training import training_rows
from fitcore.form.arrays import Array, largest, order_statistic, squared_norms
from fitcore.form.block import Block
from fitcore.modeling.expression import Constraint
from fitcore.modeling.lowering.pieces import terms_within
from fitcore.modeling.problem import Problem
from fitcore.modeling.terms import Values
from fitcore.output.text import counted
from fitcore.solve.driver import solve
from fitcore.solve.ranges import is_unique
from fitcore.solve.settings import Settings

# The share of its natural unit by which a certified value may be off.
_ERROR = 1e-7


class Task(Protocol):
    """What a worker process is given."""

    def solve(self, settings: Settings) -> Entry: ...

    def is_unique(self, settings: Settings) -> bool: ...


class Audit(NamedTuple):
    """What an answer's values are worth, whatever the backend said."""

    objective: float
    uncertainty: float
    """How much of the objective rounding could explain."""
    violation: float
    is_feasible: bool


class Subject(Protocol):
    """What the comparing process keeps."""

    title: str
    noun: str
    names: tuple[str, ...]
    cells: int
    """How many numbers the solver would be handed without the reductions."""
    has_integers: bool

    @property
    def task(self) -> Task: ...

    def units(self, values: Array) -> Array:
        """A natural unit for each value."""

    def audit(self, entry: Entry, values: Array, units: Array) -> Audit:
        """Recompute an answer from its values, and tie its model, if any, to the data here."""


@dataclass(slots=True)
class _FitTask:
    call: Request

    def solve(self, settings: Settings) -> Entry:
        model = fit_request(replace(self.call, settings=settings), quiet=True)
        entry = Entry(settings.backend, model.status, model=replace(model, request=None))  # type: ignore[arg-type]
        entry.certificate, entry.route = model.certificate, model.route
        entry.gap = model.gap
        entry.values = model.parameters.ravel()
        return entry

    def is_unique(self, settings: Settings) -> bool:
        model = fit_request(replace(self.call, settings=settings), quiet=True)
        return all(is_unique(*optimum) for optimum in optima(model))


class FitSubject:
    """A call of `fit`, with the defaults that depend on the data settled once for all backends."""

    noun = "coefficients"

    def __init__(self, call: Request) -> None:
        if call.dataset.effects is not None:
            raise InputError("compare does not take absorbed effects. Write them as C(column).")
        training, options = training_rows(call.dataset, call.options)
        self._call, dataset = replace(call, options=options), call.dataset
        quantiles = options.quantile if options.family.levels else ()
        self._levels = [Formulation(training, level) for level in options.levels]
        self._width = training.design.width
        names = dataset.encoding.parameter_names
        self.names = tuple(f"{name} (quantile {q:g})" for q in quantiles for name in names) or names
        rows, features = training.design.matrix.shape
        target = f" of {dataset.target_name}" if dataset.target_name else ""
        self.title = (
            f"Fit{target} by {options.loss} loss: {counted(rows, 'row')}, "
            f"{counted(features, 'feature')}"
        )
        self.cells = len(self._levels) * (training.design.n_entries + rows)
        self.has_integers = options.max_features is not None or self._levels[0].form.has_integers

    @property
    def task(self) -> Task:
        dataset = replace(self._call.dataset, held_out=None, source=None)
        return _FitTask(replace(self._call, dataset=dataset))

    def units(self, values: Array) -> Array:
        return np.concatenate(
            [
                _natural_units(level.training.loss_rows(level.options.family), x)
                for level, x in zip(self._levels, self._by_level(values), strict=True)
            ]
        )

    def audit(self, entry: Entry, values: Array, units: Array) -> Audit:
        assert entry.model is not None
        entry.model = replace(entry.model, request=self._call, options=self._call.options)
        objective = self._objective(values)
        nudge = _ERROR * units * np.cos(np.arange(values.size))
        uncertainty = max(abs(self._objective(values + d) - objective) for d in (nudge, -nudge))
        breaches = [
            self._breach(*level)
            for level in zip(
                self._levels, self._by_level(values), self._by_level(units), strict=True
            )
        ]
        sizes, are_feasible = zip(*breaches, strict=True)
        return Audit(objective, uncertainty, max(sizes), all(are_feasible))

    def _by_level(self, values: Array) -> Array:
        return values.reshape(len(self._levels), self._width)

    def _objective(self, values: Array) -> float:
        return sum(map(objective_at, self._levels, self._by_level(values)))

    def _breach(self, level: Formulation, x: Array, units: Array) -> tuple[float, bool]:
        """Rules with variables of their own, which no model keeps, rest on the certificate."""
        if level.rules is None:
            return 0.0, True
        layout = level.rules.labels.layout
        known = {variable for variable, start in layout.starts.items() if start < self._width}
        constraints = [
            constraint
            for constraint in level.rules.labels.constraints
            if all(term.variable in known for term in terms_within([constraint.excess]))
        ]
        values, errors = (layout.split(_padded(v, layout.width)) for v in (x, _ERROR * units))
        return _breach(constraints, values, errors)


@dataclass(slots=True)
class _ProblemTask:
    problem: Problem

    def solve(self, settings: Settings) -> Entry:
        form, lowered = self.problem.compile(reduce=settings.reduce)
        result = solve(form, settings, lowered)
        values = lowered.values(result.x)
        entry = Entry(settings.backend, result.status, gap=result.gap)
        entry.certificate, entry.route = result.certificate, result.route
        entry.values = np.concatenate([values[variable] for variable in lowered.layout.variables])
        return entry

    def is_unique(self, settings: Settings) -> bool:
        form, lowered = self.problem.compile()
        named = [column for column in range(form.n_variables) if lowered.variable(column)]
        return is_unique(solve(form, settings, lowered), np.array(named, np.intp))


class ProblemSubject:
    """A `Problem`. Its values are those of all its variables, one after another."""

    noun = "values"

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        form, self._lowered = problem.compile()
        variables = self._lowered.layout.variables
        self.names = tuple(v.element_name(index) for v in variables for index in range(v.size))
        self.title = (
            f"Minimise {problem.objective}: {counted(len(self.names), 'variable')}, "
            f"{counted(len(problem.constraints), 'constraint')}"
        )
        self.cells = sum(block.design.n_entries + block.n_rows for block in form.blocks)
        self.has_integers = form.has_integers

    @property
    def task(self) -> Task:
        return _ProblemTask(self._problem)

    def units(self, values: Array) -> Array:
        lowered, blocks = self._lowered, self._lowered.form.blocks
        x = _padded(values, lowered.layout.width)[lowered.kept]
        data = [block for block in blocks if block.role.is_objective]
        # The last unit is that of a variable in no row, so it suits those that stand for a loss.
        *kept, of_rows = _natural_units(data, x, spare=1)
        units = np.full(lowered.layout.width, of_rows)
        units[lowered.kept] = kept
        return units[: values.size]

    def audit(self, entry: Entry, values: Array, units: Array) -> Audit:
        layout, problem = self._lowered.layout, self._problem
        at, errors = (layout.split(_padded(v, layout.width)) for v in (values, _ERROR * units))
        objective = problem.objective
        return Audit(
            float(objective.evaluate(at)),
            float(np.sum(objective.uncertainty(at, errors))),
            *_breach(problem.constraints, at, errors),
        )


def _padded(values: Array, size: int) -> Array:
    return np.pad(values, (0, size - values.size))


def _breach(
    constraints: Iterable[Constraint], values: Values, errors: Values
) -> tuple[float, bool]:
    """The worst broken constraint, and whether the values' errors explain all that are broken."""
    worst, is_feasible = 0.0, True
    for constraint in constraints:
        excess = np.asarray(constraint.excess.evaluate(values))
        miss = np.abs(excess) if constraint.relation == "==" else excess
        worst = max(worst, largest(miss))
        is_feasible &= bool(np.all(miss <= constraint.excess.uncertainty(values, errors)))
    return worst, is_feasible


def _natural_units(blocks: Sequence[Block], x: Array, spare: int = 0) -> Array:
    """For each variable, the change that moves the rows by as much as they typically vary.

    Neither an outlier, nor the units of a column or of the target, changes what that measures.
    """
    squares, variation = np.zeros(x.size + spare), 0.0
    for block in blocks:
        squares[: x.size] += sum(block.scan(lambda part: squared_norms(part.design.to_matrix(), 0)))
        sample = block.sample(2000)
        fitted = sample.design.matvec(x)
        sizes = sample.residual(x), fitted - order_statistic(fitted), sample.rounding(x) / TOLERANCE
        variation = max(variation, sum(order_statistic(np.abs(size)) for size in sizes))
    column_sizes = np.sqrt(squares / max(sum(block.n_rows for block in blocks), 1))
    column_sizes[column_sizes == 0.0] = 1.0
    return (variation or largest(np.abs(x) * column_sizes[: x.size]) or 1.0) / column_sizes
