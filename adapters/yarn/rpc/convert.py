"""Converts ids and resources between Hadoop's messages and Clew's values. `*_text` gives an id in Clew's form."""

from collections.abc import Mapping

from clew.adapters.yarn.queues import JAVA_MAX_INT
from clew.adapters.yarn.resources import container_size, resource_from, yarn_name, yarn_units
from clew.adapters.yarn.rpc.messages import records
from clew.core import ids
from clew.core.resources import Resource


def application_id(text: str) -> records.ApplicationId:
    parsed = ids.ApplicationId(text)
    return records.ApplicationId(id=parsed.number, cluster_timestamp=parsed.cluster_timestamp)


def attempt_id(text: str) -> records.ApplicationAttemptId:
    parsed = ids.AttemptId(text)
    return records.ApplicationAttemptId(application_id=application_id(parsed.application_id), attempt_id=parsed.number)


def container_id(text: str) -> records.ContainerId:
    parsed = ids.ContainerId(text)
    return records.ContainerId(app_attempt_id=attempt_id(parsed.attempt_id), id=parsed.number)


def reservation_id(text: str) -> records.ReservationId:
    parsed = ids.ReservationId(text)
    return records.ReservationId(id=parsed.number, cluster_timestamp=parsed.cluster_timestamp)


def application_text(message: records.ApplicationId) -> str:
    return ids.ApplicationId.text(message.cluster_timestamp, message.id)


def attempt_text(message: records.ApplicationAttemptId) -> str:
    return ids.attempt_id(application_text(message.application_id), message.attempt_id)


def container_text(message: records.ContainerId) -> str:
    attempt, application = message.app_attempt_id, message.app_attempt_id.application_id
    epoch, sequence = divmod(message.id, 2**40)
    return ids.ContainerId.text(epoch, application.cluster_timestamp, application.id, attempt.attempt_id, sequence)


def reservation_text(message: records.ReservationId) -> str:
    """Empty if the message is unset."""
    return ids.ReservationId.text(message.cluster_timestamp, message.id) if message.ListFields() else ""


def resource(amounts: Resource) -> records.Resource:
    named = [records.ResourceInformation(key=yarn_name(name), value=count) for name, count in amounts.named]
    return records.Resource(
        memory=amounts.memory_mb, virtual_cores=min(amounts.vcores, JAVA_MAX_INT), resource_value_map=named
    )


def resource_of(message: records.Resource) -> Resource:
    memory_mb = message.memory if message.HasField("memory") else None
    vcores = message.virtual_cores if message.HasField("virtual_cores") else None
    return resource_from(memory_mb, vcores, {each.key: each.value for each in message.resource_value_map})


def size_of(message: records.Resource) -> Resource:
    """The size of a container that a master asks for."""
    return container_size(resource_of(message))


def resource_types(amounts: Mapping[str, int]) -> list[records.ResourceTypeInfo]:
    return [records.ResourceTypeInfo(name=yarn_name(name), units=yarn_units(name)) for name in amounts]
