"""Users' names and labels as text that no terminal or Markdown reader will obey."""

import re

# An underscore within a word, as in most column names, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def escaped(text: str) -> str:
    """The text as Markdown that shows just that."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))
