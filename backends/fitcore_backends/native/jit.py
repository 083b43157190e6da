"""Compilation settings shared by the kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise. Infinities and NaNs keep their meaning.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

ZERO = cast(int, np.intp(0))
"""For a literal 0, numba would compile each kernel that it is passed to a second time."""


def inner(function: Function) -> Function:
    """A kernel that only other kernels call. It is compiled, and cached, as part of them."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**OPTIONS, **wrappers)(function))


def entry(function: Function) -> Function:
    """A kernel that Python calls."""
    kernel = numba.njit(**OPTIONS, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        kernel.enable_caching()
    return cast(Function, kernel)
