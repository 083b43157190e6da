"""Compilation settings shared by the kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from fitcore.errors import UnsupportedError
from fitcore.form import losses
from fitcore.form.clock import loading

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise. Infinities and NaNs keep their meaning.
OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

WORK_BETWEEN_CHECKS = 2e9
"""Operations after which a kernel returns, so that Python can look at the clock."""

ZERO = cast(int, np.intp(0))
"""For a literal 0, numba would compile each kernel that it is passed to a second time."""


@cache
def _fingerprint() -> str:
    """Changes with any source file that is compiled into a kernel."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(losses.__file__)]
    return format(zlib.crc32(b"".join(source.read_bytes() for source in sources)), "08x")


def inner(function: Function) -> Function:
    """A kernel that only other kernels call. It is compiled, and cached, as part of them."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**OPTIONS, **wrappers)(function))


def entry(function: Function) -> Function:
    """A kernel that Python calls."""
    # numba names its cache files after the function, and notices changes to that one file alone.
    function.__qualname__ += f"_{_fingerprint()}"
    kernel = numba.njit(**OPTIONS, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        kernel.enable_caching()
    kernel.compile = partial(_compiled, kernel.compile)
    return cast(Function, kernel)


def _compiled(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """The kernel for these types. If numba fails, the error is one that `auto` moves on from."""
    try:
        # numba keeps a kernel before it saves it, so after a full disk a second call finds it.
        with suppress(OSError), loading():
            return compile_for(signature)
        return compile_for(signature)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(
            f"The native backend cannot be compiled by numba {numba.__version__} with NumPy "
            f"{np.__version__} ({type(error).__name__}: {reason}). Reinstall numba, or try highs."
        ) from error
