"""Running every case on one backend."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fitcore.errors import FitcoreWarning, UnsupportedError
from fitcore.solve.registry import canonical_name, load_backend
from fitcore.testing.cases import CASES


class Outcome(NamedTuple):
    """What became of one case, and why if it did not pass."""

    case: str
    verdict: Literal["passed", "skipped", "failed"]
    reason: str = ""


@dataclass(frozen=True)
class Conformance:
    """The outcome of every case. Printing it lists those that were skipped or failed."""

    backend: str
    outcomes: tuple[Outcome, ...]

    def __str__(self) -> str:
        counts = Counter(outcome.verdict for outcome in self.outcomes)
        total = ", ".join(
            f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped")
        )
        others = [
            f"{o.verdict}: {o.case}: {o.reason}" for o in self.outcomes if o.verdict != "passed"
        ]
        return "\n".join([*others, f"{self.backend}: {total}"])


def check_backend(backend: str) -> Conformance:
    """Run the suite. Raises `AssertionError`, with the whole report, if any case fails.

    A case is skipped only if it has integer variables and the backend refuses it.
    """
    load_backend(canonical_name(backend))
    report = Conformance(backend, tuple(_run(name, backend) for name in CASES))
    if any(outcome.verdict == "failed" for outcome in report.outcomes):
        raise AssertionError(str(report))
    return report


def _run(name: str, backend: str) -> Outcome:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitcoreWarning)
            CASES[name](backend)
    except Exception as error:
        if isinstance(error, UnsupportedError) and name.startswith("integer"):
            return Outcome(name, "skipped", str(error))
        return Outcome(name, "failed", f"{type(error).__name__}: {' '.join(str(error).split())}")
    return Outcome(name, "passed")
