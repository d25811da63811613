"""Sends many submissions in a few requests, and keeps each one's outcome apart."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from clew.adapters.api_contract.requests import MAX_BATCH, MAX_REQUEST_BYTES, Submit, SubmitBatch
from clew.adapters.client.transport import Transport
from clew.adapters.serialization import to_json
from clew.core.errors import ClewError, InvalidRequestError, OverloadedError, UnavailableError, UpgradeRequiredError
from clew.core.ids import ApplicationId

Outcomes = dict[int, ApplicationId | ClewError]

_BATCH_BYTES = MAX_REQUEST_BYTES - 1024


def submit_all(transport: Transport, requests: Mapping[int, Submit]) -> Outcomes:
    """Each request's outcome, under its key. Once the cluster is unavailable, that is the outcome of all the rest."""
    outcomes: Outcomes = {}
    try:
        for batch in _batches(requests):
            outcomes |= _submit_batch(transport, batch)
            # Singly, a submission is retried while the server is overloaded, and suits a server of any release.
            for key in [key for key in batch if key not in outcomes]:
                outcomes[key] = _submit_one(transport, batch[key])
    except UnavailableError as error:
        return dict.fromkeys(requests, error) | outcomes
    return outcomes


def _batches(requests: Mapping[int, Submit]) -> Iterator[dict[int, Submit]]:
    batch, total = dict[int, Submit](), 0
    for key, request in requests.items():
        size = _size_of(request)
        if batch and (len(batch) == MAX_BATCH or total + size > _BATCH_BYTES):
            yield batch
            batch, total = {}, 0
        batch[key], total = request, total + size
    if batch:
        yield batch


def _size_of(request: Submit) -> int:
    """One that cannot be encoded goes alone, so that its error is its own."""
    with suppress(TypeError, UnicodeEncodeError):
        return len(to_json(request)) + 1
    return _BATCH_BYTES + 1


def _submit_batch(transport: Transport, batch: dict[int, Submit]) -> Outcomes:
    """The outcomes that are final."""
    # A malformed submission has the whole batch refused, as does a server of 0.1.0.
    with suppress(InvalidRequestError, UpgradeRequiredError):
        if len(batch) > 1:
            replies = zip(batch, transport.send(SubmitBatch(tuple(batch.values()))), strict=True)
            return {
                key: each.refusal.as_error() if each.refusal else ApplicationId(each.application_id or "")
                for key, each in replies
                if not each.refusal or each.refusal.error != OverloadedError.__name__
            }
    return {}


def _submit_one(transport: Transport, request: Submit) -> ApplicationId | ClewError:
    try:
        return ApplicationId(transport.send(request))
    except UnavailableError:
        raise
    except ClewError as error:
        return error
