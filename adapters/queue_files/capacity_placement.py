"""Translates the queue mappings of capacity-scheduler.xml, in their legacy and JSON forms."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from clew.adapters.queue_files import hadoop_values as read
from clew.adapters.queue_files.xml_settings import XmlSettings
from clew.core.access.acl import Acl
from clew.core.errors import QueueFileError, QueueNotFoundError
from clew.core.queues.config import DEFAULT_QUEUE, ROOT, IfMissing, PlacementRule, QueueConfig
from clew.core.queues.placement import REQUESTED, resolve
from clew.core.queues.validation import MAX_RULES, PLACEHOLDER, full_path, quoted

_LEGACY, _JSON = "queue-mappings", "mapping-rule-json"
_VARIABLES = {
    "%user": "{user}",
    "%primary_group": "{primary_group}",
    "%secondary_group": "{secondary_group}",
    "%specified": REQUESTED,
}
_POLICIES = {
    "specified": "%specified",
    "defaultQueue": "%default",
    "user": "%user",
    "applicationName": "%application",
    "primaryGroup": "%primary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroup": "%secondary_group",
    "secondaryGroupUser": "%secondary_group.%user",
}
_POLICY_NAMES = {name: name for name in (*_POLICIES, "reject", "setDefaultQueue", "custom")}


class _JsonRule(Struct, rename="camel"):
    type: str
    matches: str
    policy: str
    parent_queue: str = ""
    custom_placement: str = ""
    value: str = ""
    create: bool = True
    fallback_result: str = "skip"


class _JsonRules(Struct):
    rules: list[_JsonRule] = []


def read_placement(settings: XmlSettings, queues: dict[str, QueueConfig]) -> tuple[PlacementRule, ...]:
    translator = _MappingTranslator(settings, queues)
    if settings.get(lambda text: read.one_of(text, {"legacy": False, "json": True}), "mapping-rule-format"):
        mappings = settings.get(lambda text: list(translator.json_rules(text)), _JSON) or []
    else:
        mappings = settings.get(lambda text: list(translator.legacy_rules(text)), _LEGACY) or []
    requested, overrides = translator.requested_rule(), settings.get(read.flag, "queue-mappings-override.enable")
    return (
        (*mappings, requested, *translator.default_rules())
        if overrides
        else (requested, *mappings, *translator.default_rules())
    )


class _MappingTranslator:
    """Turns mappings into placement rules.

    Hadoop creates queues only under parents that allow it. In Clew, those are the parents that have a template.
    """

    def __init__(self, settings: XmlSettings, queues: dict[str, QueueConfig]) -> None:
        self._settings = settings
        self._is_parent = {path: queue.is_parent for path, queue in queues.items()}
        self._auto_create_parents = {path for path, queue in queues.items() if queue.template is not None}
        self._fixed_parents = {path for path, queue in queues.items() if queue.is_parent} - self._auto_create_parents
        self._default = "default"

    def requested_rule(self) -> PlacementRule:
        """The rule that puts an application in the queue that it names."""
        if self._fixed_parents:
            why = "Queues are created here by mappings, and not by naming one that does not exist yet."
            for path in self._auto_create_parents:
                keys = (f"{path}.auto-queue-creation-v2.enabled", f"{path}.auto-create-child-queue.enabled")
                self._settings.note(why, *keys)
        return PlacementRule(REQUESTED, IfMissing.REFUSE if self._fixed_parents else IfMissing.CREATE)

    def default_rules(self, applies_to: Acl | None = None) -> list[PlacementRule]:
        path = self._existing(self._default)
        if path is None and ROOT in self._auto_create_parents:
            return [PlacementRule(DEFAULT_QUEUE, IfMissing.CREATE, applies_to)]
        return [] if path is None or self._is_parent[path] else [PlacementRule(path, applies_to=applies_to)]

    def legacy_rules(self, text: str) -> Iterator[PlacementRule]:
        items = [item.strip() for item in text.split(",") if item.strip()]
        _require_rule_limit(len(items))
        for item in items:
            parts = [part.strip() for part in item.split(":")]
            if len(parts) != 3 or not all(parts) or parts[0].lower() not in ("u", "g"):
                raise QueueFileError(f"{quoted(item)} is not a mapping. Write u:USER:QUEUE or g:GROUP:QUEUE.")
            yield from self._rule(_LEGACY, parts[2], _submitters(parts[1], is_group=parts[0].lower() == "g"))

    def json_rules(self, text: str) -> Iterator[PlacementRule]:
        try:
            rules = msgspec.json.decode(text, type=_JsonRules).rules
        except (msgspec.DecodeError, RecursionError) as error:
            raise QueueFileError(f"the rules cannot be read: {error}.") from None
        _require_rule_limit(len(rules))
        for number, rule in enumerate(rules, 1):
            is_group = read.one_of(rule.type, {"user": False, "group": True, "application": None})
            policy = read.one_of(rule.policy, _POLICY_NAMES)
            applies_to = _submitters(rule.matches.strip(), is_group=bool(is_group))
            if applies_to and (is_group is None or policy == "setDefaultQueue"):
                why = "Clew's rules cannot match an application's name, or change the default for some users."
                self._settings.note(f"Rule {number} is left out. {why}", _JSON)
            elif policy == "setDefaultQueue":
                self._default = rule.value
            elif policy == "reject":
                yield PlacementRule(None, applies_to=applies_to)
            else:
                yield from self._json_rule(rule, policy, applies_to)

    def _json_rule(self, rule: _JsonRule, policy: str, applies_to: Acl | None) -> Iterator[PlacementRule]:
        target = rule.custom_placement if policy == "custom" else _POLICIES[policy]
        if rule.parent_queue and policy not in ("custom", "specified", "defaultQueue"):
            target = f"{rule.parent_queue}.{target}"
        if policy == "defaultQueue":
            target = rule.value or target
        yield from self._rule(_JSON, target, applies_to, may_create=rule.create)
        otherwise = {"skip": [], "reject": [PlacementRule(None, applies_to=applies_to)]}
        yield from read.one_of(rule.fallback_result, otherwise | {"placeDefault": self.default_rules(applies_to)})

    def _rule(self, key: str, target: str, applies_to: Acl | None, may_create: bool = True) -> Iterator[PlacementRule]:
        names = [_VARIABLES.get(name, name) for name in target.replace("%default", self._default).split(".")]
        queue, parent = ".".join(names), ".".join(names[:-1])
        if "%" in queue or re.search("[{}]", target):
            self._settings.note(f"The mapping to {quoted(target)} is left out: Clew has no such variable.", key)
            return
        is_fixed = not PLACEHOLDER.search(queue)
        if is_fixed and (path := self._existing(queue)):
            yield PlacementRule(path, applies_to=applies_to)
            return

        if PLACEHOLDER.search(parent):
            creates = self._fixed_parents <= {ROOT} and bool(self._auto_create_parents)
            if self._auto_create_parents and may_create and not creates:
                why = "since only some of the parents that it could name allow that"
                self._settings.note(f"The mapping to {quoted(target)} creates no queue, {why}.", key)
        elif parent:
            parent = self._parent(parent)
            queue, creates = f"{parent}.{names[-1]}", parent in self._auto_create_parents
        else:
            creates = not self._fixed_parents if queue == REQUESTED else ROOT in self._auto_create_parents
        if is_fixed and not creates:
            try:
                resolve(queue, self._is_parent)
            except QueueNotFoundError as error:
                raise QueueFileError(str(error)) from None
        yield PlacementRule(queue, IfMissing.CREATE if creates and may_create else IfMissing.SKIP, applies_to)

    def _existing(self, name: str) -> str | None:
        """The path of the listed queue with this name. Even a parent may go by its short name, if that is unique."""
        if full_path(name) in self._is_parent:
            return full_path(name)
        paths = [path for path in self._is_parent if path.rpartition(".")[2] == name]
        return paths[0] if len(paths) == 1 else None

    def _parent(self, name: str) -> str:
        path = self._existing(name)
        if path is None or not self._is_parent[path]:
            raise QueueFileError(f"a mapping is to a queue under {quoted(name)}, which is not a listed parent.")
        return path


def _submitters(name: str, *, is_group: bool) -> Acl | None:
    if name in ("*", "%user"):
        return None
    return Acl(groups=(name,)) if is_group else Acl(users=(name,))


def _require_rule_limit(count: int) -> None:
    if count > MAX_RULES:
        raise QueueFileError(f"there are {count:,} mappings, and the limit is {MAX_RULES:,}.")
