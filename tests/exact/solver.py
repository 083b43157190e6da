"""Minimises a sum of terms exactly, by an active-set method that proves each of its answers.

Some terms are pinned at their present value, and each of the others stays on one piece. At the
minimum of that face, a pinned term whose multiplier is not a subgradient is let go. With linear
pieces this is the simplex method.
"""

from collections import Counter
from fractions import Fraction
from math import inf
from typing import NamedTuple

from tests.exact.terms import ONE, ZERO, Term, between, distance_from

MOST_STEPS = 10_000


class Optimum(NamedTuple):
    status: str
    """Optimal, infeasible or unbounded."""
    value: Fraction | float
    x: list[Fraction] | None = None
    prices: dict[Term, Fraction] | None = None


INFEASIBLE, UNBOUNDED = Optimum("infeasible", inf), Optimum("unbounded", -inf)


def minimise(size, terms):
    """First find the least total violation, whose own proof shows infeasibility if it is not 0."""
    x = [ZERO] * size
    if not all(term.low <= term.offset <= term.high for term in terms):
        walls = [term for term in terms if term.low > -inf or term.high < inf]
        nearest = _descend(x, [Term(t.row, t.offset, distance_from(t.low, t.high)) for t in walls])
        if nearest.value > 0:
            return INFEASIBLE
        x = nearest.x
    return _descend(x, terms)


def is_optimal(terms, x, prices):
    """The KKT conditions: x is feasible, and the prices are subgradients that cancel."""
    gradient = [ZERO] * len(x)
    for term in terms:
        z = term.at(x)
        least, most = term.subgradients(z)
        if not (term.low <= z <= term.high and least <= prices[term] <= most):
            return False
        for j, a in term.row.items():
            gradient[j] += a * prices[term]
    return not any(gradient)


def is_endless_descent(terms, direction):
    slope = ZERO
    for term in terms:
        if rate := term.along(direction):
            last, end = (term.pieces[-1], term.high) if rate > 0 else (term.pieces[0], term.low)
            if abs(end) < inf or last.curvature:
                return False
            slope += last.slope * rate
    return slope < 0


def _descend(x, terms):
    face = _Face(x, terms)
    for _ in range(MOST_STEPS):
        step, prices = face.newton_step()
        if any(step):
            face.advance(step, ONE)
            continue
        released = face.worst_pin(prices)
        if released is None:
            assert is_optimal(terms, face.x, prices)
            value = sum((term.value(term.at(face.x)) for term in terms), ZERO)
            return Optimum("optimal", value, face.x, prices)
        direction, length = face.release(released, prices[released])
        if not face.advance(direction, length):
            assert is_endless_descent(terms, direction)
            return UNBOUNDED
    raise AssertionError("the exact solver is cycling")


