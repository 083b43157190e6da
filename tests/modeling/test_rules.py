import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fitcore import fit
from fitcore.errors import InputError
from fitcore.form.block import Block, Role
from fitcore.form.design import Design
from fitcore.form.losses import HALF_SQUARE
from fitcore.modeling.rules import compile_rules
from fitcore.solve.driver import solve
from fitcore.solve.settings import Settings

NAMES = ["x1", "Air.Flow", "region[north west]", "net price"]
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(4, 4)), RNG.normal(size=4)


def compiled(rules, names=NAMES, intercept=True, table=X, y=Y):
    design = Design(table[:, : len(names)], intercept) if table is not X else Design(X, intercept)
    return compile_rules(rules, feature_names=names, intercept=intercept, design=design, offset=y)


def excesses(rules, x):
    return np.concatenate([block.residual(x) for block in rules.form.blocks])


def test_rules_on_one_coefficient_are_exact_bounds():
    rules = compiled(
        ["coef >= -1", "Air.Flow ≤ 0.3", "2*region[north west] = 1", "-.5 <= `net price` <= 1e1"]
    )
    assert not rules.form.blocks
    assert rules.form.lower.tolist() == [-np.inf, -1, -1, 0.5, -0.5]
    assert rules.form.upper.tolist() == [np.inf, np.inf, 0.3, 0.5, 10]
    assert rules.labels.bound(2, True)[:2] == ("Air.Flow ≤ 0.3", None)
    assert [rules.labels.variable(column) for column in range(5)] == ["intercept", *NAMES]
    assert not rules.uses_rows


@pytest.mark.parametrize(
    ("text", "excess"),
    [
        ("x1 - 2*(Air.Flow - 1)/4 <= --intercept", lambda b, c: [c[0] - (c[1] - 1) / 2 - b]),
        ("sum(coef) == 1", lambda b, c: [c.sum() - 1]),
        ("x1 <= Air.Flow <= `net price`", lambda b, c: [c[0] - c[1], c[1] - c[3]]),
        ("mean(residual) >= 0", lambda b, c: [-(Y - b - X @ c).mean()]),
        ("prediction <= 3", lambda b, c: b + X @ c - 3),
        ("abs(residual) <= 2", lambda b, c: [*(Y - b - X @ c - 2), *(b + X @ c - Y - 2)]),
        ("max(abs(residual)) <= 2", lambda b, c: [*(Y - b - X @ c - 2), *(b + X @ c - Y - 2)]),
    ],
)
def test_rules_mean_what_they_say(text, excess):
    x = np.array([0.3, -1.0, 2.0, 0.5, 4.0])
    np.testing.assert_allclose(excesses(compiled(text), x), excess(x[0], x[1:]))


def test_residual_rules_share_the_table_and_name_their_rows():
    rules = compiled("abs(residual) <= 2")
    assert rules.uses_rows
    assert all(block.design.matrix is X for block in rules.form.blocks)
    assert rules.labels.row(1, 3)[:2] == ("abs(residual) <= 2", 3)


def test_a_function_can_index_by_name():
    rules = compiled(lambda c: [c["x1"] <= c[1], (c[["x1", "net price"]] >= 0).named("signs")])
    assert rules.texts == ("x1 <= Air.Flow", "signs")
    assert rules.form.lower.tolist() == [-np.inf, 0, -np.inf, -np.inf, 0]


def test_a_fit_with_one_column_or_none():
    table = X.copy()
    assert compiled(["residual <= 1", "coef >= 0"], ["x1"], table=table).form.lower[1] == 0
    rules = compiled(["residual <= 1", "coef >= 0"], [], table=table)
    np.testing.assert_allclose(excesses(rules, np.array([2.0])), Y - 3)


