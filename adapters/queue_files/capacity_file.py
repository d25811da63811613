"""Translates Hadoop's capacity-scheduler.xml into Clew's queue configuration."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from clew.adapters.queue_files import capacity_shares as shares
from clew.adapters.queue_files import hadoop_values as read
from clew.adapters.queue_files.capacity_placement import read_placement
from clew.adapters.queue_files.capacity_properties import PREFIX, note_unread, read_properties
from clew.adapters.queue_files.capacity_shares import NO_CAPACITY, WHOLE, CapacityUnit
from clew.adapters.queue_files.hadoop_acls import QueueAclReader, read_acl
from clew.adapters.queue_files.hadoop_values import fallback
from clew.adapters.queue_files.xml_settings import Element, SettingNotes, XmlSettings
from clew.core.errors import QueueFileError
from clew.core.queues.config import OPEN, ROOT, Bound, Order, PlanSettings, QueueConfig, QueueSettings, SharingConfig
from clew.core.queues.validation import MAX_QUEUES, error_context, path_problem, quoted
from clew.core.resources import MEMORY, VCORES
from clew.core.values.units import DAY

_Value = TypeVar("_Value")
_DEFAULT_MAX_APPS = 10_000
_DEFAULT_MASTER_SHARE = 0.1
_LEAF_ORDERS = dict.fromkeys(("fifo", "fifo-with-partitions", "fifo-for-pending-apps"), Order.FIFO)
_LEAF_ORDERS["fair"] = Order.FAIR
_MAX_PRIORITY = re.compile(r"\bmax_priority=(-?\d{1,19})\b", re.ASCII)
_PRIORITY_FOR_EVERYONE = re.compile(r"\[\s*user=\*\s+max_priority=-?\d{1,19}\s*\]", re.ASCII)


class _QueueKeys(NamedTuple):
    """Where to find one queue's settings, and what it gets from its parent.

    It stands for a listed queue, or for the template of the queues that are created under a parent.
    """

    path: str
    prefixes: tuple[str, ...]
    """The prefixes of the queue's own keys, in order of precedence."""
    ancestors: tuple[str, ...]
    """The paths of its ancestors, starting with its parent."""
    weight: float
    guarantee: Bound
    parent_max: Bound

    def keys(self, key: str) -> list[str]:
        return [f"{prefix}.{key}" for prefix in self.prefixes]

    def inherited(self, key: str) -> list[str]:
        return [f"{prefix}.{key}" for prefix in self.prefixes + self.ancestors]


def read_capacity(top: Element, notes: SettingNotes) -> SharingConfig:
    settings = read_properties(top, notes)
    if not settings.find(f"{ROOT}.queues"):
        raise QueueFileError(f"{PREFIX}root.queues is not set. List the top queues there.")
    translator = _CapacityTranslator(settings)
    queues = {queue.path: queue for queue in translator.subtree(_QueueKeys(ROOT, (ROOT,), (), 1.0, WHOLE, WHOLE))}
    config = SharingConfig(
        queues=tuple(queues.values()),
        placement=read_placement(settings, queues),
        user_max_running_apps=_user_limits(settings),
    )
    note_unread(settings, queues)
    return config


