"""Refusing a design that is too large, before any of it is made."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from fitcore.errors import InputError

MAX_FEATURES = 5_000_000
MAX_ENTRIES = 2_000_000_000

_DENSE_ENTRY_BYTES = 12
"""A double, and half as much again for the fit to work in."""
_SPARSE_ENTRY_BYTES = 48
"""A value, its place, and the arrays of indices from which they are built."""
_FEATURE_BYTES = 200
"""A name, and an element of each vector that a fit keeps."""
_SURELY_FITS = 100_000_000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def refuse_oversized(features: int, entries: int, cause: str, *, is_sparse: bool = False) -> None:
    """Raise if an expanded design would be past the limits, or past this process's memory."""
    size = f"{cause} would make {features:,} features and {entries:,} stored numbers"
    needed = features * _FEATURE_BYTES
    needed += entries * (_SPARSE_ENTRY_BYTES if is_sparse else _DENSE_ENTRY_BYTES)
    if features > MAX_FEATURES or entries > MAX_ENTRIES:
        reason = f"the limits are {MAX_FEATURES:,} and {MAX_ENTRIES:,}"
    elif needed > _SURELY_FITS and needed > (limit := memory_limit()):
        reason = f"that needs about {needed / 1e9:.1f} GB of memory, and there is {limit / 1e9:.1f}"
    else:
        return
    raise InputError(f"{size}; {reason}. Use fewer columns or levels.")


def memory_limit() -> float:
    """The bytes that the machine, a container and `ulimit` allow.

    Past the first two a process is killed, with no `MemoryError` to catch.
    """
    limits = [float("inf")]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(k)[0] for k in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
        for path in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)  # −1 stands for none
