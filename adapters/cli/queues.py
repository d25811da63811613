"""`clew queue`."""

from pathlib import Path
from typing import Annotated

from msgspec import Struct
from typer import Argument, Option, Typer

from clew.adapters.api_contract.history import WaitingPeak
from clew.adapters.cli.options import At, Json, Log, Server, Since, Until, queries
from clew.adapters.cli.output import (
    Columns,
    local_time,
    safe,
    show_json,
    show_list,
    show_message,
    show_record,
    show_table,
)
from clew.adapters.client.client import Client
from clew.core.queues.config import ROOT, QueueSettings, SharingConfig
from clew.core.queues.config_diff import describe_bound, describe_changes
from clew.core.queues.lifecycle import QueueState
from clew.core.queues.reports import QueueAcls, QueueInfo
from clew.core.queues.state import QueueTree
from clew.core.resources import MEMORY, VCORES, ZERO, format_amount
from clew.core.values.units import format_duration

group = Typer()

File = Annotated[Path, Argument(help="TOML, fair-scheduler.xml or capacity-scheduler.xml.", show_default=False)]
Name = Annotated[str, Argument(metavar="QUEUE", help="A queue's name or path.", show_default=False)]

_COLUMNS: Columns[QueueInfo] = {
    "name": lambda queue: queue.name,
    "state": lambda queue: queue.state,
    "weight": lambda queue: f"{queue.weight:g}",
    "running": lambda queue: queue.running_applications,
    "waiting": lambda queue: queue.waiting_applications,
    "used": lambda queue: queue.used or None,
    "fair share": lambda queue: queue.fair_share or None,
    "min": lambda queue: queue.min or None,
    "max": lambda queue: _describe_limits(queue.effective_max),
}
_PEAK_COLUMNS: Columns[WaitingPeak] = {
    "most waiting": lambda peak: format_amount(peak.resource, peak.amount),
    "first reached": lambda peak: local_time(peak.time) if peak.amount else None,
}
_ACL_COLUMNS: Columns[QueueAcls] = {"queue": lambda acl: acl.queue, "you may": lambda acl: ", ".join(acl.operations)}


class DeclaredQueue(Struct, frozen=True):
    """A queue as a file declares it. Without a cluster, percentages cannot be resolved into amounts."""

    name: str
    is_parent: bool
    state: QueueState
    weight: float
    min: dict[str, int]
    min_percent: dict[str, float]
    max: dict[str, int]
    max_percent: dict[str, float]
    settings: QueueSettings


_DECLARED_COLUMNS: Columns[DeclaredQueue] = {
    "name": lambda queue: queue.name,
    "state": lambda queue: queue.state,
    "weight": lambda queue: f"{queue.weight:g}",
    "order": lambda queue: queue.settings.order.lower(),
    "min": lambda queue: describe_bound(queue.settings.min) if queue.min or queue.min_percent else None,
    "max": lambda queue: describe_bound(queue.settings.max) if queue.max or queue.max_percent else None,
    "may run": lambda queue: queue.settings.max_running_apps,
    "reservable": lambda queue: "yes" if queue.settings.plan else None,
}


