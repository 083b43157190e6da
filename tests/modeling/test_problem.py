import dataclasses
import pickle
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pyscipopt
import pytest
from scipy import optimize, sparse

import fitcore as fc
from fitcore.form.losses import Smooth
from fitcore.modeling.lowering.lowered import Lowered

N = 12
RNG = np.random.default_rng(2)
X, Y, W = RNG.normal(size=(N, 3)), RNG.normal(size=N), RNG.uniform(0.5, 2, N)
SIGNS, SPARSE = np.sign(RNG.normal(size=N)), sparse.csr_array(X * (X > 0))

FITCORE = SimpleNamespace(
    **{name: getattr(fc, name) for name in fc.__all__}, abs=abs, times=lambda a, e: a * e
)
CVXPY = SimpleNamespace(
    Variable=cp.Variable,
    abs=cp.abs,
    times=cp.multiply,
    pos=cp.pos,
    square=cp.square,
    exp=cp.exp,
    logistic=cp.logistic,
    huber=lambda e, delta: cp.huber(e, delta) / 2,
    pinball=lambda e, q: cp.abs(e) / 2 + (q - 0.5) * e,
)

# Each gives an objective and (left, relation, right) triples, from the library m, coefficients c,
# residuals r and one spare variable v for each row.
MODELS = {
    "bounds": lambda m, c, r, v: (
        m.abs(r).sum(),
        [(2 * c, "<=", 0.1), (-3 * c[0], ">=", 1), (4 * c[1], "==", -2)],
    ),
    "rows": lambda m, c, r, v: (
        m.pinball(r, 0.8).mean() + m.abs(c).sum() / 20,
        [(c.sum(), "==", 1), (c[0] + c[1], "<=", c[2]), (X[:4] @ c, ">=", -0.4)],
    ),
    "band": lambda m, c, r, v: (m.abs(r).sum(), [(m.abs(r), "<=", 1.6), (m.abs(c), "<=", 0.4)]),
    "budget": lambda m, c, r, v: (m.abs(r).max(), [(m.abs(c).sum() + m.pos(c[0]), "<=", 0.2)]),
    "largest": lambda m, c, r, v: (m.abs(m.times(W, r)).max(), [(2 * m.abs(c).max(), "<=", 0.1)]),
    "two tables": lambda m, c, r, v: (
        m.abs(r + m.times(W, SPARSE @ v[:3]) + m.times(SIGNS, c.sum())).sum() + m.abs(v).sum(),
        [(c - c.mean(), "<=", 0.01)],
    ),
    "textbook": lambda m, c, r, v: (W @ v, [(m.abs(r), "<=", 2 * v), (v, ">=", 0)]),
    "two sides": lambda m, c, r, v: (W @ v, [(r, "<=", v), (3 * v, ">=", -r)]),
    "hinge": lambda m, c, r, v: (W @ v, [(v, ">=", 1 - m.times(SIGNS, r)), (2 * v, ">=", 0.5)]),
    "tube": lambda m, c, r, v: (W @ v, [(m.abs(r) - 0.3, "<=", v), (v, ">=", 0)]),
    "loop": lambda m, c, r, v: (
        sum(v[i] for i in range(N)),
        [(s * r[i], "<=", v[i]) for i in range(N) for s in (1, -1)],
    ),
    "lasso by hand": lambda m, c, r, v: (
        m.abs(r).sum() + 2 * v[:3].sum(),
        [(c, "<=", v[:3]), (-c, "<=", v[:3]), (c, ">=", -0.1)],
    ),
    "nested": lambda m, c, r, v: (
        v[0] + 2 * v[1],
        [(m.abs(r).max(), "<=", v[0]), (m.abs(c).sum() / 9, "<=", v[1])],
    ),
    "square": lambda m, c, r, v: (m.square(r).sum() + m.square(c).sum(), [(c.sum(), ">=", 1)]),
    "huber": lambda m, c, r, v: (sum(m.huber(r[i], W[i]) for i in range(N)), [(c, ">=", 0.2)]),
    "smooth": lambda m, c, r, v: (
        sum(W[i] * m.logistic(r[i]) for i in range(N)) + m.exp(-r).mean(),
        [(c[0], "==", c[1])],
    ),
    "squared hinge": lambda m, c, r, v: (m.square(m.pos(1 - m.times(SIGNS, r))).sum(), []),
}


