"""What must be true of every reason that `why` gives. The state is read directly, not through the scheduler."""

from clew.core.applications.asks import Purpose
from clew.core.nodes.lifecycle import NodeState
from clew.core.resources import format_amount

OVER_A_LIMIT = {"queue_max", "user_max", "master_share"}
AT_A_COUNT = {"queue_running_apps", "user_running_apps"}


def check_reason(cluster, app, reason):
    assert app.id not in reason.holders and app.id not in reason.message, "it is told to wait for itself"
    assert all(holder in cluster.applications for holder in reason.holders)
    ask, asked, short = app.asks[reason.ask], reason.asked, reason.short
    if reason.code in AT_A_COUNT:
        assert reason.used >= reason.limit
    elif reason.code == "container_limit":
        assert not asked["vcores"] and reason.used + ask.batch > reason.limit
    elif reason.code in OVER_A_LIMIT:
        held = " held" in reason.message
        for name, amount in short.items():
            over = reason.used.get(name, 0) + asked[name] - reason.limit[name]
            assert amount >= over if held else amount == over
        _check_sentence(reason)
    elif reason.code in ("no_room", "room_held"):
        for name, amount in short.items():
            lacking = asked.get(name, 0) - reason.free.get(name, 0)
            assert amount == lacking or (amount > lacking and _is_overcommitted(cluster)), reason
        _check_sentence(reason)
        if reason.code == "no_room":
            assert _count(cluster, app, ask, lambda node: node.free) < ask.batch, "it does fit"
    elif reason.code == "too_large" and short:
        assert _count(cluster, app, ask, lambda node: node.capacity) < ask.batch, "it would fit"
        assert ask.batch > 1 or all(asked[name] - reason.limit.get(name, 0) == n for name, n in short.items())
        _check_sentence(reason)
    elif reason.code == "too_large":
        assert not asked["vcores"] and "no vcores" in reason.message
    elif reason.code == "too_few_nodes":
        assert not asked["vcores"] or _count(cluster, app, ask, lambda node: node.capacity) < ask.batch, "it would fit"
    elif reason.code == "tasks_per_node":
        running = [container.node for container in app.containers.values()]
        assert all(running.count(name) == reason.limit for name in reason.nodes)
        assert reason.nodes or not _count(cluster, app, ask, lambda node: node.capacity), "a node is below the cap"
    if "Add a node" in reason.message or "add a node" in reason.message:
        assert not _usable(cluster, app, ask, in_service=False), "a node that is out of service would do"


def _check_sentence(reason):
    assert reason.short and min(reason.short.values()) > 0
    said = reason.message.partition("short by ")[2].partition(". ")[0]
    for name, amount in reason.short.items():
        assert format_amount(name, amount) in said
    assert ("memory" in said, "vcore" in said) == ("memory_mb" in reason.short, "vcores" in reason.short)


def _is_overcommitted(cluster):
    return any(amount < 0 for node in cluster.nodes.values() for amount in node.free.as_dict().values())


def _count(cluster, app, ask, amount_of):
    size = ask.demand.resource
    amounts = {node.name: amount_of(node) for node in _usable(cluster, app, ask, in_service=True)}
    rooms = {name: size.count_that_fit(each) for name, each in amounts.items() if size.fits_in(each)}
    per_node = app.spec.tasks_per_node if ask.purpose is Purpose.TASK else None
    if per_node is None:
        return sum(rooms.values())
    if app.spec.gang:
        blocks = [min(per_node, ask.batch - first) for first in range(0, ask.batch, per_node)]
        pairs = zip(blocks, sorted(rooms.values(), reverse=True), strict=False)
        return sum(block for block, room in pairs if block <= room)
    running = [container.node for container in app.containers.values()]
    return sum(min(room, per_node - running.count(name)) for name, room in rooms.items())


def _usable(cluster, app, ask, *, in_service):
    """Nodes that the ask may certainly use. This states every `NodeFilter` independently, so add a new one here too."""
    demand, leaf = ask.demand, cluster.queues[app.queue]
    nodes = [node for node in cluster.nodes.values() if (node.state is NodeState.RUNNING) == in_service]
    if ask.purpose is Purpose.INCREASE:
        return [node for node in nodes if node.name == app.containers[ask.key].node]
    excluded = {*app.spec.avoid_nodes, *app.blacklist, *(app.retries.avoided if app.retries else ())}
    return [
        node
        for node in nodes
        if (places := {node.name, node.description.host, node.description.rack}).isdisjoint(excluded)
        and (demand.relax_locality or not places.isdisjoint(demand.hosts + demand.racks))
        and node.name in (app.spec.nodes or [node.name])
        and set(demand.labels) <= set(node.description.labels)
        and leaf.may_use(node.description.labels)
        and node.format_level >= max(app.spec.launch.format_level, 2 if app.spec.signal else 1)
        and {feature.name for feature in app.spec.launch.features} <= set(node.description.features)
        and demand.resource.fits_in(node.capacity)
    ]
