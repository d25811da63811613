"""Converts file names to valid Unicode and back, so that JSON can carry a name that is not UTF-8.

Each byte that is not part of a UTF-8 character becomes the private-use character U+EF00 plus the byte. A name that
already has such a character is escaped byte by byte, so the conversion loses nothing. All other names stay as they are.
"""

import re

_FIRST_ESCAPE = 0xEF00
_NEEDS_ESCAPE = re.compile("[\udc80-\udcff\uef80-\uefff]")
_ESCAPE = re.compile("[\uef80-\uefff]")


def to_text(name: str) -> str:
    """`name` is as `os` gives it, with a surrogate for each undecodable byte."""
    return _NEEDS_ESCAPE.sub(
        lambda match: "".join(chr(_FIRST_ESCAPE + byte) for byte in match[0].encode(errors="surrogateescape")), name
    )


def from_text(text: str) -> str:
    """The name to give to `os`. An escape never stands for an ASCII character, so none becomes a slash or a dot."""
    raw = _ESCAPE.sub(lambda match: chr(0xDC00 + ord(match[0]) - _FIRST_ESCAPE), text)
    return raw.encode(errors="surrogateescape").decode(errors="surrogateescape")
