"""How a large shipped file is laid out in the store, and encrypted.

`CLUSTER/files/DIGEST/` holds an object for each part, and `key`, which is written last. Each part is encrypted with
AES-GCM under the file's own key, and bound to the file's digest and the part's number. `key` holds that key, sealed
with the cluster's. So the store's contents are useless without the key file, and an agent can read only the files whose
keys the leader has given it.
"""

import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from clew.core.values.cluster_ids import original_id

KEY_OBJECT = "key"
_NONCE_BYTES = 12
PART_OVERHEAD_BYTES = _NONCE_BYTES + 16


def files_folder(cluster_id: str) -> str:
    return f"{original_id(cluster_id)}/files"


def part_name(number: int) -> str:
    return f"{number:05}"


def seal_part(key: bytes, digest: str, number: int, data: bytes) -> tuple[bytes, bytes]:
    """The part's object, in two chunks."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce, AESGCM(key).encrypt(nonce, data, f"{digest}/{number}".encode())


def open_part(key: bytes, digest: str, number: int, sealed: bytes) -> bytes | None:
    """None if it has been altered, or is another part."""
    try:
        return AESGCM(key).decrypt(
            sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], f"{digest}/{number}".encode()
        )
    except (InvalidTag, ValueError):
        return None
