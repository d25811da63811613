"""Hadoop's Writable encoding of integers and strings, in which its older formats are written."""

from io import BytesIO

_VINT_MARKER = 0x90
"""An integer above 127 is written as one byte, this minus the integer's size in bytes, followed by the integer."""


def encode_vint(number: int) -> bytes:
    """The number may not be negative."""
    size = (number.bit_length() + 7) // 8
    return bytes([number]) if number < 128 else bytes([_VINT_MARKER - size]) + number.to_bytes(size)


def encode_strings(*strings: bytes) -> bytes:
    return b"".join(encode_vint(len(string)) + string for string in strings)


class WritableReader:
    """Each method raises EOFError if the data is cut short or malformed."""

    def __init__(self, data: bytes) -> None:
        self._source, self._size = BytesIO(data), len(data)

    def vint(self) -> int:
        first = self._take(1)[0]
        return first if first < 128 else int.from_bytes(self._take(_VINT_MARKER - first))

    def string(self) -> bytes:
        return self._take(self.vint())

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= self._size - self._source.tell():
            raise EOFError
        return self._source.read(size)
