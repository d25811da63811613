"""Validates a queue configuration. It may come from a file or over HTTP, so every value is checked."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from clew.core import resources
from clew.core.access.acl import Acl
from clew.core.applications.spec import STOP_GRACE
from clew.core.errors import InvalidRequestError, QueueFileError, suggestion
from clew.core.queues.config import (
    EVERY_TYPE,
    ROOT,
    Bound,
    IfMissing,
    PlacementRule,
    PlanSettings,
    QueueConfig,
    QueueSettings,
    SharingConfig,
)
from clew.core.resources import MAX_AMOUNT, MEMORY, VCORES, Resource, format_amount
from clew.core.values.units import DAY

MAX_QUEUES = 5_000
MAX_DEPTH = 16
MAX_NAME_LENGTH = 128
MAX_RULES = 1_000
MAX_ACL_NAMES = 1_000
MAX_LABELS = 100
MAX_USER_LIMITS = 10_000
MAX_COUNT = 2**31 - 1
MAX_DURATION = 36_500 * DAY
MIN_WEIGHT, MAX_WEIGHT = 1e-6, 1e6

PLACEHOLDER = re.compile(r"\{(requested|user|primary_group|secondary_group)\}")
_RESERVED_IN_NAMES = frozenset("{}/\\")


def require_valid(config: SharingConfig, checked: Iterable[QueueConfig] = ()) -> None:
    """Raise QueueFileError, naming the place and the cause, unless the scheduler can use `config`.

    The settings of a queue that is among `checked` are not checked again.
    """
    unchanged = {queue.path: queue for queue in checked}
    _require_at_most(len(config.queues), MAX_QUEUES, "queues")
    _require_at_most(len(config.placement), MAX_RULES, "placement rules")
    _require_at_most(len(config.user_max_running_apps), MAX_USER_LIMITS, "users in user_max_running_apps")
    if not config.queues or config.queues[0].path != ROOT or not config.queues[0].is_parent:
        raise QueueFileError(f'The first queue must be "{ROOT}", and it must be a parent.')
    is_parent: dict[str, bool] = {}
    for queue in config.queues:
        with error_context(f"Queue {quoted(queue.path)}"):
            _check_position(queue.path, is_parent)
            if unchanged.get(queue.path) != queue:
                _check_queue(queue)
        is_parent[queue.path] = queue.is_parent

    if not config.placement:
        raise QueueFileError("There is no placement rule, so every submission would be refused. Add one.")
    for number, rule in enumerate(config.placement, 1):
        with error_context(f"Placement rule {number}"):
            _check_rule(rule, is_parent)

    for user, limit in config.user_max_running_apps.items():
        _check_names("user_max_running_apps", [user])
        _check_whole(f"user_max_running_apps of {quoted(user)}", limit, 0, MAX_COUNT)
    if config.round_up_to is not None:
        _check_resource("round_up_to", config.round_up_to)
    _check_duration("preemption_grace", config.preemption_grace_ms, 0)


def path_problem(path: str) -> str | None:
    """Why no queue could have this full path, or None."""
    if path.count(".") > MAX_DEPTH:
        return f"queues may be nested at most {MAX_DEPTH} deep"
    for name in path.split("."):
        if not name:
            return "a name is empty, so look for a stray dot"
        if len(name) > MAX_NAME_LENGTH:
            return f"a name may have at most {MAX_NAME_LENGTH} characters"
        if not name.isprintable() or name != name.strip() or not _RESERVED_IN_NAMES.isdisjoint(name):
            return "a name may not hold braces, slashes or control characters, nor start or end with a space"
    return None


def full_path(name: str) -> str:
    """`root.` is optional wherever people name a queue."""
    return name if name == ROOT or name.startswith(f"{ROOT}.") else f"{ROOT}.{name}"


def quoted(text: str) -> str:
    """A user's text in quotes, with control characters escaped, and shortened for a message."""
    shown = text[:200]
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in shown)
    return f'"{shown}…"' if len(text) > 200 else f'"{shown}"'


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Prefix `place` to the message of any validation error that is raised in the block."""
    try:
        yield
    except InvalidRequestError as error:
        raise QueueFileError(f"{place}: {error}") from None


def _check_position(path: str, earlier: dict[str, bool]) -> None:
    if problem := path_problem(path):
        raise QueueFileError(f"{problem}.")
    if path in earlier:
        raise QueueFileError("it is declared twice. Keep one.")
    if path != full_path(path):
        raise QueueFileError(f'its path must start with "{ROOT}.".')
    parent = path.rpartition(".")[0]
    if parent and parent not in earlier:
        raise QueueFileError(f'its parent "{parent}" must be declared before it.')
    if parent and not earlier[parent]:
        raise QueueFileError(f'"{parent}" is a leaf, and only a parent may have queues beneath it.')


def _check_queue(queue: QueueConfig) -> None:
    if queue.is_parent and queue.settings.plan is not None:
        raise QueueFileError("only a leaf can be reservable, and this is a parent.")
    _check_settings(queue.settings)
    if queue.template is not None:
        if not queue.is_parent:
            raise QueueFileError("a template is for the children of a parent, and this is a leaf. Set parent = true.")
        with error_context("template"):
            if queue.template.plan is not None:
                raise QueueFileError("queues that are made on demand cannot be reservable. Declare the queue.")
            _check_settings(queue.template)


def _check_settings(settings: QueueSettings) -> None:
    if settings.weight != 0 and not MIN_WEIGHT <= settings.weight <= MAX_WEIGHT:
        raise QueueFileError(f"weight is {settings.weight}. Give 0, or from {MIN_WEIGHT:f} to {MAX_WEIGHT:,.0f}.")
    _check_bound("min", settings.min)
    _check_bound("max", settings.max)
    _check_bound("user_max", settings.user_max)
    _check_bound("max_container", settings.max_container)
    _check_min_fits(settings.min, settings.max)
    _check_whole("max_running_apps", settings.max_running_apps, 0, MAX_COUNT)
    _check_whole("max_apps", settings.max_apps, 0, MAX_COUNT)
    _check_whole("default_priority", settings.default_priority, -MAX_COUNT, MAX_COUNT)
    _check_number("max_master_share", settings.max_master_share, 1)
    _check_number("preempt_share_threshold", settings.preempt_share_threshold, 1)
    _check_duration("default_lifetime", settings.default_lifetime_ms, 1)
    _check_duration("max_lifetime", settings.max_lifetime_ms, 1)
    _check_duration("preempt_for_min_after", settings.preempt_for_min_after_ms, 0)
    _check_duration("preempt_for_share_after", settings.preempt_for_share_after_ms, 0)
    if settings.max_lifetime_ms and (settings.default_lifetime_ms or 0) > settings.max_lifetime_ms:
        raise QueueFileError("default_lifetime is longer than max_lifetime. Shorten it, or raise max_lifetime.")
    _check_job_limits(settings)
    _check_acl("submit", settings.submit)
    _check_acl("administer", settings.administer)
    _check_labels(settings.labels, settings.default_labels)
    if settings.plan is not None:
        with error_context("reservable"):
            _check_plan(settings.plan)


def _check_job_limits(settings: QueueSettings) -> None:
    _check_whole("max_priority", settings.max_priority, -MAX_COUNT, MAX_COUNT)
    _check_duration("default_time_limit", settings.default_time_limit_ms, 1)
    _check_duration("max_time_limit", settings.max_time_limit_ms, 1)
    _check_duration("max_kill_grace", settings.max_kill_grace_ms, STOP_GRACE)
    default, most = settings.default_priority, settings.max_priority
    if default is not None and most is not None and default > most:
        raise QueueFileError("default_priority is above max_priority. Lower it, or raise max_priority.")
    if settings.max_time_limit_ms and (settings.default_time_limit_ms or 0) > settings.max_time_limit_ms:
        raise QueueFileError("default_time_limit is longer than max_time_limit. Shorten it, or raise max_time_limit.")


def _check_plan(plan: PlanSettings) -> None:
    _check_duration("window", plan.window_ms, 1)
    _check_number("user_peak", plan.user_peak_percent, 100, "%")
    _check_number("user_average", plan.user_average_percent, 100, "%")
    _check_acl("submit", plan.submit)
    _check_acl("view", plan.view)
    _check_acl("administer", plan.administer)


def _check_bound(key: str, bound: Bound) -> None:
    if not bound.amounts and not bound.percents:
        return
    names = (bound.amounts.keys() | bound.percents.keys()) - {EVERY_TYPE}
    if EVERY_TYPE in bound.amounts:
        raise QueueFileError(f'{key} gives an amount for "{EVERY_TYPE}", which takes only a percentage.')
    if "memory" in names:
        raise QueueFileError(f'{key} names "memory", and that resource type is called "{MEMORY}".')
    if names - {MEMORY, VCORES}:
        _check_resource(key, Resource.of(dict.fromkeys(sorted(names), 1)))
    for name, amount in bound.amounts.items():
        if name in bound.percents:
            raise QueueFileError(f"{key} gives {name} both as an amount and as a percentage. Keep one.")
        _check_whole(f"{name} in {key}", amount, 0, MAX_AMOUNT)
    for name, percent in bound.percents.items():
        _check_number(key if name == EVERY_TYPE else f"{name} in {key}", percent, 100, "%")


def _check_min_fits(least: Bound, most: Bound) -> None:
    """An amount and a percentage cannot be compared without the cluster's size. If they conflict later, max wins."""
    for name, amount in least.amounts.items():
        if amount > most.amounts.get(name, amount):
            low, high = format_amount(name, amount), format_amount(name, most.amounts[name])
            raise QueueFileError(f"min ({low}) is above max ({high}). Lower min or raise max.")
    for name in sorted({*least.percents, *most.percents} - {*least.amounts, *most.amounts}):
        floor = least.percents.get(name, least.percents.get(EVERY_TYPE, 0))
        ceiling = most.percents.get(name, most.percents.get(EVERY_TYPE, 100))
        if floor > ceiling:
            of = "" if name == EVERY_TYPE else f" of {name}"
            raise QueueFileError(f"min ({floor:g}%{of}) is above max ({ceiling:g}%). Lower min or raise max.")


