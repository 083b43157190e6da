"""Every error and warning that fitcore raises."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import currentframe
from typing import ParamSpec, TypeVar

from fitcore.escaping import printable

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_OUR_FRAMES = ("fitcore.", "contextlib")  # the second decorates `fit` and `path`


class FitcoreError(Exception):
    """The base of all fitcore's errors. `exit_status` is what the command line returns for it."""

    exit_status = 1

    def __init__(self, message: str = "") -> None:
        super().__init__(printable(str(message)))  # it may quote names from anyone's file


class InputError(FitcoreError, ValueError):
    """Bad data, option or rule."""

    exit_status = 2


class UnsupportedError(FitcoreError):
    """The backend is missing, or cannot take this problem."""

    exit_status = 2


class InfeasibleError(FitcoreError):
    """The rules contradict each other. `conflict` lists an irreducible set of them."""

    exit_status = 3

    def __init__(self, message: str, conflict: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.conflict = list(conflict)


class UnboundedError(FitcoreError):
    """There is no finite optimum. `variables` names those that run away."""

    exit_status = 3

    def __init__(self, message: str, variables: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.variables = list(variables)


class SolveError(FitcoreError):
    """The solver failed, or its answer could not be certified."""


class WrongAnswerError(SolveError):
    """The solver claimed something that fitcore's own checks do not bear out."""


class FitcoreWarning(UserWarning):
    """The result is right, but there is something about it that you should know."""


def warn(message: str) -> None:
    """Issue a `FitcoreWarning` that points at the caller's code, not at fitcore's."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), FitcoreWarning, stacklevel=level)


def explains_memory_errors(function: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """Make a function raise `SolveError` when it runs out of memory."""

    @wraps(function)
    def explained(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Outcome:
        try:
            return function(*arguments, **keywords)
        except MemoryError as error:
            detail = f" ({error})" if str(error) else ""
        # Raised out here, it does not keep the failed call's arrays alive.
        raise SolveError(f"There is not enough memory{detail}. Use fewer rows or variables.")

    return explained


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The sentence that suggests the nearest known name, with a leading space; or nothing."""
    spellings = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
