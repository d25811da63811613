"""Describes the differences between two queue configurations, using the key names of the TOML file."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from msgspec.structs import asdict

from clew.core.access.acl import Acl
from clew.core.queues.config import (
    EVERY_TYPE,
    Bound,
    IfMissing,
    PlacementRule,
    PlanSettings,
    QueueConfig,
    QueueSettings,
    SharingConfig,
)
from clew.core.resources import MEMORY, Resource, format_amount
from clew.core.values.units import format_duration, parse_duration

_UNSET = "unset"


class Action(Enum):
    """Each value is the verb in the imperative, and in the past tense."""

    ADD = "Add", "added"
    CHANGE = "Change", "changed"
    REMOVE = "Remove", "removed"


class ConfigChange(NamedTuple):
    action: Action
    queue: str | None
    """None for a setting of the whole cluster."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.action.value[0]} {self._object}"

    def in_past_tense(self) -> str:
        return f"{self.action.value[1]} {self._object}"

    @property
    def _object(self) -> str:
        return ": ".join(filter(None, (self.queue, self.detail)))


def config_changes(old: SharingConfig, new: SharingConfig) -> Iterator[ConfigChange]:
    """The order in which queues are declared does not count as a change."""
    before = {queue.path: queue for queue in old.queues}
    for queue in new.queues:
        if earlier := before.pop(queue.path, None):
            for difference in _differences(_keys(earlier), _keys(queue)):
                yield ConfigChange(Action.CHANGE, queue.path, difference)
        else:
            defaults = _keys(QueueConfig(queue.path))
            chosen = (f"{key} = {text}" for key, text in _keys(queue).items() if text != defaults.get(key))
            yield ConfigChange(Action.ADD, queue.path, "; ".join(chosen))
    for path in before:
        yield ConfigChange(Action.REMOVE, path)
    for difference in _differences(_cluster_keys(old), _cluster_keys(new)):
        yield ConfigChange(Action.CHANGE, None, difference)


def describe_changes(old: SharingConfig, new: SharingConfig) -> list[str]:
    """One line for each change."""
    return [str(change) for change in config_changes(old, new)]


def describe_bound(bound: Bound) -> str:
    """Such as `40%`, `64 GiB, 32 vcores` or `2 GPUs, 50% of the rest`."""
    parts = [_amount(name, bound.amounts[name]) for name in sorted(bound.amounts, key=_type_order)]
    for name in sorted(bound.percents.keys() - {EVERY_TYPE}, key=_type_order):
        parts.append(f"{_number(bound.percents[name])}% of {'memory' if name == MEMORY else name}")
    if EVERY_TYPE in bound.percents:
        parts.append(f"{_number(bound.percents[EVERY_TYPE])}%{' of the rest' if parts else ''}")
    return ", ".join(parts) or "none"


def _differences(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for key in new | old:
        if old.get(key) != new.get(key):
            yield f"{key} from {old.get(key, _UNSET)} to {new.get(key, _UNSET)}"


def _keys(queue: QueueConfig) -> dict[str, str]:
    """Each key that is set, with its value as text. Defaults are left out of a queue's subtables."""
    keys = {"parent": _text(queue.is_parent)} | _settings(queue.settings)
    if queue.template is not None:
        keys |= _subtable("template", _settings(queue.template), _settings(QueueSettings()))
    return keys


def _settings(settings: QueueSettings) -> dict[str, str]:
    keys = _fields(settings) | {"reservable": _text(settings.plan is not None)}
    if settings.plan is not None:
        keys |= _subtable("reservable", _fields(settings.plan), _fields(PlanSettings()))
    return keys


def _subtable(table: str, keys: dict[str, str], defaults: dict[str, str]) -> dict[str, str]:
    return {f"{table}.{key}": text for key, text in keys.items() if text != defaults.get(key)}


def _fields(record: QueueSettings | PlanSettings) -> dict[str, str]:
    """A field's key in the file is its name without its unit."""
    keys = {}
    for name, value in asdict(record).items():
        if value is None or name == "plan":
            continue
        if name.endswith("_ms"):
            keys[name.removesuffix("_ms")] = _duration(value)
        elif name.endswith("_percent"):
            keys[name.removesuffix("_percent")] = f"{_number(value)}%"
        else:
            keys[name] = _text(value)
    return keys


def _cluster_keys(config: SharingConfig) -> dict[str, str]:
    keys = {f"placement rule {number}": _rule(rule) for number, rule in enumerate(config.placement, 1)}
    for user, limit in sorted(config.user_max_running_apps.items()):
        keys["user_max_running_apps" if user == "*" else f"user_max_running_apps of {user}"] = str(limit)
    if config.round_up_to is not None:
        keys["round_up_to"] = _text(config.round_up_to)
    return keys | {"preemption_grace": _duration(config.preemption_grace_ms)}


def _rule(rule: PlacementRule) -> str:
    text = "refuse" if rule.queue is None else f'"{rule.queue}"'
    if rule.queue is not None and rule.if_missing is not IfMissing.SKIP:
        text += f" (if missing, {rule.if_missing.lower()})"
    return text if rule.applies_to is None else f"{text} for {_text(rule.applies_to)}"


def _text(value: object) -> str:
    match value:
        case Bound():
            return describe_bound(value)
        case Resource():
            return describe_bound(Bound(value.as_dict()))
        case Acl(everyone=True):
            return "everyone"
        case Acl():
            kinds = {"users": value.users, "groups": value.groups}
            return " and ".join(f"{kind} {_text(names)}" for kind, names in kinds.items() if names) or "nobody"
        case tuple():
            return f"[{', '.join(sorted(value))}]"
        case float():
            return _number(value)
        case _:
            return str(value).lower()


def _type_order(name: str) -> tuple[bool, bool, str]:
    return name != MEMORY, name != "vcores", name


def _number(value: float) -> str:
    return f"{value:.10g}"


# Sizes and durations are shortened only if that loses no precision. Otherwise a small change could look like none.


def _amount(name: str, count: int) -> str:
    if name == MEMORY and count % (2**18 if count >= 2**20 else 2**8):
        return f"{count:,} MiB"
    return format_amount(name, count)


def _duration(milliseconds: int) -> str:
    short = format_duration(milliseconds)
    if parse_duration(short) == milliseconds:
        return short
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"
