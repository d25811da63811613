"""The path that `--output` names, whose placeholders are those of Slurm's file name patterns."""

import re

from clew.core.errors import InvalidRequestError
from clew.core.values import limits

_PLACEHOLDER = re.compile(r"%(\d{0,2})(.?)", re.DOTALL | re.ASCII)
_LETTERS = frozenset("AajJtxuN%")


def require_output_path(pattern: str) -> None:
    limits.require_length(pattern, "The output's path", limits.MAX_URL)
    if not pattern or pattern.endswith("/") or "\0" in pattern:
        raise InvalidRequestError(f"--output is {pattern[:80]!r}. Give the path of a file, such as logs/%A_%a.log.")
    for match in _PLACEHOLDER.finditer(pattern):
        if match[2] not in _LETTERS:
            raise InvalidRequestError(
                f"--output has {match[0]!r}, which is not a placeholder. Use %A (application), %a (task), %j (both), "
                "%J (container), %x (name), %u (user), %N (node), or %% for a percent sign."
            )


def output_path(
    pattern: str,
    *,
    application_id: str,
    container_id: str,
    task: int | None,
    many: bool,
    name: str,
    user: str,
    node: str,
) -> str:
    """Fill in the placeholders. `many` says that the application has several tasks. No value adds a folder."""
    values = {
        "A": application_id,
        "a": str(task or 0),
        "t": str(task or 0),
        "j": f"{application_id}_{task}" if many else application_id,
        "J": container_id,
        "x": name,
        "u": user,
        "N": node,
        "%": "%",
    }

    def fill(match: re.Match[str]) -> str:
        value = values[match[2]].replace("/", "_")
        return value.zfill(int(match[1] or 0)) if match[2] in "at" else value

    return _PLACEHOLDER.sub(fill, pattern)
