"""The threaded passes, with helper threads forced on whatever BLAS is allowed."""

import threading

import numpy as np
import pytest

import fitcore as fc
from fitcore.form import block, root, threads
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.losses import ABSOLUTE
from fitcore.solve import path

PATIENCE = 30.0
"""Seconds after which a thread that never came fails the test."""


@pytest.fixture
def allow(monkeypatch):
    """Sets the number of threads. Its result gathers the helpers that then take some work."""
    helpers = set()

    def in_parallel(function, items, **keywords):
        caller, helped = threading.current_thread(), threading.Event()
        may_share = threads.spare_threads() and len(items) > 1

        def watched(item):
            if threading.current_thread() is not caller:
                helpers.add(threading.current_thread())
                helped.set()
            # Otherwise the caller might finish it all before a helper wakes.
            assert not may_share or helped.wait(PATIENCE)
            return function(item)

        is_nested = caller is not threading.main_thread()
        return threads.in_parallel(function if is_nested else watched, items, **keywords)

    def allow(count):
        monkeypatch.setattr(threads, "_usable_cores", lambda: count)
        return helpers

    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(threads, "_cores", threads._Cores())
    for module in (block, root, path):
        monkeypatch.setattr(module, "in_parallel", in_parallel)
    yield allow
    threads._cores.pool.shutdown()
    assert (threads._cores.busy_helpers, threads._cores.fits) == (0, 0)


def table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=rows)


def alone_and_shared(allow, compute):
    helpers = allow(1)
    with threads.own_threads():
        alone = compute()
    assert not helpers
    allow(3)
    with threads.own_threads():
        shared = compute()
    assert helpers
    np.testing.assert_array_equal(shared, alone)
    return shared


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.setattr(block, "_NUMBERS_PER_PIECE", 5000)
    X, y = table(6001, 3)
    return Block(Design(X), y, ABSOLUTE, Role.DATA)


def test_a_scan_covers_the_rows_in_order(allow, rows):
    def ends(piece, places):
        return piece.first_row, places[0], places[-1] + 1

    found = alone_and_shared(allow, lambda: rows.scan(ends, np.arange(6001)))
    firsts, starts, stops = np.transpose(found).tolist()
    assert len(found) > 3
    assert firsts == starts == [0, *stops[:-1]]
    assert stops[-1] == 6001


def test_a_fold_sums_the_pieces(allow, rows):
    def pull(piece, slopes):
        return piece.design.rmatvec(slopes)

    found = alone_and_shared(allow, lambda: rows.fold(pull, sum, rows.offset))
    np.testing.assert_allclose(found, rows.offset @ rows.design.matrix)


def test_a_column_is_put_together_from_its_pieces(allow, rows):
    x = np.array([1.0, -2.0, 3.0])
    found = alone_and_shared(allow, lambda: rows.per_row(lambda piece: piece.residual(x)))
    np.testing.assert_allclose(found, rows.design.matrix @ x - rows.offset)


@pytest.mark.parametrize("weights", [2.0, np.linspace(0.1, 3.0, 9001)])
def test_a_gram_matrix_in_two_halves(allow, weights):
    X, _ = table(9001, 50)
    found = alone_and_shared(allow, lambda: root.root_of(X, weights=weights).rows)
    np.testing.assert_allclose(found.T @ found, (X.T * weights) @ X, atol=1e-8)


def test_a_long_fit_has_the_same_bits(allow, rows):
    alone_and_shared(allow, lambda: fc.fit(rows.design.matrix, rows.offset).parameters)


def test_a_path_in_two_stretches(allow):
    X, y = table(100, 3100)
    helpers, l1 = allow(1), np.geomspace(1.0, 0.1, 60)
    alone = fc.path(X, y, loss="squared", l1=l1, backend="native")
    assert not helpers
    allow(2)
    shared = fc.path(X, y, loss="squared", l1=l1, backend="native")
    assert helpers
    np.testing.assert_allclose(shared.coef, alone.coef, atol=1e-6)
    gradients = (shared.intercept[:, None] + shared.coef @ X.T - y) @ X / len(X)
    np.testing.assert_allclose(abs(gradients).max(axis=1)[10:], l1[10:], rtol=1e-6)


def test_an_error_in_a_helper_reaches_the_caller_and_frees_the_threads(allow, rows):
    def fail_in_a_helper(piece):
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError("in a helper")

    allow(3)
    with threads.own_threads():
        with pytest.raises(ZeroDivisionError, match="in a helper"):
            rows.scan(fail_in_a_helper)
        assert threads.spare_threads() == 2
        assert sum(rows.scan(lambda piece: piece.n_rows)) == 6001


@pytest.mark.parametrize("helper_fails", [True, False])
def test_an_error_in_either_thread_cancels_the_other(allow, helper_fails):
    both, cancelled, was_cancelled = threading.Barrier(2), threading.Event(), []

    def work(_):
        both.wait(PATIENCE)
        if (threading.current_thread() is not threading.main_thread()) == helper_fails:
            raise ZeroDivisionError
        was_cancelled.append(cancelled.wait(PATIENCE))

    allow(2)
    with threads.own_threads(), pytest.raises(ZeroDivisionError):
        threads.in_parallel(work, range(4), on_failure=cancelled.set)
    assert was_cancelled == [True]
