from math import inf

import pytest

from fitcore.solve.result import status_of


@pytest.mark.parametrize(
    ("objective", "bound", "violation", "allowed_gap", "status"),
    [
        (10.0, 10.0 - 1e-9, 0.0, 0.0, "optimal"),
        (10.0, 10.0 - 1e-9, 0.0, 0.1, "optimal"),
        (10.0, 9.5, 0.0, 0.1, "within_gap"),
        (-10.0, -10.5, 0.0, 0.1, "within_gap"),
        (10.0, 8.0, 0.0, 0.1, "time_limit"),
        (10.0, -inf, 0.0, 1.0, "time_limit"),
        (0.0, -1.0, 0.0, 1.0, "time_limit"),
        (10.0, 10.0, 1e-12, 0.0, "unpolished"),
    ],
)
def test_status(objective, bound, violation, allowed_gap, status):
    assert status_of(objective, bound, violation, 1e-8, allowed_gap) == status
