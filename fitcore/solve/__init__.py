"""From a form to a certified result: the backend contract, and the plan that picks a route."""

from fitcore.solve.driver import solve
from fitcore.solve.labels import Labels, Origin
from fitcore.solve.result import Result, Route
from fitcore.solve.settings import Settings

__all__ = ["Labels", "Origin", "Result", "Route", "Settings", "solve"]
