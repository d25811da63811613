"""Converts records to and from JSON and plain values. msgspec does the work, with hooks for resources and ids."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import msgspec

from clew.core.resources import DEFAULT_CONTAINER, Resource

T = TypeVar("T")
_STANDARD = DEFAULT_CONTAINER.as_dict()


def _encode_hook(value: object) -> object:
    if isinstance(value, Resource):
        return value.as_dict()
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be sent or stored")


def _decode_hook(kind: type, value: Any) -> Resource:
    if isinstance(value, Resource):
        return value
    try:
        return _resource(*value, *value.values())
    except (AttributeError, TypeError):
        raise TypeError("Expected an object of whole numbers") from None


@lru_cache(maxsize=4096, typed=True)
def _resource(*names_then_amounts: Any) -> Resource:
    """Cached, because a log repeats the same few sizes, and each need be validated only once."""
    half = len(names_then_amounts) // 2
    amounts = dict(zip(names_then_amounts[:half], names_then_amounts[half:], strict=True))
    return Resource.of(_STANDARD | msgspec.convert(amounts, dict[str, int]))


to_json = msgspec.json.Encoder(enc_hook=_encode_hook).encode


def to_json_unless(value: object, give_up: Callable[[], bool]) -> bytes | None:
    """Like `to_json`, but returns None as soon as `give_up` is true. It is called at each resource in the value."""

    def plain(part: object) -> object:
        if give_up():
            raise TimeoutError
        return _encode_hook(part)

    with suppress(TimeoutError):
        return msgspec.json.encode(value, enc_hook=plain)
    return None


def to_plain(value: object) -> Any:
    """The value as dicts, sequences and scalars. Bytes stay bytes."""
    return msgspec.to_builtins(value, enc_hook=_encode_hook, builtin_types=(bytes,))


def from_plain(value: object, kind: type[T], *, strict: bool = True) -> T:
    """With `strict` off, strings are converted to the numbers and booleans that fields need, as for a URL's query."""
    return msgspec.convert(value, kind, strict=strict, dec_hook=_decode_hook)


def from_json(data: bytes, kind: type[T]) -> T:
    return cast(T, _decoder(cast(Any, kind)).decode(data))


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_decode_hook)
