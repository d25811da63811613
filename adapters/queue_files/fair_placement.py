"""Translates the <queuePlacementPolicy> of fair-scheduler.xml."""

from clew.adapters.queue_files import hadoop_values as read
from clew.adapters.queue_files.xml_settings import Element, SettingNotes
from clew.core.errors import QueueFileError
from clew.core.queues.config import DEFAULT_QUEUE, IfMissing, PlacementRule, QueueConfig
from clew.core.queues.validation import PLACEHOLDER, error_context, full_path, quoted

_NESTED = "nestedUserQueue"
_QUEUE_BY_RULE = {
    "specified": "{requested}",
    "user": "root.{user}",
    "primaryGroup": "root.{primary_group}",
    "secondaryGroupExistingQueue": "root.{secondary_group}",
    "default": DEFAULT_QUEUE,
}
_KINDS = {kind: kind for kind in (*_QUEUE_BY_RULE, _NESTED, "reject")}
_DEFAULT_RULES = tuple(
    PlacementRule(_QUEUE_BY_RULE[kind], IfMissing.CREATE) for kind in ("specified", "user", "default")
)


def read_placement(
    policy: Element | None, queues: dict[str, QueueConfig], notes: SettingNotes
) -> tuple[PlacementRule, ...]:
    if policy is None:
        return _DEFAULT_RULES
    if not policy.children:
        raise QueueFileError(f"{policy.location}: it holds no rule. Add one, or remove the element.")
    rules = []
    for element in policy.children:
        with error_context(element.location):
            kind, is_last = _kind(element), element is policy.children[-1]
            if is_last and not _always_decides(element):
                raise QueueFileError('the last rule may pass an application on. End with "default" or "reject".')
            # Older Hadoop never treated a nested rule as terminal, so real files have further rules after one.
            if not is_last and kind != _NESTED and _always_decides(element):
                raise QueueFileError(f'"{kind}" always decides, so the rules after it are never reached. Put it last.')
            if rule := _rule(element, queues, notes):
                rules.append(rule)
    return tuple(rules)


def _rule(element: Element, queues: dict[str, QueueConfig], notes: SettingNotes) -> PlacementRule | None:
    kind = _kind(element)
    if kind == "reject":
        return PlacementRule(None)
    queue = f"{_queue(_inner(element), notes)}.{{user}}" if kind == _NESTED else _queue(element, notes)
    parent = queue.rpartition(".")[0]
    if PLACEHOLDER.search(parent):
        if _creates(_inner(element)):
            notes.add(element, "Clew creates only leaves, so this rule passes on unless the parent is declared.")
    elif parent and not (parent in queues and queues[parent].is_parent):
        notes.add(element, f'{quoted(parent)} is not declared with type="parent", so this rule never applies.')
        return None
    return PlacementRule(queue, IfMissing.CREATE if _creates(element) else IfMissing.SKIP)


def _queue(element: Element, notes: SettingNotes) -> str:
    kind, named = _kind(element), element.attributes.get("queue", "").strip()
    if named and kind == "default":
        if "{" in named:
            raise QueueFileError(f"{quoted(named)} cannot name a queue: a name may not hold braces.")
        return full_path(named)
    if named:
        notes.add(element, f'Only the "default" rule takes a queue, so {quoted(named)} is not used.')
    return _QUEUE_BY_RULE[kind]


def _kind(element: Element) -> str:
    return read.one_of(element.attributes.get("name", ""), _KINDS)


def _creates(element: Element) -> bool:
    return read.flag(element.attributes.get("create") or "true") and _kind(element) != "secondaryGroupExistingQueue"


def _inner(element: Element) -> Element:
    if len(element.children) != 1 or _kind(element.children[0]) not in _QUEUE_BY_RULE:
        raise QueueFileError(f'"{_NESTED}" must hold one rule, out of {", ".join(_QUEUE_BY_RULE)}.')
    return element.children[0]


def _always_decides(element: Element) -> bool:
    """Whether the rule is terminal: it places or rejects every application, and never passes one to the next rule."""
    kind = _kind(element)
    if kind == _NESTED:
        return _always_decides(_inner(element)) and _creates(element)
    return kind == "reject" or (kind != "specified" and _creates(element))
