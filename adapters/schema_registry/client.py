"""A client for the REST API of Confluent's schema registry, which Apicurio, Karapace and Redpanda also serve."""

import base64
import http.client
import json
import os
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from clew.core.errors import InvalidRequestError, UnavailableError

TIMEOUT_SECONDS = 5
_MAX_REPLY_BYTES = 2**20
_SCHEMA_NOT_FOUND = 40403
"""The API's `error_code`. A 404 without it comes from a wrong URL or a proxy, and says nothing about the schema."""
_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


class RegistryError(UnavailableError):
    """The registry did not answer, or refused. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class SchemaNotFoundError(RegistryError):
    """The registry answered that it has no such schema."""


class ReplyTooLargeError(RegistryError):
    """The reply is larger than any schema of Clew's could make it."""


def require_registry_url(url: str) -> None:
    if "@" in url:
        raise InvalidRequestError(
            "--registry cannot hold a user or password. Set CLEW_REGISTRY_USERNAME and CLEW_REGISTRY_PASSWORD."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise InvalidRequestError(f'--registry takes a URL such as http://localhost:8081, and not "{url}".')


class SchemaRegistry:
    """Every call blocks. The login comes from CLEW_REGISTRY_USERNAME and CLEW_REGISTRY_PASSWORD."""

    def __init__(self, url: str) -> None:
        require_registry_url(url)
        self.url = url.rstrip("/")

    def register(self, subject: str, schema: dict[str, Any]) -> int:
        """Add a schema to a subject unless it is there already, and return its id."""
        return int(self._call(f"/subjects/{quote(subject, safe='')}/versions", {"schema": json.dumps(schema)}, "id"))

    def schema(self, schema_id: int) -> str:
        """The text of the schema that has this id. It need not be the text that was registered, nor Avro."""
        return str(self._call(f"/schemas/ids/{schema_id}", None, "schema"))

    def _call(self, path: str, body: dict[str, str] | None, field: str) -> Any:
        """One field of the reply."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": _CONTENT_TYPE, "Accept": _CONTENT_TYPE}
        )
        if user := os.environ.get("CLEW_REGISTRY_USERNAME"):
            login = base64.b64encode(f"{user}:{os.environ.get('CLEW_REGISTRY_PASSWORD', '')}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        registry = f"The schema registry at {self.url}"
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
                content = reply.read(_MAX_REPLY_BYTES + 1)
            if len(content) > _MAX_REPLY_BYTES:
                raise ReplyTooLargeError(f"{registry} answered {path} with more than {_MAX_REPLY_BYTES:,} bytes.")
            return json.loads(content)[field]
        except urllib.error.HTTPError as error:
            raise _refusal(f"{registry} answered {path}", error) from None
        except (OSError, http.client.HTTPException) as error:
            raise RegistryError(f"{registry} cannot be reached: {getattr(error, 'reason', error)}.") from None
        except (ValueError, KeyError, TypeError):
            raise RegistryError(f"{registry} did not answer as a schema registry does. Check its URL.") from None


def _refusal(what: str, error: urllib.error.HTTPError) -> RegistryError:
    detail, error_code = "", None
    with error, suppress(OSError, http.client.HTTPException, ValueError, KeyError, TypeError):
        detail = error.read(_MAX_REPLY_BYTES).decode(errors="replace")
        error_code = json.loads(detail)["error_code"]
    advice = " Check CLEW_REGISTRY_USERNAME and CLEW_REGISTRY_PASSWORD." if error.code in (401, 403) else ""
    kind = SchemaNotFoundError if error_code == _SCHEMA_NOT_FOUND else RegistryError
    return kind(f"{what} with {error.code}: {detail[:300]}{advice}", error.code)
