"""A call of `fc.fit`, and the same problem over the rationals."""

import re
import warnings
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import inf

import numpy as np

import fitcore as fc
from tests.exact.judge import ROUNDING, Answer
from tests.exact.model import Model
from tests.exact.terms import ZERO, Term, between, exact, loss

PARAMETERS = {"quantile": "quantile", "huber": "delta", "epsilon_insensitive": "epsilon"}
HINGES = ("hinge", "squared_hinge")


@dataclass(frozen=True)
class Rule:
    """Text for fitcore, and its meaning: low ≤ row·coef ≤ high for each (row, low, high)."""

    text: str
    limits: list = field(default_factory=list, repr=False)
    largest_residual: float | None = field(default=None, repr=False)

    @classmethod
    def on_each(cls, p, relation, side):
        return cls(f"coef {relation} {side!r}", [_limit(row, relation, side) for row in np.eye(p)])

    @classmethod
    def linear(cls, row, relation, side):
        parts = [f"x{j + 1}" if a == 1 else f"{a!r}*x{j + 1}" for j, a in enumerate(row) if a]
        text = " + ".join(parts).replace("+ -", "- ")
        return cls(f"{text} {relation} {side!r}", [_limit(row, relation, side)])

    @classmethod
    def budget(cls, p, side):
        limits = [(signs, -inf, side) for signs in product((-1, 1), repeat=p)]
        return cls(f"sum(abs(coef)) <= {side!r}", limits)

    @classmethod
    def on_residuals(cls, side):
        return cls(f"abs(residual) <= {side!r}", largest_residual=side)


def _limit(row, relation, side):
    return row, -inf if relation == "<=" else side, inf if relation == ">=" else side


