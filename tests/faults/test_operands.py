"""NumPy, SciPy and data frames give the right expression, or an error that says what to write."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fitcore as fc

A = np.array([[1.0, 2.0], [0.0, 1.0]])
w, POINT = np.array([3.0, -5.0]), np.array([0.5, 7.0])
NAMES = {"np": np, "pd": pd, "pl": pl, "sparse": sparse, "A": A, "w": w}

RIGHT = """
A @ x; x @ A; w * x; w - x; w[0] * x; w[0] - x[1]; x / w; np.dot(A, x); np.dot(x, A)
np.inner(A, x); np.inner(x, A); np.inner(w, x); np.matmul(A, x); np.multiply(w, x)
np.multiply(x, w); np.subtract(w, x); np.divide(x, w); np.negative(x); np.abs(x - 1); np.square(x)
np.power(x, 2); np.sum(x); np.mean(x); np.max(x); np.sum([x[0], x[1]]); np.mean([x[0], x[1]])
w.dot(np.array([x[0], x[1]])); (A @ np.array(list(x))).sum(); w.dot(x[0]).sum()
sparse.csr_array(A) @ x; sparse.csr_array(A).dot(x); sparse.csc_matrix(A).dot(x)
sparse.coo_array(A) @ x; sparse.eye(2) @ x; sparse.lil_array(A) @ x; x @ sparse.csr_array(A)
pd.DataFrame(A) @ x; pd.Series(w) @ x; pd.Series(w) * x; np.multiply(pd.Series(w), x)
pl.Series(w) @ x; np.ma.array(w) * x
"""
REFUSED = """
A.dot(x); w.dot(x); A.dot(x + 1); A.dot(abs(x)); A[:, :1].dot(x[:1]); pd.DataFrame(A).dot(x)
pd.Series(w).dot(x); np.array(x); np.asarray(x, dtype=object); np.array([x, x]); np.array([x])
np.sum([x, x]); np.mean([x, 2 * x]); np.dot(w, [x, x]); A @ [x, x]; pd.Series(x)
np.outer(w, x); np.kron(w, x); np.vdot(w, x); np.tensordot(A, x, 1); np.einsum("ij,j", A, x)
np.multiply.outer(w, x); np.add.reduce(x); np.cumsum(x); np.diff(x); np.hstack([x, x])
np.concatenate([x, w]); np.where(w > 0, x, 0); np.maximum(x, 0); np.exp(x); np.linalg.norm(x)
np.average(x, weights=w); np.sum(x, axis=0, where=w > 0); w.copy().__iadd__(x); w ** x; w / x
x + np.array([x[0], x[1]]); x @ np.array([x[0], x[1]]); x * [x[0], x[1]]; x <= pd.Series(list(x))
np.array([x[0], x[1]]) <= w; A @ np.array(list(x)) == w; np.max([x[0], x[1]]); w < x; w != x
sparse.csr_matrix(A) * x; sparse.csr_array(A) * x; np.matrix(A).dot(x); np.ma.array(A).dot(x)
"""


def cases(text):
    return [case for line in text.strip().splitlines() for case in line.split("; ")]


@pytest.mark.parametrize("code", cases(RIGHT))
def test_an_expression_has_the_value_that_numbers_give(code):
    x = fc.Variable(2)
    expression, expected = eval(code, NAMES | {"x": x}), eval(code, NAMES | {"x": POINT})
    assert expression.shape == np.shape(expected)
    assert expression.evaluate({x: POINT}) == pytest.approx(np.asarray(expected))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("code", cases(REFUSED))
def test_a_refusal_says_what_to_write(code):
    with pytest.raises(fc.InputError, match=r"[Ww]rite|[Uu]se|not linear"):
        eval(code, NAMES | {"x": fc.Variable(2)})


@pytest.mark.parametrize("limit", [w, w[0], np.array(3.0)])
def test_an_array_on_the_left_of_a_comparison_is_still_its_right_hand_side(limit):
    x = fc.Variable(2)
    floor = limit <= x
    assert fc.Problem(x.sum(), [floor]).solve("highs").dual(floor) == pytest.approx([1, 1])


def test_object_arrays_of_numbers_are_numbers():
    x = fc.Variable(2, lower=0)
    problem = fc.Problem(-x.sum(), [(A.astype(object) @ x).sum() <= 2])
    assert problem.solve("highs").objective == pytest.approx(-2)


PRELUDE = """
import numpy as np, pandas as pd, polars as pl, pytest, fitcore as fc

def operators():
    owners = pd.DataFrame, pd.Series, pl.DataFrame, pl.Series
    return [{k: v for k, v in vars(owner).items() if callable(v)} for owner in owners]

before, X, y = operators(), np.eye(3), np.array([1.0, 2.0, 3.0])
"""


def run_afresh(code):
    """In a process where no variable has been made yet."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_fit_leaves_pandas_and_polars_as_they_were():
    run_afresh(
        PRELUDE
        + """
fc.fit(X, y, constraints=["sum(abs(coef)) <= 1", "intercept <= coef"])
assert operators() == before

def capped(coef):
    yield pd.DataFrame(X) @ coef <= 0.5
    yield pl.Series([1.0, 0.0, 0.0]) * coef <= 0.25

assert list(fc.fit(X, y, intercept=False, constraints=capped).coef) == [0.25, 0.5, 0.5]
assert operators() == before
with pytest.raises(fc.InputError):
    fc.fit(X, y, constraints=lambda coef: coef["absent"] <= 1)
assert operators() == before

x = fc.Variable(3)
fc.fit(X, y, constraints=capped)
assert (pd.DataFrame(X) @ x).shape == (3,)
"""
    )


def test_a_frame_that_cannot_give_way_is_told_what_to_write():
    run_afresh("""
import pytest, fitcore as fc
x = fc.Variable(2)
import pandas as pd
with pytest.raises(fc.InputError, match=r"frame.to_numpy"):
    pd.DataFrame([[1.0, 2.0]]) @ x
""")
