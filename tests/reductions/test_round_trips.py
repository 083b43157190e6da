"""Each reduction alone: the objective carries over, and the optimum and its duals come back."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import (
    ABSOLUTE,
    HALF_SQUARE,
    SQUARED_POSITIVE_PART,
    Logistic,
    Piecewise,
    huber,
)
from fitcore.form.penalty import Penalty
from fitcore.reductions.correction import Correction, Focus
from fitcore.reductions.far_limits import with_hard_rows, without_far_limits
from fitcore.reductions.programs import (
    Joined,
    dual_program,
    point_from_primal,
    point_from_slopes,
    primal_program,
)
from fitcore.reductions.scaling import FAR, rescale, unscaled
from fitcore.reductions.substitutions import centre, in_row_space
from fitcore.reductions.tangents import CurvedProgram, Envelope
from tests.reductions.oracle import (
    assert_same_point,
    objective,
    optimum,
    quantile_form,
    rule,
    solve_program,
    written_out,
)

UNITS = np.array([1e6, 1e-5, 1e3, 1.0, 1e-3])


def table(loss, rows=30, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    design = Design(rng.normal(size=(rows, columns)), intercept=True)
    return Block(design, rng.normal(size=rows), loss, Role.DATA)


def with_data(form, **changes):
    first, data, last = form.blocks
    return form.with_blocks((first, replace(data, **changes), last))


def mixed_form():
    losses = huber(0.5), ABSOLUTE, Logistic(2.0, 0.3), HALF_SQUARE, Piecewise(-0.2, 0.7)
    blocks = [table(loss, 10 + seed, seed=seed) for seed, loss in enumerate(losses)]
    return Form.over(4, blocks).with_penalty(Penalty(np.array([0, 1.0, 0, 0]), np.arange(4.0)))


def far_form():
    form = replace(quantile_form(), linear=np.array([0.0, 0.0, 0.3, 0.0, 0.0, 0.0]))
    X = form.blocks[1].design.matrix + np.array([1e6, 0, 0, 0, 0])
    return form, with_data(form, design=Design(X, intercept=True))


def test_centring_returns_the_optimum_of_the_table_near_zero():
    near, far = far_form()
    centred, expected = centre(far), optimum(near)
    assert abs(centred.form.blocks[1].design.matrix).max() < 10
    found = optimum(centred.form)
    x = centred.restore_x(found.x)
    expected.x[0] -= 1e6 * expected.x[1]
    assert_same_point(Point(x, found.duals), expected)
    np.testing.assert_allclose(centred.move_x(x), found.x, atol=1e-8)


def test_centring_carries_over_terms_on_the_intercept():
    far = far_form()[1]
    other = replace(table(ABSOLUTE, 5, 5), role=Role.PENALTY)
    far = replace(far, blocks=(*far.blocks, other), linear=np.arange(1.0, 7.0))
    centred, z = centre(far), optimum(quantile_form()).x
    assert objective(centred.form, z) == pytest.approx(objective(far, centred.restore_x(z)))
    assert objective(centred.form, z) < np.inf


def test_centring_needs_a_far_column_and_a_free_intercept():
    near, far = far_form()
    assert centre(near) is None
    assert centre(far.held_at_zero(np.array([0]))) is None


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_row_space_returns_the_ridge_solution(storage):
    block = table(HALF_SQUARE, 20, 300)
    l2 = np.append(0.0, np.linspace(0.5, 5.0, 300))
    stored = block.with_design(Design(storage(block.design.matrix), intercept=True))
    form = Form.over(301, [stored]).with_penalty(Penalty(0 * l2, l2))

    def ridge(form):
        matrix, offset, *_ = written_out(form.blocks[0])
        return np.linalg.solve(matrix.T @ matrix + np.diag(form.penalty.l2), offset @ matrix)

    narrow = in_row_space(form)
    assert narrow.form.n_variables == 21
    np.testing.assert_allclose(narrow.restore_x(ridge(narrow.form)), ridge(form), atol=1e-10)
    z = np.random.default_rng(1).normal(size=21)
    assert objective(narrow.form, z) == pytest.approx(objective(form, narrow.restore_x(z)))
    assert in_row_space(form.with_penalty(Penalty(l2, l2))) is None


@pytest.mark.parametrize("start", [None, np.array([2.0, 0.5, -1.0, 0.0, 0.3, 1.0])])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_scaling_returns_the_optimum_from_awkward_units(start, storage):
    units, form = np.append(1.0, UNITS), quantile_form(units=UNITS)
    form = with_data(form, design=Design(storage(form.blocks[1].design.matrix), intercept=True))
    scaled = rescale(form, None if start is None else start / units)
    sizes = np.sqrt(np.mean(written_out(scaled.form.blocks[1])[0] ** 2, axis=0))
    assert sizes.min() > 0.01
    assert sizes.max() < 100

    inner, expected = optimum(scaled.form), optimum(quantile_form())
    found = scaled.restore(inner)
    assert_same_point(Point(found.x * units, found.duals), expected)
    assert (found.x[3], found.x[4]) == (form.upper[3], 0.0)
    value = objective(scaled.form, inner.x) * scaled.objective_unit
    assert value == pytest.approx(objective(quantile_form(), expected.x))


@pytest.mark.parametrize("rewrite", [rescale, unscaled])
@pytest.mark.parametrize("n_blocks", [2, 5])
def test_scaling_keeps_curved_objectives(rewrite, n_blocks):
    form = mixed_form()
    form = form.with_blocks(form.blocks[:n_blocks])
    scaled = rewrite(form, np.array([1.0, -2.0, 0.5, 3.0]))
    for z in np.random.default_rng(0).normal(size=(5, 4)):
        value = objective(scaled.form, z) * scaled.objective_unit
        assert value == pytest.approx(objective(form, scaled.restore_x(z)))


def test_a_pinned_variable_is_zero_just_where_its_new_one_is():
    form, start = Form.over(4, [table(ABSOLUTE)]), np.array([1.0, 2.0, 3.0, 4.0])
    z = np.array([0.3, -1.0, 0.0, 2.0])
    assert rescale(form, start).restore_x(z)[2] != 0.0
    scaled = rescale(form, start, pinned=np.arange(4) == 2)
    assert scaled.restore_x(z)[2] == 0.0
    np.testing.assert_allclose(scaled.restore_x(scaled.start), start)
    assert_same_point(scaled.restore(optimum(scaled.form)), optimum(form))


def test_scaling_moves_outliers_in_and_keeps_the_optimum():
    form = quantile_form()
    y, signs = form.blocks[1].offset, np.eye(40)[3] - np.eye(40)[17]
    scaled = rescale(with_data(form, offset=y + 1e18 * signs), None)
    assert abs(scaled.form.blocks[1].offset).max() < 2 * FAR
    inner = optimum(scaled.form)
    assert scaled.is_in_range(inner.x)
    assert not scaled.is_in_range(inner.x + FAR)
    assert_same_point(scaled.restore(inner), optimum(with_data(form, offset=y + 100 * signs)))


def test_scaling_drops_a_repeated_column():
    block = table(ABSOLUTE)
    X = block.design.matrix
    form = Form.over(5, [block.with_design(Design(np.c_[X, X[:, 0] - X[:, 1]], intercept=True))])
    scaled = rescale(form, None)
    assert scaled.form.n_variables == 4
    x = scaled.restore_x(optimum(scaled.form).x)
    assert objective(form, x) == pytest.approx(objective(form, optimum(form).x))


def test_joining_keeps_the_objective_and_hands_each_block_its_slopes():
    form, x = mixed_form(), np.array([0.3, -1.0, 0.5, 2.0])
    joined = Joined.of(form)
    assert [block.n_rows for block in joined.form.blocks] == [11 + 14, 10 + 13, 12]
    assert objective(joined.form, x) == pytest.approx(objective(form, x))
    duals = joined.restore(x, np.arange(25.0)).duals
    expected = [None, [*range(11)], None, None, [*range(11, 25)]]
    assert [u if u is None else u.tolist() for u in duals] == expected
    assert joined.restore(x, None).duals == (None,) * 5


def test_joining_returns_the_optimum():
    joined = Joined.of(form := quantile_form())
    inner = optimum(joined.form)
    assert_same_point(joined.restore(inner.x, joined.slopes(inner)), optimum(form))


@pytest.mark.parametrize("seed", range(3))
def test_both_programs_return_the_optimum(seed):
    expected = optimum(form := quantile_form(seed))
    least = objective(form, expected.x)
    values, duals, value = solve_program(primal_program(form))
    assert_same_point(point_from_primal(form, values, duals), expected)
    assert value == pytest.approx(least)
    values, duals, value = solve_program(dual_program(form))
    assert_same_point(point_from_slopes(form, duals, values), expected)
    assert form.constant - value == pytest.approx(least)


def test_the_primal_program_of_soft_rows_has_their_loss():
    block, x = table(huber(0.5)), np.array([0.3, -1.0, 0.5, 2.0])
    form = Form.over(4, [block]).with_penalty(Penalty(np.zeros(4), np.arange(4.0)))
    matrix, offset, *_ = written_out(block)
    soft = (r := matrix @ x - offset).clip(-0.5, 0.5)
    values = np.concatenate((x, np.maximum(r - soft, 0), np.maximum(soft - r, 0), soft))
    program = primal_program(form)
    np.testing.assert_allclose(program.matrix @ values, program.row_lower)
    assert program.objective(values) == pytest.approx(objective(form, x))


def test_far_limits_go_and_come_back_with_no_price():
    form = quantile_form()
    assert without_far_limits(form) is None
    far = replace(form, blocks=(rule(np.ones(6), 1e9), *form.blocks), lower=form.lower.clip(-1e8))
    relaxed = without_far_limits(far)
    assert len(relaxed.form.blocks) == 3
    np.testing.assert_array_equal(relaxed.form.lower, form.lower)
    assert_same_point(relaxed.restore(optimum(relaxed.form)), optimum(far))
    assert without_far_limits(form.with_blocks([rule(np.ones(6), -1e9)])) is None  # it binds


def test_hard_rows_give_the_optimum_under_a_weak_penalty():
    form = Form.over(13, [table(ABSOLUTE, 5, 12)])
    assert with_hard_rows(form) is None
    form = form.with_penalty(Penalty(np.full(13, 0.01), np.zeros(13)))
    hard = with_hard_rows(form)
    assert objective(hard, np.zeros(13)) == np.inf
    assert_same_point(optimum(hard), optimum(form))


@pytest.mark.parametrize("focus", [Focus(True, True), Focus(False, True), Focus(False, False)])
def test_a_correction_leads_from_near_the_optimum_to_it(focus):
    exact, rng = optimum(form := quantile_form()), np.random.default_rng(0)
    x = form.clip(exact.x + 1e-5 * rng.normal(size=6))
    duals = [u * (1.0 - 1e-5 * rng.random(u.size)) for u in exact.duals]
    pulls = (u @ written_out(block)[0] for block, u in zip(form.blocks, duals, strict=True))
    correction = Correction(form, Point(x, tuple(duals)), form.linear + sum(pulls), 20.0, focus)
    found = correction.restore(optimum(correction.form))
    assert_same_point(found, exact, 1e-9)
    assert (found.x[3], found.x[4]) == (0.7, 0.0)


@pytest.mark.parametrize("loss", [HALF_SQUARE, huber(1.0), SQUARED_POSITIVE_PART])
def test_hinges_sum_to_the_highest_tangent(loss):
    points = np.vstack((np.random.default_rng(0).normal(0, 2, (6, 3)), np.zeros(3)))
    rows, kinks, hinges = Envelope.of(loss, points).hinges()
    slopes = np.clip(points / loss.softness, loss.lower, loss.upper)
    for r in np.linspace(-6.0, 6.0, 25):
        highest = (slopes * r - loss.softness * slopes**2 / 2).max(axis=0)
        parts = np.maximum(hinges.lower * (r - kinks), hinges.upper * (r - kinks))
        np.testing.assert_allclose(np.bincount(rows, parts, 3), highest, atol=1e-12)


@pytest.mark.parametrize("loss", [huber(0.5), Logistic(2.0, 0.3)])
def test_columns_of_tangents_stay_beneath_and_close_in(loss):
    form = Form.over(4, [table(loss)]).with_penalty(Penalty(np.zeros(4), np.arange(4.0)))
    best = minimize(lambda x: objective(form, x), np.zeros(4), tol=1e-10)
    curved = CurvedProgram.of(form, np.ones(4), keep_quadratic=False)
    assert solve_program(curved.beneath())[2] < best.fun - 1e-3
    curved.touch_at(best.x)
    assert solve_program(curved.beneath())[2] == pytest.approx(best.fun, abs=1e-5)
