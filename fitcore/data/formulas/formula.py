"""Formulas such as `log(wage) ~ education + region + a:b`.

formulaic does the algebra of terms (`+ - : * ^`). It would evaluate a factor as Python code, so
it is never shown one: each column or call is replaced by a stand-in, and read by `calls`.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from fitcore.data.features.encoding import TARGET
from fitcore.data.features.expressions import BARE_NAME, QUOTED_NAME, STRING, Source, parse
from fitcore.data.features.terms import Request
from fitcore.data.formulas.calls import request_for
from fitcore.data.table import Table
from fitcore.errors import InputError

MAX_LENGTH = 50_000
MAX_NESTING = 20
MAX_TERMS = 100_000

_TOKEN = re.compile(rf"{STRING}|{QUOTED_NAME}|{BARE_NAME}|\d+\.?\d*|\*\*|\S")
_NAME = re.compile(rf"{QUOTED_NAME}|{BARE_NAME}")
_EXPONENT = re.compile(r"\s*(\^|\*\*)\s*(-?\d*\.?\d+|\([-+*/.\d\s]+\))")
_MISTAKES = {
    r"\b(v\d+) [:*] \1\b|\( v\d+ \) \^": "To square a column, write x^2.",
    r"/": "Write a ratio as I(a / b), and b within a as a + a:b.",
    r"(?<!\^ )(?<![\w.])(?![01]( [-+]|$))\d|[:*] \d|\([^)]*[-+] \d": "Put arithmetic inside I().",
    r"[^\w\s.()+\-*:^]|[\w.)] [\w.(]": "Join terms with +, and put backticks around odd names.",
}


@dataclass(frozen=True)
class Formula:
    """A formula's terms, lowest order first, and the sources of its target and offset."""

    terms: list[tuple[Request, ...]]
    roles: dict[str, Source]
    intercept: bool


def parse_formula(text: str, table: Table, others: Sequence[str]) -> Formula:
    """Read a formula over the table's columns, in which `.` is `others` without the target."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have {MAX_LENGTH:,} characters at most.")
    tildes = [token.start() for token in _TOKEN.finditer(text) if token[0] == "~"]
    left, right = (text[: tildes[0]].strip(), text[tildes[0] + 1 :]) if tildes else ("", "")
    if len(tildes) != 1 or not right.strip():
        raise InputError(f"Cannot read the formula {text!r}. Write it as target ~ terms.")
    roles = {}
    if left:
        is_column = left in table.columns
        roles[TARGET] = Source.column(left) if is_column else Source.of(parse(left))

    pieces = _pieces(right)
    written = [piece for piece in pieces if isinstance(piece, Request)]
    table.select(name for request in written for name in request.source.inputs)
    offsets = [request for request in written if request.name == f"offset({request.source.name})"]
    if len(offsets) > 1:
        raise InputError("A formula takes one offset. Add them up inside it.")
    if offsets:
        roles["offset"] = offsets[0].source
    busy = {name for source in roles.values() for name in source.inputs}
    rest = [Request.column(name) for name in others if name not in busy and "." in pieces]

    terms, intercept = _expand(text, pieces, rest)
    used = {request for term in terms for request in term}
    for request, count in Counter([*written, *rest]).items():
        if count == 1 and request not in used and "." not in pieces:
            raise InputError(
                f"{request.name} would have no effect in {text!r}, where a minus sign removes a "
                "term. Write a difference as I(a - b)."
            )
    if any(len(term) > 1 and request in term for request in offsets for term in terms):
        raise InputError("An offset cannot be part of an interaction.")
    return Formula([term for term in terms if term[0] not in offsets], roles, intercept)


def _pieces(text: str) -> list[Request | str]:
    """The text as factors and the symbols between them. A factor's power is arithmetic."""
    pieces: list[Request | str] = []
    position = depth = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if _NAME.fullmatch(token[0]):
            if text[position:].lstrip().startswith("("):
                position = _end_of_call(text, position)
            if exponent := _EXPONENT.match(text, position):
                position = exponent.end()
            pieces.append(request_for(parse(text[token.start() : position])))
        else:
            depth += (token[0] == "(") - (token[0] == ")")
            if depth > MAX_NESTING:
                raise InputError(f"A formula may nest {MAX_NESTING} brackets at most.")
            pieces.append(token[0].replace("**", "^"))
    return pieces


def _end_of_call(text: str, position: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, position):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return token.end()
    raise InputError(f"A bracket is not closed in {text.strip()!r}.")


def _expand(
    text: str, pieces: Sequence[Request | str], rest: Sequence[Request]
) -> tuple[list[tuple[Request, ...]], bool]:
    """The terms that the pieces stand for, and whether the intercept is left."""
    requests = dict.fromkeys([*rest, *(piece for piece in pieces if isinstance(piece, Request))])
    stand_ins = {request: f"v{number}" for number, request in enumerate(requests)}
    skeleton = " ".join(piece if isinstance(piece, str) else stand_ins[piece] for piece in pieces)
    for mistake, remedy in _MISTAKES.items():
        if re.search(mistake, skeleton):
            raise InputError(f"Cannot read the formula {text!r}. {remedy}")

    parser = DefaultFormulaParser()
    context = {"__formulaic_variables_available__": [stand_ins[request] for request in rest]}
    try:
        if _most_terms(parser.get_ast(skeleton, context=context), len(rest)) > MAX_TERMS:
            raise InputError(f"The formula could make more than {MAX_TERMS:,} terms, the limit.")
        expanded = parser.get_terms(skeleton, context=context).root
    except InputError:
        raise
    except (FormulaicError, ValueError, TypeError, StopIteration, RecursionError):
        raise InputError(
            f"Cannot read the formula {text!r}. Check its brackets and operators."
        ) from None
    meanings = {stand_in: request for request, stand_in in stand_ins.items()}
    spelt = [[factor.expr for factor in term.factors] for term in expanded]
    terms = [tuple(meanings[name] for name in names if name in meanings) for names in spelt]
    return sorted(filter(None, terms), key=len), () in terms


def _most_terms(node: Any, others: int) -> float:
    """A bound on the number of terms that formulaic goes through to expand a syntax tree."""
    total = 0.0
    while hasattr(node, "args") and node.operator.symbol in "+-":  # a long sum is a deep tree
        node, *added = node.args
        total += sum(_most_terms(term, others) for term in added)
    if not hasattr(node, "args"):
        return total + 1
    if not node.args:
        return total + others
    left, right = _most_terms(node.args[0], others), _most_terms(node.args[1], others)
    if node.operator.symbol == "^":
        return total + math.pow(min(max(left, 2), MAX_TERMS), min(int(str(node.args[1])), 20))
    return total + left * right + (left + right if node.operator.symbol == "*" else 0)
