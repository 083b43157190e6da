"""What a configuration file adds to a command. Flags win, and what the file adds is announced."""

import argparse
import os
import re
from collections.abc import Collection
from typing import Any

from fitcore.cli.flags import CONFIG_KEYS, given
from fitcore.cli.terminal import tell
from fitcore.errors import InputError, did_you_mean
from fitcore.files import working_folder
from fitcore.fitting.options import PARAMETERS
from fitcore.solve.registry import canonical_name
from fitcore.solve.settings import Choice, Config, chosen_backend, find_config, read_config

# Settings that mean nothing once a flag has replaced the one they were written for.
_DEPENDENTS = {
    "loss": ("noncrossing", *(each.name for each in PARAMETERS)),
    "backend": ("options",),
}
# Some solver options name a program to run or a file to write, and the file may be a stranger's.
_NAMES_A_FILE = re.compile(r"(?i)path|file|lib|dir$")
_WORD_OR_NUMBER = re.compile(r"[\w-]+|-?\d+\.?\d*(e[-+]\d+)?")


def config_in_force(path: str | None) -> Config | None:
    """The file that `--config` names, or else the nearest one."""
    config = find_config() if path is None else read_config(os.path.abspath(path))
    if config is None and path is not None:
        raise InputError(f"{path} has no [tool.fitcore] table.")
    if config is not None and (unknown := config.values.keys() - CONFIG_KEYS):
        key = min(unknown)
        raise InputError(
            f"{config.path} has the unknown key {key!r}.{did_you_mean(key, CONFIG_KEYS)}"
        )
    return config


def backend_in_force(flag: str | None, config: Config | None) -> Choice:
    """The backend, checked here because only here is it known where a misspelt name was set."""
    choice = chosen_backend(flag, config)
    canonical_name(choice.backend, "" if flag is not None else f" (set in {choice.source})")
    return choice


def configured(
    arguments: argparse.Namespace, not_from_file: Collection[str]
) -> tuple[str, dict[str, Any], str | None]:
    """The data's path, the value of every flag that is set, and the configuration file's path."""
    config, typed = config_in_force(arguments.config), given(arguments)
    data, settings = arguments.data, {}
    if has_backend := any(flag.name == "backend" for flag in arguments.flags):
        backend, source = backend_in_force(typed.get("backend"), config)
        if config is None or source != config.path:
            typed["backend"] = backend
    if config is not None:
        own_data, name = _data_of(config), os.path.relpath(config.path)
        settings = _settings(config, arguments, {*typed, *not_from_file})
        for key, dependents in _DEPENDENTS.items():
            is_replaced = key in typed and typed[key] != config.values.get(key, typed[key])
            if is_replaced or (key == "backend" and not has_backend):
                settings = {k: value for k, value in settings.items() if k not in dependents}
        if data is None and own_data is not None:
            data, settings = own_data, {"data": config.values["data"], **settings}
        elif arguments.config is None and own_data is not None and not same_file(data, own_data):
            if settings.keys() - {"backend"}:
                tell(
                    f"note: The fit in {name} is for {config.values['data']}, so it is not used. "
                    f"To use it on this table, add --config {name}."
                )
            settings = {key: value for key, value in settings.items() if key == "backend"}
        if settings:
            tell(f"from {name}: " + ", ".join(f"{k} = {value!r}" for k, value in settings.items()))
    if data is None:
        raise InputError("Name the data file, before the flags, or set data in fitcore.toml.")
    settings.pop("data", None)
    return data, settings | typed, config.path if config else None


def without_configured(
    values: dict[str, Any], keys: Collection[str], arguments: argparse.Namespace
) -> dict[str, Any]:
    """The values, less those of `keys` that came from the file rather than from a flag."""
    return {key: values[key] for key in values if key not in keys or key in given(arguments)}


def _data_of(config: Config) -> str | None:
    data = config.values.get("data")
    if data is None:
        return None
    if not isinstance(data, str) or not data.isprintable():
        raise InputError(
            f"data must be a file's path, not {data!r} (in {config.path}). Write a path that "
            "has backslashes in single quotes."
        )
    path = os.path.join(os.path.dirname(config.path), os.path.expanduser(data))
    return data if data == "-" else path.removeprefix(os.path.join(working_folder() or "", ""))


def _settings(
    config: Config, arguments: argparse.Namespace, unwanted: Collection[str]
) -> dict[str, Any]:
    """The file's values for this command's flags."""
    settings = {}
    for flag in arguments.flags:
        if flag.name in config.values and flag.name not in unwanted:
            import msgspec

            settings[flag.name] = value = config.values[flag.name]
            try:
                msgspec.convert(value, flag.kind.in_files)
            except msgspec.ValidationError:
                raise InputError(
                    f"{flag.name} must be {flag.kind.wanted}, not {value!r} (in {config.path})."
                ) from None
    for name, value in settings.get("options", {}).items():
        if _NAMES_A_FILE.search(name) or not _WORD_OR_NUMBER.fullmatch(str(value)):
            raise InputError(
                f"{config.path} cannot set the option {name} to {value!r}: a file may give a "
                "solver numbers and plain words, but no program or file. Pass it with --option."
            )
    return settings


def same_file(first: str, second: str) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
