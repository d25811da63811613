"""Builds and encodes long replies in steps, so that they do not block the server. Hadoop's calls have no paging."""

from collections.abc import Callable, Iterator, MutableSequence
from typing import TypeVar

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.frames import framed
from clew.core.values.steps import Steps

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_ITEMS_PER_STEP = 100
_LENGTH_DELIMITED = 2


def fill_in_steps(repeated: list[M], convert: Callable[[T], M], items: list[T]) -> Steps[None]:
    """Append one message to a repeated field in each step.

    This empties `items` as it goes, since freeing a long list at once would pause the server.
    """
    items.reverse()
    while items:
        repeated.append(convert(items.pop()))
        yield


def frame_in_steps(header: Message, reply: Message) -> Steps[list[bytes]]:
    """Return the pieces of one frame. Write them together, with no other frame between them."""
    pieces = []
    for piece in _pieces(reply):
        pieces.append(piece)
        yield
    size = sum(map(len, pieces))
    prefix = framed(header)[4:] + _varint(size)
    return [(len(prefix) + size).to_bytes(4) + prefix, *pieces]


def _pieces(message: Message) -> Iterator[bytes]:
    """Protobuf merges concatenated encodings of a message, so a long list can be encoded a slice at a time."""
    fields = message.ListFields()
    if not any(_is_long(value) for _, value in fields):
        yield message.SerializeToString()
        return
    for field, value in fields:
        if not _is_long(value):
            yield type(message)(**{field.name: value}).SerializeToString()
        elif isinstance(value, MutableSequence):
            for start in range(0, len(value), _ITEMS_PER_STEP):
                yield type(message)(**{field.name: value[start : start + _ITEMS_PER_STEP]}).SerializeToString()
        else:
            tag = _varint(field.number << 3 | _LENGTH_DELIMITED)
            yield from (tag + _varint(len(piece)) + piece for piece in _pieces(value))


def _is_long(value: object) -> bool:
    if isinstance(value, MutableSequence):
        return len(value) > _ITEMS_PER_STEP
    return isinstance(value, Message) and any(_is_long(each) for _, each in value.ListFields())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
