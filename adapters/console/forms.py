"""Reads and validates what a browser sends: a form's fields, and a URL's query parameters."""

from collections.abc import Collection
from urllib.parse import parse_qsl

from starlette.requests import Request

from clew.adapters.http_server.bodies import read_body
from clew.core.errors import InvalidRequestError

_MAX_FORM_BYTES = 16 * 1024


async def read_form(http: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_body(http, _MAX_FORM_BYTES)).decode(errors="replace")))


def text(http: Request, name: str) -> str | None:
    return http.query_params.get(name, "").strip() or None


def choice(http: Request, name: str, among: Collection[str]) -> str | None:
    given = text(http, name)
    if given is not None and given not in among:
        raise InvalidRequestError(f'The {name} in the address is "{given[:80]}". Use one of {", ".join(among)}.')
    return given


def number(http: Request, name: str) -> int | None:
    given = text(http, name)
    return None if given is None else whole_number(given, f"{name} in the address")


def whole_number(given: str, name: str) -> int:
    if not (given.isascii() and given.isdigit() and len(given) < 19):
        raise InvalidRequestError(f'The {name} is "{given[:80]}". Use a whole number.')
    return int(given)
