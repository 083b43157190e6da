"""The verdict on fitcore's answer to one case: right, wrong, refused or not taken."""

from fractions import Fraction
from math import isfinite
from typing import NamedTuple

import fitcore as fc
from tests.exact.terms import ZERO, exact

EPSILON = Fraction(1, 2**52)
ROUNDING = 64 * EPSILON
"""How far storing a point in doubles may move a residual, as a share of |a|·|x| + |b|."""


class Answer(NamedTuple):
    status: str
    x: list[float]
    objective: float
    bound: float = -float("inf")
    dropped: tuple[int, ...] = ()
    """Variables that a warning named as redundant."""


class Verdict(NamedTuple):
    kind: str
    reason: str = ""


RIGHT = Verdict("right")


def judge(case, backend):
    try:
        answer = case.answer(backend)
    except (fc.InfeasibleError, fc.UnboundedError) as error:
        claim = "infeasible" if isinstance(error, fc.InfeasibleError) else "unbounded"
        truth = case.model.solve().status
        return RIGHT if claim == truth else Verdict("wrong", f"called {claim}, but is {truth}")
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        if isinstance(error, fc.UnsupportedError) and case.is_beyond(backend):
            return Verdict("not taken", reason)
        is_refusal = isinstance(error, fc.SolveError | fc.UnsupportedError)
        return Verdict("refused" if is_refusal else "wrong", reason)
    return judge_answer(case, answer)


def judge_answer(case, answer):
    fault = next(_faults(case, case.model, answer), None)
    if fault and (narrower := case.without(answer.dropped)):
        fault = next(_faults(case, narrower, answer), None)
    return Verdict("wrong", fault) if fault else RIGHT


def _faults(case, model, answer):
    best = model.solve()
    if answer.status != best.status:
        yield f"called {answer.status}, but is {best.status}"
    elif not all(map(isfinite, [*answer.x, answer.objective])):
        yield "the answer is not finite"
    else:
        x = list(map(exact, answer.x))
        sizes = [max(abs(ours), abs(theirs)) for ours, theirs in zip(best.x, x, strict=True)]
        yield from _violations(model, x, sizes)

        value, tolerance = model.objective(x), case.tolerance(best)
        allowed = tolerance + _allowance(case, model, best, x, sizes)
        if (excess := value - best.value) > allowed:
            yield (
                f"objective {float(value):.12g} is {float(excess):.2g} above the optimum "
                f"{float(best.value):.12g}; {float(allowed):.2g} is allowed"
            )
        slack = tolerance + ROUNDING * abs(value) + _rise(model, x, x)
        if abs(exact(answer.objective) - value) > slack:
            yield f"reported objective {answer.objective!r} is really {float(value)!r}"
        if not answer.bound <= best.value + 4 * EPSILON * abs(best.value):
            yield f"bound {answer.bound!r} is above the optimum {float(best.value)!r}"


def _violations(model, x, sizes):
    for j, value in enumerate(x):
        if not model.lower[j] <= value <= model.upper[j]:
            yield f"variable {j} is out of bounds at {float(value)!r}"
        if j in model.integers and value.denominator != 1:
            yield f"variable {j} is not whole at {float(value)!r}"
    if (used := sum(x[j] != 0 for j in model.optional)) > model.most:
        yield f"{used} features are used, not {model.most}"
    for i, term in enumerate(model.rows):
        z, size = term.at(x), term.size(sizes)
        if (miss := max(term.low - z, z - term.high)) > ROUNDING * size:
            yield f"constraint {i} is broken by {float(miss):.2g}, among sizes of {float(size):.2g}"


def _allowance(case, model, best, x, sizes):
    """What rounding the optimum to doubles may add to the objective."""
    # A fit could buy itself any allowance with huge coefficients that cancel.
    sizes = sizes if case.may_size_its_rounding else best.x
    from_rows = sum(abs(best.prices.get(t, 0)) * ROUNDING * t.size(sizes) for t in model.rows)
    if case.is_lopsided:
        return from_rows + _fall(model, x, sizes)
    return from_rows + _rise(model, best.x, sizes)


def _rise(model, x, sizes):
    """The most that the objective rises if each residual at x moves by its rounding."""
    total = ROUNDING * max((term.size(sizes) for term in model.peaks), default=ZERO)
    for term in model.costs:
        z, move = term.at(x), ROUNDING * term.size(sizes)
        total += max(term.value(z - move), term.value(z + move)) - term.value(z)
    return total


def _fall(model, x, sizes):
    """The most that it falls. Unlike the rise, a heavy row's share cannot excuse the light rows."""
    total = ROUNDING * max((term.size(sizes) for term in model.peaks), default=ZERO)
    for term in model.costs:
        z, move = term.at(x), ROUNDING * term.size(sizes)
        total += term.value(z) - term.least(z - move, z + move)
    return total