@group.command("list")
def list_(as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """List the queues, each parent just before its children.

    MAX is the effective maximum: the lowest of the queue's own, its ancestors' and the cluster's capacity.
    """
    with queries(server, log, at) as cluster:
        found = [cluster.get_queue_info(ROOT), *cluster.get_all_queues()]
    show_list(found, _COLUMNS, as_json=as_json, empty="")


@group.command()
def status(queue: Name, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show a queue."""
    with queries(server, log, at) as cluster:
        info = cluster.get_queue_info(queue)
    fields: dict[str, object] = {name.capitalize(): cell(info) for name, cell in _COLUMNS.items()}
    user_max = info.effective_user_max
    fields |= {
        "Waiting for": info.pending or None,
        "Steady share": info.steady_fair_share,
        "Max set by": ", ".join(f"{path} ({name})" for name, path in info.max_inherited_from.items()),
        "Max for one user": _describe_limits(user_max) if user_max != info.effective_max else None,
        "Max container": _describe_limits(info.max_container),
        "May run": info.max_running_apps,
        "Default time limit": info.default_time_limit_ms and format_duration(info.default_time_limit_ms),
        "Max time limit": info.max_time_limit_ms and format_duration(info.max_time_limit_ms),
        "Max kill grace": info.max_kill_grace_ms and format_duration(info.max_kill_grace_ms),
        "Max priority": info.max_priority,
        "Order": info.order.lower(),
        "Labels": None if info.labels is None else ", ".join(info.labels) or "none",
        "Reservable": "yes" if info.reservable else None,
        "Children": ", ".join(info.children),
    }
    show_record(info, fields, as_json=as_json)


@group.command()
def acls(as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show what you may do in each queue."""
    with queries(server, log, at) as cluster:
        found = cluster.get_queue_acls_info()
    show_list(found, _ACL_COLUMNS, as_json=as_json, empty="")


@group.command()
def fairness(as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Compare each leaf queue's use with a fair division of the resources in use, both equal and by weight."""
    with queries(server, log, at) as cluster:
        report = cluster.get_fairness()
    if as_json:
        show_json(report)
        return
    rows = (
        [
            pool.pool_name,
            name,
            held.min,
            held.max,
            held.desired,
            held.used,
            held.expected,
            other.resource(name).expected,
        ]
        for pool, other in zip(report.equal.pools, report.weighted.pools, strict=True)
        for name, held in pool.resources.items()
    )
    show_table(["queue", "type", "min", "max", "desired", "used", "if equal", "by weight"], rows)
    print()
    metrics = (
        [spread, name, each.difference_count, *(f"{number:.1f}" for number in numbers)]
        for spread, view in (("equal", report.equal), ("by weight", report.weighted))
        for name, each in (view.by_type | {"all": view.overall}).items()
        for numbers in [(each.percent_unfair, each.difference_per_pool, each.unfair_std_dev)]
    )
    show_table(["against", "type", "difference", "% unfair", "per queue", "std dev"], metrics)


@group.command()
def peak(
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Show the most vcores and memory that applications were waiting for at one time, in all queues together."""
    with queries(server, log, at) as cluster:
        found = [cluster.get_waiting_peak(resource, since=since, until=until) for resource in (VCORES, MEMORY)]
    show_list(found, _PEAK_COLUMNS, as_json=as_json, empty="")


@group.command()
def check(file: File, as_json: Json = False) -> None:
    """Show the tree that a queue file gives, and each setting in it that is not honoured. It needs no server."""
    config, ignored = _load(file)
    declared = []
    for path, queue in sorted(QueueTree(config, ZERO).items(), key=lambda item: item[0].split(".")):
        settings = queue.settings
        state = QueueState.STOPPED if settings.stopped else QueueState.RUNNING
        bounds = settings.min.amounts, settings.min.percents, settings.max.amounts, settings.max.percents
        declared.append(DeclaredQueue(path, queue.is_parent, state, settings.weight, *bounds, settings))
    if as_json:
        show_json({"queues": declared, "ignored": ignored})
        return
    show_list(declared, _DECLARED_COLUMNS, as_json=False, empty="")
    if ignored:
        print("\nSettings that are not honoured, and others that may surprise you:", *map(safe, ignored), sep="\n  ")


@group.command()
def apply(
    file: File,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Replace the whole queue configuration with a file's, all at once, and show what changed."""
    config, ignored = _load(file)
    with Client(server) as client:
        changes = describe_changes(client.get_queue_config(), config)
        if changes and not dry_run:
            client.configure_queues(config)
    if as_json:
        show_json({"changes": changes, "ignored": ignored})
        return
    for line in ignored:
        show_message(f"{file}: {line}")
    print(*map(safe, changes or ["Nothing changes."]), sep="\n")


def _describe_limits(limits: dict[str, int]) -> str:
    """Unlike a `Resource`'s text, this keeps an amount of 0, which would otherwise read as no limit."""
    return ", ".join(format_amount(name, amount) for name, amount in limits.items())


def _load(file: Path) -> tuple[SharingConfig, list[str]]:
    from clew.adapters.queue_files.load import load_queue_file

    loaded = load_queue_file(file)
    return loaded.config, list(loaded.ignored)
