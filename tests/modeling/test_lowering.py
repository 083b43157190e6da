import numpy as np
import pytest
from scipy import sparse

import fitcore as fc
from fitcore.form.losses import ABSOLUTE, AT_MOST_ZERO, EQUAL_TO_ZERO, Piecewise
from fitcore.solve.labels import Origin

N = 30
RNG = np.random.default_rng(1)
X, Y, W = RNG.normal(size=(N, 3)), RNG.normal(size=N), RNG.uniform(0.5, 2, N)
SIGNS, POINT = np.sign(Y), RNG.normal(size=4)
FITTED = POINT[0] + X @ POINT[1:]


@pytest.fixture
def coef():
    return fc.Variable(3, "coef")


@pytest.fixture
def fitted(coef):
    return X @ coef + fc.Variable(name="offset")


def form_of(objective, constraints=(), reduce=True):
    return fc.Problem(objective, constraints).compile(reduce=reduce)[0]


@pytest.mark.parametrize(
    "table", [X, np.asfortranarray(X), sparse.csr_array(X), sparse.csc_array(X)]
)
def test_a_table_is_kept_as_it_is(table, coef):
    (block,) = form_of(fc.pinball(Y - (table @ coef + fc.Variable()), 0.75).sum()).blocks
    design = block.design
    assert design.matrix is table
    assert (design.intercept, design.scale, design.mapping) == (True, 1.0, None)
    assert block.loss == Piecewise(-0.75, 0.25)
    assert type(block.loss.lower) is float
    np.testing.assert_array_equal(block.offset, Y)


def test_signs_become_the_scale(fitted):
    (block,) = form_of(fc.logistic(-SIGNS * fitted).mean()).blocks
    assert block.design.matrix is X
    assert block.design.mapping is None
    np.testing.assert_array_equal(block.design.scale, -SIGNS)


def test_rows_of_no_weight_are_dropped(fitted):
    form = form_of((Y > 0) @ fc.square(Y - fitted))
    assert form.n_rows == (Y > 0).sum()
    assert form.objective(POINT) == pytest.approx(((Y - FITTED)[Y > 0] ** 2).sum())


def test_what_concerns_one_variable_makes_no_row(coef):
    form = form_of(
        abs(-2 * coef[1:]).sum() + 3 * coef[0] ** 2 + coef[2] + 5,
        [coef[0] <= 0.3, coef >= -1, 2 * coef[1] == 1, abs(coef[2]) <= 0.7, coef[0] <= 0.4],
    )
    assert not form.blocks
    assert (form.penalty.l1.tolist(), form.penalty.l2.tolist()) == ([0, 2, 2], [6, 0, 0])
    assert (form.linear.tolist(), form.constant) == ([0, 0, 1], 5)
    assert (form.lower.tolist(), form.upper.tolist()) == ([-1, 0.5, -0.7], [0.3, 0.5, 0.7])


def test_integer_bounds_are_rounded_inwards():
    k, flag = fc.Variable(lower=-1.5, integer=True), fc.Variable(binary=True)
    form = form_of(k + flag, [0.1 * k <= 0.3])
    assert (form.lower.tolist(), form.upper.tolist()) == ([-1, 0], [3, 1])


@pytest.mark.parametrize(
    ("write", "is_the_table"),
    [
        (lambda r: (abs(r).max(), []), True),
        (lambda r: (0, [abs(r) <= 2]), True),
        (lambda r: (abs(W * r).max(), []), False),
        (lambda r: (0, [abs(r) <= fc.Variable(N)]), False),
    ],
)
def test_two_sides_share_a_matrix(fitted, write, is_the_table):
    above, below = form_of(*write(Y - fitted)).blocks
    assert above.design.matrix is below.design.matrix
    assert (above.design.matrix is X) == is_the_table
    assert above.loss is below.loss is AT_MOST_ZERO


@pytest.mark.parametrize("lower", [None, 0])
@pytest.mark.parametrize(
    "write",
    [lambda r, v: [abs(r) <= v], lambda r, v: [r <= v, -r <= v], lambda r, v: [r <= v, r >= -v]],
)
def test_the_textbook_spelling_compiles_to_the_same_form(fitted, write, lower):
    v = fc.Variable(N, lower=lower)
    form = form_of(v.sum(), write(Y - fitted, v))
    (block,) = form.blocks
    assert (form.n_variables, block.loss, form.linear.any()) == (4, ABSOLUTE, False)
    assert block.design.matrix is X
    assert (block.design.scale, block.design.mapping) == (1.0, None)
    np.testing.assert_array_equal(block.offset, Y)
    assert form_of(v.sum(), write(Y - fitted, v), reduce=False).n_variables == 4 + N


