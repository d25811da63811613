"""Translates Hadoop's fair-scheduler.xml into Clew's queue configuration."""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.adapters.queue_files import hadoop_values as read
from clew.adapters.queue_files.fair_placement import read_placement
from clew.adapters.queue_files.hadoop_acls import QueueAclReader, read_acl
from clew.adapters.queue_files.hadoop_values import fallback
from clew.adapters.queue_files.xml_settings import Element, SettingNotes, XmlSettings
from clew.core.errors import QueueFileError, suggestion
from clew.core.queues.config import (
    OPEN,
    ROOT,
    Bound,
    Order,
    PlanSettings,
    QueueConfig,
    QueueSettings,
    SharingConfig,
)
from clew.core.queues.validation import path_problem, quoted
from clew.core.resources import MEMORY, VCORES

_QUEUE_ELEMENTS = ("queue", "pool")
_ORDER_ELEMENTS = ("schedulingPolicy", "schedulingMode")
_DEFAULT_ORDER_ELEMENTS = ("defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode")
_ORDERS = {
    "fair": Order.FAIR,
    "fairsharepolicy": Order.FAIR,
    "drf": Order.DRF,
    "dominantresourcefairnesspolicy": Order.DRF,
    "fifo": Order.FIFO,
    "fifopolicy": Order.FIFO,
}
_HADOOP_1_ELEMENTS = {"minMaps", "minReduces", "maxMaps", "maxReduces", "maxRunningJobs", "userMaxJobsDefault"}
_HADOOP_1_ELEMENTS |= {"poolMaxJobsDefault", "defaultPoolSchedulingMode"}


def read_fair(top: Element, notes: SettingNotes) -> SharingConfig:
    settings = XmlSettings((child for child in top.children if child.name not in (*_QUEUE_ELEMENTS, "user")), notes)
    translator = _FairTranslator(settings, notes)
    queues = {queue.path: queue for queue in translator.subtree(ROOT, [_root(top)], OPEN)}
    placement = read_placement(settings.find("queuePlacementPolicy"), queues, notes)
    limits = _user_limits(top, settings, notes)
    settings.note_unread(lambda element: _why_unread(element, "at the top level", settings))
    return SharingConfig(queues=tuple(queues.values()), placement=placement, user_max_running_apps=limits)


