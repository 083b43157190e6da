from dataclasses import replace

import numpy as np
import pytest

from fitcore.certify.certifier import Certifier
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.form import Form, Point
from fitcore.form.losses import ABSOLUTE, AT_MOST_ZERO, HALF_SQUARE


def certify(form, x, *duals):
    point = Point(np.array(x, float), tuple(u if u is None else np.array(u, float) for u in duals))
    return Certifier(form).check(point).certificate


def median_of(values):
    return Form.over(
        1, [Block(Design(np.ones((len(values), 1))), np.array(values), ABSOLUTE, Role.DATA)]
    )


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("outlier", [5.0, 1e15])
def test_both_gap_and_stationarity_are_needed(unit, outlier):
    form = median_of(np.array([1.0, 2.0, 3.0, 4.0, outlier]) * unit)
    assert certify(form, [3 * unit], [1, 1, 0, -1, -1]).passed
    no_gap = certify(form, [0.0], [-1] * 5)
    assert (no_gap.gap, no_gap.passed) == (np.inf, False)
    stationary = certify(form, [3.0001 * unit], [1, 1, 0, -1, -1])
    assert (stationary.stationarity, stationary.passed) == (0.0, False)


def test_duals_outside_their_bounds_prove_nothing():
    assert not certify(median_of([1.0, 2.0, 3.0]), [1.0], [2, -1, -1]).passed


def test_a_wrong_slope_on_timestamps_fails():
    i = np.arange(30.0)
    block = Block(
        Design(1.6e12 + 1000 * i[:, None], intercept=True), i + i % 2, HALF_SQUARE, Role.DATA
    )
    assert not certify(Form.over(2, [block]), [np.mean(i + i % 2), 0.0], None).passed


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_a_broken_rule_or_bound_fails(unit):
    loss = Block(Design(np.ones((2, 1))), np.array([1.0, 3.0]), HALF_SQUARE, Role.DATA)
    rule = Block(Design(np.full((1, 1), unit)), 1.999 * unit, AT_MOST_ZERO, Role.RULE)
    assert certify(Form.over(1, [loss, rule]), [1.999], None, [0.002 / unit]).passed
    assert certify(Form.over(1, [loss, rule]), [2.0], None, [0.0]).violation > 1e-4
    assert not certify(replace(Form.over(1, [loss]), upper=np.array([1.999])), [2.0], None).passed


def test_a_point_so_large_that_rounding_hides_its_residuals_fails():
    block = Block(Design(np.ones((3, 2))), np.array([1.0, 2.0, 3.0]), ABSOLUTE, Role.DATA)
    assert not certify(Form.over(2, [block]), [1e16, -1e16], [1, 0, -1]).passed