def _check_labels(labels: tuple[str, ...] | None, defaults: tuple[str, ...] | None) -> None:
    for key, names in (("labels", labels or ()), ("default_labels", defaults or ())):
        _require_at_most(len(names), MAX_LABELS, f"names in {key}")
        _check_names(key, names)
    for label in defaults or ():
        if labels is not None and label not in labels:
            raise QueueFileError(f'default_labels has "{label}", which is not in labels. Add it there.')


def _check_rule(rule: PlacementRule, is_parent: dict[str, bool]) -> None:
    _check_acl("applies_to", rule.applies_to)
    if rule.queue is None:
        return
    example = PLACEHOLDER.sub("x", rule.queue)
    if "{" in example or "}" in example:
        raise QueueFileError(
            f"{quoted(rule.queue)} has an unknown placeholder. "
            "Use {requested}, {user}, {primary_group} or {secondary_group}."
        )
    if problem := path_problem(full_path(example)):
        raise QueueFileError(f"{quoted(rule.queue)} cannot name a queue: {problem}.")
    if example == rule.queue and is_parent.get(full_path(example)):
        raise QueueFileError(f'"{rule.queue}" is a parent, and applications run in leaves. Name one of its leaves.')
    parent = full_path(rule.queue).rpartition(".")[0]
    if rule.if_missing is IfMissing.CREATE and not PLACEHOLDER.search(parent) and not is_parent.get(parent):
        parents = [path for path, has_children in is_parent.items() if has_children]
        raise QueueFileError(
            f'it creates queues under "{parent}", which is not declared as a parent.{suggestion(parent, parents)}'
        )


