"""A sample of the exactly judged cases, and checks on the exact solver and the judge."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product
from math import inf

import numpy as np
import pytest

import fitcore as fc
from tests.exact import FAMILIES, case_of, judge
from tests.exact.fits import Fit, Rule
from tests.exact.judge import Answer, judge_answer
from tests.exact.programs import Loss, Program, Rows
from tests.exact.solver import is_optimal, minimise
from tests.exact.terms import Term, between, loss


def failures(family, seeds, backend, kinds):
    verdicts = {seed: judge(case_of(seed, family), backend) for seed in seeds}
    return {seed: verdict for seed, verdict in verdicts.items() if verdict.kind in kinds}


@pytest.mark.parametrize("family", FAMILIES)
def test_auto_is_right(family):
    assert not failures(family, range(12), "auto", ("wrong", "refused", "not taken"))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_backend_is_wrong(family, backend):
    assert not failures(family, range(12, 16), backend, ("wrong",))


def determinant(rows):
    if not rows:
        return 1
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    return sum((-1) ** j * rows[0][j] * determinant(minor) for j, minor in enumerate(minors))


def vertices(planes):
    """Where each independent set of the planes (a, b), a·x = b, meets, by Cramer's rule."""
    size = len(planes[0][0])
    for chosen in combinations(planes, size):
        if scale := determinant([a for a, _ in chosen]):
            swapped = ([[*a[:j], b, *a[j + 1 :]] for a, b in chosen] for j in range(size))
            yield [Fraction(determinant(rows), scale) for rows in swapped]


@pytest.mark.parametrize("seed", range(40))
def test_the_solver_finds_the_best_vertex(seed):
    rng = np.random.default_rng(seed)
    A = np.vstack([rng.integers(-2, 3, (4, 3)), np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    b = np.r_[rng.integers(-3, 3, 4), 2, 2, 2, 0, 0, 0]
    X, y, cost = rng.integers(-2, 3, (2, 3)), rng.integers(-2, 3, 2), rng.integers(-2, 3, 3)
    planes = list(zip([*A.tolist(), *X.tolist()], [*b.tolist(), *y.tolist()], strict=True))
    feasible = [x for x in vertices(planes) if all(A @ x <= b)]
    best = min((cost @ x + abs(X @ x - y).sum() for x in feasible), default=inf)

    terms = [Term.of(row, 0, between(-inf, side)) for row, side in zip(A, b, strict=True)]
    terms += [Term.of(row, -side, loss("absolute")) for row, side in zip(X, y, strict=True)]
    assert minimise(3, [*terms, Term.of(cost, 0, loss("linear"))]).value == best


def test_the_solver_projects_onto_the_simplex_and_its_proof_can_fail():
    terms = [
        Term.of(row, -y, loss("squared")) for row, y in zip(np.eye(3), [1, 0.5, -1], strict=True)
    ]
    terms += [Term.on(j, between(0, inf)) for j in range(3)]
    terms += [Term.of([1, 1, 1], 0, between(1, 1))]
    best = minimise(3, terms)
    assert best.x == [Fraction(3, 4), Fraction(1, 4), 0]
    assert not is_optimal(terms, [Fraction(1, 2), Fraction(1, 2), 0], best.prices)


def test_the_solver_finds_a_ray():
    terms = [Term.of([1, -1], 0, loss("squared")), Term.of([1, 0], 0, loss("linear"))]
    assert minimise(2, terms).status == "unbounded"


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("absolute", abs),
        ("quantile", lambda r: max(r / 4, -3 * r / 4)),
        ("squared", lambda r: r**2 / 2),
        ("huber", lambda r: r**2 / 2 if abs(r) <= 0.25 else abs(r) / 4 - 1 / 32),
        ("epsilon_insensitive", lambda r: max(abs(r) - 0.25, 0)),
        ("hinge", lambda r: max(r, 0)),
        ("squared_hinge", lambda r: max(r, 0) ** 2),
    ],
)
def test_losses_follow_their_formulas(name, formula):
    term, points = Term.on(0, loss(name, 3, 0.25)), [Fraction(k, 8) for k in range(-6, 7)]
    assert [term.value(r) for r in points] == [3 * formula(r) for r in points]


def test_enumeration_agrees_with_a_plain_loop():
    A, b, cap = np.array([[3.0, -1, 2], [1, 4, -2]]), np.array([4.5, 7]), np.array([2.5])
    rows, losses = (Rows(np.array([[0.5, 1, 1]]), "<=", cap),), (Loss("squared", A, b),)
    program = Program("", np.full(3, -1.5), np.full(3, 3.0), rows, None, losses, whole=3)
    points = [x for x in product(range(-1, 4), repeat=3) if rows[0].A @ x <= cap]
    assert program.model.solve().value == min(np.sum((A @ x - b) ** 2) for x in points)


