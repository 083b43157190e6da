"""The text of a table: bytes in UTF-8, or the path of a large file that is best left unread."""

import codecs
import io
from pathlib import Path
from typing import TypeAlias

from fitcore.errors import InputError

Text: TypeAlias = bytes | Path

LARGE_BYTES = 1 << 22
"""From this size on, Polars' faster parser repays the time that it takes to import."""


def is_large(text: Text) -> bool:
    """Whether a text is worth parsing with Polars."""
    return (text.stat().st_size if isinstance(text, Path) else len(text)) >= LARGE_BYTES


def is_utf8(content: bytes) -> bool:
    """Whether these bytes are text in UTF-8."""
    valid = content.isascii() or content.decode(errors="replace").encode() == content
    return valid and b"\0" not in content[:4]  # UTF-16 of plain letters is valid UTF-8 too


def as_utf8(text: Text, name: str, encoding: str | None = None) -> bytes:
    """All of a text, in UTF-8 without a byte-order mark."""
    content = text.read_bytes() if isinstance(text, Path) else text
    if encoding is None:
        if is_utf8(content):
            return content.removeprefix(codecs.BOM_UTF8)
        from charset_normalizer import from_bytes

        # Among all code pages, the few accents of a table are too little to go by.
        usual = ["utf_16", "utf_16_le", "utf_16_be", "cp1252"]
        match = from_bytes(content, cp_isolation=usual, threshold=1).best()
        encoding = match.encoding if match else "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {name} as text ({error}). Set encoding.") from None


def open_lines(text: Text) -> io.TextIOWrapper:
    """The lines of a text, read as they are asked for."""
    stream = text.open("rb") if isinstance(text, Path) else io.BytesIO(text)
    return io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="")
