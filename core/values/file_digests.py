"""A stored file's digest also says where the file is. One in the store has its size after a dash."""

import re

_IN_STORE = re.compile("[0-9a-f]{44}-([0-9]{1,15})")


def size_in_store(digest: str) -> int | None:
    """The file's size in bytes, or None if it is stored beside the log."""
    found = _IN_STORE.fullmatch(digest)
    return int(found[1]) if found else None
