"""Small forms, and what NumPy and SciPy's `linprog` say of them."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import AT_MOST_ZERO, EQUAL_TO_ZERO, Piecewise, pinball
from fitcore.form.penalty import Penalty


def rule(row, offset, loss=AT_MOST_ZERO):
    return Block(Design(np.array([row], float)), np.array([offset], float), loss, Role.RULE)


def quantile_form(seed=0, units=1.0):
    """Two rules, two bounds and two L1 penalties, all but one of which shape the optimum."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 5))
    y = 3.0 + X @ [1.0, -2.0, 2.0, 0.0, 1.0] + rng.normal(size=40)
    units = np.append(1.0, np.broadcast_to(units, 5))
    blocks = (
        rule(units * [0, 1, -1, 0, 0, 0], 2.0),
        Block(Design(X * units[1:], intercept=True), y, pinball(0.3), Role.DATA),
        rule(units * [0, 1, 0, 0, 0, 1], 1.5, EQUAL_TO_ZERO),
    )
    return replace(
        Form.over(6, blocks),
        lower=np.array([-np.inf, -np.inf, -50.0, -np.inf, -np.inf, -np.inf]) / units,
        upper=np.array([np.inf, np.inf, np.inf, 0.7, np.inf, np.inf]) / units,
        linear=units * [0.5, 0.0, 0.3, 0.0, 0.0, 0.0],
        penalty=Penalty(units * [0.0, 0.0, 0.0, 0.0, 30.0, 0.5], np.zeros(6)),
        constant=4.0,
    )


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def written_out(block):
    """The matrix, and each row's offset and tail slopes."""
    design, ones = block.design, np.ones(block.n_rows)
    matrix = dense(design.matrix)
    matrix = np.column_stack((ones, matrix)) if design.intercept else matrix
    matrix = matrix if design.mapping is None else matrix @ dense(design.mapping)
    numbers = block.offset, block.loss.lower, block.loss.upper
    return (ones * design.scale)[:, None] * matrix, *(ones * values for values in numbers)


def objective(form, x):
    """Infinite where x breaks a bound or a rule by more than 1e-7."""
    if (x < form.lower - 1e-7).any() or (x > form.upper + 1e-7).any():
        return np.inf
    value = form.constant + form.linear @ x + form.penalty.l1 @ abs(x) + form.penalty.l2 @ x**2 / 2
    for block in form.blocks:
        matrix, offset, lower, upper = written_out(block)
        r = matrix @ x - offset
        if not isinstance(block.loss, Piecewise):
            value += np.sum(block.loss.weight * (block.loss.function(r) - block.loss.tilt * r))
        elif np.any(block.loss.softness):
            u = np.clip(r / block.loss.softness, lower, upper)
            value += np.sum(u * r - block.loss.softness * u**2 / 2)
        else:
            u = np.where(r > 0.0, upper, lower)
            value += np.where(np.isinf(u) & (abs(r) < 1e-7), 0.0, u) @ r
    return value


def optimum(form):
    """Of a linear form: each row is a·x − above + below = b."""
    size, l1 = form.n_variables, form.penalty.l1
    parts = [*map(written_out, form.blocks), (np.eye(size), np.zeros(size), -l1, l1)]
    matrix, offset, lower, upper = map(np.concatenate, zip(*parts, strict=True))
    slopes, eye = np.append(upper, -lower), sparse.eye_array(offset.size)
    found = linprog(
        np.append(form.linear, np.where(np.isinf(slopes), 0.0, slopes)),
        A_eq=sparse.hstack([matrix, -eye, eye]),
        b_eq=offset,
        bounds=[
            *zip(form.lower, form.upper, strict=True),
            *((0.0, 0.0 if np.isinf(slope) else None) for slope in slopes),
        ],
    )
    assert found.success, found.message
    duals = np.split(-found.eqlin.marginals, np.cumsum([b.n_rows for b in form.blocks]))
    return Point(found.x[:size], tuple(duals[:-1]))


def solve_program(program):
    """The values, the rows' duals and the objective of a linear program."""
    assert not program.curvature.any()
    matrix, is_equation = program.matrix.tocsr(), program.row_lower == program.row_upper
    signs = np.where(np.isinf(program.row_upper), -1.0, 1.0)
    sides = np.where(signs > 0.0, program.row_upper, -program.row_lower)
    found = linprog(
        program.cost,
        (sparse.diags_array(signs) @ matrix)[~is_equation],
        sides[~is_equation],
        matrix[is_equation],
        sides[is_equation],
        np.column_stack((program.lower, program.upper)),
    )
    assert found.success, found.message
    duals = np.zeros(signs.size)
    duals[is_equation], duals[~is_equation] = found.eqlin.marginals, found.ineqlin.marginals
    return found.x, signs * duals, found.fun + program.constant


def assert_same_point(found, expected, tolerance=1e-7):
    np.testing.assert_allclose(found.x, expected.x, rtol=tolerance, atol=1e-13)
    for ours, theirs in zip(found.duals, expected.duals, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
