"""Hadoop's credentials file, from which Java clients read their tokens, and the shell lines that write it on a node.

The format is Hadoop's version 0: `HDTS`, a zero byte, and then the tokens and the secrets. Each list and each string is
preceded by its length, as one of Hadoop's variable-length integers.
"""

from base64 import b64encode
from collections.abc import Mapping

from msgspec import Struct

from clew.adapters.agent.supervision.yarn_launch import TOKENS_PREFIX
from clew.adapters.yarn.writables import WritableReader, encode_strings, encode_vint

MAGIC = b"HDTS"
MASTER_KIND = b"YARN_AM_RM_TOKEN"
DELEGATION_KIND = "RM_DELEGATION_TOKEN"

_CREATE_FILE = f"""
HADOOP_TOKEN_FILE_LOCATION=$(mktemp "$CLEW_WORK_DIR/{TOKENS_PREFIX}{"X" * 24}") || exit 125
export HADOOP_TOKEN_FILE_LOCATION
""".strip()
# The master's token depends on the attempt, which is unknown at submission, so the node writes this entry. Its parts
# are the alias, identifier, password, kind and service. Each is under 128 bytes, so each length takes one byte. The
# alias is empty, or clients would not replace the token with a newer one. The identifier is a protobuf message whose
# field 15 (tag "z") holds the token without its signature.
_PRINT_MASTER_TOKEN = rf"""
counted() {{ for part; do printf "\\$(printf %03o "${{#part}}")%s" "$part"; done; }}
counted "" "z$(counted "${{CLEW_TOKEN%.*}}")" "$CLEW_TOKEN" {MASTER_KIND.decode()} ""
""".strip()


class HadoopToken(Struct, frozen=True):
    identifier: bytes
    password: bytes
    kind: bytes
    service: bytes

    @staticmethod
    def read(reader: WritableReader) -> "HadoopToken":
        return HadoopToken(reader.string(), reader.string(), reader.string(), reader.string())


class HadoopCredentials(Struct, frozen=True):
    """Tokens and secrets, each under its alias."""

    tokens: dict[bytes, HadoopToken] = {}
    secrets: dict[bytes, bytes] = {}

    def encode(self) -> bytes:
        return _encode_tokens(self.tokens) + _encode_secrets(self.secrets)


NO_CREDENTIALS = HadoopCredentials()


def worker_setup(credentials: HadoopCredentials = NO_CREDENTIALS) -> list[str]:
    """Shell lines that write a worker's credentials file. Pass them to `launch_of` as its `setup`."""
    return _write_file(_print_bytes(credentials.encode()))


def master_setup(credentials: HadoopCredentials = NO_CREDENTIALS) -> list[str]:
    """Shell lines that write a master's credentials file, with the master's own token added.

    If the submitter is itself a master, its token is dropped, so that the new master cannot pick the wrong one.
    """
    others = {alias: token for alias, token in credentials.tokens.items() if token.kind != MASTER_KIND}
    return _write_file(
        _print_bytes(_encode_tokens(others, appended_later=1)),
        _PRINT_MASTER_TOKEN,
        _print_bytes(_encode_secrets(credentials.secrets)),
    )


def _write_file(*commands: str) -> list[str]:
    return [_CREATE_FILE, "(", *commands, ') > "$HADOOP_TOKEN_FILE_LOCATION" || exit 125']


def _print_bytes(data: bytes) -> str:
    return f"echo {b64encode(data).decode()} | base64 -d"


def _encode_tokens(tokens: Mapping[bytes, HadoopToken], appended_later: int = 0) -> bytes:
    entries = (encode_strings(alias, t.identifier, t.password, t.kind, t.service) for alias, t in tokens.items())
    return MAGIC + b"\0" + encode_vint(len(tokens) + appended_later) + b"".join(entries)


def _encode_secrets(secrets: Mapping[bytes, bytes]) -> bytes:
    return encode_vint(len(secrets)) + b"".join(encode_strings(*entry) for entry in secrets.items())
