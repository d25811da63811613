"""Translates capacity-scheduler.xml."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from clew.adapters.queue_files import capacity_shares as shares
from clew.adapters.queue_files import hadoop_values as read
from clew.adapters.queue_files.capacity_placement import read_placement
from clew.adapters.queue_files.capacity_properties import PREFIX, note_unread, read_properties
from clew.adapters.queue_files.capacity_shares import NO_CAPACITY, WHOLE, Unit
from clew.adapters.queue_files.hadoop_acls import QueueAcls, read_acl
from clew.adapters.queue_files.hadoop_values import fallback
from clew.adapters.queue_files.xml_settings import Element, Notes, Settings
from clew.core.errors import QueueFileError
from clew.core.queues.config import OPEN, ROOT, Bound, Order, PlanSettings, QueueConfig, QueueSettings, SharingConfig
from clew.core.queues.validation import MAX_QUEUES, error_context, path_problem, quoted
from clew.core.resources import MEMORY, VCORES
from clew.core.values.units import DAY

_Value = TypeVar("_Value")
_MAX_APPS = 10_000
_MASTER_SHARE = 0.1
_LEAF_ORDERS = dict.fromkeys(("fifo", "fifo-with-partitions", "fifo-for-pending-apps"), Order.FIFO)
_LEAF_ORDERS["fair"] = Order.FAIR


class _Queue(NamedTuple):
    """A listed queue, or the template of those that are created under one."""

    path: str
    prefixes: tuple[str, ...]
    """Where its own keys are, best first."""
    ancestors: tuple[str, ...]
    """Nearest first."""
    weight: float
    guarantee: Bound
    parent_max: Bound

    def keys(self, key: str) -> list[str]:
        return [f"{prefix}.{key}" for prefix in self.prefixes]

    def inherited(self, key: str) -> list[str]:
        return [f"{prefix}.{key}" for prefix in self.prefixes + self.ancestors]


def read_capacity(top: Element, notes: Notes) -> SharingConfig:
    settings = read_properties(top, notes)
    if not settings.find(f"{ROOT}.queues"):
        raise QueueFileError(f"{PREFIX}root.queues is not set. List the top queues there.")
    translator = _Translator(settings)
    queues = {queue.path: queue for queue in translator.subtree(_Queue(ROOT, (ROOT,), (), 1.0, WHOLE, WHOLE))}
    config = SharingConfig(
        queues=tuple(queues.values()),
        placement=read_placement(settings, queues),
        user_max_running_apps=_user_limits(settings),
    )
    note_unread(settings, queues)
    return config


class _Translator:
    """Turns the keys of each queue into a queue, under the file's global keys.

    What Hadoop lets a child inherit and then override is put on the leaves, since a limit on a Clew parent is final.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._acls = QueueAcls()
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
        self._max_apps = fallback(settings.get(_count, "maximum-applications"), _MAX_APPS)

    def subtree(self, queue: _Queue) -> Iterator[QueueConfig]:
        most = self._maximum(queue)
        children = self._children(queue, most)
        if not children and queue.path == ROOT:
            raise QueueFileError(f"{PREFIX}root.queues names no queue. List the top queues there.")
        if not children and not self._template_prefixes(queue.path):
            yield QueueConfig(queue.path, settings=replace(self._leaf(queue), plan=self._plan(queue)))
            return
        yield QueueConfig(queue.path, True, self._parent(queue), self._template(queue, most))
        for child in children:
            yield from self.subtree(child)

    def _get(self, queue: _Queue, parse: Callable[[str], _Value], key: str, *global_keys: str) -> _Value | None:
        return self._settings.get(parse, *queue.keys(key), *global_keys)

    def _children(self, queue: _Queue, most: Bound) -> list[_Queue]:
        element = self._settings.find(f"{queue.path}.queues")
        if element is None:
            return []
        with error_context(element.place):
            paths = _listed(queue.path, element.text)
            self._count += len(paths)
            if self._count > MAX_QUEUES:
                raise QueueFileError(f"this makes {self._count:,} queues, and the limit is {MAX_QUEUES:,}.")
        capacities = [self._settings.get(shares.parse_capacity, f"{path}.capacity") or NO_CAPACITY for path in paths]
        may_be_zero = self._get(queue, read.flag, "allow-zero-capacity-sum") or not paths
        may_be_zero = may_be_zero or shares.without_zeros(queue.guarantee) == OPEN
        with error_context(element.place):
            shares.require_consistent(capacities, queue.guarantee, may_be_zero=may_be_zero, may_mix=self._may_mix)
        if shares.units(capacities) > {Unit.AMOUNT}:
            self._settings.note(
                "Percentages and weights here are parts of the whole parent, not of what absolute amounts leave.",
                element.name,
            )
        return [
            _Queue(path, (path,), (queue.path, *queue.ancestors), weight, guarantee, most)
            for path, (weight, guarantee) in zip(paths, shares.divide(queue.guarantee, capacities), strict=True)
        ]

    def _maximum(self, queue: _Queue) -> Bound:
        capacity = self._get(queue, shares.parse_maximum, "maximum-capacity")
        if capacity is None or queue.path == ROOT:
            return queue.parent_max
        most = shares.part_of(queue.parent_max, capacity)
        if not self._counts_every_type and most.amounts.get(VCORES) == 0 and most.amounts.get(MEMORY):
            why = "0 vcores is taken as no limit on vcores, since the default calculator counts only memory."
            self._settings.note(why, *queue.keys("maximum-capacity"))
            most = Bound({name: amount for name, amount in most.amounts.items() if name != VCORES}, most.percents)
        return most

    def _common(self, queue: _Queue) -> QueueSettings:
        submit, administer = self._acls.read(
            queue.path, self._settings, queue.keys("acl_submit_applications"), queue.keys("acl_administer_queue")
        )
        return QueueSettings(
            weight=queue.weight,
            min=shares.without_zeros(queue.guarantee),
            max=shares.as_limit(self._maximum(queue)),
            max_running_apps=self._get(queue, _count, "max-parallel-apps", "max-parallel-apps"),
            stopped=bool(self._get(queue, _is_stopped, "state")),
            submit=submit,
            administer=administer,
        )

    def _parent(self, queue: _Queue) -> QueueSettings:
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
        share = fallback(self._settings.get(read.master_share, "maximum-am-resource-percent"), _MASTER_SHARE)
        return replace(settings, min=OPEN, max_apps=self._max_apps, max_master_share=share)

    def _leaf(self, queue: _Queue) -> QueueSettings:
        get = self._settings.get
        labelled = [name for name in queue.inherited("accessible-node-labels") if name != "root.accessible-node-labels"]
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
            default_priority=self._get(queue, read.whole, "default-application-priority"),
            default_lifetime_ms=self._lifetime(queue, "default-application-lifetime"),
            max_lifetime_ms=self._lifetime(queue, "maximum-application-lifetime"),
        )

    def _lifetime(self, queue: _Queue, key: str) -> int | None:
        """A negative lifetime is inherited, and 0 is none."""
        lifetimes = (self._settings.get(read.seconds, name) for name in queue.inherited(key))
        return next((lifetime for lifetime in lifetimes if lifetime is not None), None) or None

    def _user_max(self, queue: _Queue) -> Bound:
        factor = fallback(self._get(queue, read.number, "user-limit-factor", "user-limit-factor"), 1.0)
        if factor == -1:
            return OPEN
        # A multiple of no guarantee would let nobody run anything.
        guarantee = shares.without_zeros(queue.guarantee)
        if guarantee == OPEN:
            why = "This queue has no guarantee to multiply, so its users have no limit of their own."
            self._settings.note(why, *queue.keys("user-limit-factor"))
        return shares.as_limit(
            shares.times(guarantee if self._counts_every_type else shares.only(guarantee, MEMORY), factor)
        )

    def _max_container(self, queue: _Queue) -> Bound:
        amounts: dict[str, int] = {}
        for prefix in reversed(queue.prefixes + queue.ancestors):
            for name, key in ((MEMORY, "maximum-allocation-mb"), (VCORES, "maximum-allocation-vcores")):
                if (amount := self._settings.get(_count, f"{prefix}.{key}")) is not None:
                    amounts[name] = amount
            amounts |= self._settings.get(_allocation, f"{prefix}.maximum-allocation") or {}
        return Bound(amounts)

    def _leaf_max_apps(self, queue: _Queue) -> int | None:
        flat = self._settings.get(_count, "global-queue-max-application")
        if (limit := fallback(self._get(queue, _count, "maximum-applications"), flat)) is not None:
            return limit
        percent = shares.only(queue.guarantee, MEMORY).percents.get(MEMORY)
        return max(int(self._max_apps * percent / 100 + 1e-6), 1) if percent else None

    def _plan(self, queue: _Queue) -> PlanSettings | None:
        if not self._get(queue, read.flag, "reservable"):
            return None
        policy = self._get(queue, read.sharing_policy, "reservation-policy")
        if policy is None:
            why = "Clew has no such policy, and uses capacity over time."
            self._settings.note(why, *queue.keys("reservation-policy"))
        return PlanSettings(
            policy=policy or PlanSettings().policy,
            window_ms=fallback(self._get(queue, read.whole, "reservation-window"), DAY),
            user_peak_percent=fallback(self._get(queue, _plan_percent, "instantaneous-max-capacity"), 100.0),
            user_average_percent=fallback(self._get(queue, _plan_percent, "average-capacity"), 100.0),
            submit=read_acl(self._settings, *queue.keys("acl_submit_reservations")),
            view=read_acl(self._settings, *queue.keys("acl_list_reservations")),
            administer=read_acl(self._settings, *queue.keys("acl_administer_reservations")),
        )

    def _template_prefixes(self, path: str) -> tuple[str, ...]:
        first = self._settings.get(read.flag, f"{path}.auto-create-child-queue.enabled")
        if self._settings.get(read.flag, f"{path}.auto-queue-creation-v2.enabled"):
            return f"{path}.auto-queue-creation-v2.leaf-template", f"{path}.auto-queue-creation-v2.template"
        return (f"{path}.leaf-queue-template",) if first else ()

    def _template(self, parent: _Queue, most: Bound) -> QueueSettings | None:
        if not (prefixes := self._template_prefixes(parent.path)):
            return None
        queue = _Queue(f"{parent.path}.*", prefixes, (parent.path, *parent.ancestors), 1.0, OPEN, most)
        if capacity := self._get(queue, shares.parse_capacity, "capacity"):
            [(weight, guarantee)] = shares.divide(parent.guarantee, [capacity])
            # What a weight guarantees depends on how many queues have been created.
            queue = queue._replace(
                weight=weight, guarantee=OPEN if Unit.WEIGHT in shares.units([capacity]) else guarantee
            )
        return self._leaf(queue)


