"""Applies the placement rules, which choose the queue for a submission, and resolves the queue names that users type.

Throughout, `queues` maps the path of each existing queue to whether it is a parent.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache

from clew.core.errors import (
    AccessDeniedError,
    ClewError,
    ConflictError,
    InvalidRequestError,
    QueueNotFoundError,
)
from clew.core.queues.config import DEFAULT_QUEUE, ROOT, IfMissing, PlacementRule
from clew.core.queues.validation import MAX_QUEUES, PLACEHOLDER, full_path, path_problem, quoted

REQUESTED = "{requested}"


def place(
    rules: Sequence[PlacementRule], requested: str | None, user: str, groups: Sequence[str], queues: Mapping[str, bool]
) -> str:
    """The full path of the leaf for a submission. If it is not in `queues`, the caller creates it under its parent."""
    requested = (requested or "").strip()
    if requested and (problem := path_problem(full_path(requested))):
        raise InvalidRequestError(f"{quoted(requested)} cannot name a queue: {problem}.")
    # YARN's clients send "default" when the user names no queue.
    if requested not in ("", "default") and (requested != DEFAULT_QUEUE or DEFAULT_QUEUE in queues):
        return _apply_rules(rules, requested, user, groups, queues)
    try:
        return _apply_rules(rules, None, user, groups, queues)
    except ClewError:
        if requested and DEFAULT_QUEUE in queues:
            # Apply the rules again, so that naming "default" cannot bypass a rule that refuses this user.
            with suppress(ClewError):
                return _apply_rules(rules, DEFAULT_QUEUE, user, groups, queues)
        raise


def resolve(name: str, queues: Mapping[str, bool]) -> str:
    """The full path of the existing queue that `name` stands for."""
    name = name.strip()
    path = _locate(name, queues)
    if path not in queues:
        raise _not_found_error(name, queues)
    return path


def _apply_rules(
    rules: Sequence[PlacementRule], requested: str | None, user: str, groups: Sequence[str], queues: Mapping[str, bool]
) -> str:
    for number, rule in enumerate(rules, 1):
        if rule.applies_to is not None and not rule.applies_to.allows(user, groups):
            continue
        if rule.queue is None:
            advice = _advice(requested, queues)
            raise AccessDeniedError(f"Placement rule {number} refuses this submission from {quoted(user)}. {advice}")
        names = _candidate_names(rule.queue, requested, user, tuple(groups))
        for name in names:
            path = _locate(name, queues)
            if queues.get(path) is False:
                return path
            if rule.if_missing is IfMissing.CREATE and _can_create(path, queues):
                if len(queues) >= MAX_QUEUES:
                    raise ConflictError(
                        f'Queue "{path}" cannot be created: a cluster may have {MAX_QUEUES:,} queues. Use one of them.'
                    )
                return path
        # A user who names a queue is told why they cannot use it, unless the rule says to skip a missing queue.
        if names and (
            rule.if_missing is IfMissing.REFUSE
            or (rule.queue == REQUESTED and (rule.if_missing is IfMissing.CREATE or full_path(names[0]) in queues))
        ):
            raise _unusable_error(names[0], queues)
    advice = _advice(requested, queues)
    raise QueueNotFoundError(f"No placement rule gives a queue for this submission from {quoted(user)}. {advice}")


@lru_cache(maxsize=4096)
def _candidate_names(template: str, requested: str | None, user: str, groups: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, because the same users submit to the same queues again and again."""
    return tuple(_expand_template(template, requested, user, groups))


def _expand_template(template: str, requested: str | None, user: str, groups: Sequence[str]) -> Iterator[str]:
    """Fill in a rule's placeholders. Yields nothing if one has no value, and a name for each secondary group."""
    secondary: Sequence[str | None] = groups[1:] if "{secondary_group}" in template else [None]
    pieces = PLACEHOLDER.split(template)
    for group in secondary:
        people = {"user": user, "primary_group": groups[0] if groups else None, "secondary_group": group}
        values = {key: name.replace(".", "_dot_") for key, name in people.items() if name}
        if requested:
            values["requested"] = requested
        if all(key in values for key in pieces[1::2]):
            name = "".join(values[piece] if index % 2 else piece for index, piece in enumerate(pieces))
            # A user called root is not the root queue.
            is_person = pieces[0] == "" and not template.startswith(REQUESTED)
            yield f"{ROOT}.{name}" if is_person and name == full_path(name) else name


def _locate(name: str, queues: Mapping[str, bool]) -> str:
    """The full path for `name`, which need not exist. A name without dots may match a leaf anywhere in the tree."""
    path = full_path(name)
    if path in queues or "." in name:
        return path
    suffix = f".{name}"
    leaves = [other for other, is_parent in queues.items() if not is_parent and other.endswith(suffix)]
    if len(leaves) > 1:
        raise QueueNotFoundError(f"{quoted(name)} could be {_list_paths(leaves)}. Give the full path.")
    return leaves[0] if leaves else path


def _can_create(path: str, queues: Mapping[str, bool]) -> bool:
    return path not in queues and queues.get(path.rpartition(".")[0], False) and not path_problem(path)


def _unusable_error(name: str, queues: Mapping[str, bool]) -> ClewError:
    path = full_path(name)
    if path not in queues:
        return _not_found_error(name, queues)
    leaves = [other for other, is_parent in queues.items() if not is_parent and other.startswith(f"{path}.")]
    fix = f"Choose {_list_paths(leaves)}." if leaves else "Choose another queue."
    return InvalidRequestError(f'Queue "{path}" is a parent, and applications run in leaves. {fix}')


def _not_found_error(name: str, queues: Mapping[str, bool]) -> QueueNotFoundError:
    # Every path starts with "root.", which would make any two look alike, so it is left out of the comparison.
    spellings = {path.rpartition(".")[2].lower(): path for path in queues}
    spellings |= {path.removeprefix(f"{ROOT}.").lower(): path for path in queues}
    close = get_close_matches(name.removeprefix(f"{ROOT}.").lower()[:200], spellings, n=1)
    fix = f'Did you mean "{spellings[close[0]]}"?' if close else "`clew queue list` shows those that do."
    return QueueNotFoundError(f"Queue {quoted(name)} does not exist. {fix}")


def _advice(requested: str | None, queues: Mapping[str, bool]) -> str:
    if requested is None:
        return "Name a queue with --queue."
    if _locate(requested, queues) not in queues:
        return str(_not_found_error(requested, queues))
    return "Ask an administrator to change the placement rules."


def _list_paths(paths: list[str]) -> str:
    return " or ".join(f'"{path}"' for path in paths[:3]) + (f" or {len(paths) - 3:,} more" if len(paths) > 3 else "")
