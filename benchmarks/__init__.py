"""The benchmark suite: `python -m benchmarks --help`.

A section is a module here with a function `run(suite: Suite) -> Report`. Its docstring is
published with its tables: the first line as the title, and the rest as the method.
"""

SECTIONS = (
    "quantile",
    "paths",
    "losses",
    "signals",
    "panels",
    "textbook",
    "growth",
    "larger_than_memory",
    "files",
    "workflows",
    "subsets",
    "overhead",
    "interfaces",
    "solvers",
    "programs",
    "coverage",
)