def build(name, library, shifts=None):
    c, v = library.Variable(3), library.Variable(N)
    objective, triples = MODELS[name](library, c, Y - X @ c - library.Variable(), v)
    constraints = []
    for index, (left, relation, right) in enumerate(triples):
        right = right + shifts[index] if shifts else right
        constraints.append(
            left <= right
            if relation == "<="
            else left >= right
            if relation == ">="
            else left == right
        )
    return objective, constraints


def reference(name, shifts=None):
    objective, constraints = build(name, CVXPY, shifts)
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")


@pytest.mark.parametrize("name", MODELS)
def test_objectives_and_shadow_prices_agree_with_cvxpy(name):
    objective, constraints = build(name, FITCORE)
    rng = np.random.default_rng(3)
    shifts = [1e-3 * rng.normal(size=constraint.excess.shape) for constraint in constraints]
    best, up, down = (reference(name, [k * shift for shift in shifts]) for k in (0, 1, -1))
    for reduce in (True, False):
        solution = fc.Problem(objective, constraints).solve("highs", reduce=reduce)
        assert solution.objective == pytest.approx(best, rel=1e-6)
        # The optimum is convex in the right-hand sides, and the prices are a slope of it.
        change = sum(np.sum(solution.dual(c) * s) for c, s in zip(constraints, shifts, strict=True))
        assert best - down - 1e-6 <= change <= up - best + 1e-6


def test_every_backend_solves_the_textbook_spelling(backend):
    x = np.arange(1.0, 22)
    y = 1 + 2 * x
    y[[2, 9, 19]] += [40, -30, 90]
    slope, offset, error = fc.Variable(name="slope"), fc.Variable(), fc.Variable(21)
    residual = y - (x * slope + offset)
    solution = fc.Problem(error.sum(), {"fit": abs(residual) <= error}).solve(backend)
    assert (solution[offset], solution["slope"]) == pytest.approx((1, 2))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(160))
    np.testing.assert_allclose(solution[error], abs(y - 1 - 2 * x), atol=1e-9)
    np.testing.assert_array_equal(solution.dual("fit"), -np.ones(21))


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_awkward_units_pass_the_final_check(unit, shift):
    coef = fc.Variable(3)
    residual = (unit * (X @ [1, 2, 3]) + shift) - X @ coef - fc.Variable()
    solution = fc.Problem(abs(residual).sum(), [coef[0] + coef[1] == coef[2]]).solve()
    np.testing.assert_allclose(solution[coef] / unit, [1, 2, 3], rtol=1e-6)


def test_the_side_a_variable_is_on_decides_the_sign_of_the_price():
    x, y = fc.Variable(lower=1), fc.Variable()
    as_right_side, as_left_side = 2 * x <= y, y >= 2 * x
    assert fc.Problem(y, as_right_side).solve().dual(as_right_side) == pytest.approx(-1)
    assert fc.Problem(y, as_left_side).solve().dual(as_left_side) == pytest.approx(1)


class Cosh(Smooth):
    name = "cosh"
    function = staticmethod(np.cosh)
    function_derivatives = staticmethod(lambda r: (np.sinh(r), np.cosh(r)))


def test_a_users_own_loss():
    centre = fc.Variable()
    solution = fc.Problem(fc.apply_loss(Cosh(), Y - centre).sum()).solve()
    root = optimize.brentq(lambda m: np.sinh(Y - m).sum(), -5, 5)
    assert solution[centre] == pytest.approx(root, abs=1e-6)


