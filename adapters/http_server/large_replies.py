"""JSON replies that may hold very long lists. They are encoded in time slices, and sent in pieces."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import asdict
from starlette.responses import Response, StreamingResponse

from clew.adapters.serialization import to_json
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.values.steps import Steps

_JSON = "application/json"
_ITEMS_PER_STEP = 100
_PIECE_BYTES = 2**19


async def json_response(
    service: Service, caller: Caller, value: object, headers: Mapping[str, str] | None = None
) -> Response:
    if not _is_long(value):
        return Response(to_json(value), headers=headers, media_type=_JSON)
    pieces = await service.slicer.run(_encode_in_steps(value), caller.user)
    length = {"Content-Length": str(sum(map(len, pieces)))}
    return StreamingResponse(_stream(pieces), headers={**(headers or {}), **length}, media_type=_JSON)


def _is_long(value: object) -> bool:
    """Whether the value is a long list, or has one in a field or under a key."""
    if type(value) is list:
        return len(value) > _ITEMS_PER_STEP
    if type(value) is dict:
        return any(map(_is_long, value.values()))
    if isinstance(value, Struct):
        for name in value.__struct_fields__:
            if type(field := getattr(value, name)) is list and len(field) > _ITEMS_PER_STEP:
                return True
    return False


def _encode_in_steps(value: object) -> Steps[list[bytearray]]:
    pieces = [bytearray()]
    for fragment in _fragments(value):
        if len(pieces[-1]) >= _PIECE_BYTES:
            pieces.append(bytearray())
        pieces[-1] += fragment
        yield
    return pieces


def _fragments(value: object) -> Iterator[bytes]:
    if isinstance(value, list) and _is_long(value):
        for start in range(0, len(value), _ITEMS_PER_STEP):
            yield (b"," if start else b"[") + to_json(value[start : start + _ITEMS_PER_STEP])[1:-1]
        yield b"]"
    elif isinstance(value, Struct | dict) and _is_long(value):
        for number, (name, field) in enumerate((asdict(value) if isinstance(value, Struct) else value).items()):
            yield (b"," if number else b"{") + to_json(name) + b":"
            yield from _fragments(field)
        yield b"}"
    else:
        yield to_json(value)


async def _stream(pieces: list[bytearray]) -> AsyncIterator[bytes]:
    """Each piece is freed once it is written."""
    pieces.reverse()
    while pieces:
        yield bytes(pieces.pop())
        await asyncio.sleep(0)
