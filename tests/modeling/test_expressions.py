import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fitcore as fc
from fitcore.form.losses import AT_MOST_ZERO, Piecewise

RNG = np.random.default_rng(0)
A, B, W = RNG.normal(size=(4, 5)), RNG.normal(size=(3, 4)), RNG.uniform(0.5, 2, size=5)
X_VALUE, T_VALUE = RNG.normal(size=5), 0.7
SPARSE = A * (A > 0)


def value_of(build):
    x, t = fc.Variable(5), fc.Variable()
    expression = build(x, t)
    value = expression.evaluate({x: X_VALUE, t: np.array([T_VALUE])})
    return np.broadcast_to(value, expression.shape)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, t: 2 * x - t / 4 + W,
        lambda x, t: list(W) - x / W,
        lambda x, t: (A @ x + t)[1:3],
        lambda x, t: (A @ (W * x + t))[-1],
        lambda x, t: B @ (A @ x - 1) + (x @ A.T)[[0, 0, 2]],
        lambda x, t: x[W > 1].sum() + x[::-1] @ W,
        lambda x, t: x - x.mean(),
        lambda x, t: np.sum(abs(np.dot(A, x))) + np.mean(x) + np.max(x),
        lambda x, t: (W * x.sum())[2:] + x[:1],
        lambda x, t: A[:1] @ x + W,
        lambda x, t: A[:, :1] @ x[3:4],
        lambda x, t: sum(x) + sum(w * e for w, e in zip(W, x, strict=True)),
        lambda x, t: x[5:].sum() + t,
        lambda x, t: (sparse.csc_array(SPARSE) @ x)[2] + sparse.coo_matrix(SPARSE) @ x,
        lambda x, t: sparse.csr_array(SPARSE)[[1]] @ (W * x),
        lambda x, t: (W * x) @ sparse.csr_array(SPARSE).T,
        lambda x, t: W @ abs(x - t) + (x**2).mean(),
        lambda x, t: (np.array([1, 0, 2, 0, 0]) * abs(x)).sum(),
        lambda x, t: (W * abs(x) + abs(x).sum() + abs(t))[1:].sum(),
        lambda x, t: abs(A @ x).max() + (x + t).max(),
        lambda x, t: (2 * abs(x)) ** 2,
    ],
)
def test_arithmetic_is_numpys(build):
    expected = build(X_VALUE, T_VALUE)
    assert value_of(build).shape == np.shape(expected)
    np.testing.assert_allclose(value_of(build), expected)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (lambda e: fc.pinball(e, 0.9), lambda r: np.maximum(0.9 * r, -0.1 * r)),
        (lambda e: fc.pinball(e[0], W / 3), lambda r: np.maximum(W / 3 * r[0], (W / 3 - 1) * r[0])),
        (fc.square, np.square),
        (
            lambda e: fc.huber(e, 0.5),
            lambda r: np.where(abs(r) < 0.5, r * r / 2, abs(r) / 2 - 1 / 8),
        ),
        (fc.pos, lambda r: np.maximum(r, 0)),
        (fc.logistic, lambda r: np.log1p(np.exp(r))),
        (fc.exp, np.exp),
        (lambda e: fc.square(fc.pos(e)), lambda r: np.maximum(r, 0) ** 2),
        (lambda e: fc.pos(abs(e) - 0.3), lambda r: np.maximum(abs(r) - 0.3, 0)),
        (lambda e: fc.apply_loss(Piecewise(-1, 3), e), lambda r: np.maximum(3 * r, -r)),
    ],
)
def test_losses_follow_their_formulas(loss, formula):
    np.testing.assert_allclose(value_of(lambda x, t: loss(x)), formula(X_VALUE))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_work_on_either_side(library):
    frames = pytest.importorskip(library)
    table, series = frames.DataFrame(A), frames.Series(W)
    np.testing.assert_allclose(value_of(lambda x, t: table @ x), A @ X_VALUE)
    np.testing.assert_allclose(value_of(lambda x, t: series @ x + x @ series), 2 * W @ X_VALUE)
    np.testing.assert_allclose(
        value_of(lambda x, t: series + (series - series * x) / series), W + 1 - X_VALUE
    )
    x = fc.Variable(5)
    assert [c.relation for c in (series <= x, series >= x, series == x)] == [">=", "<=", "=="]
    assert series @ series == pytest.approx(W @ W)


