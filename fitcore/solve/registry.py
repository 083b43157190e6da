"""Finding backends by entry point, and importing each only when it is used."""

from functools import cache
from typing import TYPE_CHECKING

from fitcore.errors import UnsupportedError, did_you_mean
from fitcore.form.clock import loading
from fitcore.solve.auto import ALIASES, AUTO
from fitcore.solve.backend import Backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_registered: dict[str, type[Backend]] = {}


def register_backend(name: str, backend: type[Backend]) -> None:
    """Add a backend to this process. A package adds one for good with an entry point."""
    _registered[name.lower()] = backend


def registered_backend(name: str) -> type[Backend] | None:
    """The class that `register_backend` gave this name, which other processes do not know."""
    return _registered.get(name)


def backend_names() -> list[str]:
    """The names of all installed backends."""
    return sorted({*_entry_points(), *_registered})


def canonical_name(choice: str, source: str = "") -> str:
    """`name` or `name:variant` as fitcore spells it. `source` says where it was set, for errors."""
    name, colon, variant = choice.strip().partition(":")
    name = ALIASES.get(name.lower(), name.lower())
    if (name == AUTO and not colon) or name in _registered or name in _entry_points():
        return name + colon + variant
    known = [AUTO, *backend_names()]
    raise UnsupportedError(
        f"There is no backend {choice!r}{source}.{did_you_mean(name, [*known, *ALIASES])} "
        f"Choose from: {', '.join(known)}."
    )


def backend_class(name: str) -> type[Backend]:
    return _registered.get(name) or _import_backend(name)


def load_backend(choice: str) -> Backend:
    """The backend for a canonical `name` or `name:variant`."""
    name, _, variant = choice.partition(":")
    return backend_class(name)(variant or None)


@cache
def package_versions(packages: tuple[str, ...]) -> dict[str, str]:
    """The version of each of these distributions that is installed."""
    from importlib.metadata import distributions

    return {name: found.version for name in packages for found in [*distributions(name=name)][:1]}


@cache
def _entry_points() -> dict[str, "EntryPoint"]:
    with loading():
        from importlib.metadata import entry_points

        return {point.name.lower(): point for point in entry_points(group="fitcore.backends")}


@cache
def _import_backend(name: str) -> type[Backend]:
    try:
        with loading():
            backend: type[Backend] = _entry_points()[name].load()
    except Exception as error:
        others = ", ".join(other for other in backend_names() if other != name)
        raise UnsupportedError(
            f"The {name} backend cannot be loaded: {error}. Reinstall it, or try one of: {others}."
        ) from error
    return backend
