"""Seeded problems whose answers are judged in exact arithmetic, never by another solver.

    python -m tests.exact auto 0 2000          # every family in turn
    python -m tests.exact highs 0 300 subsets  # every seed in one family
    python -m tests.exact highs 17 18 --show   # one case's data, optimum, answer and traceback

In Python, `case_of(17)` holds the arrays, `.solve(backend)` calls fitcore, `.model.solve()` gives
the exact optimum, and `judge(case, backend)` the verdict.
"""

from tests.exact.families import FAMILIES, case_of, family_of
from tests.exact.judge import Verdict, judge

__all__ = ["FAMILIES", "Verdict", "case_of", "family_of", "judge"]
