"""Size limits on what users send. They keep every event well under the largest record that a Kafka broker accepts."""

import re
from collections.abc import Iterable, Sized

from clew.core.errors import InvalidRequestError
from clew.core.values.units import DAY

MAX_TASKS = 100_000
MAX_GANG = 10_000
MAX_ATTEMPTS = 100
MAX_ASKS = 1_000
MAX_FILES = 256
MAX_TAGS = 10
MAX_LIST = 1_000
MAX_LIST_BYTES = 128 * 1024
MAX_NAME = 256
MAX_URL = 2_048
MAX_COMMAND_BYTES = 128 * 1024
MAX_ENV_BYTES = 128 * 1024
MAX_DIAGNOSTICS_BYTES = 16 * 1024
MAX_PRIORITY = 2**31 - 1
MAX_DURATION = 36_500 * DAY
MAX_CPU_MS = 2**48

_WORD = re.compile(r"\w[\w.@+-]*")


def require_length(text: str, what: str, limit: int = MAX_NAME) -> None:
    if len(text) > limit:
        raise InvalidRequestError(f"{what} is {len(text):,} characters long, and the limit is {limit:,}.")
    if "\0" in text:
        raise InvalidRequestError(f"{what} contains a NUL character. Remove it.")


def require_word(text: str, what: str) -> None:
    """Check the name of a user, group, node or label. These are used in paths, ACL strings and headers."""
    require_length(text, what)
    if not _WORD.fullmatch(text):
        raise InvalidRequestError(f"{what} is {text!r}. Use letters, digits and . _ @ + - only.")


def require_count(items: Sized, what: str, limit: int = MAX_LIST) -> None:
    if len(items) > limit:
        raise InvalidRequestError(f"There are {len(items):,} {what}, and the limit is {limit:,}.")


def require_names(names: tuple[str, ...], what: str, limit: int = MAX_LIST) -> None:
    if not names:
        return
    require_count(names, what, limit)
    for name in names:
        require_length(name, f"One of the {what}")
    if (size := len("".join(names).encode(errors="replace"))) > MAX_LIST_BYTES:
        raise InvalidRequestError(f"The {what} take {size:,} bytes, and the limit is {MAX_LIST_BYTES:,}.")


def require_range(number: int | None, what: str, lowest: int, highest: int) -> None:
    if number is not None and not lowest <= number <= highest:
        raise InvalidRequestError(f"{what} is {number:,}. Give a number from {lowest:,} to {highest:,}.")


def require_bytes(texts: Iterable[str], what: str, limit: int) -> None:
    joined = " ".join(texts)
    if "\0" in joined:
        raise InvalidRequestError(f"{what} contains a NUL character, which cannot be passed to a process.")
    if (size := len(joined.encode())) > limit:
        raise InvalidRequestError(f"{what} is {size:,} bytes, and the limit is {limit:,}. Ship the data as a file.")


def truncate(diagnostics: str) -> str:
    """Shorten diagnostics to fit in an event. Both ends are kept: one says what failed, and the other usually why."""
    data = diagnostics.encode(errors="replace")
    if len(data) <= MAX_DIAGNOSTICS_BYTES:
        return data.decode()
    kept = (MAX_DIAGNOSTICS_BYTES - 64) // 2
    head, tail = data[:kept].decode(errors="ignore"), data[-kept:].decode(errors="ignore")
    return f"{head}\n[... {len(data) - 2 * kept:,} bytes cut ...]\n{tail}"