def _check_acl(key: str, acl: Acl | None) -> None:
    if acl is not None:
        _require_at_most(len(acl.users) + len(acl.groups), MAX_ACL_NAMES, f"names in {key}")
        _check_names(key, acl.users + acl.groups)


def _check_names(key: str, names: Iterable[str]) -> None:
    for name in names:
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
            raise QueueFileError(f"{key} has {quoted(name)}. A name is 1 to {MAX_NAME_LENGTH} printable characters.")


def _check_resource(key: str, resource: Resource) -> None:
    try:
        resources.require_valid(resource, key)
    except InvalidRequestError as error:
        raise QueueFileError(str(error)) from None


def _check_whole(key: str, value: int | None, least: int, most: int) -> None:
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise QueueFileError(f"{key} is {value}. Give a whole number from {least:,} to {most:,}.")


def _check_number(key: str, value: float | None, most: int, unit: str = "") -> None:
    if value is not None and not 0 <= value <= most:
        raise QueueFileError(f"{key} is {value:g}{unit}. Give from 0{unit} to {most}{unit}.")


def _check_duration(key: str, milliseconds: int | None, least: int) -> None:
    if milliseconds is not None and not least <= milliseconds <= MAX_DURATION:
        raise QueueFileError(f"{key} is {milliseconds}ms. Give a duration from {least}ms to 100 years.")


def _require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise QueueFileError(f"There are {count:,} {things}, and the limit is {limit:,}.")
