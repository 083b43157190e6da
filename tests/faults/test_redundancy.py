"""Columns that repeat others only to the precision in which they were stored."""

import warnings

import numpy as np
import pytest

import fitcore as fc


def table():
    rng = np.random.default_rng(0)
    X = rng.random((500, 3))
    return X, X[:, 0] + rng.normal(size=500)


def least_squares(X, y):
    return np.linalg.lstsq(np.column_stack((np.ones(len(y)), X)), y)[0]


def as_text(X, spelling):
    return np.vectorize(lambda value: float(spelling(value)))(X)


STORED = {
    "float32": lambda X: np.c_[X, X[:, 2] + 2].astype(np.float32),
    "float32 as text": lambda X: as_text(np.c_[X, X[:, 2] + 2], lambda v: str(np.float32(v))),
    "10 decimals": lambda X: np.c_[X, X[:, 2] / 3].round(10),
    "6 digits": lambda X: as_text(np.c_[X, 7.1 * X[:, 2] - X[:, 0]], "{:.6g}".format),
}


@pytest.mark.parametrize("storage", STORED)
def test_the_repeat_is_named_and_left_out(backend, storage):
    X, y = table()
    stored = STORED[storage](X)
    with pytest.warns(fc.FitcoreWarning, match="x4"):
        model = fc.fit(stored, y, loss="squared", backend=backend)
    assert model.parameters == pytest.approx([*least_squares(stored[:, :3], y), 0.0])
    assert model.coef[2] == pytest.approx(0.1721, abs=1e-4)


def test_a_real_difference_is_kept_however_small():
    X, y = table()
    difference = np.random.default_rng(1).normal(size=500)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = fc.fit(np.c_[X, X[:, 2] + 1e-9 * difference], y, loss="squared")
    assert 1e-9 * model.coef[3] == pytest.approx(least_squares(np.c_[X, difference], y)[4], 1e-4)


def test_a_subset_gains_nothing_from_the_rounding():
    X, _ = table()
    stored = STORED["float32"](X).astype(float)
    rounding = stored[:, 3] - stored[:, 2] - 2
    y = 0.3 * X[:, 0] + 0.2 * X[:, 1] + rounding / rounding.std()
    model = fc.fit(stored, y, loss="squared", max_features=2)
    assert np.abs(model.coef).max() < 10


def test_standard_errors_name_the_repeat():
    X, y = table()
    with pytest.warns(fc.FitcoreWarning, match="x4"):
        model = fc.fit(STORED["float32"](X), y, loss="squared")
    with pytest.raises(fc.InputError, match="x4"):
        model.standard_errors()


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("kind", ["steps", "late steps", "shares", "shifted", "end", "duration"])
def test_the_last_column_is_only_rounding_away_from_the_others(kind, loss):
    rng = np.random.default_rng(0)
    x, start, duration = rng.normal(size=30), 1.7e9 + 1e6 * rng.random(30), 100 * rng.random(30)
    y = x + rng.normal(size=30)
    X = np.column_stack(
        {
            "steps": (x, np.diff(np.arange(31) * 0.1)),
            "late steps": (x, np.diff(1000 + np.arange(31) * 0.1)),
            "shares": (x, rng.dirichlet([1, 1, 1], 30).sum(axis=1)),
            "shifted": (x, x + 1e6),
            "end": (start, duration, start + duration),
            "duration": (start, start + duration, duration),
        }[kind]
    )
    with pytest.warns(fc.FitcoreWarning, match=f"x{X.shape[1]}"):
        model = fc.fit(X, y, loss=loss)
    assert model.coef[-1] == 0.0
    assert model.objective == pytest.approx(fc.fit(X[:, :-1], y, loss=loss).objective)
