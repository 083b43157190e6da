"""Every error and warning that fitcore raises."""

import difflib
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from inspect import currentframe

from fitcore.escaping import printable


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
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fitcore."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), FitcoreWarning, stacklevel=level)


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    """Raise `SolveError` if the block runs out of memory."""
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # or they would keep their arrays alive
        detail = f" ({error})" if str(error) else ""
        raise SolveError(
            f"There is not enough memory{detail}. Use fewer rows or variables."
        ) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The sentence that suggests the nearest known name, with a leading space; or nothing."""
    spellings = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
