"""Text for the terminal: it always prints, and a file's name is never taken for a control code."""

import json
import math
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TextIO

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}
_BIDI = frozenset("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def say(text: str) -> None:
    """A message, on stderr."""
    _write(sys.stderr, text)


def show(text: str) -> None:
    """The result, on stdout."""
    _write(sys.stdout, text)


def show_json(obj: object) -> None:
    """One line of strict JSON: NaN and the infinities become null."""
    show(json.dumps(_finite(obj), allow_nan=False))


def printable(name: object) -> str:
    """`name` on one line, with control characters and undecodable bytes spelled out."""
    text = str(name)
    return text if text.isprintable() else "".join(map(_escape, text))


def table(rows: Sequence[Sequence[str]]) -> str:
    """Left-aligned columns. Every cell is made printable."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip_longest(*cells, fillvalue="")]
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=False)
        ).rstrip()
        for row in cells
    )


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # the descriptor was closed at start-up
        return
    encoding = stream.encoding or "ascii"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


def _escape(character: str) -> str:
    if character not in _BIDI and unicodedata.category(character) not in _UNPRINTABLE:
        return character
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # how Python carries a byte that did not decode
        return f"\\x{code - 0xDC00:02x}"
    return _NAMED.get(character, f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def _finite(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