def _listed(parent: str, text: str) -> list[str]:
    names = [name for item in text.split(",") if (name := item.strip())]
    for name in names:
        if problem := "a name may not hold a dot" if "." in name else path_problem(f"{parent}.{name}"):
            raise QueueFileError(f"{quoted(name)} cannot name a queue: {problem}.")
    if len(set(names)) < len(names):
        raise QueueFileError("a queue is listed twice. Keep one.")
    return [f"{parent}.{name}" for name in names]


def _user_limits(settings: Settings) -> dict[str, int]:
    keys = {"*": "user.max-parallel-apps"}
    for name in settings.names():
        if name.startswith("user.") and name.endswith(".max-parallel-apps") and name != keys["*"]:
            keys[name.removeprefix("user.").removesuffix(".max-parallel-apps")] = name
    return {user: limit for user, key in keys.items() if (limit := settings.get(_count, key)) is not None}


def _count(text: str) -> int | None:
    """Hadoop writes -1 for unset."""
    return None if (count := read.whole(text)) < 0 else count


def _is_stopped(text: str) -> bool:
    return read.one_of(text, {"RUNNING": False, "STOPPED": True})


def _labels(text: str) -> tuple[str, ...] | None:
    labels = {label.strip() for label in text.replace("&&", ",").split(",")} - {""}
    return None if "*" in labels else tuple(sorted(labels))


def _allocation(text: str) -> dict[str, int]:
    return shares.part_of(OPEN, shares.parse_capacity(f"[{text.strip().strip('[]')}]")).amounts


def _plan_percent(text: str) -> float:
    """The manual gives these as fractions, and Hadoop's code reads percentages. Files of both kinds exist."""
    value = read.number(text)
    return value * 100 if value <= 1 else value
