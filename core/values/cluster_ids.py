"""A cluster's id is a UUID. `clew restore` replaces it with an id from which that UUID can still be read."""

import re
import string

_SUFFIX_CHARACTERS = string.digits + string.ascii_letters
_SUCCESSOR = re.compile(r"(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})-\w{3}")


def successor_id(cluster_id: str, random: bytes) -> str:
    """The original UUID's digits and a random suffix. It is as long as a UUID, because producers expect that."""
    suffix = "".join(_SUFFIX_CHARACTERS[byte % len(_SUFFIX_CHARACTERS)] for byte in random[:3])
    return f"{original_id(cluster_id).replace('-', '')}-{suffix}"


def original_id(cluster_id: str) -> str:
    """The id that a cluster had before any `clew restore`."""
    match = _SUCCESSOR.fullmatch(cluster_id)
    return "-".join(match.groups()) if match else cluster_id


def same_history(cluster_id: str, other_id: str) -> bool:
    """Whether the two ids name the same cluster, before or after any `clew restore`."""
    return original_id(cluster_id) == original_id(other_id)
