"""Reads Clew's own queue file, in TOML. The tables at the end of this module list every key."""

import re
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from clew.adapters.queue_files import toml_values as read
from clew.adapters.queue_files.toml_values import Keys
from clew.adapters.queue_files.tree import with_parents
from clew.core.errors import QueueFileError, QueueNotFoundError, suggestion
from clew.core.queues.config import (
    Bound,
    IfMissing,
    Order,
    PlacementRule,
    PlanSettings,
    QueueConfig,
    QueueSettings,
    SharingConfig,
    SharingPolicy,
)
from clew.core.queues.placement import resolve
from clew.core.queues.validation import error_context, full_path, path_problem, quoted


def read_toml(data: bytes) -> SharingConfig:
    document = _parse(data)
    queues: dict[str, QueueConfig] = {}
    with error_context("queues"):
        tables = read.table(document.pop("queues", {}))
    for name, value in tables.items():
        for queue in _queues(full_path(name.strip()), value):
            if queues.setdefault(queue.path, queue) is not queue:
                raise QueueFileError(f'Queue "{queue.path}" is declared twice. Keep one table for it.')
    config = SharingConfig(queues=with_parents(queues.values()), **read.fields(document, CLUSTER_KEYS))
    _require_named_queues(config)
    return config


def _parse(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise QueueFileError(f"line {line}: this is not UTF-8, which TOML requires. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except ValueError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        at = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        shown = " The line is " + quoted(text.split("\n")[int(at[1]) - 1].strip(" \r")) + "." if at else ""
        raise QueueFileError(f"The file is not valid TOML: {error}.{shown}") from None
    except RecursionError:
        raise QueueFileError("The file nests its values too deeply to be a queue file.") from None


def _require_named_queues(config: SharingConfig) -> None:
    """Refuse a placement rule whose queue does not exist. It would silently pass every submission to the next rule."""
    is_parent = {queue.path: queue.is_parent for queue in config.queues}
    for number, rule in enumerate(config.placement, 1):
        if rule.queue and "{" not in rule.queue and rule.if_missing is not IfMissing.CREATE:
            try:
                resolve(rule.queue, is_parent)
            except QueueNotFoundError as error:
                raise QueueFileError(f"Placement rule {number}: {error}") from None


def _queues(path: str, value: object) -> Iterator[QueueConfig]:
    """Yield the queue of this table, and those nested in it. A key that is no setting and holds a table is a child."""
    with error_context(f"Queue {quoted(path)}"):
        if problem := path_problem(path):
            raise QueueFileError(f"{problem}.")
        table = read.table(value)
        if misplaced := table.keys() & CLUSTER_KEYS.keys() - {"queues"}:
            raise QueueFileError(f'"{min(misplaced)}" is for the whole cluster. Move it above the first table.')
        if "queues" in table:
            raise QueueFileError('"queues" is not a key here. Write a child as [queues."parent.child"].')
        children = {key: item for key, item in table.items() if _is_child(key, item)}
        own = read.fields({key: item for key, item in table.items() if key not in children}, QUEUE_KEYS)
        if children and own.get("is_parent") is False:
            raise QueueFileError("parent is false, but there are queues beneath it. Remove the key.")
    # `[queues.a.b]` implies a table for `a`, so a table that holds only children does not count as a declaration.
    if own or not children:
        is_parent, template = own.pop("is_parent", False), own.pop("template", None)
        yield QueueConfig(path, is_parent, QueueSettings(**own), template)
    for name, child in children.items():
        yield from _queues(f"{path}.{name.strip()}", child)


def _is_child(key: str, value: object) -> bool:
    if key in QUEUE_KEYS or not isinstance(value, dict):
        return False
    # Catch misspelt settings that take a table, or each would silently create a queue.
    name = key.lower()[:200]
    if close := get_close_matches(name, ("template", "reservable"), cutoff=0.85):
        raise QueueFileError(
            f'{quoted(key)} is not a key. Did you mean "{close[0]}"? If it is a queue, put its whole path in quotes.'
        )
    holds_a_setting = any(
        isinstance(item, dict) or get_close_matches(inner[:200], QUEUE_KEYS, cutoff=0.8)
        for inner, item in value.items()
    )
    return holds_a_setting or not value or not suggestion(name, QUEUE_KEYS)


def _bound(value: object) -> Bound:
    return read.bound(value, QUEUE_KEYS)


def _plan(value: object) -> PlanSettings | None:
    if isinstance(value, dict):
        return PlanSettings(**read.fields(value, PLAN_KEYS))
    return PlanSettings() if read.flag(value) else None


def _template(value: object) -> QueueSettings:
    return QueueSettings(**read.fields(value, SETTING_KEYS))


def _placement(value: object) -> tuple[PlacementRule, ...]:
    if not isinstance(value, list):
        raise QueueFileError("write each rule as a [[placement]] table, with double brackets.")
    rules = []
    for number, table in enumerate(value, 1):
        with error_context(f"rule {number}"):
            rule = read.fields(table, RULE_KEYS)
            if rule.pop("refuse", False) == ("queue" in rule):
                raise QueueFileError("give either a queue or refuse = true.")
            rules.append(PlacementRule(rule.pop("queue", None), **rule))
    return tuple(rules)


def _user_limits(value: object) -> dict[str, int]:
    limits = {}
    for user, limit in (value if isinstance(value, dict) else {"*": value}).items():
        with error_context(quoted(user)):
            limits[user] = read.integer(limit)
    return limits


PLAN_KEYS: Keys = {
    "policy": ("policy", read.choice(SharingPolicy)),
    "window": ("window_ms", read.duration),
    "user_peak": ("user_peak_percent", read.percent),
    "user_average": ("user_average_percent", read.percent),
    "pack_late": ("pack_late", read.flag),
    "submit": ("submit", read.acl),
    "view": ("view", read.acl),
    "administer": ("administer", read.acl),
}
SETTING_KEYS: Keys = {
    "weight": ("weight", read.number),
    "min": ("min", _bound),
    "max": ("max", _bound),
    "user_max": ("user_max", _bound),
    "max_container": ("max_container", _bound),
    "order": ("order", read.choice(Order)),
    "max_running_apps": ("max_running_apps", read.integer),
    "max_apps": ("max_apps", read.integer),
    "stopped": ("stopped", read.flag),
    "preemptable": ("preemptable", read.flag),
    "submit": ("submit", read.acl),
    "administer": ("administer", read.acl),
    "reservable": ("plan", _plan),
    "max_master_share": ("max_master_share", read.fraction),
    "labels": ("labels", read.labels),
    "default_labels": ("default_labels", read.labels),
    "default_priority": ("default_priority", read.integer),
    "max_priority": ("max_priority", read.integer),
    "default_time_limit": ("default_time_limit_ms", read.duration),
    "max_time_limit": ("max_time_limit_ms", read.duration),
    "max_kill_grace": ("max_kill_grace_ms", read.duration),
    "default_lifetime": ("default_lifetime_ms", read.duration),
    "max_lifetime": ("max_lifetime_ms", read.duration),
    "preempt_for_min_after": ("preempt_for_min_after_ms", read.duration),
    "preempt_for_share_after": ("preempt_for_share_after_ms", read.duration),
    "preempt_share_threshold": ("preempt_share_threshold", read.fraction),
}
QUEUE_KEYS: Keys = {**SETTING_KEYS, "parent": ("is_parent", read.flag), "template": ("template", _template)}
RULE_KEYS: Keys = {
    "queue": ("queue", read.text),
    "if_missing": ("if_missing", read.choice(IfMissing)),
    "applies_to": ("applies_to", read.acl),
    "refuse": ("refuse", read.flag),
}
CLUSTER_KEYS: Keys = {
    "queues": ("queues", read.table),
    "placement": ("placement", _placement),
    "user_max_running_apps": ("user_max_running_apps", _user_limits),
    "round_up_to": ("round_up_to", read.resource),
    "preemption_grace": ("preemption_grace_ms", read.duration),
}
