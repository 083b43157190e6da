"""How contestants are timed and judged, and how the results are kept and shown."""

from benchmarks.harness.race import ANY_ACCURACY, Case, Contestant, Outcome, Race, Suite, contestant
from benchmarks.harness.report import Chart, Report, Table, Target, race_table, speedup_target
from benchmarks.harness.runners import Failed, Missing, Python, R

__all__ = [
    "ANY_ACCURACY",
    "Case",
    "Chart",
    "Contestant",
    "Failed",
    "Missing",
    "Outcome",
    "Python",
    "R",
    "Race",
    "Report",
    "Suite",
    "Table",
    "Target",
    "contestant",
    "race_table",
    "speedup_target",
]
