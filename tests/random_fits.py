"""Seeded random fits, checked against a CVXPY model that shares no code with fitcore.

The reference solves each problem in tame units; fitcore gets it in awkward ones. The tests run a
sample. For a long run:  python -m tests.random_fits native 0 5000
"""

import sys
import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import fitcore as fc

REGRESSIONS = ["absolute", "quantile", "minimax", "squared", "huber", "epsilon_insensitive"]
FAMILIES = [*REGRESSIONS, "hinge", "squared_hinge", "logistic", "poisson"]
SHAPES = ["normal", "dummies", "tied", "repeated", "heavy", "correlated", "sparse", "wide"]
RULES = ["none", "none", "signs", "box", "simplex", "ordered", "budget", "residual"]


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    loss: str
    parameter: float = 0.0
    l1: object = 0.0
    l2: object = 0.0
    weights: object = None
    offset: object = None
    intercept: bool = True
    rule: str = "none"
    limit: float = 0.0
    is_sparse: bool = False
    column_units: object = 1.0
    column_shifts: object = 0.0
    unit: float = 1.0
    shift: float = 0.0

    def __str__(self):
        penalties = "l1" * bool(np.any(self.l1)), "l2" * bool(np.any(self.l2))
        flags = {
            "weights": self.weights is not None,
            "no intercept": not self.intercept,
            "sparse": self.is_sparse,
            "units": np.any(self.column_units != 1.0),
            "shifts": np.any(self.column_shifts),
        }
        words = [self.loss, str(self.X.shape), self.rule, *penalties]
        return " ".join(filter(None, words + [name for name, is_on in flags.items() if is_on]))


def design(rng, shape, n, p):
    if shape == "wide":
        n, p = min(n, 40), int(rng.choice([50, 150]))
    X = rng.normal(size=(n, p))
    if shape == "dummies":
        levels = np.minimum(rng.geometric(rng.uniform(0.2, 0.7), n), p) - 1
        X[:, 1:] = levels[:, None] == np.arange(1, p)
    elif shape == "tied":
        X = rng.integers(0, 3, (n, p)).astype(float)
    elif shape == "repeated":
        X[:, -1] = rng.choice([X[:, 0], np.ones(n), np.zeros(n), X[:, :-1].sum(axis=1)])
    elif shape == "heavy":
        X = rng.lognormal(0, 1.5, (n, p)) / 5
    elif shape == "correlated":
        X = rng.normal(size=(n, 1)) + X * 10.0 ** rng.uniform(-3, -1)
    elif shape == "sparse":
        X *= rng.random((n, p)) < 0.15
    return X


def random_case(seed, sizes=(4, 12, 40, 200, 1500, 5000)):
    rng = np.random.default_rng(seed)
    shape, loss = rng.choice(SHAPES), str(rng.choice(FAMILIES))
    X = design(rng, shape, rng.choice(sizes), rng.choice([1, 2, 3, 6, 15]))
    n, p = X.shape
    signal = X @ (rng.normal(size=p) * (rng.random(p) < min(0.8, 8 / p)))
    noise = rng.standard_t(rng.choice([2, 30]), n) * rng.choice([1.0, 1.0, 1.0, 0.01, 0.0])
    y = signal + noise * (rng.random(n) < rng.choice([1.0, 1.0, 0.3]))
    if shape == "tied" or rng.random() < 0.15:
        y = np.round(y)
    if loss == "poisson":
        y = rng.poisson(np.exp(np.tanh(signal) + 1)) + 1.0 * (n < 100)
    elif loss not in REGRESSIONS:
        y = np.where(signal + rng.logistic(size=n) > rng.choice([0, 2]), 1.0, -1.0)
        y[:2] = -1, 1
    if rng.random() < 0.2:
        order = np.argsort(y)
        X, y = X[order], y[order]

    case = Case(X, y, loss, intercept=bool(rng.random() < 0.85), rule=str(rng.choice(RULES)))
    case.is_sparse = shape in ("sparse", "dummies") and rng.random() < 0.6
    case.parameter = rng.choice([0.02, 0.25, 0.5, 0.9] if loss == "quantile" else [0.05, 1.0])
    for name in ("l1", "l2"):
        if rng.random() < 0.35:
            is_penalised = rng.random(p) < 0.8 if rng.random() < 0.3 else 1.0
            setattr(case, name, 10.0 ** rng.uniform(-4, 0) * is_penalised)
    if rng.random() < 0.3:
        case.weights = rng.choice([rng.integers(0, 4, n), rng.lognormal(0, 1.5, n)])
        case.weights[:2] = 1
    if rng.random() < 0.15:
        case.offset = rng.normal(size=n) / 2
    if case.rule == "residual" and loss not in REGRESSIONS:
        case.rule = "none"
    case.limit = np.abs(y - (0 if case.offset is None else case.offset)).max() + 0.1

    if rng.random() < 0.5:
        case.column_units = 10.0 ** rng.integers(-9, 10, p)
        if loss in REGRESSIONS:
            case.unit = 10.0 ** rng.integers(-9, 10)
    if case.intercept and not case.is_sparse and rng.random() < 0.25 and shape != "repeated":
        case.column_shifts = 10.0 ** rng.integers(0, 5, p)
        case.shift = 1e4 * (loss in REGRESSIONS)
    return case


