"""Reads the properties of capacity-scheduler.xml, and explains why each unused one is ignored."""

import re
from collections.abc import Collection

from clew.adapters.queue_files.xml_settings import Element, SettingNotes, XmlSettings
from clew.core.errors import QueueFileError, suggestion
from clew.core.queues.validation import quoted

PREFIX = "yarn.scheduler.capacity."
MAX_SUBSTITUTIONS = 20
MAX_SUBSTITUTED_LENGTH = 10_000
_REFERENCE = re.compile(r"\$\{([^}$\s]{1,500})\}")

# Why a key is ignored. The first pattern that matches the key gives the reason.
_REASONS = {
    r"accessible-node-labels\.": "Shares and limits are of the whole cluster, not of each label.",
    r"minimum-user-limit-percent|user-settings\.": (
        'A user has one fixed limit, from user-limit-factor. An ordering-policy of "fair" shares a busy queue.'
    ),
    r"acl_application_max_priority": "Only a leaf uses this, on Hadoop and here. Set it on each leaf.",
    r"intra-queue-preemption": "Preemption is allowed or not for a whole queue, by disable_preemption.",
    r"\.priority$|workflow-priority": "Queues and workflows have no priority. Applications do.",
    r"size-based-weight": "An application's weight does not grow with its demand.",
    r"max-queues$|maximum-queue-depth$|parent-template\.": "Clew creates only leaves, up to 5,000 queues in all.",
    r"reservation-(agent|planner)$": "Clew has one reservation planner, which is greedy.",
    r"mapping-rule-json-file$": "Clew reads no other file. Put the rules in mapping-rule-json.",
    r"locality|per-node-heartbeat|schedule-asynchronously|fail-fast|user-metrics|lazy-preemption|look-all-nodes": (
        "This tunes Hadoop's scheduling loop, and Clew's has no such setting."
    ),
    r"\.(user-limit-factor|maximum-am-resource-percent|default-application-priority|maximum-applications)$": (
        "Only a leaf uses this, on Hadoop and here. Set it on each leaf."
    ),
}
# These values ask for what Clew does anyway, so they need no note.
_HARMLESS = {
    "acl_application_max_priority": "*",
    "minimum-user-limit-percent": "100",
    "priority": "0",
    "workflow-priority-mappings-override.enable": "false",
}


def read_properties(top: Element, notes: SettingNotes) -> XmlSettings:
    """Return each property that has a value, by its name without `PREFIX`."""
    properties = []
    for element in top.children:
        parts = element.attributes | {child.name: child.text for child in element.children}
        if element.name != "property" or not parts.get("name", "").strip():
            notes.add(element, "This is not a <property> with a <name>.")
        elif parts.get("value"):
            line = next((child.line for child in element.children if child.name == "name"), element.line)
            properties.append(Element(parts["name"].strip(), line, parts["value"]))

    values = {each.name: each.text for each in properties}
    scheduler_properties = []
    for each in properties:
        if each.name.startswith(PREFIX):
            scheduler_properties.append(Element(each.name.removeprefix(PREFIX), each.line, _substituted(each, values)))
        else:
            notes.add(each, "This is not a setting of the capacity scheduler.")
    # A blank value counts as unset, except in an ACL or a list of labels, where it means nobody or no label.
    return XmlSettings(
        (each for each in scheduler_properties if each.text.strip() or re.search(r"\.acl_|-labels$", each.name)), notes
    )


def note_unread(settings: XmlSettings, paths: Collection[str]) -> None:
    """Give a reason for each property that the translation did not use. `paths` are the listed queues."""
    known = sorted({_split(name, paths)[1] for name in settings.looked_up})

    def why(element: Element) -> str | None:
        owner, key = _split(element.name, paths)
        # A key that was looked up but never used is a default that every queue overrides.
        if element.name in settings.looked_up or _HARMLESS.get(key) == element.text.strip():
            return None
        if reason := next((why for pattern, why in _REASONS.items() if re.search(pattern, element.name)), None):
            return reason
        if key in known:
            return f"It has no effect on {owner or 'the cluster'}, given the rest of this file."
        child, _, rest = key.partition(".")
        if owner and (rest in known or rest.rpartition(".")[2] in ("capacity", "queues")) and "template" not in key:
            return f"{quoted(child)} is not listed in {owner}.queues."
        return f"Clew has no such setting.{suggestion(key[:200], known)}"

    settings.note_unread(why)


def _split(name: str, paths: Collection[str]) -> tuple[str, str]:
    """Split a property's name into the path of the deepest listed queue that it starts with, if any, and the key."""
    owner, key = "", name
    while "." in key:
        head, _, rest = key.partition(".")
        if (path := f"{owner}.{head}" if owner else head) not in paths:
            break
        owner, key = path, rest
    return owner, key


def _substituted(element: Element, values: dict[str, str]) -> str:
    """Expand `${key}` from the other properties of this file. Unlike Hadoop, this never reads the environment."""
    text = element.text
    for _ in range(MAX_SUBSTITUTIONS + 1):
        match = _REFERENCE.search(text)
        if match is None or match[1] not in values:
            return text
        text = text[: match.start()] + values[match[1]] + text[match.end() :]
        if len(text) > MAX_SUBSTITUTED_LENGTH:
            break
    raise QueueFileError(
        f"{element.location}: its ${{...}} references go past {MAX_SUBSTITUTIONS} steps or "
        f"{MAX_SUBSTITUTED_LENGTH:,} characters. Write the value in place."
    )
