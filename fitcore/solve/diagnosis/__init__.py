"""Why a form has no optimum. A solver's claim only starts the search: the reason is checked."""

from fitcore.solve.diagnosis.conflict import Choices, feasible_point, require_feasible
from fitcore.solve.diagnosis.runaway import may_run_away, require_bounded

__all__ = ["Choices", "feasible_point", "may_run_away", "require_bounded", "require_feasible"]
