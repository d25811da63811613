"""Converts YARN's table of resource requests into Clew's asks.

A master sends only the rows that changed. Each row names a host, a rack or `*` (anywhere), and says how many more
containers the master wants there. Clew's ask has a cumulative count, including containers already granted, so the
grants that the master knows of are added to the row's count.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from clew.adapters.yarn.labels import parse_label_expression
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.messages.records import ResourceRequest
from clew.core.applications.asks import Demand
from clew.core.masters.commands import AskUpdate

ANYWHERE = "*"


class AskRows(Struct):
    """The rows that make up one ask: those with the same priority, request id and size."""

    by_location: dict[str, ResourceRequest] = {}
    count: int = 0
    """Cumulative, as in Clew's ask."""


def changed_rows(
    table: Mapping[str, AskRows], sent: Iterable[ResourceRequest], known_grants: Mapping[str, int]
) -> dict[str, AskRows]:
    """Return the new rows of each ask that changed. `table` is left as it is, since the change may be refused."""
    changed: dict[str, AskRows] = {}
    for row in sent:
        if (key := _key(row)) not in changed:
            old = table.get(key, AskRows())
            changed[key] = AskRows(dict(old.by_location), old.count)
        changed[key].by_location[row.resource_name] = row
        if row.resource_name == ANYWHERE:
            changed[key].count = known_grants.get(key, 0) + max(row.num_containers, 0)
        elif row.num_containers <= 0:
            del changed[key].by_location[row.resource_name]
    return changed


def as_clew_asks(changed: Mapping[str, AskRows]) -> tuple[AskUpdate, ...]:
    """As on YARN, rows for hosts and racks have no effect without a row for `*`."""
    return tuple(
        AskUpdate(key, _demand(rows), rows.count) for key, rows in changed.items() if ANYWHERE in rows.by_location
    )


def request_id(key: str) -> int:
    """Read the master's request id from an ask's key. It is kept there so that grants carry it even after a restart."""
    number = key.rpartition(" for request ")[2]
    return int(number) if number.removeprefix("-").isdecimal() and len(number) <= 19 else -1


def _key(row: ResourceRequest) -> str:
    size = convert.size_of(row.capability)
    amounts = ", ".join(f"{count} {name}" for name, count in size.as_dict().items())
    return f"{amounts} at priority {row.priority.priority} for request {row.allocation_request_id}"


def _demand(rows: AskRows) -> Demand:
    anywhere = rows.by_location[ANYWHERE]
    named = {name: row for name, row in sorted(rows.by_location.items()) if name != ANYWHERE}
    hosts = tuple(name for name in named if not name.startswith("/"))
    racks = tuple(name for name, row in named.items() if name.startswith("/") and row.relax_locality)
    return Demand(
        resource=convert.size_of(anywhere.capability),
        priority=anywhere.priority.priority,
        labels=parse_label_expression(anywhere.node_label_expression),
        hosts=hosts,
        racks=racks,
        # When a strict ask is cancelled, its host rows are removed too, and an ask with no hosts cannot be strict.
        relax_locality=anywhere.relax_locality or anywhere.num_containers <= 0,
    )
