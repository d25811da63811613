"""Passes: short-lived proofs that someone holds a token, which do not give the token away.

A pass is the token's public part, a time and a nonce, signed with the whole token. Any of the cluster's servers can
check one, since it can derive the token from its public part. A sign-in link carries one, and so does a session.
"""

import hmac
import secrets
from enum import StrEnum
from typing import NamedTuple

from clew.adapters.api_contract import timestamps


class Use(StrEnum):
    LINK = "link"
    SESSION = "session"


class Pass(NamedTuple):
    holder: str
    """`KEY.SUBJECT`, as in the token."""
    issued: int
    nonce: str

    @staticmethod
    def read(text: str) -> "Pass | None":
        """Whether it is genuine is another matter: see `sign`."""
        try:
            holder, issued, nonce, _ = text.split("-")
            return Pass(bytes.fromhex(holder).decode("ascii"), int(issued, 16), nonce)
        except ValueError:
            return None

    def sign(self, token: str, use: Use) -> str:
        claim = f"{self.holder.encode().hex()}-{self.issued:x}-{self.nonce}"
        return f"{claim}-{hmac.digest(token.encode(), f'{use} {claim}'.encode(), 'sha256')[:16].hex()}"


def issue(token: str, use: Use, now: int) -> str:
    return Pass(token.removeprefix("clew_").rpartition(".")[0], now, secrets.token_hex(4)).sign(token, use)


def link(url: str, token: str) -> str:
    """A link that signs the token's user in, once and within the hour. It is harmless in a log or a history after."""
    return f"{url}/sign-in?code={issue(token, Use.LINK, timestamps.now())}" if token else url
