"""Convex piecewise-quadratic functions of one affine expression, over the rationals.

Losses, penalties, costs, constraints and bounds are all such terms. A constraint is one that is 0
on an interval and undefined outside it.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import inf
from typing import NamedTuple

ZERO, ONE = Fraction(0), Fraction(1)


class Piece(NamedTuple):
    """curvature·z²/2 + slope·z + constant, for low ≤ z ≤ high. Only the ends may be infinite."""

    low: Fraction | float
    high: Fraction | float
    curvature: Fraction = ZERO
    slope: Fraction = ZERO
    constant: Fraction = ZERO

    def value(self, z):
        return (
            self.curvature * z / 2 + self.slope if self.curvature else self.slope
        ) * z + self.constant

    def derivative(self, z):
        return self.curvature * z + self.slope if self.curvature else self.slope


@dataclass(frozen=True, eq=False)
class Term:
    """A function of z = row·x + offset, given by its pieces from left to right."""

    row: dict[int, Fraction]
    offset: Fraction
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, row, offset, pieces):
        """From doubles, each of which is a rational number."""
        entries = {j: exact(a) for j, a in enumerate(row) if a}
        return cls(entries, exact(offset), pieces)

    @classmethod
    def on(cls, variable, pieces):
        return cls({variable: ONE}, ZERO, pieces)

    @property
    def low(self):
        return self.pieces[0].low

    @property
    def high(self):
        return self.pieces[-1].high

    def along(self, direction):
        return sum((a * direction[j] for j, a in self.row.items() if direction[j]), ZERO)

    def at(self, x):
        return self.along(x) + self.offset

    def size(self, x):
        """|row|·|x| + |offset|, to which the rounding error of z is proportional."""
        return sum((abs(a * x[j]) for j, a in self.row.items()), abs(self.offset))

    def value(self, z):
        return next(piece for piece in self.pieces if piece.low <= z <= piece.high).value(z)

    def least(self, low, high):
        """The least value for low ≤ z ≤ high. Every term here is monotone on each side of 0."""
        return min(self.value(z) for z in (low, high, min(max(ZERO, low), high)))

    def left_of(self, z):
        return next((piece for piece in self.pieces if piece.low < z <= piece.high), None)

    def right_of(self, z):
        return next((piece for piece in self.pieces if piece.low <= z < piece.high), None)

    def subgradients(self, z):
        left, right = self.left_of(z), self.right_of(z)
        return left.derivative(z) if left else -inf, right.derivative(z) if right else inf


def exact(number):
    """A double as a fraction. An infinity stays as it is."""
    if isinstance(number, Fraction):
        return number
    return float(number) if abs(number) == inf else Fraction(float(number))


def between(low, high):
    return (Piece(exact(low), exact(high)),)


def distance_from(low, high):
    below = [Piece(-inf, low, ZERO, -ONE, low)] if low > -inf else []
    above = [Piece(high, inf, ZERO, ONE, -high)] if high < inf else []
    return (*below, *[Piece(low, high)] * (low < high), *above)


def loss(name, weight=ONE, parameter=ZERO):
    """The pieces of weight·loss(z). Under the two hinges, z is 1 less the margin."""
    c = exact(parameter)
    pieces = {
        "linear": lambda: [Piece(-inf, inf, ZERO, ONE)],
        "absolute": lambda: distance_from(ZERO, ZERO),
        "epsilon_insensitive": lambda: distance_from(-c, c),
        "hinge": lambda: distance_from(-inf, ZERO),
        "quantile": lambda: [Piece(-inf, ZERO, ZERO, c - 1), Piece(ZERO, inf, ZERO, c)],
        "squared": lambda: [Piece(-inf, inf, ONE)],
        "squared_hinge": lambda: [Piece(-inf, ZERO), Piece(ZERO, inf, 2 * ONE)],
        "huber": lambda: [
            Piece(-inf, -c, ZERO, -c, -c * c / 2),
            Piece(-c, c, ONE),
            Piece(c, inf, ZERO, c, -c * c / 2),
        ],
    }[name]()
    weight = exact(weight)
    return tuple(Piece(low, high, *(weight * k for k in rest)) for low, high, *rest in pieces)
