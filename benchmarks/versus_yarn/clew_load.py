"""Generates the load on Clew, over its HTTP API. load.py defines the orders, and YarnLoad.java does the same for YARN.

It shares the machine with the server, so it parses no more of a reply than it needs.
"""

import asyncio
import os
import secrets
import sys
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from itertools import count as numbers
from typing import Any, Self

import uvloop
from msgspec import Struct, json

from benchmarks.versus_yarn.clew_node import SimulatedNode
from benchmarks.versus_yarn.connection import Connection
from benchmarks.versus_yarn.load import BATCH

POLLING_NODES = 15_000
"""Each polling node holds a connection, and ports are limited. Further nodes register and then stay silent."""
REPORTING_CONNECTIONS = 128
NODE = {"memory_mb": 16 * 1024, "vcores": 16}


class _Container(Struct):
    container_id: str
    state: str


class _Accepted(Struct):
    application_id: str


class _Position(Struct):
    position: int


class _Changes(_Position):
    containers: list[_Container]


class ClewLoad:
    def __init__(self, connection: Connection, report_pool: "asyncio.Queue[Connection]") -> None:
        self._connection, self._report_pool = connection, report_pool
        self._waiting: deque[str] = deque()
        self._node_numbers, self._job_numbers = numbers(), numbers()
        self._background: set[asyncio.Task[None]] = set()
        self._counted = 0
        self._has_silent_nodes = self._holding = False
        self._may_poll = asyncio.Event()
        """Cleared while the cluster is set up, so that routine calls do not slow that."""

    async def execute(self, order: str, *arguments: str) -> int:
        if order == "launch":
            now = time.time_ns()
            await _submit(self._connection, {"launch": {"command": ["bash", "-c", arguments[0]]}})
            return now
        count, callers = map(int, arguments)
        if order == "calls":
            return Connection.calls
        if order == "churn":
            for _ in range(callers):
                self._start(self._churn(await Master.register(self._connection), count))
        elif order == "hold":
            await self._hold(count, callers)
        elif order == "count":
            if self._holding and self._has_silent_nodes:
                # They start nothing, so grants are all that can be waited for.
                return await self._granted()
        elif order == "add_nodes":
            self._may_poll.clear()
            await _run_concurrently(count, callers, self._add_node)
            self._may_poll.set()
        else:
            await _run_concurrently(
                count, callers, {"submit": self._submit, "submit_batch": self._submit_batch, "kill": self._kill}[order]
            )
        return self._counted

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work in the background, and exit if it fails: a load that lost a part would inflate the results."""

        def exit_on_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                traceback.print_exception(error)
                os._exit(1)

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(exit_on_failure)

    async def _submit(self, connection: Connection) -> None:
        self._waiting.append(await _submit(connection, self._next_job()))

    async def _submit_batch(self, connection: Connection) -> None:
        batch = {"submissions": [_submission(self._next_job()) for _ in range(BATCH)]}
        outcomes = json.decode(await connection.call("POST /v1/application-batches", batch), type=list[_Accepted])
        self._waiting += (each.application_id for each in outcomes)

    def _next_job(self) -> dict[str, object]:
        """No two are the same, so that the server cannot reuse its work on one for the next."""
        return {"launch": {"command": ["true", str(next(self._job_numbers))]}}

    async def _kill(self, connection: Connection) -> None:
        await connection.call(f"POST /v1/applications/{self._waiting.popleft()}/kill")

    async def _add_node(self, connection: Connection) -> None:
        number = next(self._node_numbers)
        name = f"node{number}"
        description = {"name": name, "instance": "1", "host": "127.0.0.1", "capacity": NODE}
        own = await Connection.open() if number < POLLING_NODES else None
        await (own or connection).call("POST /v1/nodes", {"description": description, "session": f"{name:0>32}"})
        if number < REPORTING_CONNECTIONS:
            self._report_pool.put_nowait(await Connection.open())
        if own:
            node = SimulatedNode(name, self._report_pool, self._count_starts)
            self._start(node.poll(own, self._may_poll))
            self._start(node.report())
        else:
            self._has_silent_nodes = True

    async def _hold(self, count: int, applications: int) -> None:
        """Nodes wait for the last grant and then start theirs together, which is quicker than one at a time."""
        self._holding = True
        self._may_poll.clear()
        for _ in range(applications):
            await _submit(self._connection, {"launch": {"command": ["sleep", "1d"]}, "tasks": count // applications})
        while await self._granted() < count:
            await asyncio.sleep(0.5)
        self._may_poll.set()

    async def _granted(self) -> int:
        return int(json.decode(await self._connection.call("GET /v1/cluster"))["containers"])

    def _count_starts(self, count: int) -> None:
        self._counted += count

    async def _churn(self, master: "Master", window: int) -> None:
        held: list[str] = []
        while True:
            await master.ask(master.granted + window, release=held)
            self._counted += len(held)
            held = await master.new_containers()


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

    async def ask(self, total: int, release: list[str]) -> None:
        asks = [{"key": "load", "demand": {}, "count": total}]
        await self._connection.call("PUT /v1/master/asks", {"asks": asks, "release": release})

    async def new_containers(self) -> list[str]:
        reply = await self._connection.call(f"GET /v1/master/changes?after={self._position}&wait_ms=1000")
        changes = json.decode(reply, type=_Changes)
        new = [container.container_id for container in changes.containers if container.state == "NEW"]
        self._position, self.granted = changes.position, self.granted + len(new)
        return new


def _submission(spec: dict[str, object]) -> dict[str, object]:
    """With a request id, as `Client` sends."""
    return {"spec": spec | {"name": "load"}, "request_id": secrets.token_hex(12)}


async def _submit(connection: Connection, spec: dict[str, object]) -> str:
    return json.decode(await connection.call("POST /v1/applications", _submission(spec)), type=str)


async def _run_concurrently(count: int, callers: int, work: Callable[[Connection], Awaitable[None]]) -> None:
    turns = iter(range(count))

    async def caller() -> None:
        connection = await Connection.open()
        for _ in turns:
            await work(connection)
        connection.close()

    await asyncio.gather(*(caller() for _ in range(callers)))


async def main() -> None:
    report_pool: asyncio.Queue[Connection] = asyncio.Queue()
    load = ClewLoad(await Connection.open(), report_pool)
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(await load.execute(*line.rstrip("\n").split("\t")), flush=True)


if __name__ == "__main__":
    uvloop.run(main())