def test_the_report_gives_prices_and_counts():
    # The nearest point to y = (3, 1, 2, -1) under the rules is (2, 2, 1, 0).
    texts = ["x1 <= x2", "0 <= coef <= 9", "2*x3 <= 2", "sum(abs(coef)) <= 50"]
    y = np.array([3.0, 1, 2, -1])
    rules = compiled(texts, ["x1", "x2", "x3", "x4"], False, np.eye(4), y)
    loss = Block(Design(np.eye(4, rules.form.n_variables)), y, HALF_SQUARE, Role.DATA)
    form = replace(rules.form, blocks=(*rules.form.blocks, loss))
    result = solve(form, Settings.of(), rules.labels)
    reports = rules.report(result.x, result.row_duals, result.bound_duals())
    assert [report.text for report in reports] == texts
    assert [(report.binds, report.n_binding) for report in reports] == [(True, 1)] * 3 + [
        (False, 0)
    ]
    assert [report.shadow_price for report in reports] == pytest.approx([-1, 1, -0.5, 0])


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("x1 < 0", "Use <="),
        ("air.flow >= 0", "Did you mean 'Air.Flow'"),
        ("region >= 0", r"such as region\[north west\]"),
        ("net price >= 0", "write `net price`"),
        ("x1 * Air.Flow <= 1", "not linear"),
        ("x1^2 <= 1", "not linear"),
        ("abs(x1) >= 1", "not convex"),
        ("x1 / 0 <= 1", "divides by zero"),
        ("x1", "Expected <=, >= or =="),
        ("(x1 <= 1", "closing parenthesis"),
        ("1 <= 2", "no coefficient"),
        ("x1 >= 0, x1 <= 1", "separately"),
        ("coef <= residual", "cannot be paired"),
        ("__import__('os') <= 1", "not one of the functions"),
        ("x1 <= 1e999", "too large"),
        ("1e300 * x1 * 1e300 <= 1", "too large"),
        ("1e-300 * x1 <= 1e300", "too large"),
        ("(" * 5000 + "x1" + ")" * 5000 + " <= 1", "nested"),
        ([3], "text rules"),
        (lambda c: [c["x2"] <= 1], "no column 'x2'"),
        (lambda c: None, "Expected a constraint"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_get_advice(rule, advice):
    with pytest.raises(InputError, match=advice):
        compiled(rule)


def test_names_that_could_mean_two_things():
    names = ["coef", "a", "b", "a-b"]
    assert compiled(["`coef` >= 1", "`a-b` >= 2"], names).form.lower[[1, 4]].tolist() == [1, 2]
    with pytest.raises(InputError, match="Write `coef` for the column"):
        compiled("coef >= 0", names)
    with pytest.raises(InputError, match="write `a-b`"):
        compiled("a-b >= 0", names)
    with pytest.raises(InputError, match="no intercept"):
        compiled("intercept >= 0", intercept=False)


def test_thousands_of_rules_and_terms_make_one_block():
    rules = [f"x1 + {k}*Air.Flow <= {k}" for k in range(1, 2000)] + [
        "x1+" * 3000 + "intercept <= 1"
    ]
    assert [block.n_rows for block in compiled(rules).form.blocks] == [2000]


ATOMS = st.sampled_from(["x1", "coef", "residual", "intercept", "0", "2", "1e308", "1e-320"])
FORMULAS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*/"), inner).map("".join)
        | st.tuples(st.sampled_from(["abs", "sum", "max", "mean", "-"]), inner).map(
            "{0[0]}({0[1]})".format
        )
    ),
    max_leaves=6,
)
RULES = st.tuples(FORMULAS, st.sampled_from(["<=", ">=", "=="]), FORMULAS).map("".join)
NEAR_RULES = st.lists(ATOMS | st.sampled_from([*"()+-*/<>=`[]. ", "abs("])).map("".join)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text() | RULES | NEAR_RULES)
@example("max(residual+" * 39 + "x1" + ")" * 39 + "<=1")
@example("-" * 5000 + "x1 <= " + "9" * 5000)
def test_any_text_gives_finite_rules_or_an_input_error(text):
    with contextlib.suppress(InputError):
        form = compiled(text).form
        assert (form.lower < np.inf).all()
        assert (form.upper > -np.inf).all()
        assert all(np.isfinite(block.offset).all() for block in form.blocks)


def test_the_price_of_a_limit_on_the_intercept_is_that_of_its_right_side():
    table = np.random.default_rng(0).normal(size=(50, 3))
    X, y = table[:, :2], 3 + table.sum(axis=1)
    tight, eased = (
        fit(X, y, loss="squared", constraints=f"intercept <= coef{more}") for more in ("", "+ 1e-6")
    )
    slope = (eased.objective - tight.objective) / 1e-6
    assert tight.rules[0].shadow_price == pytest.approx(slope, rel=1e-3)
