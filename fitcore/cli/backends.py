"""List the installed backends, and say which one a fit would use and where that was set.

Every backend fits every loss: what its solver does not take itself, fitcore rewrites for it.
"""

import argparse
import textwrap
from dataclasses import asdict
from typing import Any

from fitcore.cli.config_file import backend_in_force, config_in_force
from fitcore.cli.terminal import print_json
from fitcore.errors import UnsupportedError
from fitcore.solve.registry import backend_names, load_backend, package_versions

EXAMPLES = """\
  fitcore backends
  FITCORE_BACKEND=scip fitcore backends --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="read this, not the nearest fitcore.toml")
    parser.add_argument("--json", action="store_true", help="print the list as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    rows = [_describe(name) for name in backend_names()]
    if not arguments.json:
        # First, so that it is there to choose from if the setting turns out to be misspelt.
        print("\n".join(map(_as_text, rows)))
    backend, source = backend_in_force(None, config_in_force(arguments.config))
    if arguments.json:
        print_json({"backends": rows, "in_force": {"backend": backend, "source": source}})
    else:
        print(
            f"In force: {backend} ({'the default' if source == 'default' else 'set in ' + source})"
        )


def _describe(name: str) -> dict[str, Any]:
    try:
        backend = load_backend(name)
        return {
            "name": name,
            "available": True,
            "versions": package_versions(backend.packages),
            "abilities": asdict(backend.abilities),
            "variants": backend.variants(),
        }
    except Exception as error:  # one broken plug-in must not hide the others
        reason = error.__cause__ or error if isinstance(error, UnsupportedError) else error
        return {"name": name, "available": False, "error": str(reason)}


def _as_text(row: dict[str, Any]) -> str:
    if not row["available"]:
        return f"{row['name']:<7} cannot be loaded: {row['error']}\n"
    abilities = row["abilities"]
    kinds = ["linear", *(kind for kind in ("quadratic", "integer") if abilities[kind])]
    details = {"takes": [*kinds, *abilities["smooth"]], "variants": row["variants"]}
    versions = ", ".join(f"{package} {version}" for package, version in row["versions"].items())
    lines = [f"{row['name']:<7} {versions}"]
    for label, items in details.items():
        start = f"{'':8}{label + ':':<10}"
        lines += textwrap.wrap(
            ", ".join(items), 80, initial_indent=start, subsequent_indent=" " * 18
        )
    return "\n".join(lines) + "\n"