class _CapacityTranslator:
    """Builds each queue from its keys, with the file's global keys as defaults.

    Hadoop lets a child override some limits that it inherits. In Clew a parent's limit binds all its children, so those
    limits are set on the leaves.
    """

    def __init__(self, settings: XmlSettings) -> None:
        self._settings = settings
        self._acls = QueueAclReader()
        self._count = 1
        calculator = settings.get(read.class_name, "resource-calculator")
        self._counts_every_type = calculator == "dominantresourcecalculator"
        if not self._counts_every_type:
            settings.note(
                "Queues are ordered and users limited by memory alone, as on Hadoop, "
                "but nodes, capacities and maxima count every resource type.",
                "resource-calculator",
            )
        self._may_mix = settings.get(read.flag, "legacy-queue-mode.enabled") is False
        self._max_apps = fallback(settings.get(_optional_count, "maximum-applications"), _DEFAULT_MAX_APPS)

    def subtree(self, queue: _QueueKeys) -> Iterator[QueueConfig]:
        maximum = self._maximum(queue)
        children = self._children(queue, maximum)
        if not children and queue.path == ROOT:
            raise QueueFileError(f"{PREFIX}root.queues names no queue. List the top queues there.")
        if not children and not self._template_prefixes(queue.path):
            yield QueueConfig(queue.path, settings=replace(self._leaf(queue), plan=self._plan(queue)))
            return
        yield QueueConfig(queue.path, True, self._parent(queue), self._template(queue, maximum))
        for child in children:
            yield from self.subtree(child)

    def _get(self, queue: _QueueKeys, parse: Callable[[str], _Value], key: str, *global_keys: str) -> _Value | None:
        return self._settings.get(parse, *queue.keys(key), *global_keys)

    def _children(self, queue: _QueueKeys, maximum: Bound) -> list[_QueueKeys]:
        element = self._settings.find(f"{queue.path}.queues")
        if element is None:
            return []
        with error_context(element.location):
            paths = _child_paths(queue.path, element.text)
            self._count += len(paths)
            if self._count > MAX_QUEUES:
                raise QueueFileError(f"this makes {self._count:,} queues, and the limit is {MAX_QUEUES:,}.")
        capacities = [self._settings.get(shares.parse_capacity, f"{path}.capacity") or NO_CAPACITY for path in paths]
        may_be_zero = self._get(queue, read.flag, "allow-zero-capacity-sum") or not paths
        may_be_zero = may_be_zero or shares.without_zeros(queue.guarantee) == OPEN
        with error_context(element.location):
            shares.require_consistent(capacities, queue.guarantee, may_be_zero=may_be_zero, may_mix=self._may_mix)
        if shares.units(capacities) > {CapacityUnit.AMOUNT}:
            self._settings.note(
                "Percentages and weights here are parts of the whole parent, not of what absolute amounts leave.",
                element.name,
            )
        return [
            _QueueKeys(path, (path,), (queue.path, *queue.ancestors), weight, guarantee, maximum)
            for path, (weight, guarantee) in zip(paths, shares.divide(queue.guarantee, capacities), strict=True)
        ]

    def _maximum(self, queue: _QueueKeys) -> Bound:
        capacity = self._get(queue, shares.parse_maximum, "maximum-capacity")
        if capacity is None or queue.path == ROOT:
            return queue.parent_max
        maximum = shares.part_of(queue.parent_max, capacity)
        if not self._counts_every_type and maximum.amounts.get(VCORES) == 0 and maximum.amounts.get(MEMORY):
            why = "0 vcores is taken as no limit on vcores, since the default calculator counts only memory."
            self._settings.note(why, *queue.keys("maximum-capacity"))
            maximum = Bound(
                {name: amount for name, amount in maximum.amounts.items() if name != VCORES}, maximum.percents
            )
        return maximum

    def _common(self, queue: _QueueKeys) -> QueueSettings:
        submit, administer = self._acls.read(
            queue.path, self._settings, queue.keys("acl_submit_applications"), queue.keys("acl_administer_queue")
        )
        return QueueSettings(
            weight=queue.weight,
            min=shares.without_zeros(queue.guarantee),
            max=shares.as_limit(self._maximum(queue)),
            max_running_apps=self._get(queue, _optional_count, "max-parallel-apps", "max-parallel-apps"),
            stopped=bool(self._get(queue, _is_stopped, "state")),
            submit=submit,
            administer=administer,
        )

    def _parent(self, queue: _QueueKeys) -> QueueSettings:
        if self._get(queue, read.class_name, "ordering-policy") not in (None, "utilization"):
            why = "A parent always serves first the child that is furthest below its share."
            self._settings.note(why, *queue.keys("ordering-policy"))
        if self._get(queue, read.flag, "reservable"):
            self._settings.note("Only a leaf can be reservable.", *queue.keys("reservable"))
        settings = replace(self._common(queue), order=Order.DRF if self._counts_every_type else Order.FAIR)
        if queue.path != ROOT:
            return settings
        # The root always has the whole cluster and every label, whatever these say.
        self._settings.find(f"{ROOT}.capacity")
        self._settings.find(f"{ROOT}.accessible-node-labels")
        if not self._settings.find(f"{ROOT}.max-parallel-apps"):
            why = "As on Hadoop, this binds root too, and so the whole cluster. Set root.max-parallel-apps."
            self._settings.note(why, "max-parallel-apps")
        share = fallback(self._settings.get(read.master_share, "maximum-am-resource-percent"), _DEFAULT_MASTER_SHARE)
        return replace(settings, min=OPEN, max_apps=self._max_apps, max_master_share=share)

    def _leaf(self, queue: _QueueKeys) -> QueueSettings:
        get = self._settings.get
        labelled = [name for name in queue.inherited("accessible-node-labels") if name != "root.accessible-node-labels"]
        default_priority = self._get(queue, read.integer, "default-application-priority")
        max_priority = self._max_priority(queue)
        if default_priority is not None and max_priority is not None:
            default_priority = min(default_priority, max_priority)
        return replace(
            self._common(queue),
            user_max=self._user_max(queue),
            max_container=self._max_container(queue),
            order=self._get(queue, lambda text: read.one_of(text, _LEAF_ORDERS), "ordering-policy") or Order.FIFO,
            max_apps=self._leaf_max_apps(queue),
            preemptable=not get(read.flag, *queue.inherited("disable_preemption")),
            max_master_share=self._get(queue, read.master_share, "maximum-am-resource-percent"),
            labels=get(_labels, *labelled),
            default_labels=get(_labels, *queue.inherited("default-node-label-expression")),
            default_priority=default_priority,
            max_priority=max_priority,
            default_lifetime_ms=self._lifetime(queue, "default-application-lifetime"),
            max_lifetime_ms=self._lifetime(queue, "maximum-application-lifetime"),
        )

    def _max_priority(self, queue: _QueueKeys) -> int | None:
        """Hadoop has a maximum for each user or group. Clew has one for the queue, and takes the highest."""
        acl = (self._get(queue, str, "acl_application_max_priority") or "*").strip()
        most = max(map(int, _MAX_PRIORITY.findall(acl)), default=None)
        if acl != "*" and not _PRIORITY_FOR_EVERYONE.fullmatch(acl):
            allowed = "any priority" if most is None else f"a priority of up to {most}"
            why = f"Clew has no priorities by user or group. Whoever may submit may choose {allowed}."
            self._settings.note(why, *queue.keys("acl_application_max_priority"))
        return most

    def _lifetime(self, queue: _QueueKeys, key: str) -> int | None:
        """A negative lifetime means that the parent's applies, and 0 means unlimited."""
        lifetimes = (self._settings.get(read.seconds, name) for name in queue.inherited(key))
        return next((lifetime for lifetime in lifetimes if lifetime is not None), None) or None

    def _user_max(self, queue: _QueueKeys) -> Bound:
        factor = fallback(self._get(queue, read.number, "user-limit-factor", "user-limit-factor"), 1.0)
        if factor == -1:
            return OPEN
        # The limit is a multiple of the guarantee. With a guarantee of 0, no user could run anything, so set no limit.
        guarantee = shares.without_zeros(queue.guarantee)
        if guarantee == OPEN:
            why = "This queue has no guarantee to multiply, so its users have no limit of their own."
            self._settings.note(why, *queue.keys("user-limit-factor"))
        return shares.as_limit(
            shares.times(guarantee if self._counts_every_type else shares.only(guarantee, MEMORY), factor)
        )

    def _max_container(self, queue: _QueueKeys) -> Bound:
        amounts: dict[str, int] = {}
        for prefix in reversed(queue.prefixes + queue.ancestors):
            for name, key in ((MEMORY, "maximum-allocation-mb"), (VCORES, "maximum-allocation-vcores")):
                if (amount := self._settings.get(_optional_count, f"{prefix}.{key}")) is not None:
                    amounts[name] = amount
            amounts |= self._settings.get(_allocation, f"{prefix}.maximum-allocation") or {}
        return Bound(amounts)

    def _leaf_max_apps(self, queue: _QueueKeys) -> int | None:
        global_limit = self._settings.get(_optional_count, "global-queue-max-application")
        if (limit := fallback(self._get(queue, _optional_count, "maximum-applications"), global_limit)) is not None:
            return limit
        percent = shares.only(queue.guarantee, MEMORY).percents.get(MEMORY)
        return max(int(self._max_apps * percent / 100 + 1e-6), 1) if percent else None

    def _plan(self, queue: _QueueKeys) -> PlanSettings | None:
        if not self._get(queue, read.flag, "reservable"):
            return None
        policy = self._get(queue, read.sharing_policy, "reservation-policy")
        if policy is None:
            why = "Clew has no such policy, and uses capacity over time."
            self._settings.note(why, *queue.keys("reservation-policy"))
        return PlanSettings(
            policy=policy or PlanSettings().policy,
            window_ms=fallback(self._get(queue, read.integer, "reservation-window"), DAY),
            user_peak_percent=fallback(self._get(queue, _plan_percent, "instantaneous-max-capacity"), 100.0),
            user_average_percent=fallback(self._get(queue, _plan_percent, "average-capacity"), 100.0),
            submit=read_acl(self._settings, *queue.keys("acl_submit_reservations")),
            view=read_acl(self._settings, *queue.keys("acl_list_reservations")),
            administer=read_acl(self._settings, *queue.keys("acl_administer_reservations")),
        )

    def _template_prefixes(self, path: str) -> tuple[str, ...]:
        legacy = self._settings.get(read.flag, f"{path}.auto-create-child-queue.enabled")
        if self._settings.get(read.flag, f"{path}.auto-queue-creation-v2.enabled"):
            return f"{path}.auto-queue-creation-v2.leaf-template", f"{path}.auto-queue-creation-v2.template"
        return (f"{path}.leaf-queue-template",) if legacy else ()

    def _template(self, parent: _QueueKeys, maximum: Bound) -> QueueSettings | None:
        if not (prefixes := self._template_prefixes(parent.path)):
            return None
        queue = _QueueKeys(f"{parent.path}.*", prefixes, (parent.path, *parent.ancestors), 1.0, OPEN, maximum)
        if capacity := self._get(queue, shares.parse_capacity, "capacity"):
            [(weight, guarantee)] = shares.divide(parent.guarantee, [capacity])
            # A weight gives no fixed guarantee, since its share depends on how many sibling queues have been created.
            queue = queue._replace(
                weight=weight, guarantee=OPEN if CapacityUnit.WEIGHT in shares.units([capacity]) else guarantee
            )
        return self._leaf(queue)