class _FairTranslator:
    """Builds each queue from its elements, with the file's top-level settings as defaults."""

    def __init__(self, top: XmlSettings, notes: SettingNotes) -> None:
        self._top = top
        self._notes = notes
        self._acls = QueueAclReader()
        self._order = _order(top, _DEFAULT_ORDER_ELEMENTS) or Order.FAIR
        if self._order is Order.FIFO and (element := top.find(*_DEFAULT_ORDER_ELEMENTS)):
            raise QueueFileError(f"{element.location}: fifo cannot be the default, since parents cannot use it.")
        self._max_running_apps = top.get(read.integer, "queueMaxAppsDefault")
        policy = top.get(read.sharing_policy, "reservation-policy")
        if policy is None:
            top.note("Clew has no such policy, and uses capacity over time.", "reservation-policy")
        self._plan = PlanSettings(policy=policy) if policy else PlanSettings()

    def subtree(self, path: str, elements: list[Element], max_container: Bound) -> Iterator[QueueConfig]:
        """Yield the queue and its descendants. As on Hadoop, elements that name the same queue are merged."""
        inside = [child for element in elements for child in element.children]
        own = XmlSettings((child for child in inside if child.name not in _QUEUE_ELEMENTS), self._notes)
        children: dict[str, list[Element]] = {}
        for child in inside:
            if child.name in _QUEUE_ELEMENTS:
                children.setdefault(_child_path(path, child), []).append(child)
        declared_parent = any(element.attributes.get("type", "").strip().lower() == "parent" for element in elements)

        settings = self._settings(path, own)
        # On Hadoop a child may raise the container size that it inherits. A limit on a Clew parent would forbid that,
        # so the size is passed down and set on the leaves.
        if path != ROOT:
            max_container = _maximum(own, "maxContainerAllocation") or max_container
        if children or declared_parent or path == ROOT:
            yield self._parent(path, own, settings, max_container)
        else:
            yield self._leaf(path, own, replace(settings, max_container=max_container))
        own.note_unread(lambda element: _why_unread(element, f"in {path}", own))
        for child_path, child_elements in children.items():
            yield from self.subtree(child_path, child_elements, max_container)

    def _settings(self, path: str, own: XmlSettings) -> QueueSettings:
        minimum = own.get(read.resources, "minResources") or OPEN
        maximum = _maximum(own, "maxResources") or _maximum(self._top, "queueMaxResourcesDefault") or OPEN
        if raised := {name: low for name, low in minimum.amounts.items() if low > maximum.amounts.get(name, low)}:
            own.note(f"It is above the maximum of {path}, which is raised to match, as on Hadoop.", "minResources")
        submit, administer = self._acls.read(path, own, ["aclSubmitApps"], ["aclAdministerApps"])
        return QueueSettings(
            weight=fallback(own.get(read.number, "weight"), 1.0),
            min=minimum,
            max=Bound(maximum.amounts | raised, maximum.percents),
            order=_order(own, _ORDER_ELEMENTS) or self._order,
            max_running_apps=fallback(own.get(read.integer, "maxRunningApps"), self._max_running_apps),
            preemptable=own.get(lambda text: text.strip().lower(), "allowPreemptionFrom") in (None, "true"),
            submit=submit,
            administer=administer,
            preempt_for_min_after_ms=own.get(read.seconds, "minSharePreemptionTimeout"),
            preempt_for_share_after_ms=own.get(read.seconds, "fairSharePreemptionTimeout"),
            preempt_share_threshold=own.get(_threshold, "fairSharePreemptionThreshold"),
        )

    def _leaf(self, path: str, own: XmlSettings, settings: QueueSettings) -> QueueConfig:
        plan = None
        if own.find("reservation"):
            plan = replace(
                self._plan,
                submit=read_acl(own, "aclSubmitReservations"),
                view=read_acl(own, "aclListReservations"),
                administer=read_acl(own, "aclAdministerReservations"),
            )
        share = own.get(read.master_share, "maxAMShare")
        return QueueConfig(path, settings=replace(settings, plan=plan, max_master_share=share))

    def _parent(self, path: str, own: XmlSettings, settings: QueueSettings, max_container: Bound) -> QueueConfig:
        if element := own.find("reservation", "maxAMShare"):
            raise QueueFileError(f"{element.location}: only a leaf may have this, and {path} is a parent. Remove it.")
        if settings.order is Order.FIFO:
            own.note(f"A parent cannot use fifo, so {path} keeps the default policy, as on Hadoop.", *_ORDER_ELEMENTS)
            settings = replace(settings, order=self._order)
        if path == ROOT:
            settings = self._with_root_defaults(own, settings)
        maximum = _maximum(own, "maxChildResources")
        template = QueueSettings(
            max=maximum or _maximum(self._top, "queueMaxResourcesDefault") or OPEN,
            max_container=max_container,
            order=self._order,
            max_running_apps=self._max_running_apps,
        )
        return QueueConfig(path, True, settings, template)

    def _with_root_defaults(self, own: XmlSettings, settings: QueueSettings) -> QueueSettings:
        top = self._top
        for default, key in (("queueMaxAppsDefault", "maxRunningApps"), ("queueMaxResourcesDefault", "maxResources")):
            if not own.find(key):
                why = f"As on Hadoop, this binds root too, and so the whole cluster. Give root its own <{key}>."
                top.note(why, default)
        for_min = top.get(read.seconds, "defaultMinSharePreemptionTimeout")
        for_share = top.get(read.seconds, "defaultFairSharePreemptionTimeout", "fairSharePreemptionTimeout")
        threshold = top.get(_threshold, "defaultFairSharePreemptionThreshold")
        return replace(
            settings,
            max_master_share=top.get(read.master_share, "queueMaxAMShareDefault"),
            preempt_for_min_after_ms=fallback(settings.preempt_for_min_after_ms, for_min),
            preempt_for_share_after_ms=fallback(settings.preempt_for_share_after_ms, for_share),
            preempt_share_threshold=fallback(settings.preempt_share_threshold, threshold),
        )