def with_nan(array, *place):
    array = array.copy()
    array[place] = np.nan
    return array


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda x: x * x, "product of two expressions"),
        (lambda x: x @ x, "product of two expressions"),
        (lambda x: 1 / x, "not linear"),
        (lambda x: x / np.arange(5), "0 at index 0"),
        (lambda x: x**3, "only powers"),
        (lambda x: -abs(x), "not convex"),
        (lambda x: np.array([1, 1, -1, 1, 1]) @ abs(x), "index 2.*not convex"),
        (lambda x: abs(A) @ abs(x), "not by a matrix"),
        (lambda x: abs(x) >= 1, "small side"),
        (lambda x: abs(x) == 1, "small side"),
        (lambda x: fc.square(x) <= 1, "only piecewise-linear"),
        (lambda x: fc.exp(x).max(), "curved"),
        (lambda x: abs(abs(x) - 1), "already holds a loss"),
        (lambda x: fc.pos(abs(x) + 1), "already holds a loss"),
        (lambda x: 0 <= x <= 1, "two constraints"),
        (lambda x: x < 1, "strict"),
        (lambda x: x + np.ones(4), "5 elements with 4"),
        (lambda x: x + np.ones((5, 1)), r"shape \(5, 1\)"),
        (lambda x: B @ x, "4 elements.*x has 5"),
        (lambda x: np.empty((0, 5)) @ x, "no rows"),
        (lambda x: x + "1", "real numbers"),
        (lambda x: x <= np.inf, "infinite"),
        (lambda x: x + with_nan(W, 3), "NaN at index 3"),
        (lambda x: with_nan(A, 2, 1) @ x, "NaN at row 2, column 1"),
        (lambda x: sparse.csc_array(with_nan(A, 2, 1)) @ x, "NaN at row 2, column 1"),
        (lambda x: pd.DataFrame(with_nan(A, 2, 1), columns=[*"abcde"]) @ x, "row 2, column 'b'"),
        (lambda x: fc.pinball(x, 1), "between 0 and 1"),
        (lambda x: fc.huber(x, 0), "positive"),
        (lambda x: fc.apply_loss(AT_MOST_ZERO, x), "forbids"),
        (lambda x: fc.apply_loss(Piecewise(1, 2), x), "lower <= 0"),
        (lambda x: fc.Variable((2, 3)), "scalars or vectors"),
        (lambda x: fc.Variable("b"), "name='b'"),
        (lambda x: fc.Variable(2, "b", lower=[0, 2], upper=1), r"b\[1\] is above"),
        (lambda x: fc.Variable(2, "b", upper=[0, np.nan]), r"b\[1\] is nan"),
        (lambda x: fc.Problem(abs(x)), r"Use .sum\(\)"),
        (lambda x: fc.Problem(x.sum(), [True]), "Expected a constraint"),
        (lambda x: fc.Problem(x.sum(), x), "Expected a constraint"),
        (lambda x: fc.Problem(1e300 * (1e300 * abs(x - 1)).sum()).compile(), "too large"),
        (lambda x: fc.Problem(3), "no variables"),
    ],
)
def test_refusals_give_the_reason(write, reason):
    with pytest.raises(fc.InputError, match=reason):
        write(fc.Variable(5, "x"))


def test_expressions_read_as_written():
    x, t = fc.Variable(5, "x"), fc.Variable(name="t")
    assert repr(2 * x[0] - t + 1 <= x.sum()) == "2*x[0] - t + 1 <= x.sum()"
    assert repr(abs(x).sum() <= 1) == "abs(x).sum() <= 1"


def test_a_long_sum_pickles_and_repeated_doubling_stays_small():
    x = fc.Variable(3000)
    problem = pickle.loads(pickle.dumps(fc.Problem(sum(abs(e - 1) for e in x) + sum(x))))
    assert problem.compile()[0].objective(np.full(3000, 3.0)) == 15000
    doubled = x[0]
    for _ in range(200):
        doubled = doubled + doubled
    assert [term.scale for term in doubled.linear_terms] == [2.0**200]
