"""Cancels the work for a request whose client has disconnected. uvicorn would let it run to its end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from clew.adapters.history.reader import AbandonedError


@asynccontextmanager
async def while_connected(http: Request) -> AsyncIterator[None]:
    """Cancel the block if the client disconnects. Use it only for a block that changes nothing and reads no body."""

    async def watch(limit: asyncio.Timeout) -> None:
        while (await http.receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            watching = asyncio.create_task(watch(limit))
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        if limit.expired():
            raise AbandonedError from None
        raise
