"""Put saved models side by side, with the standard errors that they were saved with."""

import argparse

from fitcore.cli.job import check_outputs
from fitcore.errors import InputError
from fitcore.fitting.keywords import NAMES
from fitcore.fitting.model import load
from fitcore.fitting.side_by_side import table

EXAMPLES = """\
  fitcore fit wages.csv --target "log(wage) ~ education" --se --save short.json
  fitcore fit wages.csv --target "log(wage) ~ education + region" --se --save long.json
  fitcore table short.json long.json --titles Short,Long --output wages.tex"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] [flags]"
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a file from `fitcore fit --se --save`")
    add("--output", "-o", metavar="FILE", help="write .tex, .md, .csv or .txt")
    add("--titles", type=NAMES.parse, metavar="A,B", help="one for each model")
    add("--terms", type=NAMES.parse, action="extend", metavar="A,B", help="show only these")
    add(
        "--label",
        action="append",
        default=[],
        nargs=2,
        metavar=("FEATURE", "TEXT"),
        help="print this text for the feature; repeat for more",
    )
    add("--digits", type=int, default=3, metavar="N", help="significant digits (default: 3)")
    switch = argparse.BooleanOptionalAction
    add("--stars", action=switch, default=True, help="mark small p-values (default: yes)")
    add("--se", default=True, metavar="METHOD", help="which errors, if several were saved")
    add("--no-se", dest="se", action="store_false", help="show no standard errors")


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.output], arguments.models)
    models, titles = [load(path) for path in arguments.models], arguments.titles
    if titles is not None and not len(set(titles)) == len(titles) == len(models):
        raise InputError(f"--titles needs {len(models)} different titles, one for each model.")
    made = table(
        models if titles is None else dict(zip(titles, models, strict=True)),
        se=arguments.se,
        terms=arguments.terms,
        labels=dict(arguments.label),
        digits=arguments.digits,
        stars=arguments.stars,
    )
    if arguments.output is None:
        print(made)
    else:
        made.write(arguments.output)
