"""The one grammar of formulas, of arithmetic on columns, and of rules.

Text becomes a `Tree` and is never executed. The grammar is wider than any of the three languages,
so that each can refuse in its own words what it has no meaning for.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, cast

from fitcore.errors import InputError
from fitcore.form.clock import loading

MAX_DEPTH = 50
"""How deep text may nest. A long sum or product is flat, so this bounds any walk's recursion."""

BARE_NAME = r"[^\W\d][\w.]*"
"""As in R, a name may hold dots."""
NAME = rf"{BARE_NAME}(?:\[[^\[\]]*\])?"
"""A column, or a feature such as `region[north west]`."""
QUOTED_NAME = r"`(?:[^`]|``)*`"
STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
NUMBER = rf"(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_GRAMMAR = rf"""
?expression: comparison
?terms: sum | sum "|" sum -> bar
rule: sum ((COMPARE | EQUALS) sum)*

?comparison: sum (COMPARE sum)*
?sum: product (ADD product)*
?product: signed (MULTIPLY signed)*
?signed: interaction | ADD signed -> sign
?interaction: power (":" power)*
?power: atom (_POWER exponent)?
?exponent: power | ADD exponent -> sign
?atom: NUMBER -> number
    | STRING -> string
    | NAME -> name
    | QUOTED -> quoted
    | "." -> dot
    | "(" comparison ")" -> group
    | "(" comparison "," _arguments? ")" -> tuple
    | "[" _arguments? "]" -> list
    | (NAME | QUOTED) "(" _arguments? ")" -> call
_arguments: argument ("," argument)* ","?
?argument: comparison | NAME EQUALS comparison -> keyword

_POWER.2: /\*\*|\^/
COMPARE.2: /[<>=!]=|=[<>]|[<>≤≥]/
EQUALS: "="
ADD: /[-+−]/
MULTIPLY: /[*×\/%]/
NUMBER.2: /{NUMBER}/
STRING: /{STRING}/
NAME: /{NAME}/
QUOTED: /{QUOTED_NAME}/
%ignore /\s+/
"""
_WORD = re.compile(f"({NUMBER}|{NAME})")
_SHORT_AND_UNQUOTED = re.compile("[^`'\"]{1,200}")
_PLAIN_SYMBOLS = {"≤": "<=", "≥": ">=", "=": "==", "−": "-", "×": "*"}
_CHAINS = ("rule", "comparison", "sum", "product")
_BRACKETS = ("group", "tuple", "list", "call")
_RIGHT_RECURSIVE = ("sign", "power")
_LOOSEST_FIRST = ("comparison", "sum", "product", "sign", "interaction", "power")


class Tree(NamedTuple):
    """A piece of parsed text. `kind` is the name of the grammar's rule.

    `text` is a leaf's value, a sign, or the name of a function or keyword. A chain such as
    `a + b - c` is one tree, with an operator between each two of its `parts`.
    """

    kind: str
    text: str = ""
    parts: tuple["Tree", ...] = ()
    operators: tuple[str, ...] = ()
    depth: int = 0

    def links(self) -> Iterator[tuple[str, "Tree"]]:
        """Each part of a chain but the first, with the operator before it."""
        return zip(self.operators, self.parts[1:], strict=True)

    def walk(self) -> Iterator["Tree"]:
        """The tree and all below it, in the order of the text."""
        ahead = [self]
        while ahead:
            yield (tree := ahead.pop())
            ahead += reversed(tree.parts)

    def ungrouped(self) -> "Tree":
        """The tree without the parentheses around it."""
        return self.parts[0].ungrouped() if self.kind == "group" else self

    def number(self) -> int | float:
        """The value of a number, which is whole if it was written so."""
        if not math.isfinite(value := float(self.text)):
            raise InputError(f"The number {self.text:.30} is too large.")
        digits = self.text.replace("_", "")
        return int(digits.lstrip("0") or "0") if digits.isdigit() else value


class GrammarError(InputError):
    """The text breaks the grammar at the token `found`, which is empty at the end."""

    def __init__(self, message: str, found: str = "") -> None:
        super().__init__(message)
        self.found = found


def parse(text: str, start: Literal["expression", "terms", "rule"]) -> Tree:
    """The tree of an expression, of a formula's right side, or of a rule.

    Rules that a program writes by the thousand differ only in their names and numbers, so each
    shape is parsed once.
    """
    if not _SHORT_AND_UNQUOTED.fullmatch(text):
        return _parsed(text, start)
    pieces = _WORD.split(text)
    words = pieces[1::2]
    pieces[1::2] = [" 0 " if word[0] in ".0123456789" else " x " for word in words]
    try:
        return _filled(_parsed_shape("".join(pieces), start), iter(words))
    except GrammarError:  # its message must quote the text itself
        return _parsed(text, start)


def _filled(shape: Tree, words: Iterator[str]) -> Tree:
    kind, text, parts, operators, depth = shape
    text = next(words) if text in ("0", "x") else text
    return Tree(kind, text, parts and tuple([_filled(p, words) for p in parts]), operators, depth)


def _parsed(text: str, start: str) -> Tree:
    parser = _parser()
    from lark import UnexpectedCharacters, UnexpectedToken

    try:
        return cast(Tree, parser.parse(text, start))
    except UnexpectedCharacters as error:
        found, wanted = error.char, "a name, a number or an operator"
    except UnexpectedToken as error:
        found, wanted = str(error.token), _wanted(error.accepts)
    if found == "`":
        raise GrammarError("A backtick is not closed.", found)
    shown = repr(found[:60]) if found else "the end"
    raise GrammarError(f"Expected {wanted}, but found {shown}.", found)


_parsed_shape = lru_cache(_parsed)


def _wanted(tokens: set[str]) -> str:
    meanings = {
        "NAME": "a name or a number",
        "RPAR": "a closing parenthesis",
        "RSQB": "a closing bracket",
    }
    return next((meanings[token] for token in meanings if token in tokens), "an operator")


@cache
def _parser() -> Any:
    """Built at the first use, since a fit on arrays or on a column's name needs none."""
    with loading():
        from lark import Lark

        builders = (
            dict.fromkeys(("number", "name", "quoted", "string"), _leaf)
            | dict.fromkeys(("call", "keyword", "sign"), _headed)
            | dict.fromkeys(_CHAINS, _chain)
            | dict.fromkeys(("bar", "interaction", "power", "dot", "group", "tuple", "list"), _node)
        )
        # Lark calls these as it reduces, so no tree of its own is built or walked.
        callbacks: Any = SimpleNamespace(**{k: partial(build, k) for k, build in builders.items()})
        starts = ["expression", "terms", "rule"]
        return Lark(_GRAMMAR, start=starts, parser="lalr", lexer="basic", transformer=callbacks)