def answer_at(case, x, **changes):
    x = list(map(float, x))
    objective = float(case.model.objective(list(map(Fraction, x))))
    return Answer("optimal", x, objective)._replace(**changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_exact_optimum_is_right_once_rounded(family):
    solved = [(case, case.model.solve()) for case in (case_of(seed, family) for seed in range(8))]
    answers = [(case, answer_at(case, b.x, bound=float(b.value))) for case, b in solved if b.x]
    assert {judge_answer(*pair).kind for pair in answers} == {"right"}


KNAPSACK = Program(
    "",
    np.zeros(3),
    np.ones(3),
    (Rows(1e9 + np.array([[1.0, 2, 3]]), "<=", np.array([2e9 + 4])),),
    -1e8 - np.array([10.0, 11, 12]),
    whole=3,
)


@pytest.mark.parametrize(
    ("x", "changes", "reason"),
    [
        ([1, 1, 0], {}, "1 above the optimum"),
        ([0, 1, 1], {}, "broken by 1"),
        ([1, 1e-12, 1], {}, "not whole"),
        ([2, 0, 0], {}, "out of bounds"),
        ([1, 0, 1], {"objective": -2e8 - 23}, "reported objective"),
        ([1, 0, 1], {"bound": -2e8 - 21.999}, "bound"),
        ([1, 0, 1], {"status": "time_limit"}, "called time_limit"),
    ],
)
def test_the_judge_rejects_each_kind_of_fault(x, changes, reason):
    verdict = judge_answer(KNAPSACK, answer_at(KNAPSACK, x, **changes))
    assert verdict.kind == "wrong" and reason in verdict.reason


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (fc.InfeasibleError(""), "wrong"),
        (ZeroDivisionError(), "wrong"),
        (fc.SolveError(), "refused"),
        (fc.UnsupportedError(), "refused"),
    ],
)
def test_the_judge_sorts_errors(error, kind, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(fc.Problem, "solve", fail)
    assert judge(KNAPSACK, "highs").kind == kind


def noisy_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 2))
    return X, X @ [1, 2] + rng.normal(size=10)


def test_neither_a_heavy_row_nor_an_outlier_excuses_the_other_rows():
    X, y = noisy_table()
    X[0] = 0.0
    heavy = Fit("", X, y, "absolute", weights=np.r_[1e15, np.ones(9)], is_lopsided=True)
    outlier = Fit("", X, np.r_[1e9, y[1:]], "absolute", ordinary_y=y)
    for case in (heavy, outlier):
        moved = np.array(case.model.solve().x, float) + np.array([0, 0.01, 0])
        assert judge_answer(case, answer_at(case, moved)).kind == "wrong"


@pytest.mark.parametrize(
    ("distance", "changes", "dropped", "kind"),
    [
        (0.0, {}, (3,), "right"),
        (0.0, {}, (), "wrong"),
        (1e-9, {}, (3,), "wrong"),
        (0.0, {"l2": np.array([0, 0, 1e-40])}, (3,), "wrong"),
        (0.0, {"rules": (Rule.on_each(3, "<=", 1e30),)}, (3,), "wrong"),
    ],
)
def test_only_a_named_free_column_within_rounding_may_be_dropped(distance, changes, dropped, kind):
    X, y = noisy_table()
    third = (X[:, 0] / 3 + distance * y).astype(np.float32 if not distance else float)
    case = Fit(
        "", np.column_stack([X, third]), y, "squared", precision=(2.0**-23 * (not distance), 0)
    )
    case = replace(case, **changes)
    x = [*Fit("", X, y, "squared").model.solve().x, 0]
    assert judge_answer(case, answer_at(case, x, dropped=dropped)).kind == kind


@pytest.mark.parametrize(
    ("solver", "seed"),
    [
        pytest.param("auto", 2213, id="unbounded, with duals that grow as fast as the point"),
        pytest.param("auto", 2084, id="coefficients of 6e10 that cancel"),
        pytest.param("scip", 3842, id="repeated columns that drift out to a far rule"),
        pytest.param("native", 3200, id="a loss of 0 with slopes that are nearly 0"),
        pytest.param("native", 2218, id="a wide hinge fit with a tiny penalty"),
        pytest.param("cvxpy", 5065, id="minimax subsets beside an outlier"),
        pytest.param("scip", 4954, id="a perfect fit, whose bound must not be above 0"),
        pytest.param("highs", 2240, id="a hinge loss of 0 among terms of 1e10"),
    ],
)
def test_rare_cases(solver, seed):
    assert judge(case_of(seed), solver).kind == "right"
