"""Ids and resources, between Hadoop's messages and Clew's own forms."""

from collections.abc import Mapping

from clew.adapters.yarn.capacity import CLEW_NAMES, YARN_NAMES
from clew.adapters.yarn.rpc.messages import records
from clew.core import ids
from clew.core.resources import DEFAULT_CONTAINER, MEMORY, VCORES, Resource

MAX_INT = 2**31 - 1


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


def application_text(given: records.ApplicationId) -> str:
    return ids.ApplicationId.text(given.cluster_timestamp, given.id)


def attempt_text(given: records.ApplicationAttemptId) -> str:
    return ids.attempt_id(application_text(given.application_id), given.attempt_id)


def container_text(given: records.ContainerId) -> str:
    attempt, application = given.app_attempt_id, given.app_attempt_id.application_id
    epoch, sequence = divmod(given.id, 2**40)
    return ids.ContainerId.text(epoch, application.cluster_timestamp, application.id, attempt.attempt_id, sequence)


def reservation_text(given: records.ReservationId) -> str:
    """Empty if none was sent."""
    return ids.ReservationId.text(given.cluster_timestamp, given.id) if given.ListFields() else ""


def resource(amounts: Resource) -> records.Resource:
    named = [records.ResourceInformation(key=YARN_NAMES.get(name, name), value=count) for name, count in amounts.named]
    return records.Resource(
        memory=amounts.memory_mb, virtual_cores=min(amounts.vcores, MAX_INT), resource_value_map=named
    )


def amounts_of(given: records.Resource) -> Resource:
    named = {CLEW_NAMES.get(each.key, each.key): each.value for each in given.resource_value_map}
    return Resource.of(named | {MEMORY: given.memory, VCORES: given.virtual_cores})


def size_of(given: records.Resource) -> Resource:
    """Of a container. To YARN's clients, no memory means the least that is usual."""
    amounts = amounts_of(given)
    return amounts if amounts.memory_mb else amounts + Resource(DEFAULT_CONTAINER.memory_mb, 0)


def resource_types(amounts: Mapping[str, int]) -> list[records.ResourceTypeInfo]:
    return [
        records.ResourceTypeInfo(name=YARN_NAMES.get(name, name), units="Mi" if name == MEMORY else "")
        for name in amounts
    ]


def labels_of(expression: str) -> tuple[str, ...]:
    return tuple(label for part in expression.split("&&") if (label := part.strip()))