def test_epigraphs_written_in_a_loop_make_one_dense_block(coef):
    offset, v = fc.Variable(), fc.Variable(N)
    rows = [
        [Y[i] - X[i] @ coef - offset <= v[i], X[i] @ coef + offset - Y[i] <= v[i]] for i in range(N)
    ]
    form = form_of(sum(W[i] * v[i] for i in range(N)), [rows, v >= 0])
    assert [(type(b.design.matrix), b.design.width) for b in form.blocks] == [(np.ndarray, 4)]
    assert form.objective(POINT) == pytest.approx(W @ abs(Y - FITTED))


def test_the_hinge_spelling_is_eliminated(fitted):
    v = fc.Variable(N)
    form = form_of(v.mean(), [v >= 1 - SIGNS * fitted, v >= 0])
    assert form.blocks[0].design.matrix is X
    assert form.objective(POINT) == pytest.approx(np.maximum(1 - SIGNS * FITTED, 0).mean())


@pytest.mark.parametrize(
    ("keywords", "write"),
    [
        ({"integer": True}, lambda r, v: (v.sum(), [abs(r) <= v])),
        ({"upper": 9}, lambda r, v: (v.sum(), [abs(r) <= v])),
        ({"lower": 1}, lambda r, v: (v.sum(), [r <= v, -r <= v])),
        ({}, lambda r, v: (-v.sum(), [abs(r) <= v])),
        ({}, lambda r, v: (v.sum(), [abs(r) <= v, v.sum() >= 50])),
        ({}, lambda r, v: (v.sum() + fc.square(v).sum(), [abs(r) <= v])),
        ({}, lambda r, v: (v.sum(), [r <= v, 1 - r <= v])),
        ({}, lambda r, v: (v.sum(), [abs(r) <= v[np.arange(N) // 2]])),
    ],
)
def test_a_variable_that_is_more_than_a_loss_stays(fitted, keywords, write):
    assert form_of(*write(Y - fitted, fc.Variable(N, **keywords))).n_variables == 4 + N


def test_many_small_constraints_make_two_sparse_blocks():
    x = fc.Variable(2000)
    steps = [x[i] <= x[i + 1] for i in range(1999)]
    tables = [X[:2] @ x[i : i + 3] <= 1 for i in range(50)]
    inequalities, equalities = form_of(0, [steps, tables, x.sum() == 1]).blocks
    assert (inequalities.n_rows, inequalities.loss) == (2099, AT_MOST_ZERO)
    assert sparse.issparse(inequalities.design.matrix)
    assert equalities.loss == EQUAL_TO_ZERO


def test_labels_speak_the_users_language(coef, fitted):
    band = (abs(Y - fitted) <= 2).named("band")
    form, labels = fc.Problem(0, [band, coef[1] <= 0.3, abs(coef).sum() <= 1]).compile()
    names = [labels.variable(column) for column in range(form.n_variables)]
    assert names == ["offset", "coef[0]", "coef[1]", "coef[2]", None, None, None]
    assert labels.bound(2, True)[:2] == ("coef[1] <= 0.3", None)
    assert labels.row(1, 7)[:2] == ("band", 7)
    assert [labels.row(2, row) for row in range(7)] == [None] * 6 + [
        Origin("abs(coef).sum() <= 1", None)
    ]


def random_affine(rng, variables, size, depth):
    """An expression of `size` elements, from a random mixture of the operations."""

    def inner(size):
        return random_affine(rng, variables, size, depth - 1)

    other, weights = int(rng.integers(1, 6)), rng.integers(-2, 3, size)
    table = rng.integers(-1, 3, (size, other))
    if not depth:
        variable = variables[rng.integers(len(variables))]
        return (
            variable[rng.integers(variable.size, size=size)]
            if variable.shape
            else variable + weights
        )
    operations = [
        lambda: inner(size) - inner(size),
        lambda: inner(size) + inner(other).sum(),
        lambda: weights * inner(size),
        lambda: weights - inner(size) / 2,
        lambda: table @ inner(other),
        lambda: sparse.csc_array(table) @ inner(other),
        lambda: inner(other)[rng.integers(other, size=size)],
    ]
    return operations[rng.integers(len(operations))]()


def test_random_expressions_keep_their_value():
    rng = np.random.default_rng(4)
    variables = [fc.Variable(), fc.Variable(1), fc.Variable(3), fc.Variable(5)]
    losses = [abs, fc.square, fc.pos, fc.logistic, lambda e: fc.pinball(e, 0.3)]
    for _ in range(200):
        objective = 0
        for size in rng.integers(1, 6, rng.choice([1, 2, 14], p=[0.5, 0.4, 0.1])):
            argument = random_affine(rng, variables, size, rng.integers(4))
            objective += rng.integers(3, size=size) @ losses[rng.integers(5)](argument)
        form, lowered = fc.Problem(objective).compile()
        x = rng.normal(size=form.n_variables)
        assert form.objective(x) == pytest.approx(objective.evaluate(lowered.values(x)))