def rules(case, coef, absolute):
    """Written with operators alone, so that CVXPY, fitcore and NumPy all read it."""
    return {
        "signs": lambda: [coef >= 0],
        "box": lambda: [coef >= -0.1, coef <= 0.5],
        "simplex": lambda: [coef >= 0, coef.sum() == 1],
        "ordered": lambda: [coef[:-1] <= coef[1:]] if case.X.shape[1] > 1 else [],
        "budget": lambda: [absolute(coef).sum() <= 1],
    }.get(case.rule, list)()


def reference_model(case):
    n, p = case.X.shape
    coef, intercept = cp.Variable(p), cp.Variable()
    weights = np.ones(n) if case.weights is None else case.weights
    used = weights > 0
    f = case.X[used] @ coef + intercept * float(case.intercept)
    f, y, a = f if case.offset is None else f + case.offset[used], case.y[used], case.parameter
    r, margin = y - f, cp.multiply(y, f)
    losses = {
        "absolute": lambda: cp.abs(r),
        "quantile": lambda: cp.abs(r) / 2 + (a - 0.5) * r,
        "squared": lambda: cp.square(r) / 2,
        "huber": lambda: cp.huber(r, a) / 2,
        "epsilon_insensitive": lambda: cp.pos(cp.abs(r) - a),
        "hinge": lambda: cp.pos(1 - margin),
        "squared_hinge": lambda: cp.square(cp.pos(1 - margin)),
        "logistic": lambda: cp.logistic(-margin),
        "poisson": lambda: cp.exp(f) - margin,
    }
    is_minimax = case.loss == "minimax"
    objective = (
        cp.norm_inf(r) if is_minimax else weights[used] / weights.sum() @ losses[case.loss]()
    )
    objective += (case.l1 * np.ones(p)) @ cp.abs(coef)
    if np.any(case.l2):
        objective += (case.l2 * np.ones(p) / 2) @ cp.square(coef)
    constraints = (
        [cp.abs(r) <= case.limit] if case.rule == "residual" else rules(case, coef, cp.abs)
    )
    return cp.Problem(cp.Minimize(objective), constraints), intercept, coef


def fit_in_awkward_units(case, **keywords):
    """The model, and its intercept and coefficients in the case's own units."""
    units, unit = case.column_units * np.ones(case.X.shape[1]), case.unit
    X = (case.X + case.column_shifts) * units
    loss_unit = unit**2 if case.loss in ("squared", "huber") else unit
    name = {"quantile": "quantile", "huber": "delta", "epsilon_insensitive": "epsilon"}.get(
        case.loss
    )
    if name:
        keywords[name] = case.parameter * (1.0 if name == "quantile" else unit)
    if case.rule == "residual":
        keywords["constraints"] = f"abs(residual) <= {float(case.limit * unit)!r}"
    elif case.rule != "none":
        keywords["constraints"] = lambda coef: rules(case, coef * (units / unit), abs)
    model = fc.fit(
        sparse.csr_array(X) if case.is_sparse else X,
        (case.y + case.shift) * unit,
        loss=case.loss,
        l1=case.l1 * loss_unit * units / unit,
        l2=case.l2 * loss_unit * (units / unit) ** 2,
        weights=case.weights,
        offset=None if case.offset is None else case.offset * unit,
        intercept=case.intercept,
        **keywords,
    )
    coef = model.coef * units / unit
    return model, model.intercept / unit - case.shift + np.sum(coef * case.column_shifts), coef


