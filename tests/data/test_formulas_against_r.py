import json

import pytest
from numpy.testing import assert_allclose

from fitcore.data import prepare
from fitcore.errors import InputError
from tests.data.formulas_in_r import RECORD, RECORDED, answer_of_fitcore, table

TABLE = table()


def test_generated_formulas_have_the_rank_and_fitted_values_of_r():
    answers = json.loads(RECORD.read_text())
    assert len(answers) >= RECORDED
    for formula, answer in answers.items():
        assert_allclose(answer_of_fitcore(formula, TABLE), answer, 0, 1e-5, err_msg=formula)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("t", "t"),
        ("a * t", "a t a:t"),
        ("0 + t + g", "t g[v] g[w]"),
        ("0 + t", "t[False] t[True]"),
        ("t + a:t", "t a:t[False] a:t[True]"),
        ("a:I(b>3)", "a:b>3[0] a:b>3[1]"),
        ("a:I(1*t)", "a:1*t"),
    ],
)
def test_a_boolean_is_one_column_wherever_that_spans_enough(terms, names):
    found = prepare(TABLE, f"y ~ {terms}").encoding.feature_names
    assert [name.replace(" ", "") for name in found] == names.split()


def test_a_boolean_is_one_column_outside_a_formula():
    assert prepare(TABLE, "y", features="t", intercept=False).encoding.feature_names == ("t",)


def test_a_boolean_with_both_levels_may_arrive_as_numbers():
    encoding = prepare(TABLE, "y ~ 0 + t").encoding
    assert encoding.transform([[1.0], [0.0]]).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("f:(1 + a)", r"Write that, or a \+ a:b"),
        ("f:((0 + a) + b)", "inside I"),
        ("a + b + -b", "-b would have no effect"),
        ("(1 + a)^2", r"write x\^2"),
        ("a^2^2", "inside I"),
        ("(a - a) * f", "no terms"),
        ("(a + b):I(a)", r"I\(a\) is just a"),
        (". - offset(a)", "no effect"),
    ],
)
def test_what_r_would_silently_misread_is_refused(terms, message):
    with pytest.raises(InputError, match=message):
        prepare(TABLE, f"y ~ {terms}")


@pytest.mark.parametrize(("terms", "margin"), [("a:b + a:f", "a"), ("a:g + f:g", "g")])
def test_a_level_that_r_would_lose_is_refused_with_a_remedy(terms, margin):
    with pytest.raises(InputError, match=f"need {margin} as a term"):
        prepare(TABLE, f"y ~ {terms}")
    prepare(TABLE, f"y ~ {terms} + {margin}")
