"""Hadoop's frames: a length of four bytes, and then protobuf messages, each behind a length of its own."""

import asyncio
from io import BytesIO

from google.protobuf import proto
from google.protobuf.message import DecodeError, Message

from clew.adapters.yarn.rpc.messages.schema import M
from clew.core.errors import ClewError


class ProtocolError(ClewError):
    """The peer does not speak Hadoop RPC, so its connection cannot go on."""


class Frame:
    def __init__(self, content: bytes) -> None:
        self._rest = BytesIO(content)

    def take(self, kind: type[M]) -> M:
        try:
            taken = proto.parse_length_prefixed(kind, self._rest)
        except (DecodeError, ValueError, OverflowError):
            taken = None
        if taken is None:
            raise ProtocolError(f"A frame lacks a well-formed {kind.__name__}. Use Hadoop's own client.")
        return taken


async def read_frame(reader: asyncio.StreamReader, most_bytes: int) -> Frame:
    size = int.from_bytes(await reader.readexactly(4))
    if size > most_bytes:
        raise ProtocolError(f"A frame is {size:,} bytes, and the limit is {most_bytes:,}. Send less in one call.")
    return Frame(await reader.readexactly(size))


def framed(*messages: Message) -> bytes:
    content = BytesIO()
    for each in messages:
        proto.serialize_length_prefixed(each, content)
    return content.tell().to_bytes(4) + content.getvalue()
