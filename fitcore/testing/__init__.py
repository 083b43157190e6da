"""The conformance suite. A backend's author runs it in one call: `check_backend("name")`."""

from fitcore.testing.cases import CASES
from fitcore.testing.report import Conformance, Outcome, check_backend

__all__ = ["CASES", "Conformance", "Outcome", "check_backend"]
