"""The parts of YARN's JSON that many routes share."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from clew.adapters.yarn.resources import resource_from, yarn_name, yarn_units
from clew.core.resources import Resource

T = TypeVar("T")
Json = dict[str, Any]


def as_list(items: list[T] | T) -> list[T]:
    """Wherever YARN takes a list, it also takes one item alone."""
    return items if isinstance(items, list) else [items]


def key_if_any(key: str, items: Sequence[object]) -> Json:
    """An empty list loses its key."""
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


def usages(**amounts: Resource) -> Json:
    """YARN reports by label. Here all is under the empty one."""
    return {"resourceUsagesByPartition": [{"partitionName": "", **{key: resource(amounts[key]) for key in amounts}}]}


def address(host: str | None) -> str:
    """Clients split these at the colon. An agent listens on no port, hence the 0."""
    return f"{host}:0" if host else ""


class _EntryJson(Struct, Generic[T]):
    key: str
    value: T


class MapJson(Struct, Generic[T], forbid_unknown_fields=True):
    """Unknown fields are refused, or else a plain JSON object would pass for an empty map."""

    entry: list[_EntryJson[T]] | _EntryJson[T] = []

    def as_dict(self) -> dict[str, T]:
        pairs: list[_EntryJson[T]] = as_list(self.entry)
        return {each.key: each.value for each in pairs}


class _Amount(Struct):
    name: str
    value: int


class _Amounts(Struct, rename="camel"):
    resource_information: list[_Amount] | _Amount = []


class ResourceJson(Struct, rename="camel"):
    memory: int | None = None
    v_cores: int | None = None
    resource_informations: _Amounts = field(default_factory=_Amounts)

    def as_resource(self) -> Resource:
        amounts: list[_Amount] = as_list(self.resource_informations.resource_information)
        return resource_from(self.memory, self.v_cores, {each.name: each.value for each in amounts})