@dataclass(frozen=True)
class Fit:
    story: str
    X: np.ndarray
    y: np.ndarray
    loss: str
    parameter: float = 0.0
    l1: float | np.ndarray = 0.0
    l2: float | np.ndarray = 0.0
    weights: np.ndarray | None = None
    intercept: bool = True
    rules: tuple[Rule, ...] = ()
    max_features: int | None = None
    ordinary_y: np.ndarray | None = None
    """The target before outliers were put in it."""
    precision: tuple[float, float] = (0.0, 0.0)
    """The relative and absolute steps to which X was rounded, if coarser than a double's."""
    is_lopsided: bool = False
    """Whether one row's rounding may outweigh all the other rows' losses."""

    may_size_its_rounding = False

    def __str__(self):
        shown = {
            name: f"{np.max(value):.2g}"
            for name, value in self.keywords.items()
            if name in ("l1", "l2", "max_features", *PARAMETERS.values()) and np.any(value)
        }
        words = [f"{self.loss} {self.X.shape}", self.story, *map("=".join, shown.items())]
        words += ["no intercept"] * (not self.intercept) + [rule.text for rule in self.rules]
        return ", ".join(words)

    @property
    def keywords(self):
        names = ("loss", "l1", "l2", "weights", "intercept", "max_features")
        keywords = {name: getattr(self, name) for name in names}
        if self.loss in PARAMETERS:
            keywords[PARAMETERS[self.loss]] = self.parameter
        if self.rules:
            keywords["constraints"] = [rule.text for rule in self.rules]
        return keywords

    def solve(self, backend, **keywords):
        return fc.fit(self.X, self.y, backend=backend, **self.keywords, **keywords)

    def answer(self, backend):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = self.solve(backend)
        notes = [str(each.message) for each in caught if each.category is fc.FitcoreWarning]
        named = {int(j) for j in re.findall(r"\bx(\d+)\b", " ".join(notes))}
        x = [float(fit.intercept), *fit.coef.tolist()]
        dropped = tuple(j for j in sorted(named) if x[j] == 0)
        return Answer(fit.status, x, fit.objective, dropped=dropped)

    def is_beyond(self, backend):
        """These three cannot choose among dependent columns, which leave coefficients unbounded."""
        if self.max_features is None or backend.partition(":")[0] not in ("highs", "pulp", "cvxpy"):
            return False
        columns = self._design / np.maximum(abs(self._design).max(axis=0), 1e-300)
        return np.linalg.matrix_rank(columns, rtol=1e-10) < self.X.shape[1] + self.intercept

    def tolerance(self, best):
        movable = best.value
        if self.ordinary_y is not None:
            movable = min(movable, replace(self, y=self.ordinary_y).model.objective(best.x))
        if not movable:  # any of many perfect fits will do, and each has its own rounding
            return self.model.objective([0] * len(best.x)) / 10**20
        return movable / 10**7

    @property
    def _design(self):
        return np.column_stack([np.full(len(self.y), float(self.intercept)), self.X])

    @cached_property
    def model(self):
        """Variable 0 is the intercept, held at 0 if there is none."""
        p = self.X.shape[1]
        lower, upper = [-inf] * (p + 1), [inf] * (p + 1)
        if not self.intercept:
            lower[0] = upper[0] = ZERO
        rows = []
        for row, low, high in (limit for rule in self.rules for limit in rule.limits):
            if np.count_nonzero(row) == 1 and sum(row) == 1:
                j = int(np.argmax(row)) + 1
                lower[j], upper[j] = max(lower[j], exact(low)), min(upper[j], exact(high))
            else:
                side = low if low > -inf else high
                rows.append(Term.of([0, *row], -side, between(low - side, high - side)))
        for rule in self.rules:
            if (side := rule.largest_residual) is not None:
                rows += [replace(t, pieces=between(-side, side)) for t in self._losses()]
        penalties = [
            Term.on(j, loss(name, weight))
            for name, weights in (("absolute", self.l1), ("squared", self.l2))
            for j, weight in enumerate(np.broadcast_to(weights, p), 1)
            if weight
        ]
        if self.loss == "minimax":
            model = Model(lower, upper, penalties, rows, self._losses())
        else:
            model = Model(lower, upper, self._losses() + penalties, rows)
        if self.max_features is None:
            return model
        return replace(model, optional=tuple(range(1, p + 1)), most=self.max_features)

    def _losses(self):
        weights = list(map(exact, np.ones(len(self.y)) if self.weights is None else self.weights))
        name, total, terms = self.loss.replace("minimax", "absolute"), sum(weights), []
        for row, y, weight in zip(self._design, self.y, weights, strict=True):
            affine = (-y * row, 1.0) if name in HINGES else (-row, y)
            terms.append(Term.of(*affine, loss(name, weight / total, self.parameter)))
        return terms

    def without(self, dropped):
        """The model less those of these columns that may be dropped, or None if none may."""
        is_held = np.zeros(self.X.shape[1]) + self.l1 + self.l2 > 0
        for row, _, _ in (limit for rule in self.rules for limit in rule.limits):
            is_held |= np.array(row) != 0
        gone = [j for j in dropped if not is_held[j - 1] and self._repeats_others(j, dropped)]
        return self.model.fixed(dict.fromkeys(gone, ZERO)) if gone else None

    def _repeats_others(self, column, dropped):
        """Whether least squares on the columns that remain leaves only their rounding."""
        others = self._design
        others[:, list(dropped)] = 0.0
        pairs = zip(others, self.X[:, column - 1], strict=True)
        terms = [Term.of(-row, target, loss("squared")) for row, target in pairs]
        best = Model([-inf] * others.shape[1], [inf] * others.shape[1], terms).solve()
        relative, absolute = map(Fraction, self.precision)
        from_decimals = 4 * absolute * (1 + sum(map(abs, best.x[1:])))
        errors = [(ROUNDING + 4 * relative) * t.size(best.x) + from_decimals for t in terms]
        return 2 * best.value <= sum(error**2 for error in errors)
