import numpy as np
import pytest

import fitcore as fc
from fitcore.solve.backend import Abilities
from fitcore.testing import CASES, check_backend
from fitcore_backends.highs import Highs


def test_every_backend_passes_every_case(backend):
    report = check_backend(backend)
    assert [outcome.case for outcome in report.outcomes] == list(CASES)
    # Only the native backend may refuse a case: it has no general integer variables.
    assert {o.case for o in report.outcomes if o.verdict != "passed"} <= (
        {"integer_knapsack"} if backend == "native" else set()
    )


@pytest.fixture
def plug_in(monkeypatch):
    def register(backend_class):
        monkeypatch.setitem(fc.solve.registry._registered, "plug-in", backend_class)
        return "plug-in"

    return register


def test_a_backend_without_duals_or_integers_conforms(plug_in):
    class Plain(Highs):
        abilities = Abilities(duals=False)

        def solve_program(self, program, controls):
            answer = super().solve_program(program, controls)
            answer.row_duals = None
            return answer

    report = check_backend(plug_in(Plain))
    assert "skipped: integer_knapsack" in str(report)


def faulty(distort):
    class Faulty(Highs):
        def solve(self, form, controls):
            answer = super().solve(form, controls)
            if answer.point is not None:
                answer.point.x = distort(answer.point.x)
            return answer

    return Faulty


@pytest.mark.parametrize("loss", ["absolute", "minimax", "squared", "huber", "logistic"])
@pytest.mark.parametrize("rows", [60, 5000])
@pytest.mark.parametrize(
    "distort",
    [lambda x: x + 0.05, np.zeros_like, np.ones_like, lambda x: x * np.nan, lambda x: x[:-1]],
)
def test_a_wrong_optimum_is_caught_not_repaired(plug_in, distort, rows, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    y = X @ [1, -2, 0.5] + 2 * rng.normal(size=rows)
    with pytest.raises(fc.SolveError, match="plug-in"):
        fc.fit(X, y > 0 if loss == "logistic" else y, loss=loss, backend=plug_in(faulty(distort)))


def test_the_suite_fails_a_faulty_backend(plug_in):
    with pytest.raises(AssertionError, match="failed: units_of_either_axis"):
        check_backend(plug_in(faulty(lambda x: x + 0.05)))
