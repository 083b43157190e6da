"""A whole problem over the rationals. Integers and subsets are enumerated."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations, product
from math import ceil, floor, inf, lcm

import numpy as np

from tests.exact.solver import INFEASIBLE, Optimum, minimise
from tests.exact.terms import ONE, ZERO, Term, between, loss


@dataclass(frozen=True)
class Model:
    """Minimise the sum of `costs`, plus the largest |z| among `peaks`, under `rows` and bounds."""

    lower: list
    upper: list
    costs: list[Term]
    rows: list[Term] = field(default_factory=list)
    peaks: list[Term] = field(default_factory=list)
    integers: tuple[int, ...] = ()
    optional: tuple[int, ...] = ()
    """Variables of which at most `most` may differ from 0."""
    most: int = 0

    def objective(self, x):
        peak = max((abs(term.at(x)) for term in self.peaks), default=ZERO)
        return sum((term.value(term.at(x)) for term in self.costs), peak)

    def fixed(self, values):
        """The same problem with some variables, {index: value}, held within their own bounds."""
        lower, upper = list(self.lower), list(self.upper)
        for j, value in values.items():
            lower[j], upper[j] = max(lower[j], value), min(upper[j], value)
        return replace(self, lower=lower, upper=upper)

    def solve(self):
        if len(self.integers) == len(self.lower):
            return self._best_whole_point()
        optima = (self.fixed(values)._relaxation() for values in self._choices())
        return min(optima, key=lambda optimum: optimum.value)

    def _whole_values(self):
        return [range(ceil(self.lower[j]), floor(self.upper[j]) + 1) for j in self.integers]

    def _choices(self):
        for absent in combinations(self.optional, max(len(self.optional) - self.most, 0)):
            for point in product(*self._whole_values()):
                whole = dict(zip(self.integers, map(Fraction, point), strict=True))
                yield dict.fromkeys(absent, ZERO) | whole

    def _relaxation(self):
        size, bounds = len(self.lower), list(zip(self.lower, self.upper, strict=True))
        if any(low > high for low, high in bounds):
            return INFEASIBLE
        terms = [Term.on(j, between(*ends)) for j, ends in enumerate(bounds) if ends != (-inf, inf)]
        terms += [*self.rows, *self.costs]
        if self.peaks:  # one more variable t, with −t ≤ z ≤ t
            terms.append(Term.on(size, loss("linear")))
            for term in self.peaks:
                terms.append(Term(term.row | {size: ONE}, term.offset, between(0, inf)))
                terms.append(Term(term.row | {size: -ONE}, term.offset, between(-inf, 0)))
        best = minimise(size + bool(self.peaks), terms)
        return best._replace(x=best.x and best.x[:size])

    def _best_whole_point(self):
        """Rows are scaled to whole numbers, which are far quicker than fractions."""
        grids = np.meshgrid(*map(np.array, self._whole_values()), indexing="ij")
        points = np.column_stack([grid.ravel() for grid in grids]).astype(object)

        def scaled_values(term):
            scale = lcm(term.offset.denominator, *(a.denominator for a in term.row.values()))
            row = np.array([int(term.row.get(j, 0) * scale) for j in self.integers], object)
            return points @ row + int(term.offset * scale), scale

        for term in self.rows:
            z, scale = scaled_values(term)
            low = ceil(term.low * scale) if term.low > -inf else -inf
            high = floor(term.high * scale) if term.high < inf else inf
            points = points[(low <= z) & (z <= high)]
        if not len(points):
            return INFEASIBLE

        def values(term, function):
            z, scale = scaled_values(term)
            table = {each: function(Fraction(each, scale)) for each in set(z)}
            return np.array([table[each] for each in z], object)

        totals = sum(values(term, term.value) for term in self.costs)
        if self.peaks:
            totals = totals + np.max([values(term, abs) for term in self.peaks], axis=0)
        best = int(np.argmin(totals))
        return Optimum("optimal", totals[best], list(map(Fraction, points[best])), {})
