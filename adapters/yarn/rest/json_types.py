"""The pieces of YARN's JSON that many routes share: lists, maps, resources and addresses."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from clew.adapters.yarn.resources import resource_from, yarn_name, yarn_units
from clew.core.resources import Resource

T = TypeVar("T")
Json = dict[str, Any]


def as_list(items: list[T] | T) -> list[T]:
    """Wherever YARN accepts a list, it also accepts a single item."""
    return items if isinstance(items, list) else [items]


def key_if_any(key: str, items: Sequence[object]) -> Json:
    """YARN omits the key of an empty list."""
    return {key: items} if items else {}


def entries(mapping: Mapping[str, object]) -> Json:
    return {"entry": [{"key": key, "value": value} for key, value in mapping.items()]}


def by_yarn_name(amounts: Mapping[str, int]) -> dict[str, int]:
    return {yarn_name(name): amount for name, amount in amounts.items()}


def resource(amount: Resource) -> Json:
    types = [
        {"name": yarn_name(name), "value": value, "units": yarn_units(name), "resourceType": "COUNTABLE"}
        for name, value in amount.as_dict().items()
    ]
    return {"memory": amount.memory_mb, "vCores": amount.vcores, "resourceInformations": {"resourceInformation": types}}


def usage_by_partition(**amounts: Resource) -> Json:
    """YARN reports usage for each partition (node label). Clew reports all of it under the default partition."""
    return {"resourceUsagesByPartition": [{"partitionName": "", **{key: resource(amounts[key]) for key in amounts}}]}


def address(host: str | None) -> str:
    """Clients expect `host:port`. An agent listens on no port, so the port is 0."""
    return f"{host}:0" if host else ""


class _EntryJson(Struct, Generic[T]):
    key: str
    value: T


class MapJson(Struct, Generic[T], forbid_unknown_fields=True):
    """A map, which YARN writes as a list of entries.

    Unknown fields are refused. Otherwise an ordinary JSON object would be read as an empty map.
    """

    entry: list[_EntryJson[T]] | _EntryJson[T] = []

    def as_dict(self) -> dict[str, T]:
        pairs: list[_EntryJson[T]] = as_list(self.entry)
        return {each.key: each.value for each in pairs}


class _AmountJson(Struct):
    name: str
    value: int


class _AmountsJson(Struct, rename="camel"):
    resource_information: list[_AmountJson] | _AmountJson = []


class ResourceJson(Struct, rename="camel"):
    memory: int | None = None
    v_cores: int | None = None
    resource_informations: _AmountsJson = field(default_factory=_AmountsJson)

    def as_resource(self) -> Resource:
        amounts: list[_AmountJson] = as_list(self.resource_informations.resource_information)
        return resource_from(self.memory, self.v_cores, {each.name: each.value for each in amounts})
