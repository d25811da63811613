"""The leader's cache of the schemas that requests name by their ids in a registry.

The registry is called on other threads, and only for an id that is not cached. Nothing from it enters the log, so
standbys and replays need no registry. Only its clear answer can refuse a record: while it fails, the record waits.
"""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from clew.adapters.producer.registered_schemas import TOO_COSTLY, writer_schema
from clew.adapters.producer.requests import UnreadableError, WriterSchema
from clew.adapters.schema_registry.client import RegistryError, ReplyTooLargeError, SchemaNotFoundError, SchemaRegistry
from clew.adapters.schema_registry.framing import schema_id_of
from clew.adapters.server.runtime import ServerRuntime

log = logging.getLogger(__name__)

REPLICATION_GRACE = 2.0
"""Seconds for which an id must stay unknown. A registry's replica may not yet have a schema that was just added."""
MAX_LOOKUPS = 8
"""How many run at once, so that a flood of unknown ids does not take a round trip for each."""
_RETRY_INTERVAL = 0.5
_MAX_SCHEMAS = 2_000
"""More than a batch can name, so that lookups for later records do not evict the schema that is needed now."""
_MAX_MISSING = 10_000


class SchemaPendingError(Exception):
    """The record cannot be judged yet. Call `RegistryCache.fetch`, and read it again."""

    def __init__(self, schema_id: int) -> None:
        self.schema_id = schema_id


class _Missing(NamedTuple):
    """An id that the registry did not have."""

    first_read: float
    """When the first batch that names it was read."""
    last_lookup: float
    """When the latest lookup began."""


class RegistryCache:
    def __init__(self, registry: SchemaRegistry, runtime: ServerRuntime) -> None:
        self._registry, self._runtime = registry, runtime
        self._schemas: dict[int, WriterSchema | str] = {}
        """A schema, or why it cannot be used. The meaning of an id never changes."""
        self._missing: dict[int, _Missing] = {}
        self._lookups: dict[int, asyncio.Task[None]] = {}
        self._upcoming: dict[int, None] = {}
        """The ids in the current batch that have not been looked up for it."""
        self._batch_time = self._failed_at = 0.0
        self._failure: RegistryError | None = None

    def start_batch(self, values: Iterable[bytes | None]) -> None:
        """Call this with records that have just been read, before `get` is called for them."""
        self._batch_time = self._runtime.elapsed()
        ids = (schema_id_of(value or b"") for value in values)
        self._upcoming = dict.fromkeys(each for each in ids if each is not None and each not in self._schemas)

    def get(self, schema_id: int) -> WriterSchema:
        """Raises `UnreadableError` if the id names no request's schema, and `SchemaPendingError` if it may yet."""
        schema = self._schemas.get(schema_id)
        if isinstance(schema, str):
            raise UnreadableError(schema)
        if schema:
            return schema
        missing = self._missing.get(schema_id)
        if missing and missing.last_lookup >= self._conclusive_from(missing.first_read):
            raise UnreadableError(
                "The leader's schema registry has no schema with its id. Use the same registry as the servers."
            )
        raise SchemaPendingError(schema_id)

    async def fetch(self, schema_id: int, seconds: float) -> None:
        """Work towards an answer for an id, for at most this long. Lookups that take longer go on in the background."""
        now = self._runtime.elapsed()
        missing = self._missing.get(schema_id)
        due = self._conclusive_from(missing.first_read) if missing else now
        if self._failure:
            due = max(due, self._failed_at + _RETRY_INTERVAL)
        if due > now:
            await asyncio.sleep(min(due - now, seconds))
            return
        # A failing registry is spared the lookups for later records.
        for each in [schema_id, *islice(self._upcoming, 0 if self._failure else MAX_LOOKUPS)]:
            if each not in self._lookups and len(self._lookups) < MAX_LOOKUPS:
                self._upcoming.pop(each, None)
                self._lookups[each] = asyncio.create_task(self._look_up(each))
        await asyncio.wait(self._lookups.values(), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    def _conclusive_from(self, first_read: float) -> float:
        """When a lookup must begin for "not found" to refuse a record of this batch.

        It must follow the batch, since the id may have been registered after an earlier record misused it. The grace is
        not repeated for each record, or a flood of them would hold up the topic.
        """
        return max(self._batch_time, first_read + REPLICATION_GRACE)

    async def _look_up(self, schema_id: int) -> None:
        batch_time, started = self._batch_time, self._runtime.elapsed()
        try:
            schema = await self._runtime.run_blocking(partial(self._load, schema_id))
        except RegistryError as error:
            if not self._failure or self._failure.status != error.status:
                log.warning("Requests from producers must wait. %s", error)
            self._failure, self._failed_at = error, self._runtime.elapsed()
            return
        finally:
            del self._lookups[schema_id]
        if self._failure:
            log.info("The schema registry at %s answers again.", self._registry.url)
        self._failure, earlier = None, self._missing.pop(schema_id, None)
        if schema is None:
            self._missing[schema_id] = _Missing(earlier.first_read if earlier else batch_time, started)
        else:
            self._schemas[schema_id] = schema
        for cache, limit in (self._schemas, _MAX_SCHEMAS), (self._missing, _MAX_MISSING):
            if len(cache) > limit:
                del cache[next(iter(cache))]

    def _load(self, schema_id: int) -> WriterSchema | str | None:
        try:
            return writer_schema(self._registry.schema(schema_id))
        except SchemaNotFoundError:
            return None
        except ReplyTooLargeError:
            return TOO_COSTLY
        except UnreadableError as error:
            return str(error)