def _root(top: Element) -> Element:
    queues = [child for child in top.children if child.name in _QUEUE_ELEMENTS]
    roots = [queue for queue in queues if queue.attributes.get("name", "").strip().lower() == ROOT]
    if roots and len(queues) > 1:
        other = next(queue for queue in queues if queue is not roots[0])
        raise QueueFileError(f"{other.location}: no queue may stand beside root. Move this one inside it.")
    return roots[0] if roots else Element("queue", top.line, children=queues)


def _child_path(parent: str, element: Element) -> str:
    name = element.attributes.get("name", "").strip()
    if not name:
        raise QueueFileError(f'{element.location}: it has no name. Write <{element.name} name="...">.')
    problem = "a name may not hold a dot, so nest the elements" if "." in name else path_problem(f"{parent}.{name}")
    if problem:
        raise QueueFileError(f"{element.location}: {quoted(name)} cannot name a queue: {problem}.")
    return f"{parent}.{name}"


def _order(settings: XmlSettings, names: tuple[str, ...]) -> Order | None:
    def parse(text: str) -> Order | None:
        if "." not in text:
            return read.one_of(text, {order.lower(): order for order in Order})
        if read.class_name(text) not in _ORDERS:
            settings.note("Clew cannot run a Java class, and uses the default policy.", *names)
        return _ORDERS.get(read.class_name(text))

    return settings.get(parse, *names)


def _maximum(settings: XmlSettings, name: str) -> Bound | None:
    """Read a maximum, and warn about `0 vcores`: many files have it only because the syntax requires a number."""
    bound = settings.get(read.resources, name)
    if bound and (values := bound.amounts | bound.percents).get(VCORES) == 0 and values.get(MEMORY):
        why = "As on Hadoop, 0 vcores is a limit, under which no container starts. To limit memory alone, write"
        settings.note(f'{why} it as "memory-mb=1024".', name)
    return bound


def _threshold(text: str) -> float:
    return min(max(read.number(text), 0.0), 1.0)


def _user_limits(top: Element, settings: XmlSettings, notes: SettingNotes) -> dict[str, int]:
    limits = {"*": settings.get(read.integer, "userMaxAppsDefault")}
    for element in top.children:
        if element.name == "user":
            if not (user := element.attributes.get("name", "").strip()):
                raise QueueFileError(f'{element.location}: it has no name. Write <user name="...">.')
            limits[user] = fallback(_user_limit(user, XmlSettings(element.children, notes)), limits.get(user))
    return {user: limit for user, limit in limits.items() if limit is not None}


def _user_limit(user: str, own: XmlSettings) -> int | None:
    limit = own.get(read.integer, "maxRunningApps")
    own.note_unread(lambda element: _why_unread(element, f"for user {quoted(user)}", own))
    return limit


def _why_unread(element: Element, where: str, settings: XmlSettings) -> str:
    if element.name in _HADOOP_1_ELEMENTS:
        return f"This Hadoop 1 setting does nothing {where}, on YARN or here."
    if element.name in ("reservation-agent", "reservation-planner"):
        return "Clew has one reservation planner, which is greedy."
    if element.name in settings.looked_up:
        return f"Another setting {where} takes its place."
    return f"It has no effect {where}, on Hadoop or here.{suggestion(element.name[:200], sorted(settings.looked_up))}"