def _child_paths(parent: str, text: str) -> list[str]:
    names = [name for item in text.split(",") if (name := item.strip())]
    for name in names:
        if problem := "a name may not hold a dot" if "." in name else path_problem(f"{parent}.{name}"):
            raise QueueFileError(f"{quoted(name)} cannot name a queue: {problem}.")
    if len(set(names)) < len(names):
        raise QueueFileError("a queue is listed twice. Keep one.")
    return [f"{parent}.{name}" for name in names]


def _user_limits(settings: XmlSettings) -> dict[str, int]:
    keys = {"*": "user.max-parallel-apps"}
    for name in settings.names():
        if name.startswith("user.") and name.endswith(".max-parallel-apps") and name != keys["*"]:
            keys[name.removeprefix("user.").removesuffix(".max-parallel-apps")] = name
    return {user: limit for user, key in keys.items() if (limit := settings.get(_optional_count, key)) is not None}


def _optional_count(text: str) -> int | None:
    """Hadoop writes -1 for unset."""
    return None if (count := read.integer(text)) < 0 else count


def _is_stopped(text: str) -> bool:
    return read.one_of(text, {"RUNNING": False, "STOPPED": True})


def _labels(text: str) -> tuple[str, ...] | None:
    labels = {label.strip() for label in text.replace("&&", ",").split(",")} - {""}
    return None if "*" in labels else tuple(sorted(labels))


def _allocation(text: str) -> dict[str, int]:
    return shares.part_of(OPEN, shares.parse_capacity(f"[{text.strip().strip('[]')}]")).amounts


def _plan_percent(text: str) -> float:
    """Hadoop's manual gives these as fractions, but its code reads percentages. Files of both kinds exist."""
    value = read.number(text)
    return value * 100 if value <= 1 else value