def _leaf(kind: str, children: Sequence[Any]) -> Tree:
    return Tree(kind, _meaning(children[0]))


def _headed(kind: str, children: Sequence[Any]) -> Tree:
    parts = [child for child in children if isinstance(child, Tree)]
    return _node(kind, parts, _meaning(children[0]))


def _chain(kind: str, children: Sequence[Any]) -> Tree:
    return _node(kind, children[::2], operators=tuple(map(_meaning, children[1::2])))


def _node(kind: str, parts: Sequence[Any], text: str = "", operators: tuple[str, ...] = ()) -> Tree:
    nests = kind in _BRACKETS or (kind in _RIGHT_RECURSIVE and parts[-1].kind in _RIGHT_RECURSIVE)
    depth = max([part.depth for part in parts], default=0) + nests
    if depth > MAX_DEPTH:
        raise InputError(
            f"The text is nested too deeply. It may nest {MAX_DEPTH} brackets, signs or powers."
        )
    return Tree(kind, text, tuple(parts), operators, depth)


def _meaning(token: Any) -> str:
    text = str(token)
    if token.type == "QUOTED":
        return text[1:-1].replace("``", "`")
    if token.type == "STRING":
        return re.sub(r"""\\(['"\\])""", r"\1", text[1:-1])
    return _PLAIN_SYMBOLS.get(text, text)


def spell(tree: Tree) -> str:
    """The one spelling of a tree, with no needless parentheses.

    Features are named by it and saved models hold it, so it must never change.
    """
    match tree := tree.ungrouped():
        case Tree("number"):
            return repr(tree.number())
        case Tree("string", text):
            return repr(text)
        case Tree("name" | "quoted", name):
            return _quote(name)
        case Tree("keyword", name, [value]):
            return f"{name}={spell(value)}"
        case Tree("sign", sign, [operand]):
            return sign + _operand(operand, tree, ties=True)
        case Tree("power", _, [base, exponent]):
            return f"{_operand(base, tree)}**{_operand(exponent, tree, ties=True)}"
        case Tree("call", name, parts):
            return f"{_quote(name)}({', '.join(map(spell, parts))})"
        case Tree("list", _, parts):
            return f"[{', '.join(map(spell, parts))}]"
        case Tree("tuple", _, parts):
            return f"({', '.join(map(spell, parts))}{',' * (len(parts) == 1)})"
        case Tree("interaction", _, parts):
            return ":".join(_operand(part, tree) for part in parts)
        case Tree("dot"):
            return "."
    first = _operand(tree.parts[0], tree, ties=tree.kind != "comparison")
    return first + "".join([f" {symbol} {_operand(part, tree)}" for symbol, part in tree.links()])


def _operand(part: Tree, whole: Tree, *, ties: bool = False) -> str:
    """In parentheses if it binds less tightly than the whole, or as tightly without `ties`."""
    looser = _LOOSEST_FIRST[: _LOOSEST_FIRST.index(whole.kind) + (not ties)]
    return f"({spell(part)})" if part.ungrouped().kind in looser else spell(part)


def _quote(name: str) -> str:
    return name if re.fullmatch(BARE_NAME, name) else "`" + name.replace("`", "``") + "`"
