"""Protobuf messages, declared as typed classes so that mypy checks their use and nothing has to be generated."""

from enum import IntEnum
from types import UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar, Union, cast, dataclass_transform, get_args, get_origin
from typing import get_type_hints as type_hints

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from clew.core.errors import InvalidRequestError

M = TypeVar("M", bound=Message)

_Descriptor = descriptor_pb2.FieldDescriptorProto
Int32 = Annotated[int, _Descriptor.TYPE_INT32]
Int64 = Annotated[int, _Descriptor.TYPE_INT64]
UInt32 = Annotated[int, _Descriptor.TYPE_UINT32]
UInt64 = Annotated[int, _Descriptor.TYPE_UINT64]
SInt32 = Annotated[int, _Descriptor.TYPE_SINT32]

_SCALAR_TYPES = {
    str: _Descriptor.TYPE_STRING,
    bytes: _Descriptor.TYPE_BYTES,
    bool: _Descriptor.TYPE_BOOL,
    float: _Descriptor.TYPE_FLOAT,
}
_POOL = descriptor_pool.DescriptorPool()


class ProtoEnum(IntEnum):
    """An enumeration. Its fields are parsed as integers, since protobuf silently drops an unknown enum value."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InvalidRequestError(f"{value} is not a {cls.__name__} that Clew knows. Use Hadoop 3's client.")


class _Field(NamedTuple):
    number: int
    default: object


def field(number: int, unset: object = None) -> Any:
    """Declare a field by its number. `unset` is its default, if that is not zero or empty."""
    return _Field(number, unset)


@dataclass_transform(kw_only_default=True)
def message(declaration: type[M]) -> type[M]:
    """Replace a declaration with a real protobuf message class. A field that is given None stays unset."""
    name = declaration.__name__
    # Edition 2023 encodes every field that is set, even to zero, as Hadoop requires. It also rejects invalid UTF-8.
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
        wire.label = _Descriptor.LABEL_REPEATED
    if origin in (list, Union, UnionType):
        _describe(wire, arguments[0])
    elif origin is Annotated:
        wire.type = arguments[1]
    elif issubclass(hint, Message):
        wire.type, wire.type_name = _Descriptor.TYPE_MESSAGE, hint.__name__
    else:
        wire.type = _Descriptor.TYPE_INT32 if issubclass(hint, ProtoEnum) else _SCALAR_TYPES[hint]


@message
class Empty(Message):
    """Stands for any request or response of which Clew uses no field."""
