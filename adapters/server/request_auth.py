"""Authenticates a record from the Kafka requests topic, and decrypts the request in it."""

from functools import lru_cache
from typing import NamedTuple

from clew.adapters.api_contract.requests import MAX_REQUEST_BYTES
from clew.adapters.producer.requests import (
    PlainRequest,
    RegisteredSchemas,
    SealedRequest,
    UnreadableError,
    decode,
    schema_of,
)
from clew.adapters.producer.sealing import sealing_key, unseal
from clew.adapters.server import credentials
from clew.adapters.server.keys import Keys
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller, Role
from clew.core.errors import AccessDeniedError, AuthenticationError, InvalidRequestError
from clew.core.request_topic.state import MAX_REQUEST_AGE, Seal
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.clock import Clock
from clew.core.values.units import MINUTE, format_time

MAX_CLOCK_SKEW = 5 * MINUTE


class AuthenticatedRequest(NamedTuple):
    request: PlainRequest
    caller: Caller
    seal: Seal | None = None
    expiry_time: int = 0
    read_time: int = 0
    """When the leader read the record, by the cluster's time or the wall clock, whichever is nearer to the sender's."""

    def require_valid(self) -> None:
        """Raise if a sealed request has expired, or names a user other than its token's."""
        if self.seal is None:
            return
        if self.request.user not in ("", self.caller.user):
            raise AccessDeniedError(
                f"The token is {self.caller.user}'s, and cannot act as another. Leave `user` empty."
            )
        if not 0 < self.expiry_time - self.seal.sent_time <= MAX_REQUEST_AGE:
            raise InvalidRequestError("A request's expiry_time must follow its sent_time, by a day at most.")
        if self.expiry_time <= self.read_time:
            raise AuthenticationError(
                f"The request expired at {format_time(self.expiry_time)}, before the leader read it. Send it again."
            )


def authenticate_record(
    value: bytes | None,
    cluster: Cluster,
    keys: Keys,
    auth: Auth,
    now: int,
    clock: Clock,
    registered: RegisteredSchemas | None,
) -> AuthenticatedRequest:
    """Raises `UnreadableError` if the record has no trustworthy sender and request id to log an outcome under."""
    if value is None:
        raise UnreadableError("Its batch decompresses to more than 2 MiB, or its headers cannot be read.")
    if len(value) > MAX_REQUEST_BYTES:
        raise UnreadableError(f"It is larger than the limit of {MAX_REQUEST_BYTES:,} bytes.")
    if auth is not Auth.SIMPLE and schema_of(value, registered)[0].kind is not SealedRequest:
        raise UnreadableError("It is not sealed, and this cluster requires requests to be sealed with a token.")
    message = decode(value, registered)
    if isinstance(message, SealedRequest):
        authenticated = _decrypt(message, cluster, keys, now, clock, registered)
    else:
        authenticated = _with_claimed_user(message)
    request_id = authenticated.request.request_id
    if not 0 < len(request_id) <= limits.MAX_NAME or "\0" in request_id:
        raise UnreadableError(f"Its request_id is not 1 to {limits.MAX_NAME} characters other than NUL.")
    return authenticated


def _with_claimed_user(request: PlainRequest) -> AuthenticatedRequest:
    """Under `--auth simple`, the request's own `user` field is trusted."""
    try:
        return AuthenticatedRequest(request, credentials.claimed(request.user or "anonymous"))
    except InvalidRequestError:
        raise UnreadableError("Its user is not a name made of letters, digits and . _ @ + - only.") from None


@lru_cache(maxsize=1024)
def _sealing_keys(keys: Keys, cluster_id: str, token_id: str) -> list[bytes]:
    """One candidate for each of the cluster's keys, since a token's id does not say which key signed it."""
    tokens = (credentials.token_for(keys, cluster_id, token_id, key_id) for key_id in reversed(keys.ids))
    return [sealing_key(token, cluster_id) for token in tokens]


def _decrypt(
    sealed: SealedRequest, cluster: Cluster, keys: Keys, now: int, clock: Clock, registered: RegisteredSchemas | None
) -> AuthenticatedRequest:
    is_plausible_id = len(sealed.token_id) <= 2 * limits.MAX_NAME
    attempts = (
        unseal(sealed, key) for key in (_sealing_keys(keys, cluster.id, sealed.token_id) if is_plausible_id else ())
    )
    payload = next((each for each in attempts if each is not None), None)
    if payload is None:
        raise UnreadableError(
            "The request could not be decrypted. Check the token, the cluster's id and the associated data."
        )
    try:
        caller = credentials.caller_for(cluster, sealed.token_id, now)
    except AuthenticationError:
        raise UnreadableError("Its token has expired or was cancelled.") from None
    if caller.role is not Role.USER:
        raise UnreadableError("Its token is not a user's.")
    seal = Seal(sealed.token_id, sealed.nonce.hex(), sealed.sent_time)
    if cluster.request_topic.has_seen(seal):
        raise UnreadableError("It is a copy of an earlier record, or repeats its nonce.")
    read_time = clock.nearest(now, seal.sent_time)
    if cluster.request_topic.may_have_forgotten(seal, read_time):
        raise UnreadableError("Its sent_time is too old to rule out a replayed record. Seal it again.")
    if seal.sent_time > read_time + MAX_CLOCK_SKEW:
        raise UnreadableError("Its sent_time is over five minutes ahead of the leader's clock. Give milliseconds.")
    request = decode(payload, registered)
    if isinstance(request, SealedRequest):
        raise UnreadableError("It is sealed twice.")
    return AuthenticatedRequest(request, caller, seal, sealed.expiry_time, read_time)