def knapsack():
    take, spare = fc.Variable(4, "take it", binary=True), fc.Variable(name="free", upper=0.25)
    count = fc.Variable(name="take it", lower=-3, integer=True)
    weight = ([5, 7, 4, 3] @ take <= 14).named("1st: weight")
    objective = 100 - [8, 11, 6, 4] @ take - spare + abs(count - 6.3) + abs(spare) / 2
    return fc.Problem(objective, [weight]), take, 100 - 21 - 0.125 + 0.3


def test_integers_and_pickling():
    problem, take, best = knapsack()
    solution = problem.solve()
    assert solution[take].tolist() == [0, 1, 1, 1]
    assert pickle.loads(pickle.dumps(problem)).solve().objective == pytest.approx(best)
    with pytest.raises(fc.InputError, match="integer"):
        solution.dual("1st: weight")


@pytest.mark.parametrize("suffix", [".mps", ".lp"])
def test_another_solver_reads_the_written_file(tmp_path, suffix, capfd):
    problem, _, best = knapsack()
    problem.write(tmp_path / f"model{suffix}")
    assert capfd.readouterr() == ("", "")
    reader = pyscipopt.Model()
    reader.hideOutput()
    reader.readProblem(str(tmp_path / f"model{suffix}"))
    assert "take_it_2" in {variable.name for variable in reader.getVars()}
    assert "_1st_weight" in {row.name for row in reader.getConss()}
    reader.optimize()
    assert reader.getObjVal() == pytest.approx(best)


def test_what_cannot_be_written(tmp_path):
    x = fc.Variable()
    with pytest.raises(fc.InputError, match="curved"):
        fc.Problem(x**2).write(tmp_path / "model.lp")
    with pytest.raises(fc.InputError, match="must end in"):
        fc.Problem(x).write(tmp_path / "model.txt")
    with pytest.raises(fc.InputError, match="no folder"):
        fc.Problem(x).write(tmp_path / "absent" / "model.lp")


def test_no_answer_is_explained_in_the_users_terms():
    x = fc.Variable(3, "x")
    rules = [x <= 0.3, (x.sum() == 1).named("total"), x[0] - x[1] <= 5]
    with pytest.raises(fc.InfeasibleError) as infeasible:
        fc.Problem(abs(x).sum(), rules).solve()
    assert sorted(infeasible.value.conflict) == ["total", "x <= 0.3"]
    with pytest.raises(fc.InfeasibleError) as crossed:
        fc.Problem(abs(x).sum(), [x[0] <= 0, x[0] >= 1]).solve()
    assert sorted(crossed.value.conflict) == ["x[0] <= 0", "x[0] >= 1"]
    with pytest.raises(fc.InfeasibleError):
        fc.Problem(abs(x).sum(), [x[0] - x[0] >= 1]).solve()
    with pytest.raises(fc.UnboundedError, match=r"x\[1\]"):
        fc.Problem(abs(x[0]) + x[1]).solve()


def test_solutions_are_immutable_and_know_their_own_variables():
    x = fc.Variable(2, lower=1)
    solution = fc.Problem(x.sum()).solve()
    solution[x][0] = 7
    assert solution[x].tolist() == [1, 1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        solution.objective = 0
    with pytest.raises(fc.InputError, match="stranger is not in"):
        solution[x + fc.Variable(name="stranger")]
    with pytest.raises(fc.InputError, match="not one of"):
        solution.dual(x >= 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"constant": 1.0}, "misses the objective"), ({"upper": np.array([9.0])}, "misses x <= 1")],
)
def test_a_faulty_lowering_is_caught(monkeypatch, fault, message):
    def faulty(*arguments, **keywords):
        lowered = Lowered(*arguments, **keywords)
        lowered.form = dataclasses.replace(lowered.form, **fault)
        return lowered

    monkeypatch.setattr("fitcore.modeling.problem.Lowered", faulty)
    x = fc.Variable(name="x")
    with pytest.raises(fc.SolveError, match=message):
        fc.Problem(abs(x - 2), [x <= 1]).solve()
