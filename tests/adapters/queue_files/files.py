"""Writes Hadoop's scheduler files, and inspects the loaded configuration."""

from xml.sax.saxutils import escape

from clew.core.queues.placement import place
from clew.core.queues.state import QueueTree
from clew.core.resources import Resource

CLUSTER = Resource(memory_mb=100_000, vcores=1000)


def fair(body):
    return f"<allocations>\n{body}\n</allocations>"


def capacity(properties):
    """The nth property is on line n + 1."""
    lines = [
        f"<property><name>yarn.scheduler.capacity.{name}</name><value>{escape(str(value))}</value></property>"
        for name, value in properties.items()
    ]
    return "\n".join(["<configuration>", *lines, "</configuration>"])


def tree(file):
    return QueueTree(file.config, CLUSTER)


def placed(file, requested=None, user="ann", groups=()):
    return place(file.config.placement, requested, user, groups, tree(file).is_parent)
