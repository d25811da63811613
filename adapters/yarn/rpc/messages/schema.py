"""Protobuf messages, declared as typed classes so that mypy checks their use and nothing has to be generated."""

from enum import IntEnum
from types import UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar, cast, dataclass_transform, get_args, get_origin
from typing import get_type_hints as type_hints

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from clew.core.errors import InvalidRequestError

M = TypeVar("M", bound=Message)

_Wire = descriptor_pb2.FieldDescriptorProto
Int32 = Annotated[int, _Wire.TYPE_INT32]
Int64 = Annotated[int, _Wire.TYPE_INT64]
UInt32 = Annotated[int, _Wire.TYPE_UINT32]
UInt64 = Annotated[int, _Wire.TYPE_UINT64]
SInt32 = Annotated[int, _Wire.TYPE_SINT32]

_PLAIN = {str: _Wire.TYPE_STRING, bytes: _Wire.TYPE_BYTES, bool: _Wire.TYPE_BOOL, float: _Wire.TYPE_FLOAT}
_POOL = descriptor_pool.DescriptorPool()


class Choice(IntEnum):
    """An enumeration. Its fields are read as plain numbers, since protobuf would silently drop one it did not know."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InvalidRequestError(f"{value} is not a {cls.__name__} that Clew knows. Use Hadoop 3's client.")


class _Field(NamedTuple):
    number: int
    default: object


def field(number: int, unset: object = None) -> Any:
    """`unset` is what the field reads as when it was not sent, if that is not zero or empty."""
    return _Field(number, unset)


@dataclass_transform(kw_only_default=True)
def message(declaration: type[M]) -> type[M]:
    """Replace a declaration with the protobuf library's own class for it. A field given None is left out."""
    name = declaration.__name__
    # This edition writes every field that is set, zero or not, as Hadoop needs, and refuses text that is not UTF-8.
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="editions", edition=descriptor_pb2.EDITION_2023)
    described = file.message_type.add(name=name)
    for attribute, hint in type_hints(declaration, localns={name: declaration}, include_extras=True).items():
        if isinstance(declared := vars(declaration).get(attribute), _Field):
            wire = described.field.add(name=attribute, number=declared.number)
            if declared.default is not None:
                wire.default_value = str(declared.default).lower() if hint is bool else str(declared.default)
            _describe(wire, hint)
    file.dependency.extend({wire.type_name for wire in described.field} - {"", name})
    _POOL.Add(file)
    made = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
    return cast(type[M], made)


def _describe(wire: descriptor_pb2.FieldDescriptorProto, hint: Any) -> None:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is list:
        wire.label = _Wire.LABEL_REPEATED
    if origin in (list, UnionType):
        _describe(wire, arguments[0])
    elif origin is Annotated:
        wire.type = arguments[1]
    elif issubclass(hint, Message):
        wire.type, wire.type_name = _Wire.TYPE_MESSAGE, hint.__name__
    else:
        wire.type = _Wire.TYPE_INT32 if issubclass(hint, Choice) else _PLAIN[hint]


@message
class Empty(Message):
    """Any request or reply of which Clew uses no field."""
