"""The command line.

Each command is a module of this package, imported only when it is used. Its docstring is its help,
`EXAMPLES` follows the flags, `add_arguments(parser)` adds them, and `run(arguments)` does the work
and may return an exit status.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from fitcore.cli.flags import FlagParser, Version
from fitcore.cli.terminal import prepare_streams, print_json, show_warning, tell
from fitcore.errors import (
    FitcoreError,
    FitcoreWarning,
    InfeasibleError,
    InputError,
    UnboundedError,
    did_you_mean,
)

COMMANDS = {
    "fit": "fit a model to a table",
    "predict": "apply a saved model to new rows",
    "table": "put saved models side by side, for a paper",
    "path": "fit at many L1 penalties, and choose one by cross-validation",
    "compare": "solve one fit on several backends",
    "backends": "list the backends, and say which is in force",
}
_EPILOG = """\
examples:
  fitcore fit wages.csv --target wage --save model.json
  fitcore predict model.json new.csv --output predictions.csv
  fitcore fit --help

exit status:
  0  success                        2  bad data, flag, rule or backend
  1  no certified answer            3  contradictory rules, or no finite optimum
  4  a limit left a feasible point unproved; the outputs are still written"""
_FAILURES: dict[type, str] = {InfeasibleError: "infeasible", UnboundedError: "unbounded"}
_PUBLIC_ERRORS = (*FitcoreError.__subclasses__(), FitcoreError, MemoryError, OSError)
_DETAILS = ("conflict", "variables")
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's own, and return its exit status."""
    prepare_streams()
    words = sys.argv[1:] if argv is None else argv
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", FitcoreWarning)
            warnings.showwarning = show_warning
            status = _run(words)
        sys.stdout.flush()
    except FitcoreError as error:
        return _fail(words, error, str(error), error.exit_status)
    except MemoryError as error:
        return _fail(words, error, "There is not enough memory for this.", 1)
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        return _fail(words, error, str(error), 1)
    return status


def _fail(words: Sequence[str], error: Exception, message: str, status: int) -> int:
    tell(f"error: {message}")
    if "--json" in words:  # the words, since the failure may be that they cannot be parsed
        kind = next(public for public in _PUBLIC_ERRORS if isinstance(error, public))
        about = {"status": _FAILURES.get(kind, "error"), "error": kind.__name__, "message": message}
        names = {key: getattr(error, key) for key in _DETAILS if hasattr(error, key)}
        with suppress(OSError):  # standard output may be what failed
            print_json(about | {"exit_status": status} | names)
    return status


def _run(argv: Sequence[str]) -> int:
    if argv and argv[0] not in COMMANDS and not argv[0].startswith("-"):
        hint = did_you_mean(argv[0], COMMANDS)
        raise InputError(f"There is no command {argv[0]!r}.{hint} See fitcore --help.")
    parser = FlagParser(
        prog="fitcore",
        description="Certified fits of robust, quantile, constrained and sparse linear models.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action=Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="fitcore")
    for name, purpose in COMMANDS.items():
        subparser = commands.add_parser(name, help=purpose)
        if argv and argv[0] == name:
            command = import_module(f"{__name__}.{name}")
            subparser.description = command.__doc__
            subparser.epilog = f"examples:\n{command.EXAMPLES}"
            subparser.set_defaults(run=command.run)
            command.add_arguments(subparser)
    try:
        arguments = parser.parse_args(argv or ["--help"])
    except SystemExit:  # after --help or --version; mistakes raise InputError
        return 0
    return arguments.run(arguments) or 0
