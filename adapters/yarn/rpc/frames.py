"""Hadoop RPC's framing: a four-byte length, followed by protobuf messages that are each prefixed with their length."""

import asyncio
from io import BytesIO

from google.protobuf import proto
from google.protobuf.message import DecodeError, Message

from clew.adapters.yarn.rpc.messages.schema import M
from clew.core.errors import ClewError


class ProtocolError(ClewError):
    """The peer broke Hadoop RPC's protocol, so the connection must be closed."""


class Frame:
    def __init__(self, content: bytes) -> None:
        self._rest = BytesIO(content)

    def take(self, kind: type[M]) -> M:
        """Parse the frame's next message."""
        try:
            parsed = proto.parse_length_prefixed(kind, self._rest)
        except (DecodeError, ValueError, OverflowError):
            parsed = None
        if parsed is None:
            raise ProtocolError(f"A frame lacks a well-formed {kind.__name__}. Use Hadoop's own client.")
        return parsed


async def read_frame(reader: asyncio.StreamReader, max_bytes: int) -> Frame:
    size = int.from_bytes(await reader.readexactly(4))
    if size > max_bytes:
        raise ProtocolError(f"A frame is {size:,} bytes, and the limit is {max_bytes:,}. Send less in one call.")
    return Frame(await reader.readexactly(size))


def framed(*messages: Message) -> bytes:
    content = BytesIO()
    for each in messages:
        proto.serialize_length_prefixed(each, content)
    return content.tell().to_bytes(4) + content.getvalue()