def check(case, solver="CLARABEL", **keywords):
    """Assert that fitcore's answer is feasible and as good as the reference's."""
    problem, intercept, coef = reference_model(case)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model, *answer = fit_in_awkward_units(case, **keywords)
        except fc.UnboundedError:
            assert case.loss in ("logistic", "poisson")
            assert runs_away(case)
            return
        tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
        try:
            problem.solve(solver, **tight if solver == "CLARABEL" else {})
        except cp.SolverError:
            problem.solve("SCS", eps=1e-9, max_iters=20_000)
        if problem.status not in cp.settings.SOLUTION_PRESENT:
            problem.solve("CLARABEL")
    best = problem.objective.value if worst_violation(problem) < 1e-8 else np.inf
    intercept.value, coef.value = answer
    assert model.status == "optimal"
    assert worst_violation(problem) <= 1e-7
    assert problem.objective.value <= best + 1e-7 * (1 + abs(best)), (problem.objective.value, best)


def worst_violation(problem):
    return max((np.max(rule.violation()) for rule in problem.constraints), default=0.0)


def runs_away(case):
    """Whether some direction that no penalty or rule stops lowers a row's loss and raises none."""
    p = case.X.shape[1]
    used = np.ones(len(case.y), bool) if case.weights is None else case.weights > 0
    step, shift = cp.Variable(p, bounds=[-1, 1]), cp.Variable(bounds=[-1, 1])
    move, y = case.X[used] @ step + shift * float(case.intercept), case.y[used]
    gain = cp.multiply(y, move) if case.loss == "logistic" else -move
    is_held = (np.zeros(p) + case.l1 + case.l2 > 0) | (case.rule in ("box", "simplex", "budget"))
    constraints = [gain >= 0, cp.multiply(is_held, step) == 0]
    if case.loss == "poisson":
        constraints.append(cp.multiply(y > 0, move) == 0)
    if case.rule in ("signs", "ordered"):
        constraints += rules(case, step, cp.abs)
    return cp.Problem(cp.Maximize(gain.sum()), constraints).solve("HIGHS") > 1e-7


def check_linear_program(seed, backend):
    """A bounded, feasible program with no loss, whose rows and columns each have their own unit."""
    rng = np.random.default_rng(seed)
    m, n = rng.choice([1, 3, 10, 40], 2)
    A = np.round(rng.normal(size=(m, n)), rng.choice([0, 6])) * (rng.random((m, n)) < 0.7)
    inside, cost = rng.random(n) * (rng.random(n) < 0.7), rng.normal(size=n) * (rng.random(n) < 0.8)
    is_equality = rng.random(m) < 0.2
    b = A @ inside + rng.random(m) * (rng.random(m) < 0.7) * ~is_equality
    best = linprog(cost, A[~is_equality], b[~is_equality], A[is_equality], b[is_equality], (0, 5))
    rows, columns = (
        10.0 ** rng.integers(-6, 7, size) if seed % 2 else np.ones(size) for size in (m, n)
    )
    x = fc.Variable(int(n), lower=0, upper=5 / columns)
    excess = (A * rows[:, None] * columns) @ x - b * rows
    constraints = [excess[is_equality] == 0, excess[~is_equality] <= 0]
    found = fc.Problem((cost * columns) @ x, constraints).solve(backend=backend)[x] * columns
    assert np.max(np.where(is_equality, abs(A @ found - b), A @ found - b)) <= 1e-8
    assert abs(cost @ found - best.fun) <= 1e-7


def is_program(seed):
    return seed % 20 in (8, 9, 19)


def check_seed(seed, backend, **options):
    """Linear problems alternate between the two references."""
    if is_program(seed):
        return check_linear_program(seed, backend)
    case = random_case(seed, **options)
    is_linear = case.loss in ("absolute", "quantile", "minimax", "hinge") and not np.any(case.l2)
    return check(
        case,
        "HIGHS" if is_linear and seed % 2 and len(case.y) < 500 else "CLARABEL",
        backend=backend,
    )


if __name__ == "__main__":
    backend, first, last = sys.argv[1], *map(int, sys.argv[2:4])
    failed = 0
    for seed in range(first, last):
        try:
            check_seed(seed, backend)
        except Exception as error:
            failed += 1
            print(
                seed,
                "program" if is_program(seed) else random_case(seed),
                type(error).__name__,
                str(error)[:160],
                flush=True,
            )
    print(f"{last - first - failed} passed, {failed} failed")
