"""Users' names and labels as text that no terminal, Markdown reader or browser will obey."""

import html
import re

# An underscore within a word, as in most column names, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would obey spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def html_text(text: str) -> str:
    """The text as HTML or SVG that shows just that. Neither allows control characters."""
    return html.escape(printable(text))


def escaped(text: str) -> str:
    """The text as Markdown that shows just that."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))
