"""Penalties, roots and smooth losses, against brute force."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar

import fitcore as fc
from fitcore.form.losses import Exponential, Logistic, Smooth, huber
from fitcore.form.penalty import Penalty
from fitcore.form.root import root_of

L1, L2 = np.array([0.0, 2.0, 0.5, 0.0, 1.0]), np.array([0.0, 0.0, 3.0, 1.5, 0.0])
PENALTY = Penalty(L1, L2)
X = np.array([1.0, -2.0, 0.25, -1.0, 0.0])
GRID = np.linspace(-20.0, 20.0, 40_001)


def terms(x):
    return L1 * abs(x) + L2 * x**2 / 2


def test_a_penalty_has_the_value_of_its_terms():
    assert PENALTY.value(X) == pytest.approx(terms(X).sum())
    np.testing.assert_allclose(PENALTY.value(np.array([X, 3 * X])), terms(X * [[1], [3]]).sum(1))
    assert PENALTY.is_kinked.tolist() == [False, True, True, False, True]
    assert PENALTY.is_curved.tolist() == [False, False, True, True, False]
    assert PENALTY.is_absent.tolist() == [True, False, False, False, False]
    assert PENALTY
    assert not Penalty.none(3)


def test_a_penalty_has_the_slopes_of_its_value():
    left, right = (terms(X) - terms(X - 1e-7)) / 1e-7, (terms(X + 1e-7) - terms(X)) / 1e-7
    slopes = PENALTY.smooth_gradient(X) + PENALTY.kink_slopes(X)
    np.testing.assert_allclose(slopes, [left, right], atol=1e-6)
    np.testing.assert_allclose(PENALTY.slope_sizes(X), np.maximum(-left, right), atol=1e-6)


@pytest.mark.parametrize("step", [0.1, 0.7, 3.0])
def test_prox_minimises_the_kinks_plus_a_parabola(step):
    costs = step * L1 * abs(GRID[:, None]) + (GRID[:, None] - X) ** 2 / 2
    np.testing.assert_allclose(PENALTY.prox(X, step), GRID[costs.argmin(axis=0)], atol=1e-3)


def test_a_dual_norm_is_the_least_multiple_that_holds_a_variable_at_zero():
    pull = np.arange(1.0, 6.0)
    norms = PENALTY.dual_norms(pull)
    for share, moves in ((1.001, False), (0.999, True)):
        costs = share * norms * L1 * abs(GRID[:, None]) - pull * GRID[:, None]
        assert ((costs.min(axis=0) < -1e-9) == moves)[L1 > 0].all()
    assert not norms[L1 == 0].any()


def test_rewritten_penalties_keep_their_values():
    steps, columns, whole = np.array([2.0, 0.1, 5.0, 3.0, 1.0]), np.array([1, 3]), terms(X).sum()
    assert PENALTY.in_units(steps, 4.0).value(X / steps) == pytest.approx(whole / 4)
    assert PENALTY.restricted_to(columns).value(X[columns]) == pytest.approx(terms(X)[[1, 3]].sum())
    longer = PENALTY.beside(Penalty(np.array([2.0]), np.array([4.0])))
    assert longer.value(np.append(X, -3.0)) == pytest.approx(whole + 6 + 18)
    stack, expected = PENALTY.times(np.array([1.0, 3.0])), [whole, whole + 2 * L1 @ abs(X)]
    np.testing.assert_allclose(stack.value(np.array([X, X])), expected)
    assert stack.row(1).value(X) == pytest.approx(expected[1])
    assert stack.restricted_to(columns).l1.tolist() == [[2.0, 0.0], [6.0, 0.0]]


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("rows", [2, 5, 40])
def test_the_null_space_is_that_of_the_singular_values(rows, storage):
    a, b, c = np.random.default_rng(0).normal(size=(3, rows))
    matrix = np.column_stack((a, 0 * a, b, 2 * a - b, c, 3 * c))
    root = root_of(storage(matrix))
    found, expected = root.null_space(), null_space(matrix)
    np.testing.assert_allclose(found @ np.linalg.pinv(found), expected @ expected.T, atol=1e-10)
    np.testing.assert_array_equal(found[root.dependent], np.eye(found.shape[1]))


def test_the_null_space_can_leave_out_rounding():
    a, b, c = np.random.default_rng(0).normal(size=(3, 40))
    found = root_of(np.column_stack((a, b, 1e9 * c, 0.3 * a + c))).null_space(1e-12)
    np.testing.assert_allclose(found[:, 0], [-0.3, 0.0, -1e-9, 1.0], atol=0.0)
    assert root_of(np.column_stack((a, b))).null_space().shape == (2, 0)


@pytest.mark.parametrize(
    ("kind", "function", "tilts"),
    [
        (Logistic, lambda r: np.logaddexp(0.0, r), [0.0, 0.2, 0.5, 1.0]),
        (Exponential, np.exp, [0.0, 0.3, 1.0, 7.0]),
    ],
)
def test_conjugates_and_least_values(kind, function, tilts):
    tilts, weights = np.array(tilts), np.array([1.0, 2.0, 0.5, 3.0])
    highest = (tilts * GRID[:, None] - function(GRID)[:, None]).max(axis=0)
    np.testing.assert_allclose(kind().function_conjugate(tilts), highest, atol=1e-6)
    np.testing.assert_allclose(kind(weights, tilts).least(), -weights * highest, atol=1e-5)
    assert kind(2.0, tilts[1].item()).least() == pytest.approx(-2 * highest[1], abs=1e-5)
    assert kind(1.0, -0.1).least() == -np.inf


@pytest.mark.parametrize("loss", [Logistic(2.0, 0.3), Exponential(0.5, 4.0), huber(1.0)])
def test_tangents_meet_where_they_are_equally_high(loss):
    ends = np.array([[-3.0, -0.5, 0.2], [0.5, 0.7, 4.0]])
    slopes = (loss.value(ends + 1e-6) - loss.value(ends - 1e-6)) / 2e-6
    heights = loss.value(ends) + slopes * (loss.tangents_meet(*ends) - ends)
    np.testing.assert_allclose(*heights, atol=1e-6)


class PseudoHuber(Smooth):
    name = "pseudo-Huber"
    tails = (-1.0, 1.0)

    def function(self, r):
        return np.hypot(self.width, r)

    def function_derivatives(self, r):
        return r / np.hypot(self.width, r), self.width**2 / np.hypot(self.width, r) ** 3


@dataclass
class WithField(PseudoHuber):
    width: float = 1.0


@dataclass(slots=True)
class WithSlot(PseudoHuber):
    width: float = 1.0


@dataclass(slots=True)
class WithInheritedSlot(WithSlot):
    other: float = 0.0


class WithInit(PseudoHuber):
    def __init__(self, width):
        super().__init__()
        self.width = width


class WithBareInit(PseudoHuber):
    def __init__(self, width):
        self.width = np.array(width)


class WithInitAndSlot(WithInit):
    __slots__ = ("width",)


@pytest.mark.parametrize(
    "kind", [WithField, WithSlot, WithInheritedSlot, WithInit, WithBareInit, WithInitAndSlot]
)
def test_losses_with_different_parameters_are_not_merged(kind):
    x, left, right = fc.Variable(), np.array([0.0, 1.0]), np.array([4.0, 6.0])
    narrow, wide = (fc.apply_loss(kind(width=w), x - y) for w, y in ((0.5, left), (5.0, right)))
    solution = fc.Problem(narrow.sum() + 2 * wide.sum()).solve()
    best = minimize_scalar(
        lambda x: np.hypot(0.5, x - left).sum() + 2 * np.hypot(5.0, x - right).sum()
    )
    assert solution[x] == pytest.approx(best.x, abs=1e-6)
    assert solution.objective == pytest.approx(best.fun)


def test_losses_with_the_same_parameters_share_a_kind():
    assert WithField(2.0, 0.1, width=3.0).kind == WithField(width=3.0).kind
    assert WithInit(3.0).kind == WithInit(3.0).kind != WithInit(4.0).kind


def test_a_loss_with_no_conjugate_has_no_known_least():
    assert WithField().least() == -np.inf
