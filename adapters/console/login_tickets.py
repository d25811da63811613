"""Tickets: short-lived proof that someone holds a token, without revealing the token.

A ticket is the token's public part, a time and a nonce, signed with the whole token. Any of the cluster's servers can
verify one, since it can derive the token from its public part. Sign-in links and session cookies each carry a ticket.
"""

import hmac
import secrets
from enum import StrEnum
from typing import NamedTuple

from clew.adapters.api_contract import timestamps


class TicketKind(StrEnum):
    LINK = "link"
    SESSION = "session"


class Ticket(NamedTuple):
    holder: str
    """`KEY.SUBJECT`, as in the token."""
    issued: int
    nonce: str

    @staticmethod
    def parse(text: str) -> "Ticket | None":
        """None if the text is malformed. This does not verify it: compare the text with what `sign` gives."""
        try:
            holder, issued, nonce, _ = text.split("-")
            return Ticket(bytes.fromhex(holder).decode("ascii"), int(issued, 16), nonce)
        except ValueError:
            return None

    def sign(self, token: str, kind: TicketKind) -> str:
        payload = f"{self.holder.encode().hex()}-{self.issued:x}-{self.nonce}"
        return f"{payload}-{hmac.digest(token.encode(), f'{kind} {payload}'.encode(), 'sha256')[:16].hex()}"


def issue(token: str, kind: TicketKind, now: int) -> str:
    return Ticket(token.removeprefix("clew_").rpartition(".")[0], now, secrets.token_hex(4)).sign(token, kind)


def link(url: str, token: str) -> str:
    """A link that signs the token's user in, once and within the hour. Once used, it is harmless in a log."""
    return f"{url}/sign-in?code={issue(token, TicketKind.LINK, timestamps.now())}" if token else url
