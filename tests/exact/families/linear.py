"""Small degenerate linear programs in awkward units. Some are infeasible, and some unbounded.

Every change of unit is exact in doubles, so that ties stay ties.
"""

import numpy as np

from tests.exact.families.draws import pick, whole
from tests.exact.programs import Program, Rows


def case(rng):
    m, n = pick(rng, 1, 3, 5, 8), pick(rng, 2, 3, 5, 7)
    A = whole(rng, -4, 4, (m, n)) * (rng.random((m, n)) < 0.75)
    if m > 2 and rng.random() < 0.4:
        A[-1] = pick(rng, A[0], -A[0], A[0] + A[1])
    relations = rng.choice(["<=", ">=", "=="], m, p=[0.5, 0.25, 0.25])
    corner = whole(rng, 0, 3, n) * (rng.random(n) < 0.7)
    slack = whole(rng, 0, 3, m) * (rng.random(m) < 0.4)
    b = A @ corner + slack * (1.0 * (relations == "<=") - (relations == ">="))
    if rng.random() < 0.2:
        b += whole(rng, -4, 4, m) * pick(rng, 1.0, 1.0, 2.0**-14)
    cost = pick(rng, whole(rng, -3, 5, n), whole(rng, -3, 5, n), rng.normal(size=n), -A[0])
    lower = np.where(rng.random(n) < pick(rng, 1.0, 0.7), 0.0, -np.inf)
    upper = np.where(rng.random(n) < pick(rng, 1.0, 0.5, 0.0), pick(rng, 3.0, 3.0, 1e9), np.inf)

    reach = pick(rng, 0, 10, 25)
    columns = 2.0 ** whole(rng, -reach, reach, n)
    units = 2.0 ** whole(rng, -reach, reach, m) * (whole(rng, 1, 999, m) if reach else 1.0)
    A, b = A * units[:, None] * columns, b * units
    rows = tuple(
        Rows(A[relations == relation], relation, b[relations == relation])
        for relation in sorted(set(relations.tolist()))
    )
    cost = cost * columns * 2.0 ** whole(rng, -reach, reach)
    return Program(f"units to 2^{reach}", lower / columns, upper / columns, rows, cost)
