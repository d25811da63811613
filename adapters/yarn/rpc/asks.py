"""YARN's table of asks, as Clew's.

A master sends only the rows that changed. Each names a host, a rack or anywhere, and says how many containers it still
wants there. Clew's ask says how many were ever wanted, so the containers that the master knew of are added to that.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from clew.adapters.yarn.labels import parse_label_expression
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.messages.records import ResourceRequest
from clew.core.applications.asks import Demand
from clew.core.masters.commands import AskUpdate

ANYWHERE = "*"


class Rows(Struct):
    """Those that share a priority, a request id and a size."""

    places: dict[str, ResourceRequest] = {}
    count: int = 0


def revised(table: Mapping[str, Rows], sent: Iterable[ResourceRequest], told: Mapping[str, int]) -> dict[str, Rows]:
    """The kinds that changed. The table is left alone, since the cluster may refuse them."""
    changed: dict[str, Rows] = {}
    for row in sent:
        if (key := _key(row)) not in changed:
            old = table.get(key, Rows())
            changed[key] = Rows(dict(old.places), old.count)
        changed[key].places[row.resource_name] = row
        if row.resource_name == ANYWHERE:
            changed[key].count = told.get(key, 0) + max(row.num_containers, 0)
        elif row.num_containers <= 0:
            del changed[key].places[row.resource_name]
    return changed


def wanted(changed: Mapping[str, Rows]) -> tuple[AskUpdate, ...]:
    """Rows for hosts and racks ask for nothing without one for anywhere."""
    return tuple(AskUpdate(key, _demand(rows), rows.count) for key, rows in changed.items() if ANYWHERE in rows.places)


def request_id(key: str) -> int:
    """Grants must carry the master's request id, after a restart too, so it is part of the ask's key."""
    number = key.rpartition(" for request ")[2]
    return int(number) if number.removeprefix("-").isdecimal() and len(number) <= 19 else -1


def _key(row: ResourceRequest) -> str:
    size = convert.size_of(row.capability)
    amounts = ", ".join(f"{count} {name}" for name, count in size.as_dict().items())
    return f"{amounts} at priority {row.priority.priority} for request {row.allocation_request_id}"


def _demand(rows: Rows) -> Demand:
    anywhere = rows.places[ANYWHERE]
    named = {name: row for name, row in sorted(rows.places.items()) if name != ANYWHERE}
    hosts = tuple(name for name in named if not name.startswith("/"))
    racks = tuple(name for name, row in named.items() if name.startswith("/") and row.relax_locality)
    return Demand(
        resource=convert.size_of(anywhere.capability),
        priority=anywhere.priority.priority,
        labels=parse_label_expression(anywhere.node_label_expression),
        hosts=hosts,
        racks=racks,
        # The row that cancels a confined ask comes with those that take away its hosts.
        relax_locality=anywhere.relax_locality or anywhere.num_containers <= 0,
    )
