"""The load on Clew, over its HTTP API. load.py says what each order means, and YarnLoad.java is its twin.

It shares the machine with the server, so it writes its requests by hand and reads no more of a reply than it needs.
"""

import asyncio
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from itertools import count as numbers
from typing import Any, Self
from urllib.parse import urlsplit

import uvloop
from msgspec import Struct, json

POLLING_NODES = 15_000
"""Each holds a connection, and one address has few ports. Further nodes register and then stay silent."""
NODE = {"memory_mb": 16 * 1024, "vcores": 16}


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str) -> None:
        self._reader, self._writer = reader, writer
        self._headers = f" HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\nContent-Length: "

    @classmethod
    async def open(cls, token: str = "") -> Self:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(os.environ["CLEW_SERVER"]).port)
        return cls(reader, writer, token or os.environ["CLEW_TOKEN"])

    async def call(self, line: str, fields: object = None) -> bytes:
        """A server that says to try again is obeyed, and the time counts against it."""
        body = b"" if fields is None else json.encode(fields)
        while True:
            self._writer.write(f"{line}{self._headers}{len(body)}\r\n\r\n".encode() + body)
            head = await self._reader.readuntil(b"\r\n\r\n")
            reply = await self._reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            if head.startswith(b"HTTP/1.1 200"):
                return reply
            if not head.startswith(b"HTTP/1.1 503"):
                raise RuntimeError(f"{line}: {reply.decode()}")
            await asyncio.sleep(0.1)

    def close(self) -> None:
        self._writer.close()


class _Container(Struct):
    container_id: str
    state: str


class _Position(Struct):
    position: int


class _Orders(_Position):
    next_wait_ms: int


class _Changes(_Position):
    containers: list[_Container]


class ClewLoad:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: deque[str] = deque()
        self._node_numbers = numbers()
        self._background: set[asyncio.Task[None]] = set()
        self._counted = 0

    async def obey(self, order: str, *arguments: str) -> int:
        if order == "launch":
            now = time.time_ns()
            await _submit(self._connection, {"launch": {"command": ["bash", "-c", arguments[0]]}})
            return now
        count, callers = map(int, arguments)
        if order in ("churn", "hold"):
            for _ in range(callers):
                master = await Master.register(self._connection)
                self._start(self._churn(master, count) if order == "churn" else self._hold(master, count // callers))
        elif order != "count":
            work = {"submit": self._submit, "kill": self._kill, "add_nodes": self._add_node}[order]
            await _share(count, callers, work)
        return self._counted

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """A load that has silently lost a part would flatter the figures."""

        def exit_on_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                traceback.print_exception(error)
                os._exit(1)

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(exit_on_failure)

    async def _submit(self, connection: Connection) -> None:
        self._waiting.append(await _submit(connection, {"launch": {"command": ["true"]}}))

    async def _kill(self, connection: Connection) -> None:
        await connection.call(f"POST /v1/applications/{self._waiting.popleft()}/kill")

    async def _add_node(self, connection: Connection) -> None:
        number = next(self._node_numbers)
        description = {"name": f"node{number}", "instance": "1", "host": "127.0.0.1", "capacity": NODE}
        own = await Connection.open() if number < POLLING_NODES else None
        await (own or connection).call("POST /v1/nodes", {"description": description})
        if own:
            self._start(_poll(f"node{number}", own))

    async def _churn(self, master: "Master", window: int) -> None:
        held: list[str] = []
        while True:
            await master.ask(master.granted + window, release=held)
            self._counted += len(held)
            held = await master.new_containers()

    async def _hold(self, master: "Master", count: int) -> None:
        await master.ask(count, release=[])
        while master.granted < count:
            granted = await master.new_containers()
            self._counted += len(granted)


class Master:
    def __init__(self, connection: Connection, position: int) -> None:
        self._connection, self._position = connection, position
        self.granted = 0

    @classmethod
    async def register(cls, owner: Connection) -> Self:
        application_id = await _submit(owner, {"kind": "UNMANAGED"})
        token = json.decode(await owner.call(f"GET /v1/applications/{application_id}/master-token"))
        connection = await Connection.open(token)
        return cls(connection, json.decode(await connection.call("PUT /v1/master"), type=_Position).position)

    async def ask(self, in_all: int, release: list[str]) -> None:
        asks = [{"key": "load", "demand": {}, "count": in_all}]
        await self._connection.call("PUT /v1/master/asks", {"asks": asks, "release": release})

    async def new_containers(self) -> list[str]:
        reply = await self._connection.call(f"GET /v1/master/changes?after={self._position}&wait_ms=1000")
        changes = json.decode(reply, type=_Changes)
        new = [container.container_id for container in changes.containers if container.state == "NEW"]
        self._position, self.granted = changes.position, self.granted + len(new)
        return new


async def _submit(connection: Connection, spec: dict[str, object]) -> str:
    return json.decode(await connection.call("POST /v1/applications", {"spec": spec | {"name": "load"}}), type=str)


async def _share(count: int, callers: int, work: Callable[[Connection], Awaitable[None]]) -> None:
    turns = iter(range(count))

    async def caller() -> None:
        connection = await Connection.open()
        for _ in turns:
            await work(connection)
        connection.close()

    await asyncio.gather(*(caller() for _ in range(callers)))


async def _poll(node: str, connection: Connection) -> None:
    last = _Orders(position=0, next_wait_ms=0)
    while True:
        query = f"instance=1&after={last.position}&wait_ms={last.next_wait_ms}"
        last = json.decode(await connection.call(f"GET /v1/nodes/{node}/orders?{query}"), type=_Orders)


async def main() -> None:
    load = ClewLoad(await Connection.open())
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(await load.obey(*line.rstrip("\n").split("\t")), flush=True)


if __name__ == "__main__":
    uvloop.run(main())