class _Face:
    """A feasible point, with enough independent pins that the face has a single minimum."""

    def __init__(self, x, terms):
        self.x, self.terms, self.is_stalled = list(x), list(terms), False
        self.z = {term: term.at(x) for term in terms}
        self.piece = {t: t.right_of(z) or t.left_of(z) or t.pieces[0] for t, z in self.z.items()}
        self.pinned = []
        own = [[] for _ in x]
        for term in terms:
            if len(term.row) == 1:
                own[next(iter(term.row))].append(term)
        for variable, its_terms in enumerate(own):
            self._hold(variable, its_terms)

    def _hold(self, variable, terms):
        """Pin a variable at its bound or kink. With neither, and no curvature, pin it in place."""
        at_knots = [t for t in terms if self.z[t] in (self.piece[t].low, self.piece[t].high)]
        if at_knots:
            self.pinned.append(min(at_knots, key=lambda term: len(term.pieces)))
        elif not any(self.piece[term].curvature for term in terms):
            pin = Term.on(variable, between(-inf, inf))
            self.z[pin], self.piece[pin] = self.x[variable], pin.pieces[0]
            self.terms.append(pin)
            self.pinned.append(pin)

    def _loose(self):
        pinned = set(self.pinned)
        return [term for term in self.terms if term not in pinned]

    def _solve_kkt(self, forces, moves):
        """The step d and multipliers u with H·d + Σ u·row = forces, and row·d = move at pins."""
        size = len(self.x)
        equations = [{} for _ in range(size)]
        for term in self._loose():
            if curvature := self.piece[term].curvature:
                for j, a in term.row.items():
                    scaled = curvature * a
                    for k, b in term.row.items():
                        equations[j][k] = equations[j].get(k, ZERO) + scaled * b
        for k, term in enumerate(self.pinned, size):
            equations.append(term.row)
            for j, a in term.row.items():
                equations[j][k] = a
        solution = solve_linear(equations, [*forces, *moves])
        return solution[:size], dict(zip(self.pinned, solution[size:], strict=True))

    def newton_step(self):
        """The step to the face's minimum, and every term's price if that step is 0."""
        prices = {term: self.piece[term].derivative(self.z[term]) for term in self._loose()}
        forces = [ZERO] * len(self.x)
        for term, price in prices.items():
            for j, a in term.row.items() if price else ():
                forces[j] -= price * a
        step, multipliers = self._solve_kkt(forces, [ZERO] * len(self.pinned))
        return step, prices | multipliers

    def worst_pin(self, prices):
        """The pin to let go. After a step of length 0, Bland's rule prevents a cycle."""
        misses = {}
        for term in filter(set(self.pinned).__contains__, self.terms):
            least, most = term.subgradients(self.z[term])
            if not least <= prices[term] <= most:
                misses[term] = abs(prices[term] - (least if prices[term] < least else most))
        if self.is_stalled:
            return next(iter(misses), None)
        return max(misses, key=misses.get, default=None)

    def release(self, term, price):
        """Unpin a term. Returns the direction that moves it alone, and the best step's length."""
        z = self.z[term]
        sign = ONE if price > term.subgradients(z)[1] else -ONE
        moves = [sign if each is term else ZERO for each in self.pinned]
        direction, changes = self._solve_kkt([ZERO] * len(self.x), moves)
        self.pinned.remove(term)
        self.piece[term] = piece = term.right_of(z) if sign > 0 else term.left_of(z)
        curvature = piece.curvature - sign * changes[term]
        return direction, abs(price - piece.derivative(z)) / curvature if curvature else inf

    def advance(self, direction, length):
        """Step, and pin the first term to reach the end of its piece. False if nothing stops."""
        rates = {term: rate for term in self._loose() if (rate := term.along(direction))}
        blocker = None
        for term, rate in rates.items():
            end = self.piece[term].high if rate > 0 else self.piece[term].low
            if abs(end) < inf and (room := (end - self.z[term]) / rate) < length:
                length, blocker = room, term
        if length == inf:
            return False
        self.pinned += [blocker] if blocker else []
        self.is_stalled = not length
        self.x = [x + length * d if d else x for x, d in zip(self.x, direction, strict=True)]
        for term, rate in rates.items():
            self.z[term] += length * rate
        return True


def solve_linear(equations, sides):
    """Solve a regular system of rows {unknown: coefficient}, shortest first to limit fill."""
    counts = Counter(j for row in equations for j in row)
    pivots = []
    for given, side in sorted(zip(equations, sides, strict=True), key=lambda pair: len(pair[0])):
        row = dict(given)
        for pivot, earlier, earlier_side in pivots:
            if pivot in row and (factor := row.pop(pivot)):
                side -= factor * earlier_side if earlier_side else 0
                for j, a in earlier.items():
                    row[j] = row.get(j, ZERO) - factor * a
        pivot = min((j for j, a in row.items() if a), key=counts.get)
        scale = row.pop(pivot)
        pivots.append((pivot, {j: a / scale for j, a in row.items() if a}, side / scale))
    solution = [ZERO] * len(equations)
    for pivot, row, side in reversed(pivots):
        solution[pivot] = side - sum(a * solution[j] for j, a in row.items() if solution[j])
    return solution
