"""Users' names and labels as text that no terminal, Markdown reader or LaTeX will obey."""

import re
from unicodedata import name

# An underscore within a word, as in most column names, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
# The end of the row before would take the first as its own, and the others would be ligatures.
_JOINS = re.compile(r"^\s*[\[*]|-(?=-)|'(?=')|[!?](?=`)|`(?=`)")
_SYMBOLS = {
    **{letter: name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΥΦΨΩ"},
    "λ": "lambda",
    "Λ": "Lambda",
    "×": "times",
    "∞": "infty",
    "≤": "leq",
    "≥": "geq",
    "≠": "neq",
    "≈": "approx",
}
_LATEX = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    **{letter: f"$\\{command}$" for letter, command in _SYMBOLS.items()},
    "−": "$-$",
    "¹": "$^1$",
    "²": "$^2$",
}


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def escaped(text: str) -> str:
    """The text as Markdown that shows just that."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def latex_escaped(text: str) -> str:
    """The text as LaTeX that shows just that, in any font encoding."""
    text = "".join(_LATEX.get(letter, letter) for letter in printable(text))
    return _JOINS.sub(r"{\g<0>}", text)
