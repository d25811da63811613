"""Replies that may hold very long lists. Hadoop's calls have no paging, so they are built and encoded in steps."""

from collections.abc import Callable, Iterator, MutableSequence
from typing import TypeVar

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.frames import framed
from clew.core.values.steps import Steps

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_ITEMS_AT_ONCE = 100
_LENGTH_DELIMITED = 2


def filled(repeated: list[M], convert: Callable[[T], M], items: list[T]) -> Steps[None]:
    """Add one message to a repeated field in each step. It empties `items`, so that they are not all freed at once."""
    items.reverse()
    while items:
        repeated.append(convert(items.pop()))
        yield


def framed_in_steps(header: Message, reply: Message) -> Steps[list[bytes]]:
    """The pieces of one frame, which must be written with nothing between them."""
    pieces = []
    for piece in _pieces(reply):
        pieces.append(piece)
        yield
    size = sum(map(len, pieces))
    opening = framed(header)[4:] + _varint(size)
    return [(len(opening) + size).to_bytes(4) + opening, *pieces]


def _pieces(message: Message) -> Iterator[bytes]:
    """Protobuf merges encodings that follow each other, so a long list can be encoded a part at a time."""
    fields = message.ListFields()
    if not any(_is_long(value) for _, value in fields):
        yield message.SerializeToString()
        return
    for field, value in fields:
        if not _is_long(value):
            yield type(message)(**{field.name: value}).SerializeToString()
        elif isinstance(value, MutableSequence):
            for start in range(0, len(value), _ITEMS_AT_ONCE):
                yield type(message)(**{field.name: value[start : start + _ITEMS_AT_ONCE]}).SerializeToString()
        else:
            tag = _varint(field.number << 3 | _LENGTH_DELIMITED)
            yield from (tag + _varint(len(piece)) + piece for piece in _pieces(value))


def _is_long(value: object) -> bool:
    if isinstance(value, MutableSequence):
        return len(value) > _ITEMS_AT_ONCE
    return isinstance(value, Message) and any(_is_long(each) for _, each in value.ListFields())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
