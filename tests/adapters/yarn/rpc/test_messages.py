"""Clew's message definitions, against the descriptors in Hadoop's jars."""

import inspect
import re
import subprocess
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn, get_type_hints

import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.message import Message

from clew.adapters.yarn.rpc import messages
from clew.adapters.yarn.rpc.messages.schema import Empty, ProtoEnum
from clew.adapters.yarn.rpc.messages.security import ClewIdentifier
from clew.adapters.yarn.rpc.methods import MethodTable
from tests.adapters.yarn.rpc.cluster import java_command

Field = descriptor_pb2.FieldDescriptorProto
HOLDERS = """
    ipc.protobuf.RpcHeaderProtos ipc.protobuf.IpcConnectionContextProtos ipc.protobuf.ProtobufRpcEngine2Protos
    security.proto.SecurityProtos yarn.proto.YarnProtos yarn.proto.YarnServiceProtos yarn.proto.YarnSecurityTokenProtos
    yarn.proto.ApplicationClientProtocol yarn.proto.ApplicationMasterProtocol yarn.proto.ContainerManagementProtocol
"""


def declared(base):
    modules = [import_module(f"{messages.__name__}.{each.name}") for each in iter_modules(messages.__path__)]
    found = {each for module in modules for each in vars(module).values() if inspect.isclass(each)}
    return {each.__name__: each for each in found - {base, Field} if issubclass(each, base)}


def short(name):
    return name.rpartition(".")[2].removesuffix("Proto")


def described(kind):
    return descriptor_pb2.FileDescriptorProto.FromString(kind.DESCRIPTOR.file.serialized_pb).message_type[0]


class Hadoop:
    def __init__(self, files):
        outer = [each for file in files for each in file.message_type]
        self.messages = {short(each.name): each for top in outer for each in (top, *top.nested_type)}
        self.enums = {short(each.name): each for holder in (*files, *outer) for each in holder.enum_type}
        self.services = {each.name: each for file in files for each in file.service}

    def shape(self, field):
        """All that reaches the wire, or decides what an absent field means."""
        kind, default = field.type, field.default_value
        if kind == Field.TYPE_ENUM:
            numbers = {each.name: str(each.number) for each in self.enums[short(field.type_name)].value}
            kind, default = Field.TYPE_INT32, numbers.get(default, "")
        of = short(field.type_name) if kind == Field.TYPE_MESSAGE else None
        return field.number, kind, of, field.label == Field.LABEL_REPEATED, re.sub("^(0|false)$", "", default)

    def require_within(self, kind, name):
        theirs = {field.number: field for field in self.messages[name].field}
        ours = described(kind).field
        assert [self.shape(field) for field in ours] == [self.shape(theirs[field.number]) for field in ours], name
        required = {number for number, field in theirs.items() if field.label == Field.LABEL_REQUIRED}
        assert required <= {field.number for field in ours}, name


@pytest.fixture(scope="module")
def hadoop():
    command = java_command("Descriptors", *(f"org.apache.hadoop.{name}" for name in HOLDERS.split()))
    return Hadoop(descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file)


def test_each_field_has_hadoops_name_number_type_and_default(hadoop):
    ours = declared(Message)
    assert ours.keys() - hadoop.messages.keys() == {"Empty", "ClewIdentifier"}

    for name in ours.keys() & hadoop.messages.keys():
        hadoop.require_within(ours[name], name)
        names = {field.number: field.name.replace("_", "").lower() for field in hadoop.messages[name].field}
        for field in described(ours[name]).field:
            assert field.name.replace("_", "") == names[field.number], name


def test_each_choice_has_hadoops_number(hadoop):
    ours = declared(ProtoEnum)
    assert "YarnApplicationState" in ours

    for name, choice in ours.items():
        theirs = {each.number: each.name for each in hadoop.enums[name].value}
        for member in choice:
            assert f"_{theirs[member]}".endswith(f"_{member.name}"), name


def test_every_method_is_answered_and_takes_and_gives_what_hadoop_sends_and_expects(hadoop):
    for protocol, methods in MethodTable().served.items():
        theirs = {each.name: each for each in hadoop.services[short(protocol).replace("PB", "Service")].method}
        assert methods.keys() == theirs.keys()
        for name, method in methods.items():
            if method.request is not Empty:
                hadoop.require_within(method.request, short(theirs[name].input_type))
            if (response := get_type_hints(method.handler)["return"]) is not NoReturn:
                hadoop.require_within(response, short(theirs[name].output_type))


def test_clews_part_of_an_identifier_is_under_numbers_that_hadoop_does_not_use(hadoop):
    for name in ("AMRMTokenIdentifier", "NMTokenIdentifier", "YARNDelegationTokenIdentifier"):
        assert not {field.number for field in hadoop.messages[name].field} & set(
            ClewIdentifier.DESCRIPTOR.fields_by_number
        )
