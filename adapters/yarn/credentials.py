"""Hadoop's credentials file, from which its clients take their tokens, and the shell that gives a container one."""

from base64 import b64encode
from collections.abc import Mapping

from msgspec import Struct

MAGIC = b"HDTS"
MASTER_KIND = b"YARN_AM_RM_TOKEN"
DELEGATION_KIND = "RM_DELEGATION_TOKEN"
LONG_COUNT = 0x90
"""A count above 127 is written as this less the number of its bytes, and then those bytes."""

# Whoever may view an application can fetch its files by name, so this one has a name that cannot be guessed.
_NEW_FILE = f"""
HADOOP_TOKEN_FILE_LOCATION=$(mktemp "$CLEW_WORK_DIR/.tokens.{"X" * 24}") || exit 125
export HADOOP_TOKEN_FILE_LOCATION
""".strip()
# Only the node knows the attempt, and so the token. Each part is under 128 bytes, so its length takes one.
# The identifier is a protobuf message whose field 15 ("z") holds the token less its signature. Clients replace a token
# with a newer one only if its alias is empty.
_OWN_TOKEN = rf"""
counted() {{ for part; do printf "\\$(printf %03o "${{#part}}")%s" "$part"; done; }}
counted "" "z$(counted "${{CLEW_TOKEN%.*}}")" "$CLEW_TOKEN" {MASTER_KIND.decode()} ""
""".strip()


class HadoopToken(Struct, frozen=True):
    identifier: bytes
    password: bytes
    kind: bytes
    service: bytes


class Credentials(Struct, frozen=True):
    """Tokens and secrets, each under its alias."""

    tokens: dict[bytes, HadoopToken] = {}
    secrets: dict[bytes, bytes] = {}

    def encode(self) -> bytes:
        return _tokens(self.tokens) + _secrets(self.secrets)


NO_CREDENTIALS = Credentials()


def worker_setup(credentials: Credentials = NO_CREDENTIALS) -> list[str]:
    """Lines for `launch_of` that write a container's credentials file."""
    return _writing(_printing(credentials.encode()))


def master_setup(credentials: Credentials = NO_CREDENTIALS) -> list[str]:
    """Likewise for a master, whose own token takes the place of any that its submitter had as a master."""
    others = {alias: token for alias, token in credentials.tokens.items() if token.kind != MASTER_KIND}
    return [
        *_writing(_printing(_tokens(others, to_follow=1)), _OWN_TOKEN, _printing(_secrets(credentials.secrets))),
        # Clew has no web proxy, so a master's pages are served from their own root.
        'export APPLICATION_WEB_PROXY_BASE="" APP_SUBMIT_TIME_ENV="$(date +%s)000"',
    ]


def _writing(*commands: str) -> list[str]:
    return [_NEW_FILE, "(", *commands, ') > "$HADOOP_TOKEN_FILE_LOCATION" || exit 125']


def _printing(data: bytes) -> str:
    return f"echo {b64encode(data).decode()} | base64 -d"


def _tokens(tokens: Mapping[bytes, HadoopToken], to_follow: int = 0) -> bytes:
    entries = (_strings(alias, t.identifier, t.password, t.kind, t.service) for alias, t in tokens.items())
    return MAGIC + b"\0" + _count(len(tokens) + to_follow) + b"".join(entries)


def _secrets(secrets: Mapping[bytes, bytes]) -> bytes:
    return _count(len(secrets)) + b"".join(_strings(*entry) for entry in secrets.items())


def _strings(*strings: bytes) -> bytes:
    return b"".join(_count(len(string)) + string for string in strings)


def _count(number: int) -> bytes:
    size = (number.bit_length() + 7) // 8
    return bytes([number]) if number < 128 else bytes([LONG_COUNT - size]) + number.to_bytes(size)
