"""The shuffle service: an agent's HTTP port, from which MapReduce's reducers fetch the output of its maps.

A reducer asks for its own partition of several maps at once, and signs the request's URL with the job's secret. The
reply proves that the node knows the secret too, and then holds a header and the bytes of each partition in turn.
"""

import asyncio
import hmac
import os
import re
import socket
import struct
from base64 import b64encode
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from clew.adapters.agent.map_outputs import MapOutputs
from clew.adapters.http_server.web_server import WebServer
from clew.adapters.server.time_slicing import KeyedSemaphore
from clew.adapters.yarn.writables import encode_strings, encode_vint
from clew.core.errors import ClewError

T = TypeVar("T")

MAX_FETCHES = 256
MAX_FETCHES_PER_JOB = 32
"""Beyond either limit a reducer is told to come back later, which it does not count as a failure."""
MAX_MAPS = 100
"""In one request. Hadoop asks for 20 at most."""
_THREADS_PER_JOB = 2
_PIECE_BYTES = 2**19
_PROTOCOL = {"name": "mapreduce", "version": "1.0.0"}
_INDEX_RECORD = struct.Struct(">QQQ")
"""An index has one for each reducer: its partition's offset, its uncompressed size and its stored size."""
_INDEX_CHECKSUM_BYTES = 8


class _Partition(NamedTuple):
    attempt: str
    header: bytes
    offset: int
    size: int


@contextmanager
def shuffling(listening: socket.socket, outputs: MapOutputs) -> Iterator[None]:
    """Run the service in a thread."""
    web = WebServer(ShuffleService(outputs, listening.getsockname()[1]), listening)
    with listening, ThreadPoolExecutor(1, thread_name_prefix="shuffle") as thread:
        running = thread.submit(asyncio.run, web.serve())
        try:
            yield
        finally:
            web.should_exit = True
            running.result()


class ShuffleService:
    def __init__(self, outputs: MapOutputs, port: int) -> None:
        self._outputs, self._port = outputs, port
        self._fetches: Counter[str] = Counter()
        self._threads = KeyedSemaphore(_THREADS_PER_JOB)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as held:
            response = await self._answer(Request(scope), held)
            response.headers.update(_PROTOCOL)
            # If a file goes meanwhile, the reply ends short of its length, and the reducer reports a failed fetch.
            with suppress(OSError, ClewError):
                await response(scope, receive, send)

    async def _answer(self, http: Request, held: ExitStack) -> Response:
        query = http.query_params
        application_id = query.get("job", "").replace("job_", "application_", 1)
        reducer, attempts = query.get("reduce", ""), ",".join(query.getlist("map")).split(",")
        if (http.method, http.url.path) != ("GET", "/mapOutput") or not re.fullmatch("[0-9]{1,9}", reducer):
            return PlainTextResponse("This port serves only /mapOutput?job=ID&reduce=N&map=ATTEMPTS.", 400)
        if any(http.headers.get(name) != value for name, value in _PROTOCOL.items()) or len(attempts) > MAX_MAPS:
            return PlainTextResponse(f"Ask for at most {MAX_MAPS:,} maps, with the headers {_PROTOCOL}.", 400)
        secret, signature = self._outputs.secret(application_id), http.headers.get("UrlHash", "").encode()
        signed = b"%d/mapOutput?%s" % (self._port, http.scope["query_string"])
        if not secret or not hmac.compare_digest(signature, _sign(secret, signed)):
            return PlainTextResponse("The request is not signed with the secret of a job that has output here.", 401)
        http.scope["state"]["authenticated"]()
        if self._fetches[application_id] >= MAX_FETCHES_PER_JOB or self._fetches.total() >= MAX_FETCHES:
            # Hadoop reads this header as milliseconds.
            return PlainTextResponse("Too many fetches are in progress.", 429, {"Retry-After": "1000"})
        held.enter_context(self._counted(application_id))
        try:
            found = [await self._in_thread(self._find, application_id, each, int(reducer)) for each in attempts]
        except (OSError, ClewError) as error:
            return PlainTextResponse(f"{error}.", 404)
        length = sum(len(each.header) + each.size for each in found)
        headers = {"ReplyHash": _sign(secret, signature).decode(), "Content-Length": str(length)}
        return StreamingResponse(self._pieces(application_id, found), headers=headers)

    @contextmanager
    def _counted(self, application_id: str) -> Iterator[None]:
        self._fetches += {application_id: 1}
        try:
            yield
        finally:
            self._fetches -= {application_id: 1}

    async def _in_thread(self, work: Callable[..., T], application_id: str, *arguments: object) -> T:
        """All jobs share the threads, so each may have only a few."""
        async with self._threads.acquire(application_id):
            return await asyncio.to_thread(work, application_id, *arguments)

    def _find(self, application_id: str, attempt: str, reducer: int) -> _Partition:
        # An index ends with a checksum, so at least that much follows a real record.
        wanted = _INDEX_RECORD.size + _INDEX_CHECKSUM_BYTES
        record = self._read(application_id, attempt, "file.out.index", reducer * _INDEX_RECORD.size, wanted)
        if len(record) < wanted:
            raise FileNotFoundError(f"{attempt} has no partition {reducer}")
        offset, raw_size, size = _INDEX_RECORD.unpack_from(record)
        with open(self._outputs.open(application_id, attempt, "file.out"), "rb") as data:
            if offset + size > os.fstat(data.fileno()).st_size:
                raise FileNotFoundError(f"The output of {attempt} is shorter than its index says")
        header = encode_strings(attempt.encode()) + b"".join(map(encode_vint, (size, raw_size, reducer)))
        return _Partition(attempt, header, offset, size)

    async def _pieces(self, application_id: str, partitions: list[_Partition]) -> AsyncIterator[bytes]:
        for attempt, header, start, size in partitions:
            yield header
            for offset in range(start, start + size, _PIECE_BYTES):
                wanted = min(_PIECE_BYTES, start + size - offset)
                piece = await self._in_thread(self._read, application_id, attempt, "file.out", offset, wanted)
                if len(piece) < wanted:
                    raise OSError(f"The output of {attempt} was shortened")
                yield piece

    def _read(self, application_id: str, attempt: str, name: str, offset: int, size: int) -> bytes:
        with open(self._outputs.open(application_id, attempt, name), "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)


def _sign(secret: bytes, message: bytes) -> bytes:
    return b64encode(hmac.digest(secret, message, "sha1"))
