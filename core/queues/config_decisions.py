"""Turns a queue configuration into events, splitting one that is too large for a single event.

A large configuration is logged as several `QueueConfigPart` events and then one `QueuesConfigured`, all in one
decision. Readers see only whole decisions, so the change still takes effect all at once.
"""

from collections.abc import Iterator

from msgspec import msgpack
from msgspec.structs import replace

from clew.core.errors import QueueFileError
from clew.core.events.base import Event
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.queues.config import PlacementRule, QueueConfig, SharingConfig
from clew.core.queues.events import QueueConfigPart, QueuesConfigured

MAX_PART_BYTES = 768 * 1024
"""Measured as MessagePack, which repeats the fields' names and so is larger than the event's Avro."""

_Item = QueueConfig | PlacementRule | tuple[str, int]


def configuration_events(
    config: SharingConfig, format_level: int = FORMAT_LEVEL, kept: tuple[str, ...] = ()
) -> list[Event]:
    """The events that put `config` into effect. Format level 1 has no parts, so there it must fit in one event."""
    groups = list(_group(config)) if format_level >= 2 else []
    if len(groups) <= 1:
        return [QueuesConfigured(config, kept)]
    rest = replace(config, queues=(), placement=(), user_max_running_apps={})
    return [*map(_part, groups), QueuesConfigured(rest, kept, parts=len(groups))]


def _group(config: SharingConfig) -> Iterator[list[_Item]]:
    items: list[_Item] = [*config.queues, *config.placement, *config.user_max_running_apps.items()]
    group: list[_Item] = []
    total = 0
    for item in items:
        size = len(msgpack.encode(item))
        if size > MAX_PART_BYTES:
            what = f"The settings of {item.path}" if isinstance(item, QueueConfig) else "A placement rule's names"
            raise QueueFileError(
                f"{what} take {size:,} bytes, and the limit is {MAX_PART_BYTES:,}. Name groups in ACLs, and not users."
            )
        if total + size > MAX_PART_BYTES:
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    yield group


def _part(items: list[_Item]) -> QueueConfigPart:
    return QueueConfigPart(
        tuple(item for item in items if isinstance(item, QueueConfig)),
        tuple(item for item in items if isinstance(item, PlacementRule)),
        dict(item for item in items if isinstance(item, tuple)),
    )
